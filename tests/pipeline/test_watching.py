"""Ticks and events."""

import json
import subprocess
from datetime import datetime
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

from streamest import estimate
from tests.pipeline.jobs import (
    STEPS,
    Watcher,
    finish,
    kill_after,
    readings,
    refusal,
    start,
    streamest,
    wait_for,
    write_job,
)

LEVEL = {"motion": "level", "drift": 0.1, "measure": {"x": 1}}
NILE = Path(__file__).parents[2] / "configs/data/nile.csv"


def run(folder, frame, **settings):
    """The output and the events."""
    frame.write_csv(folder / "in.csv")
    job = write_job(folder, **{"kalman": LEVEL, "events": "events.jsonl"} | settings)
    streamest("run", job, "--restart")
    events = list(map(json.loads, (folder / "events.jsonl").read_text().splitlines()))
    return pl.read_csv(folder / "out.csv", infer_schema_length=None), events


def brief(events, *names):
    return [tuple(event[name] for name in names or ("id", "t", "event")) for event in events]


def feed(**times):
    rows = [(key, float(t), 1.0 + t % 3) for key, its in times.items() for t in its]
    return pl.DataFrame(rows, ["id", "t", "x"], orient="row").sort("t", maintain_order=True)


def ticks_of(output):
    return output.filter(status="tick")["id", "t"].rows()


def test_a_tick_is_the_forecast_and_changes_no_state(tmp_path):
    frame, model = feed(a=range(60), b=[0, 1, 2, 45, 46]), LEVEL | {"motion": "constant_velocity"}
    found, events = run(tmp_path, frame, every="10s", silent_after=35, kalman=model)
    assert ticks_of(found) == [("b", 12), ("b", 22), ("b", 32), ("b", 56)]
    assert found["t"].is_sorted()
    assert brief(events) == [("b", 37, "silent"), ("b", 45, "silent_end")]
    job = {"key": "id", "time": "t", "kalman": model}
    rows = found.filter(pl.col("status") != "tick").drop("status")
    assert_frame_equal(rows, estimate(frame, job).fill_nan(None).drop("status"), check_exact=True)
    gap = pl.DataFrame({"id": "b", "t": [0.0, 1, 2, 32], "x": [1.0, 2, 3, None]})
    forecast = estimate(gap, job).fill_nan(None).drop("status")[-1]
    assert_frame_equal(found.filter(status="tick").drop("status")[2], forecast)


def test_a_lone_key_gets_the_ticks_of_its_gaps_and_a_punctual_one_none(tmp_path):
    frame = pl.DataFrame({"t": [0.1 * n for n in (*range(50), 53)], "x": 1.0})
    found, _ = run(tmp_path, frame, key=None, every=0.1)
    assert found.filter(status="tick")["t"].to_list() == pytest.approx([5.0, 5.1, 5.2])


@pytest.mark.parametrize("offset", [7200, -7200, 2e9])
def test_no_one_clock_or_burst_moves_the_feeds_time(tmp_path, offset):
    frame = feed(a=range(200), b=range(200), c=range(200), dead=range(100))
    frame = frame.with_columns(pl.col("t") + 1.7e9 + offset * (pl.col("id") == "c"))
    burst = feed(e=range(40)).with_columns(pl.col("t") + 4e9)
    frame = pl.concat([frame[:300], burst, frame[300:]])
    found, events = run(tmp_path, frame, every=30, silent_after=70)
    assert [key for key, _ in ticks_of(found)] == ["e", "dead", "e", "dead"]
    assert brief(events, "id", "event") == [("e", "silent"), ("dead", "silent")]


def test_a_pause_of_the_whole_feed_is_followed(tmp_path):
    back = [*range(10), *range(1000, 1010)]
    found, events = run(tmp_path, feed(a=back, b=back, dead=range(10)), every=400, silent_after=900)
    assert sorted(ticks_of(found)) == [(key, t) for key in ("a", "b", "dead") for t in (409, 809)]
    assert [event for key, event in brief(events, "id", "event") if key == "dead"] == ["silent"]


