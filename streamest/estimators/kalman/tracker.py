"""One Kalman filter's state, fed a sample at a time and read back as Python values."""

import functools
import itertools
import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np
import polars as pl

from streamest.errors import UserError
from streamest.estimators.core.samples import sample_taker
from streamest.estimators.core.single import Single
from streamest.estimators.core.states import StoredStates
from streamest.estimators.kalman.forecasting import Forecaster
from streamest.estimators.kalman.innovations import LastRow, last_row, outcome, spread_over_states
from streamest.kernels import rows
from streamest.kernels.kalman import forecast
from streamest.kernels.kalman.plan import KalmanPlan
from streamest.kernels.runtime.plans import entry
from streamest.models.kalman.model import KalmanModel
from streamest.models.kalman.planning import Plans
from streamest.models.kalman.settings import MAX_HISTORY


@dataclass(frozen=True)
class Forecast:
    """Undetermined values are NaN. The covariance of the readings includes their noise."""

    state: dict[str, float]
    covariance: np.ndarray
    readings: dict[str, float]
    reading_covariance: np.ndarray


class PartialForecast(dict[Any, float]):
    """Lacks the readings that are not yet determined, but gives river's metrics a stand-in."""

    def __init__(self, found: Mapping[Any, float], latest: Mapping[Any, float]) -> None:
        super().__init__(found)
        self._latest = latest

    def __missing__(self, name: Any) -> float:
        return self._latest[name]


class Tracker(Single):
    model: KalmanModel
    plan: KalmanPlan

    def __init__(
        self,
        model: KalmanModel,
        stored: StoredStates | np.ndarray | None = None,
        last: LastRow | None = None,
    ) -> None:
        self._plans = model.plans()
        super().__init__(model, stored, self._plans.filter)
        self.plan.set(status=-1)
        self.learn = sample_taker(model, self.plan, self.step)
        self._forecasters: dict[float, Forecaster] = {}
        self._restored = last or LastRow.empty(model, None)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.model, self.snapshot(), self.last_row())

    def carried_to(self, other: "Tracker") -> "Tracker":
        """A tracker with the other's settings, and this state carried over by name."""
        model = KalmanModel(other.model.settings, other.model.time, self.model.known)
        if model.fingerprint == self.model.fingerprint:
            return Tracker(model, self.snapshot(), self.last_row())
        carried = other.knowing(self.model.columns)
        carried.restore(self.snapshot(), carry=True)
        return carried

    def knowing(self, names: Collection[Any]) -> "Tracker":
        """A tracker for which a setting that is exactly one of these names means that column."""
        unusual = [name for name in names if isinstance(name, str) and not name.isidentifier()]
        if self.state[rows.ROWS] or set(unusual) <= set(self.model.columns):
            return self
        model = KalmanModel(self.model.settings, self.model.time, [*unusual, *self.model.columns])
        return self if model.columns == self.model.columns else Tracker(model)

    def refuse(self, status: int, row: np.ndarray | None = None) -> NoReturn:
        values = (self.row if row is None else row)[rows.COLUMNS :]
        reason = self.model.rejection(status, dict(zip(self.model.columns, values, strict=False)))
        raise UserError(f"The row cannot be used: {reason}.")

    def last_row(self) -> LastRow:
        return self._restored if self.plan.read("status") < 0 else last_row(self.model, self.plan)

    def outcome(self) -> tuple[str | None, float]:
        """The last row's status and NIS, which need none of the arithmetic of `last_row`."""
        if self.plan.read("status") < 0:
            return self._restored.status, self._restored.nis
        return outcome(self.plan)

    def mean(self) -> dict[str, float]:
        """The state by name. Before any row, this and the covariance are the prior's."""
        if self.state[rows.ROWS]:
            return self._ahead.mean(future=False)
        values = self.model.prior[0].tolist() if self.model.prior else itertools.repeat(math.nan)
        return dict(zip(self.model.states, values, strict=False))

    def covariance(self) -> np.ndarray:
        if self.state[rows.ROWS]:
            return self._ahead.covariance(future=False)
        count = len(self.model.states)
        return self.model.prior[1].copy() if self.model.prior else np.full((count, count), np.nan)

    def log_likelihood(self) -> float:
        deviance, product = self.state[self.model.schema["deviance"]]
        return -0.5 * float(deviance + math.log(product or 1.0)) + 0.0

    def mode_probabilities(self) -> dict[str, float]:
        modes, schema = self.model.mode_names, self.model.schema
        weights = np.exp(self.state[[schema.at(f"modes.{it}.log_probability") for it in modes]])
        return dict(zip(modes, (weights / weights.sum()).tolist(), strict=True))

    def expected(self, x: Mapping[Any, Any]) -> dict[Any, float]:
        ahead = self._ahead
        ahead.write(x, ahead.no_readings)
        if (status := ahead.peek(1)) >= rows.NO_INPUT:
            self.refuse(status, ahead.row)
        pairs = zip(self.model.readings, ahead.expected.tolist(), strict=True)
        found = {name: value for name, value in pairs if value == value}
        if len(found) == len(self.model.readings):
            return found
        latest = np.nan_to_num(
            self.row[rows.COLUMNS :][: len(self.model.readings)], posinf=0, neginf=0
        )
        return PartialForecast(found, dict(zip(self.model.readings, latest.tolist(), strict=True)))

    def forecast_many(
        self, inputs: pl.DataFrame, times: pl.Series | None, coverage: float
    ) -> pl.DataFrame:
        if coverage not in self._forecasters:
            self._forecasters = {coverage: Forecaster(self.model, coverage)}
        return self._forecasters[coverage].table(self._ahead.widened(self.state), inputs, times)

    def preview(self, x: Mapping[Any, Any], y: Mapping[Any, Any]) -> tuple[float, dict[str, float]]:
        twin = self._twin
        twin.take_over(self)
        if (status := twin.learn(x, y)) >= rows.NO_INPUT:
            twin.refuse(status)
        return twin.outcome()[1], twin.mean()

    def forecast(self, x: Mapping[Any, Any], horizon: float | None) -> Forecast:
        model, ahead, steps = self.model, self._ahead, 1
        ahead.write(x, ahead.no_readings)
        if horizon is not None and model.time is not None and horizon >= 0:
            ahead.row[: rows.COLUMNS] = self.state[rows.TIME] + horizon, self.state[rows.NANOS]
        elif horizon is not None:
            if horizon not in range(1, MAX_HISTORY + 1):
                raise UserError(f"horizon is a span of time, or else 1 to {MAX_HISTORY} rows.")
            steps = int(horizon)
        if (status := ahead.peek(steps)) >= rows.NO_INPUT:
            self.refuse(status, ahead.row)
        readings = dict(zip(model.readings, ahead.expected.tolist(), strict=True))
        count = len(readings)
        H = spread_over_states(model, ahead.plan.array("H"))
        noise = ahead.plan.array("R")[: count * count].reshape(count, count)
        state, covariance = ahead.mean(future=True), ahead.covariance(future=True)
        spread = H @ np.nan_to_num(covariance) @ H.T + noise
        unknown = np.isnan(ahead.expected) | (H != 0) @ np.isnan(covariance.diagonal())
        spread[unknown] = spread[:, unknown] = np.nan
        return Forecast(state, covariance, readings, spread)

    @functools.cached_property
    def _twin(self) -> "Tracker":
        return Tracker(self.model)

    @functools.cached_property
    def _ahead(self) -> "_Ahead":
        return _Ahead(self.model, self._plans, self.state)


