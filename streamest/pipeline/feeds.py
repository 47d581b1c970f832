"""Opens a job's input, and reads its first rows."""

import bisect
import itertools
import math
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass

import polars as pl

from streamest.errors import UserError
from streamest.pipeline.job import Job, Plan
from streamest_connectors.batch import Batch, Origin, Reject
from streamest_connectors.feed import Feed, Part
from streamest_connectors.file_feed import FileFeed
from streamest_connectors.lines import BLOCK_BYTES

# A batch's output is held in memory, so the more columns it has, the smaller the batch.
_USUAL_COLUMNS = 20
_MOST_ROWS_PER_POLL = 50_000
_MOST_BYTES_PER_BLOCK = BLOCK_BYTES
_MOST_BYTES_PER_TRANSACTION = 2**18  # of a file, so that a slow link can send its estimates in time


def open_feed(job: Job, speed: float | None = None) -> Feed:
    places = job.places
    if places.input is None:
        raise UserError("The job has no 'input'. Add one, or give --input.")
    share = min(1, _USUAL_COLUMNS / len(job.plan().model.output_names(job.settings.detail)))
    if not places.input_topics:
        block = _MOST_BYTES_PER_TRANSACTION if places.output_topic else _MOST_BYTES_PER_BLOCK
        return FileFeed(places.input, speed, math.ceil(share * block))
    if speed:
        raise UserError("--speed paces a file or a pipe, not a Kafka topic.")
    from streamest_connectors.kafka.source import TopicFeed

    rows = math.ceil(share * _MOST_ROWS_PER_POLL)
    return TopicFeed(places.input_topics, places.kafka, places.input.missing, rows)


def plan_for(job: Job, feed: Feed, until_end: bool = True) -> Plan:
    """The job's model, given the columns that its input turns out to have."""
    return job.plan(feed.columns(job.plan().input_columns, until_end=until_end))


def first_rows(job: Job, rows: int | None) -> tuple[Plan, list[Part]]:
    """About so many rows from the start of the input, or all that it holds now.

    It neither reads nor changes the job's checkpoint, state or offsets.
    """
    with closing(open_feed(job)) as feed:
        plan = plan_for(job, feed)
        share = rows and -(-rows // len(feed.partitions))
        start = dict.fromkeys(feed.partitions)
        polls = feed.polls(plan.request, start, until_end=True, at_most=share)
        return plan, [part for parts in polls for part in parts]


@dataclass(frozen=True)
class _JoinedOrigin:
    origins: Sequence[Origin]
    starts: Sequence[int]

    def reject(self, row: int, reason: str) -> Reject:
        index = bisect.bisect_right(self.starts, row) - 1
        return self.origins[index].reject(row - self.starts[index], reason)


def joined(batches: list[Batch]) -> Batch:
    """One batch with the rows and rejects of all. It has no position to resume from."""
    rejects = [reject for batch in batches for reject in batch.rejects]
    batches = [batch for batch in batches if batch.height] or batches[:1]
    keys = [batch.keys for batch in batches if batch.keys is not None]
    times = [batch.times for batch in batches if batch.times is not None]
    starts = list(itertools.accumulate((batch.height for batch in batches), initial=0))
    return Batch(
        numbers=pl.concat(batch.numbers for batch in batches),
        keys=pl.concat(keys) if keys else None,
        times=pl.concat(times) if times else None,
        copied=pl.concat((batch.copied for batch in batches), how="vertical_relaxed"),
        rejects=rejects,
        origin=_JoinedOrigin([batch.origin for batch in batches], starts),
        position={},
    )
