"""Recursive Gauss-Newton and the batch fit, against the Cramér-Rao bound and against scipy."""

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.optimize import curve_fit

from streamest import NonlinearRegressor, RLSRegressor, UserError, estimate
from tests.least_squares.oracle import coefficients, problem
from tests.pipeline.jobs import refusal, write_job

TONE = {
    "formula": "a * cos(2*pi*f*n + phase)",
    "bounds": {"a": [0, 5], "f": [0, 0.5], "phase": [-np.pi, np.pi]},
}
COOLING = {"formula": "c + a * exp(-n / tau)", "start": {"c": 0, "a": 50, "tau": 1}}


def tone(n, a, f, phase):
    return a * np.cos(2 * np.pi * f * n + phase)


def cooling(n, c, a, tau):
    return c + a * np.exp(-n / tau)


def noisy(n, signal, sigma, seed=0):
    return pl.DataFrame(
        {"n": n, "y": signal + np.random.default_rng(seed).normal(0, sigma, len(n))}
    )


def cramer_rao(function, n, truth, sigma):
    """The least deviation of an unbiased estimate. A complex step gives exact slopes."""
    slopes = np.array([function(n, *(truth + 1e-30j * e)).imag / 1e-30 for e in np.eye(len(truth))])
    return sigma * np.sqrt(np.linalg.inv(slopes @ slopes.T).diagonal())


def final_rows(table, n, signals, sigma):
    """Each signal, with noise, as one of many interleaved keys."""
    frame = noisy(n.repeat(len(signals)), np.transpose(signals).ravel(), sigma)
    frame = frame.with_columns(id=pl.int_range(pl.len()) % len(signals))
    return estimate(frame, {"key": "id", "nonlinear": {"target": "y"} | table})[-len(signals) :]


def test_a_frequency_is_found_from_bounds_alone(run):
    n = np.arange(400.0)
    table = {"target": "y", "formula": "cos(2*pi*f*n)", "bounds": {"f": [0, 0.5]}}
    final = run(noisy(n, tone(n, 1, 0.3127, 0), 0.7), table).row(-1, named=True)
    (bound,) = cramer_rao(lambda n, f: tone(n, 1, f, 0), n, [0.3127], 0.7)
    assert abs(final["f"] - 0.3127) < 3 * bound
    assert final["f_std"] == pytest.approx(bound, rel=0.1)


@pytest.mark.parametrize("rows, sigma", [(60, 0.4), (1000, 1.0)])
def test_each_key_finds_its_own_tone_at_the_cramer_rao_bound(rows, sigma):
    n, random = np.arange(float(rows)), np.random.default_rng(1)
    truths = random.uniform([1, 0.02, -2.5], [2, 0.48, 2.5], (60, 3))
    final = final_rows(TONE, n, [tone(n, *truth) for truth in truths], sigma)
    bounds = np.array([cramer_rao(tone, n, truth, sigma) for truth in truths])
    errors = (final["a", "f", "phase"].to_numpy() - truths) / bounds
    assert abs(errors).max() < 5
    assert np.mean(abs(errors) < 3) > 0.98
    assert_allclose(np.sqrt(np.mean(errors**2, axis=0)), 1, atol=0.25)


def test_of_mirror_solutions_the_one_near_the_start_is_given():
    n, start = np.arange(500.0), {"a": 0.8, "f": 0.11, "phase": 0}
    table = {"formula": TONE["formula"], "start": start}
    final = final_rows(table, n, [tone(n, 1, 0.123, 0.5)] * 50, 0.3)
    assert abs(final["a", "f", "phase"].to_numpy() - [1, 0.123, 0.5]).max() < 0.15


def test_two_tones_are_found():
    n = np.arange(300.0)
    bounds = {name + k: pair for k in "12" for name, pair in TONE["bounds"].items()}
    formula = "a1 * cos(2*pi*f1*n + phase1) + a2 * cos(2*pi*f2*n + phase2)"
    signal = tone(n, 2, 0.07, 1) + tone(n, 0.7, 0.33, -2)
    final = final_rows({"formula": formula, "bounds": bounds}, n, [signal] * 5, 0.3)
    assert_allclose(np.sort(final["f1", "f2"].to_numpy()), [[0.07, 0.33]] * 5, atol=3e-4)


