"""A job, run on a Spark DataFrame."""

import os
from collections.abc import Mapping
from typing import Any

from pyspark.sql import DataFrame

from streamest.errors import UserError
from streamest.pipeline.job.job import Job, load_job
from streamest.spark import batch, streaming
from streamest.spark.selection import select

JobSource = str | os.PathLike[str] | Mapping[str, Any]

MOST_BUCKETS = 2**16

_UNAVAILABLE = {
    key: f"Spark cannot offer '{key}', since it gives one row for each row. Use `streamest run`."
    for key in ("every", "silent_after", "events")
}


def _load(job: JobSource) -> Job:
    return load_job(job, with_places=False, refusals=_UNAVAILABLE)


def estimate(
    dataframe: DataFrame, job: JobSource, *, buckets: int = 64, reasons: bool = False
) -> DataFrame:
    """What `streamest run` would write for the sorted rows of a batch or streaming DataFrame.

    `job` is a job file or a dict of the same keys, and needs `time` or `order_by`. Of its input
    and output, only `input.missing` counts. A row that cannot be used has the status `rejected`
    and no estimates, and `reasons` adds a last column, `reason`, that says why.

    A stream keeps its keys' states in `buckets` groups. That number bounds how many cores it can
    use, and is fixed for the life of a checkpoint.
    """
    if type(buckets) is not int or not 1 <= buckets <= MOST_BUCKETS:
        raise UserError(f"buckets is {buckets!r}, not a whole number from 1 to {MOST_BUCKETS:,}.")
    rows, task = select(dataframe, _load(job), reasons)
    if rows.isStreaming:
        return streaming.estimate(rows, task, buckets).toDF(*task.output_names)
    return batch.estimate(rows, task).toDF(*task.output_names)


def smooth(dataframe: DataFrame, job: JobSource, *, reasons: bool = False) -> DataFrame:
    """Like `estimate`, but each row uses all the rows of its key, which must fit in memory."""
    rows, task = select(dataframe, _load(job), reasons)
    if rows.isStreaming:
        raise UserError(
            "smooth needs all the rows, and a stream has no end. Use estimate, with `lag` in "
            "[kalman] for estimates that wait for a few later rows."
        )
    return batch.smooth(rows, task).toDF(*task.output_names)
