"""Counts the error of linearising a reading as noise, where it exceeds the reading's own.

The error is the mean square by which the line misses the formula over the predicted covariance,
from second divided differences (Nørgaard, Poulsen and Ravn 2000). Unlike noise it comes back
row after row, so it is given several times its weight.
"""

import math

import numpy as np

from streamest.kernels.kalman.angles import wrap
from streamest.kernels.kalman.factor import variance_along
from streamest.kernels.kalman.nonlinear import FunctionPlan
from streamest.kernels.kalman.plan import MEAN, factor_of, noise_of, triangle, unknowns_of
from streamest.kernels.kalman.recursion import is_present
from streamest.kernels.runtime.compiler import inline, kernel
from streamest.kernels.runtime.memory import Floats, Ints, Routine
from streamest.kernels.runtime.plans import Plan
from streamest.kernels.runtime.simd import add_scaled, copy, dot, fill, finite

# In a track: the rows until the next check. Then, from the last check, the covariance's
# determinant and the largest ratio of an error to its noise.
REST, VOLUME, RATIO, SCHEDULE_WIDTH = range(4)

# Ratios of error to noise. One that follows a slight one, as after a gap, may be larger.
_SLIGHT, _TOLERATED_ONCE = 0.1, 10.0
_WEIGHT = 10.0
_MOST_MISFIT = 25.0
_LONGEST_REST = 63.0
_SAFE_MARGIN = 1000.0  # by which the error must lie below the noise for a row's rest


class CurvaturePlan(Plan):
    functions: FunctionPlan
    linearise: Routine[Floats]
    is_curved: Ints  # for each reading
    schedule_at: int  # from the start of an estimate, or 0 to check every row
    # Scratch, for each reading.
    centres: Floats
    ups: Floats
    shifts: Floats
    errors: Floats

    def __init__(self, functions: FunctionPlan, **fields: object) -> None:
        super().__init__(functions=functions, **fields)
        self.scratch(**dict.fromkeys(("centres", "ups", "shifts", "errors"), functions.count))


@inline
def _difference(functions: FunctionPlan, i: int, value: float, other: float) -> float:
    return wrap(value - other, functions.periods[i]) if functions.periods[i] else value - other


@kernel
def _evaluate(functions: FunctionPlan, estimate: Floats, j: int, offset: float) -> None:
    """At a point along column j of U."""
    plan = functions.filter
    copy(functions.x, estimate + MEAN, plan.states)
    add_scaled(functions.x, offset, factor_of(plan, estimate, 0) + triangle(j), j)
    functions.x[j] += offset
    functions.compute_values(plan.row)


@kernel
def _find_errors(own: CurvaturePlan, estimate: Floats) -> None:
    functions, plan, count = own.functions, own.functions.filter, own.functions.count
    _evaluate(functions, estimate, 0, 0.0)
    copy(own.centres, functions.values, count)
    fill(own.errors, 0.0, count)
    for i in range(count):
        own.shifts[i] = _difference(functions, i, own.centres[i], plan.expected[i])
    for j in range(plan.states):
        column = factor_of(plan, estimate, 0) + triangle(j)
        reach = math.sqrt(3.0 * column[j])
        _evaluate(functions, estimate, j, reach)
        copy(own.ups, functions.values, count)
        _evaluate(functions, estimate, j, -reach)
        for i in range(count):
            h = plan.H + i * plan.states
            line = reach * (h[j] + dot(h, column, j))
            up = _difference(functions, i, own.ups[i], own.centres[i]) - line
            down = _difference(functions, i, functions.values[i], own.centres[i]) + line
            if finite(up + down):  # else the point lies outside the formula's domain
                own.shifts[i] += (up + down) / 6.0
                own.errors[i] += (up + down) ** 2 / 18.0 + (up - down) ** 2 / 12.0
    for i in range(count):
        own.errors[i] += own.shifts[i] * own.shifts[i]


@kernel
def _misfit(own: CurvaturePlan, estimate: Floats) -> float:
    """By how much the row's linear readings show the covariance to be too small."""
    plan, total, count = own.functions.filter, 0.0, 0
    if unknowns_of(plan, estimate, 0)[0]:
        return 1.0
    for i in range(plan.readings):
        if not own.is_curved[i] and is_present(plan, i):
            h = plan.H + i * plan.states
            variance = variance_along(factor_of(plan, estimate, 0), h, plan.states)
            residual = _difference(own.functions, i, plan.observed[i], plan.expected[i])
            total, count = total + residual * residual / (variance + noise_of(plan, i)), count + 1
    return min(total / count, _MOST_MISFIT) if total > count else 1.0


@kernel
def _add_errors(own: CurvaturePlan, estimate: Floats, tolerated: float) -> float:
    """Returns the largest ratio of an error to its noise."""
    plan, largest = own.functions.filter, 0.0
    _find_errors(own, estimate)
    misfit = _misfit(own, estimate)
    for i in range(plan.readings):
        error, noise = own.errors[i] * misfit * misfit, noise_of(plan, i)
        if own.is_curved[i] and error > largest * noise:
            largest = min(error / noise, _TOLERATED_ONCE)
        if own.is_curved[i] and is_present(plan, i) and error > tolerated * noise:
            plan.R[i * (plan.readings + 1)] += _WEIGHT * (error - tolerated * noise)
    return largest


def linearise_with_care(own: CurvaturePlan, estimate: Floats) -> int:
    """A check costs as much as a row, so one that finds a wide margin is not soon repeated."""
    plan, wanted, volume = own.functions.filter, False, 1.0
    own.linearise(estimate)
    for i in range(plan.readings):
        wanted |= own.is_curved[i] != 0 and plan.observed[i] == plan.observed[i]
    if not wanted:
        return 0
    if not own.schedule_at:
        _add_errors(own, estimate, 1.0)
        return 0
    schedule, factor = estimate + own.schedule_at, factor_of(plan, estimate, 0)
    for j in range(plan.states):
        volume *= factor[triangle(j) + j] or 1.0
    if schedule[REST] > 0.0 and volume < 4.0 * schedule[VOLUME]:
        schedule[REST] -= 1.0
    else:
        ratio = _add_errors(own, estimate, 1.0 if schedule[RATIO] > _SLIGHT else _TOLERATED_ONCE)
        schedule[REST] = float(np.floor(1.0 / max(_SAFE_MARGIN * ratio, 1.0 / _LONGEST_REST)))
        schedule[VOLUME], schedule[RATIO] = volume, ratio
    return 0
