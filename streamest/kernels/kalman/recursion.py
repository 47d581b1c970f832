"""The two halves of the filter: predict, then update, one reading at a time.

Durbin and Koopman, Time Series Analysis by State Space Methods (2012), sections 4.3 and 6.4.
"""

import functools
import math
from collections.abc import Callable

import numpy as np

from streamest.kernels.kalman import diffuse
from streamest.kernels.kalman.factor import observe, observe_exactly, transform, transform_scratch
from streamest.kernels.kalman.plan import (
    DEVIANCE,
    MEAN,
    PRODUCT,
    KalmanPlan,
    factor_of,
    is_used,
    noise_of,
    packed_size,
    triangle,
    unknowns_of,
)
from streamest.kernels.runtime.compiler import inline, kernel
from streamest.kernels.runtime.memory import Floats
from streamest.kernels.runtime.simd import (
    add_scaled,
    copy,
    dot,
    fill,
    finite,
    stack,
    unless_rounding,
)

# Blocks up to this size get code of their own, with loops unrolled and scratch on the stack.
_LARGEST_UNROLLED = 16
LOG_TWO_PI = math.log(2 * math.pi)


def unrolled_size(plan: KalmanPlan) -> int:
    """The size to compile for, or 0 for the code that takes any."""
    return plan.size if plan.size <= _LARGEST_UNROLLED and not plan.plain else 0


def add_recursion(plan: KalmanPlan) -> None:
    count = plan.readings
    plan.scratch(expected=count, residuals=count, innovations=count, variances=count)
    plan.scratch(surprises=count)
    plan.scratch(gains=count * plan.size, moved=plan.states, correction=plan.states)
    plan.scratch(noise_factor=plan.blocks * packed_size(plan.size))
    plan.scratch(work=transform_scratch(plan.size))
    if plan.plain:
        return
    plan.set(predict=predictor(unrolled_size(plan)), update=updater(unrolled_size(plan)))
    plan.set(move_unknowns=move_unknowns, observe_rare=observe_rare)


@inline
def move_mean(plan: KalmanPlan, estimate: Floats, block: int, size: int, moved: Floats) -> None:
    """Fill `moved` with the predicted mean of a block, and F with its slope."""
    if plan.linearise_motion:
        plan.linearise_motion(estimate)
        copy(moved, plan.moved, size)
        return
    first = block * size
    F, c, mean = plan.F + first * size, plan.c + first, estimate + (MEAN + first)
    for i in range(size):
        moved[i] = c[i] + dot(F + i * size, mean, size)


@functools.cache
def predictor(unrolled: int) -> Callable[[KalmanPlan, Floats], int]:
    """The time update for blocks of one size, or of any size if that is 0."""
    scratch = transform_scratch(unrolled)

    def predict(plan: KalmanPlan, estimate: Floats) -> int:
        size = unrolled or plan.size
        if plan.static:
            add_scaled(estimate + MEAN, 1.0, plan.c, plan.states)
            return 0
        moved, work = (stack(unrolled), stack(scratch)) if unrolled else (plan.moved, plan.work)
        for block in range(plan.blocks):
            move_mean(plan, estimate, block, size, moved)
            copy(estimate + (MEAN + block * size), moved, size)
            if not plan.steady:
                F, noise = plan.F + block * size * size, plan.noise_factor + block * triangle(size)
                factor = factor_of(plan, estimate, block)
                transform(factor, F, noise, plan.noise_scale[block], size, work)
                if unknowns_of(plan, estimate, block)[0]:
                    plan.move_unknowns(estimate, block)
        return 0

    return predict


def move_unknowns(plan: KalmanPlan, estimate: Floats, block: int) -> int:
    size, unknowns = plan.size, unknowns_of(plan, estimate, block)
    # While nothing at all is known, the likelihood has not begun and the scale is free.
    diffuse.move(unknowns, plan.F + block * size * size, size, plan.work, unknowns[0] == size)
    return 0


@inline
def is_present(plan: KalmanPlan, reading: int) -> bool:
    value = plan.observed[reading]
    return finite(value * value) and finite(noise_of(plan, reading))


@inline
def set_residual(plan: KalmanPlan, reading: int, expected: float, determined: bool) -> bool:
    """Fill in a reading's forecast and residual. Returns whether it can be used."""
    value, usable = plan.observed[reading], is_present(plan, reading) and expected == expected
    plan.expected[reading] = expected if determined else np.nan
    plan.residuals[reading] = value - expected if usable else np.nan
    if not usable:
        plan.overflowed += finite(value) and not finite(value * value)
    return usable


