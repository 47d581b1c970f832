"""`streamest report` on millions of rows: its time beside a run, its memory and its size."""

import tempfile
from pathlib import Path

from benchmarks.measure import report
from benchmarks.processes import streamest
from benchmarks.replay import simulated

ROWS = 5_000_000


def run() -> None:
    for keys in 1, 10_000:
        with tempfile.TemporaryDirectory() as name:
            job, page = simulated(Path(name), "log", ROWS, keys), Path(name) / "report.html"
            streamest("report", job, "--output", page, "--rows", 100)  # compiles, if need be
            drawn, replayed = streamest("report", job, "--output", page), streamest("run", job)
            assert f"{ROWS:,} ok" in page.read_text("utf-8")
            case = f"A report of {ROWS:,} rows with {keys:,} {'keys' if keys > 1 else 'key'}"
            report(case, drawn.seconds, "s", note=f"CPU {drawn.cpu_seconds:.1f}")
            report("  CPU time against `run`", drawn.cpu_seconds / replayed.cpu_seconds)
            report("  peak memory", drawn.peak_bytes / 1e6, "MB")
            report("  size of the page", page.stat().st_size / 1e6, "MB")
