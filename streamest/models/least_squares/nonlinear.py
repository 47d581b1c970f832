"""The `[nonlinear]` table: a target that follows any formula of parameters and columns."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Self

import numpy as np

from streamest.errors import UserError
from streamest.kernels import rows
from streamest.kernels.least_squares.nonlinear import descent, review, step
from streamest.kernels.least_squares.nonlinear.plan import SCHEDULE, CurvePlan
from streamest.models.formulas.expressions import derivative, variable
from streamest.models.formulas.parser import Scope
from streamest.models.least_squares.layout import FACTOR_PARTS, Shape
from streamest.models.least_squares.regression import FitSettings, Regression
from streamest.models.least_squares.simulation import evaluate, feed
from streamest.models.model import Simulator
from streamest.models.state import DamagedState, Part
from streamest.settings import read_settings

MAX_PARAMETERS = 64
MAX_BUFFER = 10_000

# Where between its bounds a parameter starts. The middle is often zero, or a point of symmetry.
_OFF_CENTRE = 0.382
_UNBOUNDED = (-math.inf, math.inf)
# The plan's scratch.
_FACTORS = ("accepted", "attempted", "pinned")
_POINTS = ("proposal", "candidate", "heat_winner", "best")
_VECTORS = (*_POINTS, "scales", "unit_row", "slopes", "travelled", "gradient")


class NonlinearSettings(FitSettings, frozen=True, kw_only=True):
    """The keys of `[nonlinear]`."""

    target: str
    formula: str
    start: dict[str, float] | None = None
    bounds: dict[str, tuple[float, float]] | None = None
    buffer: int = 256

    def problems(self) -> Iterator[str]:
        yield from super().problems()
        start, bounds = self.start or {}, self.bounds or {}
        if not 0 < (count := len(start | bounds)) <= MAX_PARAMETERS:
            yield f"start and bounds must name from 1 to {MAX_PARAMETERS} parameters, not {count}."
        for name in start | bounds:
            low, high = bounds.get(name, _UNBOUNDED)
            if not low < high:
                yield f"bounds of {name!r} must be [low, high], not [{low}, {high}]."
            elif name not in start and not math.isfinite(high - low):
                yield f"start must give {name!r}, since one of its bounds is infinite."
            elif name in start and not (math.isfinite(start[name]) and low <= start[name] <= high):
                yield f"start of {name!r} must be finite and within its bounds, not {start[name]}."
        key, kept = ("window", self.window) if self.window else ("buffer", self.buffer)
        if not 2 * count <= kept <= MAX_BUFFER:
            yield f"{key} must be from {2 * count} to {MAX_BUFFER:,} rows, not {kept}."


class NonlinearModel(Regression):
    """Recursive Gauss-Newton, with the slopes taken from the formula."""

    kind = "nonlinear"
    settings: NonlinearSettings

    def __init__(self, settings: NonlinearSettings, time: str | None, known: Sequence[str] | None):
        super().__init__(settings, time, known)
        start, bounds = settings.start or {}, settings.bounds or {}
        self.labels = list(start | bounds)
        self.states = tuple(self.labels)
        self.parameters = [variable("parameter", name) for name in self.labels]
        # Given a list of columns, even an empty one, bad text is refused and not taken for a name.
        names = dict(zip(self.labels, self.parameters, strict=True))
        self.formula = Scope(time, self.known or (), names).parse(
            settings.formula, "nonlinear.formula"
        )
        if unused := [name for name in self.labels if name not in self.formula.names("parameter")]:
            raise UserError(f"nonlinear.formula does not use the parameter {unused[0]!r}.")
        self.slopes = [derivative(self.formula, parameter) for parameter in self.parameters]
        limits = [bounds.get(name, _UNBOUNDED) for name in self.labels]
        self.lower, self.upper = (np.array(side) for side in zip(*limits, strict=True))
        between = {name: low + _OFF_CENTRE * (high - low) for name, (low, high) in bounds.items()}
        self.start = np.array([(between | start)[name] for name in self.labels])
        self.searches = bool(np.isfinite(self.upper - self.lower).any())
        self.set_columns([self.formula], [settings.target])
        self.buffer = settings.window or settings.buffer
        self._row_width = rows.COLUMNS + len(self.columns) + 1
        terms = len(self.labels)
        kept = {"estimate": 3 * terms, "schedule": SCHEDULE}
        kept["sample"] = self.buffer * (self._row_width + 1)
        more = tuple(Part(name, size, in_format_1=True) for name, size in kept.items())
        fades = settings.fades
        self.shape = Shape(terms, 1, sandwich=fades, guarded=fades, kept=self.buffer, more=more)
        self.set_schema(self.shape.schema)

    def plan(self, *, inspected: bool = False) -> CurvePlan:
        registers = self.registers()
        first = registers.variables(self.parameters)
        residual = self.scope.column(self.settings.target) - self.formula
        reading = self.reading_fields(registers, [*self.slopes, residual], self.formula)
        plan = self.new_plan(CurvePlan, self.shape, reading, inspected)
        plan.set(step=step.step, step_late=step.step_late, predict=step.predict)
        plan.set(review=review.review, linearise=descent.linearise, descend=descent.descend)
        plan.set(search=descent.search if self.searches else None)
        plan.set(parameters=reading["row"][first:], start=self.start)
        plan.set(lower=self.lower, upper=self.upper, buffer=self.buffer, registers=self._row_width)
        plan.set(schedule_at=self.schema.at("schedule"), sample_at=self.schema.at("sample"))
        plan.scratch(saved=self._row_width, **dict.fromkeys(_FACTORS, plan.factor_width))
        plan.scratch(**dict.fromkeys(_VECTORS, plan.size))
        return plan

    def carried_from(self, old: Self, states: np.ndarray) -> np.ndarray:
        """Only the bounds, the start, a constant noise and the rate of forgetting may change."""
        self.check_same_rows(old)
        ours, theirs = ((m.formula, m.labels, m.columns, m.settings.window) for m in (self, old))
        if ours != theirs or self.buffer != old.buffer:
            raise DamagedState("a nonlinear fit must keep its formula, its buffer and its window")
        states[:, old.schema["held"]] *= self.settings.fades
        carried = self.schema.restore(states, old.schema.layout)
        if self.shape.sandwich != old.shape.sandwich:
            carried[:, self.schema["tracked"]] = 0.0
        if self.shape.sandwich and not old.shape.sandwich:  # so far B = A
            for name in FACTOR_PARTS:
                carried[:, self.schema[f"second_{name}"]] = carried[:, self.schema[name]]
        return carried

    def simulator(self, random: np.random.Generator, keys: int) -> Simulator:
        """Each key's parameters are in the middle half of their bounds, or else are the start."""
        truth = np.repeat(self.start[:, None], keys, axis=1)
        for values, low, high in zip(truth, self.lower, self.upper, strict=True):
            if np.isfinite(high - low):
                values[:] = low + (high - low) * random.uniform(0.25, 0.75, keys)
        known = dict(zip(self.parameters, truth, strict=True))
        return feed(self, random, truth, lambda given: evaluate([self.formula], {**given, **known}))


def build(
    table: Mapping[str, Any], time: str | None, columns: Sequence[str] | None
) -> NonlinearModel:
    return NonlinearModel(read_settings(NonlinearSettings, table, "nonlinear."), time, columns)
