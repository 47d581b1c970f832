"""A batch of rows as kernels read it, and names for what comes back."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from streamest.estimators.core.frames import floats, split_times
from streamest.kernels import rows
from streamest.models.model import Model

STATUSES = ("ok", "missing", "outlier", "jump", "late", "reset", "rejected")
_STATUS = pl.Enum(STATUSES)


@dataclass(frozen=True)
class Estimates:
    """One row of output for each row of input."""

    table: pl.DataFrame
    rejected: dict[int, str]  # the reason for each row whose status is `rejected`
    expired: pl.Series | None = None  # with `expire`, a key for each time that one expired


class Rows:
    """A batch as the kernels read it: one array for each column."""

    def __init__(self, model: Model, numbers: pl.DataFrame, times: pl.Series | None) -> None:
        self.count = numbers.height if times is None else len(times)
        self.columns = {
            name: floats(numbers.get_column(name), null_is_zero=name in model.zero_if_absent)
            for name in model.columns
        }
        self.times: tuple[np.ndarray | None, ...] = (
            (None, None) if times is None else split_times(times)
        )

    @classmethod
    def blank(cls, model: Model, count: int) -> "Rows":
        """Rows of zeros."""
        zeros = pl.Series(np.zeros(count))
        return cls(model, pl.DataFrame(dict.fromkeys(model.columns, zeros)), zeros)

    def take(self, order: np.ndarray) -> "Rows":
        """Some or all of the rows, in another order."""
        taken = copy.copy(self)
        taken.count = len(order)
        taken.columns = {name: values[order] for name, values in self.columns.items()}
        taken.times = tuple(None if part is None else part[order] for part in self.times)
        return taken

    def only(self, columns: Sequence[str]) -> "Rows":
        """The same rows for a model that reads these columns."""
        chosen = copy.copy(self)
        chosen.columns = {name: self.columns[name] for name in columns}
        return chosen


def named_estimates(
    model: Model, given: Rows, detail: str, statuses: np.ndarray, table: np.ndarray
) -> Estimates:
    columns = [status_column(statuses), *named_columns(model.output_names(detail)[1:], table)]
    return Estimates(pl.DataFrame(columns), rejections(model, given, statuses))


def rejections(model: Model, given: Rows, statuses: np.ndarray) -> dict[int, str]:
    """The reason for each row that was rejected."""
    rejected = {}
    if statuses.max(initial=0) >= rows.NO_INPUT:
        for index in np.flatnonzero(statuses >= rows.NO_INPUT).tolist():
            row = {name: given.columns[name][index] for name in model.inputs}
            rejected[index] = model.rejection(statuses[index], row)
    return rejected


def status_column(statuses: np.ndarray) -> pl.Series:
    return pl.Series("status", np.minimum(statuses.astype(np.uint8), rows.NO_INPUT)).cat.to(_STATUS)


def named_columns(names: Sequence[str], table: np.ndarray) -> list[pl.Series]:
    """The lines of a [columns, rows] table. Slicing one series is quicker than making many."""
    cells, count = pl.Series(table.ravel()), table.shape[1]
    return [cells.slice(index * count, count).alias(name) for index, name in enumerate(names)]
