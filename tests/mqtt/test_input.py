"""What a job makes of a broker's messages."""

import io
import json
import logging
from datetime import UTC, datetime

import fastavro
import pytest

from streamest.errors import UserError
from streamest.pipeline.job.job import load_job
from tests.databases.server import PASSWORD, free_port
from tests.databases.stores import running
from tests.mqtt.feeds import LEVEL, assert_like_a_replay, feed, run_until, subscribe
from tests.pipeline.jobs import streamest, wait_for, write_job

BARE = {"time": "arrival.time", "key": "mqtt.topic", "kalman": LEVEL}


@pytest.mark.parametrize("qos", [0, 1, 2])
def test_messages_give_the_estimates_of_a_file(broker, topic, sqlite, tmp_path, version, qos):
    job = write_job(tmp_path, input=f"{broker.url}/{topic}/+", output=sqlite.url(), mqtt=version)
    with running(job) as tally:
        wait_for(lambda: tally.commits)
        broker.publish([(f"{topic}/a/b", "{}"), *feed(tmp_path, topic, 200)], qos)
        wait_for(lambda: sqlite.count() == 200)
    assert_like_a_replay(sqlite.rows(), tmp_path)
    assert not sqlite.count("tracks_rejects")


def test_bare_numbers_by_topic_and_arrival(broker, topic, postgres, tmp_path):
    settings = BARE | {"key": "mqtt.topic.1", "keep": ["mqtt.topic", "mqtt.topic.-1", "value"]}
    input = {"path": f"{broker.url}/{topic}/#", "missing": ["unavailable"]}
    job = write_job(tmp_path, input=input, output=postgres.url(), **settings)
    good = {"21.375": 21.375, " +7\r\n": 7, "-.5e1": -5, "007\0": 7, '{"value": 3}': 3}
    good |= {"nan": None, "unavailable": None, "1e999": None}
    bad = [
        "21,5",
        "ON",
        "",
        '{"value": 1',
        b"\xff\xfe",
        "[1]",
        '{"value":1,"a":"%s"}' % ("a" * 2**18),
    ]
    subscribe(job)
    before = datetime.now(UTC)
    broker.publish((f"{topic}/hall/°C", payload) for payload in [*bad, *good])
    broker.publish([(topic, "1")])
    run_until(job, lambda: postgres.count("tracks_rejects") == len(bad) + 1)
    rows = postgres.rows(order="ctid")
    assert rows["value_raw"].to_list() == list(good.values())
    assert set(rows["mqtt.topic.1", "mqtt.topic", "mqtt.topic.-1"].rows()) == {
        ("hall", f"{topic}/hall/°C", "°C")
    }
    assert all(before <= it <= datetime.now(UTC) for it in rows["arrival.time"])
    rejects = postgres.rows("tracks_rejects", "ctid")
    assert json.loads(rejects["place"][1]) == {"topic": f"{topic}/hall/°C", "message": 2}
    assert "over the limit" in rejects["reason"][-2]


@pytest.mark.parametrize("retained", [True, False])
def test_a_retained_message_counts_once(broker, topic, sqlite, tmp_path, version, retained):
    broker.publish([(f"{topic}/a", "1")], retain=True)
    input = {"path": f"{broker.url}/{topic}/#", "retained": retained}
    job = write_job(tmp_path, input=input, output=sqlite.url(), mqtt=version, keep="value", **BARE)
    subscribe(job)
    for value in (2, 3):
        with running(job) as tally:
            wait_for(lambda: tally.alive_at)
            broker.publish([(f"{topic}/a", value)], retain=True)
            wait_for(lambda: sqlite.count() >= retained + value - 1)  # noqa: B023
    assert sqlite.rows(order="rowid")["value_raw"].to_list() == [1, 2, 3][not retained :]


def test_check_and_other_jobs_take_nothing_from_a_job(broker, topic, sqlite, tmp_path):
    input = {"path": f"{broker.url}/{topic}/#", "listen": "500ms"}
    jobs = {
        name: write_job(tmp_path, f"{name}.toml", input=input, output=sqlite.url(name), **BARE)
        for name in ("one", "two")
    }
    for job in jobs.values():
        subscribe(job)
    broker.publish([(f"{topic}/a", number) for number in range(30)], retain=True)
    assert "The job is sound" in streamest("check", jobs["one"]).output
    streamest("run", jobs["one"], "--until-end", "--output", "-")
    streamest("run", jobs["one"], "--until-end")
    for name, job in jobs.items():
        run_until(job, lambda: sqlite.count(name) >= 30)  # noqa: B023
        assert sqlite.count(name) == 30


def test_a_job_that_moves_keeps_its_session(broker, topic, tmp_path):
    (first := tmp_path / "first").mkdir()
    subscribe(write_job(first, input=f"{broker.url}/{topic}", **BARE))
    moved = first.rename(tmp_path / "moved")
    broker.publish([(topic, "5")])
    run_until(moved / "job.toml", lambda: ",5.0,1.0" in (moved / "out.csv").read_text())


def test_a_lost_session_is_reported(broker, topic, tmp_path, caplog):
    settings = BARE | {"input": f"{broker.url}/{topic}", "mqtt": {"client_id": topic}}
    subscribe(write_job(tmp_path, **settings))
    job = write_job(tmp_path, **settings | {"mqtt": {"client_id": f"{topic} again"}})
    with caplog.at_level(logging.WARNING):
        run_until(job, lambda: "no session for this job" in caplog.text)


