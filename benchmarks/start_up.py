"""How soon the command answers: help, a small job, the first run ever, and awkward installs."""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import streamest as package
from benchmarks.measure import report
from benchmarks.processes import streamest, tracking_job


def run() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        job = tracking_job(folder / "job.toml", "in.csv", "-")
        streamest("simulate", job)
        streamest("run", job)  # compiles, if need be
        for case, arguments, limit in (
            ("streamest --help", ["--help"], 0.3),
            ("A job of 1,000 rows, from start to end", ["run", job], 2.5),
        ):
            report(case, min(streamest(*arguments).seconds for _ in range(5)), "s", at_most=limit)
        expected = run_from(Path.cwd(), job)[0].stdout
        read_only = fresh_install(folder / "read-only", writable=False)
        report(
            "The first run ever", timed(read_only, job, expected, compiles=True), "s", at_most=15
        )
        report("  the next, from a read-only install", timed(read_only, job, expected), "s")
        shared = fresh_install(folder / "shared", writable=True)
        report("Three first runs at once", timed(shared, job, expected, True, processes=3), "s")
        report("  the next", timed(shared, job, expected), "s")


def fresh_install(place: Path, writable: bool) -> Path:
    """A copy of the package with nothing compiled."""
    source = Path(package.__file__).parent
    shutil.copytree(source, place / "streamest", ignore=shutil.ignore_patterns("__pycache__"))
    if not writable:  # a file in the cache folder's place stops even the root user
        for marker in place.rglob("__init__.py"):
            marker.with_name("__pycache__").touch()
    return place


def run_from(place: Path, job: Path, processes: int = 1) -> list[subprocess.CompletedProcess]:
    command = [sys.executable, "-m", "streamest", "run", job]
    environment = os.environ | {"XDG_CACHE_HOME": str(job.with_name("cache"))}

    def one(_: int) -> subprocess.CompletedProcess:
        return subprocess.run(command, cwd=place, env=environment, capture_output=True, check=True)

    with ThreadPoolExecutor(processes) as pool:
        return list(pool.map(one, range(processes)))


def timed(
    place: Path, job: Path, expected: bytes, compiles: bool = False, processes: int = 1
) -> float:
    start = time.perf_counter()
    results = run_from(place, job, processes)
    seconds = time.perf_counter() - start
    assert all(result.stdout == expected for result in results)
    assert any(b"Compiling" in result.stderr for result in results) == compiles
    return seconds
