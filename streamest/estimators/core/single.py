"""What the river-facing estimators share: one state, fed by samples or by frames."""

import datetime
import math
from typing import Any

import numpy as np

from streamest.errors import UserError
from streamest.estimators.core.batches import Estimates, Rows, estimate_rows, rejections, walk
from streamest.kernels import rows
from streamest.models.model import Model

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


class Single:
    """One key's state with a plan to advance it. It pickles as its model and its numbers."""

    def __init__(self, model: Model, state: np.ndarray | None = None) -> None:
        self.model = model
        self.state = np.zeros(model.width) if state is None else np.array(state)
        self.plan = model.plan()
        self.plan.set(state=self.state)
        self.row = self.plan.array("row")

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.model, self.state)

    def filter(self, given: Rows, detail: str) -> Estimates:
        fields = self._batch_fields()
        return estimate_rows(rows.filter_rows, self.model, self.plan, given, detail, **fields)

    def apply(self, given: Rows) -> dict[int, str]:
        """`filter` without its table. Returns the reason for each row that was rejected."""
        statuses, _ = walk(rows.filter_rows, self.plan, given.plan(**self._batch_fields()))
        return rejections(self.model, given, statuses)

    def _batch_fields(self) -> dict[str, np.ndarray]:
        return {"states": self.state, "changed": np.zeros(1, np.int64)}
