"""Keeps a solution within the parameters' bounds."""

from streamest.kernels.least_squares.factor import energy_of, rotate, solve
from streamest.kernels.least_squares.nonlinear.plan import CurvePlan
from streamest.kernels.runtime.compiler import kernel
from streamest.kernels.runtime.memory import Floats
from streamest.kernels.runtime.simd import copy, fill

# Beside its column's energy, the weight of a row that pins a parameter to its bound.
_PIN = 1e12


@kernel
def pull(plan: CurvePlan, factor: Floats, i: int, value: float, weight: float) -> None:
    """Add a row which says that coefficient i is `value`."""
    unit = plan.unit_row
    fill(unit, 0.0, plan.size)
    unit[i], unit[plan.terms] = 1.0, value
    rotate(plan, factor, unit, weight)


@kernel
def place(plan: CurvePlan, factor: Floats, origin: Floats, point: Floats) -> None:
    """Add `origin` to the factor's solution in `point`, and keep the sum within the bounds.

    A parameter that is outside is pinned to its bound, and the others are solved for again.
    """
    terms, energy, source = plan.terms, energy_of(plan, factor), factor
    for pins in range(terms + 1):
        worst, furthest = -1, 0.0
        for i in range(terms):
            free = origin[i] + point[i]
            point[i] = min(max(free, plan.lower[i]), plan.upper[i])
            excess = (free - point[i]) ** 2 * source[i]
            if excess > furthest and source[i] < 0.5 * _PIN * energy[i]:  # not yet pinned
                worst, furthest = i, excess
        if worst < 0 or pins == terms:
            return
        if not pins:
            source = plan.pinned
            copy(source, factor, plan.factor_width)
        pull(plan, source, worst, point[worst] - origin[worst], _PIN * energy[worst])
        solve(plan, source, point)
