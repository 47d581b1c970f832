"""Batch least squares from the textbook formulas, in 60-digit arithmetic."""

from types import SimpleNamespace

import mpmath
import numpy as np
import polars as pl


def exact(X, y, W=None, C=None, l2=0.0, constraints=None):
    """Minimise (y − Xb)ᵀW(y − Xb) + l2·|b[1:]|², where the noise has covariance σ²C.

    W and C are matrices or diagonals, and either defaults to the other's inverse.
    `constraints` is (R, r) for Rb = r. The covariance is in units of σ².
    """
    with mpmath.workdps(60):
        X, y, terms = _matrix(X), _matrix(y), np.shape(X)[1]
        if W is None and C is None:
            W = C = np.ones(X.rows)
        W, C = (None if each is None else _square(each) for each in (W, C))
        W, C = C**-1 if W is None else W, W**-1 if C is None else C
        WX, penalty = W * X, mpmath.diag([0] + [l2] * (terms - 1))
        inverse = (X.T * WX + penalty) ** -1
        coef = inverse * (WX.T * y)
        if constraints is not None:
            R, r = map(_matrix, constraints)
            gain = inverse * R.T * (R * inverse * R.T) ** -1
            coef, inverse = coef - gain * (R * coef - r), inverse - gain * R * inverse
        errors, middle = y - X * coef, WX.T * (C * WX) + penalty
        rss = (errors.T * (W * errors) + coef.T * penalty * coef)[0]
        weighted = sum(W[i, j] * C[j, i] for i in range(X.rows) for j in range(X.rows))
        dof = weighted + (terms - 1) * (l2 > 0) - np.trace(_array(inverse * middle))
        covariance = _array(inverse * middle * inverse)
        return SimpleNamespace(
            coef=_array(coef).ravel(), covariance=covariance, rss=float(rss), dof=float(dof)
        )


def _matrix(values):
    return mpmath.matrix(np.asarray(values, float).tolist())


def _square(values):
    return _matrix(np.diag(values) if np.ndim(values) == 1 else values)


def _array(matrix):
    return np.array(matrix.tolist(), float)


def problem(rows=30, features=2, seed=0, noise=0.5):
    """A frame of `x0`, `x1`, ... and `y`, and its design matrix with an intercept."""
    random = np.random.default_rng(seed)
    X = np.column_stack([np.ones(rows), random.normal(1, 2, (rows, features))])
    y = X @ np.arange(1.0, features + 2) + noise * random.normal(size=rows)
    return pl.DataFrame({f"x{i}": X[:, i + 1] for i in range(features)} | {"y": y}), X, y


def autoregressive(ar, steps):
    """The correlations of AR(1) noise at these steps."""
    return ar ** abs(np.subtract.outer(steps, steps))


def coefficients(model):
    return model.summary().coefficients["coef"].to_numpy()
