"""A vehicle, as three modes: parked, cruising at a steady velocity, and manoeuvring.

A manoeuvre is an acceleration that fades (Singer 1970), so it is not carried far into a gap.
"""

from collections.abc import Mapping, Sequence

from streamest.errors import UserError
from streamest.models.formulas.parser import Scope
from streamest.models.kalman.by_quantity import by_quantity
from streamest.models.kalman.matrices import Functions, read_variance, read_vector, require_known
from streamest.models.kalman.motions.base import Axis, Motion, position_axes, quantity_axis
from streamest.models.kalman.motions.damped import Damped
from streamest.models.kalman.motions.polynomial import ConstantAcceleration, ConstantVelocity, Level
from streamest.models.kalman.motions.reading import Transition, named_matrices
from streamest.models.kalman.settings import KalmanSettings

VEHICLE = "vehicle"
MODES = ("parked", "cruising", "manoeuvring")
# Those of a car, in metres and seconds. `slip` is the drift of the position while it moves.
DRIFTS = {"parked": 0.01, "cruising": 0.1, "manoeuvring": 1.0, "slip": 0.1}
DWELL = 30.0
MANOEUVRE_TIME = 5.0


def vehicle_axes(position: str | None, quantities: Sequence[str]) -> list[Axis]:
    """With a position, other quantities have a constant velocity. Without, they are its axes."""
    if position is None:
        return [quantity_axis(name, ConstantAcceleration()) for name in quantities]
    others = [quantity_axis(name, ConstantVelocity()) for name in quantities]
    return [*position_axes(position, ConstantAcceleration()), *others]


def read_vehicle(
    given: KalmanSettings,
    axes: Sequence[Axis],
    damping: Mapping[str, float],
    states: Sequence[str],
    scope: Scope,
) -> tuple[list[Transition], dict[str, float]]:
    """The motion of each mode, and the variance with which each acceleration starts."""
    if clashes := [key for key in ("modes", "F", "next", "Q") if getattr(given, key) is not None]:
        raise UserError(f'kalman.{clashes[0]} does not go with motion = "vehicle".')
    driven = [axis for axis in axes if len(axis.states) == 3]
    others = [axis for axis in axes if axis not in driven]
    drifts = _read_drifts(given.drift, [axis.name for axis in others])
    variances = {name: read_variance(it, scope, "kalman.drift") for name, it in drifts.items()}
    times = {axis.name: damping.get(axis.name, MANOEUVRE_TIME) for axis in driven}

    def motion(mode: str, axis: Axis) -> Motion:
        if axis in others:
            steady = ConstantVelocity()
            return Damped(steady, damping[axis.name]) if axis.name in damping else steady
        if mode == "manoeuvring":
            return Damped(ConstantAcceleration(), times[axis.name])
        return Level() if mode == "parked" else ConstantVelocity()

    c, transitions = read_vector(given.c, states, scope, "kalman.c"), []
    for mode in MODES:
        moves = [
            (it, motion(mode, it), variances[it.name if it in others else mode]) for it in axes
        ]
        F, Q = named_matrices(moves, states, scope.names["dt"])
        for axis in driven if mode != "parked" else ():
            at = states.index(axis.states[0])
            Q[at, at] += variances["slip"] * scope.names["dt"]
        transitions.append(Transition(Functions(F, c), Q))
    variance = variances["manoeuvring"].value
    starts = {it.states[2]: variance * times[it.name] / 2 for it in driven if variance is not None}
    return transitions, starts


def _read_drifts(given: object, others: Sequence[str]) -> dict[str, object]:
    """One number is the drift of a manoeuvre, and that of cruising keeps its proportion."""
    if given is not None and not isinstance(given, dict):
        share = DRIFTS["cruising"] / DRIFTS["manoeuvring"]
        cruising = f"{share} * ({given})" if isinstance(given, str) else share * float(str(given))
        given = {"cruising": cruising} | dict.fromkeys(["manoeuvring", *others], given)
    require_known(given or {}, [*DRIFTS, *others], "kalman.drift")
    return by_quantity(DRIFTS | (given or {}), [*DRIFTS, *others], "kalman.drift")
