"""Finds where a deviance is least, from any start and in any units, and how sharply."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import optimize

_DECADE, _MOST_DECADES = math.log(10), 30
# Differences in deviance. One standard error is 1.
_NEGLIGIBLE, _SLIGHT, _BOUND_95 = 1e-3, 0.1, 3.84
_CONFOUNDED = 1e-3


@dataclass(frozen=True)
class Surface:
    """A deviance over points, in which a positive number is held as its logarithm."""

    deviance: Callable[[np.ndarray], float]  # infinite where the model is impossible
    logarithmic: np.ndarray
    lowest: np.ndarray
    rows: int

    def along(self, point: np.ndarray, axis: int | list[int], step: float) -> np.ndarray:
        moved = point.copy()
        moved[axis] += step
        return moved.clip(min=self.lowest)

    def minimum(self, start: np.ndarray, roughly: bool = False) -> np.ndarray:
        point = self._scanned(np.maximum(start, self.lowest))
        for _ in range(1 if roughly else 5):
            point = self._descended(point, 1.0 if roughly else 1e-6)
            if roughly or np.array_equal(scanned := self._scanned(point), point):
                break
            point = scanned
        return point

    def explored(self, start: np.ndarray) -> np.ndarray:
        """Try each parameter at other sizes, since one such as a frequency has many minima."""
        point = self._scanned(np.maximum(start, self.lowest))
        for axis in np.flatnonzero(~self.logarithmic).tolist():
            steps = point[axis] * (2 ** np.linspace(-4, 4, 49) - 1)
            trials = [point, *(self.along(point, axis, step) for step in steps)]
            deviances = [self.deviance(trial) for trial in trials]
            best = int(np.argmin(deviances))
            point = trials[best] if deviances[best] < deviances[0] - _BOUND_95 else point
        return point

    def _scanned(self, point: np.ndarray) -> np.ndarray:
        """Try the noise levels by powers of ten: all together, and then each.

        A level far too small for its neighbours lies on a plateau, where no gradient helps.
        """
        least, axes = self.deviance(point), np.flatnonzero(self.logarithmic).tolist()
        for _ in range(4):
            before = point
            for axis in [axes] * (len(axes) > 1) + [[each] for each in axes]:
                for step in _DECADE, -_DECADE:
                    trial = point
                    for _ in range(_MOST_DECADES):
                        value = self.deviance(trial := self.along(trial, axis, step))
                        if value < least - _NEGLIGIBLE:
                            point, least = trial, value
                        elif step < 0 or value > least + _SLIGHT:
                            break
            if point is before:
                break
        return point

    def _descended(self, point: np.ndarray, tolerance: float) -> np.ndarray:
        level = self.deviance(point)
        if not math.isfinite(level):
            return point
        # In these units the mean deviance curves about equally along every axis.
        bend = 0.02 * self.rows
        units = 7 * np.array([self._reach(point, axis, level, bend) for axis in range(len(point))])

        def mean_rise(move: np.ndarray) -> float:
            return min((self.deviance(point + move * units) - level) / self.rows, 10.0)

        room = np.where(self.logarithmic, _MOST_DECADES / units, np.inf)
        found = optimize.minimize(
            mean_rise,
            np.zeros(len(point)),
            method="L-BFGS-B",
            bounds=optimize.Bounds(np.maximum((self.lowest - point) / units, -room), room),
            options={"eps": 1e-6, "ftol": 1e-3 * tolerance / self.rows + 1e-12, "gtol": 1e-7},
        )
        lowest: np.ndarray = np.maximum(point + found.x * units, self.lowest)
        return lowest if found.fun < 0 else point

    def _reach(self, point: np.ndarray, axis: int, level: float, bend: float) -> float:
        """A step along one axis over which the second difference is about `bend`."""
        longest = 0.5 if self.logarithmic[axis] else 1e12 * abs(point[axis]) or 1.0
        step = 0.1 if self.logarithmic[axis] else 0.01 * abs(point[axis]) or 0.01
        for _ in range(12):
            offset = step * np.eye(len(point))[axis]
            found = abs(self.deviance(point + offset) + self.deviance(point - offset) - 2 * level)
            factor = min(max(math.sqrt(bend / max(found, 1e-300)), 0.03), 30)
            step = min(step * factor, longest)
            if 0.2 < factor < 5 or step == longest:
                break
        return step

    def near_zero(self, point: np.ndarray, axis: int) -> tuple[float, float] | None:
        """For a level that fits as well at zero: the most that fits about as well, and a bound."""
        level, vanishing = self.deviance(point), point.copy()
        vanishing[axis] -= 4 * _DECADE
        if not self.logarithmic[axis] or self.deviance(vanishing) > level + _SLIGHT:
            return None

        def excess(step: float, rise: float) -> float:
            return min(self.deviance(self.along(point, axis, step)) - level - rise, 1e3)

        far = _MOST_DECADES * _DECADE
        if excess(far, _BOUND_95) <= 0:
            return math.inf, math.inf
        slight, bound = (
            optimize.brentq(excess, 0, far, (it,), 0.01) for it in (_SLIGHT, _BOUND_95)
        )
        return point[axis] + slight, point[axis] + bound

    def standard_errors(self, point: np.ndarray, axes: Sequence[int]) -> np.ndarray:
        """From the curvature. Infinite without an effect, and NaN if others can make up for it."""
        level, count = self.deviance(point), len(axes)
        bend = max(2 * _NEGLIGIBLE, 1e-6 * self.rows)
        steps = np.array([self._reach(point, axis, level, bend) for axis in axes])
        moves = np.eye(len(point))[list(axes)] * steps[:, None]

        def second_difference(move: np.ndarray) -> float:
            return self.deviance(point + move) + self.deviance(point - move) - 2 * level

        own = np.array([second_difference(move) for move in moves])
        errors, curvature = np.full(count, np.inf), np.diag(own)
        felt = np.flatnonzero(np.isfinite(own) & (own > 1e-3 * bend))
        for i in felt:
            for j in felt[felt < i]:
                both = second_difference(moves[i] + moves[j])
                curvature[i, j] = curvature[j, i] = (both - own[i] - own[j]) / 2
        sizes = np.sqrt(own[felt])
        shape = np.nan_to_num(curvature[np.ix_(felt, felt)] / np.outer(sizes, sizes), posinf=0)
        values, vectors = np.linalg.eigh(shape)
        flat = values < _CONFOUNDED
        variances = 2 * (vectors[:, ~flat] ** 2 / values[~flat]).sum(axis=1)
        confounded = (vectors[:, flat] ** 2).sum(axis=1) > 0.01
        errors[felt] = np.where(confounded, np.nan, np.sqrt(variances) * steps[felt] / sizes)
        return errors
