"""Checks that are too slow for every run: `python -m tests.kafka.soak kills|cluster [COUNT]`."""

import random
import sys
import tempfile
import time
from pathlib import Path

from tests.kafka.broker import Cluster
from tests.kafka.rig import CLIENTS, PAIRINGS, Rig
from tests.pipeline.jobs import finish, wait_for

CASES = [
    (CLIENTS[0], "file-file"),
    *((client, pairing) for client in CLIENTS for pairing in PAIRINGS),
]


def new_rig(cluster, client):
    return Rig(cluster.servers, Path(tempfile.mkdtemp(dir=cluster.folder)), client)


def verify(rig, expected, story):
    outcome = rig.outcome()
    assert outcome == expected, story
    print(
        f"{story}: {rig.count():,} rows and {len(outcome[1]):,} rejects, all as undisturbed",
        flush=True,
    )


def kills(cluster, count):
    """SIGKILL at random moments of a worker's work, shared among the pairings and clients."""
    chance = random.Random(0)
    for index, (client, pairing) in enumerate(CASES):
        share = len(range(index, count, len(CASES)))
        with new_rig(cluster, client) as rig:
            expected = rig.prepare(pairing, rows=4000 * share + 1000)
            for _ in range(share):
                process = rig.start(faults={"pause": 0.005, "announce": True})
                assert any("Writing" in line for line in process.stderr)
                time.sleep(chance.uniform(0, 0.4))
                process.kill()
                finish(process, status=-9)
            assert " ok" in rig.run(), "the input ran out before the last kill"
            verify(rig, expected, f"{pairing} on {client}, {share} kills")


def lost_leaders(cluster, rounds):
    """Each node in turn is killed and brought back, so every leader and coordinator is lost."""
    for client in CLIENTS:
        with new_rig(cluster, client) as rig:
            expected = rig.prepare("kafka-kafka", rows=40_000 * rounds, partitions=6)
            rig.job(kafka={"timeout": 10})
            workers = [rig.start(faults={"pause": 0.2}, stderr=None) for _ in range(2)]
            for node in [*cluster.processes] * rounds:
                wait_for_progress(rig)
                cluster.kill(node)
                wait_for_progress(rig)
                cluster.start(node)
                wait_for(lambda: all_in_sync(rig))
            for worker in workers:
                assert worker.poll() is None
                worker.terminate()
                finish(worker)
            assert " ok" in rig.run(), "the input ran out before the last node was lost"
            verify(rig, expected, f"two workers on {client}, {3 * rounds} nodes lost")


def wait_for_progress(rig):
    before = rig.committed()
    wait_for(lambda: rig.committed() > before + 600, seconds=180)


def all_in_sync(rig):
    topics = rig.admin.list_topics(timeout=30).topics.values()
    return all(len(part.isrs) == 3 for topic in topics for part in topic.partitions.values())


if __name__ == "__main__":
    check, nodes, count = {"kills": (kills, 1, 100), "cluster": (lost_leaders, 3, 1)}[sys.argv[1]]
    with tempfile.TemporaryDirectory() as folder, Cluster(folder, nodes) as cluster:
        check(cluster, int(sys.argv[2]) if sys.argv[2:] else count)
