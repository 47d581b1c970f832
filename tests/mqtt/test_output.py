"""Estimates as messages."""

import json

import polars as pl

from tests.databases.server import PASSWORD
from tests.databases.stores import replay, running
from tests.mqtt.feeds import LEVEL, assert_like_a_replay, feed
from tests.pipeline.jobs import (
    STEPS,
    kill_after,
    readings,
    refusal,
    streamest,
    untidy_csv,
    wait_for,
    write_job,
)


def everything(broker, topic, heard):
    """Once all that was published so far has come."""
    broker.publish([(f"{topic}/end", "end")])
    wait_for(lambda: heard and heard[-1][1] == b"end")
    heard.pop()
    return heard


def table(messages):
    return pl.DataFrame([json.loads(payload) for _, payload in messages], infer_schema_length=None)


def test_rows_and_rejects_are_those_of_a_file(broker, topic, tmp_path, version):
    job = write_job(tmp_path, output=f"{broker.url}/{topic}/{{id}}/estimate", mqtt=version)
    text = untidy_csv(300)
    with broker.listening(f"{topic}/#", f"{topic}.rejects") as heard:
        for length in (text.index("\n", 3000), text.index("\n", 3000), len(text)):
            (tmp_path / "in.csv").write_text(text[:length])  # at first without its last line end
            streamest("run", job)
        everything(broker, topic, heard)
    rows = [message for message in heard if message[0] != f"{topic}.rejects"]
    assert_like_a_replay(table(rows), tmp_path)
    assert [it[0] for it in rows] == [f"{topic}/{key}/estimate" for key in table(rows)["id"]]
    assert [json.loads(it[1]) for it in heard if it not in rows] == replay(tmp_path)[1]
    assert streamest("state", job).stdout == streamest("state", tmp_path / "replay.toml").stdout


def test_from_topics_to_topics_with_the_latest_retained(broker, topic, tmp_path):
    output = {"path": f"{broker.url}/{topic}/out/{{id}}", "retain": True}
    job = write_job(tmp_path, input=f"{broker.url}/{topic}/in/#", output=output)
    with broker.listening(f"{topic}/out/#") as heard, running(job) as tally:
        wait_for(lambda: tally.commits)
        assert "Another process" in refusal("run", job)
        broker.publish(feed(tmp_path, f"{topic}/in", 200))
        wait_for(lambda: len(heard) == 200)
    assert_like_a_replay(table(heard), tmp_path)
    with broker.listening(f"{topic}/out/+") as retained:
        wait_for(lambda: len(retained) == 7)
    assert dict(retained) == dict(heard)


def test_sigkill_after_each_step(broker, topic, tmp_path):
    readings(2000).write_csv(tmp_path / "in.csv")
    job = write_job(tmp_path, output=f"{broker.url}/{topic}")
    with broker.listening(f"{topic}/#") as heard:
        for step in STEPS:
            kill_after(step, job)
        streamest("run", job)
        assert_like_a_replay(table(everything(broker, topic, heard)), tmp_path)


def test_a_restart_of_the_broker_repeats_only_the_same_bytes(broker, topic, tmp_path):
    lines = readings(600).write_csv().splitlines(keepends=True)
    (tmp_path / "in.csv").write_text("".join(lines[:300]))
    job = write_job(
        tmp_path, input={"path": "in.csv", "follow": True}, output=f"{broker.url}/{topic}"
    )
    with broker.listening(topic) as heard, running(job) as tally:
        wait_for(lambda: heard)
        with broker.stopped():
            with (tmp_path / "in.csv").open("a") as file:
                file.writelines(lines[300:])
            wait_for(lambda: tally.in_outage)
        wait_for(lambda: len(set(heard)) == 600)
    assert_like_a_replay(table(dict.fromkeys(heard)), tmp_path)


def test_odd_rows_stop_nothing(guarded, topic, tmp_path):
    keys = ["a+#", "nul\0\x85\uffff", "/" * 500, "x" * 3000, "plain"]
    lines = [json.dumps({"id": key, "t": n, "x": 1, "y": 2}) for n, key in enumerate(keys)]
    (tmp_path / "in.jsonl").write_text("\n".join(lines) + "\n")
    job = write_job(tmp_path, input="in.jsonl", output=f"{guarded.url}/{topic}/{{id}}")
    with guarded.listening(f"{topic}/#", f"{topic}.rejects") as heard:
        streamest("run", job)
        everything(guarded, topic, heard)
    assert [it[0].removeprefix(topic)[:24] for it in heard] == [
        "/a%2B%23",
        "/nul%00%C2%85%EF%BF%BF",
        "/" * 24,
        ".rejects",
        "/plain",
    ]
    assert b'"t":4,' in heard[-1][1]


def test_a_refused_message_waits_in_the_outbox(guarded, topic, tmp_path):
    readings(20).write_csv(tmp_path / "in.csv")
    login = {"username": "job", "password": PASSWORD, "tls": False}
    output = {"path": f"mqtt://127.0.0.1:{guarded.ports['login']}/{topic}", "checkpoint": "state"}
    assert "Not authorized" in refusal("run", write_job(tmp_path, output=output, mqtt=login))
    with guarded.listening(f"{topic}/#") as heard:
        streamest("run", write_job(tmp_path, output=output | {"path": f"{guarded.url}/{topic}"}))
        assert_like_a_replay(table(everything(guarded, topic, heard)), tmp_path)


def test_a_topic_names_only_columns(broker, tmp_path):
    readings(20).write_csv(tmp_path / "in.csv")
    job = write_job(tmp_path, output=f"{broker.url}/out/{{ID}}")
    assert "Did you mean 'id'?" in refusal("run", job)


def test_simulate_feeds_a_job(broker, topic, sqlite, tmp_path):
    settings = {"time": "arrival.time", "key": "mqtt.topic.1"}
    job = write_job(tmp_path, input=f"{broker.url}/{topic}/#", output=sqlite.url(), **settings)
    with running(job) as tally:
        wait_for(lambda: tally.commits)
        streamest("simulate", job, "--rows", 50, "--keys", 5)
        wait_for(lambda: sqlite.count() == 50)
    assert sqlite.rows(order="1")["mqtt.topic.1"].n_unique() == 5


def test_ticks_and_events_while_a_feed_is_silent(broker, topic, tmp_path):
    settings = {"time": "arrival.time", "key": "mqtt.topic.2", "kalman": LEVEL}
    settings |= {"every": "200ms", "silent_after": "500ms"}
    places = {"input": "in/+", "output": "out/{mqtt.topic.2}", "events": "events/{event}"}
    places = {key: f"{broker.url}/{topic}/{rest}" for key, rest in places.items()}
    broker.publish([(f"{topic}/in/hall", "5")], retain=True)
    job = write_job(tmp_path, **places | settings)
    with broker.listening(f"{topic}/out/#", f"{topic}/events/#") as heard, running(job):
        wait_for(lambda: len(heard) >= 4)
    assert [it[0] for it in heard] == [f"{topic}/out/hall"] * 3 + [f"{topic}/events/silent"]
    assert table(heard[:3])["status"].to_list() == ["ok", "tick", "tick"]
