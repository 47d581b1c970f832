"""A log as tracks, and what a Kalman model makes of it."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from streamest.estimators.core.batches import Rows
from streamest.estimators.core.states import States
from streamest.kernels import rows, surprise
from streamest.kernels.kalman.plan import DEVIANCE, ESTIMATE, PRODUCT
from streamest.models.kalman.model import KalmanModel
from streamest.models.model import Model


@dataclass(frozen=True)
class Run:
    """One pass of a Kalman filter over some tracks."""

    model: KalmanModel
    statuses: np.ndarray
    states: np.ndarray  # [tracks, width], after the last row

    @property
    def deviance(self) -> float:
        """-2 log-likelihood."""
        products = self.states[:, ESTIMATE + PRODUCT]
        total = self.states[:, ESTIMATE + DEVIANCE].sum() + np.log(products[products != 0]).sum()
        return float(total)

    def count(self, status: int) -> int:
        return int(np.count_nonzero(self.statuses == status))

    @property
    def rejected(self) -> int:
        return int(np.count_nonzero(self.statuses >= rows.NO_INPUT))

    def surprises(self) -> tuple[float, float]:
        """About how many surprises turned out to be real changes, and how many wild values."""
        first, size = self.model.schema.at("gate.experience"), surprise.EXPERIENCE
        memory = self.states[:, first : first + size * len(self.model.readings)].reshape(-1, size)
        real, wild = memory[:, surprise.REAL_COUNT], memory[:, surprise.WILD_COUNT]
        # The two counts fade, and their total does not.
        weights = memory[:, surprise.SURPRISES] / np.maximum(real + wild, 1e-9)
        return float(weights @ real), float(weights @ wild)


@dataclass(frozen=True)
class Tracks:
    """Rows grouped by track, in their order within each. Every track has a filter of its own."""

    given: Rows
    slots: np.ndarray  # each row's track

    @classmethod
    def of(
        cls, model: Model, numbers: pl.DataFrame, keys: pl.Series | None, times: pl.Series | None
    ) -> "Tracks":
        given = Rows(model, numbers, times)
        slots = np.zeros(given.count, np.int64)
        if keys is not None:
            slots = keys.rank("dense").fill_null(0).to_numpy().astype(np.int64)
        tracks = cls(given, slots).take(np.argsort(slots, kind="stable"))
        if times is not None:
            return tracks._without_repeats()
        tracks.given.times = tracks.positions.astype(float), None
        return tracks

    def __len__(self) -> int:
        return len(self.slots)

    @property
    def count(self) -> int:
        """Of tracks, some of which may be empty."""
        return int(self.slots[-1]) + 1 if len(self) else 1

    def take(self, chosen: np.ndarray) -> "Tracks":
        return Tracks(self.given.take(chosen), self.slots[chosen])

    @property
    def positions(self) -> np.ndarray:
        """How many rows of its track come before each row."""
        return np.asarray(np.arange(len(self)) - np.searchsorted(self.slots, self.slots))

    @property
    def lengths(self) -> np.ndarray:
        """The length of each row's track."""
        return np.asarray(np.bincount(self.slots)[self.slots])

    @property
    def times(self) -> np.ndarray:
        """In seconds, or without a time in rows."""
        whole, nanos = self.given.times
        assert whole is not None
        return np.asarray(whole if nanos is None else whole + nanos / 1e9)

    @property
    def usual_step(self) -> float:
        steps = np.diff(self.times)[np.diff(self.slots) == 0]
        return float(np.median(steps[steps > 0])) if (steps > 0).any() else 1.0

    def changes(self, column: str) -> tuple[np.ndarray, np.ndarray]:
        """The size of each change of a column within a track, and the track that it is in."""
        values = self.given.columns[column]
        seen = np.isfinite(values)
        sizes, slots = np.abs(np.diff(values[seen])), self.slots[seen]
        changed = (np.diff(slots) == 0) & (sizes > 0)
        return sizes[changed], slots[1:][changed]

    def sample(self, column: str, count: int, length: int) -> "Tracks":
        """About `count` rows, from the tracks of most usual scale. None is cut below `length`."""
        if len(self) <= count:
            return self
        sizes, slots = self.changes(column)
        changes = np.bincount(slots, minlength=self.count)
        scales = np.bincount(slots, np.log(sizes), len(changes)) / np.maximum(changes, 1)
        usual = np.median(scales[slots]) if len(slots) else 0.0
        order = np.argsort(np.where(changes > 2, np.abs(scales - usual), np.inf), kind="stable")
        length = max(length, count // max(int(np.sum(changes > 2)), 1))
        taken = np.minimum(np.bincount(self.slots), length)[order].cumsum()
        chosen = np.isin(self.slots, order[: np.searchsorted(taken, count) + 1])
        return self.take(np.flatnonzero(chosen & (self.positions < length)))

    def run(self, model: KalmanModel, states: States | None = None) -> Run:
        """`states` are of that model, and are cleared first."""
        states = states or States(model)
        states.clear(self.count)
        statuses, _ = states.walk(self.given.only(model.columns), self.slots, outputs=0)
        return Run(model, statuses, states.array)

    def predictions(self, model: Model) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """Each row's status, and the other output columns of the least detail, by name."""
        statuses, table = States(model, self.count).walk(self.given.only(model.columns), self.slots)
        return statuses, dict(zip(model.output_names("prediction")[1:], table, strict=True))

    def _without_repeats(self) -> "Tracks":
        """A message that came twice would pass for proof of a sensor without noise."""
        is_new = np.arange(len(self)) == 0
        for values in (self.slots, *self.given.times, *self.given.columns.values()):
            if values is not None:
                is_new[1:] |= values.view(np.int64)[1:] != values.view(np.int64)[:-1]
        return self.take(np.flatnonzero(is_new))
