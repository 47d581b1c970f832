"""Jobs, data and ways to run them, for the tests of files and of Kafka alike."""

import contextlib
import json
import signal
import subprocess
import sys
import time
from http.client import HTTPConnection
from pathlib import Path

import numpy as np
import polars as pl
from click.testing import CliRunner
from prometheus_client.parser import text_string_to_metric_families

from streamest.cli import main

LAUNCHER = Path(__file__).with_name("launcher.py")
STEPS = ("write", "write_state", "flush", "write_position", "publish")
TRACKING = {"motion": "constant_velocity", "drift": 0.5, "measure": {"x": 3.0, "y": 3.0}}


def toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{json.dumps(k)} = {toml(v)}" for k, v in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(toml, value))}]"
    return json.dumps(str(value) if isinstance(value, Path) else value)


def write_job(folder, name="job.toml", **settings):
    """A tracking job from in.csv to out.csv. A setting of None leaves that key out."""
    usual = {"input": "in.csv", "output": "out.csv", "time": "t", "key": "id", "kalman": TRACKING}
    lines = [f"{key} = {toml(it)}\n" for key, it in (usual | settings).items() if it is not None]
    (folder / name).write_text("".join(lines))
    return folder / name


def readings(rows, keys=7, seed=0):
    random, order = np.random.default_rng(seed), np.arange(rows)
    return pl.DataFrame(
        {
            "id": [f"s{number}" for number in random.integers(keys, size=rows)],
            "t": order.astype(float),
            "x": (0.1 * order + random.normal(0, 3, rows)).round(3),
            "y": random.normal(0, 3, rows).round(3),
        }
    )


def untidy_csv(rows, keys=7):
    """Readings in which every 50th line cannot be used."""
    lines = readings(rows, keys).write_csv().splitlines(keepends=True)
    return "".join("s1,never,1,2\n" if n % 50 == 49 else line for n, line in enumerate(lines))


def streamest(*arguments, status=0):
    """Run a command in this process."""
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def refusal(*arguments):
    return streamest(*arguments, status=2).stderr


def start(*arguments, faults=None, **popen):
    """Run a command in a process of its own, with the faults that launcher.py describes."""
    entry = [LAUNCHER, json.dumps(faults)] if faults is not None else ["-m", "streamest"]
    popen = {"stderr": subprocess.PIPE, "text": True} | popen
    return subprocess.Popen([sys.executable, *entry, *map(str, arguments)], **popen)


def finish(process, status=0, seconds=120):
    """What the process wrote to stderr, once it has ended as expected."""
    try:
        _, errors = process.communicate(timeout=seconds)
    finally:
        process.kill()
    assert process.returncode == status, errors
    assert "Traceback" not in (errors or ""), errors
    return errors


def kill_after(step, job, commit=2):
    faults = {"after": step, "commit": commit, "signal": "SIGKILL"}
    finish(start("run", job, "--until-end", faults=faults), status=-signal.SIGKILL)


def wait_for(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not (outcome := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.05)
    return outcome


class Watcher:
    """Reads the metrics and the health of a process that was started with --metrics."""

    def __init__(self, process):
        line = next(line for line in process.stderr if "Metrics are at" in line)
        self.url = line.split()[-1].removesuffix("/metrics")

    def get(self, path):
        with contextlib.closing(HTTPConnection(self.url.removeprefix("http://"))) as connection:
            connection.request("GET", path)
            response = connection.getresponse()
            return response.status, response.read().decode()

    def health(self):
        status, text = self.get("/health")
        return status, text.strip()

    def metrics(self):
        families = text_string_to_metric_families(self.get("/metrics")[1])
        return {
            ".".join([it.name.removeprefix("streamest_"), *it.labels.values()]): it.value
            for family in families
            for it in family.samples
        }
