"""configs/spark_kafka.py under spark-submit, on a real broker, killed in mid-batch and resumed."""

import os
import signal
import subprocess
from pathlib import Path

import polars as pl
import pytest

from tests.kafka.broker import Cluster, jars, missing_tools
from tests.kafka.rig import Rig
from tests.pipeline.jobs import streamest, wait_for
from tests.spark.cluster import QUICK_START, QUIET, environment
from tests.spark.frames import assert_same, collected

CONFIGS = Path(__file__).parents[2] / "configs"
JOB = CONFIGS / "kafka.toml"
ROWS = 6000


@pytest.fixture
def rig(on_spark, tmp_path):
    if missing := missing_tools():
        pytest.skip(f"a real Kafka broker needs Java 17 and Maven; not found: {', '.join(missing)}")
    with Cluster(tmp_path) as cluster, Rig(cluster.servers, tmp_path, "confluent") as rig:
        yield rig


def submit(rig, version):
    pom = rig.folder / "pom.xml"
    pom.write_text(
        Path(__file__).with_name("pom.xml").read_text().replace("SPARK_VERSION", version)
    )
    settings = QUIET | QUICK_START | {"spark.sql.shuffle.partitions": 4}
    command = [
        Path(environment()["SPARK_HOME"], "bin", "spark-submit"),
        *("--master", "local[1]", "--jars", f"{jars(pom)}/*"),
        *(f"--conf={name}={value}" for name, value in settings.items()),
        *(CONFIGS / "spark_kafka.py", JOB, rig.folder / "tracks", "--until-end"),
        *("--servers", rig.servers, "--topic", rig.source, "--batch-rows", ROWS // 3),
    ]
    with (rig.folder / "spark.log").open("w") as log:
        process = subprocess.Popen(
            list(map(str, command)),
            cwd=rig.folder,
            env=os.environ | environment(),
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
    rig.processes.append(process)
    return process


def killed_in_mid_batch(process, folder):
    """Kill it if one batch is committed, and the next has written a file but is not."""
    assert process.poll() is None, (folder / "spark.log").read_text()[-5000:]
    output = folder / "tracks"
    os.killpg(process.pid, signal.SIGSTOP)
    committed = "".join(log.read_text() for log in output.glob("_spark_metadata/[0-9]*"))
    partial = [part for part in output.glob("*.parquet") if part.name not in committed]
    caught = committed and any(part.stat().st_size for part in partial)
    os.killpg(process.pid, signal.SIGKILL if caught else signal.SIGCONT)
    return caught


def test_no_row_is_lost_or_repeated(rig, spark):
    feed, output = rig.url(rig.source), str(rig.folder / "tracks")
    streamest("simulate", JOB, "--output", feed, "--rows", ROWS, "--keys", 30, "--partitions", 3)
    rig.produce([("v", b"{ not JSON"), ("v", b'{"vehicle":"v","time":1,"x":"oops"}')])
    streamest("run", JOB, "--input", feed, "--output", rig.folder / "run.csv", "--until-end")

    process = submit(rig, spark.version)
    wait_for(lambda: killed_in_mid_batch(process, rig.folder), seconds=600)
    assert process.wait() == -signal.SIGKILL
    assert 0 < spark.read.parquet(output).count() < ROWS
    assert submit(rig, spark.version).wait(600) == 0, (rig.folder / "spark.log").read_text()[-5000:]

    found = collected(spark.read.parquet(output))
    reasons = ["'x' is not a number: 'oops'", "the key 'vehicle' is missing"]
    assert sorted(found["reason"].drop_nulls()) == reasons
    expected = pl.read_csv(rig.folder / "run.csv", infer_schema_length=None)
    expected = expected.cast({"vehicle": pl.String})
    assert len(expected) == ROWS
    assert_same(found.filter(status="ok").drop("reason"), expected, by=["vehicle", "time"])
