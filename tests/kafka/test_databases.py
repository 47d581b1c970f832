"""From a topic to a table, exactly once."""

import json
import signal

import pytest

from tests.databases.stores import postgres, postgres_server, running, sqlite  # noqa: F401
from tests.kafka.rig import Rig, messages
from tests.pipeline.jobs import STEPS, kill_after, readings, wait_for


@pytest.fixture
def rig(cluster, tmp_path):
    with Rig(cluster.servers, tmp_path, "confluent") as rig:
        yield rig


def in_order(lines_by_key):
    rows = [json.loads(line) for lines in lines_by_key.values() for line in lines]
    return sorted(rows, key=lambda row: row["t"])


@pytest.mark.parametrize("kind", ["sqlite", "postgres"])
def test_sigkill_after_each_step(rig, kind, request):
    store = request.getfixturevalue(kind)
    rows, rejects = rig.prepare("kafka-file", 4000)
    job = rig.job("kafka-file", output=store.url())
    for step in STEPS if kind == "postgres" else STEPS[-2:]:
        kill_after(step, job)
    assert 0 < store.count() < 3920
    rig.run()
    assert store.rows().to_dicts() == in_order(rows)
    assert store.count("tracks_rejects") == len(rejects) == 80


def test_a_restart_of_the_database(rig, postgres):  # noqa: F811
    feed = messages(readings(1000, 20))
    rig.create(rig.source, 3)
    rig.produce(feed[:500])
    with running(rig.job("kafka-file", output=postgres.url())) as tally:
        wait_for(postgres.count)
        with postgres.server.stopped(signal.SIGQUIT):
            rig.produce(feed[500:])
            wait_for(lambda: tally.in_outage)
        wait_for(lambda: postgres.count() >= 1000)
    assert postgres.rows().to_dicts() == in_order(rig.undisturbed("kafka-file")[0])
