"""A log's own time, row by row, which no wrong stamp or burst of them can move."""

import heapq
import math
from collections import deque

import numpy as np
import polars as pl
from numpy.typing import NDArray

Times = NDArray[np.float64]

LOOKAHEAD = 1000  # rows. A longer burst of times that are too far ahead counts as true.

_NEIGHBOURS = 5  # on each side of a row
_STEPS_IN_A_LEAP = 1000


def as_seconds(times: pl.Series) -> Times:
    """Timestamps as seconds since 1970, and plain numbers as they are."""
    return (times.dt.epoch("us") / 1e6 if times.dtype == pl.Datetime else times).to_numpy()


def due_times(times: Times, count: int, clock: float | None) -> tuple[Times, Times]:
    """When each of the first `count` rows is due in a merge, and the log's clock after it.

    A row that is behind the clock is due at once. One that is ahead of a later row is due with
    that row, so that it holds none back. `clock` is the last call's, and None at the start.

    >>> due_times(np.array([1.0, 2, 99, 3, 0, 4]), 6, None)[0].tolist()
    [1.0, 2.0, 3.0, 3.0, 3.0, 4.0]
    """
    if clock is None:
        # The clock starts at the first time that is not far behind its neighbours.
        first = times[np.isfinite(times)][: 4 * _NEIGHBOURS]
        low, high = np.percentile(first, [25, 75]) if len(first) else (0, 0)
        first = first[first >= low - 3 * (high - low)]
        trusted = len(first) and first[0] <= np.median(times[:LOOKAHEAD])
        clock = math.nextafter(first[0], -math.inf) if trusted else -math.inf
    if (np.diff(times, prepend=clock) >= 0).all():
        return times[:count], times[:count]
    due, clocks, values = np.empty(count), np.empty(count), times.tolist()
    coming = sorted(zip(values[:LOOKAHEAD], range(LOOKAHEAD), strict=False))
    for row in range(count):
        if row + LOOKAHEAD < len(values):
            heapq.heappush(coming, (values[row + LOOKAHEAD], row + LOOKAHEAD))
        while coming and (coming[0][1] < row or coming[0][0] <= clock):
            heapq.heappop(coming)
        due[row] = coming[0][0] if values[row] > clock else clock
        clocks[row] = clock = max(clock, values[row]) if due[row] >= values[row] else clock
    return due, clocks


class Stopwatch:
    """The time that a log has taken so far. A gap longer than `longest_gap` takes none."""

    def __init__(self, longest_gap: float) -> None:
        self._longest_gap = longest_gap
        self._elapsed, self._leap = 0.0, longest_gap
        self._latest: float | None = None
        self._left_at: deque[float] = deque(maxlen=8)  # where the log last leapt away from
        self.skipped: list[float] = []

    def elapsed(self, times: Times) -> Times:
        """
        >>> Stopwatch(1e6).elapsed(np.array([1.0, 2, 3, 4e9, 4, 5])).tolist()[-1]
        4.0
        """
        # A running median leaves ordered times as they are, and removes stray ones.
        padded = np.pad(times, _NEIGHBOURS, "edge")
        windows = np.lib.stride_tricks.sliding_window_view(padded, 2 * _NEIGHBOURS + 1)
        times = np.median(windows, axis=1)
        self._latest = times[0] if self._latest is None else self._latest
        steps = np.diff(times, prepend=self._latest)
        if np.count_nonzero(steps > 0) > _NEIGHBOURS:
            self._leap = min(self._longest_gap, _STEPS_IN_A_LEAP * np.median(steps[steps > 0]))
        leaps = np.flatnonzero(np.abs(steps) > self._leap)
        lowest_to_come = np.minimum.accumulate(times[::-1])[::-1]
        elapsed = np.empty(len(times))
        for number, rows in enumerate(np.split(np.arange(len(times)), leaps)):
            if number:
                self._leap_to(times[rows[0]], lowest_to_come[rows[0]])
            if len(rows):
                latest = np.maximum(np.maximum.accumulate(times[rows]), self._latest)
                elapsed[rows] = self._elapsed + latest - self._latest
                self._elapsed, self._latest = elapsed[rows[-1]], latest[-1]
        return elapsed

    def _leap_to(self, time: float, lowest_to_come: float) -> None:
        """A leap takes no time if it goes back, or if the log will come back from it."""
        assert self._latest is not None
        self._left_at.append(self._latest)
        gap = time - max((left for left in self._left_at if left <= time), default=time)
        if time > self._latest and time - lowest_to_come < gap / 2:
            if gap > self._longest_gap:
                self.skipped.append(gap)
            else:
                self._elapsed += gap
        self._latest = time
