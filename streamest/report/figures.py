"""The report's figures by name."""

from collections.abc import Callable
from functools import partial

from matplotlib.figure import Figure

from streamest.errors import UserError, suggestion
from streamest.report import canvas
from streamest.report.checks import draw_autocorrelation, draw_nis
from streamest.report.findings import Findings
from streamest.report.series import draw_series
from streamest.report.tracks import draw_tracks

NO_POSITION = "Tracks need a position: lat and lon, or states called x and y."


def drawing(findings: Findings, name: str | None) -> Callable[[], Figure]:
    """By default the tracks if there are any, and else the first key's estimates."""
    figures = {
        "tracks": partial(draw_tracks, findings, findings.tracks),
        "estimates": partial(draw_series, findings, next(iter(findings.details))),
        "nis": partial(draw_nis, findings),
        "autocorrelation": partial(draw_autocorrelation, findings),
    }
    name = name or ("tracks" if findings.tracks else "estimates")
    if name not in figures:
        raise UserError(f"There is no figure {name!r}. {suggestion(name, figures)}")
    if name == "tracks" and not findings.tracks:
        raise UserError(NO_POSITION)
    return figures[name]


def shown(findings: Findings, name: str | None) -> Figure:
    """A figure that a notebook displays, whether or not pyplot is in use."""
    with canvas.styled():
        figure = drawing(findings, name)()
    figure._repr_png_ = partial(canvas.png_of, lambda: figure)  # type: ignore[attr-defined]
    return figure
