"""Wall clocks that step back: at the end of summer time, and at midnight.

Only the order of the rows shows such a step. `settled["unordered"]` says that they have none.
"""

from typing import Any, Literal

import numpy as np
import polars as pl

from streamest_connectors.errors import UserError

_PASSES: tuple[Literal["earliest", "latest"], ...] = ("earliest", "latest")
_MINUTE = 60 * 10**9
_HOUR = 60 * _MINUTE
_DAY = 24 * _HOUR
# A smaller step back is a late row and not the clock changing.
_JITTER = 5 * _MINUTE


def count_days(clock: pl.Series, settled: dict[str, Any]) -> pl.Series:
    """Times of day as nanoseconds that run on past midnight."""
    rows = clock.is_not_null().arg_true()
    if not rows.len():
        return clock
    if settled.get("unordered"):
        raise UserError("These rows have no order, so their times need a date as well as a clock.")
    values = clock.drop_nulls().to_numpy()
    last, days = settled.get("clock", (values[0], 0))
    steps = np.diff(values, prepend=last)
    # Nearly a day forward is a late row from before midnight.
    turns = (steps < -_DAY // 2).astype(np.int64) - (steps > _DAY - _JITTER)
    days += np.cumsum(turns * (np.maximum(values, values - steps) < _DAY))
    settled["clock"] = [int(values[-1]), int(days[-1])]
    return clock.clone().scatter(rows, values + days * _DAY)


def local_to_utc(
    times: pl.Series, timezone: str, keys: pl.Series | None, settled: dict[str, Any]
) -> pl.Series:
    """Null for a time that the clock skipped. Row order resolves a repeated hour."""
    if settled.get("unordered"):
        local = times.dt.replace_time_zone(timezone, ambiguous="null", non_existent="null")
        return local.dt.epoch("ns").cast(times.dtype)
    sign = -1 if settled.get("newest_first") else 1
    first, second = (
        times.dt.replace_time_zone(timezone, ambiguous=which, non_existent="null").dt.epoch("ns")
        * sign
        for which in _PASSES[::sign]
    )
    previous = first.forward_fill().shift(1).fill_null(settled.get("previous", -(2**62)))
    repeated = (first != second).arg_true()
    chosen = [
        _choose(*row, settled)
        for row in zip(
            first.gather(repeated),
            second.gather(repeated),
            previous.gather(repeated),
            [""] * repeated.len() if keys is None else keys.gather(repeated).fill_null(""),
            strict=True,
        )
    ]
    if first.count():
        settled["previous"] = first.drop_nulls()[-1]
    return (first.scatter(repeated, pl.Series(chosen, dtype=pl.Int64)) * sign).cast(times.dtype)


def _choose(first: int, second: int, previous: int, key: str, settled: dict[str, Any]) -> int:
    """One of a time's two instants. `previous` is the first instant of the row before."""
    fold = settled.get("fold")
    if fold is None or abs(first - fold["at"]) > _DAY:
        fold = settled["fold"] = {"at": first, "keys": {}, "first": None}
    # Only an hourly log repeats the very same time because of the change.
    last, hourly = fold["keys"].get(key, (None, first - previous >= _HOUR))
    again = last is not None and (first < last - _JITTER or (hourly and first == last))
    if previous == fold["first"]:
        # A key that is seldom heard from goes by the row before it.
        again = again or abs(second - fold["last"]) < abs(first - fold["last"])
    fold["first"], fold["last"] = first, second if again else first
    fold["keys"][key] = [fold["last"], hourly]
    return second if again else first
