"""Says in plain words what the innovations show to be wrong with a model's tuning."""

import math
from collections import deque

import polars as pl

from streamest.pipeline.job.job import PreparedJob
from streamest.pipeline.rows import OutputRows

_MOST_CELLS, _MOST_BATCHES = 2_000_000, 1000
_FEWEST_ROWS = 50
# A finding must be both too large to be chance, and large enough to matter.
_STANDARD_ERRORS = 4
_SIZE_RATIO, _CORRELATION, _OUTLIER_SHARE = 1.5, 0.25, 0.05


class Diagnosis:
    """Holds on to the latest rows, so that a run pays nothing until it asks for advice."""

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

    def advice(self) -> list[str]:
        """Sentences on what is wrong and what to do. A well-tuned model gets none."""
        if not self._batches:
            return []
        recent = pl.concat(map(self._innovations, self._batches))
        applied = recent.filter(pl.col("status") == "ok", pl.col("nis").is_finite())
        persistence = {
            name: _persistence(applied["key"], applied[str(i)])
            for i, name in enumerate(self._model.readings)
        }
        lagging = ", ".join(repr(name) for name, r in persistence.items() if r > _CORRELATION)
        chasing = ", ".join(repr(name) for name, r in persistence.items() if r < -_CORRELATION)
        if self._job.kind != "kalman":
            return _on_least_squares(lagging)
        settings = self._job.model_table
        findings = _on_size(applied) + _on_outliers(recent["status"], settings.get("gate"))
        motion = "Q" if "Q" in settings else "drift"
        if lagging:
            findings.append(
                f"The estimate lags behind {lagging}, whose errors keep their sign from row to "
                f"row. Raise {motion}, or choose a motion with one more derivative."
            )
        if chasing:
            findings.append(
                f"The estimate chases the noise of {chasing}, whose errors alternate in sign. "
                f"Lower {motion}, or raise the measurement noise."
            )
        return findings and [*findings, "`streamest fit` learns the noise levels from the log."]

    def _innovations(self, rows: OutputRows) -> pl.DataFrame:
        table, periods = rows.table, self._model.periods
        errors = {
            str(i): short_way(pl.lit(rows.numbers[name] - table[f"{name}_pred"]), periods[i])
            for i, name in enumerate(self._model.readings)
        }
        key = table.to_series(0).cast(pl.String) if self._job.settings.key else 0
        return table.select("status", "nis", key=key, **errors)


def short_way(error: pl.Expr, period: float) -> pl.Expr:
    """An error in an angle, within half a turn. A period of 0 is no angle."""
    return (error + period / 2) % period - period / 2 if period else error


def _persistence(keys: pl.Series, errors: pl.Series) -> float:
    """The correlation of each error with its key's last, or 0 if chance could explain it.

    It is found from their signs, which neither wild values nor changing noise can sway.
    """
    sign = pl.col("error").sign()
    known = pl.DataFrame({"key": keys, "error": errors}).filter(pl.col("error").is_finite())
    pairs = known.select(sign * sign.shift().over("key")).to_series().drop_nulls().to_numpy()
    if len(pairs) < _FEWEST_ROWS or abs(pairs.mean()) < _STANDARD_ERRORS / math.sqrt(len(pairs)):
        return 0.0
    return math.sin(math.pi / 2 * pairs.mean())


def _on_size(applied: pl.DataFrame) -> list[str]:
    if applied.height < _FEWEST_ROWS:
        return []
    readings = applied.drop("status", "nis", "key").select(pl.all().is_finite().sum())
    freedom = max(1, sum(readings.row(0)))
    ratio = max(float(applied["nis"].sum()) / freedom, 1e-300)
    if abs(math.log(ratio)) < max(math.log(_SIZE_RATIO), _STANDARD_ERRORS * math.sqrt(2 / freedom)):
        return []
    if ratio > 1:
        return [
            f"The filter is too sure of itself: its errors are {math.sqrt(ratio):.2g} times as "
            "large as it says. Raise the noise levels, or set `gate` if a few values are wild."
        ]
    return [
        f"The filter is too unsure of itself: its errors are {math.sqrt(ratio):.2g} times as "
        "large as it says. Lower the noise levels."
    ]


def _on_outliers(statuses: pl.Series, gate: float | None) -> list[str]:
    share = float((statuses == "outlier").sum()) / len(statuses)
    if gate is None or len(statuses) < _FEWEST_ROWS or share < _OUTLIER_SHARE + 2 * (1 - gate):
        return []
    return [
        f"The gate set aside {share:.0%} of the latest rows. Unless so many are wild, "
        "the noise levels are too low."
    ]


def _on_least_squares(lagging: str) -> list[str]:
    if not lagging:
        return []
    return [
        f"The errors in {lagging} keep their sign from row to row. If the coefficients drift, let "
        "`streamest fit` pick the forgetting. Or else a feature is lacking, or the noise is "
        "not white (see `ar`)."
    ]
