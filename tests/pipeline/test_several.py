"""Several columns as the key, and several files as the input."""

import json

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from streamest import estimate
from streamest.pipeline.run import runner
from streamest_connectors import feed_time, merging
from tests.pipeline.jobs import kill_after, readings, refusal, streamest, write_job

MEAN = {"motion": "level", "drift": 0, "measure": {"x": 2}}


def test_each_pair_of_key_columns_has_a_state(tmp_path):
    rows = pl.DataFrame({"site": ["a|b", "a", "a|b"], "tag": ["c", "b|c", "c"], "x": [1, 10, 3]})
    rows.write_csv(tmp_path / "in.csv")
    job = write_job(tmp_path, key=["site", "tag"], time=None, kalman=MEAN, detail="state")
    streamest("run", job)
    assert pl.read_csv(tmp_path / "out.csv")["x"].to_list() == pytest.approx([1, 10, 2])
    assert estimate(rows, job)["x"].to_list() == pytest.approx([1, 10, 2])
    state = pl.read_csv(streamest("state", job).stdout_bytes).with_columns(pl.col("x").round(9))
    assert sorted(state.rows()) == [("a", "b|c", 10), ("a|b", "c", 2)]


@pytest.fixture
def logs(tmp_path):
    """One log as a single file, and parted by sensor into a CSV and a Parquet file."""
    rows = readings(6000, keys=3).with_columns(pl.col("t") + 1e6)
    is_slow = pl.col("t") % 5 == 0
    whole = rows.with_columns(x=pl.when(~is_slow).then("x"), y=pl.when(is_slow).then("y"))
    whole.write_csv(tmp_path / "in.csv")
    rows.filter(~is_slow).drop("y").write_csv(tmp_path / "fast.csv", separator=";")
    rows.filter(is_slow).drop("x").write_parquet(tmp_path / "slow.parquet")
    expected = streamest("run", write_job(tmp_path, output="-")).stdout_bytes
    inputs = [{"path": "fast.csv", "delimiter": ";"}, "slow.parquet"]
    return write_job(tmp_path, input=inputs), pl.read_csv(expected)


@pytest.mark.parametrize("block", [2**11, 2**22])
def test_files_merge_to_the_estimates_of_one(logs, tmp_path, monkeypatch, block):
    monkeypatch.setattr(runner, "_MOST_BYTES_PER_BLOCK", block)
    job, expected = logs
    streamest("run", job)
    assert_frame_equal(pl.read_csv(tmp_path / "out.csv"), expected, check_exact=True)
    assert "No new rows" in streamest("run", job).stderr


def test_a_merge_resumes_after_a_kill_and_takes_appended_rows(logs, tmp_path):
    job, expected = logs
    fast = tmp_path / "fast.csv"
    fast.write_text(fast.read_text().replace("\n", "\n;1;2\n", 1).rstrip())
    kill_after("publish", job, commit=3)
    assert 0 < pl.read_csv(tmp_path / "out.csv").height < expected.height
    streamest("run", job)
    assert_frame_equal(pl.read_csv(tmp_path / "out.csv"), expected, check_exact=True)
    fast.write_text(fast.read_text() + "\ns0;1006000;600\n")
    assert "1 row: 1 ok" in streamest("run", job).stderr
    assert json.loads((tmp_path / "out.csv.rejects.jsonl").read_text())["line"] == 2


@pytest.mark.parametrize("block", [2**9, 2**22])
@pytest.mark.parametrize("at", [0, 1, 2000])
@pytest.mark.parametrize("odd", [[4e9], [1.0], [4e9 + n for n in range(30)]])
def test_a_wrong_time_holds_no_file_back(logs, tmp_path, monkeypatch, odd, at, block):
    monkeypatch.setattr(runner, "_MOST_BYTES_PER_BLOCK", block)
    for module in feed_time, merging:
        monkeypatch.setattr(module, "LOOKAHEAD", 100)
    job, expected = logs
    lines = (tmp_path / "fast.csv").read_text().splitlines(keepends=True)
    lines[1 + at : 1 + at] = [f"odd;{time};0\n" for time in odd]
    (tmp_path / "fast.csv").write_text("".join(lines))
    found = pl.read_csv(streamest("run", job, "--output", "-").stdout_bytes)
    assert_frame_equal(found.filter(pl.col("id") != "odd"), expected, check_exact=True)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"input": ["a.csv", "b.csv"], "time": None}, "needs 'time'"),
        ({"input": ["a.csv", "-"]}, "takes no pipe"),
        ({"input": ["a.csv", "dated.csv"]}, "dated.csv has timestamps"),
        ({"input": ["a.csv", "keyless.csv"]}, "keyless.csv has no column 'id'"),
        ({"input": ["a.csv", "b.csv"], "keep": "z"}, "no column 'z'"),
        ({"input": ["a.csv", "b.csv"], "output": "b.csv"}, "never replaced"),
    ],
)
def test_what_cannot_be_merged_is_named(tmp_path, settings, cause):
    plain, dated = "id,t,x\na,1,1\n", "id,t,x\na,2024-01-01,1\n"
    for name, text in {"a": plain, "b": plain, "dated": dated, "keyless": "t,x\n1,1\n"}.items():
        (tmp_path / f"{name}.csv").write_text(text)
    assert cause in refusal("run", write_job(tmp_path, kalman=MEAN, **settings))
