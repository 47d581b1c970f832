"""Signals with parts, worked out another way: from their differential equations."""

import decimal
from dataclasses import dataclass

import numpy as np
import polars as pl
from scipy.linalg import block_diag, expm

ORDERS = {"level": 1, "constant_velocity": 2, "constant_acceleration": 3}


@dataclass
class Process:
    """dx = A x dt + white noise of the density W, for settings with one quantity, `y`."""

    settings: dict

    def __post_init__(self):
        given = self.settings
        order = ORDERS[given["motion"]]
        trend = np.eye(order, k=1)
        trend[-1, -1] = -1 / given.get("damping", np.inf)
        blocks, densities = [trend], [0.0] * (order - 1) + [given["drift"] ** 2]
        self.sums = {name: [i] for i, name in enumerate(["y_trend", "y_rate", "y_accel"][:order])}
        for season in given.get("seasons", ()):
            first, count = len(densities), season["harmonics"]
            self.sums[f"y_season_{season['period']}"] = list(range(first, first + 2 * count, 2))
            turn = np.array([[0, 1], [-1, 0]]) * 2 * np.pi / season["period"]
            blocks += [turn * k for k in range(1, count + 1)]
            densities += [season["drift"] ** 2] * 2 * count
        start = [0.0] * len(densities)
        if wander := given.get("wander"):
            self.sums["y_wander"] = [len(densities)]
            blocks.append([[-1 / wander["time"]]])
            densities.append(2 * wander["std"] ** 2 / wander["time"])
            start.append(wander["std"] ** 2)
        for column, drift in given.get("regressors", {}).items():
            self.sums[f"y_per_{column}"] = [len(densities)]
            blocks.append([[0.0]])
            densities.append(drift**2)
            start.append(0.0)
        self.A, self.W, self.P0 = block_diag(*blocks), np.diag(densities), np.diag(start)
        self.size, self.noise = len(start), given["measure"]["y"] ** 2
        self.diffuse = np.eye(self.size)[:, np.array(start) == 0]
        self.shown = ["y", *self.sums]

    def step(self, dt):
        """F and Q, by Van Loan's method."""
        n = self.size
        both = expm(np.block([[-self.A, self.W], [np.zeros((n, n)), self.A.T]]) * dt)
        return both[n:, n:].T, both[n:, n:].T @ both[:n, n:]

    def outputs(self, row):
        """The matrix that gives the output columns. Its first row is H."""
        C = np.zeros((len(self.shown), self.size))
        for k, (name, states) in enumerate(self.sums.items(), 1):
            C[k, states] = 1.0
            if name not in ("y_rate", "y_accel"):
                C[0, states] = row.get(name.removeprefix("y_per_"), 1.0)
        return C

    def joint_gaussian(self, frame):
        """The outputs' means and covariances given all rows, and the diffuse log-likelihood."""
        n, rows = self.size, frame.to_dicts()
        spread, starts = np.zeros((len(rows), n, len(rows), n)), []
        P, start = self.P0, self.diffuse
        for k, dt in enumerate(frame["t"].diff().fill_null(0.0)):
            F, Q = self.step(dt)
            P, start = F @ P @ F.T + Q, F @ start
            spread[k, :, :k] = np.tensordot(F, spread[k - 1, :, :k], 1)
            spread[:k, :, k] = spread[k, :, :k].transpose(1, 2, 0)
            spread[k, :, k] = P
            starts.append(start)
        C, count = block_diag(*map(self.outputs, rows)), len(self.shown)
        V, X = C @ spread.reshape(n * len(rows), -1) @ C.T, C @ np.vstack(starts)
        y = frame["y"].to_numpy()
        seen, y = np.flatnonzero(~np.isnan(y)) * count, y[~np.isnan(y)]
        S = V[np.ix_(seen, seen)] + self.noise * np.eye(len(y))
        gain, weighted = np.linalg.solve(S, V[seen]).T, np.linalg.solve(S, X[seen])
        information = X[seen].T @ weighted
        delta, left = np.linalg.solve(information, weighted.T @ y), X - gain @ X[seen]
        mean = gain @ y + left @ delta
        V = V - gain @ V[seen] + left @ np.linalg.solve(information, left.T)
        residual = y - X[seen] @ delta
        deviance = len(y) * np.log(2 * np.pi) + residual @ np.linalg.solve(S, residual)
        deviance += np.linalg.slogdet(S)[1] + np.linalg.slogdet(information)[1]
        V = V.reshape(len(rows), count, len(rows), count)
        return mean.reshape(-1, count), np.einsum("kikj->kij", V), -deviance / 2

    def filter_at_150_digits(self, y):
        """Forecasts, their variances and the diffuse log-likelihood, for steps of 1."""
        exact = np.vectorize(decimal.Decimal, otypes=[object])
        F, Q = self.step(1.0)
        entries = [(i, j, decimal.Decimal(F[i, j])) for i, j in np.argwhere(F)]

        def moved(values):
            result = values * 0
            for i, j, entry in entries:
                result[i] += entry * values[j]
            return result

        with decimal.localcontext(prec=150):
            huge, h = decimal.Decimal(10) ** 60, np.flatnonzero(self.outputs({})[0])
            P = huge * exact(self.diffuse @ self.diffuse.T) + exact(self.P0)
            x, Q, results = exact(np.zeros(self.size)), exact(Q), []
            deviance = -self.diffuse.shape[1] * huge.ln()
            for value in exact(y):
                v = P[h].sum(axis=0)
                forecast, variance = x[h].sum(), v[h].sum() + decimal.Decimal(self.noise)
                deviance += variance.ln() + (value - forecast) ** 2 / variance
                x = moved(x + v * ((value - forecast) / variance))
                P = moved(moved(P - np.outer(v, v / variance)).T) + Q
                results.append((forecast, variance))
        forecasts, variances = np.array(results, float).T
        return forecasts, variances, -(float(deviance) + len(y) * np.log(2 * np.pi)) / 2


def moments(table, names):
    """The means and covariances in an output table."""
    covariance = np.empty((len(table), len(names), len(names)))
    for i, a in enumerate(names):
        covariance[:, i, i] = table[f"{a}_std"].to_numpy() ** 2
        for j, b in enumerate(names[:i]):
            covariance[:, i, j] = covariance[:, j, i] = table[f"cov_{b}_{a}"].to_numpy()
    return table.select(names).to_numpy(), covariance


def cycle(rows, seed=0, uneven=False, gaps=0.0, period=12):
    """A level of 50, a cycle, two inputs and noise of 0.5. `truth` lacks the noise."""
    random = np.random.default_rng(seed)
    t = np.cumsum(random.exponential(1.0, rows)) if uneven else np.arange(float(rows))
    x, holiday = random.normal(20, 3, rows), (random.random(rows) < 0.2) * 1.0
    truth = 50 + 6 * np.sin(2 * np.pi * t / period) + 2 * np.cos(4 * np.pi * t / period)
    y = truth + random.normal(0, 0.5, rows)
    y[1:][random.random(rows - 1) < gaps] = np.nan
    return pl.DataFrame({"t": t, "x": x, "holiday": holiday, "y": y, "truth": truth})