@pytest.mark.parametrize("rows, sigma, loss", [(200, 2, 1.15), (2000, 0.1, 1.15), (2000, 2, 1.6)])
def test_intervals_cover_though_the_first_rows_say_little(rows, sigma, loss):
    n, truth = np.linspace(0, 10, rows), np.array([20, 70, 3.0])
    final = final_rows(COOLING, n, [cooling(n, *truth)] * 300, sigma)
    errors, stderr = final["c", "a", "tau"].to_numpy() - truth, final.select("^.*_std$").to_numpy()
    assert_allclose(np.mean(abs(errors) < 1.96 * stderr, axis=0), 0.95, atol=0.035)
    assert (errors.std(axis=0) < loss * cramer_rao(cooling, n, truth, sigma)).all()


def test_a_peak_that_comes_late_is_found():
    n = np.linspace(0, 100, 3000)
    frame = noisy(n, 3 * np.exp(-(((n - 80) / 2) ** 2)), 0.3)
    bounds = {"a": (0, 10), "centre": (0, 100), "width": (0.5, 30)}
    model = NonlinearRegressor("a * exp(-((n - centre) / width)**2)", bounds=bounds, target="y")
    model.learn_many(frame)
    assert (abs(coefficients(model) - [3, 80, 2]) < 4 * np.sqrt(model.covariance.diagonal())).all()
    assert_allclose(coefficients(model.fit(frame)), [3, 80, 2], atol=0.1)


@pytest.mark.parametrize("memory", [{}, {"forgetting": 0.99}, {"half_life": 70}, {"window": 30}])
def test_a_linear_formula_gives_linear_least_squares(memory):
    frame, _, _ = problem(600)
    shared = {"target": "y", "weight": "1 + x0**2", "statistics": True} | memory
    linear = RLSRegressor(["x0", "x1"], **shared)
    start = dict.fromkeys(["intercept", "x0_coef", "x1_coef"], 0)
    curved = NonlinearRegressor("intercept + x0_coef*x0 + x1_coef*x1", start, **shared)
    ours, expected = (m.filter(frame).drop("status", "y_r2", "y_cusum") for m in (curved, linear))
    assert_allclose(ours[20:], expected[20:], rtol=1e-5, atol=1e-5)
    assert_allclose(coefficients(curved.fit(frame)), coefficients(linear), rtol=1e-8)
    assert_allclose(curved.covariance, linear.covariance, rtol=1e-8)


@pytest.mark.parametrize("memory", [{"forgetting": 0.99}, {"window": 100}])
def test_a_drift_is_followed(memory):
    random = np.random.default_rng(0)
    n, tau = random.uniform(0, 10, 20_000), np.linspace(2, 6, 20_000)
    model = NonlinearRegressor(**COOLING | memory, target="y")
    table = model.filter(noisy(n, cooling(n, 20, 70, tau), 0.5))
    assert abs(table["tau"].to_numpy() / tau - 1)[200:].max() < 0.06


@pytest.mark.parametrize("memory", [{"forgetting": 0.99}, {"window": 100}])
def test_a_tone_that_hops_is_found_again(memory):
    n = np.arange(4000.0)
    frame = noisy(n, tone(n, 1, np.where(n < 2500, 0.11, 0.37), 0), 0.3)
    model = NonlinearRegressor("cos(2*pi*f*n)", bounds={"f": (0, 0.5)}, target="y", **memory)
    table = model.filter(frame)
    # So far from n = 0, a short memory cannot tell f from f ± 1/n.
    assert_allclose(table["f"][[2499, -1]], [0.11, 0.37], atol=2e-3)
    assert (frame["y"] - table["y_pred"])[-500:].std() < 0.33


@pytest.mark.parametrize("jitter", [0, 1e-3])
@pytest.mark.parametrize("seed", range(4))
def test_a_stuck_input_winds_nothing_up(jitter, seed):
    random = np.random.default_rng(seed)
    n = np.r_[random.uniform(0, 10, 1000), 4 + random.uniform(-jitter, jitter, 100_000)]
    model = NonlinearRegressor(**COOLING, forgetting=0.98, target="y")
    table = model.filter(noisy(n, cooling(n, 20, 70, 3), 3, seed))
    usual = np.array(table.select("^.*_std$").row(999))
    assert (abs(table["c", "a", "tau"].to_numpy()[1000:] - [20, 70, 3]) < 30 * usual).all()


