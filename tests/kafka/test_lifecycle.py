"""Retuning and moving a job on the real broker, and a consumer of one's own."""

import json
import signal
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from streamest import Bank, estimate
from tests.kafka.rig import Rig, messages
from tests.pipeline.jobs import TRACKING, finish, readings, streamest, wait_for, write_job

EXAMPLE = Path(__file__).parents[2] / "configs" / "consumer.py"
ROWS = readings(800, keys=20)


@pytest.fixture
def rig(cluster, tmp_path):
    with Rig(cluster.servers, tmp_path, "kafka-python") as rig:
        rig.create(rig.source, 4)
        yield rig


def assert_written(rig, expected):
    rows = [json.loads(message.value()) for message in rig.read(rig.target)]
    found = pl.DataFrame(rows, infer_schema_length=None).sort("t")
    assert_frame_equal(found, expected.fill_nan(None), check_dtypes=False, check_exact=True)


def test_two_workers_are_stopped_retuned_and_started_again(rig, tmp_path):
    expected, states = [], None
    for rows, drift, options in (ROWS[:400], 1.4, []), (ROWS[400:], 1.6, ["--keep-state"]):
        job = rig.job(kalman=TRACKING | {"drift": drift})
        bank = Bank(job, states)
        expected.append(bank.filter(rows))
        bank.save(states := tmp_path / "states")
        if options:
            faults = {"after": "write_position", "commit": 1, "signal": "SIGKILL"}
            finish(rig.start(*options, faults=faults), status=-signal.SIGKILL)
        workers = [rig.start(*options) for _ in range(2)]
        for worker in workers:
            next(line for line in worker.stderr if "This worker has" in line)
        rig.produce(messages(rows))
        wait_for(lambda: rig.count() >= 400 * len(expected))
        for worker in workers:
            worker.terminate()
            finish(worker)
    assert_written(rig, pl.concat(expected))
    assert expected[1]["nis"].is_finite().all()  # no key started afresh


def test_a_files_backfill_seeds_a_job_on_four_partitions(rig, tmp_path):
    ROWS[:400].write_csv(tmp_path / "in.csv")
    streamest("run", backfill := write_job(tmp_path, "backfill.toml"))
    streamest("state", backfill, "--export", tmp_path / "states")
    rig.produce(messages(ROWS[400:]))
    job = rig.job()
    assert "Loaded 20 keys" in rig.run("--load", tmp_path / "states")
    assert_written(rig, estimate(ROWS, job)[400:])
    streamest("state", job, "--reset", "s3")
    assert pl.read_csv(streamest("state", job).stdout_bytes).height == 19
    assert "already holds rows" in rig.run("--restart")


def test_the_consumer_example_carries_on_from_run_to_run(rig, tmp_path):
    job = rig.job()
    rig.create(rig.target)
    arguments = [job, rig.servers, rig.source, rig.target, tmp_path / "states", "--until-idle"]
    for rows in ROWS.iter_slices(400):
        rig.produce(messages(rows))
        subprocess.run([sys.executable, EXAMPLE, *arguments], check=True, timeout=120)
    assert_written(rig, estimate(ROWS, job))
