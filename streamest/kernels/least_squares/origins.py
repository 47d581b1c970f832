"""Polynomials in powers of x − origin, since the powers of a large x lose the digits of its spread.

The state holds an origin for each such feature. A change of origin is a unit triangular map of
the terms, by the binomial theorem, so it leaves the pivots as they are.
"""

import numpy as np

from streamest.kernels.least_squares.covariance import tracked_row, triangle_row
from streamest.kernels.least_squares.drift import window_row
from streamest.kernels.least_squares.factor import energy_of, low_digits, row_of
from streamest.kernels.least_squares.plan import COUNT, DOWNDATES, FACTOR, TRACKED, FitPlan
from streamest.kernels.runtime.compiler import inline, kernel
from streamest.kernels.runtime.memory import Floats, Ints, Many
from streamest.kernels.runtime.plans import Plan
from streamest.kernels.runtime.simd import copy, fill

# In standard deviations from a feature's mean: an origin further than _FAR moves to the data,
# and zero is the origin if it is within _NEAR, as the raw powers then lose nothing.
_FAR, _NEAR = 8.0, 2.0


class OriginPlan(Plan):
    fit: FitPlan
    features: int
    degrees: Ints
    powers: Many[Ints]  # for each feature, the terms that hold its powers from 0 up, ascending
    origins_at: int
    line: Floats  # scratch of `size` values
    square: Floats  # scratch for a whole covariance

    def __init__(self, fit: FitPlan, polynomials: list[list[int]], origins_at: int) -> None:
        """Each polynomial lists the terms of one feature's powers, from the first up."""
        super().__init__(fit=fit, features=len(polynomials), origins_at=origins_at)
        self.set(degrees=np.array([len(terms) for terms in polynomials]))
        self.set(powers=[np.array([0, *terms]) for terms in polynomials])
        self.scratch(line=fit.size, square=fit.terms**2)


@inline
def _set_powers(plan: OriginPlan, row: Floats, feature: int, origin: float) -> None:
    at = plan.powers[feature]
    row[at[1]] = value = row[at[1]] - origin
    for k in range(2, plan.degrees[feature] + 1):
        row[at[k]] = row[at[k - 1]] * value


@kernel
def _shift_row(plan: OriginPlan, row: Floats, feature: int, step: float) -> None:
    """Turn the powers of u into those of u − step."""
    at, degree = plan.powers[feature], plan.degrees[feature]
    for done in range(degree):
        for k in range(degree, done, -1):
            row[at[k]] -= step * row[at[k - 1]]


@kernel
def _shift_coefficients(plan: OriginPlan, values: Floats, feature: int, step: float) -> None:
    """Turn the coefficients of a polynomial in u into those in u − step, by Horner's scheme."""
    at, degree = plan.powers[feature], plan.degrees[feature]
    for done in range(degree):
        for k in range(degree, done, -1):
            values[at[k - 1]] += step * values[at[k]]


@kernel
def _scatter(fit: FitPlan, factor: Floats, column: int) -> float:
    """A column's weighted sum of squares about its mean."""
    total = factor[column]
    for i in range(1, column):
        total += factor[i] * row_of(fit, factor, i)[column] ** 2
    return total


@kernel
def _shift_factor(plan: OriginPlan, factor: Floats, feature: int, step: float) -> None:
    fit, at, degree = plan.fit, plan.powers[feature], plan.degrees[feature]
    end, whole, energy = at[degree] + 1, plan.line, energy_of(fit, factor)
    for i in range(end - 1):
        if factor[i]:
            row, start = row_of(fit, factor, i), max(at[1], i + 1)
            fill(whole, 0.0, end)
            whole[i] = 1.0
            copy(whole + start, row + start, end - start)
            _shift_row(plan, whole, feature, step)
            copy(row + start, whole + start, end - start)
    _shift_row(plan, low_digits(fit, factor), feature, step)
    for power in range(1, degree + 1):  # an energy measures the rounding, which no shift removes
        k = at[power]
        mean = row_of(fit, factor, 0)[k]
        energy[k] = max(energy[k], factor[0] * mean * mean + _scatter(fit, factor, k))


@kernel
def _move(plan: OriginPlan, state: Floats, feature: int, step: float) -> None:
    """Restate all that is known of one feature about an origin that is `step` further on."""
    fit = plan.fit
    _shift_factor(plan, state + FACTOR, feature, step)
    if fit.second_at:
        _shift_factor(plan, state + fit.second_at, feature, step)
    if fit.previous_at:
        _shift_row(plan, state + fit.previous_at, feature, step)
    for target in range(fit.targets if fit.guard_at else 0):
        _shift_coefficients(plan, state + (fit.guard_at + target * fit.terms), feature, step)
    for place in range(fit.window):
        _set_powers(plan, window_row(fit, state, place), feature, step)
    state[TRACKED], state[DOWNDATES] = 0.0, np.inf  # which has a window factored afresh


def follow(plan: OriginPlan, state: Floats) -> int:
    """Keep each origin among the data, given the raw design row that is about to be learned."""
    fit, factor, origins = plan.fit, state + FACTOR, state + plan.origins_at
    for feature in range(plan.features):
        first = plan.powers[feature][1]
        value, origin = fit.design[first], origins[feature]
        if not state[COUNT]:
            origins[feature] = value
        if not factor[0]:
            continue
        mean, variance = row_of(fit, factor, 0)[first], _scatter(fit, factor, first) / factor[0]
        began_wild = variance == 0.0 and 2.0 * abs(value) < abs(origin)
        if began_wild or (origin + mean) ** 2 < _NEAR**2 * variance:
            origins[feature] = 0.0
        elif mean * mean > _FAR**2 * (variance + (value - origin - mean) ** 2):
            origins[feature] = value
        if origins[feature] != origin:
            _move(plan, state, feature, origins[feature] - origin)
    return 0


def centre(plan: OriginPlan, state: Floats) -> int:
    """Replace the raw powers in the design row by those about the origins."""
    for feature in range(plan.features):
        _set_powers(plan, plan.fit.design, feature, state[plan.origins_at + feature])
    return 0


def to_raw(plan: OriginPlan, state: Floats, values: Floats) -> int:
    """Restate coefficients for the raw powers."""
    for feature in range(plan.features):
        _shift_coefficients(plan, values, feature, -state[plan.origins_at + feature])
    return 0


def raw_marks(plan: OriginPlan, state: Floats) -> int:
    """Mark the raw coefficients that the null vector of `mark_determined` does not move."""
    fit, null, sizes = plan.fit, plan.fit.null_vector, plan.line
    for i in range(fit.terms):
        sizes[i] = abs(null[i])
    for feature in range(plan.features):
        _shift_coefficients(plan, sizes, feature, abs(state[plan.origins_at + feature]))
    fit.to_raw(state, null)
    for i in range(fit.terms):
        fit.marks[i] = np.nan if abs(null[i]) > 1e-12 * sizes[i] else 1.0
    return 0


def raw_covariance(plan: OriginPlan, state: Floats, triangle: Floats) -> int:
    """Restate the tracked covariance S for the raw powers, as TSTᵀ."""
    fit, terms, square, line = plan.fit, plan.fit.terms, plan.square, plan.line
    for i in range(terms):
        for j in range(terms):
            square[i * terms + j] = tracked_row(fit, state, min(i, j))[max(i, j)]
        fit.to_raw(state, square + i * terms)
    for i in range(terms):
        for j in range(terms):
            line[j] = square[j * terms + i]
        fit.to_raw(state, line)
        copy(triangle_row(fit, triangle, i) + i, line + i, terms - i)
    return 0
