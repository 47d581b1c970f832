"""What an executor does with a job's rows: from Arrow to the bank, and back."""

import warnings
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
from pyspark.sql import types

from streamest.errors import UserError
from streamest.estimators.core.bank import StateBank
from streamest.estimators.core.batches import Estimates
from streamest.pipeline.job.job import PreparedJob, listed
from streamest.pipeline.monitoring.soundness import StartCheck
from streamest.pipeline.monitoring.tally import counted
from streamest.pipeline.rows import beside, output_rows
from streamest.pipeline.run.estimate import with_gaps
from streamest_connectors.batch import Batch, Request
from streamest_connectors.parsing.conversion import Cells, Converter
from streamest_connectors.parsing.frames import FrameOrigin
from streamest_connectors.parsing.names import requested_names

# The column that a time is sorted by, if Spark cannot sort it as it is written.
INSTANT = "instant"
SAMPLE_ROWS = 1000

_CELLS_PER_CHUNK = 2**22
_LEAST_ROWS_PER_CHUNK = 1000

# A bank's `filter` or `smooth`.
Method = Callable[[pl.DataFrame, pl.Series | None, pl.Series | None], Estimates]


def to_polars(table: pa.Table) -> pl.DataFrame:
    """Timestamps become UTC, whatever the session's time zone."""
    columns = [
        column.cast(pa.timestamp("us", "UTC")) if getattr(column.type, "tz", None) else column
        for column in table.columns
    ]
    return pl.DataFrame(pa.table(columns, table.column_names))


