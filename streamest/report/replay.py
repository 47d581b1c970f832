"""Runs a job over its input afresh, keeping what the report needs of each row."""

from collections.abc import Iterator
from dataclasses import replace

import msgspec
import numpy as np
import polars as pl

from streamest.estimators.core.frames import floats
from streamest.pipeline.job.job import Job
from streamest.pipeline.rows import OutputRows
from streamest.pipeline.run.runner import Runner
from streamest.report.subjects import Subjects

# A perfect reading that contradicts a sure state has an infinite NIS, which no mean survives.
_LARGEST_NIS = 1e12


def in_enough_detail(job: Job) -> Job:
    """The job with the `detail` that its pictures need, whatever its own output has."""
    detail = "covariance" if Subjects(job.prepare().model).plane else "std"
    return replace(job, settings=msgspec.structs.replace(job.settings, detail=detail))


class Replay:
    """Touches no output, checkpoint or offset. `time` is in seconds, or else is the row."""

    def __init__(self, runner: Runner) -> None:
        self.subjects = Subjects(runner.prepared.model)
        self.has_timestamps = False
        self._runner, self._count = runner, 0

    def tables(self, rows: int | None) -> Iterator[pl.DataFrame]:
        return (self._table(batch) for batch in self._runner.preview(rows) if batch.table.height)

    def _table(self, batch: OutputRows) -> pl.DataFrame:
        estimates = batch.table
        rows = self._count + 1.0 + np.arange(estimates.height)
        self._count += estimates.height
        times = pl.Series(rows) if batch.times is None else batch.times
        if times.dtype == pl.Datetime:
            self.has_timestamps, times = True, times.dt.epoch("us") / 1e6
        nis = np.minimum(floats(estimates["nis"]), _LARGEST_NIS)
        compared = (
            np.isfinite(floats(batch.numbers[name]))
            & np.isfinite(floats(estimates[f"{name}_pred"]))
            for name in self._runner.prepared.model.readings
        )
        freedom = np.where(np.isnan(nis), 0, np.maximum(1, sum(compared)))
        values = {f"r{i}": batch.numbers[name] for i, name in enumerate(self.subjects.readings)}
        values |= {short: estimates[name] for short, name in self.subjects.estimates.items()}
        return pl.DataFrame(
            {
                "key": "" if batch.keys is None else batch.keys,
                "row": rows,
                "time": times,
                "status": estimates["status"],
                "nis": np.nan_to_num(nis),
                "freedom": freedom.astype(np.int16),  # the number of readings behind the NIS
                **{short: _finite_or_nan(column) for short, column in values.items()},
            }
        )


def _finite_or_nan(column: pl.Series) -> np.ndarray:
    values = floats(column)
    infinite = np.isinf(values)
    return np.where(infinite, np.nan, values) if infinite.any() else values
