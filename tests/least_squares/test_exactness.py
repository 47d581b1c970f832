"""Each kind of fit against the textbook formula, to 1e-9."""

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from streamest import KalmanFilter, RLSRegressor, estimate
from tests.least_squares.oracle import autoregressive, coefficients, exact, problem

ROWS = 24
STEPS = np.arange(ROWS)
LEVELS = np.random.default_rng(1).uniform(0.3, 3, ROWS)
TIMES = np.random.default_rng(2).exponential(2, ROWS).cumsum()
COLOURED = autoregressive(0.7, STEPS)
SCALED = np.outer(LEVELS, LEVELS) * COLOURED
ONES, FADING = np.ones(ROWS), 0.9 ** STEPS[::-1]
NAMES = ["intercept", "x0_coef", "x1_coef"]
PLANE = {"target": "y", "features": ["x0", "x1"]}
SUM_IS_FOUR = ([[0, 1, 1]], [4])

# The settings, what they mean to the oracle, and σ where it is given.
KINDS = {
    "ordinary": ({}, {}, None),
    "given noise": ({"noise": 0.25}, {}, 0.25),
    "weights": ({"weight": "level"}, {"W": LEVELS}, None),
    "noise column": ({"noise": "level"}, {"C": LEVELS**2}, 1),
    "noise formula": ({"noise": "2 * level"}, {"C": 4 * LEVELS**2}, 1),
    "ar": ({"ar": 0.7}, {"C": COLOURED}, None),
    "negative ar": ({"ar": -0.5}, {"C": autoregressive(-0.5, STEPS)}, None),
    "ar and noise": ({"ar": 0.7, "noise": "level"}, {"C": SCALED}, 1),
    "plain under weights": (
        {"weight": "level", "whiten": False},
        {"W": ONES, "C": 1 / LEVELS},
        None,
    ),
    "plain under ar": ({"ar": 0.7, "whiten": False}, {"W": ONES, "C": COLOURED}, None),
    "plain under both": (
        {"ar": 0.7, "noise": "level", "whiten": False},
        {"W": ONES, "C": SCALED},
        1,
    ),
    "forgetting": ({"forgetting": 0.9}, {"W": FADING, "C": ONES}, None),
    "forgetting and weights": (
        {"forgetting": 0.9, "weight": "level"},
        {"W": FADING * LEVELS, "C": 1 / LEVELS},
        None,
    ),
    "plain forgetting under ar": (
        {"forgetting": 0.9, "ar": 0.7, "whiten": False},
        {"W": FADING, "C": COLOURED},
        None,
    ),
    "half life": ({"half_life": 9.0}, {"W": 0.5 ** ((TIMES[-1] - TIMES) / 9), "C": ONES}, None),
    "ridge": ({"l2": 3.0}, {"l2": 3.0}, None),
    "constrained": ({"constraints": "x0 + x1 = 4"}, {"constraints": SUM_IS_FOUR}, None),
    "twice constrained": (
        {"constraints": ["x0 = 2*x1 - 4", "intercept + x0 = 3"]},
        {"constraints": ([[0, 1, -2], [1, 1, 0]], [-4, 3])},
        None,
    ),
    "constrained forgetting": (
        {"constraints": "x0 + x1 = 4", "forgetting": 0.9},
        {"constraints": SUM_IS_FOUR, "W": FADING, "C": ONES},
        None,
    ),
}


def covariance_of(expected, sigma=None):
    return expected.covariance * (sigma**2 if sigma else expected.rss / expected.dof)


def assert_agrees(model, expected, sigma=None):
    assert_allclose(coefficients(model), expected.coef, rtol=1e-9)
    assert_allclose(model.covariance, covariance_of(expected, sigma), rtol=1e-9)
    assert model.rss == pytest.approx(expected.rss, rel=1e-9)


def assert_row_agrees(row, expected, sigma=None):
    covariance = covariance_of(expected, sigma)
    assert_allclose([row[name] for name in NAMES], expected.coef, rtol=1e-9)
    assert_allclose([row[f"{n}_std"] for n in NAMES], covariance.diagonal() ** 0.5, rtol=1e-9)
    if pairs := [value for name, value in row.items() if name.startswith("cov_")]:
        assert_allclose(pairs, covariance[np.triu_indices(3, 1)], rtol=1e-9)


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_of_fit(run, kind):
    (frame, X, y), (table, meaning, sigma) = problem(ROWS), KINDS[kind]
    estimates = run(frame.with_columns(level=LEVELS, t=TIMES), PLANE | table, time="t")
    assert_row_agrees(estimates.row(-1, named=True), exact(X, y, **meaning), sigma)


