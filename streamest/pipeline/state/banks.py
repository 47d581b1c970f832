"""One bank for each partition of the input, and what of them is not yet stored."""

import math
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator

import polars as pl

from streamest.estimators.core.bank import StateBank
from streamest.pipeline.job.job import PreparedJob
from streamest.pipeline.run.rows import OutputRows, as_written, output_rows
from streamest.pipeline.sinks.base import Checkpoint, Progress
from streamest_connectors.base import Part, Resume
from streamest_connectors.batch import Position

# A log is written afresh once it is this many times the size of the state, counted in keys.
_LOG_GROWTH = 4
_KEYS_PER_RECORD = 16
_SMALL_LOG = 10_000
_FLOATS_PER_PIECE = 2**19


class Banks:
    def __init__(self, plan: PreparedJob, stored: Iterable[Progress] = ()) -> None:
        self._plan = plan
        self.by_partition: dict[int, StateBank] = defaultdict(plan.new_bank)
        self._positions: dict[int, Position] = {}
        self._unsaved: set[int] = set()
        self._logged = self._count = 0
        self._counted_at = -math.inf
        for part in stored:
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
        batch = as_written(part.batch, self._plan)
        estimates = self.by_partition[part.partition].filter(batch.numbers, batch.keys, batch.times)
        if not batch.provisional:
            self._positions[part.partition] = batch.position
            self._unsaved.add(part.partition)
        return output_rows(batch, estimates, part.partition, part.message_keys)

    def checkpoint(self, for_a_log: bool) -> Checkpoint:
        """The changes since the last checkpoint, or everything if a log of them has grown long.

        No row may be filtered until it has been written.
        """
        complete = for_a_log and self._logged > _LOG_GROWTH * len(self) + _SMALL_LOG
        numbers = sorted(self._positions if complete else self._unsaved)
        positions = {number: self._positions[number] for number in numbers}
        self._unsaved.clear()
        self._logged *= not complete
        return Checkpoint(positions, self._parts(positions, not complete), complete)

    def _parts(self, positions: dict[int, Position], changed_only: bool) -> Iterator[Progress]:
        most_keys = 1 + _FLOATS_PER_PIECE // self._plan.model.width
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
