"""The states of some keys, and the one way in which batches of rows reach a kernel."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from streamest.estimators.core.batches import Estimates, Rows, named_estimates
from streamest.kernels import drivers
from streamest.kernels.clock import HELD, ClockPlan
from streamest.kernels.drivers import TILE, BatchPlan
from streamest.kernels.rows import DOUBT, ROWS, RowPlan
from streamest.kernels.runtime.plans import entry
from streamest.models.model import Model, detail_level
from streamest.models.state import DamagedState, Layout, Schema, check_layout

Driver = Callable[[BatchPlan, int], int]

_SETTLED_ROWS = 3  # format 1 did not count a key's rows, and none of its keys is taken for new


@dataclass(frozen=True)
class StoredStates:
    """Some keys' states, as they are stored or pickled."""

    layout: Layout | None  # None in format 1
    states: np.ndarray  # [keys, width]
    doubts: np.ndarray  # the record of each key whose clock is in doubt: [those keys, HELD + width]

    @classmethod
    def of_format_1(cls, states: np.ndarray) -> "StoredStates":
        return cls(None, states, np.zeros((0, HELD + states.shape[-1])))

    @property
    def in_doubt(self) -> np.ndarray:
        """Which keys have a record in `doubts`."""
        if self.layout is None or "doubt" not in self.layout.places:
            return np.zeros(len(self.states), bool)
        check_layout(self.states, self.layout)
        return np.asarray(self.states[:, self.layout.places["doubt"].start] != 0)

    def take(self, chosen: np.ndarray) -> "StoredStates":
        """The keys for which a mask is true."""
        return StoredStates(self.layout, self.states[chosen], self.doubts[chosen[self.in_doubt]])


