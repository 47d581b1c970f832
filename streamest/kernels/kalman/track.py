"""One row of one key: its checks, its filter step, and the fixed point that spares work."""

import numpy as np

from streamest.kernels.kalman.factor import unchanged
from streamest.kernels.kalman.plan import (
    ESTIMATE,
    FROM_NOTHING,
    LOST,
    MEAN,
    SPAN,
    KalmanPlan,
    count_unknowns,
    factor_of,
    is_used,
    triangle,
)
from streamest.kernels.kalman.recursion import is_present
from streamest.kernels.rows import (
    COLUMNS,
    CONTINUES,
    LATE,
    MISSING,
    NO_INPUT,
    OK,
    OUTLIER,
    RESET,
    RESTARTS,
)
from streamest.kernels.runtime.compiler import inline, kernel
from streamest.kernels.runtime.memory import Floats, Ints, Routine
from streamest.kernels.runtime.plans import Plan
from streamest.kernels.runtime.simd import all_finite, copy, finite


class TrackPlan(Plan):
    filter: KalmanPlan
    required: Ints  # pairs of a register, and the reading that needs it or -1
    required_count: int
    gate: Routine[Floats]  # takes the place of `filter_row`, and gives the status
    learn_noise: Routine[Floats, int]  # from the row just applied, given its status
    learn_coverage: Routine[Floats]
    invariant: bool  # the covariance depends only on dt and on which readings are present
    fixed_motion: bool  # and not even on dt
    steady_dt: float  # NaN unless the last step ended at a fixed point
    fixed_point: Floats  # the factors there
    before: Floats  # scratch: the factors before this step

    def __init__(self, filter: KalmanPlan, required: list[tuple[int, int]]) -> None:
        super().__init__(filter=filter, steady_dt=np.nan, required_count=len(required))
        self.set(required=np.array(required, np.int64))
        self.scratch(fixed_point=filter.unknowns_at, before=filter.unknowns_at)


@inline
def _has_inputs(own: TrackPlan) -> bool:
    row = own.filter.row
    for k in range(own.required_count):
        register, reading = own.required[2 * k], own.required[2 * k + 1]
        if not finite(row[register]) and (reading < 0 or finite(row[COLUMNS + reading])):
            return False
    return True


@inline
def use_noise_of(plan: KalmanPlan, state: Floats) -> int:
    """Compute R for this state's learned noise. Returns a status."""
    plan.use_learned_noise(state)
    return plan.prepare_sensors(plan.row)


@inline
def predict_row(plan: KalmanPlan, state: Floats) -> None:
    plan.locate(state)
    plan.predict(state + ESTIMATE)


@inline
def filter_row(plan: KalmanPlan, state: Floats) -> None:
    predict_row(plan, state)
    plan.update(state + ESTIMATE)


@inline
def _repeats_fixed_point(own: TrackPlan, state: Floats) -> bool:
    """Whether this row would repeat the last one's covariance arithmetic, bit for bit."""
    plan = own.filter
    if plan.span != own.steady_dt and not (own.fixed_motion and own.steady_dt >= 0.0):
        return False
    for i in range(plan.readings):
        if is_present(plan, i) != is_used(plan, i):
            return False
    factors, fixed, differences = factor_of(plan, state + ESTIMATE, 0), own.fixed_point, 0
    for i in range(plan.blocks * triangle(plan.size)):
        differences += factors[i] != fixed[i]
    return differences == 0 and not count_unknowns(plan, state + ESTIMATE)


@inline
def _settle(own: TrackPlan, state: Floats) -> None:
    """If the covariance changed only by rounding, keep the old one and note the fixed point."""
    plan, each = own.filter, triangle(own.filter.size)
    factors = factor_of(plan, state + ESTIMATE, 0)
    for block in range(plan.blocks):
        if not unchanged(factors + block * each, own.before + block * each, plan.size):
            return
    copy(own.fixed_point, own.before, plan.blocks * each)
    copy(factors, own.before, plan.blocks * each)
    own.steady_dt = plan.span


@kernel
def _recover(plan: KalmanPlan, state: Floats) -> int:
    """Start afresh, because the estimate has overflowed or left the domain of a formula."""
    plan.steady = False
    plan.begin(state, LOST)
    filter_row(plan, state)
    if not all_finite(state + (ESTIMATE + MEAN), plan.states):
        plan.begin(state, FROM_NOTHING)
    return RESET


def step(own: TrackPlan, state: Floats) -> int:
    plan, estimate = own.filter, state + ESTIMATE
    if not _has_inputs(own):
        return NO_INPUT
    continues = plan.arrival == CONTINUES
    # A state that was set by hand has no time, and holds for that of its first row.
    if plan.arrival == RESTARTS or plan.span != plan.span:
        plan.span = 0.0
    status = plan.prepare_motion(plan.span) or use_noise_of(plan, state)
    if status != OK:
        own.steady_dt = np.nan
        return status
    plan.steady = continues and own.invariant and _repeats_fixed_point(own, state)
    if continues:
        state[SPAN] = plan.span
    else:
        plan.begin(state, plan.arrival)
    may_settle = own.invariant and not plan.steady and not count_unknowns(plan, estimate)
    if may_settle:
        copy(own.before, factor_of(plan, estimate, 0), plan.blocks * triangle(plan.size))

    if own.gate:
        status = own.gate(state)
    else:
        filter_row(plan, state)
        plan.note_forecast(state, 1.0)
    if not all_finite(estimate + MEAN, plan.states):
        status = _recover(plan, state)
    if not plan.steady:
        own.steady_dt = np.nan
    if may_settle and status == OK:
        _settle(own, state)
    own.learn_noise(state, status)
    own.learn_coverage(state)
    plan.recentre(state)
    if status != OK:
        return status
    return OUTLIER if plan.overflowed else OK if plan.used else MISSING


def step_late(own: TrackPlan, state: Floats) -> int:
    return LATE if _has_inputs(own) else NO_INPUT
