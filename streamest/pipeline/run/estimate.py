"""A job, run on a frame in memory."""

import os
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import polars as pl

from streamest.estimators.core.bank import StateBank
from streamest.estimators.core.containers import as_frame, is_array, value_names
from streamest.estimators.core.frames import column_names, like, to_polars
from streamest.pipeline.job.job import PreparedJob, load_job
from streamest.pipeline.monitoring.tally import counted
from streamest.pipeline.rows import beside, output_rows
from streamest.pipeline.run.forking import refuse_forked
from streamest_connectors.parsing.conversion import Cells, Converter
from streamest_connectors.parsing.frames import FrameOrigin, frame_batch, named_fields
from streamest_connectors.parsing.names import as_hinted, matches


def estimate(frame: Any, job: str | os.PathLike[str] | Mapping[str, Any]) -> Any:
    """What `streamest run` would write, for a pandas, polars or Arrow frame.

    `job` is a job file or a dict of the same keys. Of its input and output, only `input.missing`
    counts. Each row of the result is for the same row of the frame: one that cannot be used has
    the status `rejected` and no estimates, and a warning gives the reason.

    >>> frame = pl.DataFrame({"tank": ["a", "b", "a"], "depth": [2.0, 7.0, 4.0]})
    >>> level = {"motion": "level", "drift": 0, "measure": {"depth": 1}}
    >>> estimate(frame, {"key": "tank", "kalman": level})["depth"].to_list()
    [2.0, 7.0, 3.0]
    """
    refuse_forked()
    loaded = load_job(job, with_places=False)
    data, frame = frame, as_frame(frame, value_names, next(iter(loaded.time_columns), None))
    columns = column_names(frame)
    prepared = loaded.prepare(as_hinted(columns, loaded.prepare().input_columns))
    table = estimate_frame(frame, prepared, prepared.new_bank())
    return table.to_numpy(structured=True) if is_array(data) else table


def estimate_frame(
    frame: Any, prepared: PreparedJob, bank: StateBank, converter: Converter | None = None
) -> Any:
    """`converter` carries what earlier frames have shown of how they are written."""
    columns = column_names(frame)
    # Other columns may hold anything, so they are left alone unless a name is nested or wrong.
    found = [matches(name, columns) for name in prepared.input_columns]
    wanted = [columns[place] for places in found for place in places] if all(found) else None
    sparse = {
        columns[place] for name in prepared.request.sparse for place in matches(name, columns)
    }
    table = to_polars(frame, wanted, keep_nan=sparse)
    if converter is None:
        batch = frame_batch(table, prepared.request, prepared.job.missing)
    else:
        chosen = named_fields(table, prepared.input_columns)
        batch = converter.convert(Cells(chosen, np.arange(len(chosen)), FrameOrigin(chosen)), {})
    rows = output_rows(batch, bank.filter(batch.numbers, batch.keys, batch.times))
    if not rows.rejects:
        return like(rows.table, frame)
    count = counted(len(rows.rejects), "row")
    warnings.warn(f"{count} rejected. The first is {rows.rejects[0]}", stacklevel=3)
    estimates = rows.table[:, batch.copied.width :]
    estimates = with_gaps(estimates, [reject.where["row"] for reject in rows.rejects])
    return like(beside(named_fields(table, prepared.copied_columns), estimates), frame)


def with_gaps(table: pl.DataFrame, gaps: list[int]) -> pl.DataFrame:
    """The table with an empty, rejected row at each of these places."""
    blank = table.clear(1).with_columns(status=pl.lit("rejected", table.schema["status"]))
    order = np.full(table.height + len(gaps), table.height)
    order[np.delete(np.arange(len(order)), gaps)] = np.arange(table.height)
    return pl.concat([table, blank])[order]
