"""What a fit says of its coefficients and its noise."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
from river import base

from streamest.errors import UserError
from streamest.estimators.least_squares.fitter import UNNAMED, Fitter, Sample, check_sample
from streamest.kernels import rows
from streamest.kernels.least_squares.plan import STATISTICS


@dataclass(frozen=True)
class Summary:
    """A regression table, which prints as text. Its data are in two polars frames.

    A term's `impact` is its partial R²: the share that it explains of what the others leave.
    """

    coefficients: pl.DataFrame  # target, term, coef, stderr, t, p, low, high, impact
    targets: pl.DataFrame  # target, samples, dof, sigma, rss, r2
    level: float

    def __repr__(self) -> str:
        width = max(map(len, ["term", *self.coefficients["term"]]))
        bounds = (f"{100 * (1 + side * self.level) / 2:g}%" for side in (-1, 1))
        titles = "".join(f"{title:>12}" for title in ("coef", "stderr", "t", "p", *bounds))
        lines = []
        for target, samples, dof, sigma, _, r2 in self.targets.rows():
            figures = f"sigma {_cell(sigma)}, R² {_cell(r2)}, degrees of freedom {_cell(dof)}"
            lines += [f"{target}: {samples:,} samples, {figures}", f"{'':{width}}{titles}  impact"]
            for _, term, *values, impact in self.coefficients.filter(target=target).rows():
                cells = "".join(f"{_cell(value):>12}" for value in values)
                bar = f"{impact:8.0%} {'#' * round(10 * impact)}" if impact >= 0 else ""
                note = "  undetermined" if math.isnan(values[0]) else bar
                lines.append(f"{term:{width}}{cells}{note}".rstrip())
        return "\n".join(lines) or "Nothing has been learned yet."


def _cell(value: float) -> str:
    return "-" if math.isnan(value) else f"{value:.5g}"


def _quantile(level: float, dof: float) -> float:
    from scipy.special import stdtrit

    if not 0 < level < 1:
        raise UserError(f"level must lie between 0 and 1, not {level}.")
    return float(stdtrit(dof, (1 + level) / 2))


class Inference(base.Regressor):
    """With several targets, each figure that belongs to one comes in a dict by target."""

    _fit: Fitter | None

    @property
    def n_samples(self) -> int:
        """How many rows were learned, counting those since forgotten."""
        return 0 if self._fit is None else self._fit.count

    @property
    def stderr(self) -> dict[Any, Any]:
        """The standard error of each coefficient."""
        return self._by_term(self._estimates(rows.STD)[1])

    @property
    def covariance(self) -> np.ndarray:
        """The coefficients' covariance, in the order of `stderr`, target after target."""
        if self._fit is None:
            return np.empty((0, 0))
        count, values = len(self._fit.model.states), self._fit.describe(rows.COVARIANCE)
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
        """The degrees of freedom of `sigma`: infinite if it was given."""
        return 0.0 if self._fit is None else float(self._fit.describe(rows.STD)[-1])

    def confidence_intervals(self, level: float = 0.95) -> dict[Any, Any]:
        """A (low, high) pair for each coefficient."""
        low, high = self._bounds(level)
        return self._by_term(
            [zip(*pair, strict=True) for pair in zip(low.tolist(), high.tolist(), strict=True)]
        )

    def summary(self, level: float = 0.95) -> Summary:
        """The coefficients with their tests and impact, and the quality of the fit."""
        fit = self._fit
        labels, readings = (fit.model.labels, fit.model.readings) if fit else ([], ())
        names = pl.Series(["y" if name == UNNAMED else name for name in readings], dtype=pl.String)
        figures = {name: self._statistic(name)[: len(names)] for name in ("sigma", "rss", "r2")}
        (coef, stderr), (t, p), (low, high) = (
            self._estimates(rows.STD),
            self._tests(),
            self._bounds(level),
        )
        with np.errstate(all="ignore"):
            impact = 1 / (1 + (figures["rss"] / figures["sigma"] ** 2)[:, None] / t**2)
        columns = {"coef": coef, "stderr": stderr, "t": t, "p": p, "low": low, "high": high}
        coefficients = {
            "target": names.gather(np.arange(len(names)).repeat(len(labels))),
            "term": pl.Series(labels * len(names), dtype=pl.String),
            **{name: values.ravel() for name, values in (columns | {"impact": impact}).items()},
        }
        counts = {"samples": [self.n_samples] * len(names), "dof": [self.dof] * len(names)}
        targets = pl.DataFrame({"target": names, **counts, **figures})
        return Summary(pl.DataFrame(coefficients), targets, level)

    def predict_dist_one(self, x: Sample, w: float = 1.0) -> Any:
        """The distribution of a new reading of weight `w`, as a river `proba.Gaussian`."""
        from streamest.estimators.least_squares.distribution import gaussian

        means, stds = self._forecast(x, w)
        return self._by_target(list(map(gaussian, means.tolist(), stds.tolist())))

    def predict_interval_one(self, x: Sample, level: float = 0.95, w: float = 1.0) -> Any:
        """The (low, high) between which a new reading falls with this probability."""
        mean, std = self._forecast(x, w)
        reach = _quantile(level, self.dof) * std
        pairs = zip((mean - reach).tolist(), (mean + reach).tolist(), strict=True)
        return self._by_target(list(pairs))

    def _forecast(self, x: Sample, w: float) -> tuple[np.ndarray, np.ndarray]:
        check_sample(x)
        if self._fit is None:
            return np.array([np.nan]), np.array([np.nan])
        mean = self._means(self._fit, x, w)
        return mean, np.where(np.isnan(mean), np.nan, self._fit.forecast_std()[: len(mean)])

    def _means(self, fit: Fitter, x: Sample, w: float = 1.0) -> np.ndarray:
        """The forecast of each target, NaN where it is undetermined."""
        return fit.forecast(x, w)

    def _estimates(self, level: int) -> np.ndarray:
        """[level, targets, terms]: the coefficients, and then their standard errors."""
        if self._fit is None:
            return np.empty((level, 0, 0))
        shape = level, len(self._fit.target_keys), self._fit.model.terms
        return self._fit.describe(level)[: math.prod(shape)].reshape(shape)

    def _tests(self) -> tuple[np.ndarray, np.ndarray]:
        from scipy.special import stdtr

        with np.errstate(all="ignore"):
            t = np.divide(*self._estimates(rows.STD))
        return t, 2 * stdtr(self.dof, -abs(t))

    def _bounds(self, level: float) -> tuple[np.ndarray, np.ndarray]:
        coef, stderr = self._estimates(rows.STD)
        reach = _quantile(level, self.dof) * stderr
        return coef - reach, coef + reach

    def _statistic(self, name: str) -> np.ndarray:
        if self._fit is None:
            return np.array([np.nan])
        count = len(STATISTICS) * len(self._fit.target_keys)
        return self._fit.describe(rows.STD)[-1 - count : -1][
            STATISTICS.index(name) :: len(STATISTICS)
        ]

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
        keys = [self._fit.key(label) for label in self._fit.model.labels[first:]]
        plain = values[:, first:].tolist() if isinstance(values, np.ndarray) else values
        result: dict[Any, Any] = self._by_target([dict(zip(keys, v, strict=True)) for v in plain])
        return result
