"""The `[rls]` table: targets that are linear in their coefficients."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np

from streamest.errors import UserError
from streamest.kernels.least_squares.plan import FitPlan
from streamest.models.least_squares.carrying import carry
from streamest.models.least_squares.linear import LinearModel
from streamest.models.least_squares.linear import RLSSettings as RLSSettings
from streamest.models.least_squares.planning import linear_plan
from streamest.models.least_squares.simulation import Values, evaluate, feed
from streamest.models.model import Simulator
from streamest.settings import read_settings

NOTHING_TO_FIT = "features is empty and fit_intercept is false: nothing is left to fit."


class RLSModel(LinearModel):
    """Recursive least squares."""

    def plan(self, *, inspected: bool = False) -> FitPlan:
        return linear_plan(self, inspected)

    def carried_from(self, old: Self, states: np.ndarray) -> np.ndarray:
        return carry(old, states, self)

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
