"""A log as tracks, and how likely a Kalman model makes it."""

import math
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from streamest.estimators.core.batches import Rows
from streamest.estimators.core.states import States
from streamest.kernels import rows
from streamest.kernels.kalman.plan import DEVIANCE, ESTIMATE, PRODUCT, KalmanPlan
from streamest.models.kalman.model import KalmanModel

# A narrower gate would trim the honest tails, and so bias the noise levels downwards.
WIDE_GATE = 0.9999
_MOST_OUTLIERS = 0.25
_BULK = 0.75


@dataclass(frozen=True)
class Tracks:
    """Rows grouped by track, in their order within each. Every track has a filter of its own."""

    given: Rows
    slots: np.ndarray

    @classmethod
    def of(
        cls,
        model: KalmanModel,
        numbers: pl.DataFrame,
        keys: pl.Series | None,
        times: pl.Series | None,
    ) -> "Tracks":
        given = Rows(model, numbers, times)
        slots = np.zeros(given.count, np.int64)
        if keys is not None:
            slots = keys.rank("dense").fill_null(0).to_numpy().astype(np.int64)
        tracks = cls(given, slots).take(np.argsort(slots, kind="stable"))
        return tracks if times is None else tracks._without_repeats()

    def __len__(self) -> int:
        return len(self.slots)

    def take(self, chosen: np.ndarray) -> "Tracks":
        return Tracks(self.given.take(chosen), self.slots[chosen])

    def deviance(self, model: KalmanModel) -> tuple[float, int]:
        """-2 log-likelihood, and how many rows had to be rejected or started afresh."""
        statuses, _, states = self._filter(model, model.plan())
        products = states[:, ESTIMATE + PRODUCT]
        total = states[:, ESTIMATE + DEVIANCE].sum() + np.log(products[products != 0]).sum()
        return float(total), int(np.count_nonzero(statuses >= rows.RESET))

    def openings(self, model: KalmanModel) -> "Tracks":
        """Each track up to the last reading that this model cannot yet forecast."""
        _, table, _ = self._filter(model, model.plan(), 1 + len(model.readings))
        seen = np.isfinite([self.given.columns[name] for name in model.readings])
        blind = np.flatnonzero((seen & np.isnan(table[1:])).any(axis=0))
        ends = np.full(self.slots.max() + 1, -1)
        ends[self.slots[blind]] = blind
        return self.take(np.flatnonzero(np.arange(len(self)) <= ends[self.slots]))

    def screened(self, model: KalmanModel, by_bulk: bool, slack: float) -> tuple["Tracks", int]:
        """The tracks without what the model's gate sets aside, and how many rows that is.

        Outliers swell the noise levels fitted to them, and then pass the gate. So `by_bulk`
        narrows it to suit the bulk of the innovations. `slack` multiplies its limit on the NIS.
        """
        from scipy.special import chdtri

        model = model.replace(gate=max(model.settings.gate or 0, WIDE_GATE), jumps=0.0)
        plans = model.plans()
        plan, limits = plans.filter, plans._gate.sieve.array("limits")  # type: ignore[union-attr]
        limits *= slack
        if by_bulk:
            nis = self._filter(model, plan, 1 + len(model.readings))[1][0]
            seen = np.isfinite([self.given.columns[name] for name in model.readings]).sum(axis=0)
            ratios = (nis / chdtri(seen, 1 - _BULK))[nis > 0]
            limits *= min(1.0, np.quantile(ratios, _BULK)) if len(ratios) else 1.0
        while True:
            statuses = self._filter(model, plan)[0]
            wild = statuses == rows.OUTLIER
            if wild.mean() <= _MOST_OUTLIERS or math.isinf(limits[1]):
                break
            limits *= 4
        given = self.given.take(np.arange(len(self)))
        for name in model.readings:
            given.columns[name][wild] = np.nan
        # After a true jump a new track begins, unless that would begin at the prior.
        jumps = 0 if model.prior else np.cumsum(statuses == rows.RESET)
        return replace(self, given=given, slots=self.slots + jumps), int(wild.sum())

    def _filter(
        self, model: KalmanModel, plan: KalmanPlan, outputs: int = 0
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        states = States(model, int(self.slots.max(initial=0)) + 1, plan=plan)
        statuses, table = states.walk(self.given.only(model.columns), self.slots, outputs=outputs)
        return statuses, table, states.array

    def _without_repeats(self) -> "Tracks":
        """A message that came twice would pass for proof of a sensor without noise."""
        news = np.arange(len(self)) == 0
        for values in (self.slots, *self.given.times, *self.given.columns.values()):
            if values is not None:
                news[1:] |= values.view(np.int64)[1:] != values.view(np.int64)[:-1]
        return self.take(np.flatnonzero(news))
