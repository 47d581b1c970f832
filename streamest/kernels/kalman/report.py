"""What the output says about a state, in the order of the model's output names."""

import functools
import math

import numpy as np

from streamest.kernels.kalman.diffuse import is_unknown
from streamest.kernels.kalman.factor import expand, variance_of
from streamest.kernels.kalman.plan import (
    ESTIMATE,
    MEAN,
    KalmanPlan,
    factor_of,
    kalman_plan_at,
    triangle,
    unknowns_of,
)
from streamest.kernels.kalman.recursion import Routine
from streamest.kernels.rows import (
    COLUMNS,
    COVARIANCE,
    LATE,
    NANOS,
    NO_INPUT,
    PREDICTION,
    STARTED,
    STATE,
    STD,
    TIME,
    elapsed,
)
from streamest.kernels.runtime.compiler import inline, kernel
from streamest.kernels.runtime.memory import Floats, call, floats_at
from streamest.kernels.runtime.simd import copy, fill


@inline
def _describe(plan: KalmanPlan, state: Floats, out: Floats, size: int) -> int:
    """Write the states and, if the detail asks, their standard deviations. Returns how many."""
    estimate, with_std, count = state + ESTIMATE, plan.detail >= STD, plan.states
    for block in range(plan.blocks):
        factor, unknowns = factor_of(plan, estimate, block), unknowns_of(plan, estimate, block)
        means, deviations = out + block * size, out + (count + block * size)
        copy(means, estimate + (MEAN + block * size), size)
        if with_std:
            for i in range(size):
                deviations[i] = math.sqrt(variance_of(factor, i, size))
        if unknowns[0]:
            _blank_unknown(unknowns, size, means, deviations if with_std else means)
    if plan.in_degrees:
        call(plan.in_degrees, state + plan.anchor_at, out)
    return count * (1 + with_std)


@kernel
def _blank_unknown(unknowns: Floats, size: int, means: Floats, deviations: Floats) -> None:
    for i in range(size):
        if is_unknown(unknowns, i, size):
            means[i] = deviations[i] = np.nan


@inline
def _covariances(plan: KalmanPlan, state: Floats, means: Floats, out: Floats, size: int) -> int:
    packed, states, count = plan.work, plan.states, 0
    for block in range(plan.blocks):
        expand(packed, factor_of(plan, state + ESTIMATE, block), size)
        for i in range(size):
            for j in range(i + 1, states - block * size):
                # An unknown state has a NaN mean, which this passes on.
                known = 0.0 * means[block * size + i] * means[block * size + j]
                out[count] = known + (packed[triangle(j) + i] if j < size else 0.0) + 0.0
                count += 1
    return count


@functools.cache
def reporter(unrolled: int) -> Routine:
    """The report for blocks of one size, or of any size if that is 0."""

    def report(plan: KalmanPlan, state: Floats) -> int:
        size, out, applied = unrolled or plan.size, plan.out, plan.status != LATE
        if applied and plan.reported:
            return 0
        out[0] = plan.nis if applied else np.nan
        for i in range(plan.readings):
            out[1 + i] = plan.expected[i] if applied else np.nan
        if plan.in_degrees:
            for k in range(plan.fixes[0]):
                call(plan.in_degrees, plan.origin, out + (1 + plan.fixes[1 + k]))
        means = out = out + (1 + plan.readings)
        if plan.detail >= STATE:
            out = out + _describe(plan, state, out, size)
        if plan.detail >= COVARIANCE:
            out = out + _covariances(plan, state, means, out, size)
        if plan.report_extras and plan.detail >= STATE:
            plan.extras = out
            call(plan.report_extras, plan, state)
        return 0

    return report


@kernel
def _look_ahead(plan: KalmanPlan, state: Floats, steps: int) -> int:
    """Step a copy of `state`, as the plan's own, to the row in the registers without readings."""
    copy(plan.state, state, plan.core_width)
    fill(plan.readings_in_row, np.nan, plan.readings)
    if state[STARTED] and elapsed(state, plan.row) < 0.0:
        plan.row[TIME], plan.row[NANOS] = state[TIME], state[NANOS]
    for _ in range(steps):
        plan.status = call(plan.step, plan, plan.state)
    return plan.status


def peek(plan_address: int, steps: int) -> int:
    """Forecast the state of one plan with its `ahead` plan, and report there."""
    plan: KalmanPlan = kalman_plan_at(plan_address)
    ahead: KalmanPlan = kalman_plan_at(plan.ahead)
    status = _look_ahead(ahead, plan.state, steps)
    if status < NO_INPUT:
        call(ahead.report, ahead, ahead.state)
    return status


def report_on(plan_address: int, state_address: int, detail: int) -> int:
    """Report on any state, at a detail other than the plan's own."""
    plan: KalmanPlan = kalman_plan_at(plan_address)
    plan.detail = detail
    call(plan.report, plan, floats_at(state_address))
    plan.detail = PREDICTION
    return 0


def report_extras(plan: KalmanPlan, state: Floats) -> int:
    """The columns of the optional features."""
    out, applied = plan.extras, plan.status != LATE
    described = plan.states * (1 + (plan.detail >= STD))
    for k in range(plan.estimates - 1):
        out[k] = math.exp(state[plan.weights_at + k])
    out = out + (plan.estimates - 1)
    if plan.scales_at:
        for i in range(plan.readings):
            out[i] = math.sqrt(state[plan.scales_at + i] or 1.0)
        out = out + plan.readings
    if plan.horizon:
        ahead: KalmanPlan = kalman_plan_at(plan.ahead)
        copy(ahead.row, plan.row, COLUMNS + plan.columns)
        ahead.row[TIME] += plan.horizon if plan.timed else 0.0
        fill(out, np.nan, described)
        if applied and _look_ahead(ahead, state, 1 if plan.timed else int(plan.horizon)) < NO_INPUT:
            _describe(plan, ahead.state, out, plan.size)
        out = out + described
    if plan.lag:
        fill(out, np.nan, 1 + described)
        if applied and not plan.rewound and call(plan.smooth_lagged, plan, state):
            out[0] = elapsed(plan.carried, state) if plan.timed else plan.lag
            _describe(plan, plan.carried, out + 1, plan.size)
    return 0
