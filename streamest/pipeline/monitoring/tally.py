"""Counts what a run does. It sees every batch once it is written, and every commit."""

import logging
import time
from collections import Counter

import numpy as np

from streamest.errors import UserError
from streamest.estimators.core.batches import STATUSES
from streamest.pipeline.monitoring.diagnosis import Diagnosis
from streamest.pipeline.rows import OutputRows
from streamest_connectors.batch import Reject

log = logging.getLogger(__name__)


class Tally:
    """The run loop writes it, and other threads may read it."""

    def __init__(self) -> None:
        self.statuses = Counter(dict.fromkeys(STATUSES, 0))
        self.first_reject: Reject | None = None
        self.nis_sum = 0.0
        self.nis_count = 0
        self.commits = 0
        self.commit_seconds = 0.0
        self.rollbacks = 0
        self.keys = 0
        self.progress: float | None = None  # the share of a finite input that has been read
        self.lag: int | None = None  # messages that wait to be read
        self.resumed = False
        self.diagnosis: Diagnosis | None = None
        self.rejects_place = ""
        self.started: float | None = None
        self.alive_at: float | None = None  # when the run loop last came round
        self.in_outage = False

    def begin(self, rejects_place: str, diagnosis: Diagnosis) -> None:
        """The input and the output are open."""
        self.started, self.rejects_place = time.monotonic(), rejects_place
        self.diagnosis = diagnosis

    @property
    def rows(self) -> int:
        return self.statuses.total()

    def saw_rows(self, rows: OutputRows) -> None:
        if self.diagnosis:
            self.diagnosis.saw_rows(rows)
        status = rows.table["status"]
        names = status.dtype.categories.to_list()  # type: ignore[attr-defined]
        codes = status.to_physical().to_numpy()
        self.statuses.update(dict(zip(names, np.bincount(codes).tolist(), strict=False)))
        self.statuses["rejected"] += len(rows.rejects)
        if rows.rejects and not self.first_reject:
            self.first_reject = rows.rejects[0]
        nis = rows.table["nis"].to_numpy()
        nis = nis[(codes == names.index("ok")) & np.isfinite(nis)]
        self.nis_sum += float(nis.sum())
        self.nis_count += len(nis)

    def saw_commit(self, seconds: float) -> None:
        self.commits += 1
        self.commit_seconds += seconds

    def by_status(self) -> str:
        return ", ".join(f"{count:,} {name}" for name, count in self.statuses.items() if count)

    def figures(self) -> dict[str, object]:
        """The summary, for a program to read."""
        nis = self.nis_sum / self.nis_count if self.nis_count else None
        return {"rows": dict(self.statuses), "keys": self.keys, "mean_nis": nis}

    def summary(self) -> list[str]:
        """The closing lines of a run."""
        if not self.rows:
            return ["No new rows since the last run." if self.resumed else "The input has no rows."]
        seconds = max(time.monotonic() - (self.started or 0), 1e-9)
        facts = [
            counted(self.keys, "key"),
            f"{seconds:.1f} s",
            f"{self.rows / seconds:,.0f} rows/s",
        ]
        if self.nis_count:
            facts.append(f"mean NIS {self.nis_sum / self.nis_count:.3g}")
        lines = [f"{counted(self.rows, 'row')}: {self.by_status()}", ", ".join(facts)]
        if self.first_reject:
            lines.append(f"First reject: {self.first_reject}")
        if self.first_reject and self.rejects_place:
            lines.append(f"All rejects are in {self.rejects_place}")
        return lines + (self.diagnosis.advice() if self.diagnosis else [])


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


class StartCheck:
    """Stops a new job whose first rows are mostly useless, since its settings are likely wrong."""

    ENOUGH_ROWS = 500
    FEWEST_ROWS = 10  # of an input that ends sooner

    def __init__(self, readings: tuple[str, ...], enabled: bool = True) -> None:
        self._readings = readings
        self._first = Tally() if enabled else None
        self._unseen = list(readings)

    def saw_rows(self, rows: OutputRows) -> None:
        if self._first:
            self._first.saw_rows(rows)
            self._unseen = [it for it in self._unseen if not rows.numbers[it].is_finite().any()]
            if self._first.rows >= self.ENOUGH_ROWS:
                self.judge()

    @property
    def is_hopeless(self) -> bool:
        """Whether every row so far has been rejected."""
        return bool(self._first and 0 < self._first.rows == self._first.statuses["rejected"])

    def judge(self, lenient: bool = False) -> None:
        """`lenient` is for a short topic, where a few bad messages must not stop the job."""
        hopeless, first, self._first = self.is_hopeless, self._first, None
        if not first or not first.rows:
            return
        rejected, late, missing = (first.statuses[name] for name in ("rejected", "late", "missing"))
        # Rows without a reading are common in a sound feed, so it takes more of them.
        poor = rejected + late > 0.5 * first.rows or rejected + late + missing > 0.9 * first.rows
        if not hopeless and (lenient or not poor or first.rows < self.FEWEST_ROWS):
            # A message may lack any field, so a mistyped name is no error, but must not go unsaid.
            for name in self._unseen[:10]:
                log.warning("%r holds no number in the first %s.", name, counted(first.rows, "row"))
            return
        if first.first_reject and rejected >= max(late, missing):
            cause = f"The first reject is {first.first_reject}"
        elif late >= missing:
            cause = (
                "Their times go backwards. If the file is newest first, set sort = true in "
                "'input'; if it mixes sensors, set 'key'"
            )
        else:
            cause = f"They hold no number in {', '.join(map(repr, self._readings[:10]))}"
        raise UserError(
            f"Most of the first {counted(first.rows, 'row')} gave no estimate: "
            f"{first.by_status()}. {cause.rstrip('.')}. "
            "To go on regardless, set check_start = false."
        )
