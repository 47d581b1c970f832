"""The `state` command: what a job has committed, without its input."""

import itertools
import time
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

import polars as pl

from streamest.errors import UserError, suggestion
from streamest.pipeline.job.job import Job
from streamest.pipeline.rows import beside, key_table
from streamest.pipeline.run.banks import Banks
from streamest.pipeline.sinks.base import commit
from streamest.pipeline.state.exports import Export, write_export

_CLAIM_SECONDS = 60


def current_estimates(job: Job, keys: Sequence[str] = ()) -> pl.DataFrame:
    """A row for each key, or each of `keys`, in order. A timestamp is given in epoch seconds."""
    detail = job.settings.detail
    table = load_state(job).current("state" if detail == "prediction" else detail).sort("key")
    if keys:
        _check_known(keys, table["key"])
        table = table.filter(table["key"].is_in(keys))
    labels = key_table(table["key"], job.key_columns).get_columns()
    labels += [table["time"].alias(" ".join(job.time_columns))] if job.time_columns else []
    return beside(pl.DataFrame(labels), table.drop("key", "time"))


def export_states(job: Job, path: Path) -> int:
    """Returns the number of keys."""
    banks = load_state(job)
    prepared = banks.prepared
    write_export(path, Export(prepared.identity(), prepared.input_columns, banks.snapshots()))
    return len(banks)


def load_state(job: Job) -> Banks:
    """The job's banks, as its output holds them, even while it runs."""
    stored = job.output.read_state()
    if (first := next(stored, None)) is None:
        raise UserError(f"No state is stored for {job.output.name}. Run the job first.")
    # The run may have taken a text such as "a-b" for a column's name, and not for a formula.
    prepared = job.prepare([*first.columns, *job.prepare().input_columns])
    return Banks(prepared, itertools.chain([first], stored), watch=prepared.watch())


def reset_keys(job: Job, keys: Sequence[str]) -> None:
    """Forget these keys of a stopped job, in one commit."""
    found = load_state(job)
    _check_known(keys, found.keys())
    partitions = job.input.partitions() if job.input else (0,)
    with closing(job.output.open(found.prepared.sink_request(partitions))) as sink:
        deadline = time.monotonic() + _CLAIM_SECONDS
        while (claimed := sink.claim()) is None and time.monotonic() < deadline:
            pass
        if set(claimed or ()) != set(partitions):
            raise UserError("Workers of this job are running. Stop them before --reset.")
        banks = Banks(found.prepared, sink.stored(), watch=found.prepared.watch())
        banks.forget(pl.Series(keys, dtype=pl.String))
        commit(sink, banks.checkpoint(sink.keeps_a_log))
        sink.finish()


def _check_known(keys: Sequence[str], known: pl.Series) -> None:
    for key in keys:
        if key not in known:
            hint = suggestion(key, known.head(10_000))
            raise UserError(f"No state is stored for the key {key!r}. {hint}")