@pytest.mark.parametrize(
    ("settings", "times", "tick"),
    [
        ({}, ["2024-06-01 12:00:00", "2024-06-01 12:00:15"], "2024-06-01 12:00:10"),
        ({}, ["2024-06-01T12:00:00.5+02:00", "2024-06-01T12:00:15Z"], "2024-06-01T10:00:10.500Z"),
        ({}, ["23:59:55", "00:00:10"], "00:00:05"),
        (
            {"timezone": "Asia/Tokyo"},
            ["2024-06-01T12:00:00", "2024-06-01T12:00:15"],
            "2024-06-01T12:00:10",
        ),
        (
            {"time_format": "%d/%m/%Y %H:%M:%S"},
            ["01/06/2024 1:00:00", "01/06/2024 1:00:15"],
            "01/06/2024 01:00:10",
        ),
        ({"time_unit": "ms"}, [1_700_000_000_001, 1_700_000_015_000], 1_700_000_010_001),
    ],
)
def test_a_tick_writes_its_time_as_the_input_does(tmp_path, settings, times, tick):
    frame = pl.DataFrame({"id": "a", "t": times, "x": 1.0, "note": "n"})
    found, _ = run(tmp_path, frame, every="10s", silent_after="15s", keep="note", **settings)
    assert found["id", "t", "note", "status"].row(1) == ("a", tick, None, "tick")


def test_ticks_keep_a_parquet_inputs_types_and_a_regressions_coefficients(tmp_path):
    times = [datetime(2024, 1, 1, minute=minute) for minute in (0, 1, 2, 5)]
    frame = pl.DataFrame({"site": 7, "id": "a", "t": times, "x": [1.0, 3, 5, 7], "y": range(4)})
    frame.write_parquet(tmp_path / "in.parquet")
    files = {"input": "in.parquet", "output": "out.parquet", "key": ["site", "id"], "kalman": None}
    streamest(
        "run", write_job(tmp_path, every="2m", rls={"target": "x", "features": ["y"]}, **files)
    )
    [tick] = pl.read_parquet(tmp_path / "out.parquet").filter(status="tick").to_dicts()
    assert (tick["site"], tick["id"], tick["t"]) == (7, "a", datetime(2024, 1, 1, minute=4))
    assert (tick["x_pred"], tick["y_coef"]) == (None, pytest.approx(2))


def eventful(rows):
    """Keys that fall silent, stick and shift, among rows that are rejected."""
    time, key = pl.col("t"), pl.col("id")
    x = pl.col("y") + 30 * ((key == "s1") & (time > 0.5 * rows))
    frame = readings(rows).with_columns(
        x=pl.when((key == "s2") & (time > 0.4 * rows)).then(1).otherwise(x)
    )
    frame = frame.filter((key != "s3") | (time % 400 < 100))
    return frame.with_columns(id=pl.when(time % 97 > 0).then(key))


WATCHED = {"every": 9, "silent_after": 40, "events": "out.events.jsonl", "kalman": LEVEL}


def outputs(folder):
    return [(folder / name).read_bytes() for name in ("out.csv", "out.events.jsonl")]


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("undisturbed")
    eventful(1200).write_csv(folder / "in.csv")
    streamest("run", write_job(folder, **WATCHED))
    events = set(pl.read_ndjson(folder / "out.events.jsonl")["event"])
    assert {"silent", "silent_end", "stuck", "shift"} <= events
    return outputs(folder)


@pytest.mark.parametrize("step", STEPS)
def test_a_kill_after_any_step_changes_no_tick_or_event(tmp_path, undisturbed, step):
    eventful(1200).write_csv(tmp_path / "in.csv")
    job = write_job(tmp_path, **WATCHED)
    kill_after(step, job, commit=15)
    streamest("run", job)
    assert outputs(tmp_path) == undisturbed


@settings(max_examples=10)
@given(st.lists(st.integers(20, 1100), max_size=5).map(sorted), st.sampled_from([None, 25, 200]))
def test_no_stop_changes_a_tick_or_an_event(tmp_path_factory, cuts, expire):
    results = []
    for pieces in [1200], [*cuts, 1200]:
        folder = tmp_path_factory.mktemp("pieces")
        job = write_job(folder, expire=expire, **WATCHED)
        for cut in pieces:
            eventful(1200)[:cut].write_csv(folder / "in.csv")
            streamest("run", job)
        results.append(outputs(folder))
    assert results[0] == results[1]


def test_the_wall_clock_moves_a_quiet_feed_and_the_metrics_count_the_silent(tmp_path):
    quick = {"every": "200ms", "silent_after": "500ms", "events": "events.jsonl"}
    job = write_job(tmp_path, input="-", kalman=LEVEL, **quick)
    process = start("run", job, "--metrics", 0, stdin=subprocess.PIPE)
    watcher = Watcher(process)
    print(
        "id,t,x\na,2024-01-01T00:00:00Z,1\nb,2024-01-01T00:00:00Z,2", file=process.stdin, flush=True
    )
    wait_for(lambda: watcher.metrics().get("estimator_condition_keys.silent") == 2)
    assert watcher.metrics()["estimator_condition_keys.stuck"] == 0
    assert "Events: 2 silent" in finish(process)
    times = [f"2024-01-01T00:00:00.{part}Z" for part in (200, 400)]
    assert ticks_of(pl.read_csv(tmp_path / "out.csv")) == [(k, t) for t in times for k in "ab"]


