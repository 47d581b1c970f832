"""Reads the keys that say how the state moves."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from streamest.errors import UserError, suggestion
from streamest.models.formulas.expressions import Expr
from streamest.models.formulas.parser import Scope
from streamest.models.kalman.by_quantity import by_quantity, read_duration
from streamest.models.kalman.matrices import (
    Functions,
    Matrix,
    read_covariance,
    read_matrix,
    read_variance,
    read_vector,
    require_known,
)
from streamest.models.kalman.motions.base import Axis, Motion
from streamest.models.kalman.motions.damped import Damped
from streamest.models.kalman.motions.registry import MOTIONS
from streamest.models.kalman.settings import Dynamics


@dataclass(frozen=True)
class Transition:
    step: Functions
    Q: Matrix

    def variables(self) -> set[Expr]:
        return self.step.variables() | self.Q.variables()

    def varies_by(self) -> set[Expr]:
        """What Q depends on, and F if the motion is linear."""
        return self.Q.variables() | (set() if self.step.formulas else self.step.slopes.variables())


def named_motion(given: Dynamics, where: str) -> Motion | None:
    if given.motion is not None and given.motion not in MOTIONS:
        hint = suggestion(given.motion, [*MOTIONS, *(["vehicle"] if where == "kalman" else [])])
        raise UserError(f"{where}.motion: {given.motion!r:.80} is unknown. {hint}")
    return MOTIONS.get(given.motion or "")


def read_damping(given: object, axes: Sequence[Axis], time: str | None) -> dict[str, float]:
    """The time constant of each quantity that has one. A table may leave some out."""
    if given is None:
        return {}
    if not axes or len(axes[0].states) == 1:
        raise UserError(
            "kalman.damping needs a named `motion` that has a rate. For a level, use `wander`."
        )
    names = list(dict.fromkeys(axis.name for axis in axes))
    table = given if isinstance(given, dict) else dict.fromkeys(names, given)
    require_known(table, names, "kalman.damping")
    return {name: read_duration(each, time, "kalman.damping") for name, each in table.items()}


def read_motion(
    given: Dynamics,
    axes: Sequence[Axis],
    damping: Mapping[str, float],
    states: Sequence[str],
    scope: Scope,
    where: str,
) -> Transition:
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
        F, Q = _named(given, MOTIONS[given.motion], axes, damping, states, scope, f"{where}.drift")
        return Transition(Functions(F, c), Q)
    Q = read_covariance(given.Q, states, scope, f"{where}.Q")
    if given.next is None:
        return Transition(
            Functions(read_matrix(given.F, states, states, scope, f"{where}.F"), c), Q
        )
    require_known(given.next, states, f"{where}.next")
    formulas = [
        scope.parse(given.next.get(name, name), f"{where}.next.{name}") + c[i, 0]
        for i, name in enumerate(states)
    ]
    return Transition(Functions.of(formulas, states), Q)


def _named(
    given: Dynamics,
    named: Motion,
    axes: Sequence[Axis],
    damping: Mapping[str, float],
    states: Sequence[str],
    scope: Scope,
    where: str,
) -> tuple[Matrix, Matrix]:
    names = list(dict.fromkeys(axis.name for axis in axes))
    drifts, moves = by_quantity(given.drift, names, where), []
    for axis in axes:
        fades = axis.name in damping and len(named.suffixes) > 1
        motion = Damped(named, damping[axis.name]) if fades else named
        moves.append((axis, motion, read_variance(drifts[axis.name], scope, where)))
    return named_matrices(moves, states, scope.names["dt"])


def named_matrices(
    moves: Sequence[tuple[Axis, Motion, Expr]], states: Sequence[str], dt: Expr
) -> tuple[Matrix, Matrix]:
    """F and Q, from each axis's motion and squared drift. States that it lacks are held at zero."""
    F, Q = Matrix(len(states), len(states)), Matrix(len(states), len(states))
    index = {name: i for i, name in enumerate(states)}
    for axis, motion, variance in moves:
        places = [index[name] for name in axis.states]
        for matrix, square in (F, motion.F(dt)), (Q, motion.Q(dt, variance)):
            for (i, j), entry in square.items():
                matrix[places[i], places[j]] = entry
    return F, Q
