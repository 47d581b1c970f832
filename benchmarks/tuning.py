"""`fit` beside statsmodels, on a level that walks amid noise, and how long `init` takes."""

import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl
import scipy.signal
import statsmodels.api as sm

from benchmarks.accuracy import streamest
from benchmarks.measure import best_times, compare, report
from streamest import KalmanFilter


def time_init(readings):
    """Every five minutes, with a daily and a weekly cycle, a part that fades, and wild values."""
    random, minutes = np.random.default_rng(0), 5 * np.arange(30_000)
    day, columns = (
        2 * np.pi * minutes / 1440,
        {"time": minutes.astype("datetime64[m]").astype("M8[ms]")},
    )
    for number in range(readings):
        steps, noise, chance = random.normal(size=(3, len(day)))
        cycles = 20 * np.maximum(np.sin(day + number), 0) + 5 * np.sin(day / 7)
        wander = scipy.signal.lfilter([0.3], [1, -0.95], steps)
        columns[f"load {number}"] = cycles + wander + 0.5 * noise + 100 * (chance > 3)
    with tempfile.TemporaryDirectory() as folder:
        pl.DataFrame(columns).write_csv(log := Path(folder, "log.csv"))
        streamest("init", log, "--rows", 1500)  # compiles
        work = {"init": lambda: streamest("init", log)}
        busy = time.process_time()
        seconds = best_times(work, 1, time.perf_counter)["init"]
        note = f"{time.process_time() - busy:.1f} s of CPU"
    report(f"init, 30,000 seasonal rows, {readings} measured", seconds, "s", at_most=15, note=note)


def run():
    time_init(1)
    time_init(4)
    for rows, drift in (100_000, 0.3), (100_000, 0.02), (300, 0.3):
        steps, noise = np.random.default_rng(rows).normal(size=(2, rows))
        y = drift * steps.cumsum() + noise

        def ours(y=y):
            kf = KalmanFilter(motion="level", drift=1, measure={"y": 1}).fit(pl.DataFrame({"y": y}))
            return kf.measure["y"], kf.drift

        def on_statsmodels(y=y):
            return sm.tsa.UnobservedComponents(y, "llevel").fit(disp=False).params ** 0.5

        contenders = {"ours": ours, "statsmodels": on_statsmodels}
        target = 5 if rows == 100_000 else 1
        compare(f"fit, {rows:,} rows, drift {drift}", contenders, rows, target, 3, tolerance=1e-3)
