"""Forgetting without wind-up."""

import datetime

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

from streamest import RLSRegressor
from tests.least_squares.oracle import coefficients, exact

BEFORE, AFTER, NOISE = np.array([1.0, 2.0, -3.0]), np.array([-2.0, 0.5, 4.0]), 0.1


def feed(model, x, truth, random, detail="state"):
    y = truth[0] + x @ truth[1:] + random.normal(0, NOISE, len(x))
    table = model.filter(pl.DataFrame(x, ["a", "b"], orient="row"), y, detail=detail)
    return table, y


def trace(table):
    return table["intercept", "a_coef", "b_coef"].to_numpy()


@pytest.mark.parametrize("jitter", [0, 1e-12, 1e-6, 1e-3])
@pytest.mark.parametrize("level", [[0.7, -1.3], [0, 0]])
def test_a_million_stuck_rows_wind_nothing_up(jitter, level):
    random, model = np.random.default_rng(0), RLSRegressor(forgetting=0.98)
    feed(model, random.normal(size=(1000, 2)), BEFORE, random)
    usual = np.array(list(model.stderr.values()))
    x = level + random.uniform(-jitter, jitter, (1_000_000, 2))
    stuck, y = feed(model, x, BEFORE, random)
    assert (abs(trace(stuck) - BEFORE) < 30 * usual).all()
    assert np.std(y - stuck["y_pred"].to_numpy()) < 1.02 * NOISE
    assert model.stderr["a"] > 30 * usual[1]
    resumed, _ = feed(model, random.normal(size=(600, 2)), AFTER, random)
    assert (abs(trace(resumed)[400:] - AFTER) < 8 * usual).all()
    assert_allclose(list(model.stderr.values()), usual, rtol=0.5)


def test_the_rest_is_tracked_while_one_input_is_stuck():
    random, model = np.random.default_rng(0), RLSRegressor(forgetting=0.98)
    feed(model, random.normal(size=(1000, 2)), BEFORE, random)
    x = np.column_stack([np.full(20_000, 0.5), random.normal(size=20_000)])
    feed(model, x[:10_000], BEFORE, random)
    feed(model, x[10_000:], np.array([1.5, 2.0, 4.0]), random)
    assert_allclose(coefficients(model), [1.5, 2, 4], atol=0.2)


@pytest.mark.parametrize("forgetting", [0.8, 0.98])
@pytest.mark.parametrize("spike", [1, 1e6])
def test_with_varied_input_the_guard_changes_nothing(forgetting, spike):
    random, model = np.random.default_rng(1), RLSRegressor(forgetting=forgetting)
    x = random.normal(size=(5000, 2))
    x[700] *= spike
    table, y = feed(model, x, BEFORE, random)
    X, ends = np.c_[np.ones(len(x)), x], range(3, len(x)) if spike == 1 else range(3000, len(x))
    for end in ends[::7]:
        root = forgetting ** (np.arange(end)[::-1] / 2)
        expected = np.linalg.lstsq(root[:, None] * X[:end], root * y[:end])[0]
        assert_allclose(trace(table)[end - 1], expected, rtol=1e-9)


def test_a_quieter_input_that_shows_a_change_is_believed():
    random, model = np.random.default_rng(2), RLSRegressor(forgetting=0.98)
    feed(model, 100 * random.normal(size=(1000, 2)), BEFORE, random)
    feed(model, random.normal(size=(2000, 2)), BEFORE, random)
    feed(model, random.normal(size=(1000, 2)), AFTER, random)
    assert_allclose(coefficients(model), AFTER, atol=0.05)


def test_a_half_life_counts_time_across_gaps_and_missing_readings():
    hours, y = np.array([0, 1, 1, 5, 6, 30.0]), np.array([1, 2, 4, np.nan, 3, 7])
    times = [datetime.datetime(2024, 5, 1) + datetime.timedelta(hours=each) for each in hours]
    many = RLSRegressor(half_life=datetime.timedelta(hours=6), time="t")
    one = many.clone()
    many.learn_many(pl.DataFrame({"t": times}), y)
    for time, target in zip(times, y, strict=True):
        one.learn_one({"t": time}, target)
    kept = np.isfinite(y)
    expected = exact(np.ones((5, 1)), y[kept], W=2 ** (hours[kept] / 6)).coef[0]
    assert many.intercept == one.intercept == pytest.approx(expected, rel=1e-12)


def test_a_very_long_gap_keeps_what_new_rows_leave_open():
    model = RLSRegressor(half_life=1, time="t")
    model.learn_many(pl.DataFrame({"t": [0, 0, 0, 10**6], "x": [0, 1, 2, 1]}), [1, 3, 5, 10])
    assert (model.intercept, model.weights["x"]) == pytest.approx((8, 2))


def test_a_row_from_the_future_costs_no_other():
    times = [0, 1, 2, 3, 1e9, *range(4, 30)]
    frame = pl.DataFrame({"t": times}, strict=False)
    table = RLSRegressor(time="t").filter(frame, [1] * 4 + [99] + [1] * 26)
    assert set(table["status"]) == {"ok"}
    assert table["intercept"][5:].to_list() == [1] * 26


@pytest.mark.parametrize("fall, delay", [(20, 0), (100, 150)])
def test_the_guard_delays_a_change_only_after_a_thirtyfold_fall_in_spread(fall, delay):
    random, rows = np.random.default_rng(0), np.arange(2300)
    x = random.normal(size=len(rows)) * np.where(rows < 1000, fall, 1)
    y = np.where(rows < 2000, 2, 3) * x + 0.1 * random.normal(size=len(rows))
    slopes = RLSRegressor(forgetting=0.99).filter(pl.DataFrame({"x": x}), y)["x_coef"]
    for row in range(2010, 2300, 20):
        roots = 0.99 ** ((row - rows[: row + 1]) / 2)
        free = np.polyfit(x[: row + 1], y[: row + 1], 1, w=roots)[0]
        held = pytest.approx(2, abs=0.01)
        assert slopes[row] == (held if row < 2000 + delay else pytest.approx(free, rel=1e-9))
