"""Checks a recursive fit against the kept rows, and starts it afresh from them if need be.

Plain recursive Gauss-Newton keeps each row as it was first linearised. Rows from a time when the
parameters were far off would bias the fit for good, while its standard errors shrank.
"""

import numpy as np

from streamest.kernels.least_squares.drift import is_waning, window_row
from streamest.kernels.least_squares.factor import project, rotate
from streamest.kernels.least_squares.nonlinear.descent import MOST_STEPS, descend_from
from streamest.kernels.least_squares.nonlinear.plan import (
    NEXT_REVIEW,
    NEXT_SEARCH,
    USUAL_MISFIT,
    CurvePlan,
    settle,
)
from streamest.kernels.least_squares.nonlinear.sample import (
    is_young,
    recall,
    rows_in_fit,
    sample_size,
)
from streamest.kernels.least_squares.plan import (
    COUNT,
    DOWNDATES,
    FACTOR,
    HELD,
    NOISE_MASS,
    RESIDUALS,
    RESIDUALS_SQUARED,
    TRACKED,
)
from streamest.kernels.least_squares.step import count_residual
from streamest.kernels.runtime.compiler import inline
from streamest.kernels.runtime.memory import Floats
from streamest.kernels.runtime.simd import add_scaled, copy, dot, fill, finite

# The bias that old linearisations may cause, in squared standard errors.
_MOST_BIAS = 1.0
# By how many variances another point must fit the sample better, to be another minimum.
_SIGNIFICANT = 25.0
# A misfit this many deviations above the usual one prompts a search. The usual one creeps after it.
_ALARM, _CREEP = 6.0, 1.1


@inline
def _audit(plan: CurvePlan, state: Floats) -> tuple[float, float, float]:
    """The sample's misfit and weight, and the fit's squared bias in units of its covariance/σ².

    The bias follows from how far each stored linearisation now is from the formula. That is
    free of noise, so a small sample shows it well.
    """
    terms, estimate = plan.terms, state + plan.estimate_at
    moved, pull = plan.travelled, plan.gradient
    copy(plan.parameters, estimate, terms)
    copy(moved, estimate, terms)
    add_scaled(moved, -1.0, estimate + terms, terms)
    fill(pull, 0.0, terms)
    cost, mass, rounding = 0.0, 0.0, 0.0
    for slot in range(sample_size(plan, state)):
        share, old = recall(plan, state, slot), window_row(plan, state, slot)
        if share != share:
            return np.inf, 1.0, np.inf
        residual, value = plan.design[terms], plan.row[plan.offset_at]
        error = old[terms] - dot(old, moved, terms) - residual
        add_scaled(pull, share * old[plan.size] * error, old, terms)
        cost, mass = cost + share * plan.weight * residual * residual, mass + share
        rounding += share * plan.weight * 1e-26 * value * value
    scale = rows_in_fit(plan, state) / sample_size(plan, state)
    bias = scale * scale * project(plan, state + FACTOR, pull, 1.0)
    return max(cost, rounding), mass, bias if bias > scale * rounding else 0.0


@inline
def _restart(plan: CurvePlan, state: Floats) -> None:
    """Make the fit that of the kept rows alone, linearised at `plan.best`."""
    terms, size, factor, second = plan.terms, plan.size, state + FACTOR, state + plan.second_at
    copy(plan.parameters, plan.best, terms)
    settle(plan, state, plan.best)
    fill(factor, 0.0, plan.factor_width)
    fill(second, 0.0, plan.factor_width if plan.second_at else 0)
    fill(state + plan.window_at, 0.0, 2 * size)
    state[RESIDUALS] = state[RESIDUALS_SQUARED] = state[NOISE_MASS] = 0.0
    state[TRACKED] = state[DOWNDATES] = state[plan.sums_at + 1] = 0.0
    # A kept row no longer stands for others in the factor.
    thinning = sample_size(plan, state) / rows_in_fit(plan, state)
    for slot in range(sample_size(plan, state)):
        share, design = recall(plan, state, slot), window_row(plan, state, slot)
        copy(design, plan.design, size)
        design[size] = plan.weight * thinning
        state[NOISE_MASS] += share
        if rotate(plan, factor, design, share * plan.weight) < np.inf:
            count_residual(state, share)
        if plan.second_at:
            rotate(plan, second, design, share * share * plan.weight)


@inline
def _refit(plan: CurvePlan, state: Floats, searches: bool) -> float:
    """Put the sample's best fit into `plan.best`, and return its misfit."""
    copy(plan.best, plan.start, plan.terms)
    plan.least = np.inf
    for point in state + plan.estimate_at, plan.start:
        descend_from(plan, state, point, MOST_STEPS)
    if searches:
        plan.search(state)
    return plan.least


@inline
def _next_count(plan: CurvePlan, count: float, later: float) -> float:
    """The last row before the sample thins out is never passed over."""
    return min(later, float(plan.buffer)) if count < plan.buffer else later


def review(plan: CurvePlan, state: Floats) -> int:
    """Run at counts that grow by a quarter, so that its cost per row is small."""
    schedule, count = state + plan.schedule_at, state[COUNT]
    schedule[NEXT_REVIEW] = _next_count(plan, count, count + rows_in_fit(plan, state) // 4.0)
    copy(plan.saved, plan.row, plan.registers)
    cost, mass, bias = _audit(plan, state)
    young = is_young(plan, state)
    usual, variance = schedule[USUAL_MISFIT], cost / mass
    alarmed = not young and variance > usual * (1.0 + _ALARM * np.sqrt(2.0 / mass))
    due = count >= max(schedule[NEXT_SEARCH], 2.0 * plan.terms)
    stale = not bias < _MOST_BIAS * variance
    # As an input sticks, the sample soon knows less than the fit, and must not replace it.
    varied = not (plan.guard_at and is_waning(plan, state))
    if young or alarmed or (varied and (stale or due)):
        least = _refit(plan, state, due or alarmed)
        elsewhere = cost - least > (_SIGNIFICANT + 2.0 * plan.terms) * least / mass
        if finite(least) and (young or elsewhere or (varied and stale)):
            _restart(plan, state)
            variance = least / mass
            if plan.guard_at and (young or elsewhere):
                fill(state + plan.guard_at, 0.0, 4 * plan.terms)
                state[HELD] = 0.0
        if due:
            schedule[NEXT_SEARCH] = _next_count(plan, count, (1.25 if young else 2.0) * count)
    schedule[USUAL_MISFIT] = variance if young or not usual else min(variance, _CREEP * usual)
    copy(plan.row, plan.saved, plan.registers)
    return 0
