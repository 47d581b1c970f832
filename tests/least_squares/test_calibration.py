"""Seeded Monte Carlo: estimates are unbiased, and their uncertainty is what it claims to be."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from streamest import RLSRegressor, estimate
from tests.least_squares.oracle import autoregressive, coefficients, exact

RUNS, ROWS, SIGMA = 4000, 40, 0.5
STEPS, TRUTH, NAMES = np.arange(ROWS), np.array([1.0, -2.0]), ["intercept", "x_coef"]
X = np.column_stack([np.ones(ROWS), np.random.default_rng(0).normal(size=ROWS)])
LEVELS = np.random.default_rng(1).uniform(0.3, 3, ROWS)
WHITE, UNEVEN, COLOURED = np.eye(ROWS), np.diag(LEVELS**2), autoregressive(0.8, STEPS)

# The settings, the noise's covariance over σ², and the weights that the fit should use.
KINDS = {
    "ordinary": ({}, WHITE, None),
    "given noise": ({"noise": SIGMA}, WHITE, None),
    "weights": ({"weight": "1 / level**2"}, UNEVEN, None),
    "ar": ({"ar": 0.8}, COLOURED, None),
    "plain under ar": ({"ar": 0.8, "whiten": False}, COLOURED, WHITE),
    "plain under weights": ({"weight": "1 / level**2", "whiten": False}, UNEVEN, WHITE),
    "forgetting": ({"forgetting": 0.95}, WHITE, 0.95 ** STEPS[::-1]),
    "fast forgetting": ({"forgetting": 0.7}, WHITE, 0.7 ** STEPS[::-1]),
    "half life": ({"half_life": 8}, WHITE, 0.5 ** (STEPS[::-1] / 8)),
    "window": ({"window": 12}, WHITE, 1.0 * (STEPS >= ROWS - 12)),
}


def draws(C, runs=RUNS):
    noise = np.random.default_rng(2).normal(size=(runs, ROWS)) @ np.linalg.cholesky(C).T
    return X @ TRUTH + SIGMA * noise


def fits(kind):
    """The last two rows of each run, which is a key."""
    table, C, _ = KINDS[kind]
    columns = {"x": np.tile(X[:, 1], RUNS), "level": np.tile(LEVELS, RUNS), "y": draws(C).ravel()}
    frame = pl.DataFrame(columns | {"run": np.arange(RUNS).repeat(ROWS)})
    rls = {"target": "y", "features": ["x"], "statistics": True} | table
    estimates = estimate(frame, {"key": "run", "keep": "y", "rls": rls})
    return estimates[ROWS - 2 :: ROWS], estimates[ROWS - 1 :: ROWS]


def coverage(errors, std, dof):
    return np.mean(abs(errors) < stats.t.ppf(0.975, dof) * std, axis=0)


@pytest.mark.parametrize("kind", KINDS)
def test_estimates_are_unbiased_and_intervals_cover(kind):
    (_, C, W), (_, final) = KINDS[kind], fits(kind)
    errors, stderr = final[NAMES].to_numpy() - TRUTH, final.select("^.*[tf]_std$").to_numpy()
    variance = SIGMA**2 * exact(X, X @ TRUTH, W, C).covariance.diagonal()
    assert (abs(errors.mean(axis=0)) < 4 * np.sqrt(variance / RUNS)).all()
    assert_allclose(errors.var(axis=0), variance, rtol=0.08)
    assert_allclose(np.mean(stderr**2, axis=0), variance, rtol=0.05)
    assert_allclose(coverage(errors, stderr, final[["dof"]].to_numpy()), 0.95, atol=0.02)


@pytest.mark.parametrize("kind", [kind for kind in KINDS if "ar" not in KINDS[kind][0]])
def test_prediction_intervals_cover(kind):
    before, final = fits(kind)
    errors = (final["y"] - final["y_pred"]).to_numpy()
    covered = coverage(errors, final["y_pred_std"].to_numpy(), before["dof"].to_numpy())
    assert covered == pytest.approx(0.95, abs=0.02)


@pytest.mark.parametrize(
    "best, plain", [("ar", "plain under ar"), ("weights", "plain under weights")]
)
def test_the_best_estimate_varies_less_than_the_plain_one(best, plain):
    ours, theirs = (fits(kind)[1]["x_coef"].var() for kind in (best, plain))
    assert ours < 0.6 * theirs


def test_a_full_covariance_gives_the_best_estimate():
    C = SIGMA**2 * np.outer(LEVELS, LEVELS) * COLOURED
    frame, slopes = pl.DataFrame({"x": X[:, 1]}), {True: [], False: []}
    for y in draws(C / SIGMA**2, runs=600):
        for whiten, found in slopes.items():
            model = RLSRegressor(whiten=whiten)
            model.learn_many(frame, y, noise_cov=C)
            low, high = model.confidence_intervals()["x"]
            found.append((coefficients(model)[1], low < TRUTH[1] < high))
    for whiten, found in slopes.items():
        values, covered = np.transpose(found)
        expected = exact(X, X @ TRUTH, None if whiten else WHITE, C).covariance[1, 1]
        assert values.var() == pytest.approx(expected, rel=0.2)
        assert covered.mean() == pytest.approx(0.95, abs=0.02)
    assert np.var(slopes[True], axis=0)[0] < np.var(slopes[False], axis=0)[0] / 2
