import json
import os
import pty
import subprocess
import sys
import time

import pandas as pd
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from river.datasets import WaterFlow

from streamest import UserError, estimate
from tests.pipeline.jobs import (
    TRACKING,
    finish,
    readings,
    refusal,
    start,
    streamest,
    untidy_csv,
    write_job,
)

MEAN = {"motion": "level", "drift": 0, "measure": {"x": 2}}
READERS = {"csv": pl.read_csv, "jsonl": pl.read_ndjson, "parquet": pl.read_parquet}


def names_in(folder):
    return sorted(path.name for path in folder.iterdir())


def test_a_level_without_drift_is_each_keys_running_mean(tmp_path):
    (tmp_path / "in.csv").write_text("id,t,x,note\n007,1,1,a\n7,1,10,b\n007,2,,c\n007,3,4,=d\n")
    job = write_job(tmp_path, kalman=MEAN, keep=["x", "note"], output=None)
    result = streamest("run", job)
    table = pl.read_csv(result.stdout_bytes, schema_overrides={"id": pl.String})
    assert table.columns == ["id", "t", "x_raw", "note", "status", "nis", "x_pred", "x", "x_std"]
    assert table["id"].to_list() == ["007", "7", "007", "007"]
    assert table["note"][3] == "'=d"
    assert table["x"].to_list() == pytest.approx([1, 10, 1, 2.5])
    assert table["x_std"].to_list() == pytest.approx([2, 2, 2, 2**0.5])
    assert "4 rows: 3 ok, 1 missing\n2 keys" in result.stderr
    assert "mean NIS 1.1" in result.stderr  # 3² / (4 + 4)


@pytest.mark.parametrize("source", READERS)
@pytest.mark.parametrize("target", READERS)
def test_every_format_gives_the_numbers_of_a_frame(tmp_path, source, target):
    job = write_job(tmp_path, input=f"in.{source}", output=f"new/out.{target}")
    streamest("simulate", job, "--rows", 300)
    streamest("run", job)
    expected = (
        estimate(READERS[source](tmp_path / f"in.{source}"), job).drop("id", "t").fill_nan(None)
    )
    written = READERS[target](tmp_path / f"new/out.{target}").drop("id", "t")
    assert_frame_equal(written, expected, check_dtypes=False, check_exact=True)
    assert written.height == 300


@pytest.mark.parametrize(
    "clock",
    [
        {"time_unit": "ms"},
        {"time_format": "%d/%m/%Y %H:%M:%S"},
        {"time": ["day", "clock"], "timezone": "Europe/Paris"},
    ],
)
def test_simulate_writes_times_as_the_job_reads_them(tmp_path, clock):
    outputs = []
    for name, settings in (("plain", {}), ("dated", clock)):
        job = write_job(tmp_path, input=f"{name}.csv", output=None, **settings)
        streamest("simulate", job, "--rows", 50, "--step", 2)
        outputs.append(pl.read_csv(streamest("run", job).stdout_bytes)["x_rate"].to_list())
    assert outputs[0] == outputs[1]


def test_no_row_vanishes(job, tmp_path):
    (tmp_path / "in.csv").write_text(untidy_csv(200))
    summary = streamest("run", job).stderr
    rejects = list(map(json.loads, (tmp_path / "out.csv.rejects.jsonl").read_text().splitlines()))
    assert [reject["line"] for reject in rejects] == [50, 100, 150, 200]
    assert rejects[0]["text"] == "s1,never,1,2"
    assert pl.read_csv(tmp_path / "out.csv").height == 196
    assert "196 ok, 4 rejected" in summary


def test_rows_that_the_model_rejects_are_in_order_among_the_others(tmp_path):
    (tmp_path / "in.csv").write_text("id,t,x,e\na,1,1,1\na,2,1,-1\na,?,1,1\na,4,3,1\n")
    job = write_job(tmp_path, output="-", kalman=MEAN | {"measure": {"x": {"of": "x", "std": "e"}}})
    result = streamest("run", job, "--quiet")
    assert [json.loads(line)["line"] for line in result.stderr.splitlines()] == [3, 4]
    assert pl.read_csv(result.stdout_bytes)["x"].to_list() == pytest.approx([1, 2])


