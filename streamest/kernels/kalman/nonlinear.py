"""Turns a nonlinear model into a linear one about the estimate, for the shared recursion.

The extended filter takes derivatives. The unscented one fits a line through sigma points, and
adds what the line leaves unexplained to the noise, which gives the textbook filter exactly
(Särkkä and Svensson, Bayesian Filtering and Smoothing, 2023, chapters 7 to 9).
"""

import math

import numpy as np

from streamest.kernels.kalman.angles import wrap
from streamest.kernels.kalman.diffuse import is_unknown
from streamest.kernels.kalman.factor import factorise
from streamest.kernels.kalman.plan import MEAN, KalmanPlan, factor_of, triangle, unknowns_of
from streamest.kernels.kalman.start import forget
from streamest.kernels.runtime.compiler import inline, kernel
from streamest.kernels.runtime.memory import Floats, Ints, Routine
from streamest.kernels.runtime.plans import Plan
from streamest.kernels.runtime.simd import add_scaled, all_finite, copy, dot, fill, finite


class FunctionPlan(Plan):
    """Some nonlinear functions of the state: the motion, or the readings."""

    filter: KalmanPlan
    count: int
    x: Floats  # the registers of the state
    compute_values: Routine[Floats]
    compute_slopes: Routine[Floats]  # and the values too
    values: Floats
    slopes: Floats
    is_nonlinear_in: Ints  # [functions, states]
    periods: Floats  # a full turn for a value that is an angle, and else 0
    given_noise: Floats  # Q or R, to which the error of the line may be added
    # Scratch.
    noise: Floats
    errors: Floats

    def __init__(self, filter: KalmanPlan, count: int, **fields: object) -> None:
        super().__init__(filter=filter, count=count, **fields)
        self.scratch(noise=count**2, errors=(filter.states + 1) * count)


@inline
def _lacks_a_point(own: FunctionPlan, estimate: Floats, function: int) -> bool:
    """Whether a function is nonlinear in a state that is still unknown."""
    unknowns, size = unknowns_of(own.filter, estimate, 0), own.filter.states
    if unknowns[0]:
        for i in range(size):
            if own.is_nonlinear_in[function * size + i] and is_unknown(unknowns, i, size):
                return True
    return False


@kernel
def _extend_motion(own: FunctionPlan, estimate: Floats) -> None:
    plan, size = own.filter, own.count
    copy(own.x, estimate + MEAN, size)
    own.compute_slopes(plan.row)
    copy(plan.moved, own.values, size)
    copy(plan.F, own.slopes, size * size)
    lacks_a_point = False
    for i in range(size):
        lacks_a_point |= _lacks_a_point(own, estimate, i)
    if lacks_a_point:
        # Nothing can be predicted, and any point to linearise about would be made up.
        forget(plan, estimate)
        fill(plan.moved, 0.0, size)
        fill(plan.F, 0.0, size * size)
        for i in range(size):
            plan.F[i * size + i] = 1.0
    elif not all_finite(plan.F, size * size):
        plan.moved[0] = np.nan


@kernel
def _extend_sensors(own: FunctionPlan, estimate: Floats) -> None:
    plan, size = own.filter, own.filter.states
    copy(own.x, estimate + MEAN, size)
    own.compute_slopes(plan.row)
    copy(plan.H, own.slopes, plan.readings * size)
    for i in range(plan.readings):
        usable = finite(own.values[i]) and all_finite(plan.H + i * size, size)
        usable = usable and not _lacks_a_point(own, estimate, i)
        plan.expected[i] = own.values[i] if usable else np.nan


def extend_motion(own: FunctionPlan, estimate: Floats) -> int:
    _extend_motion(own, estimate)
    return 0


def extend_sensors(own: FunctionPlan, estimate: Floats) -> int:
    copy(own.filter.R, own.given_noise, own.count * own.count)
    _extend_sensors(own, estimate)
    return 0


@kernel
def _fit_line(
    own: FunctionPlan, estimate: Floats, mean: Floats, slopes: Floats, noise: Floats, weight: float
) -> None:
    """Fill `mean` and `slopes`, and add `weight` times the line's error to `noise`.

    The points are van der Merwe's with α = 1, β = 2 and κ = 0, so no weight is negative.
    They lie on either side of the mean along each column of U √D.
    """
    plan, count, values, periods = own.filter, own.count, own.values, own.periods
    size, factor = plan.states, factor_of(plan, estimate, 0)
    shift, bends = own.errors, own.errors + count
    copy(own.x, estimate + MEAN, size)
    own.compute_values(plan.row)
    copy(mean, values, count)
    fill(shift, 0.0, (size + 1) * count)
    for j in range(size):
        column, bend = factor + triangle(j), bends + j * count
        reach = math.sqrt(size * column[j])
        for i in range(count):
            slopes[i * size + j] = 0.0
        for side in range(2 if reach else 0):
            offset = reach if side else -reach
            copy(own.x, estimate + MEAN, size)
            add_scaled(own.x, offset, column, j)
            own.x[j] += offset
            own.compute_values(plan.row)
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
        error, share = own.errors + j * count, weight * (1.0 / size if j else 2.0)
        for i in range(count):
            add_scaled(noise + i * count, share * error[i], error, count)


def unscent_motion(own: FunctionPlan, estimate: Floats) -> int:
    plan, size = own.filter, own.count
    copy(own.noise, own.given_noise, size * size)
    if unknowns_of(plan, estimate, 0)[0]:
        _extend_motion(own, estimate)
    else:
        _fit_line(own, estimate, plan.moved, plan.F, own.noise, 1.0 / plan.noise_scale[0])
    factorise(plan.noise_factor, own.noise, size)
    return 0


def unscent_sensors(own: FunctionPlan, estimate: Floats) -> int:
    plan = own.filter
    copy(plan.R, own.given_noise, own.count * own.count)
    if unknowns_of(plan, estimate, 0)[0]:
        _extend_sensors(own, estimate)
    else:
        _fit_line(own, estimate, plan.expected, plan.H, plan.R, 1.0)
    return 0
