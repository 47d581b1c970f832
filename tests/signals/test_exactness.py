"""Seasons, wander, damping and regressors, beside statsmodels and the joint Gaussian."""

import mpmath
import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from statsmodels.tsa.statespace.mlemodel import MLEModel
from statsmodels.tsa.statespace.structural import UnobservedComponents

from streamest import KalmanFilter
from tests.signals.structural import Process, cycle, moments

LEVEL = {"motion": "level", "drift": 0.2, "measure": {"y": 0.5}}
SEASONS = [
    {"period": 12, "harmonics": 2, "drift": 0.05},
    {"period": 7.5, "harmonics": 1, "drift": 0},
]
PARTS = {
    "seasons": {"seasons": SEASONS},
    "wander": {"wander": {"std": 0.8, "time": 4}},
    "regressors": {"regressors": {"x": 0.01, "holiday": 0}},
}
EVERYTHING = LEVEL | PARTS["seasons"] | PARTS["wander"] | PARTS["regressors"]
MODELS = {name: LEVEL | part for name, part in PARTS.items()} | {
    "damping": LEVEL | PARTS["wander"] | {"motion": "constant_velocity", "damping": 3},
    "all": EVERYTHING | {"motion": "constant_velocity", "damping": 6},
    "acceleration": EVERYTHING | {"motion": "constant_acceleration", "damping": 2, "drift": 0.01},
}
WEEK = {
    "motion": "level",
    "drift": 5.0,
    "measure": {"y": 50.0},
    "seasons": [
        {"period": 24, "harmonics": 6, "drift": 1.0},
        {"period": 168, "harmonics": 5, "drift": 0.5},
    ],
}


def close(found, expected, tolerance=1e-8):
    assert_allclose(found, expected, rtol=tolerance, atol=tolerance)


def weekly_load(rows):
    t, random = np.arange(float(rows)), np.random.default_rng(1)
    y = 10_000 + 2000 * np.sin(2 * np.pi * t / 24) + 800 * (t % 168 < 120)
    return pl.DataFrame({"t": t, "y": y + random.normal(0, 50, rows)})


@pytest.mark.parametrize("name", MODELS)
def test_uneven_steps_agree_with_the_joint_gaussian(name):
    frame, process = cycle(50, uneven=True, gaps=0.15), Process(MODELS[name])
    kf = KalmanFilter(time="t", **MODELS[name])
    means, covariances, likelihood = process.joint_gaussian(frame)
    smoothed = moments(kf.smooth(frame), process.shown)
    close(smoothed[0], means)
    close(smoothed[1], covariances)
    filtered = moments(kf.filter(frame), process.shown)
    close(kf.log_likelihood, likelihood)
    for rows in (30, 41, 50):
        for ours, theirs in zip(filtered, process.joint_gaussian(frame[:rows]), strict=False):
            close(ours[rows - 1], theirs[-1])


@settings(max_examples=15)
@given(st.integers(0, 1000), st.integers(5, 20), st.integers(1, 3), st.sampled_from([0, 0.03, 1]))
def test_any_season_agrees_with_the_joint_gaussian(seed, period, harmonics, drift):
    season = {"period": period + 0.25, "harmonics": harmonics, "drift": drift}
    model, frame = LEVEL | {"seasons": [season]}, cycle(60, seed, uneven=True, gaps=0.1)
    means, _, likelihood = Process(model).joint_gaussian(frame)
    kf = KalmanFilter(time="t", **model)
    close(kf.filter(frame)["y"][-1], means[-1, 0])
    close(kf.log_likelihood, likelihood)
    close(kf.smooth(frame)["y"], means[:, 0])


@pytest.mark.parametrize("name", PARTS)
def test_even_steps_agree_with_unobserved_components(name):
    frame, fading = cycle(150, gaps=0.1), np.exp(-1 / 4)
    periods = [{"period": it["period"], "harmonics": it["harmonics"]} for it in SEASONS]
    inputs = frame.select("x", "holiday").to_numpy()
    options, variances, column, state = {
        "seasons": ({"freq_seasonal": periods}, [0.05**2, 0], "y_season_7.5", 5),
        "wander": ({"autoregressive": 1}, [0.64 * (1 - fading**2), fading], "y_wander", 1),
        "regressors": ({"exog": inputs, "mle_regression": False}, [], "y_per_holiday", 2),
    }[name]
    peer = UnobservedComponents(frame["y"].to_numpy(), "llevel", use_exact_diffuse=True, **options)
    peer.ssm.tolerance = 0
    theirs = peer.smooth([0.25, 0.04, *variances])
    kf = KalmanFilter(
        **MODELS[name] | ({"regressors": ["x", "holiday"]} if "exog" in options else {})
    )
    ours, smoothed = kf.filter(frame)[30:], kf.smooth(frame)[30:]
    close(ours["y_pred"], theirs.forecasts[0, 30:])
    close(ours[column], theirs.filtered_state[state, 30:])
    close(ours[f"{column}_std"] ** 2, theirs.filtered_state_cov[state, state, 30:])
    close(smoothed[column], theirs.smoothed_state[state, 30:])
    close(smoothed["y_trend_std"] ** 2, theirs.smoothed_state_cov[0, 0, 30:])
    close(kf.log_likelihood, theirs.llf_obs.sum())


def test_damping_agrees_with_statsmodels():
    model = LEVEL | {"motion": "constant_velocity", "damping": 5}
    frame, (F, Q) = cycle(80, gaps=0.1), Process(model).step(1.0)
    peer = MLEModel(frame["y"].to_numpy(), k_states=2, initialization="diffuse")
    peer["design"], peer["obs_cov"], peer["selection"] = [[1, 0]], [[0.25]], np.eye(2)
    peer["transition"], peer["state_cov"], peer.ssm.tolerance = F, Q, 0
    ours = KalmanFilter(**model).filter(frame).select("y", "y_rate")
    close(ours.to_numpy()[5:], peer.ssm.filter().filtered_state.T[5:])


