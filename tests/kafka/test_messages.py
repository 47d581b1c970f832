import json
import time

import polars as pl
import pytest
from confluent_kafka import Producer
from hypothesis import given
from hypothesis import strategies as st

from streamest import estimate
from streamest.pipeline.job.job import load_job
from streamest.pipeline.run.stored import current_estimates
from streamest_connectors.kafka.feed import merge_order
from tests.kafka.rig import by_key, messages
from tests.pipeline.jobs import finish, readings, refusal, streamest, wait_for

MEAN = {"motion": "level", "drift": 0, "measure": {"x": 2}}


def estimates(rig):
    return [json.loads(message.value()) for message in rig.read(rig.target)]


def test_simulate_then_run_gives_the_numbers_of_a_frame(rig):
    job = rig.job()
    streamest("simulate", job, "--rows", 600, "--partitions", 3)
    assert "600 rows: 600 ok\n10 keys" in rig.run()
    given, written = rig.read(rig.source), rig.read(rig.target)
    frame = pl.DataFrame([json.loads(message.value()) for message in given])
    expected = estimate(frame, job).write_ndjson().encode().splitlines()
    assert rig.outcome() == (by_key(expected), [])
    assert {(m.key(), m.partition()) for m in written} == {(m.key(), m.partition()) for m in given}
    state = pl.read_ndjson(streamest("state", job, "--format", "jsonl").stdout_bytes)
    last = pl.DataFrame(map(json.loads, expected)).group_by("id").last().sort("id")
    assert state.height == 10 and state.equals(last[state.columns])
    assert "No new rows" in rig.run()


def test_a_files_keys_are_partitioned_as_java_would(rig):
    rig.prepare("file-kafka", rows=200)
    rig.create(rig.target, 5)
    rig.create(rig.source, 5)
    rig.run()
    rig.produce(messages(readings(200, keys=20)))
    places = [
        {(m.key(), m.partition()) for m in rig.read(name)} for name in (rig.target, rig.source)
    ]
    assert places[0] == places[1]


def test_bad_messages_are_rejected_and_the_job_goes_on(rig):
    bad = {
        b'{"id": "a", "t": 1, "x"': "not valid JSON",
        b"": "empty",
        None: "empty",
        b"null": "not a JSON object",
        b'{"id": "a", "t": 1, "x": 1}{"id": "a"}': "not valid JSON",
        b'{"id": "a", "t": 1, "x": "warm"}': "'x'",
        b'{"id": "a", "t": 1, "x": [1]}': "'x'",
        b'{"id": "a", "t": 1, "x": 1, "photo": "%s"}' % (b"\xc3\xa9" * 400_000): "over the limit",
        b"\xff\xfe": "not valid JSON",
    }
    good = [b'{"id": "a", "t": %d, "x": %d}' % (t, 2 * t) for t in range(2)]
    rig.create(rig.source)
    rig.produce(("a", value) for value in [good[0], *bad, good[1]])
    rig.job(kalman=MEAN)
    assert "2 ok, 9 rejected" in rig.run()
    assert [row["x"] for row in estimates(rig)] == pytest.approx([0, 1])
    rejects = [json.loads(message.value()) for message in rig.read(f"{rig.target}.rejects")]
    for offset, (reject, reason) in enumerate(zip(rejects, bad.values(), strict=True), 1):
        assert (reject["topic"], reject["partition"], reject["offset"]) == (rig.source, 0, offset)
        assert reason in reject["reason"]


def test_nested_fields_and_the_messages_own_key_and_timestamp(rig):
    rig.create(rig.source, 2)
    now = time.time_ns() // 10**6
    for stamp, depth in ((now - 2000, 1), (now, 5)):
        rig.produce([("tank", json.dumps({"probe": {"depth": depth}}))], timestamp=stamp)
    model = {"motion": "constant_velocity", "drift": 0, "measure": {"probe.depth": 1}}
    rig.job(key="kafka.key", time="kafka.timestamp", kalman=model)
    rig.run()
    last = estimates(rig)[-1]
    assert (last["kafka.key"], last["probe.depth_rate"]) == ("tank", pytest.approx(2))


