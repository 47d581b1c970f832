"""Where a job on topics starts, where its loaded states go, and its ticks and events."""

import json
import time
from datetime import UTC, datetime

import polars as pl
import pytest

from streamest.errors import UserError
from streamest_connectors.kafka.partitioners import place_keys
from tests.kafka.rig import by_key, messages
from tests.pipeline.jobs import (
    TRACKING,
    finish,
    kill_after,
    readings,
    refusal,
    streamest,
    write_job,
)

RETUNED = TRACKING | {"drift": 1.6}


def times(rig):
    return sorted(row["t"] for row in rig.estimates())


def test_start_at_the_latest_misses_nothing_from_then_on(quick_rig):
    rig, feed = quick_rig, messages(readings(40))
    rig.create(rig.source, 2)
    rig.produce(feed[:20])
    job = rig.job(input={"path": rig.url(rig.source), "start": "latest"})
    assert "Tried 20 rows" in streamest("check", job).stdout
    rig.run()
    rig.produce(feed[20:])
    rig.run()
    assert times(rig) == list(range(20, 40))


def test_start_at_a_timestamp_is_only_for_a_new_job(rig):
    feed, now = messages(readings(30)), time.time_ns() // 10**6
    rig.create(rig.source, 2)
    rig.produce(feed[:10], timestamp=now - 9000, partition=0)
    rig.produce(feed[10:20], timestamp=now, partition=0)
    start = datetime.fromtimestamp(now / 1000 - 1, UTC).isoformat()
    rig.job(input={"path": rig.url(rig.source), "start": start})
    rig.run()
    rig.produce(feed[20:], timestamp=now - 9000, partition=0)
    rig.job()
    rig.run()
    assert times(rig) == list(range(10, 30))


def backfill(rig, frame):
    frame.write_csv(rig.folder / "in.csv")
    job = write_job(rig.folder, "backfill.toml", output="out.jsonl")
    streamest("run", job)
    streamest("state", job, "--export", rig.folder / "states")
    return by_key((rig.folder / "out.jsonl").read_bytes().splitlines())


@pytest.mark.parametrize("has_messages", [True, False])
def test_a_backfill_loaded_on_four_partitions_gives_one_unbroken_run(quick_rig, has_messages):
    rig, frame = quick_rig, readings(600, keys=20)
    earlier = backfill(rig, frame[:300])
    rig.create(rig.source, 4)
    if has_messages:  # under coarser message keys, which no hash of the job's key would find
        rig.produce((f"site {key[-1]}", value) for key, value in messages(frame[300:]))
    rig.job()
    rig.run("--load", rig.folder / "states")
    if not has_messages:
        rig.produce(messages(frame[300:]))
        rig.run()
    later = rig.outcome()[0]
    assert {key: earlier[key] + later[key] for key in earlier} == rig.replay(frame)


def test_keys_without_messages_follow_the_producers_hash():
    by_crc32 = dict(zip("abcdefgh", place_keys(list("abcdefgh"), {}, 4, "crc32"), strict=True))
    assert place_keys(["z"], by_crc32, 4, None) == place_keys(["z"], {}, 4, "crc32") == [3]
    with pytest.raises(UserError, match="no message of the key 'z'"):
        place_keys(["z"], dict.fromkeys("abcdefgh", 0), 4, None)


@pytest.mark.parametrize("step", ["write_position", "publish"])
def test_a_kill_leaves_loaded_or_carried_states_whole(quick_rig, step):
    rig, is_done = quick_rig, step == "publish"
    backfill(rig, readings(300, keys=20))
    rig.create(rig.source, 4)
    faults = {"after": step, "commit": 1, "signal": "SIGKILL"}

    def keys(job):
        rig.await_transactions()
        return len(streamest("state", job, "--format", "jsonl").stdout.splitlines())

    job = rig.job()
    finish(rig.start("--load", rig.folder / "states", faults=faults), status=-9)
    if not is_done:
        assert "No state is stored" in refusal("state", job)
        rig.run("--load", rig.folder / "states")
    assert keys(job) == 20
    rig.job(kalman=RETUNED)
    finish(rig.start("--keep-state", faults=faults), status=-9)
    assert keys(rig.job(kalman=RETUNED if is_done else TRACKING)) == 20
    assert "model changed" in refusal("state", rig.job(kalman=TRACKING if is_done else RETUNED))


def test_ticks_and_events_are_committed_with_the_rows(quick_rig):
    rig, alerts = quick_rig, f"{quick_rig.target}-alerts"
    frame = readings(900, keys=3).filter((pl.col("id") != "s1") | ~pl.col("t").is_between(50, 600))
    settings = {"every": 20, "silent_after": 100}
    frame.write_csv(rig.folder / "in.csv")
    files = {"output": "out.jsonl", "events": "events.jsonl"}
    streamest("run", write_job(rig.folder, "files.toml", **files | settings))
    rows, events = ((rig.folder / name).read_bytes().splitlines() for name in files.values())
    rig.create(rig.source)
    rig.produce(messages(frame))
    kill_after("write_position", rig.job(events=rig.url(alerts), **settings), commit=12)
    rig.run()
    rig.await_transactions(alerts)
    assert rig.estimates() == list(map(json.loads, rows))
    assert any(b'"tick"' in row for row in rows)
    assert [json.loads(it.value()) for it in rig.read(alerts)] == list(map(json.loads, events))
    assert "silent" in [json.loads(event)["event"] for event in events]
    for message in rig.read(alerts) + rig.read(rig.target):
        assert message.key().decode() == json.loads(message.value())["id"]


def test_ticks_before_an_unfinished_line_are_sent_once(quick_rig):
    rig, text = quick_rig, "id,t,x,y\na,0,1,1\nb,1,1,1\nb,35,2,2\nb,36,2,2\n"
    rig.job("file-kafka", every=10)
    for cut in (text.index("\nb,36"),) * 2 + (len(text),):
        (rig.folder / "in.csv").write_text(text[:cut])
        assert "has grown" not in rig.run()
    expected = rig.replay(pl.read_csv(text.encode()))
    for key, rows in rig.outcome()[0].items():
        assert list(map(json.loads, rows)) == list(map(json.loads, expected.pop(key)))
    assert not expected and "tick" in [row["status"] for row in rig.estimates()]


@pytest.mark.parametrize(
    ("place", "problem"),
    [
        ("events.jsonl", "same Kafka broker"),
        ("kafka://127.0.0.1:2/alerts", "same Kafka broker"),
        ("kafka://127.0.0.1:1/in", "already uses"),
    ],
)
def test_events_that_no_transaction_covers_are_refused(tmp_path, place, problem):
    topics = {"input": "kafka://127.0.0.1:1/in", "output": "kafka://127.0.0.1:1/out"}
    assert problem in refusal("check", write_job(tmp_path, events=place, **topics))
