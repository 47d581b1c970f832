"""State estimates with honest uncertainty, from noisy sensor streams."""

from typing import TYPE_CHECKING, Any

from streamest import moved
from streamest.errors import UserError as UserError

if TYPE_CHECKING:
    from streamest.estimators.kalman.adapters import KalmanAnomalyDetector as KalmanAnomalyDetector
    from streamest.estimators.kalman.adapters import KalmanDenoiser as KalmanDenoiser
    from streamest.estimators.kalman.adapters import KalmanForecaster as KalmanForecaster
    from streamest.estimators.kalman.filter import KalmanFilter as KalmanFilter
    from streamest.estimators.least_squares.nonlinear import (
        NonlinearRegressor as NonlinearRegressor,
    )
    from streamest.estimators.least_squares.rls import RLSRegressor as RLSRegressor
    from streamest.notebook import init as init
    from streamest.notebook import plot as plot
    from streamest.pipeline.run.estimate import estimate as estimate
    from streamest.pipeline.run.keyed import Bank as Bank

# Loaded on first use, so that `streamest --help` does not wait for numba.
_HOMES = {
    "RLSRegressor": "estimators.least_squares.rls",
    "NonlinearRegressor": "estimators.least_squares.nonlinear",
    "KalmanAnomalyDetector": "estimators.kalman.adapters",
    "KalmanDenoiser": "estimators.kalman.adapters",
    "KalmanForecaster": "estimators.kalman.adapters",
    "KalmanFilter": "estimators.kalman.filter",
    "Bank": "pipeline.run.keyed",
    "init": "notebook",
    "plot": "notebook",
    "estimate": "pipeline.run.estimate",
}
__all__ = ["UserError", *_HOMES]

moved.register_old_modules()


def __getattr__(name: str) -> Any:
    return moved.find(_HOMES, name)


def __dir__() -> list[str]:
    return sorted(__all__)
