"""With `sparse`, what is absent is zero and what is bad is not learned."""

import json

import numpy as np
import pandas as pd
import polars as pl
import pytest

from streamest import RLSRegressor, estimate
from tests.pipeline.jobs import streamest, write_job

TABLE = {"target": "y", "features": ["x"], "sparse": True}
# Only if the absent x is zero, and the bad one is left out, is the line y = 1 + 2x.
Y = [3, 1, 41]
LINE = pytest.approx((1, 2))


@pytest.mark.parametrize("bad", [np.nan, np.inf, None, pd.NA])
def test_in_a_dict(bad):
    model = RLSRegressor(sparse=True)
    for x, y in zip([{"x": 1}, {}, {"x": bad}], Y, strict=True):
        model.learn_one(x, y)
    assert (model.intercept, model.weights["x"]) == LINE
    assert (model.n_samples, model.n_skipped) == (2, 1)


@pytest.mark.parametrize(
    "frame",
    [
        pl.DataFrame({"x": [1.0, None, np.nan], "y": Y}),
        pl.DataFrame({"x": [1.0, None, -np.inf], "y": Y}).to_arrow(),
        pd.DataFrame({"x": [1, 0, np.nan], "y": Y}),
        pd.DataFrame({"x": pd.array([1, 0, None], "Int64"), "y": Y}),
        pd.DataFrame({"x": pd.arrays.SparseArray([1, 0, np.nan], fill_value=0), "y": Y}),
    ],
)
def test_in_a_frame(frame):
    model = RLSRegressor(**TABLE)
    model.learn_many(frame)
    assert (model.intercept, model.weights["x"]) == LINE
    assert model.n_skipped == 1
    with pytest.warns(UserWarning, match="no value for 'x'"):
        table = estimate(frame, {"rls": TABLE})
    assert np.asarray(table["x_coef"])[1] == pytest.approx(2)


def test_an_absent_column_is_zero():
    model = RLSRegressor(sparse=True)
    model.learn_many(pd.DataFrame({"x": [1]}), [3])
    model.learn_many(pd.DataFrame(index=[0]), [1])
    assert (model.intercept, model.weights["x"]) == LINE


@pytest.mark.parametrize("bad", ["NaN", "-Infinity", '"NA"', "-999"])
@pytest.mark.parametrize("name", ["in.csv", "in.jsonl"])
def test_in_a_job(name, bad, tmp_path):
    csv = f"x,y\n1,3\n,1\n{bad},41\n2,5\n"
    lines = f'{{"x":1,"y":3}}\n{{"y":1}}\n{{"x":{bad},"y":41}}\n{{"x":2,"y":5}}\n'
    (tmp_path / name).write_text(csv if name == "in.csv" else lines)
    source = {"path": str(tmp_path / name), "missing": [-999]}
    streamest("run", write_job(tmp_path, input=source, time=None, key=None, kalman=None, rls=TABLE))
    assert pl.read_csv(tmp_path / "out.csv")["intercept", "x_coef"].rows()[1:] == [LINE, LINE]
    reject = json.loads((tmp_path / "out.csv.rejects.jsonl").read_text())
    assert reject["reason"] == "it has no value for 'x'"


@pytest.mark.parametrize("dtype", [bool, float])
def test_sparse_dummies_from_pandas(dtype):
    dummies = pd.get_dummies(pd.DataFrame({"c": list("abab")}), sparse=True, dtype=dtype)
    model = RLSRegressor(fit_intercept=False)
    model.learn_many(dummies, [1, 2, 3, 4])
    assert model.weights == {"c_a": 2, "c_b": 3}
