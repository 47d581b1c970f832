"""Forecasts a row that lacks some features, by the regression on those that it has.

The rows of U, weighted by D, have the same sums of squares and products as the data. So that
regression is the fit of those rows with the other columns left out, at O(d³).
"""

import numpy as np

from streamest.kernels.least_squares.covariance import noise_covariance
from streamest.kernels.least_squares.factor import energy_of, project, rotate, row_of, rss_of
from streamest.kernels.least_squares.plan import FACTOR, RESIDUALS, FitPlan
from streamest.kernels.least_squares.step import given_sigma, read_row
from streamest.kernels.rows import OK, STD
from streamest.kernels.runtime.compiler import inline, kernel
from streamest.kernels.runtime.memory import Floats
from streamest.kernels.runtime.plans import Plan
from streamest.kernels.runtime.simd import copy, fill, finite

# Beside its column's energy, the weight of a row that stands for a constraint.
_CONSTRAINT = 1e12


class ReducedPlan(Plan):
    fit: FitPlan
    sparse: bool
    factor: Floats  # scratch: of the regression on fewer features,
    values: Floats  # and a row for it

    def __init__(self, fit: FitPlan, sparse: bool) -> None:
        super().__init__(fit=fit, sparse=sparse)
        self.scratch(factor=fit.factor_width, values=fit.size)


@kernel
def _reduce(plan: ReducedPlan, factor: Floats) -> float:
    """Factor the terms that are finite in the design row. Returns the degrees of freedom freed."""
    fit, values, freed = plan.fit, plan.values, 0.0
    fill(plan.factor, 0.0, fit.factor_width)
    for i in range(fit.terms):
        weight = factor[i] if finite(factor[i]) else _CONSTRAINT * energy_of(fit, factor)[i]
        if weight > 0.0:
            fill(values, 0.0, i)
            values[i] = 1.0
            copy(values + (i + 1), row_of(fit, factor, i) + (i + 1), fit.size - 1 - i)
            for j in range(i, fit.terms):
                values[j] = values[j] if finite(fit.design[j]) else 0.0
            freed += rotate(fit, plan.factor, values, weight) < np.inf
    return freed


@inline
def _forecast(plan: ReducedPlan, state: Floats, without_zeros: bool) -> bool:
    """Returns whether the forecast is determined."""
    fit, design, factor = plan.fit, plan.fit.design, state + FACTOR
    read_row(fit)
    for i in range(fit.terms if plan.sparse else 0):
        unseen = not (factor[i] or energy_of(fit, factor)[i])
        if unseen or (without_zeros and design[i] == 0.0):
            design[i] = np.nan
    fit.centre(state)
    freed, any_left = _reduce(plan, factor), False
    for i in range(fit.terms):
        design[i] = design[i] if finite(design[i]) else 0.0
        any_left |= design[i] != 0.0
    leverage = project(fit, plan.factor, design, 1.0)
    known, dof = any_left and leverage < np.inf, state[RESIDUALS] + freed
    for target in range(fit.targets):
        fit.predicted[target] = fit.fitted[target] + fit.row[fit.offset_at] if known else np.nan
    for target in range(fit.targets if fit.detail >= STD else 0):
        # What the absent features explained is now noise.
        noise = noise_covariance(fit, state, target, target)
        unexplained = rss_of(fit, plan.factor)[target * (fit.targets + 1)] / dof
        noise += unexplained if given_sigma(fit, state) else unexplained - noise * freed / dof
        fit.predicted_std[target] = np.sqrt(noise * (fit.variance + leverage))
    return known


def predict_reduced(plan: ReducedPlan, state: Floats) -> int:
    """A step that forecasts from the features that are finite.

    From the detail STD on it gives a standard deviation. If the features leave a sparse row open,
    as a new category does, its zeros are left out too.
    """
    for attempt in range(1 + plan.sparse):
        if _forecast(plan, state, attempt > 0):
            break
    return OK