@dataclass(frozen=True)
class Task:
    prepared: PreparedJob
    aliases: dict[str, str]  # from the job's name for each column to its name in Spark
    schema: types.StructType  # of those columns
    order: tuple[str, ...]  # what the rows of a key are sorted by, with nulls last
    reasons: bool
    settled: dict[str, Any] = field(default_factory=dict)  # how text is read

    @property
    def keys(self) -> list[str]:
        return [self.aliases[name] for name in self.prepared.request.key_columns]

    @cached_property
    def chunk_rows(self) -> int:
        widest = max(self.prepared.model.width, len(self.output_names))
        return max(_LEAST_ROWS_PER_CHUNK, _CELLS_PER_CHUNK // widest)

    @cached_property
    def output_names(self) -> list[str]:
        estimates = self.prepared.model.output_names(self.prepared.job.settings.detail)
        if self.reasons and "reason" in estimates:
            raise UserError("Two output columns would be called 'reason'. Rename the state.")
        parts = self.prepared.copied_columns, estimates + ["reason"] * self.reasons
        return beside(*(pl.DataFrame(schema=names) for names in parts)).columns

    @cached_property
    def output_schema(self) -> types.StructType:
        """Under plain names, for `output_names` to replace."""
        copied = [self.schema[self.aliases[name]].dataType for name in self.prepared.copied_columns]
        text, numbers = types.StringType(), len(self.output_names) - len(copied) - 1 - self.reasons
        kinds = [*copied, text, *[types.DoubleType()] * numbers, *[text] * self.reasons]
        return types.StructType([types.StructField(f"c{n}", kind) for n, kind in enumerate(kinds)])

    def converter(self, request: Request | None = None) -> Converter:
        # Kept columns go around polars, so they may be of any type.
        request = request or replace(self.prepared.request, keep=())
        return Converter(
            request, self.prepared.job.missing, settled=self.settled | {"unordered": True}
        )

    def read(self, table: pa.Table, converter: Converter) -> Batch:
        return converter.convert(self._cells(table), {})

    def apply(self, method: Method, table: pa.Table, batch: Batch) -> pa.Table:
        """One row of output for each row of a sorted table, which was read as `batch`."""
        batch = replace(batch, copied=pl.DataFrame())
        rows = output_rows(batch, method(batch.numbers, batch.keys, batch.times))
        estimates, gaps = rows.table, [reject.where["row"] for reject in rows.rejects]
        if gaps:
            estimates = with_gaps(estimates, gaps)
        estimates = estimates.fill_nan(None).cast({"status": pl.String})
        if self.reasons:
            reasons = pl.repeat(None, len(table), dtype=pl.String, eager=True).alias("reason")
            estimates.insert_column(
                estimates.width, reasons.scatter(gaps, [reject.reason for reject in rows.rejects])
            )
        elif gaps:
            first = rows.rejects[0].reason
            warnings.warn(f"{counted(len(gaps), 'row')} rejected. The first: {first}", stacklevel=1)
        copied = [table[self.aliases[name]] for name in self.prepared.copied_columns]
        made = [
            column.to_arrow().cast(pa.string() if column.dtype == pl.String else pa.float64())
            for column in estimates
        ]
        return pa.table([*copied, *made], self.output_schema.names)

    def with_instants(self, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        """Each batch with the column `INSTANT`: integers in the order of the rows' times."""
        converter = self.converter(Request((), time=self.prepared.request.time))
        for given in batches:
            frame = self._frame(pa.table(given), self.prepared.job.time_columns)
            batch = converter.convert(Cells(frame, np.arange(len(frame)), FrameOrigin(frame)), {})
            assert batch.times is not None
            unread = np.zeros(len(frame), bool)
            unread[[reject.where["row"] for reject in batch.rejects]] = True
            instants = np.zeros(len(frame), np.int64)
            instants[~unread] = _as_integers(batch.times)
            yield given.append_column(INSTANT, pa.array(instants, mask=unread))

    def sorted(self, table: pa.Table) -> pa.Table:
        """In the order that Spark would give the rows of each key."""
        by = to_polars(table.select(self.order))
        return table.take(by.select(pl.arg_sort_by(self.order, nulls_last=True))[:, 0].to_arrow())

    def check_start(self, sample: pa.Table, more_to_come: bool = False) -> dict[str, Any]:
        """Refuse a job whose first rows are mostly useless. Returns how they are written."""
        converter = self.converter()
        if not self.settled:
            converter.settle(self._cells(sample), None)
        batch = self.read(sample, converter)
        check = StartCheck(self.prepared.model.readings, self.prepared.job.settings.check_start)
        # The sample is not sorted, so each row stands alone, lest it count as late.
        keys = pl.int_range(batch.height, eager=True)
        bank = StateBank(self.prepared.model, "prediction")
        check.saw_rows(output_rows(batch, bank.filter(batch.numbers, keys, batch.times)))
        if not more_to_come:
            check.judge()
        return converter.settled

    def _cells(self, table: pa.Table) -> Cells:
        """A row that lacks a value of `order_by` has no place, so it is no row."""
        job = self.prepared.job
        frame = self._frame(table, requested_names(replace(self.prepared.request, keep=())))
        faults = {
            row: f"'{name}', which orders the rows, is missing"
            for name in listed(job.settings.order_by)
            for row in np.flatnonzero(table[self.aliases[name]].is_null(nan_is_null=True)).tolist()
        }
        records = np.delete(np.arange(len(table)), list(faults))
        return Cells(frame[records] if faults else frame, records, FrameOrigin(frame), faults)

    def _frame(self, table: pa.Table, names: Iterable[str]) -> pl.DataFrame:
        return to_polars(pa.table({name: table[self.aliases[name]] for name in names}))


def _as_integers(times: pl.Series) -> np.ndarray:
    """Timestamps as ticks, and floats by their bits, which rise with a positive one."""
    if not times.dtype.is_float():
        return times.to_physical().to_numpy()
    values = times.to_numpy()
    bits: np.ndarray = np.abs(values).view(np.int64)
    bits[values < 0] *= -1
    return bits


def chunks(batches: Iterable[pa.RecordBatch], rows: int) -> Iterator[pa.Table]:
    """The same rows, in tables of `rows` each but for the last."""
    held: list[pa.RecordBatch] = []
    count = 0
    for batch in batches:
        while count + len(batch) >= rows:
            yield pa.Table.from_batches([*held, batch[: rows - count]])
            batch, held, count = batch[rows - count :], [], 0
        held.append(batch)
        count += len(batch)
    if count:
        yield pa.Table.from_batches(held)
