"""From a batch of input to rows of output."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import polars as pl

from streamest.estimators.core.batches import Estimates
from streamest_connectors.batch import Batch, Origin, Reject, Request
from streamest_connectors.parsing.conversion import frame_of

NANOS_IN = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}


@dataclass(frozen=True)
class Records:
    """A table to write, and what a sink may need to know of each of its rows."""

    table: pl.DataFrame
    keys: pl.Series | None = None  # String
    times: pl.Series | None = None  # Datetime for timestamps, Float64 for plain numbers
    metadata: pl.DataFrame | None = None  # of the messages that the rows came in
    partition: int = 0
    # The time column as Int64, if the input gave it as text. Null where that was no integer.
    integer_times: pl.Series | None = None

    @property
    def message_keys(self) -> pl.Series | None:
        """Binary: the key that each row came under, or else the job's own."""
        if self.metadata is not None and "key" in self.metadata:
            return self.metadata["key"]
        return None if self.keys is None else self.keys.cast(pl.Binary)


@dataclass(frozen=True)
class OutputRows(Records):
    """What became of one batch. Each of its input rows is in `table` or in `rejects`.

    The table has the copied columns, then the estimates.
    """

    rejects: list[Reject] = field(default_factory=list)
    events: Records | None = None  # the key's and the time's columns, `event` and `message`
    numbers: pl.DataFrame = field(default_factory=pl.DataFrame)  # that each row was made from
    provisional: bool = False  # from a last line that may yet grow
    expired: pl.Series | None = None  # the keys that were forgotten
    origin: Origin | None = None  # of the batch's rows
    kept: np.ndarray | None = None  # which of them are in the table, if not all
    ticks: int = 0  # how many of the table's rows no input row made

    @property
    def input_rows(self) -> int:
        return self.table.height - self.ticks + len(self.rejects)


def output_rows(
    batch: Batch, estimates: Estimates, partition: int = 0, metadata: pl.DataFrame | None = None
) -> OutputRows:
    table = beside(batch.copied, estimates.table)
    keys, times, numbers, rejects = batch.keys, batch.times, batch.numbers, batch.rejects
    kept = None
    if estimates.rejected:
        used = estimates.table["status"] != "rejected"
        kept = np.flatnonzero(used)
        table, numbers = table.filter(used), numbers.filter(used)
        keys, times = (None if each is None else each.filter(used) for each in (keys, times))
        metadata = None if metadata is None else metadata.filter(used)
        refused = [batch.origin.reject(row, why) for row, why in estimates.rejected.items()]
        rejects = sorted([*rejects, *refused], key=input_order)
    return OutputRows(
        table,
        keys,
        times,
        metadata,
        partition,
        rejects=rejects,
        numbers=numbers,
        provisional=batch.provisional,
        expired=estimates.expired,
        origin=batch.origin,
        kept=kept,
    )


def integer_times(batch: Batch, request: Request) -> pl.Series | None:
    """For `Records.integer_times`, from a batch whose copied columns are still as they came."""
    if request.time is None or request.time.format or len(request.time.columns) > 1:
        return None
    cells = batch.copied[request.time.columns[0]]
    return cells.cast(pl.Int64, strict=False) if cells.dtype == pl.String else None


def as_typed(batch: Batch, request: Request) -> Batch:
    """For an output that has types, copied text that the job reads as a number becomes one."""
    numbers = {column.name: column for column in batch.numbers}
    if (clock := request.time) and len(clock.columns) == 1 and batch.times is not None:
        if batch.times.dtype == pl.Float64:
            numbers[clock.columns[0]] = batch.times
        elif clock.unit:
            numbers[clock.columns[0]] = in_unit(batch.times, clock.unit)
    for name in request.key_columns:
        numbers.pop(name, None)
    columns = [
        numbers.get(column.name, column).alias(column.name) if column.dtype == pl.String else column
        for column in batch.copied
    ]
    return replace(batch, copied=frame_of(columns, batch.height))


def in_unit(times: pl.Series, unit: str) -> pl.Series:
    """Timestamps as counts since 1970."""
    nanos, each = times.dt.epoch("ns"), NANOS_IN[unit]
    return nanos if each == 1 else nanos // each + nanos % each / each


def key_table(keys: pl.Series, columns: Sequence[str]) -> pl.DataFrame:
    r"""The columns that the keys were joined from, as text.

    >>> key_table(pl.Series([r"a\|b|7"]), ["site", "metric"]).row(0)
    ('a|b', '7')
    """
    if len(columns) < 2:
        return pl.DataFrame(dict.fromkeys(columns, keys))
    parts = keys.str.extract_all(r"(?s)(?:\\.|[^|\\])+")
    return pl.DataFrame(
        {
            name: parts.list.get(place, null_on_oob=True).str.replace_all(r"(?s)\\(.)", "$1")
            for place, name in enumerate(columns)
        }
    )


def beside(copied: pl.DataFrame, estimates: pl.DataFrame) -> pl.DataFrame:
    """Both sets of columns. A copied one gets the suffix `_raw` if its name is taken."""
    taken = {*estimates.columns, *copied.columns}
    columns = copied.get_columns()
    for index, name in enumerate(copied.columns):
        if name in estimates.columns:
            while name in taken:
                name += "_raw"
            taken.add(name)
            columns[index] = columns[index].alias(name)
    return pl.DataFrame([*columns, *estimates.get_columns()])


def input_order(reject: Reject) -> list[int]:
    return [place for place in reject.where.values() if isinstance(place, int)]
