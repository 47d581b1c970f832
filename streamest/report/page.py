"""The report as one HTML file, with no script and nothing to fetch."""

import base64
from collections.abc import Callable
from functools import partial

import jinja2
from matplotlib.figure import Figure

from streamest.report import canvas
from streamest.report.checks import draw_autocorrelation, draw_nis
from streamest.report.findings import COUNTED, Findings
from streamest.report.series import draw_series
from streamest.report.tracks import draw_tracks

_KEYS_LISTED, _EVENTS_LISTED = 10, 50


def page_of(findings: Findings) -> bytes:
    def picture(draw: Callable[..., Figure], *arguments: object) -> str:
        png = canvas.png_of(partial(draw, findings, *arguments))
        return f"data:image/png;base64,{base64.b64encode(png).decode()}"

    pages = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    pages.filters |= {"count": "{:,}".format, "label": canvas.label, "figure": _figure}
    job, reject = findings.job, findings.tally.first_reject
    text = pages.get_template("page.html").render(
        vars(findings),
        signature=canvas.SIGNATURE,
        title=job.path.name if job.path else "Job",
        source=_source(findings),
        first_reject=reject and str(reject),
        listed_events=findings.events.head(_EVENTS_LISTED).to_dicts(),
        when=canvas.TimeAxis(findings).text,
        counted=COUNTED,
        worst=findings.keys.head(_KEYS_LISTED).to_dicts(),
        map=picture(draw_tracks, findings.tracks) if findings.tracks else None,
        series={key: picture(draw_series, key) for key in findings.details},
        nis=picture(draw_nis),
        correlations=picture(draw_autocorrelation),
    )
    return text.encode(errors="replace")


def _source(findings: Findings) -> str:
    """The input's name, without its folder or host, since reports get passed around."""
    return findings.job.input.name if findings.job.input else ""


def _figure(value: float | None) -> str:
    if value is None:
        return "–"
    return f"{value:,.0f}" if 100 <= value < 1e6 else f"{value:#.3g}"
