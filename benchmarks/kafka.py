"""A worker on a real broker, tracking 1,000 keys: rows per CPU-second, and delay."""

import json
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import numpy as np
import psutil
from confluent_kafka import Consumer, Producer, TopicPartition

from benchmarks.measure import report
from benchmarks.peers.tracker import STATES
from benchmarks.processes import cost_of, streamest, tracking_job
from tests.kafka.broker import Cluster, jars
from tests.kafka.rig import CLIENTS, Rig, messages
from tests.pipeline.jobs import readings

KEYS, PARTITIONS, IDLE_PARTITIONS = 1000, 4, 64
FEW_ROWS, PEER_ROWS, ROWS = 2000, 100_000, 500_000
TARGETS = {"kafka-python": 2, "confluent": 8}


def run() -> None:
    python = quix_python()
    with tempfile.TemporaryDirectory() as name, Cluster(name) as cluster:
        rig = Rig(cluster.servers, Path(name), CLIENTS[0])
        feed = messages(readings(ROWS, KEYS))
        for topic, rows in (("few", FEW_ROWS), ("peer", PEER_ROWS), ("many", ROWS)):
            rig.create(topic, PARTITIONS)
            rig.produce(feed[:rows], topic)
        theirs = quix_seconds_per_row(rig, python)
        report("Quix Streams + filterpy, at-least-once, state not stored", 1 / theirs, "rows/s")
        for client in CLIENTS:
            ours = seconds_per_row(rig, client)
            check_agreement(rig, f"many-{client}")
            note = f"{1 / ours:,.0f} rows per CPU-second"
            report(f"{client}, exactly-once", theirs / ours, at_least=TARGETS[client], note=note)
        for client in CLIENTS:
            median, worst = np.percentile(delays(rig, client), [50, 99]) * 1000
            case = f"{client}: produce to committed, 1,000/s, p99"
            report(case, worst, "ms", at_most=75, note=f"median {median:.0f}")
        rig.create("idle", IDLE_PARTITIONS)
        for client in CLIENTS:
            case = f"{client}: idle on {IDLE_PARTITIONS} partitions, of a core"
            report(case, 100 * idle_share(rig, client), "%", at_most=3)


def quix_python() -> Path:
    """Quix Streams pins an older confluent-kafka, so it has an environment of its own."""
    folder = jars().with_name("quix")
    python = folder / "bin" / "python"
    if not (folder / "ready").exists():
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        subprocess.run(
            [python, "-m", "pip", "install", "-q", "quixstreams", "filterpy"], check=True
        )
        (folder / "ready").touch()
    return python


def job_for(rig: Rig, source: str, client: str, suffix: str = "") -> Path:
    output, tables = rig.url(f"{source}-{client}{suffix}"), f'[kafka]\nclient = "{client}"'
    return tracking_job(rig.folder / "job.toml", rig.url(source), output, tables)


def seconds_per_row(rig: Rig, client: str) -> float:
    """CPU time of all the worker's threads. A short run's is taken off, as start-up."""
    _, few, many = (
        streamest("run", job_for(rig, source, client, suffix), "--until-end").cpu_seconds
        for source, suffix in (("few", "-compiling"), ("few", ""), ("many", ""))
    )
    return (many - few) / (ROWS - FEW_ROWS)


def quix_seconds_per_row(rig: Rig, python: Path) -> float:
    script, costs = Path(__file__).parent / "peers" / "on_quix.py", []
    for source, target, rows in (
        ("few", "warm", FEW_ROWS),
        ("few", "few", FEW_ROWS),
        ("peer", "peer", PEER_ROWS),
    ):
        rig.create(f"{target}-quix", PARTITIONS)
        costs.append(
            cost_of(python, script, rig.servers, source, f"{target}-quix", rows).cpu_seconds
        )
    return (costs[2] - costs[1]) / (PEER_ROWS - FEW_ROWS)


def check_agreement(rig: Rig, topic: str) -> None:
    theirs = {m.key(): json.loads(m.value()) for m in rig.read("peer-quix")}
    written, names = rig.read(topic), [*STATES, "x_std", "cov_x_x_rate"]
    assert len(written) == ROWS and len(theirs) == KEYS
    for message in written:
        if (peer := theirs.get(message.key())) and b'"t":%.1f,' % peer["t"] in message.value():
            ours = json.loads(message.value())
            np.testing.assert_allclose(
                [ours[n] for n in names], [peer[n] for n in names], 1e-5, 1e-6
            )
            del theirs[message.key()]
    assert not theirs


def delays(
    rig: Rig, client: str, rate: int = 1000, warm_up: int = 5, seconds: int = 15
) -> list[float]:
    """From handing each message to a producer until a read_committed consumer has its estimate."""
    source = f"live-{client}"
    for topic in (source, f"{source}-{client}"):
        rig.create(topic, PARTITIONS)
    consumer = Consumer(rig.config | {"group.id": "bench", "fetch.wait.max.ms": 100})
    consumer.assign([TopicPartition(f"{source}-{client}", n, 0) for n in range(PARTITIONS)])
    command = [sys.executable, "-m", "streamest", "run", job_for(rig, source, client)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as worker:
        try:
            assert any("has the partitions" in line for line in worker.stderr)
            count, found = rate * (warm_up + seconds), []
            threading.Thread(target=produce_steadily, args=(rig, source, rate, count)).start()
            while len(found) < count:
                found.append((consumer.poll(30).value(), time.monotonic()))
        finally:
            worker.terminate()
            consumer.close()
    return [at - json.loads(value)["t"] for value, at in found[rate * warm_up :]]


def idle_share(rig: Rig, client: str, seconds: int = 10) -> float:
    command = [sys.executable, "-m", "streamest", "run", job_for(rig, "idle", client)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as worker:
        try:
            assert any("has the partitions" in line for line in worker.stderr)
            time.sleep(3)  # until it has read its state
            return psutil.Process(worker.pid).cpu_percent(seconds) / 100
        finally:
            worker.terminate()


def produce_steadily(rig: Rig, topic: str, rate: int, count: int) -> None:
    producer, start = Producer(rig.config), time.monotonic()
    for number in range(count):
        time.sleep(max(0, start + number / rate - time.monotonic()))
        key = str(number % KEYS)
        producer.produce(topic, json.dumps({"id": key, "t": time.monotonic(), "x": 1, "y": 2}), key)
        producer.poll(0)
    producer.flush()
