"""Runs a job from the docs, or a part of one, on a log that has every column they name."""

import tomllib

from tests.pipeline.jobs import write_job
from tests.released.samples import streamest, table

ENVIRONMENT = {"KAFKA_PASSWORD": "made-up"}
LEVEL = {"kalman": {"motion": "constant_velocity", "drift": 1, "measure": {"x": 1}}}
EVERY = 20  # of an example job's output, only every so many rows are stored


def run_on_log(path, log):
    """Its own input and output are replaced, so no broker that it names is ever called."""
    job = tomllib.loads(path.read_text("utf-8"))
    if not job.keys() & {"kalman", "rls", "nonlinear"}:
        unset = {"key": None, "time": None}
        path = write_job(path.parent, f"{path.stem}.completed", **unset | LEVEL | job)
    output = path.with_suffix(".csv")
    streamest("run", path, "--input", log, "--output", output)
    return table(output)


def run_config(path):
    streamest("run", path)
    estimates = table(path.parent / "out" / f"{path.stem}.csv").with_row_index("row")
    return estimates.reverse().gather_every(EVERY).reverse().cast({"row": int})
