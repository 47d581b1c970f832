"""XᵀWX = UᵀDU with a unit upper triangular U, kept by Givens rotations without square roots.

See Gentleman (1973), "Least squares computations by Givens transformations without square
roots". The targets are further columns of U. A factor holds the pivots D, each column's energy
Σwx², the targets' residual sums of squares and products, the low digits of U's first row, and
the rows of U right of its diagonal. A zero pivot is a direction that no row has shown yet, and an
infinite one is a constraint.
"""

import numpy as np

from streamest.kernels.compiler import inline, kernel
from streamest.kernels.least_squares.plan import FitPlan
from streamest.kernels.memory import Floats
from streamest.kernels.vectors import LANES, add_scaled, dot, fill, load, spread, store

# A pivot this small beside its column's energy is rounding error,
NEGLIGIBLE = 1e-26
# and so is a first one this small beside all the energy that cancelled to leave it.
_CANCELLED = 1e-29


@inline
def energy_of(plan: FitPlan, factor: Floats) -> Floats:
    return factor + plan.terms


@inline
def rss_of(plan: FitPlan, factor: Floats) -> Floats:
    return factor + (plan.terms + plan.size)


@inline
def _low_digits(plan: FitPlan, factor: Floats) -> Floats:
    return rss_of(plan, factor) + plan.targets * plan.targets


@inline
def row_of(plan: FitPlan, factor: Floats, i: int) -> Floats:
    """Row i of U, to be indexed by column from i + 1 on."""
    size = plan.size
    first = plan.terms + 2 * size + plan.targets * plan.targets
    return factor + (first + i * (size - 1) - (i * (i + 1) >> 1) - 1)


@kernel
def back_substitute(plan: FitPlan, factor: Floats, vector: Floats, count: int) -> None:
    """vector = U⁻¹ vector, over the first `count` terms."""
    for i in range(count - 2, -1, -1):
        vector[i] -= dot(row_of(plan, factor, i) + (i + 1), vector + (i + 1), count - 1 - i)


@kernel
def _is_new(plan: FitPlan, factor: Floats, i: int, pivot: float) -> bool:
    """Whether what is left of column i, after the earlier ones, is more than their rounding."""
    parts, energy = plan.null, energy_of(plan, factor)
    fill(parts, 0.0, i)
    parts[i] = 1.0
    back_substitute(plan, factor, parts, i + 1)
    cancelled = 0.0
    for j in range(i + 1):
        cancelled += parts[j] * parts[j] * energy[j]
    return abs(pivot) > _CANCELLED * cancelled


@inline
def fade(plan: FitPlan, factor: Floats, decay: float) -> None:
    """Multiply the weight of every row so far."""
    for i in range(plan.terms + plan.size + plan.targets * plan.targets):
        factor[i] *= decay


@inline
def _turn(work: Floats, row: Floats, first: int, end: int, z: float, c: float, s: float) -> None:
    # The lanes line up with the end, so each load of `work` meets one earlier store.
    whole = first + ((end - first) & (LANES - 1))
    for k in range(first, whole):
        x, u = work[k], row[k]
        work[k], row[k] = x - z * u, c * u + s * x
    for block in range((end - whole) >> 2):
        k = whole + LANES * block
        xs, us = load(work + k), load(row + k)
        store(work + k, xs - spread(z) * us)
        store(row + k, spread(c) * us + spread(s) * xs)


@inline
def _centre(work: Floats, means: Floats, low: Floats, end: int, z: float, s: float) -> None:
    """`_turn` for the intercept, whose row holds the means, in twice the precision.

    A column far from zero, such as Unix time, then loses no digits of its spread.
    """
    for k in range(1, end):
        mean = means[k]
        work[k] = error = (work[k] - z * mean) - z * low[k]
        step = low[k] + s * error
        means[k] = moved = mean + step
        low[k] = step - (moved - mean)


@inline
def _eliminate(work: Floats, row: Floats, first: int, end: int, z: float) -> None:
    whole = first + ((end - first) & (LANES - 1))
    for k in range(first, whole):
        work[k] -= z * row[k]
    for block in range((end - whole) >> 2):
        k = whole + LANES * block
        store(work + k, load(work + k) - spread(z) * load(row + k))


