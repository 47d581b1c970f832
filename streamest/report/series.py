"""One key over time: its readings, and its estimates with their bands."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.typing import ColorType

from streamest.report import canvas
from streamest.report.canvas import AMBER, BLUE, PALETTE, PURPLE, READING, RED, TimeAxis, label
from streamest.report.findings import Findings
from streamest.report.scales import view_of

_GAP = 10  # times the usual step
_SIGMAS = 1.96


def draw_series(findings: Findings, key: str) -> Figure:
    subjects = findings.subjects
    series = _Series(findings.details[key], TimeAxis(findings))
    indirect = [i for i in range(len(subjects.readings)) if i not in subjects.measures]
    # A position's uncertainty is in metres, and these are their degrees.
    degrees = (0, 1) if subjects.plane and subjects.plane.geographic else ()
    heights = [2.0] * len(indirect)
    heights += [2.0 if subjects.readings_of(j) else 1.3 for j in range(len(subjects.states))]
    heights += [1.3] * bool(subjects.modes)
    figure = Figure((canvas.WIDTH, max(3.4, 0.8 + sum(heights))))
    panels = figure.subplots(len(heights), sharex=True, squeeze=False, height_ratios=heights)[:, 0]
    each = iter(panels)
    for i in indirect:
        series.forecast(next(each), subjects.readings[i], i)
    for j, name in enumerate(subjects.states):
        std = series.column(f"d{j}")
        if j in degrees:
            std = std / metres_per_degree(series.column("s0"))[1 - j]
        series.estimate(next(each), name, series.column(f"s{j}"), std, subjects.readings_of(j))
    if subjects.modes:
        series.modes(next(each), subjects.modes)
    for axes in panels:
        series.events(axes)
    series.detected(panels[0], findings.events.filter(key=key))
    series.axis.apply(panels[-1], view_of(series.column("time"), 0.01))
    canvas.add_legend(figure)
    return figure


def metres_per_degree(latitude: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """East and north, on a sphere, which is exact enough to draw by."""
    north = np.full_like(latitude, 111_195.0)
    return north * np.maximum(np.cos(np.radians(latitude)), 1e-3), north


class _Series:
    def __init__(self, rows: pl.DataFrame, axis: TimeAxis) -> None:
        self._rows, self.axis = rows, axis
        self._times, steps = axis.places(self.column("time")), axis.places(self.column("step"))
        usual = np.median(steps[steps > 0]) if (steps > 0).any() else np.nan
        is_long, self._applied = (steps > _GAP * usual) & axis.is_time, ~self._is("late")
        self._breaks = np.flatnonzero((is_long | self._is("reset"))[self._applied])
        # One time far in the future is a long step too, but the rows after it fill the span.
        ordered, starts = np.sort(self._times[self._applied]), self._times - steps + usual / 2
        self._gaps = is_long & (ordered.searchsorted(starts) == ordered.searchsorted(self._times))
        self._gap_lengths = steps[self._gaps]

    def column(self, name: str) -> np.ndarray:
        return self._rows[name].to_numpy()

    def forecast(self, axes: Axes, name: str, reading: int) -> None:
        forecast = self.column(f"p{reading}")
        self._frame(axes, name, forecast, [reading])
        self._line(axes, forecast, PALETTE[2], "forecast")

    def interval(self, axes: Axes, reading: int) -> None:
        if f"low{reading}" in self._rows:
            low, high = (
                self._broken(_near(axes, self.column(f"{it}{reading}"))) for it in ("low", "high")
            )
            style: dict[str, Any] = {"color": PALETTE[2], "alpha": 0.13, "linewidth": 0}
            axes.fill_between(
                self._broken(self._times), low, high, label="forecast interval", **style
            )

    def detected(self, axes: Axes, events: pl.DataFrame) -> None:
        """Mark along the top where each event began, if its row is not marked already."""
        for name, colour in ("stuck", RED), ("silent", AMBER), ("shift", PURPLE):
            if len(times := events.filter(event=name)["time"].drop_nulls().to_numpy()):
                place = self.axis.places(times), np.ones(len(times))
                style: dict[str, Any] = {"transform": axes.get_xaxis_transform(), "clip_on": False}
                axes.plot(*place, "s", color=colour, ms=4, label=name, **style)

    def estimate(
        self, axes: Axes, name: str, mean: np.ndarray, std: np.ndarray, readings: Sequence[int]
    ) -> None:
        typical = _SIGMAS * np.nanmedian(std) if np.isfinite(std).any() else 0.0
        self._frame(axes, name, np.append(mean - typical, mean + typical), readings)
        low, high = (self._broken(_near(axes, mean + side * _SIGMAS * std)) for side in (-1, 1))
        times = self._broken(self._times)
        axes.fill_between(times, low, high, color=BLUE, alpha=0.18, linewidth=0, label="95% band")
        self._line(axes, mean, BLUE, "estimate")
        if not readings:
            self._beyond(axes, mean, BLUE)

    def modes(self, axes: Axes, names: Sequence[str]) -> None:
        axes.set_title("probability of each mode")
        shares = [self._broken(self.column(f"m{k}")) for k in range(len(names))]
        areas = axes.stackplot(self._broken(self._times), shares, colors=PALETTE, alpha=0.6)
        axes.set_ylim(0, 1)
        # Inside the panel, a legend would hide the areas.
        place: dict[str, Any] = {"loc": "lower right", "bbox_to_anchor": (1, 1), "borderpad": 0}
        shown = [label(name, 16) for name in names[:5]]
        axes.legend(areas[:5], shown, ncols=5, borderaxespad=0.3, **place)

    def events(self, axes: Axes) -> None:
        across = axes.get_xaxis_transform()
        if self._gaps.any():
            starts = self._times[self._gaps] - self._gap_lengths
            spans = list(zip(starts, self._gap_lengths, strict=True))
            axes.broken_barh(
                spans, (0, 1), transform=across, color="#f6eedb", lw=0, zorder=0, label="gap"
            )
        if len(times := self._times[self._is("missing")]):
            axes.vlines(times, 0, 0.04, AMBER, lw=0.7, transform=across, label="no reading")
        if len(times := self._times[self._is("reset")]):
            axes.vlines(
                times, 0, 1, PURPLE, "dashed", lw=0.7, alpha=0.5, transform=across, label="reset"
            )

    def _frame(self, axes: Axes, name: str, shown: np.ndarray, readings: Sequence[int]) -> None:
        """Title and scale a panel, and draw its readings."""
        columns = [self.column(f"r{reading}") for reading in readings]
        outlier, late = self._is("outlier"), self._is("late")
        axes.set_title(label(name))
        axes.set_ylim(view_of(np.concatenate([shown, *columns]), 0.08, 10 if readings else 2))
        for reading in readings[:1]:
            self.interval(axes, reading)
        size = 3.5 if len(self._times) < 500 else 2
        for values in columns:
            for chosen, marker, size_here, colour, kind in (
                (~outlier & ~late, "o", size, READING, "reading"),
                (self._is("jump"), "o", 3.5, PALETTE[1], "jump"),
                (late, "D", 3.5, AMBER, "late"),
                (outlier, "X", 7, RED, "outlier"),
            ):
                if np.isfinite(values[chosen]).any():
                    points = self._times[chosen], _near(axes, values[chosen])
                    layer = 2 if kind == "reading" else 4
                    axes.plot(
                        *points, marker, c=colour, label=kind, ms=size_here, mew=0, zorder=layer
                    )
            self._beyond(axes, values, RED)

    def _beyond(self, axes: Axes, values: np.ndarray, colour: ColorType) -> None:
        """Mark at the panel's edge each value that is off its scale."""
        low, high = axes.get_ylim()
        for chosen, edge, marker in (values > high, 0.97, "^"), (values < low, 0.03, "v"):
            if len(times := self._times[chosen]):
                style: dict[str, Any] = {
                    "ms": 5,
                    "zorder": 5,
                    "transform": axes.get_xaxis_transform(),
                }
                edges = np.full(len(times), edge)
                axes.plot(times, edges, marker, color=colour, label="off the scale", **style)

    def _line(self, axes: Axes, values: np.ndarray, colour: ColorType, kind: str) -> None:
        points = self._broken(self._times), self._broken(_near(axes, values))
        width = 1.4 if len(self._times) < 1000 else 0.8
        axes.plot(*points, color=colour, linewidth=width, zorder=3, label=kind)

    def _broken(self, values: np.ndarray) -> np.ndarray:
        """The values of the applied rows, with a NaN where a line must not join them."""
        return np.insert(values[self._applied], self._breaks, np.nan)

    def _is(self, status: str) -> np.ndarray:
        return (self._rows["status"] == status).to_numpy()


def _near(axes: Axes, values: np.ndarray) -> np.ndarray:
    """Wild values, pulled in to where they are still out of sight but can be drawn."""
    low, high = axes.get_ylim()
    return values.clip(low - 10 * (high - low), high + 10 * (high - low))
