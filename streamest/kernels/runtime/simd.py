"""Short vector arithmetic.

LLVM vectorises only loops of sixteen or more, and a filter's are shorter, so the hot ones
work on explicit lanes of four. That also fixes the order of every sum.
"""

import operator
from typing import TYPE_CHECKING, Any, Protocol

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from streamest.kernels.runtime.compiler import inline
from streamest.kernels.runtime.memory import Floats

LANES = 4
# A sum this small beside its terms is rounding error. Being relative, it is free of units.
ROUNDING = 2e-13

_VECTOR = ir.VectorType(ir.DoubleType(), LANES)
_LANE = ir.IntType(32)


class Lanes(Protocol):
    """Four floats in one register."""

    def __add__(self, other: "Lanes", /) -> "Lanes": ...
    def __sub__(self, other: "Lanes", /) -> "Lanes": ...
    def __mul__(self, other: "Lanes", /) -> "Lanes": ...


class _LanesType(types.Type):
    pass


_lanes = _LanesType("Lanes")
register_model(_LanesType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR))


def _define(operation: Any, instruction: str) -> None:
    type_callable(operation)(lambda _: lambda a, b: _lanes if a == b == _lanes else None)
    lower_builtin(operation, _LanesType, _LanesType)(
        lambda context, builder, signature, args: getattr(builder, instruction)(*args)
    )


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")

if TYPE_CHECKING:

    def load(source: Floats) -> Lanes: ...
    def store(target: Floats, lanes: Lanes) -> None: ...
    def spread(value: float) -> Lanes: ...
    def total(lanes: Lanes) -> float: ...

else:

    @intrinsic
    def load(_, source):
        def emit(context, builder, signature, args):
            return builder.load(builder.bitcast(args[0], _VECTOR.as_pointer()), align=8)

        return _lanes(source), emit

    @intrinsic
    def store(_, target, lanes):
        def emit(context, builder, signature, args):
            builder.store(args[1], builder.bitcast(args[0], _VECTOR.as_pointer()), align=8)

        return types.void(target, lanes), emit

    @intrinsic
    def spread(_, value):
        def emit(context, builder, signature, args):
            lanes = _VECTOR(ir.Undefined)
            for lane in range(LANES):
                lanes = builder.insert_element(lanes, args[0], _LANE(lane))
            return lanes

        return _lanes(types.float64), emit

    @intrinsic
    def total(_, lanes):
        def emit(context, builder, signature, args):
            a, b, c, d = (builder.extract_element(args[0], _LANE(lane)) for lane in range(LANES))
            return builder.fadd(builder.fadd(a, c), builder.fadd(b, d))

        return types.float64(lanes), emit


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
