"""One odd message costs only itself."""

import json

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamest_connectors.base import Resume
from streamest_connectors.codecs.json import JsonCodec
from streamest_connectors.kafka.guard import KeyGuard
from streamest_connectors.kafka.keys import MessageKeys, key_text
from tests.kafka.rig import messages
from tests.pipeline.jobs import readings

MEAN = {"motion": "level", "drift": 0, "measure": {"x": 2}}
YEAR_2099 = 4_070_908_800.0


def without(outcome, key):
    return {name: rows for name, rows in outcome.items() if name != key}


@pytest.mark.parametrize("oddity", ["one", "first", "burst", "ahead", "behind"])
def test_no_one_key_or_burst_holds_a_topic_back(quick_rig, oddity):
    rig, other, frame = quick_rig, f"{quick_rig.source}-b", readings(4000)
    first, second = (frame.filter(pl.col("t") % 2 == it) for it in (0, 1))
    odd = first.with_columns(id=pl.lit("odd"), place=pl.col("t") - 0.5)
    odd = {
        "one": odd[300].with_columns(t=YEAR_2099),
        "first": odd[0].with_columns(t=YEAR_2099),
        "burst": odd[:500].with_columns(t=pl.col("t") + YEAR_2099, place=600.5),
        "ahead": odd[::10].with_columns(pl.col("t") + 7200),
        "behind": odd[::10].with_columns(pl.col("t") - 7200),
    }[oddity]
    first = pl.concat([first.with_columns(place="t"), odd]).sort("place", maintain_order=True)
    for topic, rows in ((rig.source, first), (other, second)):
        rig.create(topic)
        rig.produce(messages(rows), topic)
    rig.job(input=rig.url(rig.source, other))
    rig.run()
    assert without(rig.outcome()[0], "odd") == rig.replay(frame)


def run_in_pieces(rig, *pieces, **settings):
    """The job stops and resumes after each piece. Gives its estimates, in order."""
    rig.create(rig.source)
    rig.job(**settings)
    for piece in pieces:
        rig.produce(messages(piece))
        rig.run()
    return rig.estimates()


@pytest.mark.parametrize("oddity", ["wrong stamp", "sent again"])
def test_odd_times_leave_a_keys_other_estimates_alone(quick_rig, oddity):
    rig, frame = quick_rig, readings(120, keys=1)
    odd = frame[59].with_columns(t=YEAR_2099) if oddity == "wrong stamp" else frame[30:55]
    found = run_in_pieces(rig, pl.concat([frame[:60], odd]), frame[60:])
    expected = list(map(json.loads, rig.replay(frame)["s0"]))
    assert found[:60] + found[-60:] == expected
    assert oddity == "wrong stamp" or {row["status"] for row in found[60:-60]} == {"late"}


def test_a_first_time_in_milliseconds_settles_nothing(quick_rig):
    rig, frame = quick_rig, readings(40)
    found = run_in_pieces(
        rig, pl.concat([frame[0].with_columns(id=pl.lit("odd"), t=1.7e12), frame])
    )
    assert len(found) == 41 and without(rig.outcome()[0], "odd") == rig.replay(frame)


def test_a_clock_that_restarts_keeps_the_coefficients(quick_rig):
    frame = readings(400, keys=1).with_columns(y=2 * pl.col("x") + pl.col("y") / 10)
    frame = frame.with_columns(
        t=pl.when(pl.col("t") < 300).then(pl.col("t") + 9e5).otherwise(pl.col("t") - 300)
    )
    model = {"target": "y", "features": ["x"]}
    found = run_in_pieces(quick_rig, frame[:301], frame[301:], kalman=None, rls=model)
    assert sum(row["status"] == "late" for row in found) <= 3
    assert all(
        abs(row["y_pred"] - y) < 2 for row, y in zip(found[303:], frame["y"][303:], strict=True)
    )


@pytest.mark.parametrize("offset", [7200, -7200])
def test_one_wrong_clock_expires_no_key(quick_rig, offset):
    rig, frame = quick_rig, readings(600, keys=4)
    frame = frame.with_columns(t=10 * pl.col("t") + offset * (pl.col("id") == "s1").cast(int))
    found = run_in_pieces(rig, frame[:300], frame[300:], expire=3600, kalman=MEAN)
    assert sum(row["x_pred"] is None for row in found) == 4  # each key's first row


