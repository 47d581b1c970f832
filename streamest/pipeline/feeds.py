"""Opens a job's input, and reads its first rows."""

from contextlib import closing

from streamest.errors import UserError
from streamest.pipeline.job import Job, Plan
from streamest_connectors.feed import Feed, Part
from streamest_connectors.file_feed import FileFeed

# Bounds the messages in one transaction, which are all held in memory.
_CELLS_PER_POLL = 1_000_000
_MOST_ROWS_PER_POLL = 50_000


def open_feed(job: Job, speed: float | None = None) -> Feed:
    places = job.places
    if places.input is None:
        raise UserError("The job has no 'input'. Add one, or give --input.")
    if not places.input_topics:
        return FileFeed(places.input, speed)
    if speed:
        raise UserError("--speed paces a file or a pipe, not a Kafka topic.")
    from streamest_connectors.kafka.source import TopicFeed

    width = len(job.plan().model.output_names(job.settings.detail))
    rows = min(_MOST_ROWS_PER_POLL, 1 + _CELLS_PER_POLL // width)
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
