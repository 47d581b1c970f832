"""The coefficients' covariance in units of σ², at O(d²) a row.

Working it out from the factors costs O(d³). So it is tracked by updates of rank two, whose
vectors come from the factors, and refreshed when its rounding errors may have added up. Its
block holds a bound on each variance's error, then the rows of the upper triangle.
"""

import numpy as np

from streamest.kernels.least_squares.factor import (
    apply_inverse,
    back_substitute,
    project,
    row_of,
    rss_of,
)
from streamest.kernels.least_squares.plan import (
    CORRELATION,
    FACTOR,
    HELD,
    NOISE_MASS,
    RESIDUALS,
    TRACKED,
    TRACKED_DOF,
    FitPlan,
)
from streamest.kernels.least_squares.step import given_sigma, noise_is_open, residual_noise
from streamest.kernels.runtime.compiler import inline, kernel
from streamest.kernels.runtime.memory import Floats
from streamest.kernels.runtime.simd import add_scaled, copy, dot, fill

# How many roundings of its own size a tracked variance may gather.
_MOST_ROUNDINGS = 1e5


@inline
def triangle_row(plan: FitPlan, block: Floats, i: int) -> Floats:
    """Row i of a covariance, to be indexed by column from i on."""
    return block + ((i + 1) * plan.terms - (i * (i + 1) >> 1))


@inline
def tracked_row(plan: FitPlan, state: Floats, i: int) -> Floats:
    return triangle_row(plan, state + plan.tracked_at, i)


@inline
def _is_sandwich(plan: FitPlan, state: Floats) -> bool:
    """While a coefficient is held, the covariance is A⁻¹, which grows as information fades."""
    return plan.second_at != 0 and state[HELD] == 0.0


@inline
def dof(plan: FitPlan, state: Floats) -> float:
    """The expected residual sum of squares, over σ². The covariance must not be stale."""
    exact = state[TRACKED_DOF]
    usable = _is_sandwich(plan, state) and state[RESIDUALS] and exact > 1e-9 * state[NOISE_MASS]
    return exact if usable else state[RESIDUALS]


@kernel
def noise_covariance(plan: FitPlan, state: Floats, a: int, b: int) -> float:
    """σ² of a target, or the covariance between the noise of two."""
    if plan.noise_at and state[plan.noise_at]:
        return max(state[plan.noise_at], residual_noise(plan, state))
    sigma = given_sigma(plan, state)
    if sigma:
        return sigma * sigma * (a == b)
    if noise_is_open(plan, state, a) or (a != b and noise_is_open(plan, state, b)):
        return np.nan
    if plan.second_at and not state[TRACKED]:
        plan.refresh(state)
    return rss_of(plan, state + FACTOR)[a * plan.targets + b] / dof(plan, state)


@kernel
def _apply_second(plan: FitPlan, state: Floats, vector: Floats, result: Floats) -> float:
    """result = B vector. Returns vectorᵀ B vector, summed from squares."""
    terms, factor, square = plan.terms, state + plan.second_at, 0.0
    fill(result, 0.0, terms)
    for i in range(terms):
        row, rest = row_of(plan, factor, i) + (i + 1), terms - 1 - i
        along = vector[i] + dot(row, vector + (i + 1), rest)
        square += factor[i] * along * along
        result[i] += factor[i] * along
        add_scaled(result + (i + 1), factor[i] * along, row, rest)
    if plan.ar and not plan.whiten:
        along = dot(state + plan.previous_at, vector, terms)
        square += along * along
        add_scaled(result, along, state + plan.previous_at, terms)
    return square


