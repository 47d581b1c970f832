"""One least-squares state, and the ways in which samples and frames reach it."""

import functools
import math
import operator
import struct
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl

from streamest.errors import UserError
from streamest.estimators.core.batches import Rows, walk
from streamest.estimators.core.single import Single, as_number, as_time
from streamest.kernels import rows
from streamest.kernels.least_squares import covariance, report, step
from streamest.kernels.least_squares.plan import COUNT, STATISTICS, TRACKED, FitPlan
from streamest.kernels.rows import COLUMNS
from streamest.kernels.runtime.compiler import entry, routine
from streamest.models.least_squares.regression import Regression

Sample = Mapping[Any, Any]

# The target's name in a model that was given none. No column can clash with it.
UNNAMED = "\0y"


def check_sample(x: Any) -> None:
    if not hasattr(x, "keys"):
        raise UserError(
            f"x must be a dict of features, such as {{'raw': 1.5}}, not {type(x).__name__}. "
            "For an array, pass dict(enumerate(x))."
        )


class Fitter(Single):
    """`names` gives each column's key in samples, which need not be text."""

    model: Regression
    plan: FitPlan

    def __init__(
        self, model: Regression, state: np.ndarray | None = None, names: Sample | None = None
    ) -> None:
        super().__init__(model, state)
        self.names = dict(names or {})
        count = len(model.columns) - len(model.readings)
        self.keys = [self.key(name) for name in model.columns[:count]]
        self.defaults = {
            key: 0.0 if name in model.zero_if_absent else None
            for key, name in zip(self.keys, model.columns, strict=False)
        }
        self.target_keys = [self.key(name) for name in model.readings]
        self.time_key = None if model.time is None else self.key(model.time)
        self.used = {*self.keys, *self.target_keys, self.time_key}
        self.target_at, self.weight_at = COLUMNS + count, COLUMNS + len(model.columns)
        # All that one sample needs, at hand: each lookup would show in its time.
        # A sample of this size that has all the keys needs no closer look.
        self.sample_size = count + self.plan.timed if len(model.readings) == 1 else -1
        self.pick, first = _picker(self.keys), COLUMNS
        if self.time_key is not None:
            self.pick, first = _timed(self.pick, self.time_key), 0
        packer = struct.Struct(f"{self.target_at - first}d")
        self.pack = functools.partial(packer.pack_into, self.row.data, 8 * first)
        self.perform, self.address = entry(step.perform), self.plan.address
        self.learn_sample = entry(step.learn_sample)
        self.predict_sample = entry(step.predict_sample)
        self.plan.set(predict=model.predictor())

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.model, self.state, self.names)

    def key(self, name: str) -> Any:
        return self.names.get(name, name)

    @property
    def count(self) -> int:
        return int(self.state[COUNT])

    def means(self) -> np.ndarray:
        """Of the targets so far, and 0 at first."""
        sums = self.state[self.model.blocks["sums"]][: len(self.target_keys)]
        return np.asarray(sums / max(self.count, 1))

    def load(self, x: Sample, y: Any = None, w: Any = 1.0) -> None:
        """Put any sample into the registers, with a default or NaN for what it lacks."""
        try:
            self.pack(*self.pick(x))
        except (KeyError, struct.error, TypeError):
            values = [as_number(x.get(key, usual), key) for key, usual in self.defaults.items()]
            self.row[COLUMNS : self.target_at] = values
            if self.time_key is not None:
                self.row[:COLUMNS] = as_time(x.get(self.time_key), self.time_key)
        if y is not None and len(self.target_keys) > 1 and not isinstance(y, Mapping):
            raise UserError(f"With several targets, y must be a dict with {self.target_keys}.")
        for place, key in enumerate(self.target_keys, self.target_at):
            value = y.get(key) if isinstance(y, Mapping) and key != UNNAMED else y
            self.row[place] = as_number(value, "y" if key == UNNAMED else key)
        self.row[self.weight_at] = weight = as_number(w, "w")
        if weight < 0:
            raise UserError(f"w must not be negative, and is {w}.")

    def forecast(self, x: Sample, w: Any) -> np.ndarray:
        """Of each target, for any sample. NaN where it is undetermined."""
        self.load(x, None, w)
        self.predict_sample(self.address)
        return self.plan.array("predicted")[: len(self.target_keys)].copy()

    def rows(self, frame: pl.DataFrame, weights: np.ndarray | None = None) -> Rows:
        """The rows of a frame that has the model's columns. `weights` count as one more."""
        time = self.model.time
        given = Rows(self.model, frame, None if time is None else frame.get_column(time))
        if weights is not None:
            given.columns["\0w"] = weights
        return given

    def walk(self, given: Rows, detail: str, outputs: int, learn: bool) -> tuple[Any, Any]:
        """Learn or only forecast each row. Returns the statuses and the table of reports."""
        self.row[self.weight_at] = 1.0
        batch = given.plan(**self._batch_fields())
        taken = self.plan.step if learn else self.plan.predict
        with self.plan.changed(step=taken, columns=len(given.columns), detail=rows.PREDICTION):
            return walk(rows.filter_rows, self.plan, batch, detail, outputs)

    def describe(self, level: int) -> np.ndarray:
        """The values of a report after the forecasts: with statistics from STD on."""
        count, targets = len(self.model.states), len(self.target_keys)
        outputs = 1 + targets + count
        if level >= rows.STD:
            outputs += count + len(STATISTICS) * targets + 1
        if level >= rows.COVARIANCE:
            outputs += math.comb(count, 2)
        out = np.empty(outputs)
        statistics = routine(report.statistics) if level >= rows.STD else 0
        self._look(self.plan.report, out=out, outputs=outputs, detail=level, statistics=statistics)
        return out[1 + targets :]

    def forecast_std(self) -> np.ndarray:
        """The standard deviation of a reading of the row that was last forecast."""
        self._look(routine(covariance.forecast_std))
        return self.plan.array("predicted_std").copy()

    def _look(self, address: int, **fields: Any) -> None:
        """Run a routine on a copy of the state, whose covariance comes afresh from the factors."""
        state = self.state.copy()
        state[TRACKED] = 0.0
        with self.plan.changed(state=state, **fields):
            self.perform(address, self.address)


def _picker(keys: Sequence[Any]) -> Callable[[Sample], tuple[Any, ...]]:
    if len(keys) == 1:
        key = keys[0]
        return lambda x: (x[key],)
    return operator.itemgetter(*keys) if keys else lambda x: ()


def _timed(
    pick: Callable[[Sample], tuple[Any, ...]], key: Any
) -> Callable[[Sample], tuple[Any, ...]]:
    def with_time(x: Sample) -> tuple[Any, ...]:
        time = x[key]
        return ((time, 0.0) if type(time) in (float, int) else as_time(time, key)) + pick(x)

    return with_time
