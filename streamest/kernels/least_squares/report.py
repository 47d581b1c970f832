"""Describes a fit, in the order of the output's columns."""

import numpy as np

from streamest.kernels.least_squares.covariance import noise_covariance, triangle_row
from streamest.kernels.least_squares.factor import energy_of, mark_determined, row_of, rss_of, solve
from streamest.kernels.least_squares.plan import (
    BLOCKS,
    HELD,
    RESIDUALS,
    RESIDUALS_SQUARED,
    STATISTICS,
    TRACKED,
    FitPlan,
)
from streamest.kernels.least_squares.step import given_sigma
from streamest.kernels.rows import COVARIANCE, STATE, STD
from streamest.kernels.runtime.compiler import inline
from streamest.kernels.runtime.memory import Floats, call
from streamest.kernels.runtime.simd import copy, fill

_PER_TARGET = len(STATISTICS)


@inline
def solution(plan: FitPlan, state: Floats, out: Floats) -> None:
    """The coefficients of each target, with those that the guard holds."""
    if state[HELD]:
        copy(out, state + plan.guard_at, plan.targets * plan.terms)
    else:
        solve(plan, state + BLOCKS, out)


@inline
def _uncertainty(plan: FitPlan, state: Floats, marks: Floats, stds: Floats) -> None:
    terms, targets = plan.terms, plan.targets
    pairs, block = stds + targets * terms, state + plan.tracked_at
    if plan.centre:
        call(plan.raw_covariance, plan, state)
        block = plan.triangle
    for a in range(targets):
        noise = noise_covariance(plan, state, a, a)
        for i in range(terms):
            row = triangle_row(plan, block, i)
            stds[a * terms + i] = np.sqrt(noise * max(row[i], 0.0)) * marks[i]
            if plan.detail < COVARIANCE:
                continue
            scale = noise * marks[i]
            for j in range(terms - 1 - i):
                pairs[j] = scale * row[i + 1 + j] * marks[i + 1 + j]
            pairs = pairs + (terms - 1 - i)
            for b in range(a + 1, targets):
                scale = noise_covariance(plan, state, a, b) * marks[i]
                for j in range(terms):
                    pairs[j] = scale * triangle_row(plan, block, min(i, j))[max(i, j)] * marks[j]
                pairs = pairs + terms


def report(plan: FitPlan, state: Floats) -> int:
    """Write NIS and the forecasts, then as much of the fit as `plan.detail` asks for."""
    terms, targets, marks = plan.terms, plan.targets, plan.spare
    plan.out[0] = plan.nis
    for target in range(targets):
        plan.out[1 + target] = plan.predicted[target]
    if plan.detail < STATE:
        return 0
    out, count = plan.out + (1 + targets), targets * terms
    determined = mark_determined(plan, state + BLOCKS, marks)
    if plan.estimate_at:
        copy(out, state + plan.estimate_at, count)
    else:
        solution(plan, state, out)
    if plan.centre:
        call(plan.raw_coefficients, plan, state)
    for target in range(targets):
        for i in range(terms):
            out[target * terms + i] *= marks[i]
    if plan.detail < STD:
        return 0
    if (determined or plan.centre) and (state[RESIDUALS] or given_sigma(plan, state)):
        if not state[TRACKED]:
            call(plan.refresh, plan, state)
        _uncertainty(plan, state, marks, out + count)
    else:
        fill(out + count, np.nan, plan.outputs - 1 - targets - count)
    if plan.statistics:
        call(plan.statistics, plan, state)
    return 0


def statistics(plan: FitPlan, state: Floats) -> int:
    """Fill the end of a report with each target's STATISTICS and the degrees of freedom."""
    targets, factor = plan.targets, state + BLOCKS
    out = plan.out + (plan.outputs - _PER_TARGET * targets - 1)
    for target in range(targets):
        sigma = np.sqrt(noise_covariance(plan, state, target, target))
        rss = rss_of(plan, factor)[target * (targets + 1)]
        out[0], out[1] = plan.predicted_std[target], plan.residuals[target]
        out[2] = state[plan.sums_at + targets + target] / sigma if sigma else np.nan
        out[3], out[4] = sigma, rss
        out[5] = np.nan if plan.estimate_at else _r2(plan, factor, plan.terms + target, rss)
        out = out + _PER_TARGET
    out[0] = np.inf if given_sigma(plan, state) else _residual_rows(plan, state)
    return 0


@inline
def _r2(plan: FitPlan, factor: Floats, column: int, rss: float) -> float:
    if plan.constrained:  # the parts explained by each term no longer add up
        energy = total = energy_of(plan, factor)[column]
        if plan.intercept:
            total -= factor[0] * row_of(plan, factor, 0)[column] ** 2
        return 1.0 - rss / total if total > 1e-9 * energy else np.nan
    explained = 0.0
    for i in range(plan.intercept, plan.terms):
        explained += factor[i] * row_of(plan, factor, i)[column] ** 2
    return explained / (explained + rss)


@inline
def _residual_rows(plan: FitPlan, state: Floats) -> float:
    """Satterthwaite's count: how many residuals of equal weight would tell as much of σ."""
    if not (plan.second_at and state[RESIDUALS]):
        return state[RESIDUALS]
    return state[RESIDUALS] * state[RESIDUALS] / state[RESIDUALS_SQUARED]