@pytest.mark.parametrize("dt", [1e-12, 1e-4, 0.3, 0.4999, 0.5001, 7, 1e9])
@pytest.mark.parametrize("order", [2, 3])
def test_damping_loses_no_digits_in_short_steps_or_long_gaps(dt, order):
    motion = {2: "constant_velocity", 3: "constant_acceleration"}[order]
    start = {"x0": np.eye(order)[-1], "P0": np.zeros((order, order))}
    kf = KalmanFilter(motion=motion, drift=1, damping=1, measure={"y": 1}, time="t", **start)
    kf.learn_one({"t": 0.0}, {})
    ahead = kf.forecast(horizon=dt)
    with mpmath.workdps(70):
        phi = [
            lambda s: s + mpmath.expm1(-s),
            lambda s: -mpmath.expm1(-s),
            lambda s: mpmath.exp(-s),
        ]
        phi, ends = phi[-order:], sorted({0, min(dt, 50), dt})
        F = [float(each(mpmath.mpf(dt))) for each in phi]
        Q = [[float(mpmath.quad(lambda s, a=a, b=b: a(s) * b(s), ends)) for a in phi] for b in phi]
    assert_allclose(list(ahead.state.values()), F, rtol=1e-13)
    scale = np.sqrt(np.outer(np.diag(Q), np.diag(Q)))
    assert_allclose(ahead.covariance / scale, Q / scale, rtol=0, atol=1e-11)


def test_barely_distinct_harmonics_agree_with_150_digits():
    frame, kf = weekly_load(400), KalmanFilter(time="t", interval=0.95, **WEEK)
    forecasts, variances, likelihood = Process(WEEK).filter_at_150_digits(frame["y"].to_numpy())
    table = kf.filter(frame)
    shown = table["y_pred"].is_finite().to_numpy()
    assert shown[80:].all()
    assert table["y_pred_std"].max() < 10 * 50
    assert_allclose(table["y_pred"].to_numpy()[shown], forecasts[shown], rtol=1e-9)
    assert_allclose(table["y_pred_std"].to_numpy()[shown] ** 2, variances[shown], rtol=1e-8)
    assert_allclose(kf.log_likelihood, likelihood, rtol=1e-10)
    assert (table["y"] - frame["y"]).abs().max() < 1000
    assert (table["y_trend"] - 10_600).abs().max() < 5000
    assert table["y_trend"][200:].is_finite().all()


def test_the_likelihood_is_smooth_in_a_parameter():
    def likelihood(change):
        kf = KalmanFilter(time="t", **WEEK | {"drift": 5.0 * (1 + change)})
        kf.learn_many(weekly_load(1680))
        return kf.log_likelihood

    slope = (likelihood(1e-4) - likelihood(-1e-4)) / 2e-4
    assert likelihood(1e-9) - likelihood(0) == pytest.approx(1e-9 * slope, abs=1e-7)


def test_hindsight_reaches_back_through_a_barely_determined_start():
    frame, process = weekly_load(190), Process(WEEK)
    means, covariances, _ = process.joint_gaussian(frame)
    found = moments(KalmanFilter(time="t", **WEEK).smooth(frame), process.shown)
    assert_allclose(found[0], means, rtol=0, atol=50 * 1e-8)
    assert_allclose(found[1], covariances, rtol=0, atol=50**2 * 1e-8)


def test_a_series_too_short_for_its_parts_is_still_smoothed():
    frame = weekly_load(40)
    smoothed = KalmanFilter(time="t", **WEEK).smooth(frame)
    assert smoothed["y_trend"].is_nan().all()
    assert smoothed["y_std"].is_between(25, 50.001).all()
    assert (smoothed["y"] - frame["y"]).abs().max() < 150


@pytest.mark.parametrize("variance", [1.0, 1e14])
def test_a_prior_however_vague_costs_no_digits(variance):
    frame, model = cycle(60), LEVEL | PARTS["seasons"]
    kf = KalmanFilter(time="t", x0=[50.0] + [0.0] * 6, P0=variance * np.eye(7), **model)
    table, process = kf.filter(frame), Process(model)
    assert table["y_pred"][0] == 50
    assert table["y_trend_std"].is_finite().all()
    if variance == 1:
        process.P0, process.diffuse = np.eye(7), np.zeros((7, 0))
    means, covariances, _ = process.joint_gaussian(frame.with_columns(pl.col("y") - 50))
    close(table["y_trend"][-1] - 50, means[-1, 1])
    close(table["y_trend_std"][-1] ** 2, covariances[-1, 1, 1])


@pytest.mark.parametrize("gap", [1.2e4, 1.2e7])
def test_a_long_gap_costs_no_digits(gap):
    model = LEVEL | PARTS["seasons"] | {"motion": "constant_velocity", "time": "t"}
    frame = cycle(90).with_columns(pl.col("t") + gap * (pl.col("t") >= 50))
    factored = model | {"measure": {"y": {"of": "max(y, -1e300)", "std": 0.5}}, "quantities": ["y"]}
    start = {"x0": np.zeros(8), "P0": 1e4 * np.eye(8)}
    ours, theirs = (KalmanFilter(**it, **start).filter(frame)[50:] for it in (model, factored))
    for column in ("y", "y_std", "y_trend", "y_season_12_std"):
        close(ours[column], theirs[column], 1e-6)
