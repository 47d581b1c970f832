"""Progressive one-step errors beside river's forecasters, on the series that come with river.

Each is scored on the second half. Ours is the job from `init` on the first half, and each of
river's is the best of a small grid on the first half.
"""

import itertools

import numpy as np
import polars as pl
from river import datasets, time_series

import streamest

CONTENDERS = ("ours", "last value", "HoltWinters", "SNARIMAX")
SERIES = {"AirlinePassengers": 12, "WaterFlow": 24, "TrumpApproval": 0}  # with their periods


def errors(model, values):
    found = []
    for number, y in enumerate(values):
        try:
            found.append(abs(model.forecast(1)[0] - y))
        except (IndexError, TypeError, ValueError):  # it has too few rows to forecast from
            found.append(abs(values[max(number - 1, 0)] - y))
        model.learn_one(y)
    return np.nan_to_num(found, nan=np.inf)


def holt_winters(period):
    seasonal = [
        {"gamma": g, "seasonality": period, "multiplicative": m} for g in (0.2, 0.6) for m in (0, 1)
    ]
    for alpha, beta, season in itertools.product((0.3, 0.6, 0.95), (None, 0.05), [{}, *seasonal]):
        if not season or (period and beta):
            yield time_series.HoltWinters(alpha, beta, **season)


def snarimax(period):
    seasonal = [{"m": period, "sd": 1}, {"m": period, "sp": 1}] if period else []
    for p, q, season in itertools.product((0, 1, 3), (0, 1), [{}, *seasonal]):
        yield time_series.SNARIMAX(p, 1, q, **season)


def run():
    print(f"{'Mean absolute error':<22}" + "".join(f"{name:>12}" for name in CONTENDERS))
    for name, period in SERIES.items():
        values = [float(y) for _, y in getattr(datasets, name)()]
        half, frame = len(values) // 2, pl.DataFrame({"y": values})
        job = streamest.init(frame[:half], time=False, key=False, measure="y")
        found = [(streamest.estimate(frame, job)["y_pred"] - frame["y"]).abs().to_numpy()]
        found.append(np.abs(np.diff(values, prepend=values[0])))
        for grid in holt_winters, snarimax:
            tried = [errors(model, values) for model in grid(period)]
            found.append(min(tried, key=lambda it: it[half // 2 : half].mean()))
        print(f"{name:<22}" + "".join(f"{it[half:].mean():>12.4g}" for it in found))
