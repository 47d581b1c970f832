"""Outputs. Each makes its rows, the state and the input position durable together."""

from streamest.pipeline.job.job import PreparedJob
from streamest.pipeline.sinks.base import Sink
from streamest.pipeline.sinks.files import FileSink
from streamest.pipeline.sinks.stdout import StdoutSink


def open_sink(plan: PreparedJob, partitions: list[int], *, restart: bool, can_resume: bool) -> Sink:
    """The job's output, for an input with these partitions."""
    places = plan.job.places
    if places.output_topic:
        from streamest.pipeline.sinks.kafka import GroupSink, SoleSink

        if places.input_topics:
            return GroupSink(plan, partitions, restart=restart)
        return SoleSink(plan, partitions, restart=restart, can_resume=can_resume)
    if places.output.path == "-":
        return StdoutSink(plan, partitions)
    return FileSink(plan, partitions, restart=restart, can_resume=can_resume)
