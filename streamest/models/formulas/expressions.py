"""Formulas as graphs that can be differentiated."""

import math
import weakref
from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from streamest.kernels.program import Op, apply

Operand: TypeAlias = "Expr | float"


class Expr:
    """A constant, a variable, or an operation on others.

    Equal expressions are one object, so a part that recurs is computed once.

    >>> x = variable("state", "x")
    >>> derivative(x * x + 1, x) is x + x
    True
    """

    __slots__ = ("__weakref__", "name", "op", "operands", "value", "variables")

    def __init__(self, op: Op | None = None, operands: tuple["Expr", ...] = ()) -> None:
        self.op, self.operands = op, operands
        self.value: float | None = None  # of a constant
        self.name = ("", "")  # the kind and the name of a variable
        self.variables: frozenset[Expr] = frozenset().union(*(a.variables for a in operands))

    def names(self, kind: str) -> list[str]:
        """The variables of one kind that this depends on."""
        return sorted(each.name[1] for each in self.variables if each.name[0] == kind)

    def __add__(self, other: Operand) -> "Expr":
        return operation(Op.ADD, self, other)

    def __sub__(self, other: Operand) -> "Expr":
        return operation(Op.SUBTRACT, self, other)

    def __rsub__(self, other: float) -> "Expr":
        return operation(Op.SUBTRACT, other, self)

    def __mul__(self, other: Operand) -> "Expr":
        return operation(Op.MULTIPLY, self, other)

    def __truediv__(self, other: Operand) -> "Expr":
        return operation(Op.DIVIDE, self, other)

    def __rtruediv__(self, other: float) -> "Expr":
        return operation(Op.DIVIDE, other, self)

    def __pow__(self, other: Operand) -> "Expr":
        return operation(Op.POW, self, other)

    def __neg__(self) -> "Expr":
        return self * -1.0

    __radd__, __rmul__ = __add__, __mul__


_known: weakref.WeakValueDictionary[object, Expr] = weakref.WeakValueDictionary()


def constant(value: float) -> Expr:
    made = Expr()
    made.value = float(value) + 0.0  # -0.0 becomes 0.0
    return _known.setdefault(made.value, made)


def variable(kind: str, name: str = "") -> Expr:
    """A value that is known only at run time, such as a column or a state."""
    made = Expr()
    made.name, made.variables = (kind, name), frozenset([made])
    return _known.setdefault(made.name, made)


ZERO, ONE = constant(0.0), constant(1.0)
DT, TIME = variable("dt"), variable("time")


def operation(op: Op, *given: Operand) -> Expr:
    """`op` applied to one or two operands, simplified where that is exact."""
    operands = tuple(each if isinstance(each, Expr) else constant(each) for each in given)
    a, b = operands[0], operands[-1]
    if a.value is not None and b.value is not None:
        with np.errstate(all="ignore"):
            return constant(apply(op, np.float64(a.value), np.float64(b.value)))
    simpler = _simplified(op, a, b)
    return simpler or _known.setdefault((op, *map(id, operands)), Expr(op, operands))


def _simplified(op: Op, a: Expr, b: Expr) -> Expr | None:
    if op in (Op.ADD, Op.SUBTRACT) and b is ZERO:
        return a
    if (op is Op.ADD and a is ZERO) or (op is Op.MULTIPLY and a is ONE):
        return b
    if op in (Op.MULTIPLY, Op.DIVIDE, Op.POW) and b is ONE:
        return a
    if (op in (Op.MULTIPLY, Op.DIVIDE) and a is ZERO) or (op is Op.MULTIPLY and b is ZERO):
        return ZERO
    if op is Op.POW and b.value in (0, 2, 3, 4, 5):
        return math.prod([a] * int(b.value), start=ONE)
    return None


def _first_is_larger(a: Expr, b: Expr) -> Expr:
    return (operation(Op.SIGN, a - b) + 1) / 2


