"""The verdict of a run: what it finds, and that its advice helps when followed."""

import re
import shutil
import tomllib
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from tests.pipeline.jobs import TRACKING, streamest, write_job

CONFIGS = Path(__file__).parents[2] / "configs"
LEVEL = {"motion": "level", "drift": 0.1, "measure": {"x": 1}}


def verdict(folder, **job):
    """The lines of the closing summary from the headline on."""
    lines = streamest("run", write_job(folder, **job), "--restart").stderr.splitlines()
    return lines[next(n for n, line in enumerate(lines) if "intervals cover" in line) :]


def figures(lines):
    """The first reading's error against the last value, and the coverage."""
    error, coverage = re.search(r"value's: ([\d.]*\d).* cover ([\d.]+)%", lines[0]).groups()
    return float(error), float(coverage)


def followed(table, lines):
    return table | tomllib.loads("\n".join(re.findall(r"`(\w+ = [^`]+)`", lines[-1])))


@pytest.mark.parametrize("changes", [{}, {"gate": 0.99}, {"drift": 0.6}, {"interval": 0.8}])
def test_a_model_that_is_about_right_gets_only_its_figures(tmp_path, changes):
    streamest("simulate", write_job(tmp_path), "--rows", 3000)
    assert len(verdict(tmp_path, kalman=TRACKING | changes)) == 1


def test_the_figures_are_those_of_the_output(tmp_path):
    streamest("simulate", write_job(tmp_path, kalman=LEVEL, key=None), "--rows", 3000)
    found = figures(verdict(tmp_path, kalman=LEVEL | {"interval": 0.9}, key=None))
    x, out = pl.read_csv(tmp_path / "in.csv")["x"], pl.read_csv(tmp_path / "out.csv")
    assert found[0] == pytest.approx(
        (x - out["x_pred"]).abs().mean() / x.diff().abs().mean(), abs=0.005
    )
    assert found[1] == pytest.approx(
        100 * ((out["x_low"] <= x) & (x <= out["x_high"])).mean(), abs=0.05
    )


@pytest.mark.parametrize(
    ("changes", "finding"),
    [
        ({"drift": 0.05}, "lags behind 'x', 'y'"),
        ({"drift": 50}, "chases the noise of 'x', 'y'"),
        ({"drift": 0.25, "measure": {"x": 1.5, "y": 1.5}}, "too sure of itself: its errors are 2 "),
        ({"drift": 5, "measure": {"x": 30, "y": 30}}, "too unsure of itself: its errors are 0.1"),
        ({"measure": {"x": 1, "y": 1}, "gate": 0.999}, "too sure of itself"),
    ],
)
def test_a_mistuned_model_is_told_so_and_the_advice_mends_it(tmp_path, changes, finding):
    streamest("simulate", write_job(tmp_path), "--rows", 10_000, "--keys", 3)
    before = verdict(tmp_path, kalman=TRACKING | changes)
    assert finding in " ".join(before)
    after = verdict(tmp_path, kalman=followed(TRACKING | changes, before))
    assert len(after) == 1
    assert figures(after)[0] <= figures(before)[0] + 0.01
    assert figures(after)[1] == pytest.approx(95, abs=1)


def test_a_gate_that_erases_real_loads_is_told_to_follow_them(tmp_path):
    x = np.tile(np.r_[np.zeros(26), np.full(4, 2000)], 50) + np.random.default_rng(0).normal(
        size=1500
    )
    pl.DataFrame({"x": x}).write_csv(tmp_path / "in.csv")
    table = LEVEL | {"gate": 0.999}
    before = verdict(tmp_path, kalman=table | {"jumps": 0}, key=None, time=None)
    assert "The gate set aside 13%" in " ".join(before)
    assert before[-1].startswith("Remove `jumps = 0`")
    assert (
        figures(verdict(tmp_path, kalman=table, key=None, time=None))[0] < 0.6 * figures(before)[0]
    )


def test_keys_that_are_off_in_opposite_ways_are_named(tmp_path):
    random = np.random.default_rng(0)
    scales = np.repeat([1, 1, 1, 1, 1.35, 0.4], 2000)
    x = scales * (
        random.normal(0, 0.1, (6, 2000)).cumsum(axis=1).ravel() + random.normal(size=12_000)
    )
    pl.DataFrame({"id": np.repeat(list("abcdef"), 2000), "x": x}).write_csv(tmp_path / "in.csv")
    before = verdict(tmp_path, kalman=LEVEL, time=None)
    assert "for 2 of 6 keys: 'e', 'f'" in " ".join(before)
    assert len(verdict(tmp_path, kalman=followed(LEVEL, before), time=None)) == 1


@pytest.mark.parametrize("period", [12, 48, 288])
def test_a_cycle_is_found_at_any_lag(tmp_path, period):
    rows, random = 12 * period, np.random.default_rng(period)
    x = 20 * np.sin(2 * np.pi * np.arange(rows) / period) ** 3 + random.normal(size=rows)
    pl.DataFrame({"t": 300 * np.arange(rows), "x": x}).write_csv(tmp_path / "in.csv")
    table = LEVEL | {"drift": 0.02}
    before = verdict(tmp_path, kalman=table, key=None)
    (advised,) = followed(table, before)["seasons"]
    assert advised == pytest.approx(300 * period, rel=0.02)
    seasons = [{"period": advised, "harmonics": 3, "drift": 1e-3}]
    assert figures(verdict(tmp_path, kalman=table | {"seasons": seasons}, key=None))[0] < 0.9


@pytest.mark.parametrize(("forgetting", "advised"), [(1.0, True), (0.9, False)])
def test_coefficients_that_drift(tmp_path, forgetting, advised):
    x, noise = np.random.default_rng(0).normal(size=(2, 2000))
    pl.DataFrame({"x": x, "y": x + np.arange(2000) / 200 + noise}).write_csv(tmp_path / "in.csv")
    rls = {"target": "y", "features": ["x"], "forgetting": forgetting}
    told = verdict(tmp_path, kalman=None, rls=rls, time=None, key=None)
    assert ("pick the forgetting" in told[-1]) == advised


def test_an_angle_that_goes_round_and_round_is_no_lag(tmp_path):
    measure = {"a": {"std": 2, "angle": "deg"}}
    wheel = {"motion": "constant_velocity", "drift": 1, "measure": measure}
    streamest("simulate", write_job(tmp_path, kalman=wheel), "--rows", 3000)
    assert len(verdict(tmp_path, kalman=wheel)) == 1


def test_a_fleet_that_stops_and_turns_is_not_told_to_add_seasons(tmp_path):
    job = tomllib.loads((CONFIGS / "vans.toml").read_text())
    shutil.copy(CONFIGS / job["input"], tmp_path / "in.csv")
    assert len(verdict(tmp_path, kalman=job["kalman"], time="time", key="van")) == 1
