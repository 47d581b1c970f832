"""From a batch of input to rows of output."""

from dataclasses import dataclass, field, replace

import polars as pl

from streamest.estimators.core.bank import StateBank
from streamest.estimators.core.batches import Estimates
from streamest.pipeline.job.job import PreparedJob
from streamest_connectors.batch import Batch, Reject
from streamest_connectors.parsing.conversion import frame_of

_NANOS_IN = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}


@dataclass(frozen=True)
class OutputRows:
    """What became of one batch. Each of its input rows is in `table` or in `rejects`."""

    table: pl.DataFrame  # the copied columns, then the estimates
    rejects: list[Reject]
    message_keys: pl.Series | None = None  # what Kafka should key each row by
    partition: int = 0
    provisional: bool = False  # from a last line that may yet grow
    numbers: pl.DataFrame = field(default_factory=pl.DataFrame)  # that each row was made from


def filter_batch(bank: StateBank, batch: Batch) -> OutputRows:
    """Apply a batch to the bank."""
    return output_rows(batch, bank.filter(batch.numbers, batch.keys, batch.times))


def output_rows(
    batch: Batch, estimates: Estimates, partition: int = 0, message_keys: pl.Series | None = None
) -> OutputRows:
    table = beside(batch.copied, estimates.table)
    keys = batch.keys if message_keys is None else message_keys
    rejects, numbers = batch.rejects, batch.numbers
    if estimates.rejected:
        used = estimates.table["status"] != "rejected"
        table, keys = table.filter(used), None if keys is None else keys.filter(used)
        numbers = numbers.filter(used)
        refused = [batch.origin.reject(row, why) for row, why in estimates.rejected.items()]
        rejects = sorted([*rejects, *refused], key=_input_order)
    return OutputRows(table, rejects, keys, partition, batch.provisional, numbers)


def as_written(batch: Batch, plan: PreparedJob) -> Batch:
    """For an output that has types, copied text that the job reads as a number becomes one."""
    if plan.job.places.output.format == "csv":
        return batch
    numbers = {column.name: column for column in batch.numbers}
    if (clock := plan.request.time) and len(clock.columns) == 1 and batch.times is not None:
        if batch.times.dtype == pl.Float64:
            numbers[clock.columns[0]] = batch.times
        elif clock.unit:
            nanos, each = batch.times.dt.epoch("ns"), _NANOS_IN[clock.unit]
            numbers[clock.columns[0]] = nanos if each == 1 else nanos // each + nanos % each / each
    numbers.pop(plan.request.key or "", None)
    columns = [
        numbers.get(column.name, column).alias(column.name) if column.dtype == pl.String else column
        for column in batch.copied
    ]
    return replace(batch, copied=frame_of(columns, batch.height))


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


def _input_order(reject: Reject) -> list[int]:
    return [place for place in reject.where.values() if isinstance(place, int)]