@pytest.mark.parametrize("kind", KINDS)
def test_attributes_after_learn_many(kind):
    (frame, X, y), (table, meaning, sigma) = problem(ROWS), KINDS[kind]
    model = RLSRegressor(**PLANE | table, time="t")
    model.learn_many(frame.with_columns(level=LEVELS, t=TIMES))
    assert_agrees(model, exact(X, y, **meaning), sigma)


def test_a_ridge_fades_like_the_first_row():
    frame, X, y = problem(ROWS)
    model = RLSRegressor(l2=3, forgetting=0.9, target="y")
    model.learn_many(frame)
    assert_allclose(coefficients(model), exact(X, y, W=FADING, l2=3 * FADING[0]).coef, rtol=1e-9)


@pytest.mark.parametrize("features", [4, 5, 6, 7, 13])
@pytest.mark.parametrize("intercept", [True, False])
def test_wide_fits_of_several_targets(features, intercept):
    """The factor is turned four rows at a time, so each remainder takes another path."""
    frame, X, y = problem(50, features)
    frame, X = frame.with_columns(z=y**2), X[:, 1 - intercept :]
    model = RLSRegressor(target=["y", "z"], fit_intercept=intercept, window=30)
    model.learn_many(frame[:-1])
    fits = [exact(X[19:-1], target[19:-1]) for target in (y, y**2)]
    assert_allclose(coefficients(model), np.r_[fits[0].coef, fits[1].coef], rtol=1e-9)
    forecasts = model.predict_many(frame[-1:]).row(0)
    assert_allclose(forecasts, [X[-1] @ fit.coef for fit in fits], rtol=1e-9)
    final = model.filter(frame[-1:]).row(0, named=True)
    assert (final["y_pred"], final["z_pred"]) == forecasts
    expected = covariance_of(exact(X[20:], y[20:]))
    assert final["cov_y_x0_coef_y_x1_coef"] == pytest.approx(expected[+intercept, 1 + intercept])


def test_a_wide_table_has_every_row_in_its_place():
    frame, _, _ = problem(45, features=9)
    model = RLSRegressor(target="y")
    singly = pl.concat(model.filter(frame[row : row + 1]) for row in range(45))
    assert model.clone().filter(frame).equals(singly)


def test_weights_as_an_argument():
    frame, X, y = problem(ROWS)
    many, one = RLSRegressor(), RLSRegressor()
    many.learn_many(frame.drop("y"), y, w=LEVELS)
    for sample, target, weight in zip(frame.drop("y").to_dicts(), y, LEVELS, strict=True):
        one.learn_one(sample, target, w=weight)
    for model in many, one:
        assert_agrees(model, exact(X, y, W=LEVELS))


