"""The regressors among NumPy, pandas and scikit-learn."""

import datetime

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import base, linear_model, model_selection, pipeline, preprocessing

from streamest import NonlinearRegressor, RLSRegressor, UserError
from tests.least_squares.oracle import problem

FRAME, DESIGN, Y = problem(90)
X = DESIGN[:, 1:]
EXPECTED = linear_model.LinearRegression().fit(X, Y)


@pytest.mark.parametrize(
    "model",
    [
        RLSRegressor(),
        RLSRegressor(["a", "b"]),
        NonlinearRegressor("c + u * a + v * b", {"c": 0, "u": 1, "v": 1}),
    ],
)
def test_arrays_in_and_out(model):
    table = model.filter(X[:50], Y[:50])
    assert isinstance(table, np.ndarray)
    assert table["status"][-1] == "ok"
    for x, y in zip(X[50:], Y[50:], strict=True):
        model.learn_one(x, y)
    assert_allclose(model.predict_many(X), EXPECTED.predict(X), strict=True)
    assert model.predict_one(X[0]) == model.predict_many(X.tolist())[0]
    for call in lambda: model.predict_many(X[:, :1]), lambda: model.predict_one(np.ones(3)):
        with pytest.raises(UserError, match="for each of"):
            call()


def test_an_array_of_targets():
    both = np.column_stack([Y, -Y])
    assert_allclose(RLSRegressor().fit(X, both).predict(X)[:, 1], -EXPECTED.predict(X))


@pytest.mark.parametrize("name", ["raw", None])
def test_series_in_and_out(name):
    for raw in pd.Series(X[:, 0], range(5, 95), name=name), pl.Series(name, X[:, 0]):
        model = RLSRegressor().fit(raw, Y)
        assert list(model.weights.values()) == pytest.approx([np.polyfit(X[:, 0], Y, 1)[0]])
        forecasts = model.predict_many(raw)
        assert type(forecasts) is type(raw)
        assert list(getattr(forecasts, "index", "")) == list(getattr(raw, "index", ""))


@pytest.mark.parametrize("span", ["6h", datetime.timedelta(hours=6), np.timedelta64(6, "h")])
@pytest.mark.parametrize("time", [None, "when"])
def test_a_pandas_index_is_the_time(span, time):
    seconds = np.cumsum(np.random.default_rng(0).integers(1, 5000, 90))
    index = pd.to_datetime(seconds, unit="s", utc=True).rename("when")
    frame = FRAME.to_pandas().set_index(index)
    table = RLSRegressor(target="y", half_life=span, time=time).filter(frame)
    expected = RLSRegressor(target="y", half_life=21600, time="t").filter(
        FRAME.with_columns(t=seconds)
    )
    assert table.index.equals(index)
    assert_array_equal(table["x0_coef"], expected["x0_coef"])


def test_a_span_needs_a_time():
    with pytest.raises(UserError, match="name the key that holds the time"):
        RLSRegressor(half_life="1h").learn_one({"x": 1}, 1)


def test_intervals_for_a_frame():
    frame = FRAME.drop("y").to_pandas()
    model = RLSRegressor(forgetting=0.95).fit(frame, Y)
    table = model.predict_interval_many(frame, 0.8, w=4)
    singly = [model.predict_interval_one(x, 0.8, w=4) for x in frame.to_dict("records")]
    assert list(table) == ["y_pred", "y_pred_std", "y_low", "y_high"]
    assert_allclose(table[["y_low", "y_high"]], singly)


@pytest.mark.parametrize("gate", [None, 0.999])
def test_fit_picks_the_memory(gate):
    random = np.random.default_rng(0)
    x, slope = random.normal(size=3000), np.cumsum(random.normal(0, 0.01, 3000))
    y = slope * x + random.normal(0, 0.3, 3000)
    if gate:
        y[50::50] = 1000
    model = RLSRegressor(gate=gate).fit(x, y, w=np.full(3000, 2.0))
    assert 0.94 < model.forgetting < 0.985  # in theory 1 − 0.01 / 0.3
    assert model.weights[0] == pytest.approx(slope[-1], abs=0.15)
    assert base.clone(model).forgetting == model.fit(X, Y).forgetting == 1
    assert RLSRegressor(forgetting=0.5).fit(x, y).forgetting == 0.5
    assert RLSRegressor().fit(x, y, fix=["forgetting"]).forgetting == 1


@pytest.mark.parametrize("inputs", [X, pd.DataFrame(X)])
def test_pipelines_and_cross_validation(inputs):
    scores = [
        model_selection.cross_val_score(
            pipeline.make_pipeline(preprocessing.StandardScaler(), model), inputs, Y
        )
        for model in (RLSRegressor(), linear_model.LinearRegression())
    ]
    assert_allclose(*scores)
    search = model_selection.GridSearchCV(RLSRegressor(), {"l2": [0, 1e4]}).fit(inputs, Y)
    assert search.best_params_ == {"l2": 0}


def test_a_summary_is_a_table_in_a_notebook():
    model = RLSRegressor().fit(pl.DataFrame({"<b>": X[:, 0]}), Y)
    html = model.summary()._repr_html_()
    assert "<th>&lt;b&gt;</th>" in html
    assert f"<td>{model.intercept:.5g}</td>" in html
