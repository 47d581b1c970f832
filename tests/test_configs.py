"""Every example job that reads a file runs as it is. The Kafka ones run in tests/kafka."""

import functools
import shutil
import tomllib
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from tests.pipeline.jobs import streamest

CONFIGS = Path(__file__).parents[1] / "configs"
JOBS = [job.stem for job in CONFIGS.glob("*.toml") if "kafka://" not in job.read_text("utf-8")]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Runs a job once, and gives its last input file and its output."""
    folder = tmp_path_factory.mktemp("configs")
    shutil.copytree(CONFIGS / "data", folder / "data")

    @functools.cache
    def run(name):
        job = Path(shutil.copy(CONFIGS / f"{name}.toml", folder))
        streamest("run", job)
        paths = np.atleast_1d(tomllib.loads(job.read_text("utf-8"))["input"])
        log = pl.concat([pl.read_csv(folder / path) for path in paths], how="diagonal")
        log = log.sort("time", maintain_order=True) if len(paths) > 1 else log
        return log, pl.read_csv(folder / "out" / f"{name}.csv", infer_schema_length=None)

    return run


@pytest.mark.parametrize("name", sorted(set(JOBS) - {"vans", "gps_imu"}))
def test_every_row_is_estimated(name, run):
    log, estimates = run(name)
    assert estimates["status"].to_list() == ["ok"] * len(log)


@pytest.mark.parametrize(
    ("name", "state"),
    [
        ("fleet", "x"),
        ("pendulum", "angle"),
        ("vans", "lat"),
        ("gps_imu", "lat"),
        ("building", "load"),
        ("battery", "charge"),
        ("hedge", "ratio"),
    ],
)
def test_the_error_is_as_large_as_stated(name, state, run):
    log, estimates = run(name)
    errors = (estimates[state] - log[f"{state}_true"]) * (111_245 if state == "lat" else 1)
    scores = (errors / estimates[f"{state}_std"]).drop_nulls().drop_nans()
    assert 0.5 < (scores**2).mean() ** 0.5 < 1.3


def test_the_vans_ignore_their_wild_fixes(run):
    log, estimates = run("vans")
    wild = (log["lat"] - log["lat_true"]).abs() > 0.002
    assert estimates["status"].filter(wild).to_list() == ["outlier"] * 2
    raw, left = ((it["lat"] - log["lat_true"]).filter(~wild).std() for it in (log, estimates))
    assert left < 0.6 * raw


def test_a_simulated_van_reports_its_speed_and_course(tmp_path):
    (tmp_path / "data").mkdir()
    streamest("simulate", shutil.copy(CONFIGS / "vans.toml", tmp_path), "--rows", 300)
    log = pl.read_csv(tmp_path / "data" / "vans.csv")
    errors = log["kmh"] * log["course"].radians().sin() - 3.6 * log["east_rate_true"]
    assert errors.std() == pytest.approx(0.7, rel=0.2)


def test_the_imu_carries_the_track_through_a_tunnel(run):
    log, estimates = run("gps_imu")
    after = (log["time"] == 42) & log["lat"].is_not_null()
    assert (estimates["lat_pred"] - log["lat_true"]).filter(after).abs().item() * 111_245 < 8
    assert estimates["gyro_bias"][-1] == pytest.approx(0.01, abs=0.002)


def test_the_weather_is_told_from_the_cycles(run):
    assert run("building")[1]["load_per_temperature"][-1] == pytest.approx(-2.5, abs=0.3)


def test_the_charge_stays_within_its_bounds(run):
    charge = run("battery")[1]["charge"]
    assert (charge.min(), charge.max()) == (0, 1)


def test_nile(run):
    _, estimates = run("nile")
    assert estimates["level"][0] == 1120
    assert estimates["level"][-1] == pytest.approx(798.370292608, rel=1e-11)
    assert estimates["level_std"][-1] ** 2 == pytest.approx(4032.15794181, rel=1e-11)
