"""What a fit says of its coefficients and its noise."""

import functools
import math
from abc import abstractmethod
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import polars as pl

from streamest.errors import UserError
from streamest.estimators.core.drift import DriftWatch
from streamest.estimators.least_squares.fitter import NOT_PLAIN_ERRORS, UNNAMED, Fitter, Sample
from streamest.estimators.least_squares.parameters import Parameters
from streamest.estimators.least_squares.summary import Summary as Summary
from streamest.kernels import rows


class Inference(Parameters):
    """With several targets, each figure that belongs to one comes in a dict by target."""

    target: str | Sequence[str] | None
    _drift: DriftWatch | None = None

    @abstractmethod
    def _as_sample(self, x: Any) -> Sample: ...

    @abstractmethod
    def _forecast(self, fit: Fitter, x: Sample, w: float, guess: bool) -> list[float]:
        """The means, standard deviations and reaches, each by target. With `guess`, the means."""

    @property
    def n_samples(self) -> int:
        """How many rows were learned, counting those since forgotten."""
        return 0 if self._fit is None else self._fit.count

    @property
    def drift_detected(self) -> bool:
        """Whether the last sample showed the errors to keep to one side, as after a break.

        The test runs from the first time that this is read, so that it costs others nothing.
        """
        if self._fit is None:
            return False
        self._drift = self._drift or DriftWatch()
        return self._drift.has_fired(self._fit)

    @property
    def stderr(self) -> dict[Any, Any]:
        """The standard error of each coefficient."""
        return self._by_term(self._estimates()[1])

    @property
    def covariance(self) -> np.ndarray:
        """The coefficients' covariance, in the order of `stderr`, target after target."""
        if (fit := self._exact_fit()) is None:
            return np.empty((0, 0))
        count, values = len(fit.model.states), fit.viewer.describe(rows.COVARIANCE)
        matrix = np.diag(values[count : 2 * count] ** 2)
        above = np.triu_indices(count, 1)
        matrix[above] = matrix.T[above] = values[2 * count :][: len(above[0])]
        return matrix

    @property
    def t_values(self) -> dict[Any, Any]:
        """Each coefficient over its standard error."""
        return self._by_term(self._tests()[0])

    @property
    def p_values(self) -> dict[Any, Any]:
        """Two-sided, for each coefficient being zero."""
        return self._by_term(self._tests()[1])

    @property
    def rss(self) -> Any:
        """The minimum of the objective: the weighted sum of squared residuals, and any penalty."""
        return self._by_target(self._statistic("rss"))

    @property
    def sigma(self) -> Any:
        """The standard deviation of the noise in a row of weight 1, as given or estimated."""
        return self._by_target(self._statistic("sigma"))

    @property
    def r2(self) -> Any:
        """R², about the mean if there is an intercept and else about zero."""
        return self._by_target(self._statistic("r2"))

    @property
    def cusum(self) -> Any:
        """The sum of the recursive residuals, over `sigma`."""
        return self._by_target(self._statistic("cusum"))

    @property
    def dof(self) -> float:
        """The degrees of freedom of `sigma`, the least among targets: infinite if it was given."""
        return 0.0 if self._fit is None else float(self._statistic("dof").min())

    def confidence_intervals(self, level: float = 0.95) -> dict[Any, Any]:
        """A (low, high) pair for each coefficient."""
        low, high = self._bounds(level)
        return self._by_term(
            [zip(*pair, strict=True) for pair in zip(low.tolist(), high.tolist(), strict=True)]
        )

    def summary(self, level: float = 0.95) -> Summary:
        """The coefficients with their tests and impact, and the quality of the fit."""
        fit = self._exact_fit()
        labels, readings = (fit.model.labels, fit.model.readings) if fit else ([], ())
        names = pl.Series(["y" if name == UNNAMED else name for name in readings], dtype=pl.String)
        figures = {
            name: self._statistic(name)[: len(names)] for name in ("dof", "sigma", "rss", "r2")
        }
        coef, stderr = self._estimates()
        (t, p), (low, high) = self._tests(), self._bounds(level)
        with np.errstate(all="ignore"):
            impact = 1 / (1 + (figures["rss"] / figures["sigma"] ** 2)[:, None] / t**2)
        columns = {"coef": coef, "stderr": stderr, "t": t, "p": p, "low": low, "high": high}
        coefficients = {
            "target": names.gather(np.arange(len(names)).repeat(len(labels))),
            "term": pl.Series(labels * len(names), dtype=pl.String),
            **{name: values.ravel() for name, values in (columns | {"impact": impact}).items()},
        }
        samples = fit.counts().astype(int) if fit else np.empty(0, int)
        targets = pl.DataFrame({"target": names, "samples": samples, **figures})
        return Summary(pl.DataFrame(coefficients), targets, level)

    def predict_dist_one(self, x: Sample, w: float = 1.0) -> Any:
        """The distribution of a new reading of weight `w`, as a river `proba.Gaussian`."""
        fit, gaussian = self._fit, _gaussian_maker()
        if fit is not None and type(x) is dict and len(x) == fit.sample_size and w == 1.0:
            try:
                fit.pack(*fit.pick(x))
            except NOT_PLAIN_ERRORS:
                pass
            else:
                viewer, fit.row[fit.target_at], fit.row[fit.weight_at] = fit.viewer, 0.0, 1.0
                if not viewer.forecast_sample(True, False):
                    mean, std, _ = viewer.forecasts.tolist()
                    return gaussian(mean, std)
        x = self._as_sample(x)
        if fit is None:
            return self._before_learning(gaussian(math.nan, math.nan))
        values = self._forecast(fit, x, w, False)
        if len(values) == 3:
            return gaussian(values[0], values[1])
        count = len(fit.target_keys)
        return self._by_target(list(map(gaussian, values[:count], values[count:])))

    def predict_interval_one(self, x: Sample, level: float | None = None, w: float = 1.0) -> Any:
        """The (low, high) between which a new reading falls with the probability `level`.

        That is `interval` by default, or else 0.95.
        """
        x = self._as_sample(x)
        if self._fit is None:
            return self._before_learning((math.nan, math.nan))
        mean, std, reach = np.reshape(self._forecast(self._fit, x, w, False), (3, -1))
        reach = self._reach(level, reach[:, None])[:, 0] * std
        pairs = zip((mean - reach).tolist(), (mean + reach).tolist(), strict=True)
        return self._by_target(list(pairs))

    def _exact_fit(self) -> Fitter | None:
        """The fit, with no terms but those that it reports."""
        return self._fit

    def _reach(self, level: float | None, learned: np.ndarray) -> np.ndarray:
        """Half an interval in standard deviations, by target. That of `interval` is `learned`."""
        own = self._fit.model.settings.interval_level if self._fit else 0.0
        if own and level in (None, own):
            return learned
        return self._quantiles(0.95 if level is None else level)

    def _quantiles(self, level: float) -> np.ndarray:
        """Of Student's t, as [targets, 1]."""
        from scipy.special import stdtrit

        if not 0 < level < 1:
            raise UserError(f"level must lie between 0 and 1, not {level}.")
        return np.asarray(stdtrit(self._statistic("dof"), (1 + level) / 2))[:, None]

    def _coefficients(self, first: int = 0) -> dict[Any, Any]:
        """By target and term, from the term `first` on."""
        if (fit := self._exact_fit()) is None:
            return {}
        values, keys = fit.viewer.coefficients(), fit.term_keys
        if len(values) == len(keys):
            return dict(zip(keys[first:], values[first:]))  # noqa: B905 (the keyword takes time)
        return self._by_term(np.reshape(values, (-1, len(keys))), first)

    def _estimates(self) -> np.ndarray:
        """[2, targets, terms]: the coefficients, and then their standard errors."""
        if (fit := self._exact_fit()) is None:
            return np.empty((2, 0, 0))
        shape = 2, len(fit.target_keys), fit.model.terms
        return fit.viewer.describe(rows.STD)[: math.prod(shape)].reshape(shape)

    def _tests(self) -> tuple[np.ndarray, np.ndarray]:
        from scipy.special import stdtr

        with np.errstate(all="ignore"):
            t = np.divide(*self._estimates())
        return t, 2 * stdtr(self._statistic("dof")[:, None], -abs(t))

    def _bounds(self, level: float) -> tuple[np.ndarray, np.ndarray]:
        coef, stderr = self._estimates()
        reach = self._quantiles(level) * stderr
        return coef - reach, coef + reach

    def _statistic(self, name: str) -> np.ndarray:
        fit = self._exact_fit()
        return np.array([np.nan]) if fit is None else fit.viewer.statistics()[name]

    def _target_names(self) -> list[str]:
        return [self.target] if isinstance(self.target, str) else list(self.target or ())

    def _names(self) -> list[str]:
        """Of the targets, as columns of a result."""
        known = self._fit.model.readings if self._fit else self._target_names() or [UNNAMED]
        return ["y" if name == UNNAMED else name for name in known]

    def _before_learning(self, value: Any) -> Any:
        names = self._target_names()
        return dict.fromkeys(names, value) if len(names) > 1 else value

    def _by_target(self, values: Sequence[Any] | np.ndarray) -> Any:
        plain = values.tolist() if isinstance(values, np.ndarray) else values
        if self._fit is None or len(plain) == 1:
            return plain[0]
        return dict(zip(self._fit.target_keys, plain, strict=True))

    def _by_term(
        self, values: Sequence[Iterable[Any]] | np.ndarray, first: int = 0
    ) -> dict[Any, Any]:
        if self._fit is None:
            return {}
        keys = self._fit.term_keys[first:]
        plain = values[:, first:].tolist() if isinstance(values, np.ndarray) else values
        result: dict[Any, Any] = self._by_target([dict(zip(keys, v, strict=True)) for v in plain])
        return result


@functools.cache
def _gaussian_maker() -> Callable[[float, float], Any]:
    """river's distributions import scipy's, which takes long."""
    from streamest.estimators.least_squares.distribution import gaussian

    return gaussian
