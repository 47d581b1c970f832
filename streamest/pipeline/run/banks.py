"""One bank for each partition of the input, and what of them is not yet stored."""

import math
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace

import polars as pl

from streamest.estimators.core.bank import StateBank
from streamest.pipeline.job.job import PreparedJob
from streamest.pipeline.rows import OutputRows, integer_times, output_rows
from streamest.pipeline.state.progress import Checkpoint, Progress, Stored, check_identity
from streamest_connectors.base import Part, Resume
from streamest_connectors.batch import Batch, Position
from streamest_connectors.parsing.conversion import frame_of

# A log is written afresh once it is this many times the size of the state, counted in keys.
_LOG_GROWTH = 4
_KEYS_PER_RECORD = 16
_SMALL_LOG = 10_000
_FLOATS_PER_PIECE = 2**19
_NANOS_IN = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}


class Banks:
    def __init__(self, prepared: PreparedJob, stored: Iterable[Stored] = ()) -> None:
        self._prepared = prepared
        self.by_partition: dict[int, StateBank] = defaultdict(prepared.new_bank)
        self._positions: dict[int, Position] = {}
        self._unsaved: set[int] = set()
        self._logged = self._count = 0
        self._counted_at = -math.inf
        for found in stored:
            check_identity(found.identity, prepared.identity(), found.place)
            for part in found.parts:
                self.by_partition[part.partition].restore(part.snapshot)
                self._positions[part.partition] = part.position
                self._log(part)

    def __len__(self) -> int:
        return sum(map(len, self.by_partition.values()))

    def recent_count(self) -> int:
        """The number of keys, at most a second old, since counting them touches every state."""
        if time.monotonic() - self._counted_at >= 1:
            self._count, self._counted_at = len(self), time.monotonic()
        return self._count

    @property
    def unsaved(self) -> bool:
        return bool(self._unsaved)

    def resume(self, partition: int) -> Resume | None:
        if partition not in self._positions:
            return None
        return Resume(self._positions[partition], self.by_partition[partition].keys())

    def filter(self, part: Part) -> OutputRows:
        batch = as_written(part.batch, self._prepared)
        estimates = self.by_partition[part.partition].filter(batch.numbers, batch.keys, batch.times)
        if not batch.provisional:
            self._positions[part.partition] = batch.position
            self._unsaved.add(part.partition)
        rows = output_rows(batch, estimates, part.partition, part.metadata)
        if self._prepared.job.output.keeps_integers:
            used = estimates.table["status"] != "rejected"
            rows = replace(
                rows, integer_times=integer_times(part.batch, self._prepared.request, used)
            )
        return rows

    def take_positions(self) -> dict[int, Position]:
        """Those that have moved since they were last taken."""
        moved, self._unsaved = self._unsaved, set()
        return {number: self._positions[number] for number in sorted(moved)}

    def checkpoint(self, for_a_log: bool) -> Checkpoint:
        """The changes since the last checkpoint, or everything if a log of them has grown long.

        No row may be filtered until it has been written.
        """
        complete = for_a_log and self._logged > _LOG_GROWTH * len(self) + _SMALL_LOG
        if complete:
            self._logged, self._unsaved = 0, set(self._positions)
        positions = self.take_positions()
        return Checkpoint(positions, self._parts(positions, not complete), complete)

    def _parts(self, positions: dict[int, Position], changed_only: bool) -> Iterator[Progress]:
        most_keys = 1 + _FLOATS_PER_PIECE // self._prepared.model.width
        for number, position in positions.items():
            for snapshot in self.by_partition[number].snapshots(changed_only, most_keys):
                self._log(part := Progress(number, position, snapshot))
                yield part

    def _log(self, part: Progress) -> None:
        self._logged += _KEYS_PER_RECORD + len(part.snapshot.keys) + len(part.snapshot.removed)

    def current(self, detail: str) -> pl.DataFrame:
        """The latest estimate of every key."""
        banks = list(self.by_partition.values()) or [self.by_partition[0]]
        return pl.concat(bank.current(detail) for bank in banks)


def as_written(batch: Batch, prepared: PreparedJob) -> Batch:
    """For an output that has types, copied text that the job reads as a number becomes one."""
    if prepared.job.output.format == "csv":
        return batch
    numbers = {column.name: column for column in batch.numbers}
    if (clock := prepared.request.time) and len(clock.columns) == 1 and batch.times is not None:
        if batch.times.dtype == pl.Float64:
            numbers[clock.columns[0]] = batch.times
        elif clock.unit:
            nanos, each = batch.times.dt.epoch("ns"), _NANOS_IN[clock.unit]
            numbers[clock.columns[0]] = nanos if each == 1 else nanos // each + nanos % each / each
    for name in prepared.request.key_columns:
        numbers.pop(name, None)
    columns = [
        numbers.get(column.name, column).alias(column.name) if column.dtype == pl.String else column
        for column in batch.copied
    ]
    return replace(batch, copied=frame_of(columns, batch.height))