@dataclass
class Unfitted:
    """Stands in for a tracker until its noise levels are known."""

    model: KalmanModel

    def carried_to(self, other: Tracker) -> Tracker:
        return other

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_"):
            raise AttributeError(name)
        raise UserError("The filter lacks its `drift` or a `std`. Give them, or call `fit` first.")


class _Ahead:
    """A second plan, for questions that must not disturb the filter's own."""

    def __init__(self, model: KalmanModel, plans: Plans, state: np.ndarray) -> None:
        count, readings = len(model.states), len(model.readings)
        own, second = plans.forecaster()
        own.set(present=state)
        self._future = own.array("future")
        self.plan, self.row = second.filter, second.filter.array("row")
        self.peek, self._report = entry(forecast.peek, own), entry(forecast.report_on, own)
        self.write = sample_taker(model, self.plan, then=int)
        self.no_readings = dict.fromkeys(model.readings, math.nan)
        self._out = np.zeros(1 + readings + count * (count + 3) // 2)
        self.plan.set(out=self._out)
        first = 1 + readings
        self.expected, self._means = self._out[1:first], self._out[first : first + count]
        self._names = model.states
        # Where in a report each entry of the covariance is. On the diagonal, it is a deviation.
        self._places = np.diag(first + count + np.arange(count))
        pairs = np.triu_indices(count, 1)
        self._places[pairs] = self._places.T[pairs] = np.arange(first + 2 * count, len(self._out))
        self._deviations = self._out[first + count : first + 2 * count]

    def widened(self, state: np.ndarray) -> np.ndarray:
        """A copy of the present state, which allows for whatever the gate still doubts."""
        self._future[:] = state[: len(self._future)]
        self._report(False, rows.PREDICTION)
        return np.concatenate([self._future, state[len(self._future) :]])

    def mean(self, future: bool) -> dict[str, float]:
        self._report(future, rows.STATE)
        return dict(zip(self._names, self._means.tolist(), strict=False))

    def covariance(self, future: bool) -> np.ndarray:
        self._report(future, rows.COVARIANCE)
        np.square(self._deviations, self._deviations)
        return self._out.take(self._places)
