"""Short vector arithmetic.

LLVM vectorises only loops of sixteen or more, and a filter's are shorter, so the hot ones
work on explicit lanes of four. That also fixes the order of every sum.
"""

from typing import TYPE_CHECKING, Protocol

from streamest.kernels.runtime import checked, lowering
from streamest.kernels.runtime.compiler import inline
from streamest.kernels.runtime.memory import Floats, Ints

LANES = 4
# A sum this small beside its terms is rounding error. Being relative, it is free of units.
ROUNDING = 2e-13


class Lanes(Protocol):
    """Four floats in one register."""

    def __add__(self, other: "Lanes", /) -> "Lanes": ...
    def __sub__(self, other: "Lanes", /) -> "Lanes": ...
    def __mul__(self, other: "Lanes", /) -> "Lanes": ...


if TYPE_CHECKING:

    def load(source: Floats) -> Lanes: ...
    def store(target: Floats, lanes: Lanes) -> None: ...
    def spread(value: float) -> Lanes: ...
    def total(lanes: Lanes) -> float: ...

    def stack(count: int) -> Floats:
        """Scratch of a constant size. Nothing else can point at it, so it may live in registers."""

    def prefetch(place: Floats | Ints) -> None:
        """Start fetching memory that will soon be written."""

else:
    _primitives = checked if checked.CHECKED else lowering
    load, store, spread = _primitives.load, _primitives.store, _primitives.spread
    total, stack, prefetch = _primitives.total, _primitives.stack, _primitives.prefetch


@inline
def dot(a: Floats, b: Floats, count: int) -> float:
    """The sum of a[i] * b[i]."""
    whole, result = count & -LANES, 0.0
    if whole:
        lanes = load(a) * load(b)
        for i in range(LANES, whole, LANES):
            lanes = lanes + load(a + i) * load(b + i)
        result = total(lanes)
    for i in range(count & (LANES - 1)):
        result += a[whole + i] * b[whole + i]
    return result


@inline
def add_scaled(target: Floats, scale: float, source: Floats, count: int) -> None:
    """target += scale * source."""
    whole = count & -LANES
    for i in range(0, whole, LANES):
        store(target + i, load(target + i) + spread(scale) * load(source + i))
    for i in range(count & (LANES - 1)):
        target[whole + i] += scale * source[whole + i]


@inline
def copy(target: Floats, source: Floats, count: int) -> None:
    whole = count & -LANES
    for i in range(0, whole, LANES):
        store(target + i, load(source + i))
    for i in range(count & (LANES - 1)):
        target[whole + i] = source[whole + i]


@inline
def fill(target: Floats, value: float, count: int) -> None:
    for i in range(count):
        target[i] = value


@inline
def finite(value: float) -> bool:
    return value - value == 0.0


@inline
def all_finite(values: Floats, count: int) -> bool:
    for i in range(count):  # noqa: SIM110 (numba has no generators)
        if not finite(values[i]):
            return False
    return True


@inline
def unless_rounding(value: float, size: float) -> float:
    """A sum whose terms have the given size, or zero if they cancelled but for rounding."""
    return 0.0 if abs(value) <= ROUNDING * abs(size) else value
