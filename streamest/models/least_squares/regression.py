"""What linear and nonlinear least squares share: noise, drift, and the core of a plan."""

import functools
import json
import math
from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Self, TypeVar

import msgspec
import numpy as np

from streamest.errors import UserError
from streamest.kernels import rows
from streamest.kernels.least_squares import covariance, drift, noise, report
from streamest.kernels.least_squares.plan import FACTOR, STATISTICS, FitPlan
from streamest.kernels.program import Op
from streamest.models.formulas.expressions import ONE, ZERO, Expr, operation, variable
from streamest.models.formulas.parser import Scope
from streamest.models.formulas.registers import Registers
from streamest.models.least_squares.layout import Shape
from streamest.models.model import Model
from streamest.models.state import MAX_STATE_BYTES, DamagedState, Layout, Schema
from streamest_connectors.parsing.spans import span_seconds

MAX_COEFFICIENTS = 2048

AnyPlan = TypeVar("AnyPlan", bound=FitPlan)

_SAMPLE_WEIGHT = variable("weight")
# Each offset in a plan, and the part of the state that starts there.
_OFFSETS = {
    "sums_at": "target_sums",
    "tracked_at": "covariance",
    "second_at": "second_energy",
    "previous_at": "previous",
    "guard_at": "guarded_solution",
    "window_at": "peak_energy",
    "estimate_at": "estimate",
    "noise_at": "calibration",
}


class FitSettings(msgspec.Struct, frozen=True, kw_only=True):
    """The keys that `[rls]` and `[nonlinear]` share."""

    forgetting: float = 1.0
    half_life: float | str | None = None
    window: int | None = None
    weight: str | None = None
    noise: float | str | None = None
    statistics: bool = False

    def problems(self) -> Iterator[str]:
        """What is wrong with these settings, each starting with a key."""
        if not 0 < self.forgetting <= 1:
            yield f"forgetting must be above 0 and at most 1, not {self.forgetting}."
        given = {"window": self.window, "noise": self.noise}
        try:
            given["half_life"] = None if self.half_life is None else self.half_life_span
        except UserError as error:
            yield str(error)
        for name, value in given.items():
            if isinstance(value, int | float) and not 0 < value < math.inf:
                yield f"{name} must be a positive number, not {value}."
        if (self.forgetting != 1) + (self.half_life is not None) + (self.window is not None) > 1:
            yield "forgetting, half_life and window each set the memory. Give only one."

    @property
    def fades(self) -> bool:
        return self.forgetting < 1 or self.half_life is not None

    @property
    def interval_level(self) -> float:
        """The probability of each row's interval, or 0 for none."""
        return getattr(self, "interval", None) or 0.0

    @property
    def half_life_span(self) -> float:
        """In the time's units, or 0 for none."""
        return 0.0 if self.half_life is None else span_seconds(self.half_life, "half_life")


@functools.cache
def _defaults(kind: type[FitSettings]) -> dict[str, Any]:
    return {field.name: field.default for field in msgspec.structs.fields(kind)}


