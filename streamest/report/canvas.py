"""What all figures share: their look, their time axis, and their way to a PNG."""

import contextlib
import io
import warnings
from collections.abc import Callable, Iterator, Sequence
from datetime import datetime
from zoneinfo import ZoneInfo

import matplotlib.dates
import matplotlib.style
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from streamest.report.findings import Findings

SIGNATURE = "streamest report"  # marks the files that a later report may replace
WIDTH = 10.0

INK, MUTED, READING = "#1c2430", "#5d6879", "#8a94a3"
BLUE, RED, AMBER, PURPLE = "#1f63c6", "#d62f3a", "#d98a00", "#8346c2"
PALETTE = (BLUE, "#e07b00", "#0f9470", PURPLE, "#c9508f", "#1a9cc4", "#7d8a1c", "#8c5a3c")

_DAY, _YEAR_9999 = 86_400, 2.5e11
_STYLE = {
    "text.parse_math": False,  # a $ in a user's name is just that
    "figure.constrained_layout.use": True,
    "font.size": 9.5,
    "text.color": INK,
    "axes.labelcolor": MUTED,
    "axes.edgecolor": "#c5cbd5",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlelocation": "left",
    "axes.titlesize": 10,
    "axes.titleweight": "bold",
    "axes.formatter.offset_threshold": 6,
    "axes.formatter.limits": (-4, 7),
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#eceff3",
    "xtick.color": "#c5cbd5",
    "ytick.color": "#c5cbd5",
    "xtick.labelcolor": MUTED,
    "ytick.labelcolor": MUTED,
    "legend.frameon": False,
    "agg.path.chunksize": 5000,
}


@contextlib.contextmanager
def styled() -> Iterator[None]:
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        yield


def png_of(draw: Callable[[], Figure]) -> bytes:
    buffer = io.BytesIO()
    with styled():
        draw().savefig(buffer, format="png", dpi=160, metadata={"Software": SIGNATURE})
    return buffer.getvalue()


def label(text: str, longest: int = 60) -> str:
    """A user's text, on one short line."""
    text = "".join(char if char.isprintable() else " " for char in text[: longest + 1])
    return text if len(text) <= longest else text[: longest - 1] + "…"


def add_legend(figure: Figure) -> None:
    """One entry for each kind of mark, whichever panels it is in."""
    entries: dict[str, Artist] = {}
    for axes in figure.axes:
        handles, names = axes.get_legend_handles_labels()
        entries |= dict(zip(names, handles, strict=True))
    if entries:
        figure.legend(handles=entries.values(), loc="outside upper right", ncols=9)


class TimeAxis:
    def __init__(self, findings: Findings) -> None:
        self._is_dated, self._zone = findings.is_dated, findings.job.settings.timezone or "UTC"
        self.is_time = bool(findings.job.time_columns)  # and not the number of the row
        self._name = " ".join(findings.job.time_columns) or "row"

    def places(self, times: np.ndarray) -> np.ndarray:
        return times / _DAY if self._is_dated else times

    def text(self, time: float | None) -> str:
        if time is None or not self._is_dated or not 0 < time < _YEAR_9999:
            return "–" if time is None else f"{time:.12g}"
        return f"{datetime.fromtimestamp(time, ZoneInfo(self._zone)):%Y-%m-%d %H:%M:%S}"

    def apply(self, axes: Axes, span: Sequence[float]) -> None:
        axes.set_xlim(*self.places(np.array(span)))
        axes.set_xlabel(label(self._name))
        if self._is_dated:
            zone = ZoneInfo(self._zone)
            locator = matplotlib.dates.AutoDateLocator(zone)
            axes.xaxis.set_major_locator(locator)
            axes.xaxis.set_major_formatter(matplotlib.dates.ConciseDateFormatter(locator, zone))