@given(st.integers(0, 2**32), st.sampled_from([1e-9, 1, 1e9]))
@settings(max_examples=15)
def test_the_batch_fit_agrees_with_scipy_in_any_units(seed, scale):
    random = np.random.default_rng(seed)
    n, levels = random.uniform(0, 10, 50), random.uniform(0.5, 2, 50)
    y = cooling(n, 20, 70, 3) + random.normal(0, levels)
    expected, covariance = curve_fit(cooling, n, y, (20, 70, 3), levels, True, ftol=1e-14)
    start = {"c": 0, "a": 50 * scale, "tau": scale}
    model = NonlinearRegressor(COOLING["formula"], start, noise="level")
    model.fit(pl.DataFrame({"n": n, "level": levels}) * scale, y * scale)
    assert_allclose(coefficients(model) / scale, expected, rtol=1e-6)
    assert_allclose(model.covariance / scale**2, covariance, rtol=1e-3, atol=1e-6)


def test_the_batch_fit_searches_skips_bad_rows_and_learns_on():
    n, truth = np.arange(6000.0), (1.0, 0.2718, 1.0)
    frame = noisy(n, np.where(n % 100 == 7, np.nan, tone(n, *truth)), 1.0)
    model = NonlinearRegressor(**TONE, target="y")
    model.learn_many(noisy(n[:50], 0, 9.0))
    for rows, learn in (
        (3000, lambda: model.fit(frame[:3000])),
        (6000, lambda: model.learn_many(frame[3000:])),
    ):
        learn()
        expected, covariance = curve_fit(tone, *frame[:rows].drop_nans().to_numpy().T, truth)
        assert (abs(coefficients(model) - expected) < 0.05 * np.sqrt(covariance.diagonal())).all()
        assert (model.n_samples, model.n_skipped) == (0.99 * rows, 0.01 * rows)


def test_the_estimate_keeps_to_its_bounds():
    n = np.random.default_rng(0).uniform(0, 10, 2000)
    frame = noisy(n, cooling(n, 20, 70, 3), 0.5)
    model = NonlinearRegressor(**COOLING, bounds={"tau": (0.1, 2.9), "c": (0, np.inf)}, target="y")
    table = model.filter(frame)
    assert table["tau"].max() == 2.9
    expected, _ = curve_fit(lambda n, c, a: cooling(n, c, a, 2.9), n, frame["y"])
    assert_allclose(coefficients(model), [*expected, 2.9], rtol=1e-3)
    assert_allclose(coefficients(model.fit(frame)), [*expected, 2.9], rtol=1e-6)


def test_rows_outside_the_domain_move_the_parameters_or_are_rejected():
    n = np.linspace(10, 1.01, 600)
    frame = noisy(np.r_[n, -1], np.r_[np.log(n - 1), 0], 0.3)
    model = NonlinearRegressor("a * log(n - b)", {"a": 2, "b": 0}, target="y")
    assert model.filter(frame)["status"].to_list() == ["ok"] * 600 + ["rejected"]
    assert model.parameters == pytest.approx({"a": 1, "b": 1}, abs=0.03)


def test_the_batch_fit_takes_in_rows_that_the_start_left_out():
    n = np.linspace(2, 10, 100)
    frame = noisy(n, np.log(n - 1), 0.05)
    model = NonlinearRegressor("a * log(n - b)", {"a": 2, "b": 4}, target="y").fit(frame)
    expected, _ = curve_fit(lambda n, a, b: a * np.log(n - b), n, frame["y"], (1, 1))
    assert_allclose(coefficients(model), expected, rtol=1e-6)
    assert model.n_skipped == 0


def test_a_dose_of_zero_is_a_sound_row():
    def response(n, top, half, power):
        return top / (1 + (n / half) ** power)

    n = np.tile([0, 0.1, 0.3, 1, 3, 10, 30], 60)
    frame, start = noisy(n, response(n, 9, 2, 0.7), 0.1), {"top": 5, "half": 1, "power": 0.9}
    model = NonlinearRegressor("top / (1 + (n / half)**power)", start, target="y")
    expected, _ = curve_fit(response, n, frame["y"], (9, 2, 0.7))
    assert (model.filter(frame)["status"] == "ok").all()
    assert_allclose(coefficients(model), expected, rtol=1e-4)
    assert_allclose(coefficients(model.fit(frame)), expected, rtol=1e-6)


