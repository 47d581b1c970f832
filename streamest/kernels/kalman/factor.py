"""Covariances as U D Uᵀ, which cannot lose symmetry or go negative.

U is unit upper triangular and D is diagonal. A factor is packed by column, with D in the place
of U's ones. The algorithms and their symbols are those of Bierman, Factorization Methods for
Discrete Sequential Estimation (1977).
"""

from streamest.kernels.kalman.plan import triangle
from streamest.kernels.runtime.compiler import inline, kernel
from streamest.kernels.runtime.memory import Floats
from streamest.kernels.runtime.simd import (
    LANES,
    ROUNDING,
    add_scaled,
    dot,
    fill,
    load,
    spread,
    store,
    total,
    unless_rounding,
)

# Relative to the diagonal: a pivot below the first is zero, and one below minus the second
# shows that the matrix is no covariance.
_SINGULAR, INDEFINITE = 4e-15, 1e-8
_SETTLED = 1e-14
_SMALLEST = 1e-307  # whose reciprocal is still finite


@kernel
def factorise(factor: Floats, matrix: Floats, size: int) -> bool:
    """Factor a square matrix, and say whether it is positive semi-definite."""
    valid = True
    for j in range(size - 1, -1, -1):
        column, variance = factor + triangle(j), matrix[j * size + j]
        for i in range(j + 1):
            column[i] = matrix[j * size + i]
        for k in range(j + 1, size):
            later = factor + triangle(k)
            if later[j] != 0.0:
                add_scaled(column, -later[j] * later[k], later, j + 1)
        if column[j] > _SINGULAR * variance:
            for i in range(j):
                column[i] /= column[j]
        else:
            valid &= column[j] >= -INDEFINITE * variance
            for i in range(j):
                valid &= column[i] * column[i] <= INDEFINITE * variance * matrix[i * size + i]
            fill(column, 0.0, j + 1)
    return valid


@inline
def variance_of(factor: Floats, i: int, size: int) -> float:
    variance = factor[triangle(i) + i]
    for k in range(i + 1, size):
        column = factor + triangle(k)
        variance += column[i] * column[i] * column[k]
    return variance


@inline
def variance_along(factor: Floats, h: Floats, size: int) -> float:
    variance = 0.0
    for j in range(size):
        column = factor + triangle(j)
        variance += column[j] * (h[j] + dot(column, h, j)) ** 2
    return variance


@inline
def expand(packed: Floats, factor: Floats, size: int) -> None:
    """The upper triangle of the covariance, packed by column."""
    for k in range(size):
        column, result = factor + triangle(k), packed + triangle(k)
        result[k] = column[k]
        for j in range(k):
            result[j] = column[j] * column[k]
            add_scaled(packed + triangle(j), result[j], column, j + 1)


@kernel
def whiten(rows: Floats, width: int, factor: Floats, count: int) -> None:
    """Multiply `count` rows by U⁻¹. Noise with this factor then has the diagonal covariance D."""
    for k in range(count - 1, 0, -1):
        column = factor + triangle(k)
        for i in range(k):
            if column[i] != 0.0:
                add_scaled(rows + i * width, -column[i], rows + k * width, width)


@inline
def observe(factor: Floats, h: Floats, noise: float, gain: Floats, size: int) -> float:
    """Condition on one noisy reading of h·x. Fills `gain`, and returns h P hᵀ + noise.

    Bierman's update (chapter V), with f = Uᵀ hᵀ, v = D f, and α the running `variance`.
    """
    variance, inverse = noise, 1.0 / noise
    for j in range(size):
        column = factor + triangle(j)
        f = h[j] + dot(column, h, j)
        v = column[j] * f
        step, before = -f * inverse, variance
        variance += f * v
        inverse = 1.0 / variance
        column[j] *= before * inverse
        whole = j & -LANES
        for i in range(0, whole, LANES):
            u, b = load(column + i), load(gain + i)
            store(column + i, u + spread(step) * b)
            store(gain + i, b + spread(v) * u)
        for i in range(j & (LANES - 1)):
            entry, so_far = column[whole + i], gain[whole + i]
            column[whole + i], gain[whole + i] = entry + step * so_far, so_far + v * entry
        gain[j] = v
    for i in range(size):
        gain[i] *= inverse
    return variance


@kernel
def observe_exactly(factor: Floats, h: Floats, gain: Floats, size: int) -> float:
    """`observe` for a reading without noise.

    What such a reading settles must end as a true zero. Were rounding error left in its place,
    the next perfect reading would divide by that, and wipe out a real variance.
    """
    variance = 0.0
    for j in range(size):
        column = factor + triangle(j)
        f, terms = h[j], abs(h[j])
        for i in range(j):
            f += column[i] * h[i]
            terms += abs(column[i] * h[i])
        f = unless_rounding(f, terms)
        v = column[j] * f
        step, before = (-f / variance if variance else 0.0), variance
        variance += f * v
        if variance:
            column[j] *= before / variance
        for i in range(j):
            entry = column[i]
            column[i] = unless_rounding(entry + step * gain[i], entry)
            gain[i] = unless_rounding(gain[i] + v * entry, gain[i])
        gain[j] = v
    for i in range(size):
        gain[i] = gain[i] / variance if variance else 0.0
    return variance


