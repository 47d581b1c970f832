"""Reads a job's committed state, even while the job runs. It locks and changes nothing."""

import itertools
from collections.abc import Sequence

import polars as pl

from streamest.errors import UserError, suggestion
from streamest.pipeline.job.job import Job
from streamest.pipeline.rows import beside, key_table
from streamest.pipeline.run.banks import Banks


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
    labels = key_table(table["key"], job.key_columns).get_columns()
    labels += [table["time"].alias(" ".join(job.time_columns))] if job.time_columns else []
    return beside(pl.DataFrame(labels), table.drop("key", "time"))


def load_state(job: Job) -> Banks:
    """The job's banks, as its output holds them. The input is not needed."""
    stored = job.output.read_state()
    if (first := next(stored, None)) is None:
        raise UserError(f"No state is stored for {job.output.name}. Run the job first.")
    # The run may have taken a text such as "a-b" for a column's name, and not for a formula.
    prepared = job.prepare([*first.columns, *job.prepare().input_columns])
    return Banks(prepared, itertools.chain([first], stored))
