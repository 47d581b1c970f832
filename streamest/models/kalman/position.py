"""What a position adds to a model: limits on its motion, a prior without it, and its bias."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from streamest.errors import UserError
from streamest.models.formulas.expressions import Expr, variable
from streamest.models.formulas.parser import Scope
from streamest.models.kalman.by_quantity import read_duration
from streamest.models.kalman.matrices import Functions, read_variance
from streamest.models.kalman.motions.damped import faded, remaining
from streamest.models.kalman.motions.reading import Transition
from streamest.models.kalman.sensors import Reading

POSITION = ("lat", "lon")


@dataclass(frozen=True)
class BiasState:
    """The slow error of a receiver along one axis: a first-order Gauss-Markov process."""

    name: str
    variance: float
    time: float


def read_biases(readings: Sequence[Reading], scope: Scope) -> list[BiasState]:
    biases = []
    for reading in readings:
        if reading.bias:
            where = f"kalman.measure.{reading.entry}.bias"
            variance = read_variance(reading.bias.std, scope, f"{where}.std").value
            if variance is None:
                raise UserError(f"{where}.std must be a number, and cannot depend on a column.")
            time = read_duration(reading.bias.time, scope.time, f"{where}.time")
            biases.append(BiasState(reading.bias_state, variance, time))
    return biases


def with_biases(motion: Transition, biases: Sequence[BiasState], dt: Expr) -> Transition:
    """The motion of the other states, followed by that of the biases."""
    count, step = len(biases), motion.step
    F, Q = step.slopes.padded(count, count), motion.Q.padded(count, count)
    kept = [remaining(dt / bias.time) for bias in biases]
    for i, (bias, share) in enumerate(zip(biases, kept, strict=True), len(motion.Q.numbers)):
        F[i, i], Q[i, i] = share, bias.variance * faded(2 * dt / bias.time)
    moved = [share * variable("state", bias.name) for bias, share in zip(biases, kept, strict=True)]
    formulas = step.formulas and [*step.formulas, *moved]
    return Transition(Functions(F, step.offsets.padded(count, 0), formulas), Q)


def check_motion(motion: Transition, where: str) -> None:
    """The filter's origin follows the estimate, so no motion may depend on where it is."""
    F = motion.step.slopes
    only_added_to = np.array_equal(F.numbers[:, :2], np.eye(len(F.numbers), 2))
    if not only_added_to or any(column < 2 for _, column in F.formulas):
        raise UserError(
            f"{where}: a motion may only add metres to lat and lon, as in "
            'lat = "lat + north_rate * dt", and no other state may depend on them.'
        )


def unplaced_prior(
    given: Sequence[object], x0: np.ndarray, P0: np.ndarray, biases: Sequence[BiasState]
) -> tuple[np.ndarray, np.ndarray]:
    """A prior of the other states and the biases, with NaN for the position."""
    tables = all(isinstance(each, Mapping) for each in given)
    if not tables or x0[:2].any() or P0[:2].any():
        raise UserError(
            "A position starts from its first fix. Give kalman.x0 and kalman.P0 as tables by name, "
            "without lat and lon."
        )
    mean = np.concatenate([[math.nan] * 2, x0[2:], np.zeros(len(biases))])
    return mean, np.diag([*P0.diagonal(), *(bias.variance for bias in biases)])


def bearings(states: Sequence[str]) -> list[int]:
    """The east and the north state of each pair that turns with the meridian."""
    index, pairs = {name: i for i, name in enumerate(states)}, [1, 0]
    for name in states:
        north = "_".join("north" if word == "east" else word for word in name.split("_"))
        if north != name and north in index:
            pairs += [index[name], index[north]]
    return pairs
