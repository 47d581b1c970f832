"""What linear and nonlinear least squares share: noise, drift, and the layout of a state."""

import math
from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import msgspec
import numpy as np

from streamest.errors import UserError
from streamest.kernels import program, rows
from streamest.kernels.least_squares import covariance, drift, noise, report
from streamest.kernels.least_squares.plan import BLOCKS, STATISTICS, FitPlan
from streamest.kernels.program import Op
from streamest.kernels.runtime.compiler import routine
from streamest.models.formulas.expressions import ONE, ZERO, Expr, operation, variable
from streamest.models.formulas.parser import Scope
from streamest.models.formulas.registers import Registers
from streamest.models.model import Model

MAX_COEFFICIENTS = 2048
MAX_STATE_BYTES = 2**28

_SAMPLE_WEIGHT = variable("weight")
_RESULTS = ("out", "design", "predicted", "predicted_std", "residuals")
_SCRATCH = ("work", "fitted", "gain", "moved", "spare", "null")


class FitSettings(msgspec.Struct, frozen=True, kw_only=True):
    """The keys that `[rls]` and `[nonlinear]` share."""

    forgetting: float = 1.0
    half_life: float | None = None
    window: int | None = None
    weight: str | None = None
    noise: float | str | None = None
    statistics: bool = False

    def problems(self) -> Iterator[str]:
        """What is wrong with these settings, each starting with a key."""
        if not 0 < self.forgetting <= 1:
            yield f"forgetting must be above 0 and at most 1, not {self.forgetting}."
        for name in "half_life", "window", "noise":
            value = getattr(self, name)
            if isinstance(value, int | float) and not 0 < value < math.inf:
                yield f"{name} must be a positive number, not {value}."
        if (self.forgetting != 1) + (self.half_life is not None) + (self.window is not None) > 1:
            yield "forgetting, half_life and window each set the memory. Give only one."

    @property
    def fades(self) -> bool:
        return self.forgetting < 1 or self.half_life is not None


class Regression(Model):
    """A model whose rows become regressors and targets for the least-squares kernels.

    Its columns are the inputs, those that give the noise, and the targets. The register after
    them is a further weight, for callers that give one with each sample.
    """

    kind: str
    settings: FitSettings
    terms: int
    labels: list[str]  # the names of one target's coefficients, as a user would say them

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

    def set_columns(self, formulas: Sequence[Expr], targets: Sequence[str]) -> None:
        self.inputs = tuple(dict.fromkeys(n for each in formulas for n in each.names("column")))
        optional = [*self.weight.names("column"), *self.noise.names("column")]
        self.readings = tuple(targets)
        for name in targets:
            if name in self.inputs or name == self.time:
                raise UserError(f"{self.kind}.target: {name!r} is also an input of the model.")
        others = dict.fromkeys(name for name in (*self.inputs, *optional) if name not in targets)
        self.columns = (*others, *targets)

    def lay_out(
        self, terms: int, *, sandwich: bool, kept: int, lagged: bool = False, **more: int
    ) -> None:
        """Place the blocks of a state with `kept` rows. `more` has the lengths of further ones."""
        settings, targets = self.settings, len(self.readings)
        self.terms, self.size = terms, terms + targets
        triangle = terms * (terms - 1) // 2 + terms * targets
        self.factor_width = terms + 2 * self.size + targets**2 + triangle
        lengths = {
            "sums": 2 * targets,
            "tracked": terms * (terms + 3) // 2,
            "second": self.factor_width * sandwich,
            "previous": self.size * lagged,
            "guard": (targets + 3) * terms * settings.fades,
            "window": 2 * self.size + kept * (self.size + 1) if kept else 0,
        }
        self.blocks, self.width = {}, BLOCKS + self.factor_width
        for name, length in (lengths | more).items():
            if length:
                self.blocks[name] = slice(self.width, self.width + length)
                self.width += length
        if 8 * self.width > MAX_STATE_BYTES:
            raise UserError(
                f"{self.kind}: one estimator would take more than {MAX_STATE_BYTES >> 20} MB. "
                "Keep fewer rows, or use `forgetting`, which keeps none."
            )

    def registers(self) -> Registers:
        registers = Registers(self.columns)
        registers.variables([_SAMPLE_WEIGHT])
        return registers

    def fields(
        self, registers: Registers, design: Sequence[Expr], offset: Expr = ZERO
    ) -> dict[str, Any]:
        """The fields of a plan that do not depend on the kind of model."""
        settings, blocks = self.settings, self.blocks
        # The sign of the noise level is kept, so that a negative one is refused.
        weight = _SAMPLE_WEIGHT * self.weight / (self.noise * operation(Op.ABS, self.noise))
        given = [*(variable("column", name) for name in self.columns), _SAMPLE_WEIGHT]
        places = {each: place for place, each in enumerate(given, rows.COLUMNS)}
        wanted = [*design, weight, offset]
        computed = {each: registers.block(1) for each in wanted if each not in places}
        code = registers.program((place, each) for each, place in computed.items())
        places |= computed
        *sources, weight_at, offset_at = (places[each] for each in wanted)
        row = registers.fresh()
        row[places[_SAMPLE_WEIGHT]] = 1.0
        routines: dict[str, Any] = {
            "evaluate": code[0] and program.evaluate,
            "report": report.report,
            "track": covariance.track,
            "refresh": covariance.refresh,
            "second": "second" in blocks and noise.second,
            "guard": settings.fades and drift.guard,
            "slide": settings.window and drift.slide,
            "statistics": settings.statistics and report.statistics,
            "forecast_std": settings.statistics and covariance.forecast_std,
        }
        return {
            **{name: routine(function) for name, function in routines.items() if function},
            **{name: np.full(self.size, np.nan) for name in _RESULTS + _SCRATCH},
            **{f"{name}_at": block.start for name, block in blocks.items()},
            "row": row,
            "columns": len(self.columns),
            "timed": self.time is not None,
            "width": self.width,
            "terms": self.terms,
            "targets": len(self.readings),
            "size": self.size,
            "code": code,
            "sources": np.array(sources, np.int64),
            "weight_at": weight_at,
            "offset_at": offset_at,
            "targets_at": rows.COLUMNS + len(self.columns) - len(self.readings),
            "inputs": len(self.inputs),
            "forgetting": settings.forgetting,
            "half_life": settings.half_life or 0.0,
            "window": settings.window or 0,
            "whiten": True,
            "sigma": self.sigma,
            "factor_width": self.factor_width,
        }

    @abstractmethod
    def plan(self) -> FitPlan: ...

    @abstractmethod
    def predictor(self) -> int:
        """The routine of a step that forecasts a row and learns nothing."""

    def extra_names(self, level: int) -> Sequence[str]:
        if not self.settings.statistics or level < rows.STD:
            return ()
        return [*(f"{name}_{each}" for name in self.readings for each in STATISTICS), "dof"]

    def rejection(self, status: int, row: Mapping[str, Any]) -> str:
        if status == rows.BAD_NOISE:
            return "its weight is negative or infinite, or its noise level is not positive"
        if status == rows.NOT_FINITE:
            return "a formula of the model is not finite for its values, or one is too large"
        return super().rejection(status, row)
