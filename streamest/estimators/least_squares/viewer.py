"""Describes a fit and forecasts from it, and leaves every bit of its state as it is."""

import math

import numpy as np

from streamest.estimators.core.batches import Rows
from streamest.estimators.core.states import States
from streamest.kernels import drivers, rows
from streamest.kernels.least_squares import views
from streamest.kernels.least_squares.plan import STATISTICS, FitPlan
from streamest.kernels.runtime.memory import Routine
from streamest.kernels.runtime.plans import entry
from streamest.models.least_squares.regression import Regression

# The name of a batch's further column, which has a weight for each row.
WEIGHT = "\0w"


class Viewer(States):
    """It has a plan and a copy of the state to itself, so learning needs none of its routines."""

    model: Regression
    plan: FitPlan

    def __init__(self, model: Regression, state: np.ndarray, row: np.ndarray) -> None:
        super().__init__(model, plan=model.plan(inspected=True))
        self._state, self._tracked = state, np.array(model.places_of("tracked"))
        self._view = views.ViewPlan(fit=self.plan, state=state, row=row, copy=self.array)
        self._view.set(tracked=self._tracked, fits=len(self._tracked))
        self._describe = entry(views.describe, self._view)
        # It forecasts the sample that was last loaded, into `forecasts`.
        self.forecast_sample = entry(views.forecast_sample, self._view)
        self._targets, self._count = len(model.readings), len(model.states)
        self._first = 1 + self._targets * (4 if model.settings.interval_level else 1)
        self._statistics = STATISTICS[1:] if model.settings.interval_level else STATISTICS
        self._make_room(rows.STD)

    def _make_room(self, level: int) -> None:
        pairs = math.comb(self._count, 2) if level == rows.COVARIANCE else 0
        self._out = np.empty(self._first + 2 * self._count + pairs + 6 * self._targets + 1)
        self._coefficients = self._out[self._first : self._first + self._count]
        self.forecasts = self._out[: 3 * self._targets]
        self._level = level
        self.plan.set(out=self._out)

    def coefficients(self) -> list[float]:
        """Target after target."""
        self._describe(rows.STATE)
        values: list[float] = self._coefficients.tolist()
        return values

    def describe(self, level: int) -> np.ndarray:
        """The values of a report after the forecasts."""
        if level > self._level:
            self._make_room(level)
        self._describe(level)
        return self._out[self._first :].copy()

    def statistics(self) -> dict[str, np.ndarray]:
        """Each of STATISTICS that describes the fit, and `dof`, by target."""
        values = self.describe(rows.STD)[2 * self._count :]
        table = values[: self._targets * len(self._statistics)].reshape(self._targets, -1)
        found = dict(zip(self._statistics, table.T, strict=True))
        return found | {"dof": self.plan.array("dofs").copy()}

    def forecast_rows(self, given: Rows, with_std: bool, guesses: bool) -> np.ndarray:
        """[3, targets, rows]: the means, standard deviations and reaches."""
        self.array[0] = self._state
        self.array[0, self._tracked] = 0.0
        self._view.set(with_std=with_std, guesses=guesses)
        self.plan.array("row")[rows.COLUMNS + len(self.model.columns)] = 1.0
        routines = {"step": Routine(views.forecast, self._view), "report": views.report_forecast}
        with self.plan.changed(**routines, columns=len(given.columns), out=self._out):
            table = self.walk(given, outputs=3 * self._targets, driver=drivers.inspect_rows)[1]
        return table.reshape(3, self._targets, given.count)
