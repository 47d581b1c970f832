"""`Bank.learn_one` beside a dict of filterpy filters, and what ticks and events cost a run."""

import gc
import tempfile
from pathlib import Path

import filterpy.kalman
import numpy as np
import polars as pl
import psutil

from benchmarks.measure import best_times, compare, report
from streamest import Bank
from streamest.pipeline.job.job import load_job
from streamest.pipeline.monitoring.tally import Tally
from streamest.pipeline.run.runner import run_job

MODEL = {"motion": "constant_velocity", "drift": 0.5, "measure": {"x": 3.0, "y": 3.0}}
JOB = {"key": "id", "time": "t", "detail": "state", "kalman": MODEL}


def feed(keys, rows):
    x, y = np.random.default_rng(0).normal(0, 3, (2, rows))
    order = pl.int_range(rows, eager=True)
    names = "truck " + (order % keys).cast(pl.String)
    return pl.DataFrame({"id": names, "t": (order // keys).cast(float), "x": x, "y": y})


def with_filterpy(messages):
    """Its steps are even, so it is spared making F and Q for each."""
    F = np.kron(np.eye(2), [[1.0, 1.0], [0.0, 1.0]])
    Q = 0.25 * np.kron(np.eye(2), [[1 / 3, 1 / 2], [1 / 2, 1.0]])
    filters = {}
    for message in messages:
        if (kf := filters.get(message["id"])) is None:
            kf = filters[message["id"]] = filterpy.kalman.KalmanFilter(4, 2)
            kf.F, kf.Q, kf.H, kf.R, kf.P = F, Q, np.eye(4)[::2], 9 * np.eye(2), 1e10 * np.eye(4)
        kf.predict()
        kf.update((message["x"], message["y"]))
    return kf.x[0]


def with_bank(messages):
    bank = Bank(JOB)
    for message in messages:
        row = bank.learn_one(message)
    return row["x"]


def bytes_per_key(keys=100_000):
    bank, process = Bank(JOB), psutil.Process()
    bank.learn_one({"id": "first", "t": 0.0, "x": 0.0, "y": 0.0})
    gc.collect()
    before = process.memory_info().rss
    for number in range(keys):
        bank.learn_one({"id": f"truck {number}", "t": 0.0, "x": 1.0, "y": 2.0})
    return (process.memory_info().rss - before) / keys


def watched(folder, keys, rows=400_000):
    """The time of a run in which no key is due, over that of one that watches for nothing."""
    feed(keys, rows).write_parquet(folder / "in.parquet")
    plain = JOB | {"input": str(folder / "in.parquet"), "output": str(folder / "out.csv")}
    jobs = {
        "plain": plain,
        "ticks": plain | {"every": 5, "silent_after": 60},
        "events": plain | {"events": str(folder / "events.jsonl")},
    }
    runs = {
        name: lambda job=job: run_job(load_job(job), Tally(), restart=True)
        for name, job in jobs.items()
    }
    times = best_times(runs, 3)
    for name in "ticks", "events":
        report(f"A run with {name}, {keys:,} keys, over one without", times[name] / times["plain"])


def run():
    report("Bank, memory for each key", bytes_per_key(), "bytes", at_most=500)
    messages = feed(500, 50_000).to_dicts()
    contenders = {"ours": lambda: with_bank(messages), "filterpy": lambda: with_filterpy(messages)}
    compare("Bank.learn_one, 500 keys", contenders, len(messages), 8, repeats=3, tolerance=1e-4)
    many, bank = feed(100_000, 100_000), Bank(JOB)
    bank.filter(many)
    messages = many.to_dicts()
    [seconds] = best_times({"ours": lambda: [bank.learn_one(it) for it in messages]}, 3).values()
    report("Bank.learn_one, 100,000 keys", seconds / len(messages) * 1e6, "µs")
    with tempfile.TemporaryDirectory() as folder:
        for keys in 100, 100_000:
            watched(Path(folder), keys)
