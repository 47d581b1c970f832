"""The Kalman filter as a river estimator."""

import copy
import warnings
from collections.abc import Iterator, Mapping, Sequence
from datetime import timedelta
from typing import Any, Self, cast

import numpy as np
import polars as pl
from river import base

from streamest.errors import UserError
from streamest.estimators.core.batches import Rows
from streamest.estimators.core.containers import table_like
from streamest.estimators.core.drift import DriftWatch
from streamest.estimators.core.frames import column_names, to_polars
from streamest.estimators.kalman.smoothing import smooth
from streamest.estimators.kalman.tables import FrameStyle, future_rows, read_frame
from streamest.estimators.kalman.tracker import Forecast, Tracker, Unfitted
from streamest.kernels.rows import NO_INPUT
from streamest.models.kalman.model import build
from streamest.models.kalman.settings import KalmanSettings, plain
from streamest.tuning.parameters import completed, starting_table
from streamest.tuning.result import Fit
from streamest_connectors.parsing.spans import span_seconds

Sample = Mapping[Any, Any]
Table = Mapping[str, Any]
Span = float | str | timedelta


class KalmanFilter(base.MultiTargetRegressor):
    """Estimates a hidden state, and its covariance, from noisy readings.

    The keywords are the keys of a job's `[kalman]` table. A model is a named `motion` with a
    `drift`, or matrices, or formulas. Without `x0` and `P0` the start is exact, and what the
    readings do not yet determine is NaN. Noise levels that are left out must be learned with `fit`.

    Parameters
    ----------
    measure
        The readings: each name with the standard deviation of its noise, or with a table.
    time
        The name of the time in each sample. Without it, each sample is one step.
    motion
        A named motion: "level", "constant_velocity", "constant_acceleration" or "vehicle".
    drift
        How far the last state of a named motion wanders in one unit of time.
    damping
        The time constant with which the rate of a named motion fades.
    seasons
        Cycles that add to the signal: periods, or tables of `period`, `harmonics` and `drift`.
    wander
        A part of the signal that fades: a table of its `std` and its `time` constant.
    regressors
        Inputs that add to the signal, each with the drift of its coefficient.
    quantities
        What a named motion moves, if the readings do not name it.
    states
        The names of the states, for a model of matrices or formulas.
    F, c, Q
        The motion x = F x + c + w, where w has the covariance Q.
        A diagonal Q may be a dict by state.
    H, d, R
        The readings y = H x + d + v, where v has the covariance R.
    x0, P0
        The state before the first sample, and its covariance.
    next
        A formula for each state's next value, in place of F.
    method
        "ekf" or "ukf", for a nonlinear model.
    parameters
        Named numbers for formulas, which `fit` can learn.
    bounds
        The lowest and highest value of some states.
    derive
        Formulas of the states, which `filter` adds with their standard deviations.
    hold
        Inputs that keep their last value in a sample that lacks them.
    gate
        The quantile beyond which a reading is either wild or a real change, such as 0.999.
    jumps
        The share of those surprises that are real, as a start. With 0, all are set aside.
    reset_after
        How often in a row a reading may be set aside before the filter starts afresh.
    calibrate
        Whether to learn the size of the errors as they come, and state uncertainty to match.
    interval
        The coverage of the forecast intervals that `filter` adds, such as 0.95.
    adapt
        A memory, in readings, over which to learn each reading's noise and nothing else.
    rewind
        How many samples to keep, so that a late one can be put in its place.
    lag
        Adds to `filter` the estimate of so many rows ago, given all since.
    forecast
        Adds to `filter` the state this much later.
    modes, dwell
        Several motions to switch among, and the mean time spent in each.

    Examples
    --------
    >>> kf = KalmanFilter(motion="constant_velocity", drift=0.5, measure={"x": 3}, time="t")
    >>> kf.learn_one({"t": 0}, {"x": 10})
    >>> kf.state
    {'x': 10.0, 'x_rate': nan}
    >>> kf.learn_one({"t": 2}, {"x": 14})
    >>> kf.predict_one({"t": 3})
    {'x': 16.0}
    """

    _drift: DriftWatch | None = None
    _style = FrameStyle()

    def __init__(
        self,
        *,
        measure: Sequence[str] | Table,
        time: str | None = None,
        motion: str | None = None,
        drift: float | str | Table | None = None,
        quantities: Sequence[str] | None = None,
        states: Sequence[str] | None = None,
        F: Any = None,
        Q: Any = None,
        H: Any = None,
        R: Any = None,
        c: Any = None,
        d: Any = None,
        x0: Any = None,
        P0: Any = None,
        next: Table | None = None,
        method: str = "ekf",
        parameters: Mapping[str, float] | None = None,
        gate: float | None = None,
        reset_after: int = 5,
        rewind: int = 0,
        lag: int = 0,
        forecast: Span = 0.0,
        adapt: float | None = None,
        modes: Table | None = None,
        dwell: Span | None = None,
        jumps: float | None = None,
        calibrate: bool = False,
        interval: float | None = None,
        damping: Span | Table | None = None,
        seasons: Sequence[Span | Table] | None = None,
        wander: Table | None = None,
        regressors: Sequence[str] | Table | None = None,
        bounds: Mapping[str, Sequence[float]] | None = None,
        derive: Mapping[str, str] | None = None,
        hold: Sequence[str] | None = None,
    ) -> None:
        given = {name: value for name, value in locals().items() if name not in ("self", "time")}
        self._time = time
        self.fitted: Fit | None = None
        self._adopt(plain(given))

    def _adopt(self, table: dict[str, Any]) -> None:
        self._table, complete = table, completed(table)
        if table.get("motion") == "vehicle":  # which has drifts of its own
            complete = table | {"measure": complete["measure"]}
        model = build(complete, self.time, None)
        self._tracker = Tracker(model) if complete == table else cast(Tracker, Unfitted(model))

    def _get_params(self) -> dict[str, Any]:
        return {"measure": None} | _DEFAULTS | self._table | {"time": self.time}

    @classmethod
    def _unit_test_params(cls) -> Iterator[dict[str, Any]]:
        """The targets of the data sets in river's checks."""
        names = ["0", "1", "2", "c-class-flares", "m-class-flares", "x-class-flares"]
        names += ["target_a", "target_b"]
        yield {"motion": "level", "drift": 1.0, "measure": dict.fromkeys(names, 1.0)}

    def _unit_test_skips(self) -> set[str]:
        """On river's one-hot data set, this check raises a KeyError in its own code."""
        return {"check_learn_many_matches_learn_one"}

    def clone(self, new_params: Table | None = None, include_attributes: bool = False) -> Any:
        """A filter with these settings, changed by `new_params`, that has seen no data."""
        clone = type(self)(**(self._get_params() | dict(new_params or {})))
        if include_attributes:
            clone._tracker = self._tracker.carried_to(clone._tracker)
        return clone

    def __copy__(self) -> Self:
        """A filter that goes on from the same state by itself."""
        twin = object.__new__(type(self))
        vars(twin).update(
            vars(self), _tracker=copy.copy(self._tracker), _drift=copy.copy(self._drift)
        )
        return twin

    def __repr__(self) -> str:
        table = self._table | {"time": self.time}
        given = {name: value for name, value in table.items() if value != _DEFAULTS.get(name)}
        settings = ", ".join(f"{name}={value!r}" for name, value in given.items())
        return f"{type(self).__name__}({settings})"

    def learn_one(self, x: Sample, y: Sample) -> None:  # type: ignore[override]
        """Take in one row. `x` holds the time and inputs, and `y` whichever readings there are.

        A row without its time or an input raises `UserError`, and changes nothing.
        """
        tracker = self._tracker
        if (status := tracker.learn(x, y)) >= NO_INPUT:
            self._tracker = tracker.knowing(x.keys())
            if self._tracker is tracker:
                tracker.refuse(status)
            self.learn_one(x, y)

    def predict_one(self, x: Sample) -> dict[Any, float]:
        """The readings expected at `x`, leaving out those not yet determined. Changes nothing."""
        return self._tracker.expected(x)

    def preview_one(self, x: Sample, y: Sample) -> tuple[float, dict[str, float]]:
        """The NIS and the state that `learn_one` would give. Changes nothing."""
        return self._tracker.preview(x, y)

    def forecast(self, x: Sample | Span | None = None, *, horizon: Span | None = None) -> Forecast:
        """The state and readings, with covariances, at the time in `x` or `horizon` from now.

        A span may stand in the place of `x`. Without `time`, it counts rows.
        """
        if x is not None and not hasattr(x, "keys"):
            x, horizon = None, x
        if isinstance(horizon, str | timedelta) and self.time is None:
            raise UserError("Without `time`, a horizon counts rows, and must be a number.")
        span = None if horizon is None else span_seconds(horizon, "horizon")
        return self._tracker.forecast(cast(Sample, {} if x is None else x), span)

    def forecast_many(
        self,
        steps: int | None = None,
        *,
        step: Span | None = None,
        times: Any = None,
        inputs: Any = None,
        interval: float | None = None,
    ) -> Any:
        """A table of `<reading>_pred`, `_pred_std`, `_low` and `_high`. Changes nothing.

        Parameters
        ----------
        steps, step
            How many rows to forecast, and the time between them: by default the usual one.
        times
            The times to forecast, in place of `steps`.
        inputs
            A frame with a row for each forecast, of the inputs that the model needs. It may hold
            the times too.
        interval
            The coverage from low to high. By default it is the filter's own, or else 0.95.
        """
        coverage = (self._table.get("interval") or 0.95) if interval is None else interval
        if not 0 < coverage < 1:
            raise UserError(f"interval must lie between 0 and 1, not {coverage}.")
        tracker, style = self._tracker, self._style
        known, when = future_rows(tracker.model, tracker.state, style, steps, step, times, inputs)
        table = tracker.forecast_many(known, when, coverage)
        if when is not None:
            table.insert_column(0, when)
        if inputs is not None:
            return table_like(table, inputs)
        return (style if times is None else FrameStyle.of_times(times, style)).shown(table)

    def set_state(self, state: Mapping[str, float], covariance: Any) -> None:
        """Replace the estimate. The filter keeps its time, and the noise that it has learned.

        `state` is a dict by name, and what it leaves out is unknown. `covariance` is a matrix in
        the dict's order, or the variances. A position is in degrees, and its covariance in metres.
        """
        self._tracker.model.with_state(self._tracker.state, state, covariance)

    def learn_many(self, frame: Any, y: Any = None) -> None:
        """Learn from each row of a frame, Series or array, and warn of any rejects.

        The readings may be given apart as `y`, as river's pipelines do.
        """
        given, _ = self._read(frame, y)
        if rejected := self._tracker.apply(given):
            row, reason = next(iter(rejected.items()))
            message = f"Could not use {len(rejected):,} of the rows. In row {row:,}, {reason}."
            warnings.warn(message, stacklevel=2)

    def filter(self, frame: Any, detail: str = "covariance") -> Any:
        """Learn from each row of a frame, Series or array, and return its estimate."""
        given, times = self._read(frame)
        return _like(self._tracker.filter(given, detail).table, times, frame)

    def smooth(self, frame: Any, detail: str = "covariance") -> Any:
        """Estimate each row from the whole frame. The filter's own state plays no part."""
        given, times = self._read(frame)
        return _like(smooth(self._tracker.model, given, None, detail).table, times, frame)

    def fit(self, frame: Any, *, key: str | None = None, fix: Sequence[str] = ()) -> Self:
        """Learn the noise levels and `parameters` by maximum likelihood, and start afresh.

        `key` names a column of sensors to pool over, and `fix` the numbers to leave as they are.
        `fitted` then holds each value with its uncertainty.
        """
        from streamest.tuning.kalman import fit_kalman  # scipy is slow to import
        from streamest.tuning.likelihood import Tracks

        frame = read_frame(self._tracker.model, frame)
        fix = [fix] if isinstance(fix, str) else fix
        start = starting_table(self._table, fix)
        model = build(start, self.time, column_names(frame))
        named = [name for name in (key, self.time) if name is not None]
        table = to_polars(frame, [*named, *model.columns])
        keys, times = (None if name is None else table[name] for name in (key, self.time))
        self.fitted = fit_kalman(self._table, model, Tracks.of(model, table, keys, times), fix)
        self._adopt(self.fitted.settings)
        return self

    def _read(self, data: Any, readings: Any = None) -> tuple[Rows, pl.Series | None]:
        frame = read_frame(self._tracker.model, data, readings)
        self._tracker = self._tracker.knowing(column_names(frame))
        model = self._tracker.model
        table = to_polars(
            frame, model.columns if self.time is None else (self.time, *model.columns)
        )
        times = None if self.time is None else table[self.time]
        self._style = FrameStyle.of(data, times)
        return Rows(model, table, times), times

    @property
    def time(self) -> str | None:
        return self._time

    @property
    def states(self) -> list[str]:
        """The names of the states, in the order of `covariance`."""
        return list(self._tracker.model.states)

    @property
    def readings(self) -> list[str]:
        """The names of the readings, in the order of `innovation`."""
        return list(self._tracker.model.readings)

    @property
    def state(self) -> dict[str, float]:
        return self._tracker.mean()

    @property
    def covariance(self) -> np.ndarray:
        return self._tracker.covariance()

    @property
    def log_likelihood(self) -> float:
        """Of all readings applied so far; Durbin and Koopman's diffuse one without a prior."""
        return self._tracker.log_likelihood()

    @property
    def mode_probabilities(self) -> dict[str, float]:
        return self._tracker.mode_probabilities()

    @property
    def status(self) -> str | None:
        """Of the last row: ok, missing, outlier, jump, late, reset or rejected."""
        return self._tracker.outcome()[0]

    @property
    def drift_detected(self) -> bool:
        """Whether the last row showed the errors to keep to one side.

        The test runs from the first time that this is read, so that it costs others nothing.
        """
        self._drift = self._drift or DriftWatch()
        return self._drift.has_fired(self._tracker)

    @property
    def nis(self) -> float:
        """The last row's normalised innovation squared."""
        return self._tracker.outcome()[1]

    @property
    def innovation(self) -> np.ndarray:
        """The last row's readings less their forecasts, in the order of `measure`."""
        return self._tracker.last_row().innovation

    @property
    def innovation_covariance(self) -> np.ndarray:
        return self._tracker.last_row().innovation_covariance

    @property
    def gain(self) -> np.ndarray:
        """The last row's [states, readings] gain. A missing reading's column is zero."""
        return self._tracker.last_row().gain


_DEFAULTS = KalmanFilter.__init__.__kwdefaults__ or {}


def _like(estimates: pl.DataFrame, times: pl.Series | None, frame: Any) -> Any:
    table = estimates if times is None else estimates.insert_column(0, times)
    return table_like(table, np.empty(0) if isinstance(frame, list | tuple) else frame)


def _setting(name: str) -> property:
    def refuse(kf: KalmanFilter, value: object) -> None:
        raise AttributeError(f"A filter's settings are fixed. Use clone({{{name!r}: ...}}).")

    return property(lambda kf: copy.deepcopy(kf._table.get(name, _DEFAULTS.get(name))), refuse)


# As in river, settings are attributes, but for two whose names are taken.
for _name in set(KalmanSettings.__struct_fields__) - {"states", "forecast"}:
    setattr(KalmanFilter, _name, _setting(_name))
