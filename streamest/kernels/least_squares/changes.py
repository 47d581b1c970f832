"""Opens a fit to a sudden change, in one coefficient or in all.

What the fit still knows then acts as a prior for the rows that follow.
"""

import numpy as np

from streamest.kernels.least_squares.factor import (
    NEGLIGIBLE,
    energy_of,
    fade,
    low_digits,
    rotate,
    row_of,
    rss_of,
)
from streamest.kernels.least_squares.plan import (
    CORRELATION,
    DOWNDATES,
    FACTOR,
    HELD,
    MASS,
    NOISE_MASS,
    RESIDUALS,
    RESIDUALS_SQUARED,
    TRACKED,
    FitPlan,
)
from streamest.kernels.least_squares.step import LEAST_DECAY
from streamest.kernels.least_squares.uncertainty import forget_noise
from streamest.kernels.runtime.compiler import kernel
from streamest.kernels.runtime.memory import Floats
from streamest.kernels.runtime.plans import Plan
from streamest.kernels.runtime.simd import copy, fill

# The noise may change along with the coefficients, so the old σ counts for only so many rows.
_DOF_AFTER_CHANGE = 4.0


@kernel
def _make_prior(plan: FitPlan, state: Floats) -> None:
    """Let the factor stand for the past by itself, with the covariance σ²A⁻¹."""
    state[NOISE_MASS] = state[RESIDUALS_SQUARED] = state[RESIDUALS]
    state[TRACKED] = state[CORRELATION] = 0.0
    if plan.second_at:
        copy(state + plan.second_at, state + FACTOR, plan.factor_width)
    for i in range(plan.terms):
        state[NOISE_MASS] += 0.0 < state[FACTOR + i] < np.inf
        if plan.second_at and state[FACTOR + i] == np.inf:
            state[plan.second_at + i] = 0.0
    if plan.window:  # it lasts until new rows have filled the window
        fill(state + plan.window_at, 0.0, 2 * plan.size + plan.window * (plan.size + 1))
        state[DOWNDATES] = np.inf


@kernel
def loosen(plan: FitPlan, state: Floats, decay: float, noise: float) -> None:
    """Divide (XᵀWX)⁻¹ by `decay`, and make `noise` a first guess at σ²."""
    factor, decay = state + FACTOR, min(max(decay, LEAST_DECAY), 1.0)
    dof = min(state[RESIDUALS], _DOF_AFTER_CHANGE)
    fade(plan, factor, decay)
    rss_of(plan, factor)[0], state[RESIDUALS] = noise * dof, dof
    state[MASS] *= decay
    forget_noise(plan, state)
    _make_prior(plan, state)


@kernel
def forget_coefficient(plan: FitPlan, state: Floats, j: int) -> None:
    """Make coefficient j unknown again, and keep what is known of the others.

    Givens rotations gather all of column j into one row, which is then dropped.
    """
    factor, size, gathered = state + FACTOR, plan.size, plan.remainder
    fill(gathered, 0.0, size)
    gathered[j], weight = 1.0, factor[j]
    copy(gathered + (j + 1), row_of(plan, factor, j) + (j + 1), size - 1 - j)
    for i in range(j - 1, -1, -1):
        row, pivot = row_of(plan, factor, i), factor[i]
        u = row[j]
        if pivot * u * u > NEGLIGIBLE * energy_of(plan, factor)[j]:
            total = weight + pivot * u * u
            c, s = weight / total, pivot * u / total
            for k in range(i + 1, size):
                before = row[k]
                row[k] = before - u * gathered[k] if c else 0.0
                gathered[k] = c * gathered[k] + s * before
            gathered[i], factor[i], weight = s, pivot * c, total
        row[j] = 0.0
    factor[j] = energy_of(plan, factor)[j] = low_digits(plan, factor)[j] = 0.0
    fill(row_of(plan, factor, j) + (j + 1), 0.0, size - 1 - j)
    if not factor[0]:
        fill(low_digits(plan, factor), 0.0, size)
    if plan.guard_at:  # its peak
        state[plan.guard_at + plan.targets * plan.terms + j] = 0.0
    _make_prior(plan, state)


class CarryPlan(Plan):
    """For a state that is carried over to another model."""

    fit: FitPlan
    state: Floats
    rows: Floats  # design rows
    weights: Floats


def add_rows(plan: CarryPlan, count: int) -> int:
    """Rotate the rows into the factor. Returns how many left a residual."""
    fit, residuals = plan.fit, 0
    for i in range(count):
        if plan.weights[i]:
            row = plan.rows + i * fit.size
            residuals += rotate(fit, plan.state + FACTOR, row, plan.weights[i]) < np.inf
    return residuals


def restart_from_prior(plan: CarryPlan, forget_intercept: bool) -> int:
    fit, state = plan.fit, plan.state
    if fit.guard_at:
        fill(state + fit.guard_at, 0.0, (fit.targets + 3) * fit.terms)
    state[HELD] = 0.0
    if forget_intercept:
        forget_coefficient(fit, state, 0)
    _make_prior(fit, state)
    return 0
