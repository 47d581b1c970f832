"""A Kalman model, as the estimators and the keyed bank see it."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import msgspec
import numpy as np

from streamest.errors import UserError
from streamest.kernels import rows
from streamest.kernels.kalman.plan import KalmanPlan
from streamest.models.kalman import carrying, seeding, simulation
from streamest.models.kalman.description import Description
from streamest.models.kalman.layout import StateLayout
from streamest.models.kalman.planning import Plans, starts_without_prior
from streamest.models.kalman.settings import KalmanSettings, read_kalman
from streamest.models.model import Model, Simulator
from streamest.models.state import Layout, Schema


class KalmanModel(Description, Model):
    settings: KalmanSettings

    def __init__(
        self, settings: KalmanSettings, time: str | None, known: Sequence[str] | None
    ) -> None:
        Model.__init__(self, settings, time, known)
        Description.__init__(self, settings, time, known)
        self.layout = StateLayout(self)
        self.schema = self.layout.schema

    def plans(self) -> Plans:
        """New plans for the filter and all its features."""
        if self.nonlinear and not self.prior and not self.self_starting:
            raise UserError(
                "The linear readings do not determine where this nonlinear filter starts. "
                "Give kalman.x0 and kalman.P0."
            )
        plans = Plans(self, self.layout)
        plans.add_features(self.self_starting)
        return plans

    def plan(self) -> KalmanPlan:
        return self.plans().filter

    def simulator(self, random: np.random.Generator, keys: int) -> Simulator:
        plain = self.replace(method="ekf", adapt=None, calibrate=False)
        return simulation.simulator(Plans(plain, plain.layout), random, keys, self.rejection)

    def carry(self, states: np.ndarray, stored: Layout, schema: Schema) -> np.ndarray:
        """States go by name, with their covariance. New ones are unknown."""
        return carrying.carry(self, states, stored, schema)

    def with_state(self, row: np.ndarray, state: Any, covariance: Any) -> None:
        """Set the estimate in one key's state, in place.

        `state` is a dict by name, and what it leaves out is unknown. `covariance` is a matrix in
        the dict's order, or the variances. A position is in degrees, and its covariance in metres.
        The key's time stays. A new key's is NaN, and its estimate holds for its first row's time.
        """
        seeding.seed(self, self.layout, row, state, covariance)

    def replace(self, **settings: object) -> "KalmanModel":
        """This model with some settings changed."""
        changed = msgspec.structs.replace(self.settings, **settings)
        return KalmanModel(changed, self.time, self.known)

    @property
    def periods(self) -> list[float]:
        courses = [i + 1 for i in self.speeds]
        return [
            360.0 if it.fix or i in courses else it.period for i, it in enumerate(self.measured)
        ]

    def extra_names(self, level: int) -> list[str]:
        if level < rows.STATE:
            return []
        given, suffixes = self.settings, ["", "_std"] if level >= rows.STD else [""]
        names = [name + end for end in suffixes for name in self.derived]
        names += [f"{mode}_prob" for mode in self.mode_names]
        if given.adapt:
            names += [f"{reading}_noise_scale" for reading in self.readings]
        if given.forecast:
            names += [f"{state}_forecast{end}" for end in suffixes for state in self.shown]
        if given.lag:
            names += ["lagged_by", *(f"{s}_lagged{end}" for end in suffixes for s in self.shown)]
        return names

    @functools.cached_property
    def self_starting(self) -> bool:
        """Whether a filter that knows nothing is known to find its state from the readings."""
        may_matter = self.nonlinear or bool(self.settings.gate and self.prior)
        return may_matter and starts_without_prior(Plans(self, self.layout))


def build(table: Mapping[str, Any], time: str | None, columns: Sequence[str] | None) -> KalmanModel:
    return KalmanModel(read_kalman(table), time, columns)
