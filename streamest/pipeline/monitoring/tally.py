"""Counts what a run does. It sees every batch once it is written, and every commit."""

import time
from collections import Counter
from dataclasses import replace

import numpy as np
import polars as pl

from streamest.estimators.core.batches import STATUSES
from streamest.pipeline.monitoring.diagnosis import Diagnosis
from streamest.pipeline.monitoring.incidents import Incidents
from streamest.pipeline.rows import OutputRows
from streamest_connectors.batch import Reject

_OPENING_ROWS = 10  # of each key, which may have no NIS since nothing forecasts them
_LARGEST_NIS = 1e290  # beyond it, a sum could overflow


class Tally:
    """The run loop writes it, and other threads may read it."""

    def __init__(self) -> None:
        self.statuses = Counter(dict.fromkeys(STATUSES, 0))
        self.first_reject: Reject | None = None
        self.nis_sum = 0.0
        self.nis_count = 0
        self.infinite_nis = 0  # `ok` rows that no mean could survive
        self.incidents = Incidents()
        self.events: Counter[str] = Counter()
        self.conditions: dict[str, int] = {}  # how many keys are silent, stuck or shifted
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
            self.diagnosis.saw_rows(replace(rows, origin=None))  # which holds the input's text
        counts = count_statuses(rows.table["status"])
        self.statuses.update(counts)
        self.incidents.saw_rows(rows, counts)
        if rows.events:
            self.events.update(rows.events.table["event"].to_list())
        self.statuses["rejected"] += len(rows.rejects)
        if rows.rejects and not self.first_reject:
            self.first_reject = rows.rejects[0]
        nis = rows.table["nis"].to_numpy()
        is_ok = (rows.table["status"] == "ok").to_numpy()
        self.infinite_nis += int(np.count_nonzero(is_ok & (nis >= _LARGEST_NIS)))
        nis = nis[is_ok & (nis < _LARGEST_NIS)]
        self.nis_sum += float(nis.sum())
        self.nis_count += len(nis)

    def saw_commit(self, seconds: float) -> None:
        self.commits += 1
        self.commit_seconds += seconds

    def by_status(self) -> str:
        return by_status(self.statuses)

    def figures(self) -> dict[str, object]:
        """The summary, for a program to read."""
        nis = self.nis_sum / self.nis_count if self.nis_count else None
        incidents = {
            kind: {"count": total, "keys": dict(self.incidents.worst(kind))}
            for kind, total in self.incidents.totals.items()
        }
        return {
            "rows": dict(self.statuses),
            "keys": self.keys,
            "mean_nis": nis,
            "rows_in_mean_nis": self.nis_count,
            "incidents": incidents,
            "events": dict(self.events),
        }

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
            if self.statuses["ok"] - self.nis_count > _OPENING_ROWS * self.keys:
                facts[-1] += f" over the {counted(self.nis_count, 'ok row')} with a finite one"
        lines = [f"{counted(self.rows, 'row')}: {self.by_status()}", ", ".join(facts)]
        if self.infinite_nis:
            lines.append(f"The NIS is infinite in {counted(self.infinite_nis, 'ok row')}.")
        lines += self.incidents.lines()
        if self.events:
            lines.append(f"Events: {by_status(self.events)}")
        if self.first_reject:
            lines.append(f"First reject: {self.first_reject}")
        if self.first_reject and self.rejects_place:
            lines.append(f"All rejects are in {self.rejects_place}")
        verdict = self.diagnosis and self.diagnosis.verdict()
        return lines + (verdict.lines() if verdict else [])


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def count_statuses(status: pl.Series) -> Counter[str]:
    names = status.dtype.categories.to_list()  # type: ignore[attr-defined]
    counts = np.bincount(status.to_physical().to_numpy())
    return Counter(dict(zip(names, counts.tolist(), strict=False)))


def by_status(counts: Counter[str]) -> str:
    return ", ".join(f"{count:,} {name}" for name, count in counts.items() if count)
