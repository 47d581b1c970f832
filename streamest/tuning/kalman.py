"""Maximum likelihood for a Kalman filter's noise levels and named parameters."""

import functools
import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from scipy.special import chdtri

from streamest.errors import UserError
from streamest.kernels import rows
from streamest.kernels.surprise import DEFAULT_JUMPS
from streamest.models.kalman.model import KalmanModel, build
from streamest.tuning.likelihood import Run, Tracks
from streamest.tuning.limits import find_limits
from streamest.tuning.parameters import (
    Parameter,
    Table,
    completed,
    find_parameters,
    starting_table,
    value_in,
    with_values,
)
from streamest.tuning.periods import Spectrum, with_harmonics
from streamest.tuning.result import Fit, Learned, rounded, span_text
from streamest.tuning.search import Surface
from streamest.tuning.starts import typical_point
from streamest.tuning.trials import Trials
from streamest.tuning.uncertainty import describe, limit_remark, near_zero
from streamest_connectors.parsing.spans import span_seconds

MAX_PARAMETERS = 64
_ROWS_FOR_A_START = 2000
# What these add to the output plays no part in the likelihood.
_NO_EXTRAS = {"lag": 0, "forecast": 0.0, "adapt": None, "interval": None, "derive": None}
_TEXTBOOK = {"gate": None, "jumps": None, "calibrate": False}
# The length of the path to each number that may be a table by quantity instead.
_DEPTHS: dict[str | int, int] = {
    "drift": 1,
    "damping": 1,
    "wander": 2,
    "regressors": 2,
    "seasons": 3,
}
_COST_OF_A_RESET = 30.0  # in deviance, beyond that of the rows which then have no forecast
_LEAST_SHARE = 0.02  # of each kind of surprise, so that a key can still learn otherwise


def fit_kalman(
    table: Table, model: KalmanModel, tracks: Tracks, fixed: Collection[str] = ()
) -> Fit:
    """`table` may lack numbers, and `model` is that of its `starting_table`."""
    start = _with_harmonics(starting_table(table, fixed), table, model, tracks)
    search = Search.begin(start, model, tracks, fixed)
    if model.settings.calibrate or model.signals:  # each quantity then has a scale of its own
        return _with_spans((search.with_own_levels() or search).solved().result(), table)
    search = search.solved()
    if apart := search.with_own_levels():
        apart, more = apart.improved(roughly=True), len(apart.point) - len(search.point)
        if search.deviance - apart.deviance > chdtri(more, 0.001):
            search = apart.solved()
    return _with_spans(search.result(), table)


def share_of_jumps(real: float, wild: float) -> float:
    share = (real + DEFAULT_JUMPS) / (real + wild + 1)
    return round(min(max(share, _LEAST_SHARE), 1 - _LEAST_SHARE), 2)


def _with_harmonics(start: Table, given: Table, model: KalmanModel, tracks: Tracks) -> Table:
    """`start`, with as many harmonics as the log shows for each season that is `given` none."""
    seasons = given.get("seasons") or ()
    unset = [k for k, it in enumerate(seasons) if not (isinstance(it, dict) and "harmonics" in it)]
    if not unset:
        return start
    periods = [span_seconds(season["period"]) for season in start["seasons"]]
    found = with_harmonics(Spectrum.of(tracks, model.readings), periods)
    return with_values(start, {("seasons", k, "harmonics"): found[k].harmonics for k in unset})


def _with_spans(fit: Fit, given: Table) -> Fit:
    """With its time constants as text, if the job gives its spans so."""
    seasons = [it["period"] for it in fit.settings.get("seasons") or ()]
    spans = [it for it in find_parameters(completed(given)) if it.is_duration]
    written = [*seasons, *(value_in(completed(given), it.path) for it in spans)]
    if not any(isinstance(span, str) for span in written):
        return fit
    learned = (it for it in find_parameters(fit.settings) if it.name in fit.learned)
    texts = {it.path: span_text(it.start) for it in learned if it.is_duration}
    return replace(fit, settings=with_values(fit.settings, texts))


