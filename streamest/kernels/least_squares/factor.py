"""XᵀWX = UᵀDU with a unit upper triangular U, kept by Givens rotations without square roots.

See Gentleman (1973), "Least squares computations by Givens transformations without square
roots". The targets are further columns of U. A factor holds the pivots D, each column's energy
Σwx², the targets' residual sums of squares and products, the low digits of U's first row, and
the rows of U right of its diagonal. A zero pivot is a direction that no row has shown yet, and an
infinite one is a constraint.
"""

import numpy as np

from streamest.kernels.least_squares.givens import (
    eliminate,
    eliminate_four,
    rotate_four,
    rotate_means,
    rotate_one,
    row_below,
)
from streamest.kernels.least_squares.plan import FitPlan
from streamest.kernels.runtime.compiler import inline, kernel
from streamest.kernels.runtime.memory import Floats
from streamest.kernels.runtime.simd import (
    LANES,
    add_scaled,
    copy,
    dot,
    fill,
    load,
    spread,
    stack,
    store,
)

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
def low_digits(plan: FitPlan, factor: Floats) -> Floats:
    return rss_of(plan, factor) + plan.targets * plan.targets


@inline
def row_of(plan: FitPlan, factor: Floats, i: int) -> Floats:
    """Row i of U, to be indexed by column from i + 1 on."""
    size = plan.size
    first = plan.terms + 2 * size + plan.targets * plan.targets
    return factor + (first + i * (size - 1) - (i * (i + 1) >> 1) - 1)


@inline
def explained(plan: FitPlan, factor: Floats, column: int) -> float:
    """The part of a target's sum of squares that the terms after the intercept explain."""
    total = 0.0
    for i in range(plan.intercept, plan.terms):
        if factor[i] < np.inf:
            total += factor[i] * row_of(plan, factor, i)[column] ** 2
    return total


@kernel
def back_substitute(plan: FitPlan, factor: Floats, vector: Floats, count: int) -> None:
    """vector = U⁻¹ vector, over the first `count` terms."""
    for i in range(count - 2, -1, -1):
        vector[i] -= dot(row_of(plan, factor, i) + (i + 1), vector + (i + 1), count - 1 - i)


@kernel
def _is_new_direction(plan: FitPlan, factor: Floats, i: int, pivot: float) -> bool:
    """Whether what is left of column i, after the earlier ones, is more than their rounding."""
    parts, energy = plan.null_vector, energy_of(plan, factor)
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
def _four_are_plain(plan: FitPlan, factor: Floats, i: int) -> bool:
    """Whether the next four pivots need no special care, and there is something to turn."""
    if i < plan.intercept or i + LANES > plan.terms or plan.remainder[i] == 0.0:
        return False
    pivots, energy, plain = factor + i, energy_of(plan, factor) + i, True
    for j in range(LANES):
        plain &= pivots[j] > NEGLIGIBLE * abs(energy[j])
    return plain


@inline
def _raise_pivot(
    pivot: Floats, z: float, variance: float, weight: float
) -> tuple[float, float, float, float]:
    """Returns the row's variance and weight after this pivot, and the rotation's c and s.

    In Gentleman's terms, d' = d + wz², c = d / d', s = wz / d' and w' = wc.
    Carrying 1/weight keeps the divisions out of the chain from one pivot to the next.
    """
    scaled = z / pivot[0]
    after = variance + z * scaled
    pivot[0] += weight * z * z
    weight = 1.0 / after
    return after, weight, 1.0 if after == variance else variance * weight, scaled * weight


@inline
def _begin(work: Floats, energy: Floats, values: Floats, weight: float, size: int) -> None:
    whole = size & -LANES
    for k in range(0, whole, LANES):
        lanes = load(values + k)
        store(work + k, lanes)
        store(energy + k, load(energy + k) + spread(weight) * lanes * lanes)
    for extra in range(size & (LANES - 1)):
        work[whole + extra] = value = values[whole + extra]
        energy[whole + extra] += weight * value * value


