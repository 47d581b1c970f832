"""What a named motion must give."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

from streamest.models.formulas.expressions import Expr

Square = dict[tuple[int, int], Expr]  # the entries that are not zero


class Motion(ABC):
    """How one quantity moves. Its states are the quantity, and then what drives it."""

    suffixes: tuple[str, ...]  # of the names of its states

    @abstractmethod
    def F(self, dt: Expr) -> Square:
        """The transition over `dt`."""

    @abstractmethod
    def Q(self, dt: Expr, variance: Expr) -> Square:
        """The noise that gathers over `dt`, where `variance` is the square of `drift`."""


@dataclass(frozen=True)
class Axis:
    """A quantity under a named motion: the name that `drift` knows it by, and its states."""

    name: str
    states: tuple[str, ...]


def quantity_axis(name: str, motion: Motion) -> Axis:
    return Axis(name, tuple(name + suffix for suffix in motion.suffixes))


def position_axes(name: str, motion: Motion) -> tuple[Axis, Axis]:
    """North and east. They share a drift, so that turning the frame leaves Q as it is."""
    north, east = quantity_axis("north", motion), quantity_axis("east", motion)
    return Axis(name, ("lat", *north.states[1:])), Axis(name, ("lon", *east.states[1:]))
