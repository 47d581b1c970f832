"""A Kalman filter in river's other roles."""

import copy
import math
from collections.abc import Iterator, Sequence
from typing import Any

from river import base
from river.time_series.base import Forecaster

from streamest.errors import UserError
from streamest.estimators.kalman.filter import KalmanFilter

Features = dict[Any, Any]


class KalmanForecaster(Forecaster[Features]):
    """Forecasts the one reading of a filter. If that has `time` or inputs, `x` holds them.

    Parameters
    ----------
    filter
        A filter with one reading.

    Examples
    --------
    >>> trend = KalmanFilter(motion="constant_velocity", drift=1, measure={"y": 1})
    >>> model = KalmanForecaster(trend)
    >>> for y in 1, 3:
    ...     model.learn_one(y)
    >>> model.forecast(horizon=2)
    [5.0, 7.0]
    """

    def __init__(self, filter: KalmanFilter) -> None:
        if len(filter.readings) != 1:
            raise UserError("A forecaster needs a filter with exactly one reading.")
        self.filter = filter
        self._latest = 0.0

    @classmethod
    def _unit_test_params(cls) -> Iterator[dict[str, Any]]:
        yield {"filter": _level_of("y")}

    def learn_one(self, y: float, x: Features | None = None) -> None:
        self.filter.learn_one(x or {}, {self.filter.readings[0]: y})
        if self.filter.status in ("ok", "jump", "reset"):
            self._latest = y

    def forecast(self, horizon: int, xs: Sequence[Features | None] | None = None) -> list[float]:
        """Until the filter's forecast is determined, this gives the latest reading."""
        if xs is not None and len(xs) != horizon:
            raise UserError(f"xs must have one entry for each of the {horizon} steps.")
        ahead, name, forecasts = copy.copy(self.filter), self.filter.readings[0], []
        for x in xs or [None] * horizon:
            forecasts.append(ahead.predict_one(x or {}).get(name, self._latest))
            ahead.learn_one(x or {}, {})
        return forecasts


class KalmanAnomalyDetector(base.AnomalyDetector):
    """Scores a sample by its normalised innovation squared, which is about 1 for each reading.

    Parameters
    ----------
    filter
        The filter whose readings are among each sample's features.

    Examples
    --------
    >>> detector = KalmanAnomalyDetector(KalmanFilter(motion="level", drift=0, measure={"y": 1}))
    >>> detector.learn_one({"y": 10})
    >>> detector.score_one({"y": 14})
    8.0
    """

    def __init__(self, filter: KalmanFilter) -> None:
        self.filter = filter

    def learn_one(self, x: Features) -> None:
        self.filter.learn_one(x, _readings(self.filter, x))

    @classmethod
    def _unit_test_params(cls) -> Iterator[dict[str, Any]]:
        yield {"filter": _level_of(*(f"V{number}" for number in range(1, 29)), drift=0.0)}

    def score_one(self, x: Features) -> float:
        """Zero while there is nothing to compare the sample with."""
        nis, _ = self.filter.preview_one(x, _readings(self.filter, x))
        return 0.0 if math.isnan(nis) else nis


class KalmanDenoiser(base.Transformer):
    """Adds a filter's states to each sample, in the place of any features with their names.

    Parameters
    ----------
    filter
        The filter whose readings are among each sample's features.

    Examples
    --------
    >>> denoiser = KalmanDenoiser(KalmanFilter(motion="level", drift=0, measure={"y": 1}))
    >>> denoiser.learn_one({"y": 10})
    >>> denoiser.transform_one({"y": 14, "other": 1})
    {'y': 12.0, 'other': 1}
    """

    _last_learned: str | None = None  # as text, which is a copy, and in which NaN equals itself

    def __init__(self, filter: KalmanFilter) -> None:
        self.filter = filter

    @classmethod
    def _unit_test_params(cls) -> Iterator[dict[str, Any]]:
        yield {"filter": _level_of("gallup")}

    def learn_one(self, x: Features) -> None:
        self.filter.learn_one(x, _readings(self.filter, x))
        self._last_learned = repr(x)

    def transform_one(self, x: Features) -> Features:
        """A pipeline transforms the sample that it has just learned, which counts only once.

        A state that is not yet determined is 0.0, since river's models cannot take NaN.
        """
        if repr(x) == self._last_learned:
            state = self.filter.state
        else:
            _, state = self.filter.preview_one(x, _readings(self.filter, x))
        return x | {name: 0.0 if math.isnan(value) else value for name, value in state.items()}


def _readings(filter: KalmanFilter, x: Features) -> Features:
    return {name: x.get(name) for name in filter.readings}


def _level_of(*names: str, drift: float = 1.0) -> KalmanFilter:
    """For river's checks, whose data sets have these features."""
    return KalmanFilter(motion="level", drift=drift, measure=dict.fromkeys(names, 1.0))
