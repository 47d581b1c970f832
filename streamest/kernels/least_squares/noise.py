"""Priors, and noise that is not white.

Where rows are not weighted by their noise, as under forgetting, the covariance is the sandwich
A⁻¹BA⁻¹ with A = XᵀWX and B = XᵀWCWX. A second factor holds B.
"""

import numpy as np

from streamest.kernels.least_squares.factor import fade, rotate
from streamest.kernels.least_squares.plan import (
    CORRELATION,
    FACTOR,
    NOISE_MASS,
    FitPlan,
)
from streamest.kernels.least_squares.step import count_residual
from streamest.kernels.runtime.memory import Floats
from streamest.kernels.runtime.plans import Plan
from streamest.kernels.runtime.simd import copy


class PriorPlan(Plan):
    fit: FitPlan
    ridge: float
    constraints: Floats  # a factor that holds nothing else
    unit_row: Floats  # scratch


def prior(plan: PriorPlan, state: Floats) -> int:
    """Put the constraints into an empty factor, and the ridge penalty as one row for each term."""
    fit, unit = plan.fit, plan.unit_row
    if fit.constrained:
        copy(state + FACTOR, plan.constraints, fit.factor_width)
    for i in range(fit.intercept, fit.terms if plan.ridge else 0):
        unit[i] = 1.0
        if rotate(fit, state + FACTOR, unit, plan.ridge) < np.inf:
            count_residual(state, 1.0)
        state[NOISE_MASS] += 1.0
        if fit.second_at:
            rotate(fit, state + fit.second_at, unit, plan.ridge)
        unit[i] = 0.0
    return 0


def decorrelate(plan: FitPlan, state: Floats) -> int:
    """Replace the design row by what is new in it under AR(1) noise.

    That is xₜ − ρxₜ₋₁, with the variance 1 − ρ² (Prais and Winsten).
    """
    design, previous = plan.design, state + plan.previous_at
    correlation, scale = state[CORRELATION], np.sqrt(plan.weight)
    for i in range(plan.size):
        value = scale * design[i]
        design[i], previous[i] = value - correlation * previous[i], value
    plan.variance = (1.0 - correlation) * (1.0 + correlation)
    plan.weight = 1.0 / plan.variance
    return 0


def second(plan: FitPlan, state: Floats) -> int:
    """Add the design row to B.

    Under AR(1) noise, B is the second factor plus ssᵀ, where s sums the rows so far, each
    times its correlation with the last. What the next row does not share of s joins the factor.
    """
    factor, decay = state + plan.second_at, plan.decay
    if decay != 1.0:
        fade(plan, factor, decay * decay)
    if plan.whiten or not plan.ar:
        rotate(plan, factor, plan.design, plan.weight * plan.weight * plan.variance)
        return 0
    sums, correlation = state + plan.previous_at, state[CORRELATION]
    rotate(plan, factor, sums, decay * decay * (1.0 - correlation) * (1.0 + correlation))
    scale = np.sqrt(plan.variance)
    for i in range(plan.size):
        sums[i] = decay * correlation * sums[i] + scale * plan.design[i]
    return 0
