"""One row of one key: its checks, its clock, and starting afresh."""

import numpy as np

from streamest.kernels.kalman.diffuse import set_all_unknown
from streamest.kernels.kalman.factor import factorise, unchanged
from streamest.kernels.kalman.plan import (
    AFRESH,
    ESTIMATE,
    MEAN,
    PRODUCT,
    SPAN,
    KalmanPlan,
    count_unknowns,
    factor_of,
    triangle,
    unknowns_of,
)
from streamest.kernels.kalman.recursion import factorise_present, is_present
from streamest.kernels.rows import (
    BAD_NOISE,
    LATE,
    LATE_RUN,
    MISSING,
    NO_INPUT,
    NOT_FINITE,
    OK,
    RESET,
    STARTED,
    TIME,
    elapsed,
    stamp,
)
from streamest.kernels.runtime.compiler import inline, kernel
from streamest.kernels.runtime.memory import Floats, Ints, call
from streamest.kernels.runtime.simd import all_finite, copy, fill, finite


@inline
def _run_is_finite(plan: KalmanPlan, code: Ints) -> bool:
    call(plan.evaluate, code, plan.row)
    for i in range(code[0]):  # noqa: SIM110 (numba has no generators)
        if not finite(plan.row[code[2 + 4 * i]]):
            return False
    return True


def prepare_motion(plan: KalmanPlan, state: Floats) -> int:
    """Compute c for the row and, unless they are as they were, F, Q and the factor of Q."""
    size, dt = plan.size, 0.0 if plan.fixed_motion else plan.dt[0]
    if plan.control_code[0] and not _run_is_finite(plan, plan.control_code):
        return NOT_FINITE
    if dt == plan.factored_dt:
        return OK
    plan.factored_dt = np.nan
    if not _run_is_finite(plan, plan.motion_code):
        return NOT_FINITE
    for block in range(plan.blocks):
        Q = plan.given_Q + block * size * size
        if not factorise(plan.noise_factor + block * triangle(size), Q, size):
            return BAD_NOISE
    if plan.timed_only:
        plan.factored_dt = dt
    return OK


@inline
def prepare(plan: KalmanPlan, state: Floats, dt: float) -> int:
    plan.dt[0] = dt
    return call(plan.prepare_motion, plan, state)


def prepare_sensors(plan: KalmanPlan, state: Floats) -> int:
    """Compute the parts of H, R and d that vary by row, and check them."""
    count, present = plan.readings, plan.innovations
    if plan.scales_at:
        for i in range(count):
            plan.scales[i] = state[plan.scales_at + i] or 1.0
    call(plan.evaluate, plan.sensor_code, plan.row)
    for i in range(count):
        noise = plan.given_R[i * (count + 1)]
        present[i] = noise if finite(plan.readings_in_row[i]) and finite(noise) else np.nan
        if present[i] < 0.0:
            return BAD_NOISE
        in_use = plan.slopes_vary and present[i] >= 0.0
        if in_use and not (finite(plan.d[i]) and all_finite(plan.H + i * plan.size, plan.size)):
            return NOT_FINITE
    if plan.correlation_varies and not factorise_present(plan, plan.given_R, present):
        return BAD_NOISE
    return OK


@inline
def _has_inputs(plan: KalmanPlan) -> bool:
    for k in range(plan.required[0]):
        register, reading = plan.required[1 + 2 * k], plan.required[2 + 2 * k]
        if not finite(plan.row[register]) and (
            reading < 0 or finite(plan.readings_in_row[reading])
        ):
            return False
    return finite(plan.row[TIME])


@kernel
def forget(plan: KalmanPlan, estimate: Floats) -> None:
    """Make every state unknown."""
    fill(estimate + MEAN, 0.0, plan.unknowns_at - MEAN)
    for block in range(plan.blocks):
        set_all_unknown(unknowns_of(plan, estimate, block), plan.size)


def begin(plan: KalmanPlan, state: Floats) -> int:
    """Start a track, from the prior if `from_prior`. The likelihood so far is kept."""
    size = plan.size
    for k in range(plan.estimates):
        estimate = state + (ESTIMATE + k * plan.estimate_width)
        estimate[PRODUCT] = estimate[PRODUCT] or 1.0
        forget(plan, estimate)
        if plan.from_prior:
            copy(estimate + MEAN, plan.x0, plan.states)
            for block in range(plan.blocks):
                factorise(factor_of(plan, estimate, block), plan.P0 + block * size * size, size)
                unknowns_of(plan, estimate, block)[0] = 0.0
    # What follows the estimates belongs to the track too, except for the learned noise.
    end = ESTIMATE + plan.estimates * plan.estimate_width
    fill(state + end, 0.0, (plan.scales_at or plan.core_width) - end)
    state[SPAN] = AFRESH
    return 0


