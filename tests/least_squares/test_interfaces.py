"""One answer: by sample, frame, chunk, key and command, across copies, restarts and units."""

import itertools
import pickle

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from streamest import estimate
from tests.least_squares.oracle import coefficients, problem
from tests.least_squares.ways import by_command, by_key, regressor
from tests.pipeline.jobs import streamest, write_job

PLANE = {"target": "y", "features": ["x0", "x1"], "statistics": True}
CURVE = {
    "target": "y",
    "formula": "intercept + x0_coef * x0 + 3 * x1 * exp(x1_coef)",
    "start": {"intercept": 0, "x0_coef": 1, "x1_coef": 0.5},
    "buffer": 32,
    "statistics": True,
}
MODELS = {
    "ordinary": PLANE,
    "forgetting": PLANE | {"forgetting": 0.9},
    "half life": PLANE | {"half_life": 20.0, "ar": 0.5},
    "window": PLANE | {"window": 9, "weight": "w"},
    "plain": PLANE | {"ar": -0.3, "whiten": False},
    "constrained": PLANE | {"degree": 2, "constraints": "x0 = x1"},
    "nonlinear": CURVE | {"weight": "w"},
    "nonlinear forgetting": CURVE | {"forgetting": 0.9},
    "nonlinear window": CURVE | {"window": 40},
    "nonlinear search": CURVE | {"bounds": {"x1_coef": [-1, 1]}},
}
each_model = pytest.mark.parametrize("table", MODELS.values(), ids=MODELS)


def log(rows=300):
    """With missing readings, and a stretch where an input is stuck."""
    frame, X, y = problem(rows)
    random, steps = np.random.default_rng(1), np.arange(rows)
    x0 = np.where((steps > 100) & (steps < 220), 1.5, X[:, 1])
    y = np.where(random.random(rows) < 0.1, np.nan, y + 2 * (x0 - X[:, 1]))
    return frame.with_columns(x0=x0, y=y, t=steps * 2.0, w=random.uniform(0.5, 2, rows))


def numbers(table):
    return table.drop("id", "t", "status", strict=False).to_numpy()


@each_model
@given(cuts=st.lists(st.integers(0, 300), max_size=6))
@settings(max_examples=8)
def test_chunks_and_pickles_change_no_bit(table, cuts):
    frame, model, parts = log(), regressor(table, "t"), []
    edges = [0, *sorted(cuts), 300]
    for start, end in itertools.pairwise(edges):
        parts.append(model.filter(frame[start:end]))
        (
            model.summary(),
            model.predict_many(frame[:3]),
            model.predict_dist_one(frame.row(0, named=True)),
        )
        model = pickle.loads(pickle.dumps(model))
    assert_array_equal(numbers(pl.concat(parts)), numbers(model.clone().filter(frame)))


@each_model
def test_samples_frames_and_commands_agree(table, tmp_path):
    frame, one, many = log(), regressor(table, "t"), regressor(table, "t")
    expected, forecasts = many.filter(frame), []
    for sample in frame.drop([] if "weight" in table else "w").iter_rows(named=True):
        y = sample.pop("y")
        forecasts.append(one.predict_one(sample))
        one.learn_one(sample, y)
    known = expected["y_pred"].is_not_nan().to_numpy()
    assert known.sum() > 250
    assert_array_equal(np.array(forecasts)[known], expected["y_pred"].filter(known))
    assert_array_equal(coefficients(one), coefficients(many))
    assert_array_equal(one.covariance, many.covariance)
    assert one.n_skipped == many.n_skipped == frame["y"].is_nan().sum()
    singly = [one.predict_one(sample) for sample in frame.drop("y").iter_rows(named=True)]
    assert many.predict_many(frame).to_list() == singly
    for way in by_command, by_key:
        assert_array_equal(numbers(way(frame, table, tmp_path, "t")), numbers(expected))


@each_model
def test_less_detail_gives_the_same_columns(table):
    full = regressor(table, "t").filter(log())
    for detail in "prediction", "state", "std":
        part = regressor(table, "t").filter(log(), detail=detail)
        assert_allclose(numbers(part), numbers(full[part.columns]), rtol=1e-9)


@each_model
def test_a_resumed_job_changes_no_byte(table, tmp_path):
    frame = pl.concat(log().with_columns(id=pl.lit(key)) for key in "ab").sort("t", "id")
    by_command(frame, table, tmp_path, "t", "id")
    expected = (tmp_path / "out.csv").read_bytes()
    by_command(frame[:7], table, tmp_path, "t", "id")
    for start, end in (7, 401), (401, 600):
        with (tmp_path / "in.csv").open("a") as file:
            frame[start:end].write_csv(file, include_header=False)
        assert f"{end - start} rows" in streamest("run", tmp_path / "job.toml").stderr
    assert (tmp_path / "out.csv").read_bytes() == expected


@pytest.mark.parametrize("convert", [pl.DataFrame.to_pandas, pl.DataFrame.to_arrow])
def test_frames_come_back_as_they_went_in(convert):
    frame, model = log(), regressor(PLANE)
    expected, other = model.filter(frame), model.clone()
    table = other.filter(convert(frame.drop("y")), convert(frame)["y"])
    assert type(table) is type(convert(frame))
    assert_array_equal(numbers(pl.DataFrame(table)), numbers(expected))
    forecasts = other.predict_many(convert(frame))
    assert type(forecasts) is type(convert(frame)["y"])
    assert_array_equal(forecasts, model.predict_many(frame))


@each_model
@pytest.mark.parametrize("scale", [1e-9, 1e9])
def test_units_do_not_matter(table, scale):
    table = table | ({"degree": 1} if "degree" in table else {})
    usual = regressor(table, "t").filter(log())
    scaled = regressor(table, "t").filter(log().with_columns(pl.col("x0", "x1", "y") * scale))
    powers = {"y_pred": 1, "intercept": 1, "intercept_std": 1, "y_rss": 2, "y_sigma": 1}
    powers |= {"x0_coef": 0, "x0_coef_std": 0, "cov_x0_coef_x1_coef": 0, "nis": 0, "y_r2": 0}
    first = 10 * ("formula" in table)  # an exact fit of the first rows has a σ of mere rounding
    for name, power in powers.items():
        ours, expected = scaled[name][first:] / scale**power, usual[name][first:]
        assert_allclose(ours, expected, rtol=1e-4 if first else 1e-7, err_msg=name)


@each_model
def test_a_simulated_feed_is_fitted_to_its_truth(table, tmp_path):
    job = write_job(tmp_path, kalman=None, **{"nonlinear" if "formula" in table else "rls": table})
    streamest("simulate", job, "--rows", 3000, "--keys", 10)
    streamest("check", job)
    feed = pl.read_csv(tmp_path / "in.csv")
    final, truth = estimate(feed, job)[-10:], feed[-10:].select("^.*_true$")
    for name in (column.removesuffix("_true") for column in truth.columns):
        errors = (final[name] - truth[f"{name}_true"]) / final[f"{name}_std"]
        assert 0.3 < np.sqrt((errors**2).mean()) < 2.5
