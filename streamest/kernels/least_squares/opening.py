"""Finds wild targets among the first rows of a fit, which no earlier rows could judge.

The first rows, and those after a break, are kept. As their number doubles they go through
Rosner's (1983) generalised ESD test: the worst row is left out, again and again, so that wild
rows cannot mask each other. If the verdicts change, the fit is made again from the good rows.
"""

import numpy as np

from streamest.kernels.least_squares.factor import project, rotate, rss_of
from streamest.kernels.least_squares.plan import AGE, CORRELATION, COUNT, FACTOR, RESIDUALS, FitPlan
from streamest.kernels.least_squares.step import absorb, begin, noise_so_far
from streamest.kernels.least_squares.uncertainty import tabled
from streamest.kernels.rows import HEADER
from streamest.kernels.runtime.compiler import inline, kernel
from streamest.kernels.runtime.memory import Floats, Ints
from streamest.kernels.runtime.plans import Plan
from streamest.kernels.runtime.simd import copy, fill

# The single values at `opening_at`. A ring of the latest rows follows them.
(
    KEPT,  # rows ever put into the ring
    LENGTH,  # rows since the start or the last break
    NEXT_REVIEW,  # as such a length
    AFTER_BREAK,
    WAITED,  # time since the last row in the ring,
    SKIPPED,  # and rows without a reading
    RING,
) = range(7)
# What follows the raw design row in the ring.
WEIGHT, TARGET, SPAN, GAP, LEARNED, EXTRAS = range(6)

_MOST_FRUITLESS = 12


class OpeningPlan(Plan):
    fit: FitPlan
    opening_at: int
    capacity: int
    limits: Floats
    least_variance: float  # of an error, for the rounding of the target
    trial: Floats  # scratch: a state
    left_out: Ints  # scratch: for each row, 0 or its place among those left out

    def __init__(self, fit: FitPlan, opening_at: int, capacity: int, limits: np.ndarray) -> None:
        super().__init__(fit=fit, opening_at=opening_at, capacity=capacity, limits=limits)
        self.scratch(trial=fit.fit_width, left_out=capacity)


@inline
def least_surprise(plan: OpeningPlan) -> float:
    """No smaller squared error is wild."""
    return 9.0 * plan.least_variance


@inline
def _row(plan: OpeningPlan, state: Floats, age: int) -> Floats:
    """The row that was kept `age` rows before the last."""
    place = (int(state[plan.opening_at + KEPT]) - 1 - age) % plan.capacity
    return state + (plan.opening_at + RING + place * (plan.fit.size + EXTRAS))


@inline
def keep(plan: OpeningPlan, state: Floats, raw: Floats, weight: float, learned: bool) -> None:
    fit, own = plan.fit, state + plan.opening_at
    own[KEPT] += 1.0
    own[LENGTH] += 1.0
    row = _row(plan, state, 0)
    copy(row, raw, fit.size)
    extras = row + fit.size
    extras[WEIGHT], extras[TARGET], extras[LEARNED] = weight, fit.row[fit.targets_at], learned
    extras[SPAN], extras[GAP] = own[WAITED], own[SKIPPED]
    own[WAITED] = own[SKIPPED] = 0.0


@inline
def is_due(plan: OpeningPlan, state: Floats) -> bool:
    own = state + plan.opening_at
    return own[NEXT_REVIEW] <= own[LENGTH] <= plan.capacity


@kernel
def _load(plan: OpeningPlan, state: Floats, age: int) -> float:
    """Put a kept row into the design row, about the fit's origins. Returns its weight."""
    row = _row(plan, state, age)
    copy(plan.fit.design, row, plan.fit.size)
    plan.fit.centre(state)
    return row[plan.fit.size + WEIGHT]


@inline
def _fit_the_rest(plan: OpeningPlan, state: Floats, count: int) -> None:
    fit, trial = plan.fit, plan.trial
    fill(trial, 0.0, FACTOR + fit.factor_width)
    fit.prior(trial)
    for age in range(count):
        if not plan.left_out[age]:
            weight = _load(plan, state, age)
            trial[RESIDUALS] += rotate(fit, trial + FACTOR, fit.design, weight) < np.inf


@inline
def _worst(plan: OpeningPlan, state: Floats, count: int) -> int:
    """The row whose removal lowers the residual sum of squares most, by we² / (1 − h), or -1."""
    fit, worst, most = plan.fit, -1, 0.0
    for age in range(count):
        if not plan.left_out[age]:
            weight = _load(plan, state, age)
            free = 1.0 - weight * project(fit, plan.trial + FACTOR, fit.design, 1.0 / weight)
            square = ((fit.design[fit.terms] - fit.fitted[0]) / free) ** 2  # as if left out
            fall = weight * square * free
            if free > 1e-9 and fall > most and square > least_surprise(plan):
                worst, most = age, fall
    return worst


@inline
def _count_wild(plan: OpeningPlan, state: Floats, count: int) -> int:
    """Number the worst rows in `plan.left_out`, and return how many of those are wild."""
    fit, trial, wild, removed, rss = plan.fit, plan.trial, 0, 0, 0.0
    for age in range(count):
        plan.left_out[age] = 0
    while True:
        _fit_the_rest(plan, state, count)
        before, rss, dof = rss, rss_of(fit, trial + FACTOR)[0], trial[RESIDUALS]
        noise, limit = (
            noise_so_far(fit, trial, 0),
            tabled(plan.limits, np.inf if fit.sigma else dof),
        )
        if fit.noise_at:  # a given σ is then only a guess
            noise, limit = max(noise, rss / dof), tabled(plan.limits, dof)
        if removed and before - rss > limit * noise:
            wild = removed
        if dof < removed + 2 or removed - wild > min(dof / 2.0, _MOST_FRUITLESS):
            return wild
        worst = _worst(plan, state, count)
        if worst < 0:
            return wild
        removed += 1
        plan.left_out[worst] = removed


@inline
def _learn_again(plan: OpeningPlan, state: Floats, count: int) -> None:
    fit = plan.fit
    fill(state + HEADER, 0.0, fit.fit_width - HEADER)
    begin(fit, state)
    for age in range(count - 1, -1, -1):
        row = _row(plan, state, age)
        extras = row + fit.size
        state[AGE] += extras[SPAN] if state[COUNT] else 0.0
        state[CORRELATION] *= fit.ar ** int(extras[GAP] + (not extras[LEARNED]))
        if extras[LEARNED]:
            copy(fit.design, row, fit.size)
            fit.weight, fit.variance = extras[WEIGHT], 1.0 / extras[WEIGHT]
            fit.follow(state)
            fit.centre(state)
            state[fit.sums_at] += extras[TARGET]
            absorb(fit, state, True)


def review(plan: OpeningPlan, state: Floats) -> int:
    """Judge the kept rows together. Returns whether the fit has been made again."""
    fit, own = plan.fit, state + plan.opening_at
    count = spare = int(own[LENGTH])
    for i in range(fit.terms):
        spare -= 0.0 < state[FACTOR + i] < np.inf
    own[NEXT_REVIEW] = min(count + max(spare, 1), plan.capacity)
    if spare < 2:
        return False
    wild, changed = _count_wild(plan, state, count), False
    for age in range(count):
        extras = _row(plan, state, age) + fit.size
        good = not 0 < plan.left_out[age] <= wild
        # After a break, a good row that was missed is not worth the loss of the prior.
        changed |= extras[LEARNED] > good or (extras[LEARNED] < good and not own[AFTER_BREAK])
        extras[LEARNED] = good
    if changed:
        _learn_again(plan, state, count)
    return changed
