"""Figures that say whether the model fits."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter

from streamest.report import canvas
from streamest.report.canvas import BLUE, MUTED, RED, TimeAxis, label
from streamest.report.findings import Findings
from streamest.report.innovations import LAGS

_BOUNDS: dict[str, Any] = {
    "color": "#d5ecdf",
    "linewidth": 0,
    "label": "95% bounds of a model that fits",
}
_LEAST_NIS = 1e-6  # a logarithmic axis has no zero


def draw_nis(findings: Findings) -> Figure:
    edges, means, low, high = findings.consistency.windows()
    figure, axis = Figure((canvas.WIDTH, 3.0)), TimeAxis(findings)
    axes, places = figure.subplots(), axis.places(edges)
    middles, shown = (places[1:] + places[:-1]) / 2, means.clip(_LEAST_NIS)
    axes.bar(middles, high - low, np.diff(places), low, antialiased=False, **_BOUNDS)
    axes.axhline(1, color=MUTED, linewidth=0.7)
    axes.plot(middles, shown, "o-", color=BLUE, linewidth=0.8, ms=3, label="mean in a window")
    if (beyond := (means < low) | (means > high)).any():
        axes.plot(middles[beyond], shown[beyond], "o", color=RED, ms=4, label="out of bounds")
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
    names, results = findings.subjects.readings, findings.autocorrelation.by_lag()
    columns = min(len(names), 2 if len(names) == 4 else 3)
    rows = -(-len(names) // columns)
    figure, lags = Figure((canvas.WIDTH, 0.6 + 2.0 * rows)), np.arange(1, LAGS + 1)
    reach = 1.15 * np.nanmax(np.abs([0.01, *np.ravel(results)]))
    for place, (name, (correlations, bounds)) in enumerate(zip(names, results, strict=True), 1):
        axes = figure.add_subplot(rows, columns, place)
        axes.bar(lags, 2 * bounds, 1, -bounds, antialiased=False, **_BOUNDS)
        axes.bar(lags, correlations, 0.45, color=np.where(abs(correlations) > bounds, RED, BLUE))
        axes.axhline(0, color=MUTED, linewidth=0.7)
        axes.set(title=label(name, 30), xlabel="lag, in readings", xticks=[1, 5, 10, 15, 20])
        axes.set(xlim=(0.5, LAGS + 0.5), ylim=(-reach, reach))
    canvas.add_legend(figure)
    return figure
