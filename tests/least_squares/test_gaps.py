"""Samples that lack a feature or a target, or that bring a new one."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from streamest import RLSRegressor, UserError
from tests.least_squares.oracle import problem
from tests.least_squares.ways import by_command


def learned(frame, features, **settings):
    model = RLSRegressor(features, target="y", **settings)
    model.learn_many(frame)
    return model


@pytest.mark.parametrize(
    "settings", [{}, {"forgetting": 0.95}, {"window": 20}, {"degree": 2}, {"l2": 3.0}, {"ar": 0.4}]
)
def test_a_sample_is_forecast_from_the_features_that_it_has(settings):
    frame = problem(60, 3)[0]
    model = learned(frame, ["x0", "x1", "x2"], **settings)
    fewer, x = learned(frame, ["x0", "x2"], **settings), {"x0": 0.5, "x2": 3.0}
    with pytest.warns(UserWarning, match=r"no value for 'x1'\. Did you mean 'X1'") as caught:
        for sample in x | {"X1": 2}, x, x | {"x1": None}, x | {"x1": np.nan}:
            assert model.predict_one(sample) == pytest.approx(fewer.predict_one(x))
    assert [warning.filename for warning in caught] == [__file__]
    assert model.predict_dist_one(x).sigma == pytest.approx(fewer.predict_dist_one(x).sigma, 0.05)
    gap = pl.DataFrame(x | {"x1": np.nan})
    assert model.predict_many(gap).to_list() == [model.predict_one(x)]


def test_a_frame_without_a_column_is_refused():
    model = RLSRegressor().fit(pl.DataFrame({"a": [1, 2, 3]}), [10, 20, 30])
    for method in model.predict_many, model.predict_interval_many, model.predict:
        with pytest.raises(UserError, match=r"no column 'a'\. Did you mean 'A'"):
            method(pl.DataFrame({"A": [10]}))


def test_a_new_category_is_forecast_from_the_other_features():
    random, model, pooled = np.random.default_rng(0), RLSRegressor(sparse=True), RLSRegressor()
    for row in range(60):
        x = random.normal()
        y = 5 * x + row % 3 + random.normal(0, 0.1)
        model.learn_one({"x": x, f"shop {row % 3}": 1}, y)
        pooled.learn_one({"x": x}, y)
    sample = {"x": 2.0, "shop 9": 1}
    assert model.predict_one(sample) == pytest.approx(pooled.predict_one({"x": 2.0}))
    assert model.predict_many(pl.DataFrame(sample))[0] == model.predict_one(sample)
    assert np.isnan(model.predict_interval_one(sample)).all()


@pytest.mark.parametrize("settings", [{}, {"l2": 1.0, "forgetting": 0.99}, {"degree": 2}])
def test_many_keys_that_appear_one_at_a_time(settings):
    random, names = np.random.default_rng(0), [f"k{i}" for i in range(40)]
    found, named = (RLSRegressor(each, sparse=True, **settings) for each in (None, names))
    for row in range(600):
        keys = [min(row // 2, 39), *random.integers(0, min(row // 2 + 1, 40), 3)]
        x, y = {names[key]: random.normal() for key in keys}, random.normal()
        for model in found, named:
            model.learn_one(x, y)
        if row == 25:
            found = pickle.loads(pickle.dumps(found))
        if row == 60:
            assert list(found.weights)[-1].startswith("k30")
    for attribute in "weights", "stderr":
        assert getattr(found, attribute) == pytest.approx(getattr(named, attribute), 1e-7)


@pytest.mark.parametrize(
    "settings", [{}, {"forgetting": 0.9, "ar": 0.3}, {"window": 15, "degree": 2}, {"l2": 1.0}]
)
def test_only_the_target_that_is_missing_skips_the_row(settings, tmp_path):
    frame, _, y = problem(60)
    z = np.where(np.isin(np.arange(60), [20, 33]), np.nan, y[::-1])
    frame = frame.with_columns(z=z, y=np.where(np.arange(60) == 40, np.nan, y))
    table = {"features": ["x0", "x1"], "statistics": True, **settings}
    model = RLSRegressor(**table, target=["y", "z"])
    both = model.filter(frame)
    assert set(both["status"]) == {"ok"}
    for name in "y", "z":
        alone = RLSRegressor(**table, target=name)
        own = alone.filter(frame)
        for column in "intercept", "x1_coef_std":
            assert_allclose(both[f"{name}_{column}"], own[column], rtol=1e-9)
        assert_allclose(both[f"cov_{name}_intercept_{name}_x1_coef"], own["cov_intercept_x1_coef"])
        assert_allclose(both[f"{name}_sigma"], own[f"{name}_sigma"])
        assert model.p_values[name] == pytest.approx(alone.p_values)
    assert model.summary().targets["samples"].to_list() == [59, 58]
    job = by_command(frame, table | {"target": ["y", "z"]}, tmp_path)
    assert_array_equal(job.drop("status"), both.drop("status"))


@pytest.mark.parametrize("by_frame", [False, True])
def test_absent_values_and_late_samples_are_warned_of_once(by_frame):
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.normal(size=(100, 3)), columns=["a", "b", "t"])
    gaps = frame[["a", "b"]].mask(random.random((100, 2)) < 0.2)
    for model, X, words in [
        (RLSRegressor(), gaps, "no value for .* sparse=True"),
        (RLSRegressor(time="t"), frame.assign(t=1e6 + frame["t"]), "older than the last.*Sort"),
    ]:
        with pytest.warns(UserWarning, match=words) as caught:
            if by_frame:
                model.learn_many(X, frame["t"])
            for x in () if by_frame else X.to_dict("records"):
                model.predict_one(x)
                model.learn_one(x, 1.0)
        assert len(caught) == 1
        assert model.n_skipped == 100 - model.n_samples > 20


@pytest.mark.filterwarnings("error")
def test_a_key_that_comes_and_stays_becomes_a_feature():
    frame, model = problem(60)[0], RLSRegressor()
    for row, (x0, x1, y) in enumerate(frame.iter_rows()):
        model.learn_one({"x0": x0} | ({"x1": x1} if row >= 12 else {}), y)
    assert model.weights == learned(frame[12:], ["x0", "x1"]).weights
    assert model.n_skipped == 12


@pytest.mark.parametrize("features", [["t", "t^2"], ["t", "x", "t*t", "t**3"]])
def test_written_powers_of_unix_time_lose_no_digits(features):
    random, seconds = np.random.default_rng(0), np.arange(200.0)
    frame = pl.DataFrame({"t": 1.7e9 + seconds, "x": random.normal(size=200)})
    frame = frame.with_columns(y=4.9 * seconds**2 + random.normal(size=200))
    far, near = (learned(each, features) for each in (frame, frame.with_columns(t=seconds)))
    assert far.sigma == pytest.approx(near.sigma, rel=1e-9)
    assert far.weights[features[-1]] == pytest.approx(near.weights[features[-1]], rel=1e-6)
    assert_allclose(far.predict_many(frame), near.predict_many(frame.with_columns(t=seconds)), 1e-6)
