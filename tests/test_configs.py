"""Every example job that reads a file runs as it is. The Kafka ones run in tests/kafka."""

import shutil
from pathlib import Path

import polars as pl
import pytest

from tests.pipeline.jobs import streamest

CONFIGS = Path(__file__).parents[1] / "configs"
JOBS = [job.stem for job in CONFIGS.glob("*.toml") if "kafka://" not in job.read_text("utf-8")]


def run(name, folder):
    shutil.copytree(CONFIGS / "data", folder / "data")
    streamest("run", shutil.copy(CONFIGS / f"{name}.toml", folder))
    return pl.read_csv(folder / "data" / f"{name}.csv"), pl.read_csv(folder / "out" / f"{name}.csv")


@pytest.mark.parametrize("name", sorted(JOBS))
def test_every_row_is_estimated(name, tmp_path):
    log, estimates = run(name, tmp_path)
    assert estimates["status"].to_list() == ["ok"] * len(log)


@pytest.mark.parametrize(("name", "state"), [("fleet", "x"), ("pendulum", "angle")])
def test_the_error_is_as_large_as_stated(name, state, tmp_path):
    log, estimates = run(name, tmp_path)
    scores = (estimates[state] - log[f"{state}_true"]) / estimates[f"{state}_std"]
    assert 0.7 < scores.std() < 1.3


def test_nile(tmp_path):
    _, estimates = run("nile", tmp_path)
    assert estimates["level"][0] == 1120
    assert estimates["level"][-1] == pytest.approx(798.370292608, rel=1e-11)
    assert estimates["level_std"][-1] ** 2 == pytest.approx(4032.15794181, rel=1e-11)
