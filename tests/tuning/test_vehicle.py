"""What a job from `init` makes of a GPS log."""

import tomllib

import numpy as np
import polars as pl
import pytest
from scipy.signal import lfilter

from tests.kalman import drives
from tests.pipeline.jobs import streamest


def init_and_run(log, folder):
    """The job's model, and its output."""
    if isinstance(log, pl.DataFrame):
        log.write_csv(folder / "log.csv")
        log = folder / "log.csv"
    job = folder / "job.toml"
    job.write_text(streamest("init", log, "--output", folder / "out.csv").stdout, "utf-8")
    streamest("run", job)
    model = tomllib.loads(job.read_text("utf-8"))["kalman"]
    return model, pl.read_csv(folder / "out.csv", infer_schema_length=None)


def slow_errors(random, std, count, time=60):
    kept, pushes = np.exp(-1 / time), random.normal(0, std, (count, 2))
    pushes[1:] *= np.sqrt(1 - kept**2)
    return lfilter([1], [1, -kept], pushes, axis=0)


@pytest.mark.parametrize(("with_velocity", "most"), [(False, 0.78), (True, 0.27)])
def test_a_real_drive(shared_data, tmp_path, with_velocity, most):
    random, (truth, rates) = np.random.default_rng(0), drives.real_drive(shared_data)
    log = drives.log_of(random.normal(truth, 4), random.normal(rates, 0.2))
    log = log if with_velocity else log.drop("speed", "course")
    _, table = init_and_run(log, tmp_path)
    assert drives.error(table, truth) <= most * drives.error(log, truth)


@pytest.mark.parametrize(("with_velocity", "most"), [(False, 0.6), (True, 0.2)])
def test_a_van_with_wild_fixes(tmp_path, with_velocity, most):
    random, (truth, rates) = np.random.default_rng(0), drives.van(0)
    fixes = random.normal(truth, 4)
    wild = random.choice(np.arange(10, len(truth)), round(0.004 * len(truth)), replace=False)
    fixes[wild] += random.normal(0, 200, (len(wild), 2))
    log = drives.log_of(fixes, random.normal(rates, 0.2) if with_velocity else None)
    _, table = init_and_run(log, tmp_path)
    assert drives.error(table, truth) <= most * 4  # the error of the fixes that are not wild


def test_a_tracker_that_freezes_while_parked(tmp_path):
    truth, rates = drives.van(1, 1200)
    fixes, parked = np.random.default_rng(0).normal(truth, 4), np.hypot(*rates.T) < 1e-6
    for k in np.flatnonzero(parked[1:] & parked[:-1]):
        fixes[k + 1] = fixes[k]
    model, table = init_and_run(drives.log_of(fixes), tmp_path)
    assert model["measure"]["position"]["std"] == pytest.approx(4, rel=0.15)
    assert (table["status"] == "outlier").mean() < 0.005
    assert drives.error(table, truth) < drives.error(drives.log_of(fixes), truth)


@pytest.mark.parametrize("columns", [[], ["speed", "course", "accuracy"]])
def test_errors_that_drift_are_not_averaged_away(tmp_path, columns):
    random, (truth, rates) = np.random.default_rng(0), drives.van(2, 1200)
    log = drives.log_of(truth + slow_errors(random, 3, 1200), random.normal(rates, 0.2))
    log = log.with_columns(accuracy=random.uniform(2.5, 3.5, 1200))
    _, table = init_and_run(log.select("time", "lat", "lon", *columns), tmp_path)
    scores = (drives.in_metres(table) - truth) / table.select("lon_std", "lat_std").to_numpy()
    assert 0.5 < np.sqrt(np.mean(scores**2)) < 1.7
    assert drives.error(table, truth) < 1.05 * drives.error(log, truth)


def test_a_phone(shared_data, tmp_path):
    model, table = init_and_run(shared_data / "exports" / "phone.csv", tmp_path)
    assert model["measure"].keys() == {"position", "velocity"}
    assert set(table["status"][10:]) == {"ok"}  # its first fixes lag behind its speed
    assert 1.5 < table["lat_std"].min() < table["lat_std"].max() < 6


def test_ships(shared_data, tmp_path):
    _, table = init_and_run(shared_data / "logs" / "ships.csv", tmp_path)
    assert table["status"][8207] == "outlier"
    assert (table["status"] == "ok").mean() > 0.985
    assert table["lat_std"].quantile(0.01) > 0.1
