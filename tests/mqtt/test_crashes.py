"""An MQTT input loses and repeats nothing, through kills and outages."""

import contextlib
import signal

import polars as pl
import pytest

from streamest.pipeline.sinks.database.sink import DatabaseSink
from streamest_connectors.base import Outage
from streamest_connectors.codecs.json import JsonCodec
from streamest_connectors.mqtt.link import Link
from streamest_connectors.mqtt.options import MqttOptions, parse_address
from streamest_connectors.mqtt.subscriber import Subscriber
from tests.databases.stores import running
from tests.mqtt.feeds import LEVEL, assert_like_a_replay, feed, run_until, subscribe
from tests.pipeline.jobs import STEPS, finish, start, wait_for, write_job


def test_sigkill_after_each_step(broker, topic, postgres, tmp_path):
    """After `publish` the messages are committed and not acknowledged, so they all come again."""
    job = write_job(tmp_path, input=f"{broker.url}/{topic}/#", output=postgres.url())
    subscribe(job)
    broker.publish(feed(tmp_path, topic, 1500))
    for step in reversed(STEPS):
        faults = {"after": step, "commit": 2, "signal": "SIGKILL"}
        finish(start("run", job, faults=faults), status=-signal.SIGKILL)
    assert 0 < postgres.count() < 1500
    run_until(job, lambda: postgres.count() >= 1500)
    assert_like_a_replay(postgres.rows(), tmp_path)


@pytest.mark.parametrize("restarts", [False, True])
def test_equal_numbers_are_told_from_repeats(
    broker, topic, tmp_path, monkeypatch, version, restarts
):
    settings = {"time": None, "key": None, "kalman": LEVEL, "mqtt": version, "keep": "value"}
    job = write_job(tmp_path, input=f"{broker.url}/{topic}", **settings)
    subscribe(job)
    broker.publish([(topic, "7")] * 15)

    def values():
        return pl.read_csv(tmp_path / "out.csv")["value_raw"].to_list()

    with monkeypatch.context() as patch:
        patch.setattr(Subscriber, "acknowledge", lambda link, _: setattr(link, "confirmed", -1))
        patch.setattr(Subscriber, "close", Link.close)
        with running(job) as tally:
            wait_for(lambda: tally.rows == 15)
    if restarts:
        broker.stop()
        broker.start()
    broker.publish([(topic, "7")] * 15 + [(topic, "8")])
    run_until(job, lambda: b"\n8" in (tmp_path / "out.csv").read_bytes())
    assert values() == [7] * 30 + [8]


def test_a_restart_of_the_broker(broker, topic, sqlite, tmp_path, version):
    job = write_job(tmp_path, input=f"{broker.url}/{topic}/#", output=sqlite.url(), mqtt=version)
    messages = feed(tmp_path, topic, 900)
    subscribe(job)
    broker.publish(messages[:600])
    with running(job) as tally:
        wait_for(lambda: tally.rows)
        with broker.stopped():
            wait_for(lambda: tally.in_outage)
        broker.publish(messages[600:])
        wait_for(lambda: sqlite.count() >= 900)
    assert_like_a_replay(sqlite.rows(), tmp_path)


@pytest.mark.parametrize("qos", [0, 1])
def test_a_restart_of_the_database(broker, topic, postgres, tmp_path, qos):
    job = write_job(tmp_path, input=f"{broker.url}/{topic}/#", output=postgres.url())
    messages = feed(tmp_path, topic, 300)
    with running(job) as tally:
        wait_for(lambda: tally.commits)
        broker.publish(messages[:100], qos)
        with postgres.server.stopped(signal.SIGQUIT):
            broker.publish(messages[100:], qos)
            wait_for(lambda: tally.in_outage)
        wait_for(lambda: postgres.count() >= 300)
    assert_like_a_replay(postgres.rows(), tmp_path)


def test_a_commit_whose_answer_is_lost(broker, topic, sqlite, tmp_path, monkeypatch):
    job = write_job(
        tmp_path, input=f"{broker.url}/{topic}/#", output=sqlite.url(), mqtt={"version": "3.1.1"}
    )
    subscribe(job)
    broker.publish(feed(tmp_path, topic, 100))
    real = DatabaseSink.publish

    def unanswered(sink):
        real(sink)
        raise Outage("A test cut the connection")

    monkeypatch.setattr(DatabaseSink, "publish", unanswered)
    assert run_until(job, lambda: sqlite.count() >= 100).rollbacks
    assert_like_a_replay(sqlite.rows(), tmp_path)


def test_a_flood_waits_at_the_broker_while_the_job_is_busy(broker, topic, monkeypatch):
    monkeypatch.setattr("streamest_connectors.mqtt.subscriber._MOST_BYTES_WAITING", 20_000)
    options = MqttOptions()
    link = Subscriber(parse_address(f"{broker.url}/{topic}", options), options, None, False)
    with contextlib.closing(link):
        link.open()
        wait_for(lambda: link.take(1) or link.is_subscribed)
        broker.publish([(topic, "x" * 1000)] * 100)
        sizes = []
        wait_for(lambda: sizes.append(len(link.take(1000))) or sum(sizes) == 100)
    assert max(sizes) <= 20


def test_an_outage_of_the_codec_loses_nothing(broker, topic, sqlite, tmp_path, monkeypatch):
    def unreachable(*_, **__):
        raise Outage("The schema registry is down")

    job = write_job(tmp_path, input=f"{broker.url}/{topic}/#", output=sqlite.url())
    with running(job) as tally:
        wait_for(lambda: tally.commits)
        with monkeypatch.context() as patch:
            patch.setattr(JsonCodec, "decode", unreachable)
            broker.publish(feed(tmp_path, topic, 100), qos=0)
            wait_for(lambda: tally.in_outage)
        wait_for(lambda: sqlite.count() >= 100)
    assert_like_a_replay(sqlite.rows(), tmp_path)