@kernel
def add_outer(factor: Floats, weight: float, vector: Floats, size: int) -> None:
    """P += weight · vector vectorᵀ, for a weight that is not negative. Spoils `vector`.

    Agee and Turner's rank-one update (Bierman, chapter III).
    """
    for j in range(size - 1, -1, -1):
        column, v = factor + triangle(j), vector[j]
        if weight * v * v == 0.0:
            continue
        pivot = column[j] + weight * v * v
        keep, take = column[j] / pivot, weight * v / pivot
        for i in range(j):
            entry = vector[i]
            vector[i] = unless_rounding(entry - v * column[i], entry)
            column[i] = keep * column[i] + take * entry
        column[j], weight = pivot, weight * keep


@inline
def padded(count: int) -> int:
    return (count + LANES - 1) & -LANES


def transform_scratch(size: int) -> int:
    """How much `work` is enough for `transform`."""
    return 3 * (size + LANES) ** 2


@inline
def _four_rows(matrix: Floats, width: int, i: int, count: int) -> tuple[Floats, ...]:
    """Rows to work on together, which spares loads. Past the end, the last is done again."""
    first, last = matrix + i * width, count - 1 - i
    return (
        first,
        first + min(1, last) * width,
        first + min(2, last) * width,
        first + min(3, last) * width,
    )


@inline
def _add_product(rows: Floats, wide: int, F: Floats, unit: Floats, size: int) -> None:
    """rows += F · unit, where `unit` is upper triangular and padded."""
    narrow = padded(size)
    for i in range(0, size, 4):
        (a, b, c, d), (Fa, Fb, Fc, Fd) = (
            _four_rows(rows, wide, i, size),
            _four_rows(F, size, i, size),
        )
        for k in range(0, narrow, LANES):
            A, B, C, D = load(a + k), load(b + k), load(c + k), load(d + k)
            for j in range(min(k + LANES, size)):
                u = load(unit + (j * narrow + k))
                A, B = A + spread(Fa[j]) * u, B + spread(Fb[j]) * u
                C, D = C + spread(Fc[j]) * u, D + spread(Fd[j]) * u
            store(a + k, A)
            store(b + k, B)
            store(c + k, C)
            store(d + k, D)


@inline
def _project_out(
    rows: Floats, wide: int, j: int, length: int, weighted: Floats, inverse: float, shares: Floats
) -> None:
    """Take from each row before row j its share of that row, and note the shares."""
    row = rows + j * wide
    for i in range(0, j, 4):
        (a, b, c, d), (sa, sb, sc, sd) = _four_rows(rows, wide, i, j), _four_rows(shares, 1, i, j)
        w = load(weighted)
        A, B, C, D = load(a) * w, load(b) * w, load(c) * w, load(d) * w
        for k in range(LANES, length, LANES):
            w = load(weighted + k)
            A, B = A + load(a + k) * w, B + load(b + k) * w
            C, D = C + load(c + k) * w, D + load(d + k) * w
        p, q, r, s = total(A) * inverse, total(B) * inverse, total(C) * inverse, total(D) * inverse
        sa[0], sb[0], sc[0], sd[0] = p, q, r, s
        for k in range(0, length, LANES):
            w = load(row + k)
            A, B = load(a + k) - spread(p) * w, load(b + k) - spread(q) * w
            C, D = load(c + k) - spread(r) * w, load(d + k) - spread(s) * w
            store(a + k, A)
            store(b + k, B)
            store(c + k, C)
            store(d + k, D)


@inline
def transform(
    factor: Floats, F: Floats, noise: Floats, scale: float, size: int, work: Floats
) -> None:
    """P = F P Fᵀ + scale · Q, where `noise` is the factor of Q: Thornton's update (chapter VI).

    The rows of [F U, U_Q] are made orthogonal under the weights [D, D_Q], from the last up.
    The columns of U_Q are in reverse, so that row j is zero from entry 2·size - j on.
    """
    narrow, wide = padded(size), padded(2 * size)
    weights, weighted, rows = work, work + wide, work + 2 * wide
    unit = rows + size * wide
    for i in range(0, (size + 2) * wide + size * narrow, LANES):
        store(work + i, spread(0.0))
    for j in range(size):
        column, other, mirror = factor + triangle(j), noise + triangle(j), 2 * size - 1 - j
        for i in range(j):
            unit[i * narrow + j], rows[i * wide + mirror] = column[i], other[i]
        unit[j * narrow + j], rows[j * wide + mirror] = 1.0, 1.0
        weights[j], weights[mirror] = column[j], scale * other[j]
    _add_product(rows, wide, F, unit, size)

    for done in range(size):
        j = size - 1 - done
        column, row, length = factor + triangle(j), rows + j * wide, padded(2 * size - j)
        lanes = spread(0.0)
        for k in range(0, length, LANES):
            scaled = load(weights + k) * load(row + k)
            store(weighted + k, scaled)
            lanes = lanes + scaled * load(row + k)
        pivot = column[j] = total(lanes)
        # With no noise of its own, a row may depend on the later ones. Its pivot is then zero.
        if weights[size + done] == 0.0 and pivot <= ROUNDING**2 * variance_of(factor, j, size):
            pivot = column[j] = 0.0
        inverse = 1.0 / pivot if pivot > _SMALLEST else 0.0
        _project_out(rows, wide, j, length, weighted, inverse, column)


@inline
def unchanged(factor: Floats, before: Floats, size: int) -> bool:
    """Whether two factors differ only by rounding, in whatever units the states have."""
    for j in range(size):
        new, old = factor + triangle(j), before + triangle(j)
        if not abs(new[j] - old[j]) <= _SETTLED * old[j]:
            return False
        for i in range(j):
            room = old[i] * old[i] * old[j] + before[triangle(i) + i]
            if not (new[i] - old[i]) ** 2 * old[j] <= _SETTLED**2 * room:
                return False
    return True
