"""The one loop behind every command: read, estimate, write and commit."""

import logging
import math
import threading
import time
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, Self

from streamest.errors import UserError
from streamest.pipeline.job.job import Job
from streamest.pipeline.job.protection import refuse_to_replace_input
from streamest.pipeline.monitoring.diagnosis import Diagnosis
from streamest.pipeline.monitoring.soundness import RejectCheck, StartCheck
from streamest.pipeline.monitoring.tally import Tally
from streamest.pipeline.rows import OutputRows
from streamest.pipeline.run.banks import Banks
from streamest.pipeline.run.carrying import load_export
from streamest.pipeline.run.prefetch import prefetch
from streamest.pipeline.sinks.base import Sink, commit
from streamest.pipeline.state.exports import read_export
from streamest.pipeline.state.progress import Checkpoint
from streamest_connectors.base import Outage, Pace, Part, Reassigned, empty_batch
from streamest_connectors.batch import Batch
from streamest_connectors.files.lines import BLOCK_BYTES
from streamest_connectors.parsing.names import locate

log = logging.getLogger(__name__)

_RETRY_SECONDS = 0.5
# A batch's output is held in memory, so the more columns it has, the smaller the batch.
_USUAL_COLUMNS = 20
_ROWS_WITH_TICKS = 4  # of output, that are allowed for each row of input
_MOST_ROWS_PER_POLL = 50_000
_MOST_BYTES_PER_BLOCK = BLOCK_BYTES


class Delivery(NamedTuple):
    """Rows to write, and a checkpoint to commit after them."""

    batches: list[OutputRows]
    checkpoint: Checkpoint | None
    keys: int
    conditions: dict[str, int]


class _Nowhere(Sink):
    """Where a preview goes. Nothing is committed, so the source is told of nothing."""