@kernel
def rotate(plan: FitPlan, factor: Floats, values: Floats, weight: float) -> float:
    """Add a row, or with a negative weight take it out. Returns 1/weight + xᵀ(XᵀWX)⁻¹x.

    That is infinite for a row that shows a new direction. Otherwise the forecasts made before
    the row are left in `plan.fitted`, and their errors in the targets of `plan.work`.
    """
    terms, targets, size = plan.terms, plan.targets, plan.size
    work, fitted, energy = plan.work, plan.fitted, energy_of(plan, factor)
    for i in range(size):
        work[i] = values[i]
        energy[i] += weight * values[i] * values[i]
    for target in range(1, targets):
        fitted[target] = 0.0
    # Carrying 1/weight keeps the divisions out of the chain from one pivot to the next.
    variance, first_fitted, row = 1.0 / weight, 0.0, row_of(plan, factor, 0)
    for i in range(terms):
        z, pivot = work[i], factor[i]
        gained = weight * z * z
        if z == 0.0 or pivot + abs(gained) <= NEGLIGIBLE * energy[i]:
            pass
        elif pivot != 0.0:
            first_fitted += z * row[terms]
            for target in range(1, targets):
                fitted[target] += z * row[terms + target]
            scaled, before = z / pivot, variance
            variance += z * scaled
            weight = 1.0 / variance
            factor[i] = pivot + gained
            keep = 1.0 if variance == before else before * weight
            if i >= plan.intercept:
                _turn(work, row, i + 1, size, z, keep, scaled * weight)
            elif keep > 0.25:
                _centre(work, row, _low_digits(plan, factor), size, z, scaled * weight)
            else:  # a step from the old means would keep their rounding when they hardly count
                _turn(work, row, 1, size, z, keep, scaled * weight)
                fill(_low_digits(plan, factor), 0.0, size)
        elif _is_new(plan, factor, i, gained):
            factor[i] = gained
            for k in range(i + 1, size):
                row[k] = work[k] / z
            return np.inf
        row = row + (size - 2 - i)
    fitted[0] = first_fitted
    rss, errors = rss_of(plan, factor), work + terms
    for a in range(targets):
        for b in range(targets):
            rss[a * targets + b] += weight * errors[a] * errors[b]
    return variance


@kernel
def project(plan: FitPlan, factor: Floats, values: Floats, variance: float) -> float:
    """Forecast a row as `rotate` would, and change nothing. Returns xᵀ(XᵀWX)⁻¹x, or infinity.

    The forecasts are left in `plan.fitted`, and D⁻¹U⁻ᵀx in `plan.gain`.
    """
    terms, size, work, energy = plan.terms, plan.size, plan.work, energy_of(plan, factor)
    for i in range(size):
        work[i] = values[i] if i < terms else 0.0
    leverage, row = 0.0, row_of(plan, factor, 0)
    for i in range(terms):
        z, pivot, scaled = work[i], factor[i], 0.0
        floor = NEGLIGIBLE * energy[i]
        if z == 0.0 or (pivot <= floor and pivot + z * z / (variance + leverage) <= floor):
            pass
        elif pivot != 0.0:
            scaled = z / pivot
            leverage += z * scaled
            _eliminate(work, row, i + 1, size, z)
            if i < plan.intercept:
                _eliminate(work, _low_digits(plan, factor), 1, terms, z)
        elif _is_new(plan, factor, i, z * z / (variance + leverage)):
            return np.inf
        plan.gain[i] = scaled
        row = row + (size - 2 - i)
    for target in range(plan.targets):
        plan.fitted[target] = 0.0 - work[terms + target]
    return leverage


@kernel
def apply_inverse(plan: FitPlan, factor: Floats, vector: Floats) -> None:
    """vector = (XᵀWX)⁻¹ vector, leaving out the directions not yet seen."""
    terms = plan.terms
    for i in range(terms):
        z = vector[i]
        if z != 0.0:
            add_scaled(vector + (i + 1), -z, row_of(plan, factor, i) + (i + 1), terms - 1 - i)
            vector[i] = z / factor[i] if factor[i] else 0.0
    back_substitute(plan, factor, vector, terms)


@kernel
def solve(plan: FitPlan, factor: Floats, coefficients: Floats) -> None:
    """One least-squares solution for each target: that with zeros at the zero pivots."""
    terms = plan.terms
    for target in range(plan.targets):
        solution = coefficients + target * terms
        for i in range(terms):
            solution[i] = row_of(plan, factor, i)[terms + target]
        back_substitute(plan, factor, solution, terms)


@kernel
def mark_determined(plan: FitPlan, factor: Floats, marks: Floats) -> int:
    """Mark each coefficient 1 if all solutions agree on it, else NaN. Counts the former.

    One null vector with unrelated free entries moves every coefficient that any can move.
    """
    terms, null, energy = plan.terms, plan.null, energy_of(plan, factor)
    largest, last, determined = 0.0, -1, 0
    for i in range(terms - 1, -1, -1):
        if factor[i] == 0.0:
            null[i] = (2.0 + np.sin(i + 1.0)) / (np.sqrt(energy[i]) if energy[i] > 0.0 else 1.0)
            last = max(last, i)
        else:
            row, value, size = row_of(plan, factor, i), 0.0, 0.0
            for j in range(i + 1, last + 1):
                value -= row[j] * null[j]
                size += abs(row[j] * null[j])
            moves = abs(value) > 1e-12 * size and value * value * factor[i] > 1e-24 * largest
            null[i] = value if moves else 0.0
        largest = max(largest, null[i] * null[i] * energy[i])
        marks[i] = np.nan if null[i] else 1.0
        determined += null[i] == 0.0
    return determined
