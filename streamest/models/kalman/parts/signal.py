"""Quantities that are each a trend plus other parts: their states, and the columns shown."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from streamest.errors import UserError
from streamest.models.formulas.expressions import ONE, ZERO, Expr, variable
from streamest.models.formulas.parser import Scope
from streamest.models.kalman.motions.base import Axis
from streamest.models.kalman.motions.reading import Transition
from streamest.models.kalman.parts.components import Coefficient, Component, Wander
from streamest.models.kalman.parts.reading import ComponentReader
from streamest.models.kalman.sensors import Reading, Sensors
from streamest.models.kalman.settings import KalmanSettings


def has_parts(given: KalmanSettings) -> bool:
    return bool(given.seasons or given.regressors) or given.wander is not None


@dataclass(frozen=True)
class Term:
    """A state in a sum, and the input that multiplies it, if any."""

    state: str
    weight: Expr = ONE


class Signals:
    """The states of a quantity lie together: those of its trend, and then those of each part."""

    def __init__(self, given: KalmanSettings, axes: Sequence[Axis], scope: Scope) -> None:
        _check(given, axes)
        reader = ComponentReader(given, [axis.name for axis in axes], scope)
        self.axes = [Axis(it.name, (f"{it.name}_trend", *it.states[1:])) for it in axes]
        self.components: list[Component] = []
        self.states: list[str] = []
        self.shown: dict[str, list[Term]] = {}  # each output column, as a sum of states
        self.names: list[str] = []  # those columns again, so that a clash can be seen
        for axis in self.axes:
            parts = reader.read(axis.name)
            self.components += parts
            self.states += [*axis.states, *(name for part in parts for name in part.states)]
            self.names += [axis.name, *axis.states, *(part.name for part in parts)]
            added = [Term(name, part.weight) for part in parts for name in part.summed]
            self.shown[axis.name] = [Term(axis.states[0]), *added]
            self.shown |= {name: [Term(name)] for name in axis.states}
            self.shown |= {part.name: [Term(name) for name in part.summed] for part in parts}
        self.size = len(self.states) // len(axes)
        inputs = [it.column for it in self.components if isinstance(it, Coefficient)]
        self.regressors = list(dict.fromkeys(column.names("column")[0] for column in inputs))

    def formulas(self) -> dict[str, Expr]:
        """What the name of each output column means in a formula."""
        return {
            name: sum((variable("state", term.state) * term.weight for term in terms), ZERO)
            for name, terms in self.shown.items()
        }

    def readings(self, measured: Sequence[Reading]) -> list[Reading]:
        """A reading that is named after a quantity measures the whole of it."""
        return [
            replace(it, of=it.column) if it.of is None and it.column in self.shown else it
            for it in measured
        ]

    def add_motion(self, transition: Transition, dt: Expr) -> None:
        """Fill in F and Q beside the trend's."""
        index = {name: i for i, name in enumerate(self.states)}
        for part in self.components:
            first = index[part.states[0]]
            for matrix, square in (transition.step.slopes, part.F(dt)), (transition.Q, part.Q(dt)):
                for (i, j), entry in square.items():
                    matrix[first + i, first + j] = entry

    def of_trend(self) -> np.ndarray:
        return np.isin(self.states, [name for axis in self.axes for name in axis.states])

    def of_kind(self, kind: type[Component]) -> np.ndarray:
        parts = [part for part in self.components if isinstance(part, kind)]
        return np.isin(self.states, [name for part in parts for name in part.states])

    def stationary_variances(self) -> np.ndarray:
        """For each state, or NaN if it has no stationary law."""
        laws = {it.name: it.variance.value for it in self.components if isinstance(it, Wander)}
        return np.array([laws.get(name, np.nan) for name in self.states])

    def draw_start(self, random: np.random.Generator, keys: int, sensors: Sensors) -> np.ndarray:
        """[keys, states] for a simulation. Seasons and coefficients stand out from the noise."""
        noise = np.sqrt(sensors.R.numbers.diagonal())[:, None] * sensors.expected.slopes.pattern
        index, deviations = (
            {name: i for i, name in enumerate(self.states)},
            np.zeros(len(self.states)),
        )
        for part in self.components:
            first = index[part.states[0]]
            sizes = part.typical_sizes(float(noise[:, first].max()) or 1.0)
            deviations[first : first + len(sizes)] = sizes
        return deviations * random.standard_normal((keys, len(deviations)))

    def values(
        self, states: Mapping[str, np.ndarray], inputs: Mapping[str, np.ndarray]
    ) -> dict[str, np.ndarray]:
        """The output columns, from values of the states and of the regressors."""

        def value(term: Term) -> np.ndarray:
            columns = term.weight.names("column")
            return states[term.state] * inputs[columns[0]] if columns else states[term.state]

        return {name: np.sum([*map(value, terms)], axis=0) for name, terms in self.shown.items()}


def _check(given: KalmanSettings, axes: Sequence[Axis]) -> None:
    keys = "`seasons`, `wander` and `regressors`"
    if given.modes or given.H is not None:
        raise UserError(f"{keys} do not go with `{'modes' if given.modes else 'H'}`.")
    if not axes:
        raise UserError(f'{keys} add to a named `motion`, such as "level".')
    if axes[0].states[0] != axes[0].name:
        raise UserError(f"{keys} do not go with a position.")