def refresh(plan: FitPlan, state: Floats) -> int:
    """Work out the covariance, and the degrees of freedom tr(WC) − tr(A⁻¹B), from the factors."""
    terms, factor, column, other = plan.terms, state + FACTOR, plan.gain, plan.second_product
    sandwich, state[TRACKED_DOF] = _is_sandwich(plan, state), state[NOISE_MASS]
    for i in range(terms):
        fill(column, 0.0, terms)
        column[i] = 1.0
        apply_inverse(plan, factor, column)
        if sandwich:
            _apply_second(plan, state, column, other)
            apply_inverse(plan, factor, other)
        copy(tracked_row(plan, state, i) + i, (other if sandwich else column) + i, terms - i)
        state[plan.tracked_at + i] = 0.0
        if sandwich and factor[i]:
            fill(column, 0.0, terms)
            column[i] = 1.0
            back_substitute(plan, factor, column, i + 1)
            state[TRACKED_DOF] -= _apply_second(plan, state, column, other) / factor[i]
    state[TRACKED] = 1.0
    return 0


def track(plan: FitPlan, state: Floats) -> int:
    """Move the covariance S past the design row x, before the factors take it in.

    The coefficients will move by k times the forecast's error. If that error has variance v,
    and covariance −m with the coefficients, S becomes S − kmᵀ − mkᵀ + vkkᵀ.
    """
    terms, factor, gain, moved = plan.terms, state + FACTOR, plan.gain, plan.second_product
    own = plan.decay / plan.weight
    leverage = project(plan, factor, plan.design, abs(own))
    if leverage == np.inf or (state[HELD] and state[TRACKED] > terms):
        state[TRACKED] = 0.0
        return 0
    back_substitute(plan, factor, gain, terms)
    total = variance = own + leverage
    growth = 1.0
    if _is_sandwich(plan, state):
        variance = plan.variance + _apply_second(plan, state, gain, moved)
        if plan.ar and not plan.whiten:
            shared = state[CORRELATION] * np.sqrt(plan.variance)
            add_scaled(moved, -shared, state + plan.previous_at, terms)
            variance -= 2.0 * shared * dot(gain, state + plan.previous_at, terms)
        apply_inverse(plan, factor, moved)
        state[TRACKED_DOF] = plan.decay * (state[TRACKED_DOF] + variance / total)
    else:
        moved, growth = gain, 1.0 / plan.decay
    errors, sound = state + plan.tracked_at, True
    for i in range(terms):
        row, k = tracked_row(plan, state, i), gain[i] / total
        on_gain = (variance * k - moved[i]) / total
        errors[i] = growth * (errors[i] + row[i] + abs(k * moved[i]))
        for j in range(i, terms):
            row[j] = growth * (row[j] + on_gain * gain[j] - k * moved[j])
        sound &= errors[i] <= _MOST_ROUNDINGS * row[i] < np.inf
    state[TRACKED] = state[TRACKED] + 1.0 if sound else 0.0
    return 0


def forecast_std(plan: FitPlan, state: Floats) -> int:
    """The standard deviation of a new reading about its forecast, into `plan.predicted_std`."""
    noise = plan.variance if 0.0 < plan.variance < np.inf else np.nan
    spread = project(plan, state + FACTOR, plan.design, noise if noise > 0.0 else 1.0)
    if spread == np.inf:
        spread = np.nan
    elif _is_sandwich(plan, state):
        back_substitute(plan, state + FACTOR, plan.gain, plan.terms)
        spread = _apply_second(plan, state, plan.gain, plan.second_product)
    for target in range(plan.targets):
        variance = noise_covariance(plan, state, target, target) * (noise + spread)
        plan.predicted_std[target] = np.sqrt(variance)
    add_forecast_bias(plan, state)
    return 0


@inline
def add_forecast_bias(plan: FitPlan, state: Floats) -> None:
    """Widen `plan.predicted_std` by what the coefficients' bias may do to this row."""
    if state[HELD] and plan.held_bias(state):
        for target in range(plan.targets):
            bias = dot(plan.design, plan.bias + target * plan.terms, plan.terms)
            plan.predicted_std[target] = np.hypot(plan.predicted_std[target], bias)
