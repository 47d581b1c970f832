"""`init` samples a topic."""

import tomllib

import pytest

from tests.kafka.rig import messages
from tests.pipeline.jobs import readings, streamest


@pytest.mark.parametrize("partitions", [1, 3])
def test_a_job_from_a_topic_runs(quick_rig, partitions):
    rig = quick_rig
    rig.create(rig.source, partitions)
    rig.produce(messages(readings(300, 6)))
    flags = "--motion", "level", "--output", "out.jsonl"
    text = streamest("init", rig.url(rig.source), *flags).stdout
    job = tomllib.loads(text)
    assert (job["time"], job["key"], list(job["kalman"]["measure"])) == ("t", "id", ["x", "y"])
    (rig.folder / "made.toml").write_text(text)
    streamest("run", rig.folder / "made.toml", "--until-end")
    assert len((rig.folder / "out.jsonl").read_text().splitlines()) == 300


def test_the_beginning_of_a_job_gives_the_connection_and_is_not_repeated(quick_rig):
    rig, start = quick_rig, quick_rig.folder / "start.toml"
    rig.create(rig.source, 1)
    rig.produce(messages(readings(300, 6)))
    start.write_text(f'input = "{rig.url(rig.source)}"\n[kafka]\nclient = "confluent"\n')
    job = tomllib.loads(streamest("init", start, "--motion", "level").stdout)
    assert set(job) == {"time", "key", "kalman"}
