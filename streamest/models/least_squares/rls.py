"""The `[rls]` table: targets that are linear in their coefficients."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from streamest.errors import UserError
from streamest.kernels.least_squares import noise, origins, step
from streamest.kernels.least_squares.plan import FitPlan
from streamest.kernels.runtime.compiler import routine
from streamest.models.formulas.expressions import ONE, ZERO
from streamest.models.least_squares.constraints import solve_constraints
from streamest.models.least_squares.regression import MAX_COEFFICIENTS, FitSettings, Regression
from streamest.models.least_squares.simulation import Values, evaluate, feed
from streamest.models.model import Simulator
from streamest.settings import read_settings

NOTHING_TO_FIT = "features is empty and fit_intercept is false: nothing is left to fit."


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
        count = (len(features) * self.degree + self.fit_intercept) * len(targets)
        if count > MAX_COEFFICIENTS:
            yield f"features make {count:,} coefficients, and the limit is {MAX_COEFFICIENTS:,}."
        if not 0 <= self.l2 < math.inf:
            yield f"l2 must be zero or a positive number, not {self.l2}."
        if not -1 < self.ar < 1:
            yield f"ar must lie between -1 and 1, not {self.ar}."
        if self.window and (self.ar or not self.whiten):
            yield "window cannot be combined with ar or with whiten = false. Use forgetting."


def listed(names: str | Sequence[str] | None) -> list[str]:
    return [names] if isinstance(names, str) else list(names or ())


def _repeated(names: Sequence[str]) -> list[str]:
    return [name for name, count in Counter(names).items() if count > 1]


class RLSModel(Regression):
    """Recursive least squares."""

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
        sandwich = settings.fades or not settings.whiten
        # Only then is the fit the same about any origin.
        shifts = settings.fit_intercept and not (settings.l2 or self.constraints)
        self.lay_out(
            len(names),
            sandwich=sandwich,
            kept=settings.window or 0,
            lagged=settings.ar != 0,
            origins=len(listed(settings.features)) * (shifts and settings.degree > 1),
        )

    def plan(self) -> FitPlan:
        settings = self.settings
        targets = [self.scope.column(name) - self.offset for name in self.readings]
        plan = FitPlan(**self.fields(self.registers(), [*self.formulas, *targets], self.offset))
        plan.set(
            step=routine(step.step),
            forecast=routine(step.forecast),
            ar=settings.ar,
            whiten=settings.whiten,
            ridge=settings.l2,
            intercept=settings.fit_intercept,
        )
        if self.constraints:
            plan.set(constrained=True, constraints=self._constraint_factor())
        if self.constraints or settings.l2:
            plan.set(prior=routine(noise.prior))
        if settings.ar and settings.whiten:
            plan.set(decorrelate=routine(noise.decorrelate))
        if "origins" in self.blocks:
            plan.set(
                degree=settings.degree,
                follow=routine(origins.follow),
                centre=routine(origins.centre),
                raw_coefficients=routine(origins.raw_coefficients),
                raw_covariance=routine(origins.raw_covariance),
                square=np.empty(self.terms**2),
                triangle=np.empty(self.terms * (self.terms + 3) // 2),
            )
        return plan

    def predictor(self) -> int:
        return routine(step.predict)

    def _constraint_factor(self) -> np.ndarray:
        """Each constraint is a row of the factor with an infinite pivot, which no data can move."""
        factor, upper = np.zeros(self.factor_width), np.zeros((self.terms, self.size))
        for lead, (*row, right) in self.constraints.items():
            factor[lead], upper[lead] = np.inf, row + [right] * len(self.readings)
        packed = upper[np.triu_indices(self.terms, 1, self.size)]
        factor[-len(packed) :] = packed
        return factor

    def simulator(self, random: np.random.Generator, keys: int) -> Simulator:
        """Each key has standard normal coefficients of its own, which meet the constraints."""
        truth = random.normal(size=(len(self.readings), self.terms, keys))
        for lead, (*row, right) in self.constraints.items():
            truth[:, lead] += right - np.array(row) @ truth

        def signals(given: Values) -> list[np.ndarray]:
            offset, *terms = evaluate([self.offset, *self.formulas], given)
            return [sum(map(np.multiply, terms, coefficients), offset) for coefficients in truth]

        return feed(self, random, truth.reshape(-1, keys), signals, self.settings.ar)


def build(table: Mapping[str, Any], time: str | None, columns: Sequence[str] | None) -> RLSModel:
    model = RLSModel(read_settings(RLSSettings, table, "rls."), time, columns)
    if not model.terms:
        raise UserError(f"rls.{NOTHING_TO_FIT}")
    return model