@dataclass(frozen=True)
class Search:
    """A fit under way. `table` holds the starts, and `point` the best values so far."""

    table: Table
    model: KalmanModel
    parameters: Sequence[Parameter]
    fixed: Collection[str]
    point: np.ndarray
    limits: tuple[np.ndarray, np.ndarray]
    tracks: Tracks
    trials: dict[bool, Trials] = field(default_factory=dict)  # with and without `calibrate`

    @classmethod
    def begin(
        cls, table: Table, model: KalmanModel, tracks: Tracks, fixed: Collection[str] = ()
    ) -> "Search":
        parameters = find_parameters(table, fixed)
        if not 0 < len(parameters) <= MAX_PARAMETERS:
            raise UserError(
                f"fit learns from 1 to {MAX_PARAMETERS} numbers, and this model has "
                f"{len(parameters)}. It learns noise levels that are numbers above zero, and "
                "what `parameters` names."
            )
        if model.time is None and not model.prior and any(it.is_duration for it in parameters):
            # The same model, with rows for time. Its constants are then powers, as `Trials` needs.
            model = KalmanModel(model.settings, "", model.known)
        limits = find_limits(model, parameters, tracks)
        point = np.array([parameter.coordinate for parameter in parameters]).clip(*limits)
        return cls(table, model, parameters, fixed, point, limits, tracks)

    def table_at(self, point: np.ndarray) -> dict[str, Any]:
        pairs = zip(self.parameters, point.tolist(), strict=True)
        return with_values(self.table, {it.path: it.value_at(at) for it, at in pairs})

    def model_at(self, point: np.ndarray, **settings: Any) -> KalmanModel:
        table = self.table_at(point) | _NO_EXTRAS | settings
        return build(table, self.model.time, self.model.known)

    def run(self, point: np.ndarray | None = None) -> Run:
        """The filter's pass over the tracks, at a point or else at the best so far."""
        point, calibrate = self.point if point is None else point, bool(self.table.get("calibrate"))
        count, jumps = len(point), self.table.get("jumps")
        if self.learns_jumps:  # it changes in a search, so is one more number of a trial
            point = np.append(point, math.log(jumps or DEFAULT_JUMPS))

        def model_at(point: np.ndarray) -> KalmanModel:
            changed = {"jumps": math.exp(point[-1])} if self.learns_jumps else {}
            return self.model_at(point[:count], **changed)

        if calibrate not in self.trials:
            origin = np.append(self.point, [-3.0] * self.learns_jumps)
            may_reuse = not any("parameters" in it.path for it in self.parameters)
            self.trials[calibrate] = Trials(model_at, origin, may_reuse)
        return self.trials[calibrate].run(point, self.tracks)

    @functools.cached_property
    def surface(self) -> Surface:
        first, gated = self.run(), bool(self.table.get("gate"))

        @functools.cache
        def deviance(point: bytes) -> float:
            try:
                run = self.run(np.frombuffer(point))
            except UserError:
                return math.inf
            # A model must not gain by rejecting the rows that it cannot explain.
            value, resets = run.deviance, run.count(rows.RESET) - first.count(rows.RESET)
            if not math.isfinite(value) or run.rejected > first.rejected:
                return math.inf
            if not gated:
                return math.inf if resets > 0 else value
            unforeseen = len(run.model.states) * value / len(self.tracks) / len(run.model.readings)
            return value + resets * (unforeseen + _COST_OF_A_RESET)

        return Surface(
            lambda point: deviance(point.tobytes()),
            np.array([parameter.positive for parameter in self.parameters]),
            self.is_noise,
            *self.limits,
            rows=len(self.tracks),
            is_jagged=self.is_jagged,
        )

    @property
    def deviance(self) -> float:
        return self.run().deviance

    def improved(self, roughly: bool = False) -> "Search":
        return replace(self, point=self.surface.minimum(self.point, roughly))

    def descended(self, roughly: bool = False) -> "Search":
        """`improved`, from a start that is known to be near."""
        return replace(self, point=self.surface.descended(self.point, roughly))

    def from_typical(self) -> "Search":
        point = typical_point(self.model, self.parameters, self.tracks)
        return replace(self, point=point.clip(*self.limits))

    def started(self) -> "Search":
        """Near the best point, as found from a few rows. `calibrate` would hide their scale."""
        few = self.tracks.sample(self.model.readings[0], _ROWS_FOR_A_START, _ROWS_FOR_A_START)
        surface = replace(self, table={**self.table, "calibrate": False}, tracks=few).surface
        return replace(self, point=surface.minimum(surface.explored(self.point), roughly=True))

    def solved(self) -> "Search":
        if self.model.signals or (self.model.settings.damping and not self.model.mode_names):
            # Parts can stand in for each other, so the likelihood has several peaks.
            starts = (it.with_jumps().recentred() for it in (self, self.from_typical()))
            rough = [start.improved(roughly=True) for start in starts]
            search = min(rough, key=lambda it: it.surface.deviance(it.point))
        elif self.is_jagged:
            search = self.started().with_jumps().recentred().improved(roughly=True)
        else:
            search = self.started()
        search = search.finished() if self.is_jagged else search.improved()
        if not math.isfinite(search.deviance):
            raise UserError(
                "The fit failed: no noise levels make this log possible. Check the model's start."
            )
        return search

    def finished(self) -> "Search":
        """The last steps for a gated or calibrated model."""
        return self.with_jumps().recentred().descended().recentred()

    @property
    def is_noise(self) -> np.ndarray:
        return np.array([parameter.power > 0 for parameter in self.parameters])

    @property
    def is_jagged(self) -> bool:
        return bool(self.table.get("gate") or self.table.get("calibrate"))

    @property
    def learns_jumps(self) -> bool:
        is_held = self.table.get("jumps") == 0 or "jumps" in self.fixed
        return bool(self.table.get("gate")) and not is_held

    def with_jumps(self) -> "Search":
        """With the share of the surprises that later rows showed to be real: one step of EM."""
        if not self.learns_jumps:
            return self
        real, wild = self.run().surprises()
        return replace(self, table={**self.table, "jumps": share_of_jumps(real, wild)})

    def recentred(self) -> "Search":
        """With the noise at the median of the scales that `calibrate` learns, over all rows.

        The likelihood cannot tell this, since only a key's first rows depend on its start.
        """
        if not self.table.get("calibrate"):
            return self
        with np.errstate(all="ignore"):
            given = self._log_stds(self.point, **_TEXTBOOK)
            wanted = _medians(self._log_stds(self.point) - given)
            point = self.point.copy()
            for axes, readings in self._scales(given):
                powers = [self.parameters[axis].power for axis in axes]
                point[axes] += np.multiply(powers, np.median(wanted[readings]))
        return replace(self, point=point.clip(*self.limits))

    def _log_stds(self, point: np.ndarray, **settings: Any) -> np.ndarray:
        """Of each forecast: [readings, rows]."""
        _, columns = self.tracks.predictions(self.model_at(point, interval=0.95, **settings))
        return np.log([columns[f"{name}_pred_std"] for name in self.model.readings])

    def _scales(self, log_stds: np.ndarray) -> list[tuple[list[int], np.ndarray]]:
        """The axes that together scale all the noise of some readings, and those readings."""
        noise, blocks = np.flatnonzero(self.is_noise), self.model.layout.block_of_reading
        powers = np.array([parameter.power for parameter in self.parameters])

        def effects(axes: list[int]) -> np.ndarray:
            moved = self.point.copy()
            moved[axes] += powers[axes]
            return _medians(self._log_stds(moved, **_TEXTBOOK) - log_stds)

        groups = {0: noise.tolist()}
        if blocks.any():
            owners = blocks[[np.argmax(effects([axis])) for axis in noise.tolist()]]
            groups = {block: noise[owners == block].tolist() for block in set(owners)}
        # Beside a level that is held fixed, the others have no common scale.
        return [
            (axes, blocks == block)
            for block, axes in groups.items()
            if np.allclose(effects(axes), blocks == block, atol=0.02)
        ]

    def with_own_levels(self) -> "Search | None":
        """With a drift and the like for each quantity, if several share one."""
        names = dict.fromkeys(axis.name for axis in self.model.axes)
        shared = [it.path for it in self.parameters if len(it.path) == _DEPTHS.get(it.path[0])]
        if len(names) < 2 or not shared or self.model.is_vehicle:
            return None
        table = self.table_at(self.point)
        table = with_values(table, {at: dict.fromkeys(names, value_in(table, at)) for at in shared})
        return Search.begin(table, self.model, self.tracks, self.fixed)

    def result(self) -> Fit:
        starts = self._starting_levels() if self.table.get("calibrate") else {}
        found = starts | describe(self.surface, self.point, self.parameters, list(starts))
        learned = {it.name: found[axis] for axis, it in enumerate(self.parameters)}
        table = with_values(self.table, {it.path: learned[it.name].value for it in self.parameters})
        run = self.run()
        if self.learns_jumps:
            count = round(sum(run.surprises()))
            remark = f"from {count:,} surprise{'s' * (count != 1)}"
            learned["jumps"] = Learned(table["jumps"], remark=remark)
        return Fit(table, learned, len(self.tracks), run.count(rows.OUTLIER), -run.deviance / 2)

    def _starting_levels(self) -> dict[int, Learned]:
        """With `calibrate` the noise levels have no standard error, as each key has its own."""
        levels = {}
        for axis in np.flatnonzero(self.is_noise).tolist():
            parameter, at, remark = self.parameters[axis], self.point[axis], "where each key starts"
            if at <= self.limits[0][axis] + 1e-9:
                remark = limit_remark(parameter)
            elif bounds := near_zero(self.surface, self.point, axis):
                at, remark = bounds[0], "cannot be told from zero"
            levels[axis] = Learned(rounded(parameter.value_at(at)), remark=remark)
        return levels


def _medians(table: np.ndarray) -> np.ndarray:
    """Of the finite numbers in each line, or 0."""
    lines = (line[np.isfinite(line)] for line in table)
    return np.array([np.median(line) if len(line) else 0.0 for line in lines])
