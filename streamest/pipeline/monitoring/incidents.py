"""Which keys were reset, expired, or sent runs of late rows."""

import re
from collections import Counter

import polars as pl

from streamest.pipeline.rows import OutputRows

KINDS = {"reset": "Resets", "expiry": "Expiries", "late_run": "Runs of late rows"}
LATE_ROWS_IN_A_RUN = 3

_MOST_KEYS = 10_000  # that are remembered of each kind
_MOST_NAMED = 5
_OFFSET = re.compile(r"(Z|UTC|GMT|:\d\d(\.\d+)? ?[+-]\d\d(:?\d\d)?)$")
_HOURS_OF_CHANGE = (23, 0, 1, 2, 3)


class Incidents:
    """A batch without any costs nothing. Rows without a key count under the key ""."""

    def __init__(self) -> None:
        self.totals: Counter[str] = Counter(dict.fromkeys(KINDS, 0))
        self.local_time_column: str | None = None  # set if the job may lack a `timezone`
        self._by_key: dict[str, Counter[str]] = {kind: Counter() for kind in KINDS}
        self._open_runs = pl.DataFrame(schema={"key": pl.String, "late": pl.Int64})
        self._repeated_hour: object = None
        self._last_time: pl.Series | None = None

    def saw_rows(self, rows: OutputRows, counts: Counter[str]) -> None:
        if rows.expired is not None:
            self._count("expiry", rows.expired)
        if counts["reset"] or counts["late"] or self._open_runs.height:
            keys = "" if rows.keys is None else rows.keys
            table = pl.DataFrame({"status": rows.table["status"], "key": keys})
            self._count("reset", table["key"].filter(table["status"] == "reset"))
            self._count_late_runs(table.filter(pl.col("status") != "tick") if rows.ticks else table)
        if rows.times is not None and len(rows.times):
            if counts["late"] and self.local_time_column and not self._repeated_hour:
                self._look_for_repeated_hour(rows, rows.times, self.local_time_column)
            self._last_time = rows.times[-1:]

    def worst(self, kind: str) -> list[tuple[str, int]]:
        """The few keys that had the most. Another thread may ask."""
        return Counter(dict(self._by_key[kind])).most_common(_MOST_NAMED)

    def lines(self) -> list[str]:
        lines = []
        for kind, total in self.totals.items():
            named = [f"{key[:60]!r} ({count:,})" for key, count in self.worst(kind) if key]
            others = " and others" if len(self._by_key[kind]) > _MOST_NAMED else ""
            keys = f", in {', '.join(named)}{others}" if named else ""
            lines += [f"{KINDS[kind]}: {total:,}{keys}"] if total else []
        if self._repeated_hour:
            lines.append(
                f"The time steps back an hour, to {self._repeated_hour}, as local time does when "
                'summer time ends. If it is local, set timezone, as in timezone = "Europe/Paris".'
            )
        return lines

    def _count(self, kind: str, keys: pl.Series) -> None:
        self.totals[kind] += len(keys)
        self._by_key[kind].update(keys.to_list())
        if len(self._by_key[kind]) > 2 * _MOST_KEYS:
            self._by_key[kind] = Counter(dict(self._by_key[kind].most_common(_MOST_KEYS)))

    def _count_late_runs(self, table: pl.DataFrame) -> None:
        """A run that the last batch left open comes first, as one row that weighs its length."""
        late = pl.col("late")
        fresh = table.select("key", late=(pl.col("status") == "late").cast(pl.Int64), fresh=True)
        runs = (
            pl.concat([self._open_runs.with_columns(fresh=False), fresh])
            .filter(pl.col("key").is_in(pl.col("key").filter(late > 0).implode()))
            .with_columns(run=(late == 0).cum_sum().over("key"))
            .with_columns(late.cum_sum().over("key", "run"))
        )
        self._count("late_run", runs.filter("fresh", late == LATE_ROWS_IN_A_RUN)["key"])
        last = runs.unique("key", keep="last", maintain_order=True).filter(late > 0)
        self._open_runs = last.select("key", "late").tail(_MOST_KEYS)

    def _look_for_repeated_hour(self, rows: OutputRows, times: pl.Series, column: str) -> None:
        if times.dtype != pl.Datetime or column not in rows.table:
            return
        before = times.shift(1)
        if self._last_time is not None:
            before = before.fill_null(self._last_time.cast(times.dtype))
        back = (before - times).dt.total_seconds().is_between(1800, 3600)
        at_night = times.dt.hour().is_in(_HOURS_OF_CHANGE)
        found = (back & at_night & (rows.table["status"] == "late")).arg_true()
        if len(found) and not _OFFSET.search(str(rows.table[column][found[0]])):
            self._repeated_hour = times[found[0]]
