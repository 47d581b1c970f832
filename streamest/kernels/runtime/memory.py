"""The types that kernels are written in: bare pointers and routines.

Each array passed to compiled code costs unboxing and reference counting, which for a small
filter is more than its arithmetic. So kernels see only pointers, gathered in a `Plan`.
"""

from collections.abc import Callable
from typing import Any, Generic, Protocol, TypeVar, TypeVarTuple

Item = TypeVar("Item", covariant=True)
Arguments = TypeVarTuple("Arguments")


class Floats(Protocol):
    """A pointer to float64 values. `pointer + k` points k values further on."""

    def __getitem__(self, index: int, /) -> float: ...
    def __setitem__(self, index: int, value: float, /) -> None: ...
    def __add__(self, offset: int, /) -> "Floats": ...


class Ints(Protocol):
    """A pointer to int64 values."""

    def __getitem__(self, index: int, /) -> int: ...
    def __setitem__(self, index: int, value: int, /) -> None: ...
    def __add__(self, offset: int, /) -> "Ints": ...


class Many(Protocol[Item]):
    """A pointer to several plans or pointers. Python gives them as a list."""

    def __getitem__(self, index: int, /) -> Item: ...


class Routine(Generic[*Arguments]):
    """A function together with the plan that is its first argument.

    A routine compiles apart from its caller, and only if a plan points to it. One that is not
    set is false, and calling it does nothing and gives 0.
    """

    def __init__(self, function: Callable[..., int] | None = None, plan: Any = None) -> None:
        self.function, self.plan = function, plan

    def __bool__(self) -> bool:
        return self.function is not None

    def __call__(self, *arguments: *Arguments) -> int:
        return self.function(self.plan, *arguments) if self.function else 0
