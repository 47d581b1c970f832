"""Recursive least squares as a river regressor."""

import datetime
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from river import base

from streamest.errors import UserError
from streamest.estimators.least_squares.fitter import UNNAMED
from streamest.estimators.least_squares.noise_blocks import learn_block
from streamest.estimators.least_squares.sparse import SparseFeatures
from streamest.estimators.least_squares.viewer import WEIGHT
from streamest.models.least_squares.rls import NOTHING_TO_FIT
from streamest.tuning.result import Fit


class RLSRegressor(SparseFeatures):
    """Linear regression that equals batch least squares after every sample.

    It starts from no prior: what the samples do not yet determine is NaN.

    Parameters
    ----------
    features
        Keys or formulas. By default, the keys of the first samples.
    fit_intercept
        Whether to fit a constant term.
    forgetting
        The factor by which each sample fades the earlier ones.
    half_life
        In its place, the time in which a sample's weight halves: a number, a timedelta, or text
        such as "2h".
    window
        In place of either, how many of the last samples count.
    l2
        A ridge penalty on all coefficients but the intercept.
    degree
        The highest power of each feature.
    ar
        The correlation between the noise of one sample and the next.
    whiten
        If false, fit plain least squares, and let the noise model shape only the covariance.
    sparse
        Let keys come and go, with an absent one counting as zero. NaN and None are not zero.
    time
        The key that holds the time. In a pandas frame it may be the index.
    target
        The target's name, or the names of several that share the features.
    offset
        A known part of the target: a number, key or formula.
    constraints
        Linear equations that the coefficients must meet, such as "a + b = 1".
    weight
        A key or formula for each sample's weight.
    noise
        The standard deviation of the noise: a number, key or formula. By default it is estimated.
    statistics
        Add forecast deviations, recursive residuals and more to the table from `filter`.
    gate
        A probability such as 0.999. A target beyond it is set aside if it is wild, and followed
        if the relation has changed.
    jumps
        The share of such surprises that are real, as a start. By default it is 0.1.
    calibrate
        Let every stated uncertainty follow the size of the latest errors.
    interval
        A probability such as 0.95. `filter` then gives an interval for each forecast.

    Examples
    --------
    >>> model = RLSRegressor()
    >>> for x, y in [(1, 3), (2, 5), (3, 7)]:
    ...     model.learn_one({"raw": x}, y)
    >>> model.intercept, model.weights, model.predict_one({"raw": 10})
    (1.0, {'raw': 2.0}, 21.0)
    """

    # These also complete a pickle from before there were such settings.
    gate: float | None = None
    jumps: float | None = None
    calibrate = False
    interval: float | None = None
    fitted: Fit | None = None  # the memory that `fit` picked, and why

    def __init__(
        self,
        features: Sequence[Any] | None = None,
        *,
        fit_intercept: bool = True,
        forgetting: float = 1.0,
        half_life: float | str | datetime.timedelta | None = None,
        window: int | None = None,
        l2: float = 0.0,
        degree: int = 1,
        ar: float = 0.0,
        whiten: bool = True,
        sparse: bool = False,
        time: str | None = None,
        target: str | Sequence[str] | None = None,
        offset: float | str | None = None,
        constraints: str | Sequence[str] | None = None,
        weight: str | None = None,
        noise: float | str | None = None,
        statistics: bool = False,
        gate: float | None = None,
        jumps: float | None = None,
        calibrate: bool = False,
        interval: float | None = None,
    ) -> None:
        self.features, self.fit_intercept, self.degree = features, fit_intercept, degree
        self.forgetting, self.half_life, self.window = forgetting, half_life, window
        self.l2, self.offset, self.constraints = l2, offset, constraints
        self.ar, self.whiten, self.weight, self.noise = ar, whiten, weight, noise
        self.sparse, self.time, self.target, self.statistics = sparse, time, target, statistics
        self.gate, self.jumps, self.calibrate, self.interval = gate, jumps, calibrate, interval
        if problems := list(self._settings(self._listed(), [UNNAMED]).problems()):
            raise UserError(*problems)
        if features is not None and not (self._listed() or fit_intercept):
            raise UserError(NOTHING_TO_FIT)
        if type(self) in (RLSRegressor, MultiTargetRLSRegressor):  # river goes by the class
            several = len(self._target_names()) > 1
            self.__class__ = MultiTargetRLSRegressor if several else RLSRegressor

    @property
    def weights(self) -> dict[Any, Any]:
        """The coefficient of each feature."""
        return self._coefficients(self.fit_intercept)

    @property
    def intercept(self) -> Any:
        """The constant term, which is 0 without `fit_intercept`."""
        if (fit := self._fit) is None:
            return np.nan if self.fit_intercept else 0.0
        if not self.fit_intercept:
            return self._by_target([0.0] * len(fit.target_keys))
        return self._by_target(fit.viewer.coefficients()[:: fit.model.terms])

    def learn_many(self, X: Any, y: Any = None, w: Any = None, *, noise_cov: Any = None) -> None:
        """Learn the rows of a frame in order. Without `y`, `target` names columns of `X`.

        `noise_cov` is the covariance of these rows' noise, which is independent of all others'.
        """
        if noise_cov is None:
            return super().learn_many(X, y, w)
        others = {"w": w is not None, "forgetting": self.forgetting < 1}
        for name in "weight", "noise", "ar", "window", "half_life", "gate", "calibrate", "interval":
            others[name] = bool(getattr(self, name))
        if conflicts := [name for name, given in others.items() if given]:
            raise UserError(
                f"noise_cov gives the whole noise, so {conflicts[0]} cannot go with it."
            )
        fit, given = self._rows(X, y, None)
        self._count(learn_block(fit, given, noise_cov), given)

    def fit(self, X: Any, y: Any = None, w: Any = None, *, fix: Sequence[str] = ()) -> Self:
        """Forget all else, and learn a frame. Learning can go on from there.

        Unless a memory is given, or `fix` holds "forgetting", this first picks the forgetting that
        forecasts the rows best in their order. `fitted` then says what it found.
        """
        from streamest.tuning.forgetting import pick_forgetting  # scipy is slow to import

        if unknown := set([fix] if isinstance(fix, str) else fix) - {"forgetting"}:
            raise UserError(f"fit picks only 'forgetting', so {min(unknown)!r} cannot be fixed.")
        params = self.get_params()
        fresh = type(self)(**params)
        if not (fix or fresh.forgetting < 1 or self.half_life or self.window):
            fit, given = fresh._rows(X, y, w)
            picked = pick_forgetting(fit.model, given, given.columns.get(WEIGHT))
            fresh = type(self)(**params | {"forgetting": picked.settings["forgetting"]})
            fresh.fitted = picked
        fit, given = fresh._rows(X, y, w)
        fresh._count(fit.learn(given)[0], given)
        self._become(fresh)
        return self

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The keywords as they were given, for scikit-learn: without the memory that was picked."""
        return super().get_params() | ({"forgetting": 1.0} if self.fitted else {})


class MultiTargetRLSRegressor(RLSRegressor, base.MultiTargetRegressor):  # type: ignore[misc]
    """What an `RLSRegressor` is if `target` names several, so that river's metrics accept it."""
