import json
import socket
import subprocess
import time

import polars as pl
import pytest

from streamest.pipeline.monitoring import metrics
from streamest.pipeline.monitoring.tally import Tally
from tests.pipeline.jobs import (
    Watcher,
    finish,
    readings,
    refusal,
    start,
    streamest,
    untidy_csv,
    wait_for,
    write_job,
)


def test_prometheus_reads_a_running_job(job, tmp_path):
    process = start("run", job, "--input", "-", "--metrics", 0, stdin=subprocess.PIPE)
    watcher = Watcher(process)
    assert watcher.url.startswith("http://127.0.0.1:")
    assert watcher.health() == (200, "starting")
    print(untidy_csv(100), end="", file=process.stdin, flush=True)
    wait_for(lambda: watcher.metrics()["output_commit_seconds_count"])
    wait_for(lambda: watcher.metrics()["output_written_rows_total.ok"] == 98)
    wait_for(lambda: watcher.metrics()["estimator_tracked_keys"] == 7)
    found, nis = watcher.metrics(), pl.read_csv(tmp_path / "out.csv")["nis"]
    assert found["output_written_rows_total.rejected"] == 2
    assert found["estimator_innovation_nis_count"] == nis.count()
    assert found["estimator_innovation_nis_sum"] == pytest.approx(nis.sum())
    assert found["output_commit_seconds_sum"] > 0
    assert watcher.health() == (200, "ok")
    assert watcher.get("/other")[0] == 404
    assert "GET" not in finish(process)


def test_a_loop_that_has_stopped_turning_is_unhealthy():
    tally = Tally()
    tally.alive_at = time.monotonic() - 61
    assert metrics.health(tally) == "stalled"


def test_a_port_that_cannot_be_had_is_named_before_anything_is_written(job, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        message = streamest("run", job, "--metrics", port, status=1).stderr
    assert f"--metrics 127.0.0.1:{port}: Address already in use" in message
    assert not (tmp_path / "out.csv").exists()
    for text in ("99999", ":9100", "port"):
        assert "expected a port" in refusal("run", job, "--metrics", text)


def test_json_logs_hold_the_summary_and_errors(job, tmp_path):
    (tmp_path / "in.csv").write_text(untidy_csv(100))
    *_, summary = map(json.loads, streamest("run", job, "--json-logs").stderr.splitlines())
    assert (summary["level"], summary["keys"], summary["rows"]["rejected"]) == ("info", 7, 2)
    assert summary["mean_nis"] == pytest.approx(pl.read_csv(tmp_path / "out.csv")["nis"].mean())
    errors = refusal("run", write_job(tmp_path, kye="a", tiem="b"), "--json-logs").splitlines()
    assert [json.loads(line)["level"] for line in errors] == ["error", "error"]


def test_json_logs_hold_even_a_traceback(job, monkeypatch):
    monkeypatch.setattr("streamest.pipeline.run.runner.run_job", lambda *_, **__: 1 / 0)
    entry = json.loads(streamest("run", job, "--json-logs", status=1).stderr)
    assert "ZeroDivisionError" in entry["message"]


def test_state_is_each_keys_last_row_and_needs_no_input(job, tmp_path):
    assert "Run the job first" in refusal("state", job)
    streamest("run", job)
    (tmp_path / "in.csv").unlink()
    last = pl.read_csv(tmp_path / "out.csv").group_by("id").last().sort("id")
    state = pl.read_csv(streamest("state", job).stdout_bytes)
    assert state.equals(last.drop("status", "nis", "x_pred", "y_pred"))
    one = streamest("state", job, "--key", "s3", "--format", "jsonl").stdout
    assert json.loads(one) == state.row(3, named=True)
    assert "'S3'. Did you mean 's3'?" in refusal("state", job, "--key", "S3")
    assert "'detail' changed" in refusal("state", write_job(tmp_path, detail="std"))


def test_state_of_a_regression_without_key_or_time_on_a_column_named_like_a_formula(tmp_path):
    rows = readings(20).select(pl.col("x").alias("a-b"), y=2 * pl.col("x") + 1)
    rows.write_csv(tmp_path / "in.csv")
    plain = {"key": None, "time": None, "kalman": None, "detail": "prediction"}
    job = write_job(tmp_path, rls={"target": "y", "features": ["a-b"]}, **plain)
    streamest("run", job)
    state = json.loads(streamest("state", job, "--format", "jsonl").stdout)
    assert state == pytest.approx({"intercept": 1, "a-b_coef": 2})
