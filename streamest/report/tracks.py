"""Positions on a map, with the ellipse that holds the truth 95 times in 100."""

import math
from collections.abc import Mapping

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.patheffects import withStroke

from streamest.report import canvas
from streamest.report.canvas import MUTED, PALETTE, RED, label
from streamest.report.findings import Findings
from streamest.report.scales import view_of
from streamest.report.series import metres_per_degree
from streamest.report.subjects import Plane, Subjects

_RADIUS = np.sqrt(-2 * np.log(0.05))
_HEIGHTS = (3.4, 6.2)
_FRAME = 0.8  # inches around the map
_MOST_NAMED = 12
_MOST_ELLIPSES, _ELLIPSE_SPACING = 40, 0.6  # for each track, and in inches


def draw_tracks(findings: Findings, tracks: Mapping[str, pl.DataFrame]) -> Figure:
    subjects, plane = findings.subjects, findings.subjects.plane
    assert plane
    figure = Figure()
    chart = _Map(figure.subplots(), subjects, plane, pl.concat(tracks.values()))
    figure.set_size_inches(canvas.WIDTH, chart.height)
    crowded = len(tracks) > _MOST_NAMED
    for number, (key, rows) in enumerate(tracks.items()):
        is_named = findings.job.settings.key and (key in findings.details or not crowded)
        name = key if is_named else ""
        chart.track(rows, name, PALETTE[number % len(PALETTE)], crowded=crowded)
    figure.legend(handles=list(chart.legend.values()), loc="outside upper right", ncols=5)
    return figure


def ellipse(x_std: float, y_std: float, covariance: float) -> np.ndarray:
    """The outline of the 95% region around the origin, as rows of x and y."""
    variances, axes = np.linalg.eigh([[x_std**2, covariance], [covariance, y_std**2]])
    turn = np.linspace(0, 2 * np.pi, 49)
    outline: np.ndarray = axes * _RADIUS * np.sqrt(variances.clip(0)) @ [np.cos(turn), np.sin(turn)]
    return outline