def test_a_missing_column_is_named_and_nothing_is_left_behind(job, tmp_path):
    message = refusal("run", write_job(tmp_path, key="idd"))
    assert "no column 'idd'. Did you mean 'id'?" in message
    assert names_in(tmp_path) == ["in.csv", "job.toml"]


@pytest.mark.parametrize("name", ["out.csv", "out.csv.rejects.jsonl"])
@pytest.mark.parametrize("command", ["run", "smooth"])
def test_an_existing_file_is_replaced_only_on_restart(job, tmp_path, name, command):
    (tmp_path / name).write_text("precious")
    assert "--restart" in refusal(command, job)
    assert (tmp_path / name).read_text() == "precious"
    streamest(command, job, "--restart")
    assert pl.read_csv(tmp_path / "out.csv").height == 100


@pytest.mark.parametrize("output", ["in.csv", "soft.csv", "hard.csv"])
@pytest.mark.parametrize("source", ["in.csv", "i*.csv"])
@pytest.mark.parametrize("command", ["run", "smooth", "simulate"])
def test_the_input_is_never_replaced(job, tmp_path, output, source, command):
    (tmp_path / "soft.csv").symlink_to("in.csv")
    (tmp_path / "hard.csv").hardlink_to(tmp_path / "in.csv")
    before = (tmp_path / "in.csv").read_bytes()
    write_job(tmp_path, input=source)
    assert "never replaced" in refusal(command, job, "--output", tmp_path / output, "--restart")
    assert (tmp_path / "in.csv").read_bytes() == before


def test_an_output_may_not_match_the_inputs_pattern(job, tmp_path):
    assert "would match the input" in refusal("run", write_job(tmp_path, input="*.csv"))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (pl.when(pl.col("t") % 4 == 0).then("id").alias("id"), "the key 'id' is missing"),
        ((pl.col("t") % 2 * 1e4 - pl.col("t")).alias("t"), "times go backwards"),
        (pl.lit(None).alias("x"), "no number in 'x'"),
    ],
)
@pytest.mark.parametrize("rows", [60, 3000])
def test_a_useless_start_stops_the_job_and_says_why(tmp_path, change, cause, rows):
    readings(rows, keys=1).with_columns(change).write_csv(tmp_path / "in.csv")
    assert cause in refusal("run", write_job(tmp_path, kalman=MEAN))
    assert not (tmp_path / "out.csv").exists()
    streamest("run", write_job(tmp_path, kalman=MEAN, check_start=False))


def test_check_lists_the_problems_in_the_rows_and_writes_nothing(job, tmp_path):
    assert "The job is sound. Tried 100 rows with 7 keys" in streamest("check", job).stdout
    rows = "".join(f"a,{t},1,\n" for t in range(20))
    (tmp_path / "in.csv").write_text(f"id,t,x,y\n{rows},21,1,\n,22,1,\na,23,oops,\n")
    message = refusal("check", job)
    assert "'y' holds no number" in message
    assert "line 22: the key 'id' is missing (and 1 more like it)" in message
    assert "line 24" in message
    assert names_in(tmp_path) == ["in.csv", "job.toml"]


def test_smooth_gives_every_row_the_mean_of_its_key(job, tmp_path):
    streamest("smooth", write_job(tmp_path, kalman=MEAN))
    means = readings(100).select(pl.col("x").mean().over("id"))["x"]
    assert pl.read_csv(tmp_path / "out.csv")["x"].to_list() == pytest.approx(means.to_list())
    assert not (tmp_path / "out.csv.checkpoint").exists()