class States:
    """An array with a row for each key, and the plans that advance them.

    Parameters
    ----------
    model
        What the states are of.
    count
        How many keys there are at first.
    plan
        A plan of the model's, if not a new one.
    schema
        The model's schema with further parts after it, for the caller's own kernels.
    expire
        The gap after which a key starts afresh.
    restarts
        Whether a key's clock may restart.
    """

    def __init__(
        self,
        model: Model,
        count: int = 1,
        *,
        plan: RowPlan | None = None,
        schema: Schema | None = None,
        expire: float | None = None,
        restarts: bool = True,
    ) -> None:
        self.model, self.schema, self.plan = model, schema or model.schema, plan or model.plan()
        self.clock = ClockPlan(self.plan, expire, restarts)
        self.batch = BatchPlan(clock=self.clock, stride=self.schema.width)
        self.make_room: Callable[[], None] = lambda: None  # for whatever the batch's hooks log
        self.clear(count)

    def clear(self, count: int = 0) -> None:
        """Start again, with so many new keys."""
        self.array, self.changed = np.zeros((count, self.schema.width)), np.zeros(count, np.int64)
        self.batch.set(states=self.array, dirty=self.changed, keys=count)
        self._records = np.zeros((1, HELD + self.plan.width))
        self.clock.set(records=self._records, free=np.ones(1, np.int64), free_count=1)

    def resize(self, count: int) -> None:
        """Make room for so many keys. It is done in place, since a copy would double the memory."""
        self.array.resize((count, self.schema.width), refcheck=False)
        self.changed.resize(count, refcheck=False)
        self.batch.set(states=self.array, dirty=self.changed, keys=count)

    def walk(
        self,
        given: Rows,
        slots: np.ndarray | None = None,
        *,
        detail: str = "prediction",
        outputs: int | None = None,
        driver: Driver = drivers.filter_rows,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Run a driver over rows. Returns their statuses and the [outputs, rows] table.

        `slots` gives each row's key. `outputs` is what the plan reports at this detail, or 0.
        """
        statuses, table = self.load(given, slots, detail, outputs)
        walk_on = entry(driver, self.batch, release_gil=True)
        done = walk_on(0)
        while done < given.count:
            self.free_records(TILE)
            self.make_room()
            done = walk_on(done)
        self.batch.set(inputs=[], times=[], table=np.empty(0), statuses=np.empty(0, np.int64))
        return statuses, table

    def load(
        self, given: Rows, slots: np.ndarray | None, detail: str, outputs: int | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Check a batch against the plan, and point `batch` at it and at room for the results."""
        columns = list(given.columns.values())
        times = [part for part in given.times if part is not None]
        arrays = [*columns, *times, *([] if slots is None else [slots])]
        if any(array.shape != (given.count,) for array in arrays):
            raise ValueError("The columns of a batch must have one value for each row.")
        if len(columns) != self.plan.columns or (self.plan.timed and not times and given.count):
            raise ValueError("A batch must have the columns and the time that its model reads.")
        highest = 0 if slots is None else slots.view(np.uint64).max(initial=0)
        if given.count and highest >= len(self.array):
            raise ValueError("A row's key has no state.")
        if outputs is None:
            outputs = len(self.model.output_names(detail)) - 1
        statuses, table = np.zeros(given.count, np.int64), np.empty((outputs, given.count))
        self.plan.set(detail=detail_level(detail), outputs=outputs, out=np.empty(TILE * outputs))
        self.batch.set(rows=given.count, inputs=columns, times=times, time_parts=len(times))
        self.batch.set(statuses=statuses, table=table, keyed=slots is not None)
        if slots is not None:
            self.batch.set(slots=slots)
        return statuses, table

    def filter(self, given: Rows, detail: str, slots: np.ndarray | None = None) -> Estimates:
        return named_estimates(self.model, given, detail, *self.walk(given, slots, detail=detail))

    def free_records(self, count: int) -> None:
        """See that so many records of doubt are free."""
        free, total = self.clock.array("free")[: self.clock.read("free_count")], len(self._records)
        if len(free) < count:
            more = max(count, total // 2)
            self._records.resize((total + more, self._records.shape[1]), refcheck=False)
            numbers = np.zeros(total + more, np.int64)
            numbers[: len(free) + more] = [*free, *range(total + more, total, -1)]
            self.clock.set(records=self._records, free=numbers, free_count=len(free) + more)

    def stored(self, slots: np.ndarray) -> StoredStates:
        """A copy of some keys' states."""
        states = self.array[slots]
        numbers = states[states[:, DOUBT] != 0, DOUBT].astype(np.int64)
        doubts = np.zeros((len(numbers), HELD + self.schema.width))
        doubts[:, : self._records.shape[1]] = self._records[numbers - 1]
        # The numbers mean nothing elsewhere, and would make equal states differ.
        states[:, DOUBT], doubts[:, HELD + DOUBT] = states[:, DOUBT] != 0, 0.0
        return StoredStates(self.schema.layout, states, doubts)

    def checked(self, stored: StoredStates, carry: bool = False) -> StoredStates:
        """Stored states in this layout, fit for a kernel. With `carry`, of a changed model."""
        layout = stored.layout or self.model.schema.format_1

        def converted(states: np.ndarray) -> np.ndarray:
            check_layout(states, layout)
            if carry:
                return self.model.carry(states, layout, self.schema)
            return self.schema.restore(states, layout)

        states = converted(stored.states)
        if stored.doubts.shape != (np.count_nonzero(stored.in_doubt), HELD + layout.width):
            raise DamagedState("it is damaged: its records of doubt do not match its keys")
        if stored.layout is None:
            states[:, ROWS] *= _SETTLED_ROWS
        doubts = np.hstack([stored.doubts[:, :HELD], converted(stored.doubts[:, HELD:])])
        return StoredStates(self.schema.layout, states, doubts)

    def put(self, slots: np.ndarray, checked: StoredStates) -> None:
        """Replace the states of some different keys by ones that have been `checked`."""
        self.forget(slots)
        self.free_records(len(checked.doubts))
        free = self.clock.read("free_count") - len(checked.doubts)
        numbers = self.clock.array("free")[free : free + len(checked.doubts)]
        self.clock.set(free_count=free)
        self._records[numbers - 1] = checked.doubts[:, : self._records.shape[1]]
        self.array[slots] = checked.states
        self.array[slots[checked.in_doubt], DOUBT] = numbers

    def forget(self, slots: np.ndarray) -> None:
        """Make some different keys new."""
        numbers, free = self.array[slots, DOUBT], self.clock.read("free_count")
        numbers = numbers[numbers != 0]
        self.clock.array("free")[free : free + len(numbers)] = numbers
        self.clock.set(free_count=free + len(numbers))
        self.array[slots] = 0.0

    def run(self, driver: Callable[..., Any], *plans: Any) -> Any:
        """Run a driver that takes other plans before the batch that has been loaded."""
        return entry(driver, *plans, self.batch, release_gil=True)()
