"""Jobs that write to a topic, stopped half way, with every record of their state topics."""

import shutil
from pathlib import Path

import msgspec
import polars as pl
import pytest

from tests.kafka.broker import Cluster
from tests.kafka.rig import Rig
from tests.pipeline.jobs import write_job
from tests.released import topics
from tests.released.make_checkpoints import MODELS, halves, lay_out
from tests.released.readings import STOP, untidy, with_idle_key
from tests.released.samples import append_rest

CASES = {
    "topic-kafka-python": ("kafka-python", MODELS["motion"] | {"expire": 60}),
    "topic-expired": ("kafka-python", MODELS["motion"] | {"expire": 60, "detail": "state"}),
    "topic-confluent": ("confluent", MODELS["window"]),
    "file-kafka-python": ("kafka-python", MODELS["gate-adapt"]),
    "file-unfinished-confluent": ("confluent", MODELS["motion"]),
}


def messages(frame):
    lines = frame.write_ndjson().encode().splitlines()
    keys = [key and key.encode() for key in frame["id"]]
    return [(int(key == b"b"), key, line) for key, line in zip(keys, lines, strict=True)]


def make_one(rig, sample, job, monkeypatch):
    # Samples of several releases share one broker.
    name = f"{sample.name}-{rig.source[3:]}"
    source, target = f"{name}-in", f"{name}-out"
    first, rest = halves(untidy())
    if "unfinished" in name:
        first, rest = first[:-1], b"\n" + rest
    from_topic = name.startswith("topic")
    lay_out(sample, {} if from_topic else {"in.csv": (first, rest)})
    places = {
        "input": f"kafka://${{BROKER}}/{source}" if from_topic else "in.csv",
        "output": f"kafka://${{BROKER}}/{target}",
    }
    write_job(sample / "stopped", kafka={"client": rig.client, "group": name}, **places | job)
    folder = shutil.copytree(sample / "stopped", rig.folder / name)
    stored = {"group": name, "output": target, "partitions": 1 + from_topic}
    if from_topic:
        rig.create(source, 2)
        stored |= {"input": source, "input_id": topics.topic_id(rig, source)}
        rows, stop = (with_idle_key(), 280) if "expired" in name else (untidy(), STOP)
        if "expired" in name:  # each partition counts its own rows towards a sweep
            rows = rows.with_columns(pl.col("id").replace("b", "c"))
        stored |= {"read": messages(rows[:stop]), "rest": messages(rows[stop:])}
        # Two runs, so that later records replace or delete earlier ones.
        topics.send(rig, source, stored["read"][:30])
        topics.run(rig, folder, monkeypatch)
        topics.send(rig, source, stored["read"][30:])
    topics.run(rig, folder, monkeypatch)
    stored["state"], written = topics.read(rig, f"{name}.state"), topics.read(rig, target)
    append_rest(sample, folder)
    topics.send(rig, source, stored.get("rest", []))
    topics.run(rig, folder, monkeypatch)
    stored["expected"] = [it for it in topics.read(rig, target) if it not in written]
    (sample / "topics.msgpack").write_bytes(msgspec.msgpack.encode(stored))


def make(folder, checkout):
    scratch = Path.cwd()
    with Cluster(scratch) as cluster, pytest.MonkeyPatch.context() as monkeypatch:
        for name, (client, job) in CASES.items():
            make_one(Rig(cluster.servers, scratch, client), folder / name, job, monkeypatch)