class Regression(Model):
    """A model whose rows become regressors and targets for the least-squares kernels.

    Its columns are the inputs, those that give the noise, and the targets. The register after
    them is a further weight, for callers that give one with each sample.
    """

    kind: str
    settings: FitSettings
    shape: Shape
    labels: list[str]  # the names of one target's coefficients, as a user would say them
    always_apart = False  # whether several targets never share a fit

    def __init__(self, settings: FitSettings, time: str | None, known: Sequence[str] | None):
        super().__init__(settings, time, known)
        if problems := [f"{self.kind}.{problem}" for problem in settings.problems()]:
            raise UserError(*problems)
        self.scope = Scope(time, self.known)
        self.weight, self.noise, self.sigma = ONE, ONE, 0.0
        if settings.weight is not None:
            self.weight = self.scope.parse(settings.weight, f"{self.kind}.weight")
        if settings.noise is not None:
            self.noise, self.sigma = self.scope.parse(settings.noise, f"{self.kind}.noise"), 1.0
        if self.noise.value is not None and self.sigma:
            self.sigma, self.noise = self.noise.value, ONE
            if self.sigma <= 0:
                raise UserError(f"{self.kind}.noise must be a positive number, not {self.sigma}.")

    @property
    def terms(self) -> int:
        return len(self.labels)

    def set_columns(self, formulas: Sequence[Expr], targets: Sequence[str]) -> None:
        self.inputs = tuple(dict.fromkeys(n for each in formulas for n in each.names("column")))
        optional = [*self.weight.names("column"), *self.noise.names("column")]
        self.readings = tuple(targets)
        for name in targets:
            if name in self.inputs or name == self.time:
                raise UserError(f"{self.kind}.target: {name!r} is also an input of the model.")
        others = dict.fromkeys(name for name in (*self.inputs, *optional) if name not in targets)
        self.columns = (*others, *targets)

    def set_schema(self, schema: Schema) -> None:
        """Its labels describe the model, so that a changed one can make sense of its states."""
        given = msgspec.structs.asdict(self.settings).items()
        defaults = _defaults(type(self.settings))
        table = json.dumps({name: value for name, value in given if value != defaults[name]})
        labels = {"states": self.states, "columns": self.columns, self.kind: (table,)}
        self.schema = Schema(schema.items, labels | {"time": (self.time,) if self.time else ()})
        if 8 * schema.width > MAX_STATE_BYTES:
            raise UserError(
                f"{self.kind}: one estimator would take more than {MAX_STATE_BYTES >> 20} MB. "
                "Keep fewer rows, or use `forgetting`, which keeps none."
            )

    def registers(self) -> Registers:
        registers = Registers(self.columns)
        registers.variables([_SAMPLE_WEIGHT])
        return registers

    def reading_fields(
        self, registers: Registers, design: Sequence[Expr], offset: Expr = ZERO
    ) -> dict[str, Any]:
        """The fields of a plan that turn its registers into a design row."""
        # The sign of the noise level is kept, so that a negative one is refused.
        weight = _SAMPLE_WEIGHT * self.weight / (self.noise * operation(Op.ABS, self.noise))
        given = [*(variable("column", name) for name in self.columns), _SAMPLE_WEIGHT]
        places = {each: place for place, each in enumerate(given, rows.COLUMNS)}
        wanted = [*design, weight, offset]
        computed = {each: registers.block(1) for each in wanted if each not in places}
        evaluate = registers.program((place, each) for each, place in computed.items())
        places |= computed
        *sources, weight_at, offset_at = (places[each] for each in wanted)
        row = registers.fresh()
        row[places[_SAMPLE_WEIGHT]] = 1.0
        others = len(self.columns) - len(self.readings)
        return {
            "row": row,
            "columns": len(self.columns),
            "evaluate": evaluate,
            "sources": np.array(sources, np.int64),
            "inputs": len(self.inputs),
            "given": others,
            "targets_at": rows.COLUMNS + others,
            "weight_at": weight_at,
            "offset_at": offset_at,
        }

    def new_plan(
        self, kind: type[AnyPlan], shape: Shape, reading: Mapping[str, Any], inspected: bool
    ) -> AnyPlan:
        """A plan with all that does not depend on the kind of model."""
        settings, schema, terms, targets = self.settings, shape.schema, shape.terms, shape.targets
        plan = kind(**reading, timed=self.time is not None, width=self.width)
        plan.set(terms=terms, targets=targets, size=shape.size)
        plan.set(factor_width=schema.at("target_sums") - FACTOR)
        plan.set(fit_width=schema.at("contest_rows") or schema.width)
        plan.set(**{field: schema.at(part) for field, part in _OFFSETS.items()})
        # These begin with a value for each term, and there may be no terms.
        plan.set(second_at=plan.second_at and plan.second_at - terms)
        plan.set(window_at=plan.window_at and plan.window_at - terms)
        plan.set(forgetting=settings.forgetting, half_life=settings.half_life_span)
        plan.set(window=settings.window or 0, whiten=True, sigma=self.sigma)
        per_target = "predicted", "predicted_std", "reach", "residuals", "noises", "dofs"
        plan.set(**{name: np.full(targets, np.nan) for name in per_target})
        per_column = "design", "remainder", "fitted", "gain", "null_vector", "second_product"
        plan.scratch(**dict.fromkeys(per_column, shape.size), marks=terms, bias=terms * targets)
        plan.set(report=report.report, track=covariance.track, refresh=covariance.refresh)
        if shape.sandwich:
            plan.set(second=noise.second)
        if shape.guarded:
            plan.set(guard=drift.guard, held_bias=drift.held_bias)
        if settings.window:
            plan.set(slide=drift.slide)
        if settings.statistics or inspected:
            plan.set(statistics=report.statistics, forecast_std=covariance.forecast_std)
        return plan

    @abstractmethod
    def plan(self, *, inspected: bool = False) -> FitPlan:
        """If it is to be `inspected`, it has statistics and every kind of forecast."""

    def places_of(self, name: str) -> list[int]:
        """Where a part of a fit starts in a state: for the shared fit, and each target's own."""
        starts = [self.schema.at(name)]
        if "apart" in self.schema:
            own = self.schema.layout.places[f"each.{name}"]
            starts += range(own.start, own.start + own.repeats * own.stride, own.stride)
        return starts

    def by_target(self, state: np.ndarray, name: str) -> np.ndarray:
        """A part that has one value for each target, or one for all."""
        apart = self.always_apart or ("apart" in self.schema and state[self.schema.at("apart")])
        values = state[self.schema[f"each.{name}" if apart else name]]
        return np.broadcast_to(values, len(self.readings))

    def carry(self, states: np.ndarray, stored: Layout, schema: Schema) -> np.ndarray:
        try:
            (table,), time = stored.labels[self.kind], next(iter(stored.labels["time"]), None)
            settings = msgspec.convert(json.loads(table), type(self.settings))
            old = type(self)(settings, time, stored.labels["columns"])
        except (KeyError, ValueError) as error:
            raise DamagedState(f"it is not that of an [{self.kind}] model") from error
        carried = np.empty((len(states), schema.width))
        further = [item for item in schema.items if item not in self.schema.items]
        carried[:, self.width :] = Schema(further).restore(states, stored)
        carried[:, : self.width] = self.carried_from(old, old.schema.restore(states, stored))
        return carried

    @abstractmethod
    def carried_from(self, old: Self, states: np.ndarray) -> np.ndarray:
        """The states from which this model goes on, given another's."""

    def check_same_rows(self, old: "Regression") -> None:
        if old.weight is not self.weight or old.noise is not self.noise:
            raise DamagedState("its rows were weighted by another weight or noise column")

    def extra_names(self, level: int) -> Sequence[str]:
        if not self.settings.statistics or level < rows.STD:
            return ()
        shown = STATISTICS[1:] if self.settings.interval_level else STATISTICS
        return [*(f"{name}_{each}" for name in self.readings for each in shown), "dof"]

    def rejection(self, status: int, row: Mapping[str, Any]) -> str:
        if status == rows.BAD_NOISE:
            return "its weight is negative or infinite, or its noise level is not positive"
        if status == rows.NOT_FINITE:
            return "a formula of the model is not finite for its values, or one is too large"
        return super().rejection(status, row)
