"""Hands a batch of rows to a kernel, and names what comes back."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from streamest.estimators.core.frames import floats, split_times
from streamest.kernels import rows
from streamest.kernels.rows import BatchPlan, RowPlan
from streamest.kernels.runtime.compiler import entry
from streamest.models.model import Model, detail_level

STATUSES = ("ok", "missing", "outlier", "late", "reset", "rejected")
_STATUS = pl.Enum(STATUSES)


@dataclass(frozen=True)
class Estimates:
    """One row of output for each row of input."""

    table: pl.DataFrame
    rejected: dict[int, str]  # the reason for each row whose status is `rejected`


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

    def plan(self, **fields: Any) -> BatchPlan:
        """A plan that points at these rows, which must outlive it."""
        arrays = [*self.times, *self.columns.values()]
        addresses = [0 if array is None else array.ctypes.data for array in arrays]
        return BatchPlan(rows=self.count, inputs=np.array(addresses, np.int64), **fields)


def walk(
    driver: Callable[[int, int], int],
    plan: RowPlan,
    batch: BatchPlan,
    detail: str = "prediction",
    outputs: int = 0,
) -> tuple[np.ndarray, np.ndarray]:
    """Run a driver over a batch. Returns the statuses and the [outputs, rows] table."""
    statuses, table = np.zeros(batch.rows, np.int64), np.empty((outputs, batch.rows))
    plan.set(detail=detail_level(detail), outputs=outputs, out=np.empty(rows.TILE * outputs))
    batch.set(statuses=statuses, table=table)
    entry(driver, release_gil=True)(plan.address, batch.address)
    return statuses, table


def estimate_rows(
    driver: Callable[[int, int], int],
    model: Model,
    plan: RowPlan,
    given: Rows,
    detail: str,
    **fields: Any,
) -> Estimates:
    """Run a driver over rows. `fields` complete the batch's plan."""
    names = model.output_names(detail)
    statuses, table = walk(driver, plan, given.plan(**fields), detail, len(names) - 1)
    columns = [status_column(statuses), *named_columns(names[1:], table)]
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
