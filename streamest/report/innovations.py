"""The two tests of a filter's forecast errors: are they the size it expects, and independent?"""

import numpy as np
import polars as pl
from scipy.special import chdtri

from streamest.pipeline.monitoring.diagnosis import short_way
from streamest.report.subjects import Subjects

LAGS = 20
CORRELATED_ROWS = 1_000_000

_WINDOWS = 120
_ROWS_PER_WINDOW = 20


class Consistency:
    """NIS of the `ok` rows in windows of time. Its sum is chi-square if the model is right."""

    def __init__(self, span: tuple[float, float], rows: int) -> None:
        self._count = min(_WINDOWS, max(5, rows // _ROWS_PER_WINDOW))
        self._edges = np.linspace(*span, self._count + 1)
        self._nis, self._freedom = np.zeros(self._count), np.zeros(self._count)
        self.rows = self.rows_beyond = 0  # of any status: with an NIS, and above its 95% quantile

    def add(self, table: pl.DataFrame) -> None:
        times, nis, freedom = (table[name].to_numpy() for name in ("time", "nis", "freedom"))
        windows, ok = self._edges[1:-1].searchsorted(times), (table["status"] == "ok").to_numpy()
        self._nis += np.bincount(windows, nis * ok, self._count)
        self._freedom += np.bincount(windows, freedom * ok, self._count)
        bounds = np.append(np.inf, chdtri(np.arange(1, freedom.max() + 1), 0.05))
        self.rows += int(np.count_nonzero(freedom))
        self.rows_beyond += int(np.count_nonzero(nis > bounds[freedom]))

    @property
    def mean(self) -> float | None:
        """NIS per reading, which is near 1 if the model is right."""
        return float(self._nis.sum() / self._freedom.sum()) if self._freedom.any() else None

    def windows(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """The edges, and each window's NIS per reading with its lower and upper 95% bound."""
        freedom = np.where(self._freedom > 0, self._freedom, np.nan)
        low, high = (chdtri(freedom, tail) / freedom for tail in (0.975, 0.025))
        return self._edges, self._nis / freedom, low, high


class Autocorrelation:
    """Of each reading's errors within a key, pooled over keys.

    It goes by their signs alone, which neither outliers nor uneven steps can sway: for normal
    errors with correlation ρ, the mean product of two signs is (2/π) arcsin ρ.
    """

    def __init__(self, subjects: Subjects) -> None:
        self._periods = subjects.model.periods[: len(subjects.readings)]
        self._signs: list[pl.DataFrame] = []
        self.rows = 0

    def add(self, table: pl.DataFrame) -> None:
        table = table.head(CORRELATED_ROWS - self.rows)
        self.rows += table.height
        signs = []
        for i, period in enumerate(self._periods):
            error = short_way(pl.col(f"r{i}") - pl.col(f"p{i}"), period)
            signs.append(error.fill_nan(0).sign().cast(pl.Int8))
        self._signs.append(table.select("key", *signs))

    def by_lag(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """For each reading, the correlations from lag 1 on, and the 95% bound of each."""
        table = pl.concat(self._signs).sort("key", maintain_order=True)
        all_keys, results = table["key"].rle_id().to_numpy(), []
        for column in table.get_columns()[1:]:
            present = column.to_numpy() != 0
            signs, keys = column.to_numpy()[present], all_keys[present]
            products = [
                (signs[lag:] * signs[:-lag])[keys[lag:] == keys[:-lag]]
                for lag in range(1, LAGS + 1)
            ]
            pairs = np.array([len(each) or np.nan for each in products])
            means = np.array([each.sum() for each in products]) / pairs
            bounds = np.minimum(1, 1.96 / np.sqrt(pairs))
            results.append((np.sin(np.pi / 2 * means), np.sin(np.pi / 2 * bounds)))
        return results