def test_estimate_keeps_a_pandas_index_through_rejected_rows():
    frame = pd.DataFrame({"id": ["a", None, "a"], "x": [1, 5, 3], "junk": [1, "b", {}]}, [7, 8, 9])
    with pytest.warns(UserWarning, match="1 row rejected.*row 1: the key 'id' is missing"):
        result = estimate(frame, {"key": "id", "kalman": MEAN})
    assert result["status"].to_dict() == {7: "ok", 8: "rejected", 9: "ok"}
    assert result["x"][9] == pytest.approx(2)
    with pytest.raises(UserError, match="no column 'y'"):
        estimate(frame[["id", "x"]], {"kalman": TRACKING})


def test_the_motes_log_runs(tmp_path, shared_data):
    level = {"motion": "level", "drift": 0.1, "measure": {"temperature": 0.2, "humidity": 0.5}}
    motes = {"input": shared_data / "logs/motes.csv", "key": "mote_id", "time": "reading"}
    summary = streamest("run", write_job(tmp_path, kalman=level, **motes)).stderr
    assert "18,760 rows: 18,760 ok\n4 keys" in summary


def test_rivers_water_flow_runs(tmp_path):
    level = {"motion": "level", "drift": 0.1, "measure": {"Water flow [l/s]": 1}}
    job = write_job(tmp_path, input=WaterFlow().path, key=None, time="Time", kalman=level)
    assert "1,268 rows: 1,268 ok" in streamest("run", job).stderr


def test_stdin_gets_each_estimate_before_the_next_line(tmp_path):
    job = write_job(tmp_path, input="-", output={"path": "-", "format": "jsonl"}, kalman=MEAN)
    process = start("run", job, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    for t, (x, mean) in enumerate([(2, 2), (4, 3), (9, 5)]):
        print(json.dumps({"id": "a", "t": t, "x": x}), file=process.stdin, flush=True)
        assert json.loads(process.stdout.readline())["x"] == pytest.approx(mean)
    assert "3 rows" in finish(process)


def test_a_closed_pipe_ends_quietly(job, tmp_path):
    readings(20_000).write_csv(tmp_path / "in.csv")
    process = start("run", job, "--output", "-", "--quiet", stdout=subprocess.PIPE)
    assert process.stdout.readline().startswith("id,t,status")
    process.stdout.close()
    assert (process.stderr.read(), process.wait()) == ("", 0)


def test_speed_paces_the_rows_and_changes_no_byte(job):
    plain = streamest("run", job, "--output", "-").stdout
    started = time.monotonic()
    assert streamest("run", job, "--output", "-", "--speed", 200).stdout == plain
    assert time.monotonic() - started >= 99 / 200


def test_a_terminal_gets_a_progress_bar(job):
    ours, theirs = pty.openpty()
    process = start("run", job, "--speed", 100, stderr=theirs, env=os.environ | {"TERM": "xterm"})
    os.close(theirs)
    shown = b""
    while b"mean NIS" not in shown:
        shown += os.read(ours, 4096)
    finish(process)
    os.close(ours)
    assert b" rows, 7 keys" in shown


def test_help_loads_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "streamest", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "simulate" in result.stdout
    assert not any(name in result.stderr for name in ("polars", "numba", "numpy"))


@pytest.mark.parametrize("format", ["jsonl", "parquet"])
@pytest.mark.parametrize(
    ("unit", "time"),
    [(None, 12.5), ("ms", 1_700_000_000_123), ("s", 1.7e9 + 0.25), ("ns", 17 * 10**17 + 1)],
)
def test_an_output_with_types_gets_numbers_as_numbers(tmp_path, format, unit, time):
    (tmp_path / "in.csv").write_text(f"id,t,x,note\n007,{time},1.5,08\n")
    settings = {"output": f"out.{format}", "time_unit": unit, "keep": ["x", "note"]}
    streamest("run", write_job(tmp_path, kalman=MEAN, **settings))
    assert READERS[format](tmp_path / f"out.{format}").row(0)[:4] == ("007", time, 1.5, "08")
