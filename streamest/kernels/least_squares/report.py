"""Describes a fit, in the order of the output's columns."""

import numpy as np

from streamest.kernels.least_squares.covariance import noise_covariance, triangle_row
from streamest.kernels.least_squares.factor import (
    energy_of,
    explained,
    mark_determined,
    row_of,
    rss_of,
    solve,
)
from streamest.kernels.least_squares.plan import (
    FACTOR,
    HELD,
    RESIDUALS,
    RESIDUALS_SQUARED,
    TRACKED,
    FitPlan,
)
from streamest.kernels.least_squares.step import given_sigma
from streamest.kernels.rows import COVARIANCE, STATE, STD
from streamest.kernels.runtime.compiler import inline, kernel
from streamest.kernels.runtime.memory import Floats
from streamest.kernels.runtime.simd import copy, fill


@inline
def estimates_in_report(plan: FitPlan) -> int:
    """How many coefficients, standard errors and covariances a report has."""
    count = plan.targets * plan.terms
    pairs = count * (count - 1) >> 1 if plan.detail >= COVARIANCE else 0
    return min(plan.detail, STD) * count + pairs


@inline
def solution(plan: FitPlan, state: Floats, out: Floats) -> None:
    """The coefficients of each target, with those that the guard holds."""
    if state[HELD]:
        copy(out, state + plan.guard_at, plan.targets * plan.terms)
    else:
        solve(plan, state + FACTOR, out)


@inline
def coefficients(plan: FitPlan, state: Floats, out: Floats) -> None:
    """The same as they are reported: for raw powers, or the parameters of a nonlinear model."""
    if plan.estimate_at:
        copy(out, state + plan.estimate_at, plan.terms)
    else:
        solution(plan, state, out)
    for target in range(plan.targets if plan.to_raw else 0):
        plan.to_raw(state, out + target * plan.terms)


@inline
def _uncertainty(plan: FitPlan, state: Floats, stds: Floats) -> None:
    """The covariance of all coefficients is Σ ⊗ S: that of the noise, and the tracked one."""
    terms, targets, marks = plan.terms, plan.targets, plan.marks
    pairs, block = stds + targets * terms, state + plan.tracked_at
    if plan.raw_covariance:
        block = plan.raw_triangle
        plan.raw_covariance(state, block)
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


@kernel
def _add_bias(plan: FitPlan, stds: Floats) -> None:
    """Make the covariance a mean squared error, by adding the bias times its transpose."""
    count, bias = plan.targets * plan.terms, plan.bias
    pairs = stds + count
    for i in range(count):
        stds[i] = np.hypot(stds[i], bias[i])
        for j in range(i + 1, count if plan.detail >= COVARIANCE else 0):
            pairs[0] += bias[i] * bias[j]
            pairs = pairs + 1


@inline
def _estimates(plan: FitPlan, state: Floats, out: Floats) -> None:
    terms, count = plan.terms, plan.targets * plan.terms
    determined = mark_determined(plan, state + FACTOR, plan.marks)
    plan.raw_marks(state)
    coefficients(plan, state, out)
    for target in range(plan.targets):
        for i in range(terms):
            out[target * terms + i] *= plan.marks[i]
    if plan.detail < STD:
        return
    if (determined or bool(plan.centre)) and (state[RESIDUALS] or given_sigma(plan, state)):
        if not state[TRACKED]:
            plan.refresh(state)
        _uncertainty(plan, state, out + count)
        if state[HELD] and plan.held_bias(state):
            for target in range(plan.targets):
                plan.to_raw(state, plan.bias + target * terms)
            _add_bias(plan, out + count)
        if plan.rival_bias(state):
            _add_bias(plan, out + count)
    else:
        fill(out + count, np.nan, estimates_in_report(plan) - count)


@inline
def report_forecasts(plan: FitPlan) -> Floats:
    """Write NIS, the forecasts and their intervals. Returns where the report goes on."""
    targets, out = plan.targets, plan.out + 1
    plan.out[0] = plan.nis
    for target in range(targets):
        mean = out[target] = plan.predicted[target]
        if plan.intervals:
            std = out[targets + target] = plan.predicted_std[target]
            out[2 * targets + target] = mean - plan.reach[target] * std
            out[3 * targets + target] = mean + plan.reach[target] * std
    return out + (4 * targets if plan.intervals else targets)


def report(plan: FitPlan, state: Floats) -> int:
    """Write the forecasts, then as much of the fit as `plan.detail` asks for."""
    out = report_forecasts(plan)
    if plan.detail >= STATE:
        _estimates(plan, state, out)
    if plan.detail >= STD:
        plan.statistics(state, out + estimates_in_report(plan))
    return 0


def statistics(plan: FitPlan, state: Floats, out: Floats) -> int:
    """Write each target's STATISTICS, less what the intervals have given, and then `dof`."""
    targets, factor = plan.targets, state + FACTOR
    for target in range(targets):
        if not plan.intervals:
            out[0] = plan.predicted_std[target]
            out = out + 1
        sigma = np.sqrt(noise_covariance(plan, state, target, target))
        if plan.noise_at and state[plan.noise_at]:
            sigma = np.sqrt(state[plan.noise_at])
        rss = rss_of(plan, factor)[target * (targets + 1)]
        out[0] = plan.residuals[target]
        out[1] = state[plan.sums_at + targets + target] / sigma if sigma else np.nan
        out[2], out[3] = sigma, rss
        out[4] = np.nan if plan.estimate_at else _r2(plan, factor, plan.terms + target, rss)
        out = out + 5
    out[0] = np.inf if given_sigma(plan, state) else _residual_rows(plan, state)
    fill(plan.dofs, out[0], targets)
    return 0


@inline
def _r2(plan: FitPlan, factor: Floats, column: int, rss: float) -> float:
    if plan.constrained:  # the parts explained by each term no longer add up
        energy = total = energy_of(plan, factor)[column]
        if plan.intercept:
            total -= factor[0] * row_of(plan, factor, 0)[column] ** 2
        return 1.0 - rss / total if total > 1e-9 * energy else np.nan
    scatter = explained(plan, factor, column)
    return scatter / (scatter + rss)


@inline
def _residual_rows(plan: FitPlan, state: Floats) -> float:
    """Satterthwaite's count, (Σw)² / Σw²: the residuals of equal weight that tell as much of σ."""
    if not (plan.second_at and state[RESIDUALS]):
        return state[RESIDUALS]
    return state[RESIDUALS] * state[RESIDUALS] / state[RESIDUALS_SQUARED]
