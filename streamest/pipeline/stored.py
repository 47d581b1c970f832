"""Reads a job's committed state, even while the job runs."""

from contextlib import closing

from streamest.errors import UserError
from streamest.pipeline.banks import Banks
from streamest.pipeline.job import Plan
from streamest.pipeline.places import STANDARD_STREAM
from streamest.pipeline.sinks.base import check_identity
from streamest.pipeline.sinks.checkpoints import CheckpointFolder
from streamest.pipeline.sinks.state_records import from_records
from streamest_connectors.kafka.client import connect
from streamest_connectors.kafka.state import StateTopic


def load_state(plan: Plan) -> Banks:
    """The job's banks, from its checkpoint or its state topic. It locks and changes nothing."""
    places = plan.job.places
    if places.output.path == STANDARD_STREAM:
        raise UserError("A job that writes to stdout stores no state.")
    banks = _from_topic(plan) if places.output_topic else _from_folder(plan)
    if banks is None:
        raise UserError(f"No state is stored for {places.output.path}. Run the job first.")
    return banks


def _from_folder(plan: Plan) -> Banks | None:
    folder = CheckpointFolder(plan.job.places.output_files[-1])
    while (manifest := folder.read_manifest()) and manifest.positions:
        check_identity(manifest.identity, plan.identity(), folder.path)
        try:
            return Banks(plan, folder.read_states(manifest))
        except (UserError, FileNotFoundError):
            if folder.read_manifest() == manifest:  # or else a running job began a new log
                raise
    return None


def _from_topic(plan: Plan) -> Banks | None:
    places = plan.job.places
    assert places.output_topic
    with closing(connect(places.output_topic.servers, places.kafka)) as client:
        state = StateTopic(client, places.group)
        if (topic := client.topic(state.name)) is None:
            return None
        stored = state.read(range(topic.partitions), "stable")
        parts = (from_records(*records, plan.identity(), state.name) for records in stored)
        return Banks(plan, filter(None, parts))
