"""The parts of a signal, as in Harvey, Forecasting, Structural Time Series Models (1989).

Each is a process in continuous time, so that its F and Q are exact for any step.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass

from streamest.kernels.program import Op
from streamest.models.formulas.expressions import ONE, ZERO, Expr, operation
from streamest.models.kalman.motions.base import Square
from streamest.models.kalman.motions.damped import faded, remaining


@dataclass(frozen=True)
class Component(ABC):
    """One part of one quantity."""

    name: str  # of its output column
    variance: Expr

    @property
    def states(self) -> list[str]:
        return [self.name]

    @property
    def summed(self) -> list[str]:
        """The states that add up to its output column."""
        return self.states

    @property
    def weight(self) -> Expr:
        """Of that column in the signal."""
        return ONE

    def typical_sizes(self, noise: float) -> list[float]:
        """The deviations with which a simulation draws the first states, beside such noise."""
        return [noise]

    @abstractmethod
    def F(self, dt: Expr) -> Square:
        """The transition over `dt`."""

    def Q(self, dt: Expr) -> Square:
        return {(i, i): self.variance * dt for i in range(len(self.states))}


@dataclass(frozen=True)
class Season(Component):
    """For each harmonic, a pair of states that turns, and whose first is its present value."""

    period: float
    harmonics: tuple[int, ...]

    @property
    def states(self) -> list[str]:
        return [f"{self.name}_{half}{k}" for k in self.harmonics for half in ("cos", "sin")]

    @property
    def summed(self) -> list[str]:
        return self.states[::2]

    def typical_sizes(self, noise: float) -> list[float]:
        return [5 * noise / k for k in self.harmonics for _ in range(2)]

    def F(self, dt: Expr) -> Square:
        # Whole periods go first, so that a long gap costs the angle no digits.
        turns, F = operation(Op.MOD, dt, self.period) / self.period, {}
        for number, k in enumerate(self.harmonics):
            angle, i = turns * (math.tau * k), 2 * number
            F[i, i] = F[i + 1, i + 1] = operation(Op.COS, angle)
            F[i, i + 1] = operation(Op.SIN, angle)
            F[i + 1, i] = ZERO - F[i, i + 1]
        return F


@dataclass(frozen=True)
class Wander(Component):
    """An Ornstein-Uhlenbeck process, whose stationary variance is `variance`."""

    time: float

    def typical_sizes(self, noise: float) -> list[float]:
        return [math.sqrt(self.variance.value or 0.0)]

    def F(self, dt: Expr) -> Square:
        return {(0, 0): remaining(dt / self.time)}

    def Q(self, dt: Expr) -> Square:
        return {(0, 0): self.variance * faded(2 * dt / self.time)}


@dataclass(frozen=True)
class Coefficient(Component):
    """What one unit of a column adds. It is a random walk."""

    column: Expr

    @property
    def weight(self) -> Expr:
        return self.column

    def F(self, dt: Expr) -> Square:
        return {(0, 0): ONE}
