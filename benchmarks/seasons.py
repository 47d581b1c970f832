"""Seasonal models on hourly rows with gaps, beside statsmodels' UnobservedComponents."""

import numpy as np
import polars as pl
from statsmodels.tsa.statespace import kalman_filter
from statsmodels.tsa.statespace.structural import UnobservedComponents

from benchmarks.measure import best_times, compare, report
from streamest import KalmanFilter

ROWS = 30_000
NOISE, DRIFT, SEASON_DRIFT = 1.0, 0.1, 0.01


def hourly_load(rows):
    """One reading in ten is missing, so that no filter's covariance settles."""
    random, t = np.random.default_rng(0), np.arange(float(rows))
    load = 10 * np.sin(2 * np.pi * t / 24) + 4 * (t % 168 < 120) + random.normal(0, NOISE, rows)
    load += np.cumsum(random.normal(0, DRIFT, rows))
    return pl.DataFrame({"t": t, "load": np.where(random.random(rows) < 0.1, np.nan, load)})


def our_filter(harmonics):
    seasons = [{"period": p, "harmonics": k, "drift": SEASON_DRIFT} for p, k in harmonics.items()]
    settings = {"motion": "level", "drift": DRIFT, "measure": {"load": NOISE}}
    return KalmanFilter(time="t", seasons=seasons, **settings)


def beside_statsmodels():
    """Each gives every row's estimate. The peer keeps no covariances, and starts from a prior."""
    harmonics, frame = {24: 6, 168: 6}, hourly_load(ROWS)
    seasons = [{"period": p, "harmonics": k} for p, k in harmonics.items()]
    peer = UnobservedComponents(frame["load"].to_numpy(), "llevel", freq_seasonal=seasons)
    peer.update(np.square([NOISE, DRIFT, SEASON_DRIFT, SEASON_DRIFT]))
    lean = kalman_filter.MEMORY_CONSERVE & ~kalman_filter.MEMORY_NO_FILTERED_MEAN
    contenders = {}

    def on_statsmodels(method):
        return peer.ssm.filter(filter_method=method, conserve_memory=lean).filtered_state[0, -1]

    for name in ("CONVENTIONAL", "UNIVARIATE"):
        method = getattr(kalman_filter, f"FILTER_{name}")
        contenders[f"statsmodels ({name.lower()})"] = lambda method=method: on_statsmodels(method)
    for detail, target in ("state", 15), ("std", None):
        contenders["ours"] = lambda detail=detail: our_filter(harmonics).filter(frame, detail)[
            "load_trend"
        ][-1]
        compare(
            f"filter, 25 seasonal states with gaps, detail {detail}", contenders, ROWS, target, 3
        )


def seconds_a_row(harmonics, frame):
    """Once the start is over."""
    kf, times = our_filter(harmonics), []
    kf.learn_many(frame[:2000])
    for part in frame[2000:].iter_slices(2000):
        times.append(best_times({"ours": lambda part=part: kf.filter(part, "state")}, 1)["ours"])
    return min(times) / 2000


def growth():
    frame = hourly_load(12_000)
    times = {2 * k + 1: seconds_a_row({500: k}, frame) for k in (12, 25, 50, 100)}
    power = np.polyfit(np.log(list(times)), np.log(list(times.values())), 1)[0]
    note = ", ".join(f"{states}: {time * 1e6:.2f} µs" for states, time in times.items())
    report("growth of a row's time with the states", power, "power", at_most=2, note=note)
    uneven = frame.with_columns(pl.col("t") + np.random.default_rng(1).random(len(frame)) / 2)
    report("25 states, each step of another length", seconds_a_row({500: 12}, uneven) * 1e6, "µs")


def run():
    beside_statsmodels()
    growth()
