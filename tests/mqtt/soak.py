"""Kills a job, and restarts its broker and its database, at random moments in a backlog.

python -m tests.mqtt.soak [ROUNDS [VERSION]]

The readings are equal bare numbers, the hardest to tell from repeats.
"""

import itertools
import random
import signal
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from tests.databases.server import Postgres
from tests.databases.stores import PostgresStore
from tests.mqtt.broker import Mosquitto
from tests.mqtt.feeds import LEVEL, subscribe
from tests.pipeline.jobs import start, wait_for, write_job

BURST = 3_000


def soak(broker, store, job, rounds):
    chance, sent = random.Random(0), Counter()
    subscribe(job)
    for trouble in itertools.islice(itertools.cycle(["", "", "broker", "database"]), rounds):
        topics = [f"sensors/{chance.randrange(5)}" for _ in range(BURST)]
        broker.publish((topic, "7") for topic in topics)
        sent.update(topics)
        before, process = store.count(), start("run", job)
        wait_for(lambda: store.count() > before)  # noqa: B023
        time.sleep(chance.uniform(0, 0.1))
        if trouble:
            server, how = (broker, None) if trouble == "broker" else (store.server, signal.SIGQUIT)
            with server.stopped(how):
                time.sleep(chance.uniform(0, 0.5))
            time.sleep(chance.uniform(0, 1))
        process.kill()
        process.communicate()
    broker.publish([("sensors/end", "7")])
    process = start("run", job)
    try:
        wait_for(lambda: "sensors/end" in counts(store))
    finally:
        process.kill()
    assert counts(store) == {**sent, "sensors/end": 1}, (counts(store), sent)
    print(f"{sent.total():,} messages each counted once, through {rounds} kills.")


def counts(store):
    return dict(store.query('SELECT "mqtt.topic", count(*) FROM tracks GROUP BY 1').rows())


def main(rounds="24", version="5"):
    with tempfile.TemporaryDirectory() as folder, Mosquitto() as broker, Postgres() as server:
        store = PostgresStore(server)
        places = {"input": f"{broker.url}/sensors/#", "output": store.url()}
        settings = {"time": "arrival.time", "key": "mqtt.topic", "mqtt": {"version": version}}
        job = write_job(Path(folder), kalman=LEVEL, **places | settings)
        soak(broker, store, job, int(rounds))


if __name__ == "__main__":
    main(*sys.argv[1:])
