"""The inner loops of the factor: a new row, `work`, meets one or four rows of U.

Row i + 1 of U starts `size - 2 - i` values after row i. Taking four at once gives the same bits,
for a quarter of the passes over `work`.
"""

from streamest.kernels.runtime.compiler import inline
from streamest.kernels.runtime.memory import Floats
from streamest.kernels.runtime.simd import LANES, load, spread, store


@inline
def rotate_one(
    work: Floats, row: Floats, first: int, end: int, z: float, c: float, s: float
) -> None:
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
def rotate_means(work: Floats, means: Floats, low: Floats, end: int, z: float, s: float) -> None:
    """`rotate_one` for the intercept, whose row holds the means, in twice the precision.

    A column far from zero, such as Unix time, then loses no digits of its spread.
    """
    for k in range(1, end):
        mean = means[k]
        work[k] = error = (work[k] - z * mean) - z * low[k]
        step = low[k] + s * error
        means[k] = moved = mean + step
        low[k] = step - (moved - mean)


@inline
def eliminate(work: Floats, row: Floats, first: int, end: int, z: float) -> None:
    whole = first + ((end - first) & (LANES - 1))
    for k in range(first, whole):
        work[k] -= z * row[k]
    for block in range((end - whole) >> 2):
        k = whole + LANES * block
        store(work + k, load(work + k) - spread(z) * load(row + k))


@inline
def row_below(row: Floats, i: int, size: int, j: int) -> Floats:
    """Row i + j, given row i."""
    return row + (j * (size - 2 - i) - (j * (j - 1) >> 1))


@inline
def rotate_four(
    work: Floats, row: Floats, i: int, size: int, z: Floats, c: Floats, s: Floats
) -> None:
    """`rotate_one` with rows i to i + 3, in the columns that follow their pivots."""
    whole = size - ((size - i) & (LANES - 1))
    for block in range(1, (size - i) >> 2):
        k = i + LANES * block
        xs = load(work + k)
        for j in range(LANES):
            cell = row_below(row, i, size, j) + k
            us = load(cell)
            store(cell, spread(c[j]) * us + spread(s[j]) * xs)
            xs = xs - spread(z[j]) * us
        store(work + k, xs)
    for extra in range((size - i) & (LANES - 1)):
        x = work[whole + extra]
        for j in range(LANES):
            cell = row_below(row, i, size, j) + (whole + extra)
            x, cell[0] = x - z[j] * cell[0], c[j] * cell[0] + s[j] * x
        work[whole + extra] = x


@inline
def eliminate_four(work: Floats, row: Floats, i: int, size: int, z: Floats) -> None:
    whole = size - ((size - i) & (LANES - 1))
    for block in range(1, (size - i) >> 2):
        k = i + LANES * block
        xs = load(work + k)
        for j in range(LANES):
            xs = xs - spread(z[j]) * load(row_below(row, i, size, j) + k)
        store(work + k, xs)
    for extra in range((size - i) & (LANES - 1)):
        x = work[whole + extra]
        for j in range(LANES):
            x -= z[j] * row_below(row, i, size, j)[whole + extra]
        work[whole + extra] = x
