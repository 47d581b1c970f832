"""Small inputs that trip least-squares estimators, through every way in."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

from streamest import RLSRegressor
from tests.least_squares.ways import by_sample

LINE = {"target": "y", "features": ["x"]}
RAY = LINE | {"fit_intercept": False}


def points(x, y):
    return pl.DataFrame({"x": np.array(x, float), "y": np.array(y, float)})


def last(table, *names):
    return table.select(names).row(-1)


def test_there_is_no_hidden_prior(run):
    assert last(run(points([1, 2, 3], [3, 5, 7]), LINE), "intercept", "x_coef") == (1, 2)


@pytest.mark.parametrize("epoch", [1.7e9, 1.7e12])
@pytest.mark.parametrize("memory", [{}, {"forgetting": 0.9}, {"window": 3}])
def test_raw_unix_time(run, epoch, memory):
    table = run(points(epoch + np.arange(4), [1, 3, 5, 7]), LINE | memory)
    assert_allclose(last(table, "intercept", "x_coef"), [1 - 2 * epoch, 2], rtol=1e-14)


def test_forgetting(run):
    table = run(points([1, 1, 1], [1, 2, 3]), RAY | {"forgetting": 0.5})
    assert table["x_coef"][-1] == pytest.approx(17 / 7, rel=1e-15)


def test_a_long_silence_winds_nothing_up(run):
    table = run(points([0] * 1100 + [1], [0] * 1100 + [2]), RAY | {"forgetting": 0.5})
    assert table["x_coef"][-1] == 2


def test_a_stuck_input_with_jitter_winds_nothing_up(run):
    random, varied, stuck = np.random.default_rng(0), 500, 50_000
    x = np.concatenate([random.normal(size=varied), 1 + random.uniform(-1e-3, 1e-3, stuck)])
    frame, table = points(x, 1 + 2 * x + random.normal(0, 0.1, len(x))), LINE | {"forgetting": 0.98}
    if run.func is by_sample:  # a summary of every row would be slow
        model, trace = RLSRegressor(**table), []
        for index, (x, y) in enumerate(frame.rows(), 1):
            model.learn_one({"x": x}, y)
            if index % varied == 0:
                trace.append((model.intercept, model.weights["x"], *model.stderr.values()))
    else:
        names = "intercept", "x_coef", "intercept_std", "x_coef_std"
        trace = run(frame, table)[varied - 1 :, names].to_numpy()
    coef, stderr = np.hsplit(np.array(trace), 2)
    assert (abs(coef - [1, 2]) < 30 * stderr[0]).all()


def test_an_absent_feature_is_not_zero(run):
    random = np.random.default_rng(0)
    x = random.normal(293, 2, 5000)
    y = 0.5 * x + random.normal(size=5000)
    frame = points(x, y).with_columns(pl.Series("x", x).scatter(2500, None))
    if run.func is by_sample:
        model = RLSRegressor()
        for x_i, y_i in frame.rows():
            model.learn_one({} if x_i is None else {"x": x_i}, y_i)
        assert (model.n_samples, model.n_skipped) == (4999, 1)
        fitted = model.weights["x"], model.intercept
    else:
        fitted = last(run(frame, LINE), "x_coef", "intercept")
    assert_allclose(fitted, np.polyfit(np.delete(x, 2500), np.delete(y, 2500), 1), rtol=1e-9)


def test_a_feature_that_varies_late(run):
    table = run(points([0, 0, 0, 1, 1], [1, 2, 3, 5, 7]), LINE)
    assert_allclose(table["x_coef"], [np.nan] * 3 + [3, 4])
    assert_allclose(table["intercept"], [1, 1.5, 2, 2, 2])
    assert_allclose(last(table, "intercept_std", "x_coef_std"), [2 / 3, 10**0.5 / 3])


def test_fit_statistics(run):
    table = run(points([0, 1, 2, 3], [1, 3, 2, 5]), LINE | {"statistics": True})
    assert_allclose(last(table, "intercept", "x_coef"), [1.1, 1.1])
    assert_allclose(last(table, "intercept_std", "x_coef_std"), [0.9721, 0.5196], atol=5e-5)
    assert table["y_r2"][-1] == pytest.approx(0.6914, abs=5e-5)


def test_a_spike_leaves_the_window(run):
    table = run(points([1, 1e9, 1, 2, 3], [2, 0, 2, 4, 6]), RAY | {"window": 2})
    assert_allclose(table["x_coef"][-2:], [2, 2], rtol=1e-14)


def test_a_window_longer_than_the_data(run):
    assert run(points([1, 2, 3], [2, 4, 6]), RAY | {"window": 10})["x_coef"].to_list() == [2, 2, 2]
