"""Arithmetic on a plain covariance, and on a tridiagonal F, in O(d²).

`bands` holds the diagonal of F, the one above and the one below, each padded with zeros.
Loads reach one float past either end of a vector, where a zero of `bands` cancels it.
"""

from streamest.kernels.kalman.factor import padded
from streamest.kernels.runtime.compiler import inline, kernel
from streamest.kernels.runtime.memory import Floats
from streamest.kernels.runtime.simd import LANES, add_scaled, dot, load, spread, store

_ROUNDING = 1e-15  # a few roundings of a product


@inline
def multiply_columns(
    out: Floats, bands: Floats, columns: Floats, stride: int, count: int, size: int
) -> None:
    """F times each of `count` columns that lie `stride` apart. Those of `out` are padded."""
    height = padded(size)
    for i in range(0, height, LANES):
        diagonal, above = load(bands + i), load(bands + (height + i))
        below, source, target = load(bands + (2 * height + i)), columns + i, out + i
        for _ in range(count):
            near = above * load(source + 1) + below * load(source + -1)
            store(target, near + diagonal * load(source))
            source, target = source + stride, target + height


@inline
def transform(P: Floats, bands: Floats, size: int, work: Floats) -> None:
    """P = F P Fᵀ."""
    height = padded(size)
    multiply_columns(work, bands, P, height, size, size)
    for j in range(size):
        diagonal, above = spread(bands[j]), spread(bands[height + j])
        below, column, target = spread(bands[2 * height + j]), work + j * height, P + j * height
        before, after = work + max(j - 1, 0) * height, work + min(j + 1, size - 1) * height
        for i in range(0, height, LANES):
            near = above * load(after + i) + below * load(before + i)
            store(target + i, near + diagonal * load(column + i))


@kernel
def shear(P: Floats, i: int, amount: float, size: int) -> None:
    """Add `amount` times state i + 2 to state i, which is the rest of a trend with three states."""
    height = padded(size)
    add_scaled(P + i * height, amount, P + (i + 2) * height, size)
    for j in range(size):
        P[j * height + i] += amount * P[j * height + i + 2]


@inline
def mirror(P: Floats, j: int, size: int) -> None:
    """Copy column j to row j. Rounding parts the two, and nothing in the filter would mend it."""
    height = padded(size)
    for i in range(size):
        P[i * height + j] = P[j * height + i]


@inline
def multiply(out: Floats, P: Floats, h: Floats, size: int) -> float:
    """Fill the padded `out` with P hᵀ, and return h P hᵀ."""
    height = padded(size)
    for i in range(0, height, LANES):
        even = odd = spread(0.0)
        column = P + i
        for j in range(0, size - 1, 2):
            even = even + spread(h[j]) * load(column)
            odd = odd + spread(h[j + 1]) * load(column + height)
            column = column + 2 * height
        if size & 1:
            even = even + spread(h[size - 1]) * load(column)
        store(out + i, even + odd)
    return dot(h, out, size)


@inline
def subtract_outer(P: Floats, v: Floats, gain: Floats, size: int) -> None:
    """P -= v gainᵀ, where v is padded."""
    height = padded(size)
    for i in range(0, height, LANES):
        lanes, column = load(v + i), P + i
        for j in range(size):
            store(column, load(column) - lanes * spread(gain[j]))
            column = column + height


@kernel
def add_outer(P: Floats, weight: float, vector: Floats, size: int) -> None:
    for j in range(size):
        if vector[j]:
            add_scaled(P + j * padded(size), weight * vector[j], vector, size)


@kernel
def mend_cancellation(
    P: Floats, h: Floats, noise: float, v: Floats, gain: Floats, size: int
) -> None:
    """Restore the digits lost in an update by a reading far surer than its forecast.

    Afterwards P hᵀ must equal noise · gain, and that gives the state that lost most from the
    others. They are left no surer than rounding allows, so that no variance goes negative.
    """
    height, most = padded(size), 0
    for j in range(size):
        P[j * height + j] += _ROUNDING * v[j] * gain[j]
        mirror(P, j, size)
        if abs(h[j] * v[j]) > abs(h[most] * v[most]):
            most = j
    column = P + most * height
    for j in range(size):
        if j != most:
            P[j * height + most] = 0.0
            column[j] = (noise * gain[j] - dot(h, P + j * height, size)) / h[most]
    column[most] = 0.0
    column[most] = max((noise * gain[most] - dot(h, column, size)) / h[most], 0.0)
    mirror(P, most, size)
