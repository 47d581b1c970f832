"""`degree` against exact arithmetic, wherever the feature lies."""

import mpmath
import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

from streamest import RLSRegressor
from tests.least_squares.oracle import autoregressive, coefficients
from tests.least_squares.ways import by_frame, by_key

EPOCH = 1.7e9


def exact_polynomial(features, y, degree, weights=None, whitener=None):
    """Weighted least squares on raw powers in 200 digits, with the last row's fitted value."""
    with mpmath.workdps(200):
        powers = [
            np.array(list(map(mpmath.mpf, x))) ** k for x in features for k in range(1, degree + 1)
        ]
        X = np.column_stack([powers[0] ** 0, *powers])
        last, y = X[-1], np.array(list(map(mpmath.mpf, y)))
        if whitener is not None:
            X, y = whitener @ X, whitener @ y
        weights = np.ones(len(y)) if weights is None else weights
        WX = X * weights[:, None]
        inverse = np.array((mpmath.matrix(WX.T @ X) ** -1).tolist())
        coef, middle = inverse @ (WX.T @ y), WX.T @ WX
        variance = weights @ (y - X @ coef) ** 2 / (weights.sum() - np.trace(inverse @ middle))
        covariance = (inverse @ middle @ inverse).astype(float)
        return coef.astype(float), covariance, float(variance) ** 0.5, float(last @ coef)


def assert_exact(model, features, y, rtol=1e-7, **oracle):
    coef, covariance, sigma, fitted = exact_polynomial(features.values(), y, model.degree, **oracle)
    assert_allclose(coefficients(model), coef, rtol=rtol)
    assert_allclose(model.covariance, covariance * model.sigma**2, rtol=rtol)
    if model.dof < np.inf:
        assert_allclose(model.sigma, sigma, rtol=rtol)
    last = {name: values[-1] for name, values in features.items()}
    assert_allclose(model.predict_one(last), fitted, rtol=rtol)


def noise(count, seed=0):
    return np.random.default_rng(seed).normal(0, 0.1, count)


def test_a_parabola_in_unix_time(run):
    u = np.arange(200.0)
    t, y = EPOCH + u, 1e-3 * u**2 + noise(200)
    last = run(pl.DataFrame({"t": t, "y": y}), {"target": "y", "features": ["t"], "degree": 2})[-1]
    coef, covariance, sigma, _ = exact_polynomial([t], y, 2)
    names = ["intercept", "t_coef", "t^2_coef"]
    assert_allclose(last[names].row(0), coef, rtol=1e-10)
    stds = last[[f"{name}_std" for name in names]].row(0)
    assert_allclose(stds, sigma * covariance.diagonal() ** 0.5, rtol=1e-9)


@pytest.mark.parametrize("way", [by_frame, by_key])
def test_forecasts_and_sigma_over_hours_of_unix_time(way, tmp_path):
    u = np.arange(10_000.0)
    t, y = EPOCH + u, 1e-3 * u**2 + noise(len(u))
    table = {"target": "y", "features": ["t"], "degree": 2, "statistics": True}
    found = way(pl.DataFrame({"t": t, "y": y}), table, tmp_path)
    for count in 3000, 10_000:
        coef, _, sigma, _ = exact_polynomial([t[:count]], y[:count], 2)
        assert_allclose(found["t^2_coef", "y_sigma"].row(count - 1), [coef[2], sigma], rtol=1e-9)
    # A last row of no weight is only forecast.
    forecast = exact_polynomial([t[:3001]], y[:3001], 2, np.r_[np.ones(3000), 0])[3]
    assert found["y_pred"][3000] == pytest.approx(forecast, rel=1e-12)


@pytest.mark.parametrize("memory", [{"window": 30}, {"forgetting": 0.9}])
def test_the_origin_follows_a_short_memory(memory):
    u = np.arange(100_000.0)
    features = {"z": 50 + np.sin(u), "t": EPOCH + u}
    y = np.sin(u / 20) + noise(len(u))
    model = RLSRegressor(degree=4, **memory)
    model.learn_many(pl.DataFrame(features), y)
    weights = np.ones(30) if "window" in memory else 0.9 ** np.arange(600)[::-1]
    recent = {name: values[-len(weights) :] for name, values in features.items()}
    assert_exact(model, recent, y[-len(weights) :], 1e-5, weights=weights)


@pytest.mark.parametrize(
    "x, degree",
    [
        (np.r_[1e4, 1e4, 10 * noise(100, 1)], 3),
        (np.linspace(-10, 11, 100), 10),
        (np.r_[EPOCH + np.arange(50), 0, EPOCH + np.arange(50, 100)], 2),
    ],
    ids=["a wild start", "a sweep through zero", "a clock that slips once"],
)
def test_a_first_value_that_is_a_poor_origin(x, degree):
    model, y = RLSRegressor(degree=degree), noise(len(x))
    model.learn_many(pl.DataFrame({"x": x}), y)
    coef, covariance, sigma, _ = exact_polynomial([x], y, degree)
    assert_allclose(coefficients(model), coef, rtol=1e-6)
    assert_allclose(list(model.stderr.values()), sigma * covariance.diagonal() ** 0.5, rtol=1e-4)


@pytest.mark.parametrize("start", [EPOCH, -20.0])
@pytest.mark.parametrize("as_block", [False, True])
def test_correlated_noise(start, as_block):
    steps = np.arange(60)
    features, y, C = {"t": start + steps}, 0.01 * steps**2 + noise(60), autoregressive(0.6, steps)
    model = RLSRegressor(degree=2, ar=0 if as_block else 0.6)
    model.learn_many(pl.DataFrame(features), y, noise_cov=C if as_block else None)
    assert_exact(model, features, y, whitener=np.linalg.inv(np.linalg.cholesky(C)))


@pytest.mark.parametrize("xs, intercept", [([5], np.nan), ([5, 6], np.nan), ([5, 6, 0], 1)])
def test_too_few_values_determine_the_intercept_only_at_zero(xs, intercept):
    model = RLSRegressor(degree=3)
    for x in xs * 2:
        model.learn_one({"x": x}, 1 + x)
    assert_allclose(coefficients(model), [intercept, np.nan, np.nan, np.nan])
    assert model.predict_one({"x": 5}) == pytest.approx(6)


def test_a_held_polynomial_keeps_its_shape_as_the_origin_moves():
    x = np.r_[100 + 10 * noise(500, 1), np.full(5000, 101.0)]
    model = RLSRegressor(degree=2, forgetting=0.98)
    model.learn_many(pl.DataFrame({"x": x}), (x - 100) ** 2 + noise(len(x)) / 10)
    forecasts = model.predict_many(pl.DataFrame({"x": [99, 100, 101]}))
    assert_allclose(forecasts, [1, 0, 1], atol=0.1)
