from datetime import UTC, datetime, timedelta

import numpy as np
import polars as pl
import pytest

from streamest import UserError, estimate
from streamest.pipeline.state.snapshots import decode_snapshot
from tests.spark.frames import JOBS, KEYED, MEAN, Stream, assert_same, by_command, collected, gappy


@pytest.fixture
def stream(spark, tmp_path):
    return Stream(spark, tmp_path)


@pytest.mark.parametrize("name", JOBS)
def test_it_equals_run_across_a_restart(stream, name, tmp_path, monkeypatch):
    monkeypatch.setattr("streamest.spark.task._CELLS_PER_CHUNK", 0)
    frame = gappy(9000)
    for part in frame[:500], frame[500:]:
        stream.add(part)
        found = stream.run(JOBS[name])
    assert_same(found, by_command("run", frame, JOBS[name], tmp_path))


def test_a_changed_job_is_refused_and_nothing_is_lost(stream):
    job = KEYED | {"kalman": MEAN}
    stream.add(pl.DataFrame({"id": ["a"], "t": [1], "x": [1.0]}))
    stream.run(job)
    stream.add(pl.DataFrame({"id": ["a"], "t": [2], "x": [3.0]}))
    # Among so many buckets, the key lands in one that has no state.
    with pytest.raises(Exception, match="'buckets' changed since its state was stored"):
        stream.run(job, buckets=50_001)
    with pytest.raises(Exception, match=r"model changed .* another checkpointLocation"):
        stream.run(job | {"kalman": MEAN | {"drift": 1}})
    assert stream.run(job).sort("t")["x"].to_list() == [1, 2]


def test_values_pass_through_exactly(stream):
    """Timestamps in a repeated hour of the session's zone, huge keys, and NaN beside null."""
    start = datetime(2024, 11, 3, 5, tzinfo=UTC)
    frame = pl.DataFrame(
        {
            "id": [2**60, 2**60 + 1, None] * 4,
            "t": [start + timedelta(minutes=10 * n) for n in range(12)],
            "x": np.arange(12.0),
            "note": [float("nan"), None] * 6,
        }
    )
    job = KEYED | {"kalman": MEAN | {"drift": 0.01}, "keep": "note"}
    stream.add(frame)
    found = stream.run(job, reasons=True).with_columns(pl.col("t").dt.convert_time_zone("UTC"))
    assert found["reason"].drop_nulls().to_list() == ["the key 'id' is missing"] * 4
    assert_same(found[:, :3], frame["id", "t", "note"])
    expected = estimate(frame.drop_nulls("id"), job).cast({"status": pl.String})
    expected = expected.with_columns(pl.col("nis", "x_pred").fill_nan(None))
    assert_same(found.drop_nulls("id").drop("reason"), expected)


def test_text_times_ties_and_late_rows_without_a_key(stream):
    job = {"time": "t", "keep": "x", "kalman": MEAN}
    stream.add(pl.DataFrame({"t": ["12", "1/2/2024"], "x": 0.0}))  # neither may set the format
    stream.run(job)
    noon, earlier = "2024-01-01T12:00:00Z", "2024-01-01T13:00:00+02:00"
    stream.add(pl.DataFrame({"t": [noon, noon, noon, earlier], "x": [None, 7.0, 3.0, 5.0]}))
    stream.run(job)
    stream.add(pl.DataFrame({"t": [earlier], "x": 9.0}))
    found = stream.run(job).sort("x_raw", nulls_last=True)
    assert found["x_raw", "status"].rows() == [
        *[(0, "rejected")] * 2,
        *[(3, "ok"), (5, "ok"), (7, "ok"), (9, "late"), (None, "missing")],
    ]
    assert found["x"][2:5].to_list() == pytest.approx([4, 5, 5])


def test_expire_frees_idle_keys_whatever_a_few_clocks_say(stream, spark):
    job = KEYED | {"kalman": MEAN, "expire": 100}
    stream.add(pl.DataFrame({"id": range(100), "t": 0.0, "x": 1.0}))
    stream.run(job, buckets=1)
    wild = pl.DataFrame({"id": [-1] * 600, "t": 1e9, "x": 1.0})
    for time in 500.0, 501.0:  # it takes two micro-batches to move the bucket's time
        stream.add(pl.concat([pl.DataFrame({"id": range(100, 120), "t": time, "x": 1.0}), wild]))
        stream.run(job, buckets=1)
    stored = spark.read.format("statestore").load(str(stream.folder / "checkpoint"))
    [snapshot] = collected(stored.select("value.groupState.snapshot")).to_series().drop_nulls()
    assert sorted(map(int, decode_snapshot(snapshot).keys)) == [-1, *range(100, 120)]


def test_refusals(stream, on_spark):
    stream.add(gappy(10).with_columns(pl.col("t") + 1.7e12))
    with pytest.raises(UserError, match="a stream has no end"):
        on_spark.smooth(stream.source(), JOBS["kalman"])
    with pytest.raises(Exception, match='Set time_unit = "ms"'):
        stream.run(JOBS["kalman"])


def test_a_stream_breaks_ties_as_a_batch_does(stream, spark, on_spark):
    random = np.random.default_rng(0)
    choices = {
        "id": ["a", "A", None],
        "t": [-1.0, 0.0, 1.0, None],
        "x": [-2.0, 1.0, 5.0, float("inf"), float("nan"), None],
        "note": ["", "Z", "z", "é", "\uffee", "😀", None],
    }
    columns = {
        name: pl.Series(it)[random.integers(len(it), size=400)] for name, it in choices.items()
    }
    frame = pl.DataFrame(columns).with_row_index("n")
    job = KEYED | {"kalman": MEAN, "keep": ["note", "n"]}
    stream.add(frame.cast({"n": pl.Int64}))
    batch = on_spark.estimate(spark.read.parquet(str(stream.folder / "arrivals")), job)
    found = stream.run(job)
    assert len(found) == len(frame)
    assert_same(found, collected(batch), by="n")
