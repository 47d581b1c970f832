"""Topics and logins as companies set them up."""

import json
import time

import polars as pl
import pytest
from confluent_kafka import admin

from streamest_connectors.kafka import client, source
from tests.kafka.broker import LIMITED_USER, PASSWORD
from tests.kafka.rig import messages
from tests.pipeline.jobs import TRACKING, readings, streamest, wait_for

SMALL = 128 * 1024


def test_a_compacted_input_that_lost_readings(rig):
    hasty = {"segment_ms": 1, "min_cleanable_dirty_ratio": 0}
    rig.create(rig.source, cleanup_policy="compact", **hasty)
    feed = messages(readings(102, keys=1))
    rig.produce(feed[:1])
    rig.job()
    assert "1 ok" in rig.run()
    rig.produce(feed[1:-1])
    rig.produce(feed[-1:])
    wait_for(lambda: len(rig.read(rig.source)) == 2)
    told = rig.run(status=2)
    assert "is compacted" in told and "allow_compacted" in told
    rig.job(kafka={"allow_compacted": True})
    assert "2 ok" in rig.run()


def test_a_restore_may_outlast_the_groups_patience(rig, monkeypatch):
    rig.prepare("kafka-kafka", rows=40, keys=12, partitions=1)
    rig.run()
    rig.produce(messages(readings(41)[40:]))

    monkeypatch.setattr(client, "MAX_POLL_SECONDS", 5)
    connect = source.connect

    def with_slow_state(servers, options):
        connection = connect(servers, options)
        open_reader = connection.reader

        def reader(offsets):
            opened, polls = open_reader(offsets), iter(range(60))
            poll = opened.poll
            opened.poll = lambda *how: poll(*how) if next(polls, None) is None else wait()
            return opened

        connection.reader = reader
        return connection

    def wait():
        time.sleep(0.1)
        return {}

    monkeypatch.setattr("streamest.pipeline.sinks.kafka_transactions.connect", with_slow_state)
    told = rig.run()
    assert "1 ok" in told and told.count("has the partitions") == 1


def test_batches_fit_a_topic_with_a_small_limit(rig):
    rig.create(rig.target, max_message_bytes=SMALL)
    rig.create(f"{rig.group}.state", cleanup_policy="compact", max_message_bytes=SMALL)
    expected = rig.prepare("kafka-kafka", rows=4000, keys=1000, partitions=1)
    assert "Going back" not in rig.run()
    assert rig.outcome() == expected


def test_a_state_larger_than_a_message(quick_rig):
    rig, frame = quick_rig, readings(40, keys=2)
    rig.create(rig.source)
    rig.job(kalman=None, rls={"target": "y", "features": ["x"], "window": 50_000})
    for part in frame.iter_slices(20):
        rig.produce(messages(part))
        rig.run()
    assert rig.outcome() == (rig.replay(frame), [])
    assert len(streamest("state", rig.path, "--format", "jsonl").stdout.splitlines()) == 2


def test_no_record_grows_with_the_keys_in_a_repeated_hour(quick_rig):
    rig, keys = quick_rig, 25_000
    rig.create(rig.source)
    rig.job(timezone="Europe/Paris", detail="state")
    rows = readings(keys).with_columns(id=pl.format("sensor-number-{}-of-the-north-site", "t"))
    for part, clock in ((rows, "02:50"), (rows[:10], "02:10")):
        rig.produce(messages(part.with_columns(t=pl.lit(f"2025-10-26 {clock}:00"))))
        assert f"{part.height:,} rows: {part.height:,} ok" in rig.run()
    assert max(len(it.value() or b"") for it in rig.read(f"{rig.group}.state")) < SMALL


def test_an_old_topic_that_gains_an_id_resumes(quick_rig, monkeypatch):
    rig, frame = quick_rig, readings(40)
    rig.create(rig.source)
    rig.produce(messages(frame[:20]))
    rig.job()
    with monkeypatch.context() as old_broker:
        old_broker.setattr(
            "streamest_connectors.kafka.on_confluent.Topic",
            lambda partitions, _: client.Topic(partitions, "0" * 32),
        )
        rig.run()
    rig.produce(messages(frame[20:]))
    rig.run()
    assert rig.outcome() == (rig.replay(frame), [])
    state = admin.ConfigResource("topic", f"{rig.group}.state")
    config = rig.admin.describe_configs([state])[state].result()
    assert int(config["segment.bytes"].value) >= 50 * 2**20  # the least that hosted clusters allow


