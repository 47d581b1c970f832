"""Runs a job over its input afresh, keeping what the report needs of each row."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace

import msgspec
import numpy as np
import polars as pl

from streamest.estimators.core.bank import StateBank
from streamest.estimators.core.frames import floats
from streamest.pipeline.job.job import Job, PreparedJob
from streamest.pipeline.monitoring.diagnosis import Diagnosis
from streamest.pipeline.monitoring.tally import StartCheck, Tally
from streamest.pipeline.run.rows import output_rows
from streamest.pipeline.run.sources import from_the_start
from streamest.pipeline.run.threads import ahead
from streamest.report.subjects import Subjects
from streamest_connectors.base import Source
from streamest_connectors.batch import Batch

# A perfect reading that contradicts a sure state has an infinite NIS, which no mean survives.
_LARGEST_NIS = 1e12


def in_enough_detail(job: Job) -> Job:
    """The job with the `detail` that its pictures need, whatever its own output has."""
    detail = "covariance" if Subjects(job.plan().model).plane else "std"
    return replace(job, settings=msgspec.structs.replace(job.settings, detail=detail))


class Replay:
    """Touches no output, checkpoint or offset. `time` is in seconds, or else is the row."""

    def __init__(self, plan: PreparedJob, tally: Tally) -> None:
        self.subjects = Subjects(plan.model)
        self.has_timestamps = False
        self._plan, self._tally, self._count = plan, tally, 0

    def tables(self, feed: Source, rows: int | None) -> Iterator[pl.DataFrame]:
        plan, settings = self._plan, self._plan.job.settings
        banks: dict[int, StateBank] = defaultdict(plan.new_bank)
        check = StartCheck(plan.model.readings, settings.check_start)
        polls = from_the_start(feed, plan, rows)
        self._tally.begin("")
        self._tally.diagnosis = Diagnosis(plan)
        with closing(ahead(polls) if plan.job.places.input_topics is None else polls) as polls:
            for part in (part for parts in polls for part in parts):
                batch = part.batch
                estimates = banks[part.partition].filter(batch.numbers, batch.keys, batch.times)
                written = output_rows(batch, estimates)
                check.saw_rows(written)
                self._tally.saw_rows(written)
                self._tally.progress = feed.progress()
                if written.table.height:
                    yield self._table(batch, estimates.table)
        check.judge()
        self._tally.keys = sum(map(len, banks.values()))

    def _table(self, batch: Batch, estimates: pl.DataFrame) -> pl.DataFrame:
        rows = self._count + 1.0 + np.arange(batch.height)
        self._count += batch.height
        times = pl.Series(rows) if batch.times is None else batch.times
        if times.dtype == pl.Datetime:
            self.has_timestamps, times = True, times.dt.epoch("us") / 1e6
        nis = np.minimum(floats(estimates["nis"]), _LARGEST_NIS)
        compared = (
            np.isfinite(floats(batch.numbers[name]))
            & np.isfinite(floats(estimates[f"{name}_pred"]))
            for name in self._plan.model.readings
        )
        freedom = np.where(np.isnan(nis), 0, np.maximum(1, sum(compared)))
        values = {f"r{i}": batch.numbers[name] for i, name in enumerate(self.subjects.readings)}
        values |= {short: estimates[name] for short, name in self.subjects.estimates.items()}
        table = pl.DataFrame(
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
        return table.filter(pl.col("status") != "rejected")


def _finite_or_nan(column: pl.Series) -> np.ndarray:
    values = floats(column)
    infinite = np.isinf(values)
    return np.where(infinite, np.nan, values) if infinite.any() else values
