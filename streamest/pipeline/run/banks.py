"""One bank for each partition of the input, and what of them is not yet stored."""

import logging
import math
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import polars as pl

from streamest.estimators.core.bank import Snapshot, StateBank
from streamest.estimators.core.watching import Noticed, Watch
from streamest.pipeline.job.job import PreparedJob
from streamest.pipeline.monitoring.tally import counted
from streamest.pipeline.noticing import event_records, with_ticks
from streamest.pipeline.rows import OutputRows, as_typed, integer_times, output_rows
from streamest.pipeline.run.carrying import load_export, restore
from streamest.pipeline.state.exports import read_export
from streamest.pipeline.state.progress import (
    Checkpoint,
    Progress,
    Stored,
    can_carry,
    check_identity,
)
from streamest_connectors.base import Part, Resume, Source, empty_batch
from streamest_connectors.batch import Batch, Position

log = logging.getLogger(__name__)

# A log is written afresh once it is this many times the size of the state, counted in keys.
_LOG_GROWTH = 4
_KEYS_PER_RECORD = 16
_SMALL_LOG = 10_000
_FLOATS_PER_PIECE = 2**19


class Banks:
    """With `keep_state`, states that the job stored before it was edited are carried over."""

    def __init__(
        self,
        prepared: PreparedJob,
        stored: Iterable[Stored] = (),
        keep_state: bool = False,
        watch: Watch | None = None,
    ) -> None:
        self.prepared = prepared
        self._watch = watch
        self._new_bank = partial(prepared.new_bank, watch=watch)
        self.by_partition: dict[int, StateBank] = defaultdict(self._new_bank)
        self._blanks: dict[int, Part] = {}  # each partition's last part, without its rows
        self._heard_at: dict[int, float] = {}  # by the wall clock
        self.conditions: dict[str, int] = {}  # keys in each, as of `recent_count`
        self._positions: dict[int, Position] = {}
        self._unsaved: set[int] = set()
        self._rewritten: set[int] = set()  # partitions whose every key is to be stored
        self._logged = self._count = 0
        self._counted_at = -math.inf
        wanted, notes = prepared.identity(), dict[str, None]()
        for found in stored:
            carries = keep_state and found.identity != wanted and can_carry(found.identity, wanted)
            if not carries:
                check_identity(found.identity, wanted, found.place)
            for part in found.parts:
                bank = self.by_partition[part.partition]
                notes |= dict.fromkeys(restore(bank, part.snapshot, found.identity))
                self._positions[part.partition] = part.position
                self._log(part)
                if carries or (keep_state and part.snapshot.stored.layout is None):
                    self._rewrite(part.partition)
        if self._rewritten:
            log.info("%s", " ".join([f"Going on with {counted(len(self), 'key')}.", *notes]))

    def load(self, path: Path, partitions: Sequence[int], source: Source) -> None:
        """Start those of the partitions that have no state yet from exported states."""
        fresh = [number for number in partitions if number not in self._positions]
        if not fresh:
            log.warning("The job has a state already, so it goes on from that and not %s.", path)
            return
        before, whole = len(self), self._new_bank()
        whole.max_keys *= len(source.partitions)
        notes = load_export(whole, read_export(path), self.prepared)
        snapshot = whole.snapshot()
        homes = source.partitions_of(snapshot.keys, self.prepared.request)
        for number in fresh:
            self.by_partition[number].restore(snapshot.take(homes == number))
            self._positions[number] = source.first_position(number)
            self._rewrite(number)
        log.info("%s", " ".join([f"Loaded {counted(len(self) - before, 'key')}.", *notes]))

    def forget(self, keys: pl.Series) -> None:
        for number, bank in self.by_partition.items():
            if bank.forget(keys):
                self._unsaved.add(number)

    def snapshots(self) -> Iterator[Snapshot]:
        """Every key of every partition."""
        for bank in self.by_partition.values():
            yield from bank.snapshots(False, keys_per_piece(bank))

    def _rewrite(self, partition: int) -> None:
        self._rewritten.add(partition)
        self._unsaved.add(partition)

    def __len__(self) -> int:
        return sum(map(len, self.by_partition.values()))

    def keys(self) -> pl.Series:
        none = pl.Series(dtype=pl.String)
        return pl.concat([none, *(bank.keys() for bank in self.by_partition.values())])

    def recent_count(self) -> int:
        """The number of keys, at most a second old, since counting them touches every state."""
        if time.monotonic() - self._counted_at >= 1:
            self._count, self._counted_at = len(self), time.monotonic()
            self.conditions = self.count_conditions()
        return self._count

    def count_conditions(self) -> dict[str, int]:
        total: Counter[str] = Counter()
        for bank in self.by_partition.values():
            total.update(bank.watcher.conditions() if bank.watcher else {})
        return dict(total)

    @property
    def unsaved(self) -> bool:
        return bool(self._unsaved)

    def resume(self, partition: int) -> Resume | None:
        if partition not in self._positions:
            return None
        return Resume(self._positions[partition], self.by_partition[partition].keys())

    def filter(self, part: Part) -> OutputRows:
        batch, bank = part.batch, self.by_partition[part.partition]
        rows = self._rows_of(part)
        if not batch.provisional:
            self._positions[part.partition] = batch.position
            self._unsaved.add(part.partition)
        if not bank.watcher:
            return rows
        if batch.height:
            self._heard_at[part.partition] = time.monotonic()
            self._blanks[part.partition] = _blank(part)
        timestamps = batch.times is not None and batch.times.dtype == pl.Datetime
        return self._with_noticed(rows, batch, bank.watcher.collect(timestamps))

    def wait(self) -> list[OutputRows]:
        """The ticks and events that the wall clock brings to partitions that are quiet."""
        batches, now = [], time.monotonic()
        for number in self._positions if self._watch and self._watch.keeps_time else ():
            bank = self.by_partition[number]
            assert bank.watcher
            bank.watcher.wait(now - self._heard_at.setdefault(number, now))
            if noticed := bank.watcher.collect():
                blank = self._blanks.get(number) or Part(number, empty_batch(self.prepared.request))
                batches.append(self._with_noticed(self._rows_of(blank), blank.batch, noticed))
                self._unsaved.add(number)
        return batches

    def _rows_of(self, part: Part) -> OutputRows:
        batch = part.batch
        estimates = self.by_partition[part.partition].filter(batch.numbers, batch.keys, batch.times)
        written = as_typed(batch, self.prepared.request) if self._is_typed else batch
        rows = output_rows(written, estimates, part.partition, part.metadata)
        if self.prepared.job.output.keeps_integers:
            integers = integer_times(batch, self.prepared.request)
            if integers is not None:
                rows = replace(
                    rows, integer_times=integers if rows.kept is None else integers[rows.kept]
                )
        return rows

    @property
    def _is_typed(self) -> bool:
        return self.prepared.job.output.format != "csv"

    def _with_noticed(self, rows: OutputRows, batch: Batch, noticed: Noticed | None) -> OutputRows:
        request = self.prepared.request
        if noticed and noticed.events.height:
            rows = replace(rows, events=event_records(rows, batch, noticed, request))
        if self._watch and self._watch.every:
            rows = with_ticks(rows, batch, noticed, request, self._is_typed)
        return rows

    def take_positions(self) -> dict[int, Position]:
        """Those that have moved since they were last taken."""
        moved, self._unsaved = self._unsaved, set()
        return {number: self._positions[number] for number in sorted(moved)}

    def checkpoint(self, for_a_log: bool) -> Checkpoint:
        """The changes since the last checkpoint, or everything if a log of them has grown long.

        No row may be filtered until it has been written.
        """
        is_long = self._logged > _LOG_GROWTH * len(self) + _SMALL_LOG if for_a_log else False
        complete = for_a_log and (is_long or bool(self._rewritten))
        if complete:
            self._logged, self._unsaved = 0, set(self._positions)
        positions = self.take_positions()
        whole, self._rewritten = set(positions) if complete else self._rewritten, set()
        return Checkpoint(positions, self._parts(positions, whole), complete)

    def _parts(self, positions: dict[int, Position], whole: set[int]) -> Iterator[Progress]:
        for number, position in positions.items():
            bank = self.by_partition[number]
            for snapshot in bank.snapshots(number not in whole, keys_per_piece(bank)):
                self._log(part := Progress(number, position, snapshot))
                yield part

    def _log(self, part: Progress) -> None:
        self._logged += _KEYS_PER_RECORD + len(part.snapshot.keys) + len(part.snapshot.removed)

    def current(self, detail: str) -> pl.DataFrame:
        """The latest estimate of every key."""
        banks = list(self.by_partition.values()) or [self.by_partition[0]]
        return pl.concat(bank.current(detail) for bank in banks)


def _blank(part: Part) -> Part:
    """It keeps the types of the columns."""
    batch = part.batch
    keys, times = (None if each is None else each.clear() for each in (batch.keys, batch.times))
    nothing = Batch(batch.numbers.clear(), keys, times, batch.copied.clear(), [], batch.origin, {})
    return Part(part.partition, nothing, None if part.metadata is None else part.metadata.clear())


def keys_per_piece(bank: StateBank) -> int:
    return 1 + _FLOATS_PER_PIECE // bank.model.width
