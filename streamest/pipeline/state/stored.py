"""Reads a job's committed state, even while the job runs. It locks and changes nothing."""

from collections.abc import Sequence
from contextlib import closing

import polars as pl

from streamest.errors import UserError, suggestion
from streamest.pipeline.job.endpoints import STANDARD_STREAM
from streamest.pipeline.job.job import Job, PreparedJob
from streamest.pipeline.run.rows import beside
from streamest.pipeline.sinks.base import check_identity
from streamest.pipeline.state.banks import Banks
from streamest.pipeline.state.checkpoints import CheckpointFolder
from streamest.pipeline.state.records import from_records, stored_columns
from streamest_connectors.kafka.client import connect
from streamest_connectors.kafka.state import StateTopic


def current_estimates(job: Job, keys: Sequence[str] = ()) -> pl.DataFrame:
    """A row for each key, or each of `keys`, in order. A timestamp is given in epoch seconds."""
    detail = job.settings.detail
    table = load_state(job).current("state" if detail == "prediction" else detail).sort("key")
    if keys:
        known = table["key"]
        table = table.filter(known.is_in(keys))
        if absent := [key for key in keys if key not in table["key"]]:
            hint = suggestion(absent[0], known.head(10_000))
            raise UserError(f"No state is stored for the key {absent[0]!r}. {hint}")
    names = {"key": job.settings.key, "time": " ".join(job.time_columns)}
    labels = [table[column].alias(name) for column, name in names.items() if name]
    return beside(pl.DataFrame(labels), table.drop(names))


def load_state(job: Job) -> Banks:
    """The job's banks, from its checkpoint or its state topic. The input is not needed."""
    places = job.places
    if places.output.path == STANDARD_STREAM:
        raise UserError("A job that writes to stdout stores no state.")
    banks = _from_topic(job) if places.output_topic else _from_folder(job)
    if banks is None:
        raise UserError(f"No state is stored for {places.output.path}. Run the job first.")
    return banks


def _plan(job: Job, columns: list[str]) -> PreparedJob:
    """The model as the run built it, when it took a text such as "a-b" for a column's name."""
    return job.plan([*columns, *job.plan().input_columns])


def _from_folder(job: Job) -> Banks | None:
    folder = CheckpointFolder(job.places.output_files[-1])
    while (manifest := folder.read_manifest()) and manifest.positions:
        plan = _plan(job, manifest.columns)
        check_identity(manifest.identity, plan.identity(), folder.path)
        try:
            return Banks(plan, folder.read_states(manifest))
        except (UserError, FileNotFoundError):
            if folder.read_manifest() == manifest:  # or else a running job began a new log
                raise
    return None


def _from_topic(job: Job) -> Banks | None:
    places = job.places
    assert places.output_topic
    with closing(connect(places.output_topic.servers, places.kafka)) as client:
        state = StateTopic(client, places.group)
        topic = client.topic(state.name)
        stored = dict(state.read(range(topic.partitions if topic else 0), "stable"))
    if not any(stored.values()):
        return None
    plan = _plan(job, stored_columns(stored.values()))
    parts = (from_records(*records, plan.identity(), state.name) for records in stored.items())
    return Banks(plan, filter(None, parts))
