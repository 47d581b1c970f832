"""Reads `seasons`, `wander` and `regressors`."""

import math
from collections.abc import Iterator, Sequence
from typing import Annotated, Any

from msgspec import Meta, Struct

from streamest.errors import UserError
from streamest.models.formulas.expressions import Expr
from streamest.models.formulas.parser import Scope
from streamest.models.kalman.by_quantity import by_quantity, read_duration
from streamest.models.kalman.matrices import read_variance
from streamest.models.kalman.parts.components import Coefficient, Component, Season, Wander
from streamest.models.kalman.settings import MAX_STATES, Entry, KalmanSettings
from streamest.settings import read_settings

_LEARNABLE = "`streamest fit` can learn it."


class SeasonSettings(Struct, frozen=True):
    period: Entry
    harmonics: Annotated[int, Meta(ge=1, le=MAX_STATES // 2)] | None = None
    drift: Entry | dict[str, Entry] | None = None


class WanderSettings(Struct, frozen=True):
    std: Entry | dict[str, Entry] | None = None
    time: Entry | dict[str, Entry] | None = None


class ComponentReader:
    """Every quantity gets the same parts, each with numbers of its own."""

    def __init__(self, given: KalmanSettings, quantities: Sequence[str], scope: Scope) -> None:
        self._given, self._quantities, self._scope = given, quantities, scope

    def read(self, quantity: str) -> list[Component]:
        return [*self._seasons(quantity), *self._wander(quantity), *self._coefficients(quantity)]

    def _value(self, given: object, quantity: str, where: str) -> object:
        if given is None:
            raise UserError(f"The key '{where}' is required. {_LEARNABLE}")
        return by_quantity(given, self._quantities, where)[quantity]

    def _variance(self, given: object, quantity: str, where: str) -> Expr:
        return read_variance(self._value(given, quantity, where), self._scope, where)

    def _seasons(self, quantity: str) -> Iterator[Season]:
        taken: list[float] = []
        for number, entry in enumerate(self._given.seasons or ()):
            where = f"kalman.seasons[{number}]"
            if len(taken) > MAX_STATES // 2:
                raise UserError(f"kalman.seasons needs more than the {MAX_STATES} states allowed.")
            table = entry if isinstance(entry, dict) else {"period": entry}
            season = read_settings(SeasonSettings, table, f"{where}.")
            period = read_duration(season.period, self._scope.time, f"{where}.period")
            if season.harmonics is None:
                raise UserError(f"The key '{where}.harmonics' is required. {_LEARNABLE}")
            # No readings could tell apart two harmonics of one frequency, so the first has it.
            harmonics = tuple(
                k
                for k in range(1, season.harmonics + 1)
                if not any(math.isclose(k / period, each, rel_tol=1e-12) for each in taken)
            )
            if not harmonics:
                raise UserError(f"{where} adds nothing: earlier seasons have all its harmonics.")
            taken += [k / period for k in harmonics]
            label = "".join(season.period.split()) if isinstance(season.period, str) else None
            name = f"{quantity}_season_{label or f'{period:.10g}'}"
            variance = self._variance(season.drift, quantity, f"{where}.drift")
            yield Season(name, variance, period, harmonics)

    def _wander(self, quantity: str) -> Iterator[Wander]:
        if self._given.wander is None:
            return
        wander = read_settings(WanderSettings, self._given.wander, "kalman.wander.")
        variance = self._variance(wander.std, quantity, "kalman.wander.std")
        if variance.value is None:
            raise UserError("kalman.wander.std comes before any row, so must be a number.")
        time = self._value(wander.time, quantity, "kalman.wander.time")
        seconds = read_duration(time, self._scope.time, "kalman.wander.time")
        yield Wander(f"{quantity}_wander", variance, seconds)

    def _coefficients(self, quantity: str) -> Iterator[Coefficient]:
        given = self._given.regressors or {}
        drifts: dict[str, Any] = given if isinstance(given, dict) else dict.fromkeys(given, 0.0)
        for column, drift in drifts.items():
            if column == self._scope.time or column in self._quantities:
                raise UserError(
                    f"kalman.regressors: {column!r} is the time or a quantity, so it is no input."
                )
            variance = self._variance(drift, quantity, f"kalman.regressors.{column}")
            yield Coefficient(f"{quantity}_per_{column}", variance, self._scope.column(column))
