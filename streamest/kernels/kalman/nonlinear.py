"""Turns a nonlinear model into a linear one about the estimate, for the shared recursion.

The extended filter takes derivatives. The unscented one fits a line through sigma points, and
adds what the line leaves unexplained to the noise, which gives the textbook filter exactly.
"""

import math

import numpy as np

from streamest.kernels.kalman.angles import wrap
from streamest.kernels.kalman.diffuse import is_unknown
from streamest.kernels.kalman.factor import factorise
from streamest.kernels.kalman.plan import MEAN, KalmanPlan, factor_of, triangle, unknowns_of
from streamest.kernels.kalman.track import forget
from streamest.kernels.runtime.compiler import inline, kernel
from streamest.kernels.runtime.memory import Floats, Ints, call
from streamest.kernels.runtime.simd import add_scaled, all_finite, copy, dot, fill, finite


@inline
def _lacks_a_point(plan: KalmanPlan, estimate: Floats, formula: int) -> bool:
    """Whether a formula is nonlinear in a state that is still unknown."""
    unknowns, size = unknowns_of(plan, estimate, 0), plan.states
    if unknowns[0]:
        for i in range(size):
            if plan.curved[formula * size + i] and is_unknown(unknowns, i, size):
                return True
    return False


@kernel
def _extend_motion(plan: KalmanPlan, estimate: Floats) -> None:
    size = plan.states
    copy(plan.x, estimate + MEAN, size)
    call(plan.evaluate, plan.next_slope_code, plan.row)
    copy(plan.moved, plan.next_values, size)
    copy(plan.F, plan.next_slopes, size * size)
    if _lacks_a_point(plan, estimate, plan.readings):
        # Nothing can be predicted, and any point to linearise about would be made up.
        forget(plan, estimate)
        fill(plan.moved, 0.0, size)
        fill(plan.F, 0.0, size * size)
        for i in range(size):
            plan.F[i * size + i] = 1.0
    elif not all_finite(plan.F, size * size):
        plan.moved[0] = np.nan


@kernel
def _extend_sensors(plan: KalmanPlan, estimate: Floats) -> None:
    size = plan.states
    copy(plan.x, estimate + MEAN, size)
    call(plan.evaluate, plan.expected_slope_code, plan.row)
    copy(plan.H, plan.expected_slopes, plan.readings * size)
    for i in range(plan.readings):
        usable = finite(plan.expected_values[i]) and all_finite(plan.H + i * size, size)
        usable = usable and not _lacks_a_point(plan, estimate, i)
        plan.expected[i] = plan.expected_values[i] if usable else np.nan


def extend_motion(plan: KalmanPlan, estimate: Floats) -> int:
    _extend_motion(plan, estimate)
    return 0


def extend_sensors(plan: KalmanPlan, estimate: Floats) -> int:
    _extend_sensors(plan, estimate)
    return 0


@kernel
def _fit_line(
    plan: KalmanPlan,
    estimate: Floats,
    code: Ints,
    values: Floats,
    periods: Floats,
    count: int,
    mean: Floats,
    slopes: Floats,
    noise: Floats,
) -> None:
    """Fill `mean` and `slopes`, and add to `noise`, from the `values` that `code` computes.

    The points are van der Merwe's with α = 1, β = 2 and κ = 0, so no weight is negative.
    They lie on either side of the mean along each column of U √D.
    """
    size, factor = plan.states, factor_of(plan, estimate, 0)
    shift, bends = plan.work, plan.work + count
    copy(plan.x, estimate + MEAN, size)
    call(plan.evaluate, code, plan.row)
    copy(mean, values, count)
    fill(shift, 0.0, (size + 1) * count)
    for j in range(size):
        column, bend = factor + triangle(j), bends + j * count
        reach = math.sqrt(size * column[j])
        for i in range(count):
            slopes[i * size + j] = 0.0
        for side in range(2 if reach else 0):
            offset = reach if side else -reach
            copy(plan.x, estimate + MEAN, size)
            add_scaled(plan.x, offset, column, j)
            plan.x[j] += offset
            call(plan.evaluate, code, plan.row)
            per_offset = 0.5 / offset
            for i in range(count):
                change = values[i] - mean[i]
                change = wrap(change, periods[i]) if periods[i] else change
                slopes[i * size + j] += change * per_offset
                bend[i] += 0.5 * change
        add_scaled(shift, 1.0 / size, bend, count)
        for i in range(count):  # from slopes along U's columns to slopes along the states
            slopes[i * size + j] -= dot(slopes + i * size, column, j)
    add_scaled(mean, 1.0, shift, count)
    for j in range(size):
        add_scaled(bends + j * count, -1.0, shift, count)
    for j in range(size + 1):  # the first of these rows, `shift`, belongs to the central point
        error, weight = plan.work + j * count, 1.0 / size if j else 2.0
        for i in range(count):
            add_scaled(noise + i * count, weight * error[i], error, count)


def unscent_motion(plan: KalmanPlan, estimate: Floats) -> int:
    size = plan.states
    copy(plan.Q, plan.given_Q, size * size)
    if unknowns_of(plan, estimate, 0)[0]:
        _extend_motion(plan, estimate)
    else:
        values, no_periods = plan.next_values, plan.periods + plan.readings
        _fit_line(
            plan, estimate, plan.next_code, values, no_periods, size, plan.moved, plan.F, plan.Q
        )
    factorise(plan.noise_factor, plan.Q, size)
    return 0


def unscent_sensors(plan: KalmanPlan, estimate: Floats) -> int:
    count = plan.readings
    copy(plan.R, plan.given_R, count * count)
    if unknowns_of(plan, estimate, 0)[0]:
        _extend_sensors(plan, estimate)
    else:
        code, values = plan.expected_code, plan.expected_values
        _fit_line(plan, estimate, code, values, plan.periods, count, plan.expected, plan.H, plan.R)
    return 0