def test_the_documented_permissions_suffice(rig, cluster):
    expected = rig.prepare("kafka-kafka", rows=60, partitions=1)
    state = f"{rig.group}.state"
    rig.create(state, cleanup_policy="compact")
    for name in (rig.target, f"{rig.target}.rejects"):
        rig.create(name, max_message_bytes=SMALL)
    allowed = [("TOPIC", name, "WRITE") for name in (rig.target, f"{rig.target}.rejects", state)]
    allowed += [("TOPIC", rig.source, "READ"), ("TOPIC", state, "READ")]
    allowed += [("TOPIC", state, "DESCRIBE_CONFIGS"), ("GROUP", rig.group, "READ")]
    allowed += [("TRANSACTIONAL_ID", rig.group, "WRITE")]
    rules = [
        admin.AclBinding(
            kind,
            name,
            "PREFIXED" if kind == "TRANSACTIONAL_ID" else "LITERAL",
            f"User:{LIMITED_USER}",
            "*",
            operation,
            "ALLOW",
        )
        for kind, name, operation in allowed
    ]
    for created in rig.admin.create_acls(rules).values():
        created.result()
    rig.create(f"{rig.source}-later")  # once the broker knows of this, it knows of the rules
    rig.servers = f"127.0.0.1:{cluster.secure_ports[0]}"
    login = {"sasl": "PLAIN", "username": LIMITED_USER, "password": PASSWORD}
    rig.job(kafka=login | {"ca_file": cluster.certificate})
    rig.run()
    assert "No new rows" in rig.run()
    assert rig.outcome() == expected


def test_an_estimate_has_its_messages_timestamp_headers_and_type_of_time(rig):
    rig.create(rig.source, message_timestamp_after_max_ms=2**60)
    now, trace = time.time_ns() // 10**6, [("trace", b"\xff1"), ("trace", b"2")]
    sent = [(5, now - 60_000, [*trace, ("content-type", b"x")]), (5.5, now + 10**10, [("n", None)])]
    for t, stamp, headers in sent:
        row = json.dumps({"id": "a", "t": t, "x": 1, "y": 1})
        rig.produce([("a", row)], timestamp=stamp, headers=headers)
    rig.job()
    rig.run()
    first, second = rig.read(rig.target)
    assert (first.timestamp()[1], first.headers()) == (now - 60_000, trace)
    assert b'"t":5,' in first.value() and b'"t":5.5,' in second.value()
    assert now <= second.timestamp()[1] < now + 10**6  # the topic would refuse the input's own


@pytest.mark.parametrize("pairing", ["kafka-kafka", "kafka-file"])
def test_messages_without_keys_on_several_partitions(quick_rig, pairing):
    rig, frame = quick_rig, readings(300)
    rig.create(rig.source, 3)
    rig.job(pairing)
    for round, part in enumerate(frame.iter_slices(150)):
        for number in range(3):
            rig.produce(((None, it) for _, it in messages(part[number::3])), partition=number)
        if not round:
            assert "merge_partitions = true" in rig.run(status=2)
            rig.job(pairing, input={"path": rig.url(rig.source), "merge_partitions": True})
        rig.run()
    assert rig.outcome() == (rig.replay(frame), [])


def test_the_arrival_time_is_the_messages_timestamp(quick_rig):
    rig, now = quick_rig, time.time_ns() // 10**6
    rig.create(rig.source)
    for stamp, x in ((now - 2000, 1), (now, 5)):
        rig.produce([(None, json.dumps({"x": x}))], timestamp=stamp)
    rig.job(key=None, time="arrival.time", kalman=TRACKING | {"drift": 0, "measure": {"x": 1}})
    rig.run()
    assert rig.estimates()[-1]["x_rate"] == pytest.approx(2)
