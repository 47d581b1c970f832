"""A healthy job runs, a useless one fails, and the summary hides nothing."""

import errno
import json
import multiprocessing
import os
import stat
import subprocess
from datetime import datetime, timedelta

import numpy as np
import polars as pl
import pytest

from streamest import UserError, estimate
from streamest.pipeline.job.job import load_job
from streamest.pipeline.run import runner
from streamest_connectors.batch import Request, TimeSpec
from streamest_connectors.pacing import paced
from streamest_connectors.parsing.frames import frame_batch
from tests.pipeline.jobs import finish, readings, refusal, start, streamest, write_job

LEVEL = {"motion": "level", "drift": 1, "measure": {"x": 2}}
ROW = pl.int_range(pl.len())


@pytest.fixture(params=[2**10, 2**22])
def any_batches(request, monkeypatch):
    monkeypatch.setattr(runner, "_MOST_BYTES_PER_BLOCK", request.param)


@pytest.mark.parametrize(
    "change",
    [
        pl.when(ROW < 300).then("x").alias("x"),
        pl.when(ROW % 100 == 99).then("x").alias("x"),
        pl.when(ROW > 2000).then("x").alias("x"),
        pl.when(ROW < 400).then("id").alias("id"),
    ],
    ids=["dead sensor", "slow readings", "slow start", "garbled later"],
)
def test_a_healthy_start_runs(tmp_path, any_batches, change):
    readings(3500).with_columns(change).write_csv(tmp_path / "in.csv")
    assert "3,500 rows" in streamest("run", write_job(tmp_path, kalman=LEVEL)).stderr


@pytest.mark.parametrize(("bad", "status"), [(250, 0), (251, 2)])
def test_the_start_is_exactly_the_first_rows(tmp_path, any_batches, bad, status):
    key = pl.when(~ROW.is_between(500 - bad, 900)).then("id").alias("id")
    readings(2000).with_columns(key).write_csv(tmp_path / "in.csv")
    streamest("run", write_job(tmp_path, kalman=LEVEL), status=status)


def test_a_resumed_job_that_rejects_nearly_everything_fails_and_can_go_on(job, tmp_path):
    streamest("run", job)
    with (tmp_path / "in.csv").open("a", buffering=1) as log:
        log.write("s1,noon,1,2\n" * 50 + "s1,100,1,2\n")
        message = refusal("run", job)
        log.write("s1,101,1,2\n")
    assert "50 of this run's 51 rows" in message and "'noon'" in message
    assert "1 row: 1 ok" in streamest("run", job).stderr
    assert pl.read_csv(tmp_path / "out.csv").height == 102
    assert len((tmp_path / "out.csv.rejects.jsonl").read_text().splitlines()) == 50


def test_a_live_job_that_rejects_nearly_everything_fails(job):
    streamest("run", job)
    process = start("run", job, "--input", "-", stdin=subprocess.PIPE)
    print("id,t,x,y\ns1,200,1,2\n" + ",201,1,2\n" * 600, end="", file=process.stdin, flush=True)
    process.wait(120)
    assert "Nearly every row is rejected" in finish(process, status=2)


def test_the_summary_names_keys_with_runs_of_late_rows(tmp_path, any_batches):
    rows = readings(600, keys=2).with_columns(pl.col("t") + 1e6)
    stale = rows.filter(id="s1")[100:130]
    lone = rows.filter(id="s0")[100:101]
    pl.concat([rows[:400], stale, rows[400:500], lone, stale[:3], rows[500:]]).write_csv(
        tmp_path / "in.csv"
    )
    job = write_job(tmp_path, kalman=LEVEL)
    *_, summary = map(json.loads, streamest("run", job, "--json-logs").stderr.splitlines())
    assert "Runs of late rows: 2, in 's1' (2)\n" in summary["message"] + "\n"
    assert summary["incidents"]["late_run"] == {"count": 2, "keys": {"s1": 2}}
    assert sum(summary["rows"].values()) == 634


@pytest.mark.parametrize(("suffix", "hinted"), [("", True), ("Z", False)])
def test_a_repeated_hour_gets_a_hint(tmp_path, suffix, hinted):
    minutes = [*range(0, 180, 10), *range(120, 300, 10)]
    times = [f"{datetime(2023, 10, 29) + timedelta(minutes=it)}{suffix}" for it in minutes]
    pl.DataFrame({"t": times, "x": 1.0}).write_csv(tmp_path / "in.csv")
    summary = streamest("run", write_job(tmp_path, key=None, kalman=LEVEL)).stderr
    assert ("set timezone" in summary) == hinted


@pytest.mark.parametrize(
    "odd", [[4e9], [0.0], [4e9 + n for n in range(40)], list(range(1010, 1045)), [9000.0]]
)
@pytest.mark.parametrize("size", [7, 1000])
def test_pacing_waits_for_no_odd_time(odd, size):
    now, times = [0.0], [*range(1000, 1050), *odd, *range(1050, 1100)]
    request = Request((), time=TimeSpec(("t",)))
    frames = pl.DataFrame({"t": np.array(times, float)}).iter_slices(size)

    def sleep(seconds):
        now[0] += seconds
        assert now[0] < 200

    batches = (frame_batch(frame, request) for frame in frames)
    assert sum(it.height for it in paced(batches, 1, lambda: now[0], sleep)) == len(times)
    assert 90 <= now[0] <= 100 + len(odd)


@pytest.mark.parametrize("secret", ["hunter2", "it's \\ hunter2", "hunter2" * 30])
@pytest.mark.parametrize(
    "settings",
    [
        {"kafka": {"sasl": "${PW}"}},
        {"kafka": {"ca_file": "${PW}"}},
        {"detail": "${PW}"},
        {"expire": "${PW}"},
    ],
)
def test_a_value_from_the_environment_is_never_echoed(tmp_path, monkeypatch, settings, secret):
    monkeypatch.setenv("PW", secret)
    assert "hunter2" not in refusal("run", write_job(tmp_path, **settings))


@pytest.mark.parametrize(
    "settings", [{"kafka": {"sasl": "hunter2"}}, {"input": "kafka:/me:hunter2@127.0.0.1/fixes"}]
)
def test_a_misplaced_password_is_never_echoed(tmp_path, settings):
    assert "hunter2" not in refusal("run", write_job(tmp_path, **settings))


def test_a_span_may_be_text(tmp_path):
    jobs = [load_job(write_job(tmp_path, expire=span)) for span in ("1.5h", 5400)]
    assert jobs[0].prepare().identity() == jobs[1].prepare().identity()
    assert "expire" in refusal("run", write_job(tmp_path, expire="0s"))
    assert '"10s"' in refusal("run", write_job(tmp_path, expire="soon"))


def _estimate_in_a_child(_):
    return estimate(readings(10), {"kalman": LEVEL}).height


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_is_told_to_spawn():
    _estimate_in_a_child(None)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        result = pool.map_async(_estimate_in_a_child, [0])
        with pytest.raises(UserError, match="spawn"):
            result.get(60)


def test_a_share_that_cannot_sync_a_folder_takes_an_output(job, tmp_path, monkeypatch):
    def fsync(descriptor):
        if stat.S_ISDIR(os.fstat(descriptor).st_mode):
            raise OSError(errno.EINVAL, "Invalid argument")

    monkeypatch.setattr(os, "fsync", fsync)
    streamest("run", job)
    assert pl.read_csv(tmp_path / "out.csv").height == 100