@pytest.mark.parametrize(
    ("at", "key", "change"),
    [
        (0, "s1", {"t": "2025-03-14T09:00:00Z"}),
        (0, "s1", {"x": "1,234"}),
        (50, "s1", {"x": "1,234"}),
        (50, "s2", {}),
        (50, "stranger", {}),
    ],
)
def test_a_message_that_cannot_be_used_is_one_reject(quick_rig, at, key, change):
    rig, frame = quick_rig, readings(100, keys=4)
    feed = messages(frame)
    feed.insert(at, (key, json.dumps({"id": "s1", "t": 49.5, "x": 5, "y": 5} | change)))
    rig.create(rig.source, 2)
    rig.produce(feed)
    rig.job()
    assert "100 ok, 1 rejected" in rig.run()
    assert rig.outcome()[0] == rig.replay(frame)
    (reject,) = rig.rejects()
    found = {(it.partition(), it.offset()): it.value() for it in rig.read(rig.source)}
    assert found[reject["partition"], reject["offset"]] == feed[at][1].encode()


def test_a_row_too_large_for_the_output_is_one_reject(quick_rig):
    rig = quick_rig
    rows = [
        {"id": "a", "t": t, "x": 1, "note": "n" * size} for t, size in enumerate([1, 900_000, 1])
    ]
    rig.create(rig.source)
    rig.produce([("a", json.dumps(rows))])
    rig.job(input={"path": rig.url(rig.source), "rows": "."}, keep="note")
    assert "2 ok, 1 rejected" in rig.run()
    assert (rig.rejects()[0]["offset"], rig.rejects()[0]["row"]) == (0, 1)


def test_a_resumed_job_that_rejects_everything_fails(quick_rig):
    rig = quick_rig
    rig.create(rig.source)
    rig.produce(messages(readings(20)))
    rig.job()
    rig.run()
    rig.produce([("s1", b"\0\0\0\0\7avro")] * 30)
    told = rig.run(status=2)
    assert "Nearly every row is rejected" in told and "input.registry" in told


def test_a_json_number_is_never_read_as_text(quick_rig):
    rig = quick_rig
    rig.create(rig.source)
    rig.job(kalman=MEAN, keep="x")
    for start, values in ((0, ["21,4"]), (1, ["NA", 21.375])):
        rows = ({"id": "a", "t": t, "x": x} for t, x in enumerate(values, start))
        rig.produce(("a", json.dumps(row)) for row in rows)
        rig.run()
    assert rig.estimates()[-1]["x_raw"] == 21.375


def test_a_stray_that_comes_first_does_not_take_its_keys_place():
    for own, stray in (("a", "b"), ("north", "south")):
        guard = KeyGuard()
        assert guard.strays(1, ["a"], [stray]) == {}
        assert guard.strays(0, ["a"] * 9, [own] * 9) == {}
        assert list(guard.strays(1, ["a"], [stray])) == [0]
        assert list(guard.strays(0, ["a"] * 3, [own, stray, own])) == [1]


def test_a_stray_is_found_without_seeing_its_keys_partition_even_after_a_restart():
    guard = KeyGuard()
    guard.resume(1, ["b"], trust=50)
    assert list(guard.strays(1, ["a", "b"], ["b", "b"])) == [0]


def test_integer_message_keys_are_distinct_sensors(rig):
    numbers = [1, 9, 10, 11, 12, 13, 32, 200]
    rig.create(rig.source, 2)
    rig.produce((n.to_bytes(4), json.dumps({"t": t, "x": n})) for t in range(2) for n in numbers)
    rig.job(key="kafka.key", kalman=MEAN)
    assert "16 ok\n8 keys" in rig.run()
    assert sorted(row["x"] for row in rig.estimates()) == pytest.approx(sorted(numbers * 2))


@given(st.sets(st.lists(st.sampled_from([*b" \t\\x09fa5c\xff\xc2\xa0"]), min_size=1).map(bytes)))
def test_distinct_bytes_are_distinct_keys(keys):
    texts = pl.Series([key_text(key) for key in keys], dtype=pl.String)
    assert texts.str.strip_chars().n_unique() == len(keys)


def test_keys_that_format_1_stored_keep_their_states():
    raw = [b"pump 1", b"pump 2  ", b"\xff\1", rb"c:\x", b"\0\0\0\x1c", b"\0\0\1\t", b"\0\0\1\n"]
    stored = pl.Series([key.decode(errors="backslashreplace") for key in raw]).str.strip_chars()
    keys = MessageKeys(JsonCodec(), Resume({}, stored.unique()))
    texts = keys.texts(keys.decode(raw)[0])
    assert list(texts.values()) == [*stored[:-1], "\0\0\1\\x0a"]
    later = MessageKeys(JsonCodec(), Resume({"heirs": keys.heirs}, stored.unique()))
    assert later.texts(later.decode(raw[::-1])[0]) == texts


def test_several_key_columns(quick_rig):
    rig = quick_rig
    rig.job(key=["site", "id"])
    frame = readings(200).with_columns(site=(pl.col("t") % 3).cast(pl.Int64).cast(pl.String))
    rig.create(rig.source, 3)
    rig.produce(messages(frame))
    assert "200 ok\n21 keys" in rig.run()
    assert rig.outcome() == (rig.replay(frame), [])
