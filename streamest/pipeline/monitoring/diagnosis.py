"""Holds on to a run's latest rows, so that it pays nothing until it asks for a verdict."""

import math
from collections import deque

import polars as pl

from streamest.pipeline.job.job import PreparedJob
from streamest.pipeline.monitoring.evidence import Evidence, errors_of
from streamest.pipeline.monitoring.verdict import FEWEST_ROWS, Verdict, judge
from streamest.pipeline.rows import OutputRows

_MOST_CELLS, _MOST_BATCHES = 2_000_000, 1000
_MOST_ROWS = 100_000


class Diagnosis:
    def __init__(self, prepared: PreparedJob) -> None:
        self._model, self._job = prepared.model, prepared.job
        self._batches: deque[OutputRows] = deque()
        self._cells = 0

    def saw_rows(self, rows: OutputRows) -> None:
        if rows.table.is_empty():
            return
        self._batches.append(rows)
        self._cells += math.prod(rows.table.shape)
        while len(self._batches) > 1 and (
            self._cells > _MOST_CELLS or len(self._batches) > _MOST_BATCHES
        ):
            self._cells -= math.prod(self._batches.popleft().table.shape)

    def verdict(self) -> Verdict | None:
        if not self._batches:
            return None
        errors = pl.concat(errors_of(self._model, rows) for rows in self._batches).tail(_MOST_ROWS)
        return self.verdict_on(Evidence(self._model, errors))

    def verdict_on(self, evidence: Evidence) -> Verdict | None:
        """None if too few rows had a forecast."""
        if evidence.rows < FEWEST_ROWS:
            return None
        return judge(evidence, self._job.kind, self._job.model_table, self._model.time is not None)
