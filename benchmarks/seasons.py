"""Seasonal models on hourly rows with gaps, beside statsmodels' UnobservedComponents."""

import numpy as np
import polars as pl
from statsmodels.tsa.statespace import kalman_filter
from statsmodels.tsa.statespace.structural import UnobservedComponents

from benchmarks.measure import best_times, compare, report
from streamest import KalmanFilter

NOISE, DRIFT, SEASON_DRIFT = 1.0, 0.1, 0.01
DAY_AND_WEEK = {24: 6, 168: 6}  # harmonics by period. With the level, that is 25 states.
REPEATS = 3


def hourly_load(rows):
    """One reading in ten is missing, so that no filter's covariance settles."""
    random, t = np.random.default_rng(0), np.arange(float(rows))
    load = 10 * np.sin(2 * np.pi * t / 24) + 4 * (t % 168 < 120) + random.normal(0, NOISE, rows)
    load += np.cumsum(random.normal(0, DRIFT, rows))
    return pl.DataFrame({"t": t, "load": np.where(random.random(rows) < 0.1, np.nan, load)})


def our_run(harmonics, frame, detail):
    """Each call starts a new filter. Like the peer's model, those are built beforehand."""
    seasons = [{"period": p, "harmonics": k, "drift": SEASON_DRIFT} for p, k in harmonics.items()]
    settings = {"motion": "level", "drift": DRIFT, "measure": {"load": NOISE}}
    filters = [KalmanFilter(time="t", seasons=seasons, **settings) for _ in range(REPEATS + 1)]
    return lambda: filters.pop().filter(frame, detail)["load_trend"][-1]


def peer_model(frame):
    seasons = [{"period": p, "harmonics": k} for p, k in DAY_AND_WEEK.items()]
    peer = UnobservedComponents(frame["load"].to_numpy(), "llevel", freq_seasonal=seasons)
    variances = np.square([NOISE, DRIFT, SEASON_DRIFT, SEASON_DRIFT])
    peer.update(variances)
    return peer, variances


def means_only(rows=100_000):
    """The peer at its fastest: its inner filter, told to keep nothing but the means."""
    frame = hourly_load(rows)
    lean = kalman_filter.MEMORY_CONSERVE & ~kalman_filter.MEMORY_NO_FILTERED_MEAN
    inner = peer_model(frame)[0].ssm
    contenders = {
        "ours": our_run(DAY_AND_WEEK, frame, "state"),
        "statsmodels": lambda: inner.filter(conserve_memory=lean).filtered_state[0, -1],
    }
    compare("25 states with gaps, means only", contenders, rows, 15, REPEATS)


def with_deviations(rows=20_000):
    """To give each row's uncertainty, the peer must keep its covariances."""
    frame = hourly_load(rows)
    peer, variances = peer_model(frame)
    unneeded = kalman_filter.MEMORY_NO_PREDICTED | kalman_filter.MEMORY_NO_GAIN
    unneeded |= kalman_filter.MEMORY_NO_SMOOTHING
    calls = {
        "the peer's inner filter": lambda: peer.ssm.filter(conserve_memory=unneeded),
        "the peer's usual call": lambda: peer.filter(variances, cov_type="none"),
    }
    for name, call in calls.items():
        contenders = {
            "ours": our_run(DAY_AND_WEEK, frame, "std"),
            "statsmodels": lambda call=call: call().filtered_state[0, -1],
        }
        compare(f"with deviations, beside {name}", contenders, rows, 15, REPEATS)


def seconds_a_row(harmonics, frame):
    return best_times({"ours": our_run({500: harmonics}, frame, "state")}, 2)["ours"] / len(frame)


def growth(rows=40_000):
    frame = hourly_load(rows)
    times = {2 * k + 1: seconds_a_row(k, frame) for k in (12, 25, 50, 100)}
    power = np.polyfit(np.log(list(times)), np.log(list(times.values())), 1)[0]
    note = ", ".join(f"{states}: {time * 1e6:.2f} µs" for states, time in times.items())
    report("growth of a row's time with the states", power, "power", at_most=2, note=note)
    uneven = frame.with_columns(pl.col("t") + np.random.default_rng(1).random(rows) / 2)
    report("25 states, each step of another length", seconds_a_row(12, uneven) * 1e6, "µs")


def run():
    means_only()
    with_deviations()
    growth()
