"""Begins a track: from the prior, from nothing, or from the coefficients of the last one."""

from streamest.kernels.kalman import diffuse
from streamest.kernels.kalman.factor import factorise, transform
from streamest.kernels.kalman.plan import (
    AFRESH,
    ESTIMATE,
    LOST,
    MEAN,
    PRODUCT,
    SPAN,
    KalmanPlan,
    factor_of,
    triangle,
    unknowns_of,
)
from streamest.kernels.rows import FIRST, RESTARTS
from streamest.kernels.runtime.compiler import inline, kernel
from streamest.kernels.runtime.memory import Floats, Routine
from streamest.kernels.runtime.plans import Plan
from streamest.kernels.runtime.simd import copy, fill


class StartPlan(Plan):
    filter: KalmanPlan
    has_prior: bool
    needs_prior: bool  # the readings alone do not determine the state
    x0: Floats
    P0: Floats  # a square for each block
    learned_at: int  # from here on, a track holds what outlasts it
    keep_coefficients: Routine[Floats]


class CoefficientPlan(Plan):
    filter: KalmanPlan
    kept: Floats  # a square for each block, with 1 on the diagonal for each state to keep
    no_noise: Floats


class StationaryPlan(Plan):
    filter: KalmanPlan
    variances: Floats  # for each state, or NaN if it has no stationary law


def start_stationary(own: StationaryPlan, estimate: Floats, block: int) -> int:
    """Such a state must be one of the unknowns by itself, with no variance."""
    plan, size = own.filter, own.filter.size
    unknowns = unknowns_of(plan, estimate, block)
    for i in range(size):
        variance = own.variances[block * size + i]
        if variance == variance:
            factor_of(plan, estimate, block)[triangle(i) + i] = variance * plan.noise_scale[block]
            diffuse.drop_state(unknowns, i, size)
    return 0


@inline
def forget_block(plan: KalmanPlan, estimate: Floats, block: int) -> None:
    """Make the states of a block unknown."""
    factor = factor_of(plan, estimate, block)
    fill(estimate + (MEAN + block * plan.size), 0.0, plan.size)
    fill(factor, 0.0, plan.size * (plan.size + 1) // 2)
    diffuse.set_all_unknown(unknowns_of(plan, estimate, block), plan.size)
    plan.start_stationary(estimate, block)


@kernel
def forget(plan: KalmanPlan, estimate: Floats) -> None:
    for block in range(plan.blocks):
        forget_block(plan, estimate, block)


def keep_coefficients(own: CoefficientPlan, estimate: Floats) -> int:
    """Make every other state unknown."""
    plan, size = own.filter, own.filter.size
    for block in range(plan.blocks):
        kept, unknowns = own.kept + block * size * size, unknowns_of(plan, estimate, block)
        transform(factor_of(plan, estimate, block), kept, own.no_noise, 1.0, size, plan.work)
        diffuse.move(unknowns, kept, size, plan.work, False)
        for i in range(size):
            if not kept[i * (size + 1)] and unknowns[0] < size:
                estimate[MEAN + block * size + i] = 0.0
                direction = unknowns + (1 + int(unknowns[0]) * size)
                fill(direction, 0.0, size)
                direction[i] = 1.0
                unknowns[0] += 1.0
        plan.start_stationary(estimate, block)
    return 0


def begin(own: StartPlan, state: Floats, how: int) -> int:
    """The likelihood so far, and the learned noise, are kept. Returns whether it used the prior."""
    plan, size = own.filter, own.filter.size
    keeps = how == RESTARTS and bool(own.keep_coefficients)
    # The prior told where the track began, which is no guide to where a lost one is now.
    wants_prior = how in (FIRST, RESTARTS) or (how == LOST and own.needs_prior)
    from_prior = own.has_prior and wants_prior and not keeps
    for k in range(plan.estimates):
        estimate = state + (ESTIMATE + k * plan.estimate_width)
        estimate[PRODUCT] = estimate[PRODUCT] or 1.0
        if keeps:
            own.keep_coefficients(estimate)
        else:
            forget(plan, estimate)
        if from_prior:
            copy(estimate + MEAN, own.x0, plan.states)
            for block in range(plan.blocks):
                factorise(factor_of(plan, estimate, block), own.P0 + block * size * size, size)
                unknowns_of(plan, estimate, block)[0] = 0.0
                plan.adopt_prior(estimate, block)
    end = ESTIMATE + plan.estimates * plan.estimate_width
    fill(state + end, 0.0, own.learned_at - end)
    state[SPAN] = AFRESH
    return from_prior
