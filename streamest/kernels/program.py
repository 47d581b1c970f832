"""Runs users' expressions as instructions on an array of registers.

One compiled interpreter serves every formula, so a new job compiles nothing, and its text
never becomes machine or Python code.
"""

from enum import IntEnum, auto

import numpy as np

from streamest.kernels.runtime.compiler import inline
from streamest.kernels.runtime.memory import Floats, Ints


class Op(IntEnum):
    COPY = auto()
    ADD = auto()
    SUBTRACT = auto()
    MULTIPLY = auto()
    DIVIDE = auto()
    POW = auto()
    MOD = auto()
    SQRT = auto()
    EXP = auto()
    LOG = auto()
    SIN = auto()
    COS = auto()
    TAN = auto()
    ASIN = auto()
    ACOS = auto()
    ATAN = auto()
    ATAN2 = auto()
    HYPOT = auto()
    SINH = auto()
    COSH = auto()
    TANH = auto()
    ABS = auto()
    SIGN = auto()
    FLOOR = auto()
    MIN = auto()
    MAX = auto()


# fmt: off
def apply(op: int, a: float, b: float) -> float:
    """One operation. Constants are folded by running this same function uncompiled."""
    if op == Op.COPY: return a
    if op == Op.ADD: return a + b
    if op == Op.SUBTRACT: return a - b
    if op == Op.MULTIPLY: return a * b
    if op == Op.DIVIDE: return a / b
    if op == Op.POW: return float(a**b)
    if op == Op.MOD: return a % b
    if op == Op.SQRT: return float(np.sqrt(a))
    if op == Op.EXP: return float(np.exp(a))
    if op == Op.LOG: return float(np.log(a))
    if op == Op.SIN: return float(np.sin(a))
    if op == Op.COS: return float(np.cos(a))
    if op == Op.TAN: return float(np.tan(a))
    if op == Op.ASIN: return float(np.arcsin(a))
    if op == Op.ACOS: return float(np.arccos(a))
    if op == Op.ATAN: return float(np.arctan(a))
    if op == Op.ATAN2: return float(np.arctan2(a, b))
    if op == Op.HYPOT: return float(np.hypot(a, b))
    if op == Op.SINH: return float(np.sinh(a))
    if op == Op.COSH: return float(np.cosh(a))
    if op == Op.TANH: return float(np.tanh(a))
    if op == Op.ABS: return abs(a)
    if op == Op.SIGN: return float(np.sign(a))
    if op == Op.FLOOR: return float(np.floor(a))
    if op == Op.MIN: return float(np.minimum(a, b))
    return float(np.maximum(a, b))
# fmt: on


_apply = inline(apply)


def evaluate(code: Ints, registers: Floats) -> int:
    """Run `code`: a count, then that many of (operation, target, operand, operand)."""
    for i in range(code[0]):
        line = code + (1 + 4 * i)
        registers[line[1]] = _apply(line[0], registers[line[2]], registers[line[3]])
    return 0
