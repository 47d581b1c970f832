"""Opens a job's input, and reads its first rows."""

import math
from collections.abc import Generator
from contextlib import closing

from streamest.errors import UserError
from streamest.pipeline.job.job import Job, PreparedJob
from streamest_connectors.base import Part, Source
from streamest_connectors.files.lines import BLOCK_BYTES
from streamest_connectors.files.source import FileSource

# A batch's output is held in memory, so the more columns it has, the smaller the batch.
_USUAL_COLUMNS = 20
_MOST_ROWS_PER_POLL = 50_000
_MOST_BYTES_PER_BLOCK = BLOCK_BYTES
_MOST_BYTES_PER_TRANSACTION = 2**18  # of a file, so that a slow link can send its estimates in time


def open_feed(job: Job, speed: float | None = None) -> Source:
    places = job.places
    if places.input is None:
        raise UserError("The job has no 'input'. Add one, or give --input.")
    share = min(1, _USUAL_COLUMNS / len(job.plan().model.output_names(job.settings.detail)))
    if not places.input_topics:
        block = _MOST_BYTES_PER_TRANSACTION if places.output_topic else _MOST_BYTES_PER_BLOCK
        return FileSource(places.input, speed, math.ceil(share * block))
    if speed:
        raise UserError("--speed paces a file or a pipe, not a Kafka topic.")
    from streamest_connectors.kafka.source import TopicSource

    rows = math.ceil(share * _MOST_ROWS_PER_POLL)
    return TopicSource(places.input_topics, places.kafka, places.input.missing, rows)


def plan_for(job: Job, feed: Source, until_end: bool = True) -> PreparedJob:
    """The job's model, given the columns that its input turns out to have."""
    return job.plan(feed.columns(job.plan().input_columns, until_end=until_end))


def first_rows(job: Job, rows: int | None) -> tuple[PreparedJob, list[Part]]:
    """About so many rows from the start of the input, or all that it holds now.

    It neither reads nor changes the job's checkpoint, state or offsets.
    """
    with closing(open_feed(job)) as feed:
        plan = plan_for(job, feed)
        return plan, [part for parts in from_the_start(feed, plan, rows) for part in parts]


def from_the_start(
    feed: Source, plan: PreparedJob, rows: int | None = None
) -> Generator[list[Part]]:
    """Polls up to the input's present end, or for about so many rows among all partitions."""
    share = rows and -(-rows // len(feed.partitions))
    return feed.polls(plan.request, dict.fromkeys(feed.partitions), until_end=True, at_most=share)
