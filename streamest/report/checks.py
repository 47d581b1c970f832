"""Figures that say whether the model fits. What is red in them is what the verdict counts."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter

from streamest.pipeline.monitoring.evidence import NEAR_LAGS, Correlations
from streamest.report import canvas
from streamest.report.canvas import BLUE, MUTED, RED, TimeAxis, label
from streamest.report.findings import Findings

_BOUNDS: dict[str, Any] = {
    "color": "#d5ecdf",
    "linewidth": 0,
    "label": "95% bounds of a model that fits",
}
_LEAST_NIS = 1e-6  # a logarithmic axis has no zero


def draw_nis(findings: Findings) -> Figure:
    windows = findings.evidence.windows
    edges, means, low, high = windows.edges, windows.means, windows.low, windows.high
    figure, axis = Figure((canvas.WIDTH, 3.0)), TimeAxis(findings)
    axes, places = figure.subplots(), axis.places(edges)
    middles, shown = (places[1:] + places[:-1]) / 2, means.clip(_LEAST_NIS)
    axes.bar(middles, high - low, np.diff(places), low, antialiased=False, **_BOUNDS)
    axes.axhline(1, color=MUTED, linewidth=0.7)
    axes.plot(middles, shown, "o-", color=BLUE, linewidth=0.8, ms=3, label="mean in a window")
    if (beyond := windows.is_off).any():
        axes.plot(middles[beyond], shown[beyond], "o", color=RED, ms=4, label="far out of bounds")
    extent = np.concatenate([shown, low.clip(0.05), high, [0.95, 1.05]])
    bottom, top = np.nanmin(extent), np.nanmax(extent)
    room = (top / bottom) ** 0.08
    axes.set(ylim=(bottom / room, top * room), title="NIS per reading")
    if top > 5 * bottom:
        axes.set_yscale("log")
        axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if top < 300 * bottom else (1,)))
        axes.yaxis.set_major_formatter("{x:g}")
        axes.yaxis.set_minor_formatter(NullFormatter())
    axis.apply(axes, edges[[0, -1]].tolist())
    canvas.add_legend(figure)
    return figure


def draw_autocorrelation(findings: Findings) -> Figure:
    names, results = findings.evidence.readings, findings.evidence.correlations
    columns = min(len(names), 2 if len(names) == 4 else 3)
    rows = -(-len(names) // columns)
    figure = Figure((canvas.WIDTH, 0.6 + 2.0 * rows))
    for place, (name, correlations) in enumerate(zip(names, results, strict=True), 1):
        axes = figure.add_subplot(rows, columns, place)
        _draw_lags(axes, correlations)
        axes.set(title=label(name, 30), xlabel="lag, in readings")
    canvas.add_legend(figure)
    return figure


def _draw_lags(axes: Axes, found: Correlations) -> None:
    """The near lags, or as far as it takes to show a cycle."""
    count = min(len(found.values), max(NEAR_LAGS, (found.cycle or 0) * 5 // 4))
    lags, values = np.arange(1, count + 1), found.values[:count]
    bounds = np.minimum(1.96 * found.standard_errors[:count], 1)
    reaches = np.r_[bounds[0], bounds]
    axes.fill_between(np.r_[0.5, lags + 0.5], -reaches, reaches, step="pre", **_BOUNDS)
    colours = np.where(found.is_off[:count], RED, BLUE)
    axes.vlines(lags, 0, values, colours.tolist(), linewidth=max(0.6, min(5, 100 / count)))
    axes.axhline(0, color=MUTED, linewidth=0.7)
    reach = 1.15 * np.nanmax(np.abs([0.01, *values, *bounds]))
    axes.set(xlim=(0.5, count + 0.5), ylim=(-reach, reach))
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
