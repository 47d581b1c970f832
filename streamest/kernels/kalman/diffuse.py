"""The exact diffuse start: directions of the state about which nothing is known yet.

The covariance is P + κ A Aᵀ as κ grows without limit. A block's unknowns are stored as a count
and then the columns of A. A reading that sees one of them resolves it, and removes its column.
This is Durbin and Koopman's exact initial filter (2012, sections 5.2 and 6.4), in factored form.
"""

from streamest.kernels.kalman.factor import add_outer
from streamest.kernels.runtime.compiler import inline, kernel
from streamest.kernels.runtime.memory import Floats
from streamest.kernels.runtime.simd import copy, fill, unless_rounding


@inline
def set_all_unknown(unknowns: Floats, size: int) -> None:
    fill(unknowns, 0.0, 1 + size * size)
    unknowns[0] = size
    for i in range(size):
        unknowns[1 + i * size + i] = 1.0


@inline
def is_unknown(unknowns: Floats, i: int, size: int) -> bool:
    for column in range(int(unknowns[0])):  # noqa: SIM110 (numba has no generators)
        if unknowns[1 + column * size + i] != 0.0:
            return True
    return False


@inline
def is_never_read(unknowns: Floats, h: Floats, size: int) -> bool:
    """Whether some unknown lies wholly among the states that h reads."""
    for column in range(int(unknowns[0])):
        within = True
        for i in range(size):
            within &= h[i] != 0.0 or unknowns[1 + column * size + i] == 0.0
        if within:
            return True
    return False


@kernel
def _overlap(h: Floats, direction: Floats, size: int) -> float:
    value, terms = 0.0, 0.0
    for i in range(size):
        value += h[i] * direction[i]
        terms += abs(h[i] * direction[i])
    return unless_rounding(value, terms)


@kernel
def most_seen(unknowns: Floats, h: Floats, size: int) -> int:
    """The unknown that h·x depends on most, or -1 if h·x is determined."""
    best, largest = -1, 0.0
    for column in range(int(unknowns[0])):
        seen = abs(_overlap(h, unknowns + (1 + column * size), size))
        if seen > largest:
            best, largest = column, seen
    return best


@kernel
def _subtract(direction: Floats, scale: float, other: Floats, size: int) -> None:
    if scale != 0.0:
        for i in range(size):
            direction[i] = unless_rounding(direction[i] - scale * other[i], direction[i])


@inline
def _drop(unknowns: Floats, column: int, size: int) -> None:
    unknowns[0] -= 1.0
    copy(unknowns + (1 + column * size), unknowns + (1 + int(unknowns[0]) * size), size)


@inline
def drop_state(unknowns: Floats, i: int, size: int) -> None:
    """Remove the unknowns that touch a state."""
    for column in range(int(unknowns[0]) - 1, -1, -1):
        if unknowns[1 + column * size + i] != 0.0:
            _drop(unknowns, column, size)


@kernel
def resolve(
    unknowns: Floats,
    factor: Floats,
    h: Floats,
    variance: float,
    gain: Floats,
    size: int,
    work: Floats,
) -> float:
    """Finish an update, given the ordinary one's `variance` and `gain`, if h sees an unknown.

    Returns how strongly it does, or 0. The gain K then puts the whole innovation into that
    unknown, and (I - K h) P (I - K h)ᵀ + K R Kᵀ is the ordinary result plus one outer product.
    """
    column = most_seen(unknowns, h, size)
    if column < 0:
        return 0.0
    direction = unknowns + (1 + column * size)
    seen = _overlap(h, direction, size)
    for i in range(size):
        exact = direction[i] / seen
        work[i], gain[i] = unless_rounding(exact - gain[i], exact), exact
    add_outer(factor, variance, work, size)
    _drop(unknowns, column, size)
    for other in range(int(unknowns[0])):
        direction = unknowns + (1 + other * size)
        _subtract(direction, _overlap(h, direction, size), gain, size)
    return seen


@kernel
def move(unknowns: Floats, F: Floats, size: int, work: Floats, rescale: bool) -> None:
    """A = F A, and then column elimination, lest a long gap make the columns parallel.

    Elimination leaves the likelihood as it is. Rescaling does not, so it is done only on
    request, or to keep a direction that is never observed from overflowing.
    """
    for column in range(int(unknowns[0])):
        direction = unknowns + (1 + column * size)
        for i in range(size):
            work[i] = _overlap(F + i * size, direction, size)
        copy(direction, work, size)
    column = 0
    while column < unknowns[0]:
        direction, pivot = unknowns + (1 + column * size), 0
        for i in range(size):
            if abs(direction[i]) > abs(direction[pivot]):
                pivot = i
        length = direction[pivot]
        if length == 0.0:
            _drop(unknowns, column, size)
            continue
        for other in range(column + 1, int(unknowns[0])):
            later = unknowns + (1 + other * size)
            _subtract(later, later[pivot] / length, direction, size)
        if rescale or not 1e-100 < abs(length) < 1e100:
            for i in range(size):
                direction[i] /= length
        column += 1
