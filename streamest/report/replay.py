"""Runs a job over its input afresh, keeping what the report needs of each row."""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import replace

import msgspec
import numpy as np
import polars as pl

from streamest.estimators.core.frames import floats
from streamest.models import Model
from streamest.pipeline.job.job import Job
from streamest.pipeline.monitoring.evidence import Evidence, errors_of, nis_and_dof
from streamest.pipeline.rows import OutputRows, Records
from streamest.report.subjects import Subjects

_MOST_EVENTS, _MOST_ROWS_JUDGED = 10_000, 1_000_000


_EVENT_COLUMNS = {"key": pl.String, "time": pl.Float64, "event": pl.String, "message": pl.String}


def in_enough_detail(job: Job) -> Job:
    """The job with the `detail` that its pictures need, whatever its own output has."""
    detail = "covariance" if Subjects(job.prepare().model).plane else "std"
    return replace(job, settings=msgspec.structs.replace(job.settings, detail=detail))


class Replay:
    """Touches no output, checkpoint or offset. `time` is in seconds, or else is the row."""

    def __init__(self, model: Model) -> None:
        self.subjects = Subjects(model)
        self.has_timestamps = False
        self._count = 0
        self._errors: deque[pl.DataFrame] = deque()
        self._error_rows = 0
        self.events = pl.DataFrame(schema=_EVENT_COLUMNS)  # the first ones

    def evidence(self) -> Evidence:
        """Of the latest rows."""
        return Evidence(self.subjects.model, pl.concat(self._errors).tail(_MOST_ROWS_JUDGED))

    def tables(self, batches: Iterable[OutputRows]) -> Iterator[pl.DataFrame]:
        for batch in batches:
            if batch.events and self.events.height < _MOST_EVENTS:
                self.events = pl.concat([self.events, _events(batch.events)])
            if batch.table.height:
                self._errors.append(errors_of(self.subjects.model, batch))
                self._error_rows += self._errors[-1].height
                while self._error_rows - self._errors[0].height > _MOST_ROWS_JUDGED:
                    self._error_rows -= self._errors.popleft().height
                yield self._table(batch)

    def _table(self, batch: OutputRows) -> pl.DataFrame:
        estimates = batch.table
        rows = self._count + 1.0 + np.arange(estimates.height)
        self._count += estimates.height
        times = pl.Series(rows) if batch.times is None else batch.times
        if times.dtype == pl.Datetime:
            self.has_timestamps, times = True, times.dt.epoch("us") / 1e6
        nis, dof = nis_and_dof(self.subjects.model, batch)
        values = {f"r{i}": batch.numbers[name] for i, name in enumerate(self.subjects.readings)}
        values |= {short: estimates[name] for short, name in self.subjects.estimates.items()}
        return pl.DataFrame(
            {
                "key": "" if batch.keys is None else batch.keys,
                "row": rows,
                "time": times,
                "status": estimates["status"],
                "nis": nis,
                "dof": dof,  # the number of readings behind the NIS
                **{short: _finite_or_nan(column) for short, column in values.items()},
            }
        )


def _events(records: Records) -> pl.DataFrame:
    times = records.times
    if times is not None and times.dtype == pl.Datetime:
        times = times.dt.epoch("us") / 1e6
    columns = {"key": "" if records.keys is None else records.keys, "time": times}
    columns |= {name: records.table[name] for name in ("event", "message")}
    return pl.DataFrame(columns).cast(_EVENT_COLUMNS)  # type: ignore[arg-type]


def _finite_or_nan(column: pl.Series) -> np.ndarray:
    values = floats(column)
    infinite = np.isinf(values)
    return np.where(infinite, np.nan, values) if infinite.any() else values