def test_logins_and_certificates(guarded, topic, tmp_path, version):
    guarded.publish([(topic, "5")], retain=True)
    login = {"username": "job", "password": PASSWORD}
    trust = {"ca_file": guarded.folder / "cert.pem"}
    own = trust | {
        "cert_file": guarded.folder / "cert.pem",
        "key_file": guarded.folder / "locked.pem",
    }
    for port, options, status, words in [
        ("login", login | {"tls": False}, 0, "1 row"),
        ("tls", login | trust, 0, "1 row"),
        ("certificate", own | {"key_password": PASSWORD}, 0, "1 row"),
        ("login", login | {"timeout": 1}, 1, "set tls = false"),
        ("login", {}, 2, "Check the login"),
        ("tls", login, 2, "not trusted"),
        ("tls", login | trust | {"password": f"not {PASSWORD}"}, 2, "Check the login"),
        ("tls", {}, 1, "tls = true"),
        ("certificate", trust, 1, "certificate"),
        ("certificate", own, 2, "key_password"),
    ]:
        url = f"mqtt://127.0.0.1:{guarded.ports[port]}/{topic}"
        job = write_job(tmp_path, input=url, mqtt=options | version, **BARE)
        said = streamest("check", job, "--rows", 1, status=status).output
        assert words in said and PASSWORD not in said


def test_a_broker_that_is_not_there(sqlite, tmp_path):
    job = write_job(tmp_path, input=f"mqtt://127.0.0.1:{free_port()}/a", output=sqlite.url())
    assert "cannot be reached" in streamest("run", job, status=1).stderr
    assert not sqlite.tables()


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"input": f"mqtt://job:{PASSWORD}@127.0.0.1/a"}, "A login goes under [mqtt]"),
        ({"input": "mqtt://127.0.0.1"}, "looks like"),
        ({"input": "mqtt://127.0.0.1:99999/a"}, "looks like"),
        ({"input": "mqtt://127.0.0.1/a/#/b"}, "whole level"),
        ({"input": "mqtt://127.0.0.1/a+"}, "whole level"),
        ({"input": "mqtt://127.0.0.1/$share/g/a"}, "shared subscription"),
        ({"input": "mqtts://127.0.0.1/a", "mqtt": {"tls": False}}, "Drop one"),
        ({"input": {"path": "mqtt://127.0.0.1/a", "listen": "soon"}}, "input.listen"),
        ({"mqtt": {"password": PASSWORD}}, "mqtt.username"),
        ({"mqtt": {"ca_file": "absent.pem"}}, "not a file"),
        ({"mqtt": {"session_expiry": 0}}, "at least a second"),
        ({"output": "mqtt://127.0.0.1/a/#"}, "no + or #"),
        ({"output": "mqtt://127.0.0.1/{id}"}, "starts with a name"),
        ({"input": "mqtt://127.0.0.1/a/#", "output": "mqtt://127.0.0.1:1883/a/{id}"}, "its own"),
        ({"input": "mqtt://127.0.0.1/+", "output": "mqtt://127.0.0.1/a/{id}"}, "a.rejects"),
        ({"output": "mqtt://127.0.0.1/a", "events": "events.jsonl"}, "same broker"),
    ],
)
def test_refusals(tmp_path, settings, words):
    with pytest.raises(UserError) as refused:
        load_job(write_job(tmp_path, **settings))
    assert words in str(refused.value) and PASSWORD not in str(refused.value)


def test_lists_of_rows(broker, topic, sqlite, tmp_path):
    rows = [json.loads(payload) for _, payload in feed(tmp_path, topic, 90)]
    input = {"path": f"{broker.url}/{topic}", "rows": "fixes"}
    subscribe(job := write_job(tmp_path, input=input, output=sqlite.url()))
    lists = [json.dumps({"fixes": rows[first : first + 9]}) for first in range(0, 90, 9)]
    broker.publish((topic, payload) for payload in ["5", *lists])
    run_until(job, lambda: sqlite.count() == 90)
    assert_like_a_replay(sqlite.rows(), tmp_path)
    assert sqlite.count("tracks_rejects") == 1


def test_avro(broker, topic, sqlite, tmp_path):
    types = {"id": "string", "t": "double", "x": "double", "y": "double"}
    fields = [{"name": name, "type": kind} for name, kind in types.items()]
    schema = {"type": "record", "name": "Fix", "fields": fields}
    (tmp_path / "fix.avsc").write_text(json.dumps(schema))
    payloads = []
    for _, text in feed(tmp_path, topic, 90):
        fastavro.schemaless_writer(buffer := io.BytesIO(), schema, json.loads(text))
        payloads.append(buffer.getvalue())
    input = {"path": f"{broker.url}/{topic}", "schema": "fix.avsc"}
    subscribe(job := write_job(tmp_path, input=input, output=sqlite.url()))
    broker.publish((topic, payload) for payload in ["5", payloads[0][:-3], *payloads])
    run_until(job, lambda: sqlite.count() == 90)
    assert_like_a_replay(sqlite.rows(), tmp_path)
    assert sqlite.count("tracks_rejects") == 2


def test_decimal_commas(broker, topic, tmp_path):
    broker.publish([(topic, "21,5")], retain=True)
    input = {"path": f"{broker.url}/{topic}", "decimal": ","}
    job = write_job(tmp_path, input=input, **BARE)
    run_until(job, lambda: (out := tmp_path / "out.csv").exists() and ",21.5," in out.read_text())


def test_keep_state_keeps_the_session(broker, topic, sqlite, tmp_path):
    settings = BARE | {"input": f"{broker.url}/{topic}", "output": sqlite.url()}
    broker.publish([(topic, "1")], retain=True)
    run_until(write_job(tmp_path, **settings), sqlite.count)
    broker.publish([(topic, "3")])
    job = write_job(tmp_path, **settings | {"kalman": LEVEL | {"drift": 0.0}})
    streamest("run", job, "--keep-state", "--until-end")
    assert sqlite.rows(order="rowid")["value"].to_list() == [1, 2]
