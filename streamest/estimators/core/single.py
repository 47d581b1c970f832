"""What the river-facing estimators share: one state, fed by samples or by frames."""

import datetime
import math
from typing import Any

import numpy as np

from streamest.errors import UserError
from streamest.estimators.core.batches import Rows, rejections
from streamest.estimators.core.states import States, StoredStates
from streamest.kernels import drivers
from streamest.kernels.rows import DOUBT, RowPlan
from streamest.kernels.runtime.plans import entry
from streamest.models.model import Model
from streamest.models.state import DamagedState

_ONLY = np.zeros(1, np.int64)
_EPOCH = datetime.datetime(1970, 1, 1, tzinfo=datetime.UTC)


def as_number(value: Any, name: object) -> float:
    """A value from a sample. None, an empty cell and pandas' NA are missing."""
    try:
        return float(value)
    except (TypeError, ValueError, OverflowError):
        if value is None or str(value).strip() in ("", "<NA>", "NaT"):
            return math.nan
        raise UserError(f"{name!r} must be a number, not {value!r:.80}.") from None


def as_time(value: Any, name: object) -> tuple[float, float]:
    """Whole seconds and nanoseconds for a timestamp; a plain number as it is.

    >>> as_time(datetime.datetime(1970, 1, 2, microsecond=5), "t")
    (86400.0, 5000.0)
    """
    if isinstance(value, datetime.date | np.generic) and value != value:  # NaT
        return math.nan, 0.0
    if isinstance(value, np.datetime64 | np.timedelta64):
        whole = value.astype(f"{value.dtype.kind}8[s]")
        return float(whole.astype(int)), float((value - whole) / np.timedelta64(1, "ns"))
    nanos = getattr(value, "nanosecond", 0) + getattr(value, "nanoseconds", 0)  # from pandas
    if isinstance(value, datetime.datetime):
        # A naive time counts as UTC, as it does in a frame.
        value = (value if value.tzinfo else value.replace(tzinfo=datetime.UTC)) - _EPOCH
    elif isinstance(value, datetime.date):
        value = value - _EPOCH.date()
    if isinstance(value, datetime.timedelta):
        return value.days * 86400.0 + value.seconds, value.microseconds * 1e3 + nanos
    return as_number(value, name), 0.0


class Single(States):
    """One key's state. It pickles as its model and its named parts."""

    def __init__(
        self,
        model: Model,
        stored: StoredStates | np.ndarray | None = None,
        plan: RowPlan | None = None,
    ) -> None:
        super().__init__(model, plan=plan)
        self.state, self.row = self.array[0], self.plan.array("row")
        self.step = entry(drivers.step_one, self.batch)  # applies `row`, and gives its status
        if isinstance(stored, np.ndarray):
            stored = StoredStates.of_format_1(stored[None])
        if stored is not None:
            self.restore(stored)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.model, self.snapshot())

    def snapshot(self) -> StoredStates:
        return self.stored(_ONLY)

    def restore(self, stored: StoredStates, carry: bool = False) -> None:
        """Take over a stored state. With `carry`, one of a changed model."""
        try:
            if np.shape(stored.states)[:-1] != (1,):
                raise DamagedState("it is damaged: it is not one state")
            self.put(_ONLY, self.checked(stored, carry))
        except DamagedState as error:
            raise UserError(f"The estimator's state cannot be used, because {error}.") from error

    def take_over(self, other: "Single") -> None:
        """Copy the state of another estimator of the same model."""
        if other.state[DOUBT] or self.state[DOUBT]:
            self.put(_ONLY, other.snapshot())
        else:
            self.state[:] = other.state

    def apply(self, given: Rows) -> dict[int, str]:
        """`filter` without its table. Returns the reason for each row that was rejected."""
        return rejections(self.model, given, self.walk(given, outputs=0)[0])
