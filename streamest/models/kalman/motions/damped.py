"""Motions whose highest derivative fades (Singer 1970), exact for any step.

With x = dt / time, let φ₀ = exp(-x), and let each further φ be the integral of the one before.
The last column of F holds the φ, and Q holds the integrals of their products.
"""

import itertools
import math
from collections.abc import Callable

import numpy as np

from streamest.kernels.program import Op
from streamest.models.formulas.expressions import ZERO, Expr, constant, operation
from streamest.models.kalman.motions.base import Motion, Square

# Below this x the closed forms cancel, and this many terms of a power series are exact.
_SHORT, _TERMS = 0.5, 17


def remaining(x: Expr) -> Expr:
    return operation(Op.EXP, -x)


def faded(x: Expr) -> Expr:
    """1 - exp(-x), without cancellation."""
    return operation(Op.TANH, x / 2) * (1 + remaining(x))


class Damped(Motion):
    def __init__(self, undamped: Motion, time: float) -> None:
        self.suffixes, self._undamped, self._time = undamped.suffixes, undamped, time

    def F(self, dt: Expr) -> Square:
        last, x, F = len(self.suffixes) - 1, dt / self._time, self._undamped.F(dt)
        for k in range(last + 1):
            F[last - k, last] = _phi(k, x) * self._time**k
        return F

    def Q(self, dt: Expr, variance: Expr) -> Square:
        last, x, Q = len(self.suffixes) - 1, dt / self._time, {}
        for low, high in itertools.combinations_with_replacement(range(last + 1), 2):
            entry = variance * (_integral(low, high, x) * self._time ** (low + high + 1))
            Q[last - low, last - high] = Q[last - high, last - low] = entry
        return Q


def _phi(k: int, x: Expr) -> Expr:
    if k < 2:
        return faded(x) if k else remaining(x)
    return _spliced(x, 2, _series(2), lambda x: x - faded(x))


def _integral(low: int, high: int, x: Expr) -> Expr:
    """Of the product of two of the φ, from 0 to x."""
    if high == 0:
        return faded(2 * x) / 2
    if high == low + 1:
        return _phi(high, x) ** 2 / 2
    if high == low + 2:  # by parts
        return _phi(1, x) * _phi(2, x) - _integral(1, 1, x)
    power = 2 * high + 1
    series = np.convolve(_series(high), _series(high))[:_TERMS] / (power + np.arange(_TERMS))
    if high == 1:
        return _spliced(x, power, series, lambda x: x - faded(x) - faded(x) ** 2 / 2)
    return _spliced(
        x, power, series, lambda x: ((x - 1) ** 3 + 1) / 3 - 2 * x * remaining(x) + faded(2 * x) / 2
    )


def _series(k: int) -> np.ndarray:
    """The coefficients of a φ, from that of its lowest power."""
    return np.array([(-1) ** n / math.factorial(n + k) for n in range(_TERMS)])


def _spliced(x: Expr, power: int, series: np.ndarray, closed: Callable[[Expr], Expr]) -> Expr:
    """A power series for a short step, and the closed form for a long one."""
    short, total = operation(Op.MIN, x, _SHORT), ZERO
    for coefficient in series[::-1].tolist():
        total = total * short + coefficient
    beyond = closed(operation(Op.MAX, x, _SHORT)) - closed(constant(_SHORT))
    is_long = operation(Op.SIGN, x - short)
    return total * short**power + is_long * beyond
