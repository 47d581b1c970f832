"""A forecast as one of river's distributions."""

import math
import random

from river.proba import Gaussian

_MOMENTS = type(Gaussian()._gaussian)
_RANDOM = random.Random()


class _Undetermined(Gaussian):
    """river's own Gaussian cannot hold NaN, and an empty one would claim a certain zero."""

    sigma = math.nan

    def __init__(self, mean: float) -> None:
        super().__init__()
        self._mean = mean

    @property
    def mu(self) -> float:
        return self._mean

    def __call__(self, x: float) -> float:
        return math.nan

    cdf = log_pdf = __call__


def gaussian(mean: float, std: float) -> Gaussian:
    if not math.isfinite(mean + std * std):
        return _Undetermined(mean)
    # As `Gaussian._from_state`, which takes twenty times as long to seed a generator of its own.
    made = object.__new__(Gaussian)
    made.seed, made._rng = None, _RANDOM
    made._gaussian = _MOMENTS(ddof=0, n=1, mean=mean, variance=std * std)
    return made
