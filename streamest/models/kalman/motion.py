"""How the state moves: a named motion, matrices, or formulas."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

from streamest.errors import UserError
from streamest.models.formulas.expressions import Expr
from streamest.models.formulas.parser import Scope
from streamest.models.kalman.matrices import (
    Functions,
    Matrix,
    read_covariance,
    read_matrix,
    read_variance,
    read_vector,
    require_known,
)
from streamest.models.kalman.settings import Dynamics

ORDERS = {"level": 1, "constant_velocity": 2, "constant_acceleration": 3}
_SUFFIXES = ("", "_rate", "_accel")


@dataclass(frozen=True)
class Axis:
    """A quantity under a named motion: the name that `drift` knows it by, and its states."""

    name: str
    states: tuple[str, ...]


def quantity_axis(name: str, order: int) -> Axis:
    return Axis(name, tuple(name + suffix for suffix in _SUFFIXES[:order]))


def position_axes(name: str, order: int) -> tuple[Axis, Axis]:
    """North and east. They share a drift, so that turning the frame leaves Q as it is."""
    north, east = quantity_axis("north", order), quantity_axis("east", order)
    return Axis(name, ("lat", *north.states[1:])), Axis(name, ("lon", *east.states[1:]))


@dataclass(frozen=True)
class Motion:
    step: Functions
    Q: Matrix

    def variables(self) -> set[Expr]:
        return self.step.variables() | self.Q.variables()


def read_motion(
    given: Dynamics, axes: Sequence[Axis], states: Sequence[str], scope: Scope, where: str
) -> Motion:
    chosen = [key for key in ("motion", "F", "next") if getattr(given, key) is not None]
    if len(chosen) != 1:
        raise UserError(f"{where} needs exactly one of `motion`, `F` and `next`.")
    wanted, unwanted = ("drift", "Q") if given.motion else ("Q", "drift")
    if getattr(given, unwanted) is not None:
        raise UserError(
            f"{where}.{unwanted} does not go with `{chosen[0]}`, which takes `{wanted}`."
        )
    if getattr(given, wanted) is None:
        hint = " `streamest fit` can learn it." if given.motion else ""
        raise UserError(f"The key '{where}.{wanted}' is required with `{chosen[0]}`.{hint}")
    c = read_vector(given.c, states, scope, f"{where}.c")
    if given.motion:
        F, Q = _named(given, ORDERS[given.motion], axes, states, scope, f"{where}.drift")
        return Motion(Functions(F, c), Q)
    Q = read_covariance(given.Q, states, scope, f"{where}.Q")
    if given.next is None:
        return Motion(Functions(read_matrix(given.F, states, states, scope, f"{where}.F"), c), Q)
    require_known(given.next, states, f"{where}.next")
    formulas = [
        scope.parse(given.next.get(name, name), f"{where}.next.{name}") + c[i, 0]
        for i, name in enumerate(states)
    ]
    return Motion(Functions.of(formulas, states), Q)


def _named(
    given: Dynamics,
    order: int,
    axes: Sequence[Axis],
    states: Sequence[str],
    scope: Scope,
    where: str,
) -> tuple[Matrix, Matrix]:
    """The highest derivative is a random walk, and Q is its exact integral over dt.

    States beyond the order, which another mode may need, are held at zero.
    """
    names = list(dict.fromkeys(axis.name for axis in axes))
    drifts = given.drift if isinstance(given.drift, dict) else dict.fromkeys(names, given.drift)
    require_known(drifts, names, where)
    if absent := [name for name in names if name not in drifts]:
        raise UserError(f"{where} has no entry for {', '.join(map(repr, absent))}.")
    F, Q, dt = Matrix(len(states), len(states)), Matrix(len(states), len(states)), scope.names["dt"]
    index = {name: i for i, name in enumerate(states)}
    for axis in axes:
        variance = read_variance(drifts[axis.name], scope, where)
        for (i, a), (j, b) in itertools.product(enumerate(axis.states[:order]), repeat=2):
            if j >= i:
                F[index[a], index[b]] = dt ** (j - i) / math.factorial(j - i)
            power = 2 * order - 1 - i - j
            share = 1 / (math.factorial(order - 1 - i) * math.factorial(order - 1 - j) * power)
            Q[index[a], index[b]] = variance * share * dt**power
    return F, Q