@inline
def predict_row(plan: KalmanPlan, state: Floats) -> None:
    if plan.locate:
        call(plan.locate, plan, state)
    call(plan.predict, plan, state + ESTIMATE)


@inline
def filter_row(plan: KalmanPlan, state: Floats) -> None:
    predict_row(plan, state)
    call(plan.update, plan, state + ESTIMATE)


@inline
def _repeats_fixed_point(plan: KalmanPlan, state: Floats) -> bool:
    """Whether this row would repeat the last one's covariance arithmetic, bit for bit."""
    if plan.dt[0] != plan.steady_dt and not (plan.fixed_motion and plan.steady_dt >= 0.0):
        return False
    for i in range(plan.readings):
        if is_present(plan, i) != (plan.residuals[i] == plan.residuals[i]):
            return False
    factors, fixed, differences = factor_of(plan, state + ESTIMATE, 0), plan.fixed_point, 0
    for i in range(plan.blocks * triangle(plan.size)):
        differences += factors[i] != fixed[i]
    return differences == 0 and not count_unknowns(plan, state + ESTIMATE)


@inline
def _settle(plan: KalmanPlan, state: Floats) -> None:
    """If the covariance changed only by rounding, keep the old one and note the fixed point."""
    estimate, before = state + ESTIMATE, plan.before + ESTIMATE
    for block in range(plan.blocks):
        if not unchanged(
            factor_of(plan, estimate, block), factor_of(plan, before, block), plan.size
        ):
            return
    if not count_unknowns(plan, before):
        count = plan.blocks * triangle(plan.size)
        copy(plan.fixed_point, factor_of(plan, before, 0), count)
        copy(factor_of(plan, estimate, 0), plan.fixed_point, count)
        plan.steady_dt = plan.dt[0]


@inline
def _adapt(plan: KalmanPlan, state: Floats) -> None:
    """One step of online EM: move each noise variance towards its expected squared error."""
    for i in range(plan.readings):
        variance = plan.variances[i]
        if plan.residuals[i] == plan.residuals[i] and 0.0 < variance < np.inf:
            share = min(1.0, plan.given_R[i * (plan.readings + 1)] / variance)
            # Capped at five standard deviations, so that one wild value teaches little.
            surprise = min(plan.innovations[i] ** 2 / variance, 25.0) - 1.0
            scale = plan.scales[i] * (1.0 + plan.adapt_rate * share * surprise)
            state[plan.scales_at + i] = max(scale, 1e-12)


@kernel
def _recover(plan: KalmanPlan, state: Floats) -> int:
    """Start afresh, because the estimate has overflowed or left the domain of a formula."""
    plan.steady, plan.steady_dt = False, np.nan
    plan.from_prior = plan.has_prior and not plan.self_starting
    call(plan.begin, plan, state)
    filter_row(plan, state)
    if not all_finite(state + (ESTIMATE + MEAN), plan.states):
        plan.from_prior = False
        call(plan.begin, plan, state)
    return RESET


def step(plan: KalmanPlan, state: Floats) -> int:
    if not _has_inputs(plan):
        return NO_INPUT
    started = state[STARTED] != 0.0
    dt = elapsed(state, plan.row) if plan.timed else 1.0
    if started and dt < 0.0 and state[LATE_RUN] < plan.most_late:
        state[LATE_RUN] += 1.0
        return LATE
    continues = started and dt >= 0.0
    status = prepare(plan, state, dt if continues or not plan.timed else 0.0)
    if status == OK and plan.prepare_sensors:
        status = call(plan.prepare_sensors, plan, state)
    if status != OK:
        return status

    plan.steady = continues and plan.invariant and _repeats_fixed_point(plan, state)
    if not plan.steady:
        plan.steady_dt = np.nan
    if not continues:
        status = RESET if started else OK
        plan.from_prior = plan.has_prior
        call(plan.begin, plan, state)
    else:
        state[SPAN] = dt
    if plan.runs_at or (plan.invariant and not plan.steady):
        copy(plan.before, state, plan.core_width)
    filter_row(plan, state)
    if plan.runs_at:
        status = call(plan.gate, plan, state) or status
    if status == OK and plan.invariant and not plan.steady:
        _settle(plan, state)
    if not all_finite(state + (ESTIMATE + MEAN), plan.states):
        status = _recover(plan, state)
    if plan.scales_at and plan.used and status != RESET:
        _adapt(plan, state)
    if plan.recentre:
        call(plan.recentre, plan, state)
    stamp(state, plan.row)
    return MISSING if status == OK and not plan.used else status
