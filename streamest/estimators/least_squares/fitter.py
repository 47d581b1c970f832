"""One least-squares state, and the ways in which samples and frames reach it."""

import functools
import math
import struct
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import polars as pl

from streamest.errors import UserError
from streamest.estimators.core.batches import Rows
from streamest.estimators.core.samples import inputs_packer
from streamest.estimators.core.single import Single, as_number, as_time
from streamest.estimators.core.states import StoredStates
from streamest.estimators.least_squares.viewer import WEIGHT, Viewer
from streamest.kernels.least_squares import views
from streamest.kernels.least_squares.plan import FitPlan
from streamest.kernels.rows import COLUMNS, TIME
from streamest.kernels.runtime.plans import entry
from streamest.models.least_squares.regression import Regression

Sample = Mapping[Any, Any]

# The target's name in a model that was given none. No column can clash with it.
UNNAMED = "\0y"
# What `pack` and `pick` raise for a sample that lacks a key, or holds more than plain numbers.
NOT_PLAIN_ERRORS = (LookupError, struct.error, TypeError)


def keys_by_name(keys: Iterable[Any]) -> dict[str, Any]:
    """Keys, by the text that names them in a model. A dict finds its own key objects fastest."""
    return {str(key): key for key in keys}


class Fitter(Single):
    """`names` gives each column's key in samples, which need not be text."""

    model: Regression
    plan: FitPlan

    def __init__(
        self,
        model: Regression,
        stored: StoredStates | np.ndarray | None = None,
        names: Sample | None = None,
    ) -> None:
        super().__init__(model, stored)
        self.clock.scratch(late_row=COLUMNS + len(model.columns) + 1)  # with a weight
        self.names = dict(names or {})
        count = len(model.columns) - len(model.readings)
        self.keys = [self.key(name) for name in model.columns[:count]]
        self.target_keys = [self.key(name) for name in model.readings]
        self.term_keys = [self.key(label) for label in model.labels]
        self.time_key = None if model.time is None else self.key(model.time)
        self.places = {key: place for place, key in enumerate(self.keys, COLUMNS)}
        self.used = {*self.keys, *self.target_keys, self.time_key}
        self.target_at, self.weight_at = COLUMNS + count, COLUMNS + len(model.columns)
        absent = (name in model.zero_if_absent for name in model.columns[:count])
        self._defaults = np.array([0.0 if is_zero else math.nan for is_zero in absent])
        self._counts_at = model.places_of("count")
        # A sample of this size that has all the keys needs no closer look.
        self.sample_size = count + self.plan.timed if len(model.readings) == 1 else -1
        self.pack, self.pick = inputs_packer(self.row, self.time_key, self.keys)
        sample = views.SamplePlan(fit=self.plan, state=self.state, batch=self.batch)
        self.learn_sample = entry(views.learn_sample, sample)
        self.predict_sample = entry(views.predict_sample, sample)

    def __reduce__(self) -> tuple[Any, ...]:
        return (
            type(self),
            (self.model, self.snapshot(), self.names),
            {"sample_size": self.sample_size},
        )

    @functools.cached_property
    def viewer(self) -> Viewer:
        return Viewer(self.model, self.state, self.row)

    def key(self, name: str) -> Any:
        return self.names.get(name, name)

    def input_keys(self) -> list[Any]:
        """Those that a sample must have, with the time first."""
        return list(dict.fromkeys([self.time_key, *self.keys] if self.plan.timed else self.keys))

    @property
    def count(self) -> int:
        """Rows learned, by the target that has learned most."""
        return int(max(map(self.state.item, self._counts_at)))

    def counts(self) -> np.ndarray:
        """Rows learned, by target."""
        return self.model.by_target(self.state, "count")

    def means(self) -> np.ndarray:
        """Of the targets so far, and 0 at first."""
        sums = self.model.by_target(self.state, "target_sums")
        return np.asarray(sums / np.maximum(self.counts(), 1))

    def load_sample(self, x: Sample, w: Any = 1.0) -> None:
        """Put any sample's inputs into the registers, with zero or NaN for those that it lacks."""
        row, places = self.row, self.places
        try:
            self.pack(*self.pick(x))
        except NOT_PLAIN_ERRORS:
            row[COLUMNS : self.target_at] = self._defaults
            for key in x.keys():  # noqa: SIM118 (a Series iterates over its values)
                if key in places:
                    row[places[key]] = as_number(x[key], key)
            if self.time_key is not None:
                row[:COLUMNS] = as_time(x.get(self.time_key), self.time_key)
        row[self.target_at : self.weight_at + 1] = w = as_number(w, "w")
        if w < 0:
            raise UserError(f"w must not be negative, and is {w}.")

    def learn_any(self, x: Sample, y: Any, w: Any) -> int:
        """Learn any sample. Returns its status."""
        self.load_sample(x, w)
        by_name = hasattr(y, "keys")
        if y is not None and len(self.target_keys) > 1 and not by_name:
            raise UserError(f"With several targets, y must be a dict with {self.target_keys}.")
        for place, key in enumerate(self.target_keys, self.target_at):
            value = y.get(key) if by_name and key != UNNAMED else y
            self.row[place] = as_number(value, "y" if key == UNNAMED else key)
        status: int = self.step()
        return status

    def forecast(self, x: Sample) -> list[float]:
        """Of each target, for any sample. NaN where it is open, or the sample lacks an input."""
        self.load_sample(x)
        self.predict_sample()
        values: list[float] = self.plan.array("predicted").tolist()
        return values

    def name_input(self, name: str, key: Any) -> None:
        """Read the input `name` from this key of samples."""
        place = self.places[key] = self.places.pop(name)
        self.names[name] = self.keys[place - COLUMNS] = key
        self.used.add(key)

    def absent_input(self, with_time: bool = False) -> str | None:
        """The first input that the row in the registers lacks."""
        if with_time and not math.isfinite(self.row[TIME]):
            return self.model.time
        gaps = ~np.isfinite(self.row[COLUMNS : COLUMNS + len(self.model.inputs)])
        return self.model.inputs[gaps.argmax()] if gaps.any() else None

    def rows(self, frame: pl.DataFrame, weights: np.ndarray | None = None) -> Rows:
        """The rows of a frame that has the model's columns. `weights` count as one more."""
        time = self.model.time
        given = Rows(self.model, frame, None if time is None else frame.get_column(time))
        if weights is not None:
            given.columns[WEIGHT] = weights
        return given

    def learn(
        self, given: Rows, detail: str = "prediction", outputs: int = 0, **walk: Any
    ) -> tuple[np.ndarray, np.ndarray]:
        """Returns the statuses and the table of reports."""
        self.row[self.weight_at] = 1.0
        with self.plan.changed(columns=len(given.columns), detail=0):
            return self.walk(given, detail=detail, outputs=outputs, **walk)
