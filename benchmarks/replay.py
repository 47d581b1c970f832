"""`streamest run` on a keyed CSV log: speed, memory, checkpoints and a pipe's delay."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl

from benchmarks.measure import best_times, report
from benchmarks.peers.tracker import STATES, Tracker
from benchmarks.processes import Cost, streamest, tracking_job

ROWS, KEYS = 10_000_000, 10_000


def run() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        small = simulated(folder, "small", 1000, 10)
        replay(small)  # compiles, if need be
        start_up = replay(small, repeats=3)
        speed_and_memory(folder, start_up)
        many_keys(folder)
        pipe_delay(small)


def simulated(folder: Path, name: str, rows: int, keys: int) -> Path:
    job = tracking_job(folder / f"{name}.toml", f"{name}.csv", f"{name}-out.csv")
    feed = folder / "feed.parquet"
    streamest("simulate", job, "--rows", rows, "--keys", keys, "--output", feed, "--restart")
    pl.scan_parquet(feed).select("id", "t", pl.col("x", "y").round(3)).sink_csv(
        job.with_suffix(".csv")
    )
    return job


def output_of(job: Path) -> Path:
    return job.with_name(f"{job.stem}-out.csv")


def replay(job: Path, repeats: int = 1) -> Cost:
    costs = []
    for _ in range(repeats):
        output_of(job).unlink(missing_ok=True)
        costs.append(streamest("run", job, "--restart"))
    return min(costs)


def speed_and_memory(folder: Path, start_up: Cost) -> None:
    tenth, whole = (
        simulated(folder, "tenth", ROWS // 10, KEYS),
        simulated(folder, "whole", ROWS, KEYS),
    )
    short, long = replay(tenth, repeats=3), replay(whole, repeats=2)
    seconds = long.seconds - start_up.seconds
    report("10 million rows, 10,000 keys: after start-up", seconds / ROWS * 1e6, "µs/row")
    report("  CPU time", (long.cpu_seconds - start_up.cpu_seconds) / ROWS * 1e6, "µs/row")
    report("  peak memory", long.peak_bytes / 1e6, "MB", at_most=500)
    report(
        "  time against polars reading, writing and syncing",
        seconds / polars_seconds(whole),
        at_most=1.5,
    )
    report(
        "  speed against pandas + filterpy",
        script_seconds_per_row(whole) * ROWS / seconds,
        at_least=40,
    )
    report(
        "  time against a tenth of the rows, start-up included",
        long.seconds / short.seconds,
        at_most=11,
    )
    report("  the same, after start-up", seconds / (short.seconds - start_up.seconds), at_most=11)
    report("  peak memory against a tenth of the rows", long.peak_bytes / short.peak_bytes)
    output_of(whole).unlink()


def polars_seconds(job: Path) -> float:
    """The plain I/O of a replay: read the input, then write and sync the same output."""
    texts = {"id": pl.String, "t": pl.String}
    table = pl.read_csv(output_of(job), schema_overrides=texts, infer_schema_length=3 * KEYS)
    copy = job.with_name("copy.csv")

    def read_and_write() -> None:
        pl.read_csv(job.with_suffix(".csv"))
        with copy.open("wb") as file:
            table.write_csv(file)
            file.flush()
            os.fsync(file.fileno())

    seconds = []
    for _ in range(2):
        seconds += best_times({"polars": read_and_write}, 1, time.perf_counter).values()
        assert copy.stat().st_size == output_of(job).stat().st_size
        copy.unlink()
    return min(seconds)


def script_seconds_per_row(job: Path, rows: int = 10 * KEYS) -> float:
    start, step = time.perf_counter(), Tracker().step
    log = pd.read_csv(job.with_suffix(".csv"), nrows=rows)
    theirs = pd.DataFrame([step(*row) for row in log.itertuples(index=False)])
    theirs.to_csv(job.with_name("script.csv"), index=False)
    seconds = time.perf_counter() - start
    ours = pd.read_csv(output_of(job), nrows=rows)
    names = [*STATES, "x_std", "cov_x_x_rate"]
    np.testing.assert_allclose(ours[names][-KEYS:], theirs[names][-KEYS:], rtol=1e-4, atol=1e-4)
    return seconds / rows


def many_keys(folder: Path, keys: int = 1_000_000) -> None:
    few, many = simulated(folder, "few", 3 * keys, 100), simulated(folder, "many", 3 * keys, keys)
    extra = replay(many).peak_bytes - replay(few).peak_bytes
    report("A million keys: peak memory of the run, for each", extra / keys, "bytes", at_most=400)

    def stored_bytes() -> int:
        return sum(path.stat().st_size for path in folder.glob("many-out.csv.checkpoint/states-*"))

    before = stored_bytes()
    with many.with_suffix(".csv").open("a") as file:
        file.writelines(f"{key},9,0,0\n" for key in range(1000))
    streamest("run", many)
    report(
        "  checkpoint growth for each of 1,000 changed keys",
        (stored_bytes() - before) / 1000,
        "bytes",
    )


def pipe_delay(job: Path, lines: int = 2000) -> None:
    command = [sys.executable, "-m", "streamest", "run", job, "--input", "-", "--output", "-", "-q"]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0
    ) as process:
        delays, answered = [], -1  # the header is no answer
        process.stdin.write(b"id,t,x,y\n")
        for line in range(lines):
            start = time.perf_counter()
            process.stdin.write(b"a,%d,1.5,2.5\n" % line)
            while answered <= line:
                answered += process.stdout.read(65536).count(b"\n")
            delays.append(time.perf_counter() - start)
    median, worst = np.percentile(delays[1:], [50, 99]) * 1000
    report(
        "From a line on stdin to its estimate, p99",
        worst,
        "ms",
        at_most=5,
        note=f"median {median:.2f}",
    )
