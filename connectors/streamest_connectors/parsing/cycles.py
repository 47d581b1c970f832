"""Clocks that go round: times without a day, dates without a year, minutes without an hour.

Each row is placed by the row before it. After a far jump the run before it is remembered, and the
feed goes back to that run if a row continues it. So a wrong stamp, or a burst of them, moves no
other row. The jump is final once its run is half as long as the old one, and is not the work of
one key against the others.
"""

from dataclasses import dataclass

import numpy as np
import polars as pl

from streamest_connectors.errors import UserError
from streamest_connectors.parsing.settled import Run, Settled, short_key

MINUTE = 60 * 10**9
HOUR = 60 * MINUTE
DAY = 24 * HOUR

_LONGEST_RUN = 20_000  # rows that are counted
_LARGEST_SHIFT = 200 * 365 * DAY


@dataclass(frozen=True)
class Cycle:
    """All spans are in nanoseconds."""

    lacks: str
    period: int
    near: int  # a longer step is a jump
    leap_day: int | None = None  # the start of a day that a turn has only if a row shows it

    def unwrap(self, clock: pl.Series, keys: pl.Series | None, settled: Settled) -> pl.Series:
        """The clock's readings as times that run on from turn to turn."""
        rows = clock.is_not_null().arg_true()
        if not rows.len():
            return clock
        if settled.unordered:
            raise UserError(f"These rows have no order, so their times need {self.lacks} as well.")
        readings = clock.drop_nulls().to_numpy()
        keys = pl.repeat("", len(rows), eager=True) if keys is None else keys.gather(rows)
        if not settled.run:
            reading, days = settled.clock or (int(readings[0]), 0)
            settled.run, settled.clock = Run(reading, days * DAY, key=short_key(keys[0])), None
        events = self._events(readings, settled.run)
        shifts, row = np.empty_like(readings), 0
        while row < len(readings):
            end = row if settled.run_before else int(events[events.searchsorted(row)])
            if end > row:
                self._extend(settled.run, readings[row:end], keys[row:end])
            else:
                end = row + 1
                self._take(int(readings[row]), short_key(keys[row]), settled)
            shifts[row:end], row = settled.run.shift, end
        return clock.clone().scatter(rows, readings + shifts)

    def _events(self, readings: np.ndarray, run: Run) -> np.ndarray:
        """The rows that may change the shift, and then the end."""
        readings = np.append(run.reading, readings)
        changes = np.abs(np.diff(readings)) > self.near
        if self.leap_day is not None:
            changes |= np.diff(readings < self.leap_day)
        return np.flatnonzero(np.append(changes, True))

    def _extend(self, run: Run, readings: np.ndarray, keys: pl.Series) -> None:
        """What `_take` does, for many rows with no event among them."""
        steps = np.diff(readings, prepend=run.reading)
        forward = steps[steps > 0]
        run.step = int(forward[-1]) if len(forward) else run.step
        run.reading, run.rows = int(readings[-1]), min(run.rows + len(readings), _LONGEST_RUN)
        if run.key is not None and any(short_key(key) != run.key for key in keys.unique()):
            run.key = None

    def _take(self, reading: int, key: str, settled: Settled) -> None:
        assert settled.run
        run, before = settled.run, settled.run_before
        step = self._step(run.reading, reading)
        is_jump, is_other_key = abs(step) > self.near, run.key not in (None, key)
        if before and (is_jump or is_other_key) and self._continues(before, reading, run):
            before.stray = None if run.key is None else (run.key, _time(run) - _time(before))
            step = self._step(before.reading, reading)
            run, before = before, None
        elif is_jump and not before:
            step = self._as_last_time(run, key, step)
            run, before = Run(run.reading, run.shift, key=key), run
        shift = _time(run) + step - reading
        run.reading, run.shift = reading, max(-_LARGEST_SHIFT, min(shift, _LARGEST_SHIFT))
        run.rows = min(run.rows + 1, _LONGEST_RUN)
        run.step = step if 0 < step <= self.near else run.step
        run.key = key if key == run.key else None
        settled.run = run
        settled.run_before = None if before and self._is_final(run, before) else before

    def _step(self, last: int, reading: int) -> int:
        """Over half a turn back is the next turn, and nearly a turn ahead is a late row."""
        step = reading - last
        if max(last, reading) >= self.period:  # a stopwatch, which does not go round
            return step
        turns = (step < -self.period // 2) - (step > self.period - self.near)
        leap = self.leap_day
        if leap is None or leap <= last < leap + DAY or leap <= reading < leap + DAY:
            return step + turns * self.period
        leap_days_passed = turns + (reading > leap) - (last > leap)
        return step + turns * self.period - leap_days_passed * DAY

    def _as_last_time(self, run: Run, key: str, step: int) -> int:
        """A key whose clock is steadily off keeps its distance when either clock goes round."""
        if run.stray and run.stray[0] == key:
            for other in step - self.period, step + self.period:
                if abs(other - run.stray[1]) <= self.near:
                    return other
        return step

    def _continues(self, before: Run, reading: int, since: Run) -> bool:
        jitter = self.near // 36
        # After only a few rows, the same reading again is more likely a whole turn later.
        earliest = -jitter if before.rows >= 10 else 1
        was_brief = since.key is not None and since.rows <= 3
        latest = self.near if was_brief else max(jitter, 3 * before.step)
        return earliest <= self._step(before.reading, reading) <= latest

    def _is_final(self, run: Run, before: Run) -> bool:
        is_one_against_others = run.key not in (None, before.key)
        has_majority = 2 * run.rows >= before.rows and not is_one_against_others
        return has_majority or _time(run) - _time(before) > 1.5 * self.period


def _time(run: Run) -> int:
    return run.reading + run.shift


TIME_OF_HOUR = Cycle("an hour", HOUR, near=10 * MINUTE)
TIME_OF_DAY = Cycle("a date", DAY, near=3 * HOUR)
MONTH_AND_DAY = Cycle("a year", 366 * DAY, near=36 * DAY, leap_day=59 * DAY)
DAY_OF_YEAR = Cycle("a year", 366 * DAY, near=36 * DAY, leap_day=365 * DAY)