def test_a_job_can_gain_ticks_and_events(tmp_path):
    frame = feed(a=range(100), b=range(50))
    frame[:100].write_csv(tmp_path / "in.csv")
    streamest("run", write_job(tmp_path, kalman=LEVEL))
    frame.write_csv(tmp_path / "in.csv")
    job = write_job(tmp_path, kalman=LEVEL, every=20, silent_after=30, events="new/events.jsonl")
    streamest("run", job, "--keep-state")
    assert ticks_of(pl.read_csv(tmp_path / "out.csv")) == [("b", 69)]
    assert pl.read_ndjson(tmp_path / "new/events.jsonl").rows() == [
        ("b", 79, "silent", "No row has come for 30.")
    ]


@pytest.mark.parametrize(
    ("events", "cause"),
    [
        ("mine.jsonl", "exists"),
        ("in.jsonl", "never replaced"),
        ("out.jsonl", "a file of their own"),
        ("events.csv", "End its name in .jsonl"),
        ("kafka://127.0.0.1/events", "committed with the rows"),
    ],
)
def test_events_replace_no_file(tmp_path, events, cause):
    readings(20).write_ndjson(tmp_path / "in.jsonl")
    (tmp_path / "mine.jsonl").write_text("precious")
    job = write_job(tmp_path, input="in.jsonl", output="out.jsonl", events=events)
    assert cause in refusal("run", job)
    assert (tmp_path / "mine.jsonl").read_text() == "precious"


@pytest.mark.parametrize(
    "model",
    [
        {"kalman": {"motion": "level", "drift": 0, "measure": {"volume": 123}}},
        {"kalman": None, "rls": {"target": "volume", "features": []}},
    ],
)
def test_the_niles_break_is_reported_within_15_rows(tmp_path, model):
    _, events = run(tmp_path, pl.read_csv(NILE), key=None, time="year", **model)
    assert events[0]["event"] == "shift" and 1899 <= events[0]["year"] < 1899 + 15
    assert events[0]["message"] == "The reading 'volume' keeps below its forecast."


def test_the_labelled_events_of_the_motes_are_reported(tmp_path, shared_data):
    motes = pl.read_csv(shared_data / "logs/motes.csv")
    level = LEVEL | {"measure": {"temperature": 0.2, "humidity": 0.5}}
    _, events = run(tmp_path, motes, key="mote_id", time="reading", kalman=level)
    found = pl.DataFrame(events).filter(event="shift").cast({"mote_id": int, "reading": int})
    labelled = motes.filter(label=1)
    assert set(found.join(labelled, ["mote_id", "reading"])["mote_id"]) == set(labelled["mote_id"])
    assert "stuck" not in {event["event"] for event in events}


@pytest.mark.parametrize(("noise", "sticks"), [(1, True), (50, True), (0, False), (0.3, False)])
def test_a_stuck_sensor_is_told_from_one_that_rounds(tmp_path, noise, sticks):
    t = np.arange(20_000)
    x = np.round(20 * np.sin(t / 300) + noise * np.random.default_rng(0).normal(size=len(t)))
    if sticks:
        x[5000:5100] = x[5000]
    _, events = run(tmp_path, pl.DataFrame({"t": t, "x": x}), key=None)
    stuck = [it for it in brief(events, "event", "t") if it[0].startswith("stuck")]
    assert [event for event, _ in stuck] == ["stuck", "stuck_end"] * sticks
    assert not sticks or 5000 < stuck[0][1] <= 5030


@pytest.mark.parametrize("keys", [1, 1000])
@pytest.mark.parametrize("extras", [{}, {"gate": 0.999}])
def test_clean_data_gives_under_one_event_in_10000_rows(tmp_path, keys, extras):
    job = write_job(tmp_path, kalman=LEVEL)
    streamest("simulate", job, "--rows", 200_000, "--keys", keys)
    _, events = run(tmp_path, pl.read_csv(tmp_path / "in.csv"), kalman=LEVEL | extras)
    assert len(events) < 20


def test_a_restarted_clock_is_an_event(tmp_path):
    frame = pl.DataFrame({"id": "a", "t": np.arange(400) % 300, "x": np.sin(np.arange(400))})
    assert brief(run(tmp_path, frame)[1], "event") == [("reset",)]
