"""The exact start, for states that the first readings barely tell apart.

This is de Jong's augmented filter (1991; Durbin and Koopman 2012, section 5.7), with the
regression on δ solved by Givens rotations. Nothing is divided by a small number until it is asked
for, so nearly dependent readings cost no digits. `storage` gives the symbols.

A row of R is zero until a reading sees that part of δ, and its diagonal is then called a pivot.
"""

import math

import numpy as np

from streamest.kernels.kalman.plain.banded import add_outer
from streamest.kernels.kalman.plain.storage import (
    FIRST_WEIGHT,
    HAS_PRIOR,
    REACH,
    RIGHT_SIDE,
    WEIGHT_RANGE,
    covariance_of,
    record_of,
    row_of,
    vector_of,
)
from streamest.kernels.kalman.plan import MEAN, KalmanPlan, factor_of, triangle, unknowns_of
from streamest.kernels.runtime.compiler import inline, kernel
from streamest.kernels.runtime.memory import Floats
from streamest.kernels.runtime.simd import add_scaled, copy, dot, fill

# A value is well determined once the start adds at most this many times the variance of a reading.
WELL_DETERMINED = 25.0
# Relative to its terms, a sum below this is what rounding leaves of harmonics that alias.
UNSEEN = 1e-11
EXACT = 1e-290  # the variance that stands for none
NEGLIGIBLE = 1e-270  # a variance that can only have come from that


@inline
def directions_of(plan: KalmanPlan, estimate: Floats, block: int) -> tuple[Floats, int]:
    """The columns of A, and how many there are."""
    unknowns = unknowns_of(plan, estimate, block)
    return unknowns + 1, int(unknowns[0])


@inline
def _first_reach(h: Floats, reach: Floats, size: int) -> float:
    """The reach of h·x, by that of its first state."""
    for i in range(size):
        if h[i]:
            return reach[i] / abs(h[i])
    return 0.0


@kernel
def solve(plan: KalmanPlan, estimate: Floats, block: int, h: Floats, w: Floats) -> int:
    """Solve w R = h A, so that the start adds w·z to the mean of h·x, and w·w to its variance.

    Returns the first part of δ that h·x depends on and no reading has seen, or else -1.
    """
    size, R = plan.size, factor_of(plan, estimate, block)
    A, count = directions_of(plan, estimate, block)
    reach = vector_of(plan, estimate, block, REACH)
    for j in range(count):
        w[j] = dot(h, A + j * size, size)
    for j in range(count):
        row = row_of(R, j, size)
        if row[j]:
            w[j] /= row[j]
            add_scaled(w + (j + 1), -w[j], row + (j + 1), count - j - 1)
        elif w[j]:
            own_reach, terms = _first_reach(h, reach, size), 0.0
            for i in range(size):
                weight = abs(h[i]) + (reach[i] / own_reach if own_reach else 0.0)
                terms += weight * abs(A[j * size + i])
            for i in range(j):
                terms += abs(w[i] * row_of(R, i, size)[j])
            if abs(w[j]) > UNSEEN * terms:
                return j
            w[j] = 0.0
    return -1


@kernel
def offset_if_determined(
    plan: KalmanPlan, estimate: Floats, block: int, h: Floats, known: float, w: Floats
) -> float:
    """What the start adds to the mean of h·x, or NaN while that is not well determined.

    It is judged beside `known`, a variance that it would have anyway. Fills `w` as `solve` does.
    """
    count = directions_of(plan, estimate, block)[1]
    if solve(plan, estimate, block, h, w) >= 0:
        return np.nan
    vague = dot(w, w, count) > WELL_DETERMINED * known
    if vague and not record_of(plan, estimate, block)[HAS_PRIOR]:
        return np.nan
    return dot(w, vector_of(plan, estimate, block, RIGHT_SIDE), count)


@inline
def reading_variance(plan: KalmanPlan, estimate: Floats, block: int, h: Floats) -> float:
    """The variance of one reading, in the units of h·x. Infinite if none depends on that."""
    reach = _first_reach(h, vector_of(plan, estimate, block, REACH), plan.size)
    return 1.0 / (reach * reach)


@kernel
def note_reach(plan: KalmanPlan, estimate: Floats, block: int, h: Floats, deviation: float) -> None:
    reach, first = (
        vector_of(plan, estimate, block, REACH),
        vector_of(plan, estimate, block, FIRST_WEIGHT),
    )
    ranges = vector_of(plan, estimate, block, WEIGHT_RANGE)
    for i in range(plan.size):
        if h[i]:
            first[i] = first[i] or h[i]
            ranges[i] = max(ranges[i], abs(h[i] - first[i]))
            reach[i] = (ranges[i] or abs(first[i])) / deviation