# The partial derivatives of f = op(a, b) by each operand.
_PARTIALS: dict[Op, Callable[[Expr, Expr, Expr], tuple[Operand, ...]]] = {
    Op.ADD: lambda f, a, b: (1, 1),
    Op.SUBTRACT: lambda f, a, b: (1, -1),
    Op.MULTIPLY: lambda f, a, b: (b, a),
    Op.DIVIDE: lambda f, a, b: (1 / b, -f / b),
    # Where a is 0 and b is positive, f is 0 whatever b is; the sign keeps the logarithm finite.
    Op.POW: lambda f, a, b: (
        b * a ** (b - 1),
        f * operation(Op.LOG, a + (1 - operation(Op.SIGN, a))),
    ),
    Op.MOD: lambda f, a, b: (1, -operation(Op.FLOOR, a / b)),
    Op.SQRT: lambda f, a, b: (0.5 / f,),
    Op.EXP: lambda f, a, b: (f,),
    Op.LOG: lambda f, a, b: (1 / a,),
    Op.SIN: lambda f, a, b: (operation(Op.COS, a),),
    Op.COS: lambda f, a, b: (-operation(Op.SIN, a),),
    Op.TAN: lambda f, a, b: (1 + f * f,),
    Op.ASIN: lambda f, a, b: (1 / operation(Op.SQRT, 1 - a * a),),
    Op.ACOS: lambda f, a, b: (-1 / operation(Op.SQRT, 1 - a * a),),
    Op.ATAN: lambda f, a, b: (1 / (1 + a * a),),
    Op.ATAN2: lambda f, a, b: (b / (a * a + b * b), -a / (a * a + b * b)),
    Op.HYPOT: lambda f, a, b: (a / f, b / f),
    Op.SINH: lambda f, a, b: (operation(Op.COSH, a),),
    Op.COSH: lambda f, a, b: (operation(Op.SINH, a),),
    Op.TANH: lambda f, a, b: (1 - f * f,),
    Op.ABS: lambda f, a, b: (operation(Op.SIGN, a),),
    Op.SIGN: lambda f, a, b: (0,),
    Op.FLOOR: lambda f, a, b: (0,),
    Op.MIN: lambda f, a, b: (_first_is_larger(b, a), _first_is_larger(a, b)),
    Op.MAX: lambda f, a, b: (_first_is_larger(a, b), _first_is_larger(b, a)),
}


def in_order(roots: list[Expr]) -> list[Expr]:
    """Every part of `roots` once, each after its operands."""
    ordered: dict[Expr, None] = {}
    stack = roots[::-1]
    while stack:
        waiting = [each for each in stack[-1].operands if each not in ordered]
        if waiting:
            stack += waiting
        else:
            ordered[stack.pop()] = None
    return list(ordered)


def derivative(expression: Expr, by: Expr) -> Expr:
    """The derivative of `expression` by the variable `by`."""
    if by not in expression.variables:
        return ZERO
    slopes = {by: ONE}
    for part in in_order([expression]):
        if part.op and by in part.variables:
            partials = _PARTIALS[part.op](part, part.operands[0], part.operands[-1])
            pairs = zip(part.operands, partials, strict=True)
            slopes[part] = sum((slopes.get(a, ZERO) * partial for a, partial in pairs), ZERO)
    return slopes[expression]


def substitute(expression: Expr, values: dict[Expr, Expr]) -> Expr:
    """`expression` with some variables replaced."""
    replaced = dict(values)
    for part in in_order([expression]):
        if part.op:
            replaced[part] = operation(part.op, *(replaced.get(a, a) for a in part.operands))
    return replaced.get(expression, expression)


def is_linear(expression: Expr, kind: str) -> bool:
    """Whether `expression` is affine in the variables of one kind."""
    for part in in_order([expression]):
        varying = [bool(each.names(kind)) for each in part.operands]
        scaled = (part.op is Op.MULTIPLY and not all(varying)) or (
            part.op is Op.DIVIDE and not varying[1]
        )
        if any(varying) and part.op not in (Op.ADD, Op.SUBTRACT) and not scaled:
            return False
    return True
