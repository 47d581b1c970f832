"""Answers worked out another way: from the joint Gaussian of a whole series, or by textbook."""

from dataclasses import dataclass

import mpmath
import numpy as np
import polars as pl

# At 150 digits, this prior is diffuse to far more than the 16 that are compared.
HUGE = mpmath.mpf(10) ** 40


@dataclass
class Series:
    """A linear model with matrices for each row, and its readings."""

    F: np.ndarray
    Q: np.ndarray
    c: np.ndarray
    H: np.ndarray
    R: np.ndarray
    d: np.ndarray
    y: np.ndarray
    x0: np.ndarray | None = None
    P0: np.ndarray | None = None

    @property
    def states(self):
        return [f"s{i}" for i in range(self.F.shape[1])]

    def job(self):
        """The settings and the frame, with every matrix entry read from a column."""
        readings = [f"y{i}" for i in range(self.y.shape[1])]
        columns = dict(zip(readings, self.y.T, strict=True))
        settings = {"states": self.states, "measure": readings, "x0": self.x0, "P0": self.P0}
        for key in "FQcHRd":
            values = getattr(self, key)
            names = np.empty(values.shape[1:], object)
            for at in np.ndindex(names.shape):
                names[at] = key + "_".join(map(str, at))
                columns[names[at]] = values[(slice(None), *at)]
            settings[key] = names.tolist()
        return settings, pl.DataFrame(columns)


def random_series(seed, n, m, rows=6, prior=False, gaps=0.25, q_rank=None):
    random = np.random.default_rng(seed)

    def covariances(size, rank):
        # Eighths multiply exactly, so a singular matrix is singular in floating point too.
        roots = np.round(8 * random.normal(size=(rows, size, rank))) / 8
        return roots @ roots.transpose(0, 2, 1)

    y = random.normal(size=(rows, m))
    y[random.random(y.shape) < gaps] = np.nan
    return Series(
        F=np.eye(n) * 0.5 + random.normal(size=(rows, n, n)) * 0.5,
        Q=covariances(n, n if q_rank is None else q_rank),
        c=random.normal(size=(rows, n)),
        H=random.normal(size=(rows, m, n)),
        R=covariances(m, m) + 0.125 * np.eye(m),
        d=random.normal(size=(rows, m)),
        y=y,
        x0=random.normal(size=n) if prior else None,
        P0=covariances(n, n if q_rank is None else q_rank)[0] if prior else None,
    )


def joint_gaussian(series):
    """Filtered and smoothed (means, covariances), by conditioning all states on all readings."""
    rows, n, m = len(series.y), len(series.states), series.y.shape[1]
    exact = np.vectorize(mpmath.mpf, otypes=[object])
    with mpmath.workdps(150):
        # Every state and reading is a mean plus a linear map of independent noises.
        noises = n + rows * (n + m)
        spread, state = exact(np.zeros((noises, noises))), exact(np.eye(n, noises))
        spread[:n, :n] = HUGE * exact(np.eye(n)) if series.P0 is None else exact(series.P0)
        mean = exact(np.zeros(n) if series.x0 is None else series.x0)
        maps, means = [], []
        for k in range(rows):
            w = n + k * (n + m)
            F, H, v = exact(series.F[k]), exact(series.H[k]), w + n
            spread[w:v, w:v], spread[v : v + m, v : v + m] = exact(series.Q[k]), exact(series.R[k])
            state, mean = F @ state + np.eye(n, noises, w), F @ mean + series.c[k]
            maps += [state, H @ state + np.eye(m, noises, v)]
            means += [mean, H @ mean + series.d[k]]
        everything, mean = np.vstack(maps), np.concatenate(means)
        covariance = everything @ spread @ everything.T

        def marginal(k):
            part = slice(k * (n + m), k * (n + m) + n)
            return determined(mean[part].astype(float), covariance[part, part].astype(float))

        filtered = []
        for k in range(rows):
            for i in np.flatnonzero(~np.isnan(series.y[k])):
                at = k * (n + m) + n + i
                if covariance[at, at] > 1e-60:
                    gain = covariance[:, at] / covariance[at, at]
                    mean = mean + gain * (series.y[k, i] - mean[at])
                    covariance = covariance - np.outer(gain, covariance[at])
            filtered.append(marginal(k))
        smoothed = [marginal(k) for k in range(rows)]
    return [tuple(map(np.array, zip(*each, strict=True))) for each in (filtered, smoothed)]


def determined(mean, covariance):
    unknown = covariance.diagonal() > 1e20
    mean[unknown] = covariance[unknown] = covariance[:, unknown] = np.nan
    return mean, covariance


def moments(table, states):
    """The means and covariances in an output table."""
    covariance = np.empty((len(table), len(states), len(states)))
    for i, a in enumerate(states):
        covariance[:, i, i] = table[f"{a}_std"].to_numpy() ** 2
        for j, b in enumerate(states[:i]):
            covariance[:, i, j] = covariance[:, j, i] = table[f"cov_{b}_{a}"].to_numpy()
    return table.select(states).to_numpy(), covariance


def assert_same(found, expected, tolerance=1e-8):
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=tolerance, atol=tolerance / 100)


def constant_velocity(dt, drift):
    return np.array([[1, dt], [0, 1]]), drift**2 * np.array(
        [[dt**3 / 3, dt**2 / 2], [dt**2 / 2, dt]]
    )


def textbook_update(x, P, residual, H, R):
    """Returns the new mean and covariance, and the density of the residual."""
    S = H @ P @ H.T + R
    K = P @ H.T @ np.linalg.inv(S)
    density = (
        np.exp(-residual @ np.linalg.solve(S, residual) / 2) / np.linalg.det(2 * np.pi * S) ** 0.5
    )
    return x + K @ residual, P - K @ S @ K.T, density
