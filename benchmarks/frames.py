"""What each kind of frame, its size and its number of keys add to the cost of a row."""

import numpy as np
import polars as pl

from benchmarks.measure import best_times, report
from streamest import KalmanFilter, estimate

TRACKING = {"motion": "constant_velocity", "drift": 0.5, "measure": {"x": 3.0, "y": 3.0}}


def log(rows, keys):
    random = np.random.default_rng(0)
    x, y = random.normal(size=(2, rows))
    key = pl.Series(random.permutation(rows) % keys).cast(pl.String)
    return pl.DataFrame({"id": key, "t": random.random(rows).cumsum(), "x": x, "y": y})


def in_each_kind(case, frame, work, per, unit):
    kinds = {"polars": frame, "pandas": frame.to_pandas(), "Arrow": frame.to_arrow()}
    contenders = {name: lambda given=given: work(given) for name, given in kinds.items()}
    for name, seconds in best_times(contenders, 3).items():
        report(f"{case}, {name}", seconds / per * 1e6, unit)


def run():
    kf, job = KalmanFilter(**TRACKING, time="t"), {"time": "t", "key": "id", "kalman": TRACKING}
    in_each_kind("filter, 1 row", log(1, 1), lambda it: list(map(kf.filter, [it] * 200)), 200, "µs")
    rows = 2_000_000
    in_each_kind("filter, 2M rows", log(rows, 1), lambda it: kf.clone().filter(it), rows, "µs/row")
    for keys in 1, 1000, 1_000_000:
        case = f"estimate, 2M rows, {keys:,} keys"
        in_each_kind(case, log(rows, keys), lambda it: estimate(it, job), rows, "µs/row")
