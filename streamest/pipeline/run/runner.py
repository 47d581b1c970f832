"""The run loop: read, estimate, write and commit."""

import logging
import math
import threading
import time
from collections.abc import Generator
from contextlib import closing
from dataclasses import dataclass
from operator import attrgetter
from typing import NamedTuple

from streamest.pipeline.job.job import Job, PreparedJob
from streamest.pipeline.monitoring.diagnosis import Diagnosis
from streamest.pipeline.monitoring.tally import StartCheck, Tally
from streamest.pipeline.run.rows import OutputRows, filter_batch
from streamest.pipeline.run.sources import open_feed, plan_for
from streamest.pipeline.run.threads import ahead
from streamest.pipeline.sinks import open_sink
from streamest.pipeline.sinks.base import Checkpoint, Sink, commit
from streamest.pipeline.state.banks import Banks
from streamest_connectors.base import Part, Source, empty_batch
from streamest_connectors.kafka.client import Outage, Reassigned

log = logging.getLogger(__name__)

_RETRY_SECONDS = 0.5


class Step(NamedTuple):
    """Rows to write, and a checkpoint to commit after them."""

    batches: list[OutputRows]
    checkpoint: Checkpoint | None
    keys: int
    last: bool = False  # a finite input has no whole line left


def run_job(
    job: Job,
    tally: Tally,
    *,
    restart: bool = False,
    until_end: bool = False,
    speed: float | None = None,
    stop: threading.Event | None = None,
) -> None:
    """Run or resume a job until its input ends. Once `stop` is set, it commits and returns."""
    with closing(open_feed(job, speed)) as feed:
        plan = plan_for(job, feed, until_end)
        # This compiles the kernels, which must not keep a consumer group waiting later.
        filter_batch(plan.new_bank(), empty_batch(plan.request))
        sink = open_sink(plan, feed.partitions, restart=restart, can_resume=feed.can_resume)
        with closing(sink):
            tally.begin(sink.rejects_place)
            tally.diagnosis = Diagnosis(plan)
            _Run(plan, feed, sink, tally, until_end, stop or threading.Event()).to_the_end()


@dataclass
class _Run:
    plan: PreparedJob
    feed: Source
    sink: Sink
    tally: Tally
    until_end: bool
    stop: threading.Event

    def to_the_end(self) -> None:
        """After any doubt about Kafka, all that is in memory is dropped and read back."""
        while True:
            try:
                if (partitions := self.sink.claim()) is not None:
                    return self._work_on(partitions)
            except Reassigned:
                pass
            except Outage as outage:
                self.sink.roll_back(outage)
                self.tally.in_outage = True
                self.tally.rollbacks += 1
                log.warning("Kafka: %s. Going back to the last commit.", str(outage).rstrip("."))
                self.stop.wait(_RETRY_SECONDS)
            if self.stop.is_set():
                return None

    def _work_on(self, partitions: list[int]) -> None:
        banks = Banks(self.plan, self.sink.stored())
        start = {partition: banks.resume(partition) for partition in partitions}
        resumed, places = len(banks) > 0, self.plan.job.places
        self.tally.keys = len(banks)
        self.tally.resumed |= resumed and not self.tally.rows
        check = StartCheck(
            self.plan.model.readings, self.plan.job.settings.check_start and not resumed
        )
        polls = self.feed.polls(self.plan.request, start, until_end=self.until_end)
        # Threads pay off on a file. A pipe or a topic is after the least delay instead.
        threaded = self.feed.can_resume and not places.input_topics
        steps = self._estimate(banks, ahead(polls) if threaded else polls)
        with closing(ahead(steps, attrgetter("checkpoint")) if threaded else steps) as steps:
            for step in steps:
                for rows in step.batches:
                    check.saw_rows(rows)
                # A topic commits every batch, so it is judged before its last one counts.
                if step.last or (self.until_end and check.is_hopeless and self.feed.lag() == 0):
                    check.judge(lenient=bool(places.input_topics))
                self._write(step)
        self.sink.finish()

    def _estimate(self, banks: Banks, polls: Generator[list[Part]]) -> Generator[Step]:
        saved_at = time.monotonic()
        if (source := self.plan.job.places.input) and source.follow:
            saved_at = -math.inf  # only a checkpoint leads back to a log that has been rotated away
        unfinished = []
        with closing(polls):
            for parts in polls:
                unfinished += [part for part in parts if part.batch.provisional]
                batches = [banks.filter(part) for part in parts if not part.batch.provisional]
                if checkpoint := self._checkpoint(banks, time.monotonic() - saved_at):
                    saved_at = time.monotonic()
                yield Step(batches, checkpoint, banks.recent_count())
                if self.stop.is_set():
                    break
        # A last line without its line end is applied after the last commit, to be read again.
        yield Step([], self._checkpoint(banks, math.inf), len(banks), last=not self.stop.is_set())
        if unfinished:
            yield Step([banks.filter(part) for part in unfinished], None, len(banks))

    def _checkpoint(self, banks: Banks, seconds_since_last: float) -> Checkpoint | None:
        interval = self.sink.commit_interval
        due = interval is not None and seconds_since_last >= interval and banks.unsaved
        return banks.checkpoint(self.sink.keeps_a_log) if due else None

    def _write(self, step: Step) -> None:
        self.sink.write(step.batches)
        if step.checkpoint:
            started = time.monotonic()
            commit(self.sink, step.checkpoint)
            self.tally.saw_commit(time.monotonic() - started)
        for rows in step.batches:
            self.tally.saw_rows(rows)
        self.tally.keys = step.keys
        self.tally.progress, self.tally.lag = self.feed.progress(), self.feed.lag()
        self.tally.alive_at, self.tally.in_outage = time.monotonic(), self.feed.in_outage
