"""What a fit reports: tests, intervals, the summary, and what it cannot tell."""

import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from streamest import RLSRegressor
from tests.least_squares.oracle import coefficients, problem


def values(by_term):
    return list(by_term.values())


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("weighted", [True, False])
def test_inference_agrees_with_statsmodels(intercept, weighted):
    frame, X, y = problem(noise=8)
    w = np.random.default_rng(1).uniform(0.5, 2, len(y)) ** weighted
    model, first = RLSRegressor(fit_intercept=intercept), 1 - intercept
    model.learn_many(frame.drop("y"), y, w)
    theirs = sm.WLS(y, X[:, first:], w).fit()
    assert_allclose(values(model.t_values), theirs.tvalues, rtol=1e-9)
    assert_allclose(values(model.p_values), theirs.pvalues, rtol=1e-9)
    assert_allclose(values(model.confidence_intervals(0.9)), theirs.conf_int(0.1), rtol=1e-9)
    figures = theirs.rsquared, theirs.ssr, theirs.scale**0.5, theirs.df_resid
    assert_allclose((model.r2, model.rss, model.sigma, model.dof), figures, rtol=1e-9)
    sample, ahead = {"x0": 4, "x1": -3}, theirs.get_prediction([[1, 4, -3][first:]], weights=[2.0])
    interval, spread = model.predict_interval_one(sample, w=2), model.predict_dist_one(sample, w=2)
    assert_allclose(interval, ahead.conf_int(obs=True)[0], rtol=1e-9)
    assert_allclose([[spread.mu], [spread.sigma]], [ahead.predicted_mean, ahead.se_obs], rtol=1e-9)
    without_last = sm.WLS(y, X[:, first:-1], w).fit()
    impact = model.summary().coefficients["impact"][-1]
    assert impact == pytest.approx(1 - theirs.ssr / without_last.ssr, rel=1e-9)


def test_r2_under_a_constraint():
    frame, _, y = problem()
    model = RLSRegressor(constraints="x0 = x1", target="y")
    model.learn_many(frame)
    assert model.r2 == pytest.approx(1 - model.rss / (len(y) * y.var()), rel=1e-9)


def test_without_features_the_fit_is_the_mean():
    model = RLSRegressor(features=[])
    model.learn_many(pl.DataFrame({"unused": [7, 8, 9]}), [1, 2, 6])
    assert (model.intercept, model.sigma**2) == pytest.approx((3, 7))


def test_the_summary_reads_as_a_table():
    model = RLSRegressor()
    assert str(model.summary()) == "Nothing has been learned yet."
    model.learn_many(pl.DataFrame({"x": [0, 1, 2, 3], "idle": [0] * 4}), [1, 3, 2, 5])
    title, _, intercept, slope, idle = str(model.summary()).splitlines()
    assert title == "y: 4 samples, sigma 1.1619, R² 0.69143, degrees of freedom 2"
    assert intercept.split()[:3] == ["intercept", "1.1", "0.97211"]
    assert slope.endswith("69% #######")
    assert idle.endswith("undetermined")


def test_cusum_leaves_its_band_after_a_break():
    frame, _, y = problem(400)
    for jump, leaves in (0, False), (1, True):
        shifted = y + jump * (np.arange(400) > 200)
        cusum = RLSRegressor(statistics=True).filter(frame.drop("y"), shifted)["y_cusum"][10:]
        band = 0.948 * (397**0.5 + 2 * np.arange(8, 398) / 397**0.5)
        assert (abs(cusum.to_numpy()) > band).any() == leaves


MEMORIES = [{}, {"forgetting": 0.99}, {"window": 50}]


@pytest.mark.parametrize("memory", MEMORIES)
def test_collinear_features_are_undetermined_and_forecasts_stay_right(run, memory):
    frame, _, _ = problem(300)
    frame = frame.with_columns(fahrenheit=1.8 * pl.col("x0") + 32)
    table = {"target": "y", "features": ["x0", "fahrenheit", "x1"]} | memory
    ours, plain = run(frame, table), run(frame, table | {"features": ["x0", "x1"]})
    for name in "intercept", "x0_coef", "fahrenheit_coef", "x0_coef_std":
        assert ours[name][1:].is_nan().all()
    for name in {"x1_coef", "x1_coef_std", "y_pred"}.intersection(ours.columns):
        assert_allclose(ours[name], plain[name], rtol=1e-9)


@given(st.integers(0, 2**32), st.sampled_from(MEMORIES))
def test_just_the_tangled_coefficients_are_undetermined(seed, memory):
    random = np.random.default_rng(seed)
    X = random.normal(size=(500, 5)) * 10.0 ** random.integers(-6, 7, 5)
    y = X @ (1 / X.std(axis=0)) + random.normal(size=500)
    copy, *sources = tangled = random.choice(5, random.integers(2, 5), replace=False)
    X[:, copy] = X[:, sources] @ (random.uniform(0.5, 2, len(sources)) / X[:, sources].std(axis=0))
    model, plain = RLSRegressor(**memory), RLSRegressor(**memory)
    ours = model.filter(pl.DataFrame(X), y)
    expected = plain.filter(pl.DataFrame(np.delete(X, copy, axis=1)), y)
    assert set(np.flatnonzero(np.isnan(coefficients(model))) - 1) == set(tangled)
    assert_allclose(ours["y_pred"], expected["y_pred"], rtol=1e-7, atol=1e-9)


def test_a_forecast_off_the_seen_directions_is_open():
    model = RLSRegressor()
    model.learn_many(pl.DataFrame({"a": [1, 2, 3], "b": [2, 4, 6]}), [1, 2, 3])
    assert model.predict_one({"a": 5, "b": 10}) == pytest.approx(5)
    assert model.predict_one({"a": 5, "b": 0}) == 2
    assert np.isnan(model.predict_interval_one({"a": 5, "b": 0})).all()
    spread = model.predict_dist_one({"a": 5, "b": 0})
    assert np.isnan([spread.mu, spread.sigma, spread.cdf(2), spread(2)]).all()
    model.learn_one({"a": 5, "b": 0}, 0)
    assert model.weights == pytest.approx({"a": 0, "b": 0.5})
