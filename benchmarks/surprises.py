"""What `gate`, `calibrate` and `interval` add to the cost of a row, with 1% surprises."""

import numpy as np
import polars as pl

from benchmarks.measure import best_times, report
from streamest import KalmanFilter, RLSRegressor, estimate

ROWS, KEYS = 200_000, 100
GUARDS = {"gate": 0.999, "calibrate": True, "interval": 0.95}


def log(even):
    random = np.random.default_rng(0)
    steps = np.ones(ROWS) if even else random.uniform(0.5, 1.5, ROWS)
    x, noise = random.normal(size=(2, ROWS))
    spikes, jumps = (random.random((2, ROWS)) < 0.005) * random.normal(0, 300, (2, ROWS))
    z = (jumps + 0.1 * random.normal(size=ROWS)).cumsum() + noise + spikes
    columns = {"t": steps.cumsum(), "x": x, "z": z, "y": 2 * x + noise + spikes + jumps}
    return pl.DataFrame(columns | {"id": (np.arange(ROWS) * KEYS // ROWS).astype(str)})


def compare(case, work, rows=ROWS):
    contenders = {"plain": lambda: work({}), "guarded": lambda: work(GUARDS)}
    for contender in contenders.values():
        contender()
    times = best_times(contenders)
    note = f"{times['guarded'] / rows * 1e6:.3f} µs a row; plain {times['plain'] / rows * 1e6:.3f}"
    report(case, times["guarded"] / times["plain"], at_most=2, note=note)


def kalman(motion, even):
    frame, table = log(even), {"motion": motion, "drift": 0.1, "measure": {"z": 1}}
    samples = frame.head(ROWS // 10).to_dicts()

    def one_at_a_time(guards):
        kf = KalmanFilter(**table, **guards, time="t")
        for sample in samples:
            kf.learn_one(sample, sample)

    case = f"{motion}, {'even' if even else 'uneven'} steps"
    compare(
        f"filter, {case}", lambda guards: KalmanFilter(**table, **guards, time="t").filter(frame)
    )
    job = {"key": "id", "time": "t"}
    compare(f"estimate, {case}", lambda guards: estimate(frame, job | {"kalman": table | guards}))
    compare(f"learn_one, {case}", one_at_a_time, len(samples))


def run():
    for motion in "level", "constant_velocity":
        for even in True, False:
            kalman(motion, even)
    frame = log(even=True)
    line = {"target": "y", "features": ["x"]}
    compare("filter, regression", lambda guards: RLSRegressor(**line, **guards).filter(frame))
