"""What the `[rls]` table means: its terms, its targets and the shape of its state."""

import dataclasses
import math
from collections import Counter
from collections.abc import Iterator, Sequence

from streamest.errors import UserError
from streamest.kernels.rows import HEADER
from streamest.models.formulas.expressions import ONE, ZERO, Expr
from streamest.models.least_squares.constraints import solve_constraints
from streamest.models.least_squares.layout import Shape
from streamest.models.least_squares.regression import MAX_COEFFICIENTS, FitSettings, Regression
from streamest.models.state import MAX_STATE_BYTES, Ring, count

_HIGHEST_WRITTEN_POWER = 12


class RLSSettings(FitSettings, frozen=True, kw_only=True):
    """The keys of `[rls]`."""

    target: str | list[str]
    features: str | list[str]
    fit_intercept: bool = True
    degree: int = 1
    offset: float | str | None = None
    l2: float = 0.0
    constraints: str | list[str] | None = None
    ar: float = 0.0
    whiten: bool = True
    sparse: bool = False
    gate: float | None = None
    jumps: float | None = None
    calibrate: bool = False
    interval: float | None = None

    def problems(self) -> Iterator[str]:
        yield from super().problems()
        targets, features = listed(self.target), listed(self.features)
        if not targets:
            yield "target must name a column."
        for key, names in ("target", targets), ("features", features):
            for name in _repeated(names):
                yield f"{key} names {name!r} twice."
        if self.degree < 1:
            yield f"degree must be at least 1, not {self.degree}."
        total = (len(features) * self.degree + self.fit_intercept) * len(targets)
        if total > MAX_COEFFICIENTS:
            yield f"features make {total:,} coefficients, and the limit is {MAX_COEFFICIENTS:,}."
        if not 0 <= self.l2 < math.inf:
            yield f"l2 must be zero or a positive number, not {self.l2}."
        if not -1 < self.ar < 1:
            yield f"ar must lie between -1 and 1, not {self.ar}."
        if self.window and (self.ar or not self.whiten):
            yield "window cannot be combined with ar or with whiten = false. Use forgetting."
        for key, value in ("gate", self.gate), ("interval", self.interval):
            if value is not None and not 0 < value < 1:
                yield f"{key} must lie between 0 and 1, not {value}."
        if self.jumps is not None and not 0 <= self.jumps <= 1:
            yield f"jumps must be from 0 to 1, not {self.jumps}."
        if self.jumps is not None and self.gate is None:
            yield "jumps needs gate, which finds the surprises."
        if self.judges_errors and not self.whiten:
            yield "whiten = false cannot be combined with gate, calibrate or interval."

    @property
    def judges_errors(self) -> bool:
        return self.gate is not None or self.calibrate or self.interval is not None


def listed(names: str | Sequence[str] | None) -> list[str]:
    return [names] if isinstance(names, str) else list(names or ())


def _repeated(names: Sequence[str]) -> list[str]:
    return [name for name, times in Counter(names).items() if times > 1]


class LinearModel(Regression):
    """All of a linear model but its plan."""

    kind = "rls"
    settings: RLSSettings

    def __init__(self, settings: RLSSettings, time: str | None, known: Sequence[str] | None):
        super().__init__(settings, time, known)
        self.labels, self.formulas = ["intercept"], [ONE]
        for feature in listed(settings.features):
            formula = self.scope.parse(feature, "rls.features")
            for power in range(1, settings.degree + 1):
                self.labels.append(feature if power == 1 else f"{feature}^{power}")
                self.formulas.append(formula**power)
        names = ["intercept", *(f"{label}_coef" for label in self.labels[1:])]
        if not settings.fit_intercept:
            del self.labels[0], self.formulas[0], names[0]
        if twice := _repeated(self.labels):
            raise UserError(f"rls.features: two terms would be called {twice[0]!r}. Leave one out.")
        self.offset = ZERO
        if settings.offset is not None:
            self.offset = self.scope.parse(settings.offset, "rls.offset")
        targets = listed(settings.target)
        self.set_columns([*self.formulas, self.offset], targets)
        self.zero_if_absent = frozenset(self.inputs if settings.sparse else ())
        prefixes = [f"{target}_" for target in targets] if len(targets) > 1 else [""]
        self.states = tuple(prefix + name for prefix in prefixes for name in names)
        self.constraints = solve_constraints(listed(settings.constraints), self.labels)
        self.polynomials = self._polynomials()
        self._lay_out()

    def single_fit(self, target: int) -> slice:
        """Where a target's own fit lies in a state."""
        width = self.single_shape.schema.width - HEADER
        start = self.schema.at("apart") + 1 + target * width if "apart" in self.schema else HEADER
        return slice(start, start + width)

    def _polynomials(self) -> list[list[int]]:
        """The terms of each feature whose powers are taken about an origin."""
        settings, degree = self.settings, self.settings.degree
        if settings.l2 or self.constraints or not settings.fit_intercept:
            return []  # the fit would depend on the origin
        if degree > 1:
            return [list(range(first, first + degree)) for first in range(1, self.terms, degree)]
        return _written_polynomials(self.formulas)

    def _lay_out(self) -> None:
        settings, targets = self.settings, len(self.readings)
        self.single_shape = Shape(
            self.terms,
            1,
            sandwich=settings.fades or not settings.whiten,
            lagged=settings.ar != 0,
            guarded=settings.fades,
            kept=settings.window or 0,
            origins=len(self.polynomials),
            origins_in_format_1=settings.degree > 1,
            gated=settings.gate is not None,
            calibrated=settings.calibrate,
        )
        self.always_apart = targets > 1 and settings.judges_errors
        self.shape = self.single_shape
        schema = self.shape.schema
        if targets > 1:
            self.shape = dataclasses.replace(
                self.single_shape, targets=targets, gated=False, calibrated=False
            )
            own = [dataclasses.replace(p, in_format_1=False) for p, _ in self.single_shape.parts]
            schema = self.shape.schema.extended([count("apart", 1), Ring("each", targets, own)])
            if 8 * schema.width > MAX_STATE_BYTES and not self.always_apart:
                schema = self.shape.schema  # there is room only for the shared fit
        self.set_schema(schema)


def _written_polynomials(formulas: Sequence[Expr]) -> list[list[int]]:
    """Features such as "t", "t^2" and "t^3", in this order, are one polynomial."""
    places, found, taken = {formula: i for i, formula in enumerate(formulas)}, [], set[int]()
    if not any(formula.op for formula in formulas):
        return []
    for first, formula in enumerate(formulas[1:], 1):
        terms = [first]
        for power in range(2, _HIGHEST_WRITTEN_POWER + 1):
            place = places.get(formula**power, 0)
            if place <= terms[-1] or not taken.isdisjoint([first, place]):
                break
            terms.append(place)
        if len(terms) > 1:
            found.append(terms)
            taken.update(terms)
    return found
