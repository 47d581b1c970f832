"""Finds where a deviance is least, from any start and in any units."""

import functools
import math
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
from scipy import optimize

DECADE, MOST_DECADES = math.log(10), 30
# Differences in deviance. One standard error is 1.
NEGLIGIBLE, SLIGHT, BOUND_95 = 1e-3, 0.1, 3.84

_MOST_STEPS = 25
_LONGEST_STEP = 8.0  # in widths of a difference
_ROWS_FOR_THREADS = 2000  # with fewer, a trial's time goes into building its model
_MOST_THREADS = 4


@dataclass(frozen=True)
class Surface:
    """A deviance over points, in which a positive number is held as its logarithm."""

    deviance: Callable[[np.ndarray], float]  # infinite where the model is impossible
    logarithmic: np.ndarray
    is_noise: np.ndarray
    lowest: np.ndarray
    highest: np.ndarray
    rows: int
    is_jagged: bool  # a gate's decisions make small jumps, which spoil narrow differences

    def along(self, point: np.ndarray, axis: int | list[int], step: float) -> np.ndarray:
        moved = point.copy()
        moved[axis] += step
        return self.within(moved)

    def within(self, point: np.ndarray) -> np.ndarray:
        return point.clip(self.lowest, self.highest)

    def deviances(self, points: Sequence[np.ndarray]) -> np.ndarray:
        """At several points at once. Kernels release the GIL, so threads use all cores."""
        if self.rows < _ROWS_FOR_THREADS:
            return np.array([self.deviance(point) for point in points])
        return np.array(list(_threads(os.getpid()).map(self.deviance, points)))

    def minimum(self, start: np.ndarray, roughly: bool = False) -> np.ndarray:
        point = self.scanned(start)
        for _ in range(1 if roughly else 5):
            point = self.descended(point, roughly)
            if roughly or np.array_equal(scanned := self.scanned(point), point):
                break
            point = scanned
        return point

    def explored(self, start: np.ndarray) -> np.ndarray:
        """Try each parameter at other sizes, since one such as a frequency has many minima."""
        point = self.scanned(start)
        for axis in np.flatnonzero(~self.logarithmic).tolist():
            steps = point[axis] * (2 ** np.linspace(-4, 4, 49) - 1)
            trials = [point, *(self.along(point, axis, step) for step in steps)]
            deviances = self.deviances(trials)
            best = int(np.argmin(deviances))
            point = trials[best] if deviances[best] < deviances[0] - BOUND_95 else point
        return point

    def scanned(self, start: np.ndarray) -> np.ndarray:
        """Try the positive numbers by powers of ten: the noise levels together, and then each.

        A level far too small for its neighbours lies on a plateau, where no gradient helps.
        """
        point, noise = self.within(start), np.flatnonzero(self.is_noise).tolist()
        groups = [[axis] for axis in np.flatnonzero(self.logarithmic).tolist()]
        if len(noise) > 1:
            groups.insert(0, noise)
        least, gain = self.deviance(point), SLIGHT if self.is_jagged else NEGLIGIBLE
        for _ in range(4):
            before = point
            for axes in groups:
                for step in DECADE, -DECADE:
                    trial = point
                    for _ in range(MOST_DECADES):
                        value = self.deviance(trial := self.along(trial, axes, step))
                        if value < least - gain:
                            point, least = trial, value
                        elif step < 0 or value > least + SLIGHT:
                            break
            if point is before:
                break
        return point

    def descended(self, start: np.ndarray, roughly: bool = False) -> np.ndarray:
        """The nearest minimum."""
        point = self.within(start)
        if not math.isfinite(self.deviance(point)):
            return point
        if not self.is_jagged:
            return self._by_narrow_differences(point, 1.0 if roughly else 1e-6)
        if roughly:
            return self._by_wide_differences(point, 0.3, 0.5 + 1e-3 * self.rows)
        return self._by_wide_differences(point, 0.12, SLIGHT + 1e-4 * self.rows)

    def _by_narrow_differences(self, point: np.ndarray, tolerance: float) -> np.ndarray:
        level = self.deviance(point)
        # In these units the mean deviance curves about equally along every axis.
        units = 7 * np.array([self.reach(point, at, 0.02 * self.rows) for at in range(len(point))])

        def mean_rise(move: np.ndarray) -> float:
            return min((self.deviance(point + move * units) - level) / self.rows, 10.0)

        room = np.where(self.logarithmic, MOST_DECADES / units, np.inf)
        found = optimize.minimize(
            mean_rise,
            np.zeros(len(point)),
            method="L-BFGS-B",
            bounds=optimize.Bounds(
                np.maximum((self.lowest - point) / units, -room),
                np.minimum((self.highest - point) / units, room),
            ),
            options={"eps": 1e-6, "ftol": 1e-3 * tolerance / self.rows + 1e-12, "gtol": 1e-7},
        )
        return self.within(point + found.x * units) if found.fun < 0 else point

    def _by_wide_differences(self, point: np.ndarray, width: float, tolerance: float) -> np.ndarray:
        """BFGS (Nocedal and Wright, section 6.1), in steps of about `width` in each logarithm."""
        widths = np.full(len(point), width)
        for axis in np.flatnonzero(~self.logarithmic).tolist():
            widths[axis] = self.reach(point, axis, 0.1 * width**2 * self.rows)
        level, probes = self.deviance(point), np.diag(widths)
        hessian, move, last_slopes = None, np.zeros(len(point)), np.zeros(len(point))
        for _ in range(_MOST_STEPS):
            trials = [*(point + probes), *(point - probes)]
            up, down = self.deviances(trials).clip(max=level + 10 * self.rows).reshape(2, -1)
            slopes = (up - down) / 2
            if hessian is None:
                bends = np.maximum(up + down - 2 * level, np.abs(slopes) / _LONGEST_STEP)
                hessian = np.diag(bends + SLIGHT)
            else:
                hessian = _bfgs_update(hessian, move, slopes - last_slopes)
            free = np.where(slopes > 0, point > self.lowest, point < self.highest)
            newton = np.zeros(len(point))
            newton[free] = -np.linalg.solve(hessian[np.ix_(free, free)], slopes[free])
            newton *= _LONGEST_STEP / max(np.abs(newton).max(), _LONGEST_STEP)
            trials.extend(point + share * newton * widths for share in (0.25, 0.5, 1.0, 2.0))
            trials = [self.within(trial) for trial in trials]
            deviances = self.deviances(trials)
            best = int(np.argmin(deviances))
            gain = level - deviances[best]
            if gain > 0:
                move, last_slopes = (trials[best] - point) / widths, slopes
                point, level = trials[best], deviances[best]
            if gain < tolerance:
                break
        return point

    def reach(self, point: np.ndarray, axis: int, bend: float) -> float:
        """A step along one axis over which the second difference is about `bend`."""
        longest = 0.5 if self.logarithmic[axis] else 1e12 * abs(point[axis]) or 1.0
        step = 0.1 if self.logarithmic[axis] else 0.01 * abs(point[axis]) or 0.01
        for _ in range(12):
            found = abs(self.second_difference(point, step * np.eye(len(point))[axis]))
            factor = min(max(math.sqrt(bend / max(found, 1e-300)), 0.03), 30)
            step = min(step * factor, longest)
            if 0.2 < factor < 5 or step == longest:
                break
        return step

    def second_difference(self, point: np.ndarray, move: np.ndarray) -> float:
        return float(self.deviances([point + move, point - move]).sum()) - 2 * self.deviance(point)


def _bfgs_update(hessian: np.ndarray, move: np.ndarray, change: np.ndarray) -> np.ndarray:
    """With Powell's damping, which keeps the matrix positive whatever the gradient's `change`."""
    expected = hessian @ move
    assumed, found = move @ expected, move @ change
    if found < 0.2 * assumed:
        share = 0.8 * assumed / (assumed - found)
        change = share * change + (1 - share) * expected
    gained = np.outer(change, change) / (move @ change)
    return np.asarray(hessian + gained - np.outer(expected, expected) / assumed)


@functools.cache
def _threads(process: int) -> ThreadPoolExecutor:
    """One pool for each process, since threads do not survive a fork."""
    return ThreadPoolExecutor(min(os.cpu_count() or 1, _MOST_THREADS))