@kernel
def rotate(row: Floats, x: Floats, count: int) -> tuple[float, float]:
    """The Givens rotation that moves x[0] into row[0]. Returns its cosine and sine."""
    larger, smaller = max(abs(row[0]), abs(x[0])), min(abs(row[0]), abs(x[0]))
    length = math.copysign(larger * math.sqrt(1.0 + (smaller / larger) ** 2), row[0])
    cosine, sine = row[0] / length, x[0] / length
    for k in range(1, count):
        row[k], x[k] = cosine * row[k] + sine * x[k], cosine * x[k] - sine * row[k]
    row[0] = length
    return cosine, sine


@kernel
def rotate_in(
    R: Floats, z: Floats, x: Floats, y: float, count: int, unseen: int, size: int
) -> tuple[float, float]:
    """Add the equation x δ = y + a standard normal error, whose new pivot is `unseen`, if any.

    Returns by what factor the product of the pivots grew, and the residual. Leaves x R⁻¹ in x.
    """
    growth = 1.0
    for j in range(count):
        row, entry = row_of(R, j, size), x[j]
        if j == unseen and entry:
            copy(row + j, x + j, count - j)
            fill(x + j, 0.0, count - j)
            z[j], x[j] = y, 1.0 / growth
            return growth * abs(entry), 0.0
        if row[j] and entry:
            cosine, sine = rotate(row + j, x + j, count - j)
            z[j], y = cosine * z[j] + sine * y, cosine * y - sine * z[j]
            x[j], growth = sine / growth, growth / cosine
        else:
            x[j] = 0.0
    return growth, y


@kernel
def add_start_gain(gain: Floats, A: Floats, R: Floats, x: Floats, count: int, size: int) -> None:
    """gain += A R⁻¹ x. Spoils x."""
    for j in range(count - 1, -1, -1):
        row = row_of(R, j, size)
        if row[j]:
            x[j] = (x[j] - dot(row + (j + 1), x + (j + 1), count - j - 1)) / row[j]
            add_scaled(gain, x[j], A + j * size, size)


@kernel
def separate(plan: KalmanPlan, estimate: Floats, block: int, B: Floats) -> None:
    """Fill B with A R⁻¹, for independent parts of δ. A column without a pivot stays unknown."""
    size, R = plan.size, factor_of(plan, estimate, block)
    A, count = directions_of(plan, estimate, block)
    copy(B, A, count * size)
    for j in range(count):
        row, column = row_of(R, j, size), B + j * size
        if row[j]:
            for i in range(size):
                column[i] /= row[j]
            for k in range(j + 1, count):
                add_scaled(B + k * size, -row[k], column, size)


@kernel
def take_pivots(plan: KalmanPlan, estimate: Floats, block: int, B: Floats) -> int:
    """Put what is known of δ into the mean, and keep only the rest as unknowns.

    Returns how many columns it has moved to the front of B. The covariance must gain those.
    """
    size, R = plan.size, factor_of(plan, estimate, block)
    A, count = directions_of(plan, estimate, block)
    z, reach = vector_of(plan, estimate, block, RIGHT_SIDE), vector_of(plan, estimate, block, REACH)
    taken = 0
    for j in range(count):
        column = B + j * size
        if row_of(R, j, size)[j]:
            add_scaled(estimate + (MEAN + block * size), z[j], column, size)
            copy(B + taken * size, column, size)
            taken += 1
            continue
        largest = 0.0
        for i in range(size):
            largest = max(largest, abs(column[i]) * reach[i])
        for i in range(size):
            is_rounding = 0.0 < abs(column[i]) * reach[i] < 1e-3 * UNSEEN * largest
            A[(j - taken) * size + i] = 0.0 if is_rounding else column[i]
    unknowns_of(plan, estimate, block)[0] = count - taken
    fill(R, 0.0, triangle(size))
    fill(z, 0.0, size)
    return taken


@kernel
def fold_if_determined(plan: KalmanPlan, estimate: Floats, block: int, B: Floats) -> None:
    """End the start for all that readings have seen, if all of that is well determined."""
    size, R = plan.size, factor_of(plan, estimate, block)
    reach = vector_of(plan, estimate, block, REACH)
    separate(plan, estimate, block, B)
    for j in range(directions_of(plan, estimate, block)[1]):
        for i in range(size if row_of(R, j, size)[j] else 0):
            if (B[j * size + i] * reach[i]) ** 2 > WELL_DETERMINED:
                return
    for j in range(take_pivots(plan, estimate, block, B)):
        add_outer(covariance_of(plan, estimate, block), 1.0, B + j * size, size)
