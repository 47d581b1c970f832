"""The textbook gain and innovation covariance, rebuilt on request.

The filter applies readings one at a time, and never forms these matrices itself.
"""

from dataclasses import dataclass, replace

import numpy as np

from streamest.estimators.core.batches import STATUSES
from streamest.kernels import rows
from streamest.kernels.kalman.plan import KalmanPlan
from streamest.models.kalman.model import KalmanModel

_NOT_APPLIED = ("late", "rejected")


@dataclass(frozen=True)
class LastRow:
    status: str | None
    nis: float
    innovation: np.ndarray
    innovation_covariance: np.ndarray
    gain: np.ndarray

    @classmethod
    def empty(cls, model: KalmanModel, status: str | None) -> "LastRow":
        n, m = len(model.states), len(model.readings)
        return cls(status, np.nan, np.full(m, np.nan), np.full((m, m), np.nan), np.zeros((n, m)))


def spread_over_states(model: KalmanModel, by_block: np.ndarray) -> np.ndarray:
    """[readings, states], from rows that cover only each reading's own block."""
    layout, count = model.layout, len(model.readings)
    full = np.zeros((count, layout.blocks, layout.size))
    full[np.arange(count), layout.block_of_reading] = by_block[: count * layout.size].reshape(
        count, -1
    )
    return full.reshape(count, -1)


def outcome(plan: KalmanPlan) -> tuple[str, float]:
    status = STATUSES[min(plan.read("status"), rows.NO_INPUT)]
    return status, np.nan if status in _NOT_APPLIED else plan.read("nis")


def last_row(model: KalmanModel, plan: KalmanPlan) -> LastRow:
    """With residuals r = M v for the independent innovations v: S = M var(v) Mᵀ, and K = k M⁻¹."""
    status, nis = outcome(plan)
    last = LastRow.empty(model, status)
    if status in _NOT_APPLIED:
        return last
    count, residuals = len(model.readings), plan.array("residuals")
    used = ~np.isnan(residuals)
    gains = spread_over_states(model, plan.array("gains"))[used].T
    seen = spread_over_states(model, plan.array("rows"))[used] @ gains
    mixing = np.eye(len(seen)) + np.tril(seen, -1)
    if plan.decorrelate:
        factor = np.zeros((count, count))
        factor[np.tril_indices(count)] = plan.decorrelate.plan.array("factor")
        np.fill_diagonal(factor, 1.0)
        mixing = factor.T[np.ix_(used, used)] @ mixing
    if plan.read("used"):
        last.gain[:, used] = np.linalg.solve(mixing.T, gains.T).T
    variances = np.nan_to_num(plan.array("variances")[used], posinf=0.0)
    last.innovation_covariance[np.ix_(used, used)] = mixing * variances @ mixing.T
    undetermined = np.isnan(plan.array("expected"))
    last.innovation_covariance[undetermined] = last.innovation_covariance[:, undetermined] = np.nan
    last.innovation[~undetermined] = residuals[~undetermined]
    return replace(last, nis=nis)
