"""The two halves of the filter, for every model: predict, then update."""

import functools
import math
from collections.abc import Callable

import numpy as np

from streamest.kernels.kalman import diffuse
from streamest.kernels.kalman.factor import (
    factorise,
    observe,
    observe_exactly,
    transform,
    transform_scratch,
    whiten,
)
from streamest.kernels.kalman.plan import (
    DEVIANCE,
    MEAN,
    PRODUCT,
    KalmanPlan,
    factor_of,
    triangle,
    unknowns_of,
)
from streamest.kernels.runtime.compiler import inline, kernel
from streamest.kernels.runtime.memory import Floats, call, stack
from streamest.kernels.runtime.simd import add_scaled, copy, dot, fill, finite, unless_rounding

Routine = Callable[[KalmanPlan, Floats], int]

# Blocks up to this size get code of their own, with loops unrolled and scratch on the stack.
LARGEST_UNROLLED = 16
_LOG_TWO_PI = math.log(2 * math.pi)


@inline
def move_mean(plan: KalmanPlan, estimate: Floats, block: int, size: int, moved: Floats) -> None:
    """Fill `moved` with the predicted mean of a block, and F with its slope."""
    if plan.linearise_motion:
        call(plan.linearise_motion, plan, estimate)
        copy(moved, plan.moved, size)
        return
    first = block * size
    F, c, mean = plan.F + first * size, plan.c + first, estimate + (MEAN + first)
    for i in range(size):
        moved[i] = c[i] + dot(F + i * size, mean, size)


@functools.cache
def predictor(unrolled: int) -> Routine:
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
                transform(factor_of(plan, estimate, block), F, noise, size, work)
                if unknowns_of(plan, estimate, block)[0]:
                    plan.block = block
                    call(plan.move_unknowns, plan, estimate)
        return 0

    return predict


def move_unknowns(plan: KalmanPlan, estimate: Floats) -> int:
    size, block = plan.size, plan.block
    # While nothing at all is known, the likelihood has not begun and the scale is free.
    untouched = unknowns_of(plan, estimate, block)[0] == size
    F = plan.F + block * size * size
    diffuse.move(unknowns_of(plan, estimate, block), F, size, plan.work, untouched)
    return 0


@inline
def is_present(plan: KalmanPlan, reading: int) -> bool:
    return finite(plan.observed[reading]) and finite(plan.R[reading * (plan.readings + 1)])


@inline
def _find_residuals(plan: KalmanPlan, estimate: Floats, size: int) -> None:
    """Fill `expected` and `residuals`, and count the readings to use."""
    if plan.linearise_sensors:
        call(plan.linearise_sensors, plan, estimate)
    used = 0
    for i in range(plan.readings):
        h, block = plan.H + i * size, plan.homes[i]
        if plan.linearise_sensors:
            expected = plan.expected[i]
        else:
            expected = plan.d[i] + dot(h, estimate + (MEAN + block * size), size)
        unknown = unknowns_of(plan, estimate, block)
        determined = not unknown[0] or diffuse.most_seen(unknown, h, size) < 0
        usable = is_present(plan, i) and expected == expected
        plan.expected[i] = expected if determined else np.nan
        plan.residuals[i] = plan.observed[i] - expected if usable else np.nan
        used += usable
    plan.used = used
    if plan.wrap_residuals:
        call(plan.wrap_residuals, plan, estimate)


@kernel
def factorise_present(plan: KalmanPlan, R: Floats, present: Floats) -> bool:
    """Factor the part of R for the readings whose entry in `present` is not NaN."""
    count, masked = plan.readings, plan.work
    for i in range(count):
        for j in range(count):
            both = present[i] == present[i] and present[j] == present[j]
            masked[i * count + j] = R[i * count + j] if both else 0.0
    return factorise(plan.sensor_factor, masked, count)


def decorrelate(plan: KalmanPlan, estimate: Floats) -> int:
    """Turn the readings into ones with independent noise, in `rows` and `innovations`."""
    count = plan.readings
    if not plan.steady:
        factorise_present(plan, plan.R, plan.residuals)
        copy(plan.rows, plan.H, count * plan.size)
        whiten(plan.rows, plan.size, plan.sensor_factor, count)
    copy(plan.innovations, plan.residuals, count)
    whiten(plan.innovations, 1, plan.sensor_factor, count)
    return 0


@inline
def _multiply_likelihood(estimate: Floats, variance: float) -> None:
    product = estimate[PRODUCT] * variance
    if not 1e-150 < product < 1e150:
        estimate[DEVIANCE] += math.log(estimate[PRODUCT]) + math.log(variance)
        product = 1.0
    estimate[PRODUCT] = product


@inline
def _noise_of(plan: KalmanPlan, i: int) -> float:
    return (
        plan.sensor_factor[triangle(i) + i] if plan.decorrelate else plan.R[i * (plan.readings + 1)]
    )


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
    unknown = unknowns_of(plan, estimate, block)
    seen = diffuse.resolve(unknown, factor, h, variance, gain, size, plan.work)
    if not seen:
        return variance
    # The diffuse likelihood of Durbin and Koopman counts such a reading by its reach alone.
    estimate[DEVIANCE] += _LOG_TWO_PI + 2.0 * math.log(abs(seen))
    return np.inf


def observe_rare(plan: KalmanPlan, estimate: Floats) -> int:
    i, size = plan.reading, plan.size
    h, gain = plan.rows + i * size, plan.gains + i * size
    plan.variances[i] = observe_any(plan, estimate, plan.homes[i], h, _noise_of(plan, i), gain)
    return 0


@functools.cache
def updater(unrolled: int) -> Routine:
    """The measurement update, one reading at a time, for blocks of one size or of any."""

    def update(plan: KalmanPlan, estimate: Floats) -> int:
        size = unrolled or plan.size
        _find_residuals(plan, estimate, size)
        residuals = plan.residuals
        if plan.decorrelate:
            call(plan.decorrelate, plan, estimate)
            residuals = plan.innovations
        # The corrections gather apart from the mean, which stays the point of linearisation.
        shift, nis, freedom = plan.moved, 0.0, 0
        for block in range(plan.blocks):
            fill(shift + block * size, 0.0, size)
        for i in range(plan.readings):
            if plan.residuals[i] != plan.residuals[i]:
                continue
            h, gain, block = plan.rows + i * size, plan.gains + i * size, plan.homes[i]
            if not plan.steady:
                noise = _noise_of(plan, i)
                if noise and not unknowns_of(plan, estimate, block)[0]:
                    factor = factor_of(plan, estimate, block)
                    found = stack(unrolled) if unrolled else gain
                    plan.variances[i] = observe(factor, h, noise, found, size)
                    copy(gain, found, size)
                else:
                    plan.reading = i
                    call(plan.observe_rare, plan, estimate)
            innovation = residuals[i] - dot(h, shift + block * size, size)
            add_scaled(shift + block * size, innovation, gain, size)
            plan.innovations[i], variance = innovation, plan.variances[i]
            if 0.0 < variance < np.inf:
                nis += innovation * innovation / variance
                freedom += 1
                _multiply_likelihood(estimate, variance)
            elif variance == 0.0 and unless_rounding(innovation, plan.observed[i]):
                nis, freedom = np.inf, freedom + 1  # a perfect reading contradicts a sure state
        for block in range(plan.blocks):
            add_scaled(estimate + (MEAN + block * size), 1.0, shift + block * size, size)
        estimate[DEVIANCE] += nis + freedom * _LOG_TWO_PI
        plan.freedom = freedom
        plan.nis = plan.gated = nis if freedom else np.nan
        return 0

    return update
