"""One Kalman filter's state, fed a sample at a time and read back as Python values."""

import functools
import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from streamest.errors import UserError
from streamest.estimators.innovations import LastRow, last_row, spread_over_states
from streamest.estimators.samples import sample_writer
from streamest.estimators.single import Single
from streamest.kernels import rows
from streamest.kernels.compiler import entry
from streamest.kernels.kalman import report
from streamest.kernels.kalman.plan import DEVIANCE, ESTIMATE, PRODUCT, KalmanPlan
from streamest.models.kalman.model import KalmanModel
from streamest.models.kalman.planning import allow_forecasts
from streamest.models.kalman.settings import MAX_HISTORY


@dataclass(frozen=True)
class Forecast:
    """Undetermined values are NaN. The covariance of the readings includes their noise."""

    state: dict[str, float]
    covariance: np.ndarray
    readings: dict[str, float]
    reading_covariance: np.ndarray


class Tracker(Single):
    model: KalmanModel
    plan: KalmanPlan

    def __init__(
        self, model: KalmanModel, state: np.ndarray | None = None, last: LastRow | None = None
    ) -> None:
        super().__init__(model, state)
        self.plan.set(status=-1)
        self.write = sample_writer(model, self.row)
        self.advance = functools.partial(entry(rows.step_one), self.plan.address)
        self._restored = last or LastRow.empty(model, None)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.model, self.state, self.last_row())

    def knowing(self, names: Collection[Any]) -> "Tracker":
        """A tracker for which a setting that is exactly one of these names means that column."""
        unusual = [name for name in names if isinstance(name, str) and not name.isidentifier()]
        if self.state[rows.STARTED] or set(unusual) <= set(self.model.columns):
            return self
        model = KalmanModel(self.model.settings, self.model.time, [*unusual, *self.model.columns])
        return self if model.columns == self.model.columns else Tracker(model)

    def refuse(self, status: int, row: np.ndarray | None = None) -> NoReturn:
        values = (self.row if row is None else row)[rows.COLUMNS :]
        reason = self.model.rejection(status, dict(zip(self.model.columns, values, strict=False)))
        raise UserError(f"The row cannot be used: {reason}.")

    def last_row(self) -> LastRow:
        return self._restored if self.plan.read("status") < 0 else last_row(self.model, self.plan)

    def estimate(self) -> tuple[dict[str, float], np.ndarray]:
        """The state by name, and its covariance. Before any row, these are the prior."""
        if self.state[rows.STARTED]:
            return self._describe(self.state)
        count = len(self.model.states)
        mean, covariance = self.model.prior or (
            np.full(count, np.nan),
            np.full((count, count), np.nan),
        )
        return dict(zip(self.model.states, mean.tolist(), strict=True)), covariance.copy()

    def log_likelihood(self) -> float:
        deviance, product = self.state[ESTIMATE + DEVIANCE], self.state[ESTIMATE + PRODUCT]
        return -0.5 * float(deviance + math.log(product or 1.0)) + 0.0

    def mode_probabilities(self) -> dict[str, float]:
        modes = list(self.model.settings.modes or ())
        weights = np.exp(self.state[self.model.layout.weights_at :][: len(modes)])
        return dict(zip(modes, (weights / weights.sum()).tolist(), strict=True))

    def expected(self, x: Mapping[Any, Any]) -> dict[Any, float]:
        ahead = self._ahead
        ahead.write(x, ahead.no_readings)
        if (status := ahead.peek(self.plan.address, 1)) >= rows.NO_INPUT:
            self.refuse(status, ahead.row)
        pairs = zip(self.model.readings, ahead.expected.tolist(), strict=True)
        return {name: value for name, value in pairs if value == value}

    def preview(self, x: Mapping[Any, Any], y: Mapping[Any, Any]) -> tuple[float, dict[str, float]]:
        twin = self._twin
        twin.state[:] = self.state
        twin.write(x, y)
        if (status := twin.advance()) >= rows.NO_INPUT:
            twin.refuse(status)
        return math.nan if status == rows.LATE else twin.plan.read("nis"), twin.estimate()[0]

    def forecast(self, x: Mapping[Any, Any], horizon: float | None) -> Forecast:
        model, ahead, steps = self.model, self._ahead, 1
        ahead.write(x, ahead.no_readings)
        if horizon is not None and model.time is not None and horizon >= 0:
            ahead.row[: rows.COLUMNS] = self.state[rows.TIME] + horizon, self.state[rows.NANOS]
        elif horizon is not None:
            if horizon not in range(1, MAX_HISTORY + 1):
                raise UserError(f"horizon is a span of time, or else 1 to {MAX_HISTORY} rows.")
            steps = int(horizon)
        if (status := ahead.peek(self.plan.address, steps)) >= rows.NO_INPUT:
            self.refuse(status, ahead.row)
        readings = dict(zip(model.readings, ahead.expected.tolist(), strict=True))
        count = len(readings)
        H = spread_over_states(model, ahead.plan.array("H"))
        noise = ahead.plan.array("R")[: count * count].reshape(count, count)
        state, covariance = self._describe(ahead.plan.array("state"))
        spread = H @ np.nan_to_num(covariance) @ H.T + noise
        unknown = np.isnan(ahead.expected) | (H != 0) @ np.isnan(covariance.diagonal())
        spread[unknown] = spread[:, unknown] = np.nan
        return Forecast(state, covariance, readings, spread)

    @functools.cached_property
    def _twin(self) -> "Tracker":
        return Tracker(self.model)

    @functools.cached_property
    def _ahead(self) -> "_Ahead":
        return _Ahead(self.model, allow_forecasts(self.model, self.plan))

    def _describe(self, state: np.ndarray) -> tuple[dict[str, float], np.ndarray]:
        ahead, count = self._ahead, len(self.model.states)
        ahead.describe(state)
        values = ahead.out[1 + len(self.model.readings) :]
        covariance = np.diag(values[count : 2 * count] ** 2)
        covariance[ahead.pairs] = covariance.T[ahead.pairs] = values[2 * count :]
        return dict(zip(self.model.states, values[:count].tolist(), strict=True)), covariance


@dataclass
class Unfitted:
    """Stands in for a tracker until its noise levels are known."""

    model: KalmanModel

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_"):
            raise AttributeError(name)
        raise UserError("The filter lacks its `drift` or a `std`. Give them, or call `fit` first.")


class _Ahead:
    """A second plan, for questions that must not disturb the filter's own."""

    def __init__(self, model: KalmanModel, plan: KalmanPlan) -> None:
        count, readings = len(model.states), len(model.readings)
        self.plan, self.row, self.peek = plan, plan.array("row"), entry(report.peek)
        self.write = sample_writer(model, self.row)
        self.no_readings = dict.fromkeys(model.readings, math.nan)
        self.out = np.zeros(1 + readings + count * (count + 3) // 2)
        self.expected, self.pairs = self.out[1 : 1 + readings], np.triu_indices(count, 1)
        plan.set(out=self.out)

    def describe(self, state: np.ndarray) -> None:
        entry(report.report_fully)(self.plan.address, state.ctypes.data)
