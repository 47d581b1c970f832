"""Polynomials in powers of x − origin, since the powers of a large x lose the digits of its spread.

The terms are the intercept and then `degree` powers of each feature, whose origin is in the state.
A change of origin is a unit triangular map of the terms, so it leaves the pivots as they are.
"""

import numpy as np

from streamest.kernels.least_squares.covariance import tracked_row, triangle_row
from streamest.kernels.least_squares.factor import energy_of, low_digits, row_of
from streamest.kernels.least_squares.plan import BLOCKS, COUNT, DOWNDATES, TRACKED, FitPlan
from streamest.kernels.runtime.compiler import inline, kernel
from streamest.kernels.runtime.memory import Floats
from streamest.kernels.runtime.simd import copy, fill

# In standard deviations from a feature's mean: an origin further than _FAR moves to the data,
# and zero is the origin if it is within _NEAR, as the raw powers then lose nothing.
_FAR, _NEAR = 8.0, 2.0


@inline
def _features(plan: FitPlan) -> int:
    return (plan.terms - 1) // plan.degree


@inline
def _set_powers(powers: Floats, value: float, degree: int) -> None:
    powers[0] = value
    for k in range(1, degree):
        powers[k] = powers[k - 1] * value


@kernel
def _shift_row(plan: FitPlan, row: Floats, first: int, step: float) -> None:
    """Turn the powers of u, from column `first` on, into those of u − step."""
    for done in range(plan.degree):
        for k in range(first + plan.degree - 1, first + done - 1, -1):
            row[k] -= step * row[k - 1 if k > first else 0]


@kernel
def _shift_coefficients(plan: FitPlan, values: Floats, first: int, step: float) -> None:
    """Turn the coefficients of a polynomial in u into those in u − step, by Horner's scheme."""
    for done in range(plan.degree):
        for k in range(first + plan.degree - 1, first + done - 1, -1):
            values[k - 1 if k > first else 0] += step * values[k]


@kernel
def _scatter(plan: FitPlan, factor: Floats, column: int) -> float:
    """A column's weighted sum of squares about its mean."""
    total = factor[column]
    for i in range(1, column):
        total += factor[i] * row_of(plan, factor, i)[column] ** 2
    return total


@kernel
def _shift_factor(plan: FitPlan, factor: Floats, first: int, step: float) -> None:
    end, whole, energy = first + plan.degree, plan.spare, energy_of(plan, factor)
    for i in range(end - 1):
        if factor[i]:
            row, start = row_of(plan, factor, i), max(first, i + 1)
            fill(whole, 0.0, end)
            whole[i] = 1.0
            copy(whole + start, row + start, end - start)
            _shift_row(plan, whole, first, step)
            copy(row + start, whole + start, end - start)
    _shift_row(plan, low_digits(plan, factor), first, step)
    for k in range(first, end):  # an energy measures the rounding, which no shift takes away
        mean = row_of(plan, factor, 0)[k]
        energy[k] = max(energy[k], factor[0] * mean * mean + _scatter(plan, factor, k))


@kernel
def _move(plan: FitPlan, state: Floats, first: int, step: float) -> None:
    """Restate all that is known of one feature about an origin that is `step` further on."""
    _shift_factor(plan, state + BLOCKS, first, step)
    if plan.second_at:
        _shift_factor(plan, state + plan.second_at, first, step)
    if plan.previous_at:
        _shift_row(plan, state + plan.previous_at, first, step)
    for target in range(plan.targets if plan.guard_at else 0):
        _shift_coefficients(plan, state + (plan.guard_at + target * plan.terms), first, step)
    for place in range(plan.window):
        powers = state + (plan.window_at + 2 * plan.size + place * (plan.size + 1) + first)
        _set_powers(powers, powers[0] - step, plan.degree)
    state[TRACKED], state[DOWNDATES] = 0.0, np.inf  # which has a window factored afresh


def follow(plan: FitPlan, state: Floats) -> int:
    """Keep each origin among the data, given the raw design row that is about to be learned."""
    factor, origins = state + BLOCKS, state + plan.origins_at
    for feature in range(_features(plan)):
        first = 1 + feature * plan.degree
        value, origin = plan.design[first], origins[feature]
        if not state[COUNT]:
            origins[feature] = value
            continue
        mean, variance = row_of(plan, factor, 0)[first], _scatter(plan, factor, first) / factor[0]
        began_wild = variance == 0.0 and 2.0 * abs(value) < abs(origin)
        if began_wild or (origin + mean) ** 2 < _NEAR**2 * variance:
            origins[feature] = 0.0
        elif mean * mean > _FAR**2 * (variance + (value - origin - mean) ** 2):
            origins[feature] = value
        if origins[feature] != origin:
            _move(plan, state, first, origins[feature] - origin)
    return 0


def centre(plan: FitPlan, state: Floats) -> int:
    """Replace the raw powers in the design row by those about the origins."""
    for feature in range(_features(plan)):
        powers = plan.design + (1 + feature * plan.degree)
        _set_powers(powers, powers[0] - state[plan.origins_at + feature], plan.degree)
    return 0


@kernel
def _to_raw(plan: FitPlan, state: Floats, values: Floats) -> None:
    for feature in range(_features(plan)):
        step = -state[plan.origins_at + feature]
        _shift_coefficients(plan, values, 1 + feature * plan.degree, step)


def raw_coefficients(plan: FitPlan, state: Floats) -> int:
    """Restate a report's coefficients for the raw powers, and mark those that are determined."""
    terms, null, marks, sizes = plan.terms, plan.null, plan.spare, plan.moved
    for target in range(plan.targets):
        _to_raw(plan, state, plan.out + (1 + plan.targets + target * terms))
    for i in range(terms):
        sizes[i] = abs(null[i])
    for feature in range(_features(plan)):
        step = abs(state[plan.origins_at + feature])
        _shift_coefficients(plan, sizes, 1 + feature * plan.degree, step)
    _to_raw(plan, state, null)
    for i in range(terms):
        marks[i] = np.nan if abs(null[i]) > 1e-12 * sizes[i] else 1.0
    return 0


def raw_covariance(plan: FitPlan, state: Floats) -> int:
    """Restate the tracked covariance for the raw powers, into `plan.triangle`."""
    terms, square, line = plan.terms, plan.square, plan.moved
    for i in range(terms):
        for j in range(terms):
            square[i * terms + j] = tracked_row(plan, state, min(i, j))[max(i, j)]
        _to_raw(plan, state, square + i * terms)
    for i in range(terms):
        for j in range(terms):
            line[j] = square[j * terms + i]
        _to_raw(plan, state, line)
        copy(triangle_row(plan, plan.triangle, i) + i, line + i, terms - i)
    return 0
