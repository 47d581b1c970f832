"""`streamest.Bank` gives the answers of a run, however it is called."""

import json
import pickle
from datetime import UTC, datetime, timedelta

import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

from streamest import Bank, UserError, estimate
from tests.pipeline.jobs import TRACKING, readings, streamest, write_job

JOB = {"key": "id", "time": "t", "kalman": TRACKING}
MEAN = {"key": "id", "kalman": {"motion": "level", "drift": 0, "measure": {"x": 1}}}
ROWS = readings(120, keys=30).with_columns(y=pl.when(pl.col("t") % 7 > 0).then("y"))


def as_table(rows):
    return pl.DataFrame(rows, infer_schema_length=None)


@given(
    st.lists(st.tuples(st.integers(1, 30), st.sampled_from("lfsp")), min_size=1, max_size=6),
    st.sampled_from([None, 6]),
)
def test_loops_frames_saves_and_pickles_give_one_answer(tmp_path_factory, steps, expire):
    job, path = JOB | ({"expire": expire} if expire else {}), tmp_path_factory.mktemp("s") / "s"
    bank, rows = Bank(job), []
    for count, how in steps:
        piece = ROWS[len(rows) : len(rows) + count]
        if how == "s":
            bank.save(path)
            bank = Bank(job, path)
        bank = pickle.loads(pickle.dumps(bank)) if how == "p" else bank
        if how == "f":
            rows += bank.filter(piece).fill_nan(None).to_dicts()
        else:
            rows += map(bank.learn_one, piece.to_dicts())
    assert rows == estimate(ROWS, job).fill_nan(None).to_dicts()[: len(rows)]


START = datetime(2024, 3, 1, tzinfo=UTC)


@pytest.mark.parametrize(
    ("settings", "time"),
    [
        ({}, lambda t: (START + timedelta(seconds=1.25 * t)).isoformat()),
        ({}, lambda t: f"2024-03-01T00:00:00.{int(t) * 1001:09}Z"),
        ({"timezone": "Asia/Tokyo"}, lambda t: str(datetime(2024, 3, 1) + timedelta(hours=t))),
        ({"time_unit": "ms"}, lambda t: 1_700_000_000_000 + 333 * int(t)),
        ({"time_unit": "s"}, lambda t: 1_700_000_000 + 0.1 * t),
        ({"time_format": "%H.%M"}, lambda t: f"{int(t) % 24}.30"),
    ],
)
def test_messages_are_read_as_a_run_reads_them(tmp_path, settings, time):
    odd = [None, "1.5", -200, "NA", "oops", [1], 7]
    messages = [
        {"meta": {"id": f" s{n % 3}"}, "t": time(t), "x": x, "y": odd[n % 9] if n % 9 < 7 else y}
        for n, (_, t, x, y) in enumerate(readings(60).rows())
    ]
    (tmp_path / "in.jsonl").write_text("".join(json.dumps(it) + "\n" for it in messages))
    input = {"path": "in.jsonl", "missing": [-200]}
    job = write_job(tmp_path, input=input, key="meta.id", output="out.jsonl", **settings)
    streamest("run", job)
    rows = list(map(Bank(job).learn_one, messages))
    used = as_table([row for row in rows if row["status"] != "rejected"])
    assert_frame_equal(used[:, 2:], pl.read_ndjson(tmp_path / "out.jsonl")[:, 2:], check_exact=True)
    reasons = pl.read_ndjson(tmp_path / "out.jsonl.rejects.jsonl")["reason"].to_list()
    assert [row["reason"] for row in rows if "reason" in row] == reasons


def test_a_message_that_cannot_be_used_changes_nothing():
    bank = Bank(
        {
            "key": "id",
            "input": {"path": "-", "missing": [-200]},
            "rls": {"target": "x", "features": ["a-b"]},
        }
    )
    for n in range(5):
        bank.learn_one({"id": 1, "a-b": n, "x": 2 * n})
    before = bank[1]
    assert before["a-b_coef"] == pytest.approx(2)
    for message in (
        None,
        {},
        {"id": [1]},
        {"id": 1, "x": 1, "a-b": float("nan")},
        {"id": 1, "x": 1, "a-b": -200},
    ):
        assert bank.learn_one(message)["reason"]
    assert bank["1"] == before


def test_keys_can_be_listed_read_and_forgotten():
    bank = Bank(MEAN | {"key": ["site", "id"], "detail": "state"})
    frame = pd.DataFrame({"site": ["n", "n", "s|"], "id": [1, 1, 2], "x": [1.0, 3, 9]}, [5, 6, 7])
    assert bank.filter(frame)["x"].to_dict() == {5: 1, 6: 2, 7: 9}
    assert (bank.keys(), len(bank), bank["n", 1]) == ([("n", "1"), ("s|", "2")], 2, {"x": 2})
    bank.forget(("n", 1))
    assert ("n", 1) not in bank and ("s|", 2) in bank
    with pytest.raises(KeyError, match="has no state"):
        bank["n", 1]
    assert [bank.learn_one({"site": "n", "id": 1, "x": x})["x"] for x in (5, 7, 9)] == [5, 6, 7]


def test_keys_that_come_and_go_do_not_fill_the_memory():
    bank = Bank(MEAN | {"time": "t", "expire": 10, "max_keys": 300})
    for t in range(3000):
        row = bank.learn_one({"id": t // 2, "t": t, "x": float(t)})
        assert row["x"] == t - 0.5 * (t % 2)
    assert len(bank) < 100


def test_a_state_that_is_set_is_the_prior_of_its_keys_first_row(tmp_path):
    job = MEAN | {"time": "t", "expire": 50}
    bank = Bank(job)
    bank.set_state("late", {"x": 10}, [3])
    with pytest.raises(UserError):
        bank.set_state("late", {"z": 1}, [1])
    bank = pickle.loads(pickle.dumps(bank))
    bank.filter(readings(300))
    assert bank["late"] == {"t": None, "x": 10, "x_std": pytest.approx(3**0.5)}
    bank.save(tmp_path / "states")
    assert bank.learn_one({"id": "late", "t": 300, "x": 2})["x"] == pytest.approx(4)

    (tmp_path / "in.csv").write_text("id,t,x\ns1,310,1\nlate,311,2\n")
    watched = write_job(tmp_path, every=5, **job)
    streamest("run", watched, "--load", tmp_path / "states")
    assert pl.read_csv(tmp_path / "out.csv").filter(id="late")["x"].to_list() == pytest.approx([4])


def test_a_position_can_be_set():
    gps = {"gps": {"lat": "lat", "lon": "lon", "std": 3.0}}
    bank = Bank({"key": "id", "kalman": {"motion": "level", "drift": 0, "measure": gps}})
    bank.set_state("van", {"lat": 48.0, "lon": 2.0}, [9, 9])
    row = bank.learn_one({"id": "van", "lat": 48.0002, "lon": 2.0})
    assert (row["lat"], row["lon"]) == pytest.approx((48.0001, 2.0), abs=1e-8)


def test_keys_beyond_those_that_are_kept_at_hand_give_the_same_rows(monkeypatch):
    monkeypatch.setattr("streamest.pipeline.run.messages._MOST_KEPT_SLOTS", 3)
    rows = list(map(Bank(JOB).learn_one, ROWS.to_dicts()))
    assert rows == estimate(ROWS, JOB).fill_nan(None).to_dicts()
