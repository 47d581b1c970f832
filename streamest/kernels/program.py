"""Runs users' expressions as instructions on an array of registers.

One compiled interpreter serves every formula, so a new job compiles nothing, and its text
never becomes machine or Python code.
"""

from enum import IntEnum, auto

import numpy as np

from streamest.kernels.runtime.compiler import inline
from streamest.kernels.runtime.memory import Floats, Ints, Routine
from streamest.kernels.runtime.plans import Plan
from streamest.kernels.runtime.simd import finite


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


class Program(Plan):
    code: Ints  # (operation, target, operand, operand) for each instruction
    length: int


def evaluate(program: Program, registers: Floats) -> int:
    """Run the instructions. Returns whether any of them gave a value that is not finite."""
    all_finite = True
    for i in range(program.length):
        line = program.code + 4 * i
        value = registers[line[1]] = _apply(line[0], registers[line[2]], registers[line[3]])
        all_finite &= finite(value)
    return not all_finite


def as_routine(code: list[int]) -> Routine[Floats]:
    """A routine that runs `code` on the registers that it is given. It is unset for no code."""
    if not code:
        return Routine()
    return Routine(evaluate, Program(code=np.array(code, np.int64), length=len(code) // 4))
