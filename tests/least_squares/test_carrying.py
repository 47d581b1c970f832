"""A state carried to a changed regression, by the names of its terms and targets."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

from streamest import NonlinearRegressor, RLSRegressor, UserError
from tests.least_squares.oracle import coefficients, problem

FRAME = problem(200, 3)[0].with_columns(z=pl.col("y").reverse() + pl.col("x1"))
BASE = {"target": "y", "features": ["x0", "x1", "x2"]}


def changed(before, after, rows=100):
    model = RLSRegressor(**BASE | before)
    model.learn_many(FRAME[:rows])
    return model.clone(after, include_attributes=True)


@pytest.mark.parametrize(
    "before, after",
    [
        ({}, {}),
        ({}, {"features": ["x2", "x0"]}),
        ({}, {"fit_intercept": False}),
        ({}, {"l2": 30.0}),
        ({"l2": 30.0}, {"l2": 2.0}),
        ({"l2": 30.0}, {"l2": 0.0}),
        ({}, {"constraints": "x0 + x1 = 1"}),
        ({}, {"noise": 0.3}),
        ({"degree": 3}, {"degree": 2}),
        ({"degree": 2}, {"degree": 1}),
        ({"degree": 2}, {"l2": 1.0}),
        ({"target": ["y", "z"]}, {"target": "z"}),
        ({"target": ["y", "z"]}, {"target": ["z", "y"], "features": ["x1"]}),
        ({"target": ["y", "z"]}, {"interval": 0.9}),
        ({}, {"gate": 1 - 1e-9, "interval": 0.9}),
        ({"gate": 1 - 1e-9}, {"gate": None}),
        ({"gate": 1 - 1e-9}, {"features": ["x1", "x0", "x2"]}),
    ],
)
def test_it_is_as_if_the_change_had_always_been(before, after):
    carried, expected = changed(before, after), RLSRegressor(**BASE | before | after)
    carried.learn_many(FRAME[100:])
    expected.learn_many(FRAME)
    for column in "coef", "stderr":
        ours, theirs = (model.summary().coefficients[column] for model in (carried, expected))
        assert_allclose(ours, theirs, rtol=1e-7)


@pytest.mark.parametrize("before", [{}, {"forgetting": 0.9}, {"window": 50}])
@pytest.mark.parametrize("after", [{}, {"forgetting": 0.8}, {"window": 20}])
def test_a_new_memory_goes_on_from_the_old_fit(before, after):
    old = changed(before, {})
    new = changed(before, {"forgetting": 1.0, "window": None} | after)
    assert_allclose(coefficients(new), coefficients(old))
    assert 0.9 < new.stderr["x0"] / old.stderr["x0"] < 1.6
    if after:
        expected = RLSRegressor(**BASE | after)
        for model in new, expected:
            model.learn_many(FRAME[100:])
        assert_allclose(coefficients(new), coefficients(expected), rtol=1e-6)
        assert_allclose(new.covariance, expected.covariance, rtol=1e-5)


def test_a_new_feature_starts_unknown_and_biases_nothing():
    random = np.random.default_rng(0)
    x, heat = random.normal(size=1100), random.normal(20, 1, 1100)
    frame = pl.DataFrame({"x": x, "heat": heat, "y": 1 + 2 * x + 3 * heat})
    model = RLSRegressor(["x"], target="y").fit(frame[:1000], fix="forgetting")
    wider = model.clone({"features": ["heat", "x"]}, include_attributes=True)
    assert np.isnan(wider.weights["heat"])
    assert wider.weights["x"] == pytest.approx(model.weights["x"])
    wider.learn_many(frame[1000:])
    assert_allclose(coefficients(wider), [1, 3, 2], atol=0.5)


def test_a_new_target_starts_unknown():
    model = changed({}, {"target": ["z", "y"]})
    assert np.isnan(model.intercept["z"])
    model.learn_many(FRAME[100:])
    for name, rows in ("y", FRAME), ("z", FRAME[100:]):
        alone = RLSRegressor(**BASE | {"target": name}).fit(rows, fix="forgetting")
        assert model.weights[name] == pytest.approx(alone.weights)


@pytest.mark.parametrize("after", [{"weight": "abs(x0)"}, {"offset": "x1"}])
def test_rows_that_would_mean_something_else_are_refused(after):
    with pytest.raises(UserError, match="cannot be used, because"):
        changed({}, after)


def test_a_nonlinear_fit_keeps_its_formula():
    model = NonlinearRegressor("a * x0 + exp(b)", {"a": 1, "b": 0}, target="y").fit(FRAME)
    fading = model.clone({"forgetting": 0.9}, include_attributes=True)
    assert_allclose(fading.covariance, model.covariance)
    with pytest.raises(UserError, match="must keep its formula"):
        model.clone({"formula": "a * x0 + b"}, include_attributes=True)


@pytest.mark.parametrize("model", [RLSRegressor(), NonlinearRegressor("a * x", {"a": 1})])
def test_settings_are_fixed_once_it_has_learned(model):
    model.forgetting = 0.5
    model.learn_one({"x": 1}, 2)
    with pytest.raises(AttributeError, match=r"fixed.*clone\(\{'forgetting'"):
        model.forgetting = 0.9
    assert model.forgetting == 0.5