@inline
def _find_residuals(plan: KalmanPlan, estimate: Floats, size: int) -> None:
    plan.linearise_sensors(estimate)
    used = plan.overflowed = 0
    for i in range(plan.readings):
        h, block = plan.H + i * size, plan.block_of_reading[i]
        if plan.linearise_sensors:
            expected = plan.expected[i]
        else:
            expected = plan.d[i] + dot(h, estimate + (MEAN + block * size), size)
        unknowns = unknowns_of(plan, estimate, block)
        determined = not unknowns[0] or diffuse.most_seen(unknowns, h, size) < 0
        used += set_residual(plan, i, expected, determined)
    plan.used = used
    plan.wrap_residuals(estimate)


@inline
def multiply_likelihood(estimate: Floats, variance: float) -> None:
    product = estimate[PRODUCT] * variance
    if not 1e-150 < product < 1e150:
        estimate[DEVIANCE] += math.log(estimate[PRODUCT]) + math.log(variance)
        product = 1.0
    estimate[PRODUCT] = product


@inline
def independent_noise(plan: KalmanPlan, i: int) -> float:
    return plan.noise[i] if plan.decorrelate else noise_of(plan, i)


@kernel
def observe_any(
    plan: KalmanPlan, estimate: Floats, block: int, h: Floats, noise: float, gain: Floats
) -> float:
    """A scalar update that copes with zero noise and with unknowns. Returns its variance."""
    factor, size = factor_of(plan, estimate, block), plan.size
    if noise:
        variance = observe(factor, h, noise, gain, size)
    else:
        variance = observe_exactly(factor, h, gain, size)
    unknowns = unknowns_of(plan, estimate, block)
    seen = diffuse.resolve(unknowns, factor, h, variance, gain, size, plan.work)
    if not seen:
        return variance
    # The diffuse likelihood (section 7.2.2) counts such a reading by its reach alone.
    estimate[DEVIANCE] += LOG_TWO_PI + 2.0 * math.log(abs(seen))
    return np.inf


def observe_rare(plan: KalmanPlan, estimate: Floats, i: int) -> int:
    h, gain, noise = (
        plan.rows + i * plan.size,
        plan.gains + i * plan.size,
        independent_noise(plan, i),
    )
    plan.variances[i] = observe_any(plan, estimate, plan.block_of_reading[i], h, noise, gain)
    return 0


@functools.cache
def updater(unrolled: int) -> Callable[[KalmanPlan, Floats], int]:
    """The measurement update for blocks of one size, or of any size if that is 0."""

    def update(plan: KalmanPlan, estimate: Floats) -> int:
        size = unrolled or plan.size
        _find_residuals(plan, estimate, size)
        if not plan.steady:
            plan.foresee(estimate)
        residuals = plan.residuals
        if plan.decorrelate:
            plan.decorrelate(estimate)
            residuals = plan.innovations
        # The corrections gather apart from the mean, which stays the point of linearisation.
        correction, nis, dof = plan.correction, 0.0, 0
        for block in range(plan.blocks):
            fill(correction + block * size, 0.0, size)
        for i in range(plan.readings):
            if not is_used(plan, i):
                continue
            h, gain, block = plan.rows + i * size, plan.gains + i * size, plan.block_of_reading[i]
            if not plan.steady:
                noise = independent_noise(plan, i)
                if noise and not unknowns_of(plan, estimate, block)[0]:
                    factor = factor_of(plan, estimate, block)
                    found = stack(unrolled) if unrolled else gain
                    plan.variances[i] = observe(factor, h, noise, found, size)
                    copy(gain, found, size)
                else:
                    plan.observe_rare(estimate, i)
            innovation = residuals[i] - dot(h, correction + block * size, size)
            add_scaled(correction + block * size, innovation, gain, size)
            plan.innovations[i], variance = innovation, plan.variances[i]
            if 0.0 < variance < np.inf:
                nis += innovation * innovation / variance
                dof += 1
                multiply_likelihood(estimate, variance)
            elif variance == 0.0 and unless_rounding(innovation, plan.observed[i]):
                nis, dof = np.inf, dof + 1  # a perfect reading contradicts a sure state
        for block in range(plan.blocks):
            add_scaled(estimate + (MEAN + block * size), 1.0, correction + block * size, size)
        estimate[DEVIANCE] += nis + dof * LOG_TWO_PI
        plan.dof = dof
        plan.nis = plan.gated_nis = nis if dof else np.nan
        return 0

    return update
