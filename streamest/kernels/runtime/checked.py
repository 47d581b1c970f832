"""With STREAMEST_CHECKED=1, the same kernels run as Python, and every access is checked.

That is thousands of times slower, and is meant for tests.
"""

import math
import operator
import os
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np

CHECKED = os.environ.get("STREAMEST_CHECKED") == "1"

# Compiled code gives NaN or infinity where `math` raises.
_LENIENT = ["sqrt", "log", "log1p", "exp", "expm1", "sin", "cos", "atan2", "hypot"]
_MATH = SimpleNamespace(**(vars(math) | {name: getattr(np, name) for name in _LENIENT}))


class Pointer:
    """A place in an array."""

    __slots__ = ("array", "offset")

    def __init__(self, array: Any, offset: int = 0) -> None:
        self.array, self.offset = array, offset

    def __add__(self, offset: int) -> "Pointer":
        return Pointer(self.array, self.offset + operator.index(offset + 0))

    def __getitem__(self, index: int) -> Any:
        return self.array[self.place(index)]

    def __setitem__(self, index: int, value: Any) -> None:
        self.array[self.place(index)] = value

    def place(self, index: int) -> int:
        if not 0 <= self.offset + index < len(self.array):
            raise MemoryFault(f"a kernel reached entry {self.offset + index} of {len(self.array)}")
        return self.offset + index


class MemoryFault(BaseException):
    """It is no `Exception`, so that nothing takes it for bad input."""


def as_python(function: Callable[..., Any]) -> Any:
    if "math" in function.__globals__:
        function.__globals__["math"] = _MATH
    return function


def stack(count: int) -> Pointer:
    return Pointer(np.full(count, np.nan))


def prefetch(place: Pointer) -> None:
    pass


def load(source: Pointer) -> np.ndarray:
    return np.array(source.array[source.place(0) : source.place(3) + 1])


def store(target: Pointer, lanes: np.ndarray) -> None:
    target.array[target.place(0) : target.place(3) + 1] = lanes


def spread(value: float) -> np.ndarray:
    return np.full(4, value)


def total(lanes: np.ndarray) -> Any:
    return (lanes[0] + lanes[2]) + (lanes[1] + lanes[3])
