"""A forecast as one of river's distributions."""

import math

from river.proba import Gaussian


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
    return Gaussian._from_state(n=1, m=mean, var=std * std, ddof=0)