class Runner:
    """A job with its input open, and its model built for the columns that the input has.

    Without `until_end` it follows a live input. Once `stop` is set, it commits and returns.
    With `detects` it looks for events, even if the job has no place for them.
    """

    def __init__(
        self,
        job: Job,
        tally: Tally | None = None,
        *,
        until_end: bool = True,
        speed: float | None = None,
        stop: threading.Event | None = None,
        detects: bool = False,
    ) -> None:
        if job.input is None:
            raise UserError("The job has no 'input'. Add one, or give --input.")
        self.job, self.tally = job, tally or Tally()
        self._until_end, self._stop = until_end, stop or threading.Event()
        self._detects, self._speed = detects, speed
        draft = job.prepare()
        share = min(1, _USUAL_COLUMNS / len(draft.model.output_names(job.settings.detail)))
        share /= _ROWS_WITH_TICKS if job.settings.every else 1
        most_bytes = min(_MOST_BYTES_PER_BLOCK, job.output.most_input_bytes or math.inf)
        pace = Pace(math.ceil(share * _MOST_ROWS_PER_POLL), math.ceil(share * most_bytes), speed)
        self.source = job.input.open(pace)
        try:
            self._columns = self.source.columns(draft.input_columns, until_end=until_end)
            self.prepared = job.prepare(self._columns)
        except BaseException:
            self.source.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.source.close()

    def run(
        self, *, restart: bool = False, keep_state: bool = False, load: Path | None = None
    ) -> None:
        """Run or resume the job. After any doubt about a server, memory is dropped and reread."""
        if load or keep_state:
            self._try_states(load)
        # This compiles the kernels, which must not keep a consumer group waiting later.
        warm_up = Banks(self.prepared, watch=self.prepared.watch(self._detects))
        warm_up.filter(Part(0, empty_batch(self.prepared.request)))
        warm_up.wait()
        with closing(self.open_sink(restart=restart, keep_state=keep_state)) as sink:
            stores_state = sink.commit_interval is not None
            self.source.begin_run(self.job.output.address_of_state if stores_state else None)
            while True:
                try:
                    if (partitions := sink.claim()) is not None:
                        banks = self._restore(partitions, sink, load)
                        for _ in self._work_on(banks, partitions, sink):
                            pass
                        return
                except Reassigned:
                    pass
                except Outage as outage:
                    sink.roll_back(outage)
                    self.tally.in_outage = True
                    self.tally.rollbacks += 1
                    log.warning("%s. Going back to the last commit.", str(outage).rstrip("."))
                    self._stop.wait(_RETRY_SECONDS)
                if self._stop.is_set():
                    return

    def preview(self, at_most: int | None = None) -> Iterator[OutputRows]:
        """What a fresh run makes of about so many rows, or of all that the input holds now.

        It neither reads nor changes the job's output, state or position, and gives no ticks.
        """
        sink, partitions = _Nowhere(self.prepared.sink_request([])), self.source.partitions
        self._begin(sink)
        banks = Banks(self.prepared, watch=self.prepared.watch(self._detects, ticks=False))
        share = at_most and -(-at_most // len(partitions))
        return self._work_on(banks, partitions, sink, share)

    def batches(self) -> Iterator[Batch]:
        """All that the input holds now, from its start."""
        start = dict.fromkeys(self.source.partitions)
        for parts in self.source.polls(self.prepared.request, start, until_end=True):
            yield from (part.batch for part in parts)

    def open_sink(self, **how: bool) -> Sink:
        """`how` gives the flags of a `SinkRequest`."""
        refuse_to_replace_input(self.job, self.job.output.files)
        sink = self.job.output.open(self.prepared.sink_request(self.source.partitions, **how))
        self._begin(sink)
        return sink

    def start_check(self, resumed: bool = False) -> StartCheck:
        enabled = self.job.settings.check_start and not resumed
        return StartCheck(self.prepared.model.readings, enabled)

    def _begin(self, sink: Sink) -> None:
        self.tally.begin(sink.rejects_place, Diagnosis(self.prepared))
        if (clock := self.prepared.request.time) and not (clock.timezone or clock.unit):
            self.tally.incidents.local_time_column = clock.columns[-1]

    def _try_states(self, load: Path | None) -> None:
        """No state may be dropped or changed for a job that then cannot run."""
        locate(self.prepared.input_columns, self._columns, "The input")
        if load:
            trial = self.prepared.new_bank()
            trial.max_keys *= len(self.source.partitions)
            load_export(trial, read_export(load), self.prepared)

    def _restore(self, partitions: Sequence[int], sink: Sink, load: Path | None) -> Banks:
        """States that were carried over or loaded are committed before any row."""
        watch = self.prepared.watch(self._detects)
        banks = Banks(self.prepared, sink.stored(), sink.request.keep_state, watch)
        is_first = self.tally.alive_at is None
        if load and (is_first or not all(map(banks.resume, partitions))):
            banks.load(load, partitions, self.source)
        elif (
            is_first and partitions and not any(map(banks.resume, partitions)) and sink.holds_rows()
        ):
            log.warning(
                "The output already holds rows, and this job starts with empty states. To go on "
                "from another job's, use `streamest state --export` and `run --load`."
            )
        if banks.unsaved and sink.commit_interval is not None:
            commit(sink, banks.checkpoint(sink.keeps_a_log))
        return banks

    def _work_on(
        self, banks: Banks, partitions: Sequence[int], sink: Sink, at_most: int | None = None
    ) -> Iterator[OutputRows]:
        source, tally = self.source, self.tally
        start = {partition: banks.resume(partition) for partition in partitions}
        tally.keys = len(banks)
        tally.resumed |= tally.keys > 0 and not tally.rows
        check = self.start_check(resumed=tally.keys > 0)
        rejects = RejectCheck(self.job.settings.check_start, source.is_live and not self._until_end)
        polls = source.polls(
            self.prepared.request, start, until_end=self._until_end, at_most=at_most
        )
        if source.can_prefetch:
            deliveries = self._estimate(banks, prefetch(polls), sink, check)
            deliveries = prefetch(deliveries, needs_quiet=_reads_the_banks)
        else:
            deliveries = self._estimate(banks, polls, sink, check)
        with closing(deliveries):
            for delivery in deliveries:
                self._deliver(delivery, sink)
                for rows in delivery.batches:
                    rejects.saw_rows(rows)
                    yield rows
                if delivery.checkpoint:
                    rejects.judge(at_end=False)
        sink.finish()
        rejects.judge(at_end=not self._stop.is_set())

    def _estimate(
        self, banks: Banks, polls: Generator[list[Part]], sink: Sink, check: StartCheck
    ) -> Generator[Delivery]:
        source, saved_at, unfinished = self.source, time.monotonic(), []
        with closing(polls):
            for parts in polls:
                unfinished += [part for part in parts if part.batch.provisional]
                batches = [banks.filter(part) for part in parts if not part.batch.provisional]
                for rows in batches:
                    check.saw_rows(rows)
                if self._is_caught_up() and (not parts or len(source.partitions) > 1):
                    batches += banks.wait()
                # Every batch may be committed, so the input is judged before its last one counts.
                if self._until_end and check.is_hopeless and source.lag() == 0:
                    check.judge(lenient=source.is_broker)
                waited = math.inf if source.wants_commit() else time.monotonic() - saved_at
                checkpoint = None
                if source.is_live or not check.is_in_doubt:  # a refused job leaves nothing behind
                    checkpoint = _checkpoint(banks, sink, waited)
                saved_at = time.monotonic() if checkpoint else saved_at
                yield Delivery(batches, checkpoint, banks.recent_count(), banks.conditions)
                if self._stop.is_set():
                    break
        if not self._stop.is_set():
            check.judge(lenient=source.is_broker)
        # A last line without its line end is applied after the last commit, to be read again.
        yield Delivery([], _checkpoint(banks, sink, math.inf), len(banks), banks.count_conditions())
        if unfinished:
            yield Delivery(
                [banks.filter(part) for part in unfinished],
                None,
                len(banks),
                banks.count_conditions(),
            )

    def _is_caught_up(self) -> bool:
        """Whether a partition that gives no rows has none, so that the wall clock may move it."""
        source = self.source
        follows = source.is_live and not (self._until_end or self._speed)
        return follows and not source.in_outage and not source.lag()

    def _deliver(self, delivery: Delivery, sink: Sink) -> None:
        source, tally = self.source, self.tally
        stores_events = self.job.output.events
        sink.write([it if stores_events else replace(it, events=None) for it in delivery.batches])
        if delivery.checkpoint:
            started = time.monotonic()
            commit(sink, delivery.checkpoint)
            source.committed(delivery.checkpoint.positions)
            tally.saw_commit(time.monotonic() - started)
        for rows in delivery.batches:
            tally.saw_rows(rows)
        tally.keys, tally.progress, tally.lag = delivery.keys, source.progress(), source.lag()
        tally.conditions = delivery.conditions
        tally.alive_at, tally.in_outage = time.monotonic(), source.in_outage


def _reads_the_banks(delivery: Delivery) -> bool:
    return bool(delivery.checkpoint and delivery.checkpoint.parts)


def _checkpoint(banks: Banks, sink: Sink, seconds_since_last: float) -> Checkpoint | None:
    if isinstance(sink, _Nowhere) or not banks.unsaved:
        return None
    if sink.commit_interval is None:  # it stores no state, but the source is told all the same
        return Checkpoint(banks.take_positions())
    due = seconds_since_last >= sink.commit_interval
    return banks.checkpoint(sink.keeps_a_log) if due else None


def run_job(
    job: Job,
    tally: Tally,
    *,
    restart: bool = False,
    keep_state: bool = False,
    load: Path | None = None,
    until_end: bool = False,
    speed: float | None = None,
    stop: threading.Event | None = None,
    detects: bool = False,
) -> None:
    with Runner(job, tally, until_end=until_end, speed=speed, stop=stop, detects=detects) as runner:
        runner.run(restart=restart, keep_state=keep_state, load=load)