def _spaced_out(places: list[list[float]]) -> list[int]:
    """The last place, and those before it that are well clear of the ones already chosen."""
    chosen = [len(places) - 1]
    for index in range(len(places) - 2, 0, -1 - len(places) // 1000):
        if all(math.dist(places[index], places[other]) > _ELLIPSE_SPACING for other in chosen):
            chosen.append(index)
    return chosen[:_MOST_ELLIPSES]


class _Map:
    def __init__(self, axes: Axes, subjects: Subjects, plane: Plane, rows: pl.DataFrame) -> None:
        self._axes, self._plane = axes, plane
        self._fixes = list(
            zip(subjects.readings_of(plane.x), subjects.readings_of(plane.y), strict=False)
        )
        self.legend: dict[str, Line2D | Patch] = {}
        self._west, self._stretch = None, 1.0
        x, y = self._points(rows, f"s{plane.x}", f"s{plane.y}")
        if plane.geographic and np.isfinite(x + y).any():
            # Cut the globe open opposite the tracks, which may cross the date line.
            self._west = np.degrees(np.angle(np.nansum(np.exp(1j * np.radians(x))))) - 180
            self._stretch = float(np.divide(*metres_per_degree(np.nanmedian(y))[::-1]))
        points = [self._points(rows, f"s{plane.x}", f"s{plane.y}")]
        points += [self._points(rows, f"r{i}", f"r{j}") for i, j in self._fixes]
        views = np.array([view_of(each, 0.06) for each in np.concatenate(points, axis=1)])
        spans, width = np.ptp(views, axis=1), canvas.WIDTH - _FRAME
        self.height = np.clip(_FRAME + width * self._stretch * spans[1] / spans[0], *_HEIGHTS)
        # Widen one side until a metre is as long across as it is up.
        self._inches = np.array([width, self.height - _FRAME])
        shape = self._inches / [1, self._stretch]
        self._size = shape * (spans / shape).max()
        self._low = views.mean(axis=1) - self._size / 2
        (left, bottom), (right, top) = self._low, self._low + self._size
        axes.set(xlim=(left, right), ylim=(bottom, top), aspect=self._stretch)
        axes.set(xlabel=label(subjects.states[plane.x]), ylabel=label(subjects.states[plane.y]))

    def track(self, rows: pl.DataFrame, name: str, colour: str, *, crowded: bool) -> None:
        for i, j in self._fixes:
            self._readings(rows, self._points(rows, f"r{i}", f"r{j}"), colour, crowded)
        rows = rows.filter(pl.col("status") != "late")
        path = self._points(rows, f"s{self._plane.x}", f"s{self._plane.y}")
        resets = np.flatnonzero(rows["status"] == "reset")
        line = np.insert(self._near(path), resets, np.nan, axis=1)
        self._axes.plot(*line, color=colour, linewidth=0.8 if crowded else 1.5)
        self.legend.setdefault("path", Line2D([], [], color=MUTED, label="estimate"))
        inside = np.flatnonzero(self._is_inside(path))
        if not len(inside):
            return
        places = (path[:, inside].T / self._size * self._inches).tolist()
        for index in inside[[-1] if crowded else _spaced_out(places)]:
            self._ellipse(rows.row(int(index), named=True), path[:, index], colour)
        end = tuple(path[:, inside[-1]])
        self._axes.plot(*end, "o", color=colour, ms=2.5 if crowded else 4)
        if name:
            self._axes.annotate(
                label(name, 20),
                end,
                (7, 7),
                textcoords="offset points",
                color=colour,
                weight="bold",
                path_effects=[withStroke(linewidth=3, foreground="white")],
                zorder=6,
            ).set_in_layout(False)

    def _readings(self, rows: pl.DataFrame, points: np.ndarray, colour: str, crowded: bool) -> None:
        outlier, inside = (rows["status"] == "outlier").to_numpy(), self._is_inside(points)
        size = 1.5 if crowded else 2.8
        self._axes.plot(*points[:, inside & ~outlier], "o", color=colour, ms=size, mew=0, alpha=0.4)
        self._explain("reading", "o", MUTED, 3)
        beyond = ~inside & np.isfinite(points).all(axis=0)
        low, high = (self._low + share * self._size for share in (0.01, 0.99))
        for chosen, marker, kind in (
            (inside & outlier, "X", "outlier"),
            (beyond, "^", "off the map"),
        ):
            if chosen.any():
                shown = points[:, chosen].clip(low[:, None], high[:, None])
                self._axes.plot(*shown, marker, color=RED, ms=6, mew=0, zorder=5)
                self._explain(kind, marker, RED, 6)

    def _ellipse(self, row: Mapping[str, float], centre: np.ndarray, colour: str) -> None:
        spread = row[f"d{self._plane.x}"], row[f"d{self._plane.y}"], row["cov"]
        if not (np.abs(spread) < 1e150).all():
            return
        outline = ellipse(*spread)
        if self._plane.geographic:
            outline /= np.array(metres_per_degree(centre[1]))[:, None]
        outline = self._near(centre[:, None] + outline)
        self._axes.fill(*outline, facecolor=(colour, 0.12), edgecolor=(colour, 0.8), linewidth=0.7)
        patch = Patch(facecolor=(MUTED, 0.12), edgecolor=MUTED, lw=0.7, label="95% ellipse")
        self.legend.setdefault("ellipse", patch)

    def _explain(self, kind: str, marker: str, colour: str, size: float) -> None:
        mark = Line2D([], [], ls="", marker=marker, color=colour, ms=size, mew=0, label=kind)
        self.legend.setdefault(kind, mark)

    def _points(self, rows: pl.DataFrame, x_name: str, y_name: str) -> np.ndarray:
        x, y = rows[x_name].to_numpy(), rows[y_name].to_numpy()
        return np.array([x if self._west is None else (x - self._west) % 360 + self._west, y])

    def _is_inside(self, points: np.ndarray) -> np.ndarray:
        shares = (points.T - self._low) / self._size
        inside: np.ndarray = ((shares >= 0) & (shares <= 1)).all(axis=1)
        return inside

    def _near(self, points: np.ndarray) -> np.ndarray:
        low, high = (self._low + share * self._size for share in (-100, 100))
        return points.clip(low[:, None], high[:, None])
