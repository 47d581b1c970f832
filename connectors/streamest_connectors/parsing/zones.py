"""Local time to UTC, by the system's table of zones. The order of rows resolves a repeated hour."""

import zoneinfo
from datetime import datetime, timedelta

import numpy as np
import polars as pl

from streamest_connectors.errors import UserError
from streamest_connectors.parsing.cycles import DAY, HOUR, MINUTE
from streamest_connectors.parsing.settled import Fold, KeyInFold, Settled, short_key

_JITTER = 5 * MINUTE  # a smaller step back is a late row, and not the clock changing
_KEYS_REMEMBERED = 128
_EPOCH = datetime(1970, 1, 1)


def find_zone(name: str) -> zoneinfo.ZoneInfo:
    try:
        return zoneinfo.ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise UserError(
            f"timezone {name!r} is unknown. Use a name such as 'Europe/Paris'."
        ) from None


def abbreviations(zone: zoneinfo.ZoneInfo) -> set[str]:
    days = (datetime(year, month, 1) for year in range(1980, 2040, 10) for month in (1, 7))
    return {zone.tzname(day) or "" for day in days}


def local_to_utc(
    times: pl.Series, zone: zoneinfo.ZoneInfo, keys: pl.Series | None, settled: Settled
) -> pl.Series:
    """Null for a time that the clock skipped, or that it repeated if the rows have no order."""
    rows = times.is_not_null().arg_true().to_numpy()
    first, second = _instants(times.drop_nulls().to_physical().to_numpy(), zone)
    usable = first == second if settled.unordered else first <= second
    rows, first, second = rows[usable], first[usable], second[usable]
    sign = -1 if settled.newest_first else 1
    if settled.newest_first:
        first, second = -second, -first
    previous = np.append(settled.previous or -(2**62), first)
    chosen = first.copy()
    for index in np.flatnonzero(first != second).tolist():
        key = "" if keys is None else short_key(keys[int(rows[index])])
        instants = int(first[index]), int(second[index]), int(previous[index])
        chosen[index] = _choose(*instants, key, settled)
    if len(first):
        settled.previous = int(first[-1])
    return times.to_physical().clear(times.len()).scatter(rows, sign * chosen).cast(times.dtype)


def falls_back(times: np.ndarray) -> datetime | None:
    """The first time to step back as a local clock does on the night that summer time ends."""
    steps = np.diff(times)
    for row in np.flatnonzero((steps >= -HOUR) & (steps <= -HOUR // 2))[:100]:
        moment = _EPOCH + timedelta(microseconds=int(times[row + 1]) // 1000)
        if moment.hour in (23, 0, 1, 2, 3) and moment.month in (2, 3, 4, 9, 10, 11):
            return moment
    return None


def _instants(local: np.ndarray, zone: zoneinfo.ZoneInfo) -> tuple[np.ndarray, np.ndarray]:
    """Each time by the offset before a change and by that after it. They mostly agree."""

    def offsets(starts: np.ndarray, unit: int, fold: int) -> np.ndarray:
        distinct, index = np.unique(starts, return_inverse=True)
        moments = (_EPOCH + timedelta(seconds=it * unit // 10**9) for it in distinct.tolist())
        found = [zone.utcoffset(moment.replace(fold=fold)) for moment in moments]
        return np.array(found, "timedelta64[ns]").astype(np.int64)[index]

    before, after = offsets(local // DAY, DAY, 0), offsets(local // DAY + 1, DAY, 1)
    if (changing := before != after).any():
        minutes = local[changing] // MINUTE
        before[changing], after[changing] = offsets(minutes, MINUTE, 0), offsets(minutes, MINUTE, 1)
    return local - before, local - after


def _choose(first: int, second: int, previous: int, key: str, settled: Settled) -> int:
    """One of a time's two instants. `previous` is the first instant of the row before."""
    if settled.fold is None or abs(first - settled.fold.at) > DAY:
        settled.fold = Fold(at=first)
    fold = settled.fold
    known = fold.keys.get(key)
    if known:
        # Only an hourly log repeats the very same time because of the change, and a frequent one
        # steps back by most of the hour.
        least = max(_JITTER, (second - first) // 2 - 1) if known.rows > 2 else _JITTER
        again = first < known.instant - least or (known.is_hourly and first == known.instant)
    else:
        # The first keys stay as witnesses, and the last place goes to the latest key.
        while len(fold.keys) >= _KEYS_REMEMBERED:
            fold.keys.popitem()
        known = fold.keys[key] = KeyInFold(first, is_hourly=first - previous >= HOUR)
        again = False
    if previous == fold.first:
        # A key that is seldom heard from, or not remembered, goes by the row before it.
        again = again or abs(second - fold.last) < abs(first - fold.last)
    fold.first, fold.last = first, second if again else first
    known.instant, known.rows = fold.last, known.rows + 1
    return fold.last
