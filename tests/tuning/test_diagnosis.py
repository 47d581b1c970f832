import numpy as np
import polars as pl
import pytest

from tests.pipeline.jobs import TRACKING, streamest, write_job


def summary(folder, **changes):
    """Of a job that differs by `changes` from the one that its log was drawn from."""
    streamest("simulate", write_job(folder), "--rows", 3000)
    return streamest("run", write_job(folder, kalman=TRACKING | changes)).stderr


@pytest.mark.parametrize("changes", [{}, {"gate": 0.99}, {"drift": 0.6}])
def test_a_model_that_is_about_right_gets_no_advice(tmp_path, changes):
    assert "mean NIS" in summary(tmp_path, **changes).splitlines()[-1]


@pytest.mark.parametrize(
    ("changes", "finding"),
    [
        ({"drift": 0.05}, "lags behind 'x', 'y'"),
        ({"drift": 50}, "chases the noise of 'x', 'y'"),
        ({"drift": 0.25, "measure": {"x": 1.5, "y": 1.5}}, "too sure of itself: its errors are 2 "),
        ({"drift": 5, "measure": {"x": 30, "y": 30}}, "too unsure of itself: its errors are 0.099"),
        ({"measure": {"x": 1, "y": 1}, "gate": 0.999}, "The gate set aside"),
    ],
)
def test_a_mistuned_model_is_told_so(tmp_path, changes, finding):
    told = summary(tmp_path, **changes)
    assert finding in told
    assert "streamest fit" in told


@pytest.mark.parametrize(("forgetting", "advised"), [(1.0, True), (0.9, False)])
def test_coefficients_that_drift(tmp_path, forgetting, advised):
    x, noise = np.random.default_rng(0).normal(size=(2, 2000))
    pl.DataFrame({"x": x, "y": x + np.arange(2000) / 200 + noise}).write_csv(tmp_path / "in.csv")
    rls = {"target": "y", "features": ["x"], "forgetting": forgetting}
    job = write_job(tmp_path, kalman=None, rls=rls, time=None, key=None)
    assert ("pick the forgetting" in streamest("run", job).stderr) == advised


def test_an_angle_that_goes_round_and_round_is_no_lag(tmp_path):
    wheel = {
        "motion": "constant_velocity",
        "drift": 1,
        "measure": {"a": {"std": 2, "angle": "deg"}},
    }
    job = write_job(tmp_path, kalman=wheel)
    streamest("simulate", job, "--rows", 3000)
    assert "mean NIS" in streamest("run", job).stderr.splitlines()[-1]