def test_aborted_input_is_not_read(rig):
    rig.create(rig.source)
    producer = Producer(rig.config | {"transactional.id": rig.source})
    producer.init_transactions(30)
    for t, end in enumerate([producer.commit_transaction, producer.abort_transaction] * 2):
        producer.begin_transaction()
        producer.produce(rig.source, json.dumps({"id": "a", "t": t, "x": t}))
        producer.flush()
        end()
    wait_for(lambda: len(rig.read(rig.source)) == 2)
    rig.job(kalman=MEAN)
    rig.run()
    assert [row["x"] for row in estimates(rig)] == pytest.approx([0, 1])


@pytest.mark.parametrize("live", [False, True])
def test_topics_merge_by_time_even_when_catching_up(rig, live):
    frame, other = readings(4000), f"{rig.source}-b"
    for topic, rows in ((rig.source, pl.col("t") % 8 > 0), (other, pl.col("t") % 8 == 0)):
        rig.create(topic, 2)
        rig.produce(messages(frame.filter(rows)), topic)
    job = rig.job(input=rig.url(rig.source, other))
    finish(rig.start(faults={"after": "flush", "commit": 5, "signal": "SIGKILL"}), status=-9)
    if live:
        process = rig.start(faults={})
        wait_for(lambda: rig.count() == 4000)
        process.terminate()
        finish(process)
    else:
        rig.run()
    expected = estimate(frame, job).write_ndjson().encode().splitlines()
    assert rig.outcome() == (by_key(expected), [])


@given(st.lists(st.lists(st.integers(0, 9), max_size=8), min_size=2, max_size=3), st.randoms())
def test_the_merge_does_not_depend_on_how_messages_arrive(topics, random):
    whole = merge_order(topics, [False] * len(topics))
    order, used, fetched = [], [0] * len(topics), [0] * len(topics)
    for round in range(9):
        fetched = [n + random.randint(0, 3) if round < 8 else 99 for n in fetched]
        waiting = [times[a:b] for times, a, b in zip(topics, used, fetched, strict=True)]
        order += merge_order(waiting, [n < len(it) for n, it in zip(fetched, topics, strict=True)])
        used = [order.count(topic) for topic in range(len(topics))]
    assert order == whole


def test_expired_keys_leave_the_state_topic(rig):
    rig.create(rig.source)
    job = rig.job(expire=10)
    for era in range(2):
        frame = readings(6000, keys=3).with_columns(
            pl.col("id") + f"-{era}", pl.col("t") + 6000 * era
        )
        rig.produce(messages(frame.with_columns(pl.col("t") / 100)))
        rig.run()
    assert current_estimates(load_job(job))["id"].to_list() == ["s0-1", "s1-1", "s2-1"]


def test_a_garbled_line_longer_than_a_message_is_one_reject(rig):
    (rig.folder / "in.csv").write_text(readings(20).write_csv() + "\x01" * 500_000 + "\n")
    rig.job("file-kafka")
    assert "20 ok, 1 rejected" in rig.run()
    assert json.loads(rig.outcome()[1][0])["line"] == 22


def test_every_compression_is_read_and_a_mistyped_reading_is_named(rig):
    rig.job(kalman=MEAN | {"measure": {"x": 2, "yy": 2}})
    rig.create(rig.source, 1)
    feed = list(messages(readings(200)))
    for turn, codec in enumerate(["gzip", "snappy", "lz4", "zstd"]):
        rig.produce(feed[50 * turn : 50 * turn + 50], codec=codec)
    told = rig.run()
    assert "200 rows: 200 ok" in told
    assert "'yy' holds no number in the first 200 rows" in told


def test_a_short_topic_of_nothing_but_rejects_commits_nothing(rig):
    job = rig.job(time="tme")
    rig.create(rig.source, 1)
    rig.produce(messages(readings(60)))
    assert "gave no estimate: 60 rejected" in refusal("run", job, "--until-end")
    rig.job()
    assert "60 rows: 60 ok" in rig.run()
