"""Recursive least squares as a river regressor."""

import datetime
from collections.abc import Sequence
from typing import Any, cast

import numpy as np

from streamest.errors import UserError
from streamest.estimators.core.frames import column_names, floats, to_polars
from streamest.estimators.core.single import as_number
from streamest.estimators.least_squares.fitter import UNNAMED, Fitter, Sample
from streamest.estimators.least_squares.noise_blocks import learn_block
from streamest.estimators.least_squares.regressor import LeastSquares, keys_by_name
from streamest.kernels import rows
from streamest.models.least_squares.rls import NOTHING_TO_FIT, RLSModel, RLSSettings, listed
from streamest.models.least_squares.widening import widen
from streamest.settings import read_settings


class RLSRegressor(LeastSquares):
    """Linear regression that equals batch least squares after every sample.

    It starts from no prior: what the samples do not yet determine is NaN.

    Parameters
    ----------
    features
        Keys or formulas. By default, the keys of the first sample.
    fit_intercept
        Whether to fit a constant term.
    forgetting, half_life, window
        At most one: the factor by which each sample fades the earlier ones, the time in which
        their weight halves, or the number of last samples that count.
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
        The key that holds the time.
    target
        The target's name, or the names of several that share the features.
    offset
        A known part of the target: a number, key or formula.
    constraints
        Linear equations that the coefficients must meet, such as "a + b = 1".
    weight, noise
        A key or formula for each sample's weight, or for the standard deviation of its noise,
        which may also be a number.
    statistics
        Add forecast deviations, recursive residuals and more to the table from `filter`.

    Examples
    --------
    >>> model = RLSRegressor()
    >>> for x, y in [(1, 3), (2, 5), (3, 7)]:
    ...     model.learn_one({"raw": x}, y)
    >>> model.intercept, model.weights, model.predict_one({"raw": 10})
    (1.0, {'raw': 2.0}, 21.0)
    """

    def __init__(
        self,
        features: Sequence[Any] | None = None,
        *,
        fit_intercept: bool = True,
        forgetting: float = 1.0,
        half_life: float | datetime.timedelta | None = None,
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
    ) -> None:
        self.features, self.fit_intercept, self.degree = features, fit_intercept, degree
        self.forgetting, self.half_life, self.window = forgetting, half_life, window
        self.l2, self.offset, self.constraints = l2, offset, constraints
        self.ar, self.whiten, self.weight, self.noise = ar, whiten, weight, noise
        self.sparse, self.time, self.target, self.statistics = sparse, time, target, statistics
        self._begin()
        if problems := list(self._settings(self._listed(), [UNNAMED]).problems()):
            raise UserError(*problems)
        if features is not None and not (self._listed() or fit_intercept):
            raise UserError(NOTHING_TO_FIT)

    @property
    def weights(self) -> dict[Any, Any]:
        """The coefficient of each feature."""
        return self._by_term(self._estimates(rows.STATE)[0], first=self.fit_intercept)

    @property
    def intercept(self) -> Any:
        """The constant term, which is 0 without `fit_intercept`."""
        if self._fit is None:
            return np.nan if self.fit_intercept else 0.0
        terms = self._estimates(rows.STATE)[0]
        return self._by_target(terms[:, 0] if self.fit_intercept else np.zeros(len(terms)))

    def learn_many(self, X: Any, y: Any = None, w: Any = None, *, noise_cov: Any = None) -> None:
        """Learn the rows of a frame in order. Without `y`, `target` names columns of `X`.

        `noise_cov` is the covariance of these rows' noise, which is independent of all others'.
        """
        if noise_cov is None:
            return super().learn_many(X, y, w)
        others = {"w": w, "weight": self.weight, "noise": self.noise, "ar": self.ar or None}
        others |= {"window": self.window, "half_life": self.half_life}
        others |= {"forgetting": self.forgetting < 1 or None}
        if conflicts := [name for name, value in others.items() if value is not None]:
            raise UserError(f"noise_cov is the whole noise, so {conflicts[0]} cannot go with it.")
        self._count(learn_block(*self._rows(X, y, None), noise_cov))

    def _listed(self) -> list[Any]:
        if self.features is None:
            return []
        return [self.features] if isinstance(self.features, str) else list(self.features)

    def _settings(self, features: Sequence[Any], targets: list[str], *omit: str) -> RLSSettings:
        chosen = {"features": list(map(str, features)), "target": targets}
        return read_settings(RLSSettings, self._table(*omit) | chosen)

    def _build(self, names: list[str], targets: list[str]) -> RLSModel:
        features = self._listed()
        if self.features is None:
            spoken_for = RLSModel(self._settings([], targets, "constraints"), self.time, names)
            features = [name for name in names if name not in (*spoken_for.columns, self.time)]
        return RLSModel(self._settings(features, targets), self.time, names)

    def _adapt(self, fit: Fitter, keys: Sequence[Any]) -> Fitter:
        if self.features is not None:
            return super()._adapt(fit, keys)
        new = [key for key in keys if key not in fit.used]
        if new and self.sparse:
            old, names = cast(RLSModel, fit.model), list(map(str, new))
            settings = self._settings([*listed(old.settings.features), *names], [*old.readings])
            model = RLSModel(settings, self.time, [*(old.known or ()), *names])
            return Fitter(model, widen(old, fit.state, model), fit.names | keys_by_name(new))
        if new:
            self._warn(
                f"{new[0]!r} was not in the first sample, so it is ignored, like any other new "
                "key. Name the features with `features`, or set sparse=True."
            )
        return fit

    @property
    def _may_ignore_keys(self) -> bool:
        return self.features is not None or (self._warned and not self.sparse)

    @property
    def _new_keys_matter(self) -> bool:
        """A new feature has no coefficient yet, unless a ridge penalty puts that at zero."""
        return self.sparse and self.features is None and not self.l2

    def _means(self, fit: Fitter, x: Sample, w: float = 1.0) -> np.ndarray:
        means = super()._means(fit, x, w)
        new = x.keys() - fit.used if self._new_keys_matter else ()
        return means * np.nan if any(0 < abs(as_number(x[k], k)) < np.inf for k in new) else means

    def _unknown(self, fit: Fitter, X: Any) -> Any:
        if not self._new_keys_matter:
            return super()._unknown(fit, X)
        new = to_polars(X, sorted(set(column_names(X)) - set(map(str, fit.used))))
        marks = (np.isfinite(values) & (values != 0) for values in map(floats, new))
        return sum(marks, np.zeros(len(X), bool))