@kernel
def rotate(plan: FitPlan, factor: Floats, values: Floats, weight: float) -> float:
    """Add a row, or with a negative weight take it out. Returns 1/weight + xᵀ(XᵀWX)⁻¹x.

    That is infinite for a row that shows a new direction. Otherwise the forecasts made before
    the row are left in `plan.fitted`, and their errors in the targets of `plan.remainder`.
    """
    terms, targets, size = plan.terms, plan.targets, plan.size
    work, fitted, energy = plan.remainder, plan.fitted, energy_of(plan, factor)
    _begin(work, energy, values, weight, size)
    for target in range(1, targets):
        fitted[target] = 0.0
    variance, first_fitted, row, i = 1.0 / weight, 0.0, row_of(plan, factor, 0), 0
    zs, cs, ss = stack(LANES), stack(LANES), stack(LANES)
    while i < terms:
        if _four_are_plain(plan, factor, i):
            copy(zs, work + i, LANES)
            for j in range(LANES):
                z, below = zs[j], row_below(row, i, size, j)
                first_fitted += z * below[terms]
                variance, weight, cs[j], ss[j] = _raise_pivot(factor + (i + j), z, variance, weight)
                for k in range(j + 1, LANES):
                    x, u = zs[k], below[i + k]
                    zs[k], below[i + k] = x - z * u, cs[j] * u + ss[j] * x
            for target in range(1, targets):
                for j in range(LANES):
                    fitted[target] += zs[j] * row_below(row, i, size, j)[terms + target]
            rotate_four(work, row, i, size, zs, cs, ss)
            row, i = row_below(row, i, size, LANES), i + LANES
            continue
        z, pivot = work[i], factor[i]
        gained = weight * z * z
        if z == 0.0 or pivot + abs(gained) <= NEGLIGIBLE * energy[i]:
            pass
        elif pivot != 0.0:
            first_fitted += z * row[terms]
            for target in range(1, targets):
                fitted[target] += z * row[terms + target]
            variance, weight, c, s = _raise_pivot(factor + i, z, variance, weight)
            if i < plan.intercept and c > 0.25:
                rotate_means(work, row, low_digits(plan, factor), size, z, s)
            else:
                rotate_one(work, row, i + 1, size, z, c, s)
                if i < plan.intercept:  # the old means hardly count, and nor does their rounding
                    fill(low_digits(plan, factor), 0.0, size)
        elif _is_new_direction(plan, factor, i, gained):
            factor[i] = gained
            for k in range(i + 1, size):
                row[k] = work[k] / z
            return np.inf
        row, i = row_below(row, i, size, 1), i + 1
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
    terms, size, work, energy = plan.terms, plan.size, plan.remainder, energy_of(plan, factor)
    copy(work, values, terms)
    for target in range(plan.targets):
        work[terms + target] = 0.0
    leverage, row, i, zs, gain = 0.0, row_of(plan, factor, 0), 0, stack(LANES), plan.gain
    while i < terms:
        if _four_are_plain(plan, factor, i):
            copy(zs, work + i, LANES)
            for j in range(LANES):
                gain[i + j] = scaled = zs[j] / factor[i + j]
                leverage += zs[j] * scaled
                for k in range(j + 1, LANES):
                    zs[k] -= zs[j] * row_below(row, i, size, j)[i + k]
            eliminate_four(work, row, i, size, zs)
            row, i = row_below(row, i, size, LANES), i + LANES
            continue
        z, pivot, scaled = work[i], factor[i], 0.0
        floor = NEGLIGIBLE * energy[i]
        if z == 0.0 or (pivot <= floor and pivot + z * z / (variance + leverage) <= floor):
            pass
        elif pivot != 0.0:
            scaled = z / pivot
            leverage += z * scaled
            eliminate(work, row, i + 1, size, z)
            if i < plan.intercept:
                eliminate(work, low_digits(plan, factor), 1, terms, z)
        elif _is_new_direction(plan, factor, i, z * z / (variance + leverage)):
            return np.inf
        gain[i] = scaled
        row, i = row_below(row, i, size, 1), i + 1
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
    terms, null, energy = plan.terms, plan.null_vector, energy_of(plan, factor)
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