@pytest.mark.parametrize("whiten", [True, False])
def test_blocks_with_a_full_covariance(whiten):
    frame, X, y = problem(ROWS)
    root = np.random.default_rng(3).normal(size=(ROWS, 2 * ROWS))
    C = root @ root.T * np.equal.outer(STEPS // 8, STEPS // 8)
    y[11], kept = np.nan, STEPS != 11
    model = RLSRegressor(whiten=whiten)
    for block in np.s_[:8], np.s_[8:16], np.s_[16:]:
        model.learn_many(frame.drop("y")[block], y[block], noise_cov=C[block, block])
    W = None if whiten else ONES[kept]
    assert_agrees(model, exact(X[kept], y[kept], W, C[np.ix_(kept, kept)]), sigma=1)
    assert model.n_skipped == 1


@pytest.mark.parametrize("whiten", [True, False])
def test_ar_noise_across_missing_readings(whiten):
    frame, X, y = problem(ROWS)
    y[[0, 5, 6, 15]] = np.nan
    model, kept = RLSRegressor(ar=0.7, whiten=whiten), np.isfinite(y)
    model.learn_many(frame.drop("y"), y)
    W = None if whiten else ONES[kept]
    assert_agrees(model, exact(X[kept], y[kept], W, autoregressive(0.7, STEPS[kept])))


@pytest.mark.parametrize("kind", ["ordinary", "weights", "noise column", "ridge", "constrained"])
def test_a_window_at_every_row(run, kind):
    (frame, X, y), (table, meaning, sigma) = problem(ROWS), KINDS[kind]
    estimates = run(frame.with_columns(level=LEVELS), PLANE | table | {"window": 5})
    for end in range(5, ROWS + 1):
        inside = slice(end - 5, end)
        part = {k: v[inside] if k in "WC" else v for k, v in meaning.items()}
        row = estimates.row(end - 1, named=True)
        assert_row_agrees(row, exact(X[inside], y[inside], **part), sigma)


@given(st.integers(0, 2**32), st.integers(4, 12), st.integers(0, 9))
@settings(max_examples=25)
def test_a_window_recovers_from_wild_rows(seed, window, wildness):
    _, X, y = problem(200, seed=seed)
    random = np.random.default_rng(seed)
    X[random.integers(150, size=5), random.integers(1, 3, size=5)] *= 10.0**wildness
    y[random.integers(150, size=5)] *= 10.0**wildness
    frame = pl.DataFrame({"x0": X[:, 1], "x1": X[:, 2], "y": y})
    estimates = RLSRegressor(**PLANE, window=window).filter(frame)
    for end in 150 + window, 175, 200:
        expected = exact(X[end - window : end], y[end - window : end])
        assert_row_agrees(estimates.row(end - 1, named=True), expected)


def test_a_long_run_gathers_no_error():
    frame, X, y = problem(100_000)
    for table, kept, W in ({"window": 20}, 20, None), ({"forgetting": 0.5}, 60, 0.5):
        row = RLSRegressor(**PLANE | table).filter(frame).row(-1, named=True)
        W = W and W ** np.arange(kept)[::-1]
        assert_row_agrees(row, exact(X[-kept:], y[-kept:], W, np.ones(kept)))


def test_polynomials_formulas_and_offsets(run):
    frame, X, y = problem(ROWS)
    frame, daily = frame.with_columns(t=TIMES * 3600), "sin(2*pi*t/86400)"
    wave = np.sin(2 * np.pi * TIMES / 24)
    for table, design, known in [
        ({"features": ["x0"], "degree": 3, "offset": 1.5}, np.vander(X[:, 1], 4, True), 1.5),
        ({"features": [daily, "x0"], "offset": "x1"}, np.c_[ONES, wave, X[:, 1]], X[:, 2]),
    ]:
        estimates = run(frame, {"target": "y"} | table, time="t")
        fitted = estimates.select(pl.col("^(intercept|[^c].*_coef)$")).row(-1)
        assert_allclose(fitted, exact(design, y - known).coef, rtol=1e-9)


def test_forecasts_include_the_offset():
    model = RLSRegressor(offset="base")
    table = model.filter(pl.DataFrame({"x": [0, 1, 2], "base": [10, 20, 5]}), [11, 23, 10])
    assert table["y_pred"][2] == 10
    assert model.predict_one({"x": 3, "base": 100}) == 107


def test_several_targets_share_one_factor():
    frame, X, y = problem(ROWS)
    z = y + np.random.default_rng(4).normal(size=ROWS)
    frame, table = frame.with_columns(z=z), PLANE | {"target": ["y", "z"]}
    model, one = RLSRegressor(**table), RLSRegressor()
    estimates = model.filter(frame)
    assert estimates.equals(estimate(frame, {"rls": table}).fill_null(np.nan))
    for x0, x1, *targets in frame.rows():
        one.learn_one({"x0": x0, "x1": x1}, dict(zip("yz", targets, strict=True)))
    fits = exact(X, y), exact(X, z)
    errors = np.array([y - X @ fits[0].coef, z - X @ fits[1].coef])
    for each in model, one:
        assert_allclose(coefficients(each), np.r_[fits[0].coef, fits[1].coef], rtol=1e-9)
        joint = np.kron(errors @ errors.T / fits[0].dof, fits[0].covariance)
        assert_allclose(each.covariance, joint, rtol=1e-9)
        forecast = each.predict_one({"x0": 1, "x1": 1})
        assert forecast == pytest.approx({"y": sum(fits[0].coef), "z": sum(fits[1].coef)})
    assert estimates["cov_y_x1_coef_z_intercept"][-1] == pytest.approx(joint[2, 3], rel=1e-9)


def test_a_static_kalman_filter_is_least_squares():
    frame, X, y = problem(ROWS)
    static = {"F": np.eye(3), "Q": np.zeros((3, 3)), "H": [[1, "x0", "x1"]], "R": [[0.25]]}
    kalman = KalmanFilter(states=NAMES, measure=["y"], **static).filter(frame)
    ours = RLSRegressor(**PLANE, noise=0.5).filter(frame)
    assert kalman.columns == ours.columns
    assert_allclose(kalman.drop("status"), ours.drop("status"), rtol=1e-9)
    for estimates in kalman, ours:
        assert_row_agrees(estimates.row(-1, named=True), exact(X, y), sigma=0.5)