@given(st.integers(0, 2**32), st.sampled_from([{}, {"forgetting": 0.9}, {"window": 20}]))
@settings(max_examples=20)
def test_wild_rows_leave_a_fit_that_still_learns(seed, memory):
    random = np.random.default_rng(seed)
    n = random.uniform(0, 10, 1500)
    y = cooling(n, 20, 70, 3) + random.normal(0, 0.1, len(n))
    wild = random.choice([np.nan, np.inf, -1e300, 1e300], (2, 20))
    n[random.integers(100, size=20)], y[random.integers(100, size=20)] = wild
    model = NonlinearRegressor(**COOLING | memory)
    model.learn_many(pl.DataFrame({"n": n}), y)
    assert model.predict_one({"n": 5}) == pytest.approx(cooling(5, 20, 70, 3), abs=0.5)


def test_what_the_data_leave_open_is_undetermined():
    model = NonlinearRegressor("a * b * n + c", {"a": 1, "b": 1, "c": 0})
    assert model.predict_one({"n": 1}) == 0
    model.learn_one({"n": 1}, 7)
    assert np.isnan(coefficients(model)).all()
    assert model.predict_one({"n": 2}) == 7
    model.learn_many(pl.DataFrame({"n": [2, 3, 4]}), [13, 19, 25])
    for _ in "online", "batch":
        assert_allclose(coefficients(model), [np.nan, np.nan, 1])
        assert model.predict_one({"n": 10}) == pytest.approx(61)
        model.fit(pl.DataFrame({"n": [2, 3, 4]}), [13, 19, 25])


@pytest.mark.filterwarnings("ignore:A sample is older")
def test_time_can_be_a_variable_and_a_restarted_clock_keeps_the_fit():
    t = np.r_[np.linspace(5, 10, 50), np.linspace(0, 4, 70)]
    y = cooling(t, 20, 70, 3)
    model = NonlinearRegressor(**COOLING, time="n")
    assert model.filter(pl.DataFrame({"n": t}), y)["status"][52] == "reset"
    assert model.n_samples == 118
    assert_allclose(coefficients(model), [20, 70, 3])
    assert_allclose(coefficients(model.fit(pl.DataFrame({"n": t}), y)), [20, 70, 3])


def test_a_failed_fit_says_why_and_keeps_the_model():
    model = NonlinearRegressor(**COOLING, target="y")
    frame = noisy(np.arange(9.0), cooling(np.arange(9), 20, 70, 3), 0.1)
    before = model.fit(frame).parameters
    for bad, message in (frame[:2], "needs 3 usable rows"), (frame.drop("n"), "no column 'n'"):
        with pytest.raises(UserError, match=message):
            model.fit(bad)
    assert model.parameters == before


@pytest.mark.parametrize(
    "table, message",
    [
        ({"formula": "c + a * exp(-n / tau"}, "cannot read"),
        ({"formula": "c + a * n"}, "does not use the parameter 'tau'"),
        ({"start": {"c": 0, "a": 1}}, "no column 'tau'"),
        ({"start": {}}, "must name from 1 to 64 parameters"),
        ({"bounds": {"tau": [2, 1]}}, "must be [low, high]"),
        ({"bounds": {"tau": [2, 3]}}, "within its bounds"),
        ({"bounds": {"tau": [2]}}, "length 2"),
        ({"buffer": 10**9}, "buffer must be from 6 to 10,000"),
        ({"window": 2}, "window must be from 6"),
    ],
)
def test_a_bad_setting_is_named(table, message, tmp_path):
    frame, table = noisy(np.arange(9.0), 0, 1), {"target": "y"} | COOLING | table
    with pytest.raises(UserError) as error:
        NonlinearRegressor(**table).filter(frame)
    assert message in str(error.value)
    frame.write_csv(tmp_path / "in.csv")
    job = write_job(tmp_path, kalman=None, key=None, time=None, nonlinear=table)
    assert message in refusal("run", job)
