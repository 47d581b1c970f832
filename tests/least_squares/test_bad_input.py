"""Bad settings are named, and a bad row never spoils the state."""

import json

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from streamest import RLSRegressor, UserError
from tests.least_squares.oracle import coefficients, problem
from tests.pipeline.jobs import refusal, streamest, write_job

PLANE = {"target": "y", "features": ["x0", "x1"]}


@pytest.mark.parametrize(
    "table, message",
    [
        ({"forgetting": 1.5}, "forgetting must be above 0"),
        ({"forgetting": 0.9, "window": 5}, "Give only one"),
        ({"half_life": 0}, "half_life must be a positive"),
        ({"window": 2.5}, "window: Expected `int"),
        ({"window": 10**12}, "would take more than"),
        ({"l2": -1}, "l2 must be zero or"),
        ({"ar": 1}, "ar must lie between"),
        ({"noise": "-1"}, "noise must be a positive"),
        ({"degree": 10**9}, "the limit is 2,048"),
        ({"features": ["x0", "x0"]}, "names 'x0' twice"),
        ({"features": ["x00"]}, "Did you mean 'x0'?"),
        ({"features": ["sine(x0)"]}, "sine"),
        ({"features": ["y"]}, "'y' is also an input"),
        ({"features": [], "fit_intercept": False}, "nothing is left to fit"),
        ({"constraints": "x0 * x1 = 1"}, "is not linear"),
        ({"constraints": ["x0 = 1", "x0 = 2"]}, "cannot hold with the others"),
        ({"constraints": "x2 = 1"}, "'x2' is not a feature"),
    ],
)
def test_a_bad_setting_is_named(table, message, tmp_path):
    frame, _, _ = problem()
    with pytest.raises(UserError) as error:
        RLSRegressor(**PLANE | table).filter(frame)
    assert message in str(error.value)
    frame.write_csv(tmp_path / "in.csv")
    job = write_job(tmp_path, kalman=None, key=None, time=None, rls=PLANE | table)
    assert message in refusal("run", job)


@pytest.mark.parametrize("memory", [{}, {"forgetting": 0.9}, {"window": 8}])
@pytest.mark.parametrize("bad", [None, np.nan, np.inf, -np.inf, "", 1e200])
def test_a_bad_value_is_counted_and_not_learned(memory, bad):
    frame, _, _ = problem()
    clean, model = RLSRegressor(**memory), RLSRegressor(**memory)
    for sample in frame.iter_rows(named=True):
        y = sample.pop("y")
        model.learn_one(sample | {"x1": bad}, y)
        model.learn_one(sample, bad)
        assert np.isfinite(model.predict_one(sample | {"x0": bad}))
        for each in clean, model:
            each.learn_one(sample, y)
    assert model.n_skipped == 2 * len(frame)
    assert_array_equal(coefficients(model), coefficients(clean))
    assert_array_equal(model.covariance, clean.covariance)


def test_bad_arguments_are_named_and_change_nothing():
    frame, _, y = problem(4)
    model, X = RLSRegressor(), frame.drop("y")
    model.learn_many(X, y)
    before = model.weights
    for call, message in [
        (lambda: model.learn_one({"x0": "high", "x1": 1}, 1), "'x0' must be a number"),
        (lambda: model.learn_one({"x0": 1, "x1": 1}, "high"), "'y' must be a number"),
        (lambda: model.learn_one({"x0": 1, "x1": 1}, 1, w=-1), "w must not be negative"),
        (lambda: model.learn_many(X, y[:3]), "one value for each of 4 rows"),
        (lambda: model.learn_many(X), "Give y"),
        (lambda: model.learn_many([1, 2], y), "Expected a pandas, polars or Arrow frame"),
        (lambda: model.filter(X.drop("x1"), y), "There is no column 'x1'"),
        (lambda: model.filter(X, y, detail="all"), "Unknown detail"),
        (lambda: model.learn_many(X, y, noise_cov=np.eye(3)), "must have the shape"),
        (lambda: model.learn_many(X, y, noise_cov=np.tri(4)), "symmetric"),
        (lambda: model.learn_many(X, y, noise_cov=-np.eye(4)), "positive definite"),
        (lambda: model.confidence_intervals(95), "level must lie between"),
    ]:
        with pytest.raises(UserError, match=message):
            call()
        assert model.weights == before


def test_a_job_rejects_rows_with_their_reasons(tmp_path):
    (tmp_path / "in.csv").write_text(
        "x,s,y\n1,1,0\n,1,2\n-1,1,2\n2,-1,2\n2,,2\n2,1,\n" + "3,1,2\n" * 5
    )
    rls = {"target": "y", "features": ["log(x)"], "noise": "s"}
    streamest("run", write_job(tmp_path, kalman=None, key=None, time=None, rls=rls))
    statuses = pl.read_csv(tmp_path / "out.csv")["status"].to_list()
    assert statuses == ["ok", "missing", "missing"] + ["ok"] * 5
    rejects = list(map(json.loads, (tmp_path / "out.csv.rejects.jsonl").read_text().splitlines()))
    assert [reject["line"] for reject in rejects] == [3, 4, 5]
    for reject, words in zip(rejects, ["'x'", "not finite", "noise level"], strict=True):
        assert words in reject["reason"]


def test_a_late_key_is_ignored_with_one_warning():
    model = RLSRegressor()
    model.learn_one({"x": 0}, 1)
    with pytest.warns(UserWarning, match="'z' was not in the first sample") as caught:
        for x in 1, 2:
            model.learn_one({"x": x, "z": 5, f"other{x}": 1}, 1 + 2 * x)
    assert len(caught) == 1
    assert model.weights == {"x": 2}


@given(
    st.integers(0, 2**32),
    st.sampled_from(
        [{}, {"degree": 2}, {"l2": 2.0}, {"window": 25}, {"ar": 0.5}, {"forgetting": 0.99, "l2": 1}]
    ),
)
def test_sparse_keys_come_and_go_as_zeros(seed, table):
    random = np.random.default_rng(seed)
    X, y = random.normal(size=(60, 4)) * (random.random((60, 4)) < 0.5), random.normal(size=60)
    sparse, dense = RLSRegressor(sparse=True, **table), RLSRegressor(**table)
    for row, target in zip(X, y, strict=True):
        sparse.learn_one({key: value for key, value in enumerate(row) if value}, target)
        dense.learn_one(dict(enumerate(row)), target)
    for key in range(4):
        assert_allclose(sparse.weights[key], dense.weights[key], rtol=1e-8)
        assert_allclose(sparse.stderr[key], dense.stderr[key], rtol=1e-8)


@pytest.mark.parametrize("x", [np.ones((2, 2)), [1, 2], (1,), 1.5, None, "ab"])
@pytest.mark.parametrize("learned", [0, 3])
def test_a_sample_that_is_no_dict_is_named(x, learned):
    model = RLSRegressor()
    for i in range(learned):
        model.learn_one({"a": i, "b": i * i}, i)
    for method in lambda x: model.learn_one(x, 1), model.predict_one, model.predict_interval_one:
        with pytest.raises(UserError, match=f"must be a dict.*not {type(x).__name__}"):
            method(x)
    assert model.n_samples == learned
