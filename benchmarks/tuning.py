"""`fit` beside statsmodels, on a level that walks amid noise."""

import numpy as np
import polars as pl
import statsmodels.api as sm

from benchmarks.measure import compare
from streamest import KalmanFilter


def run():
    for rows, drift in (100_000, 0.3), (100_000, 0.02), (300, 0.3):
        steps, noise = np.random.default_rng(rows).normal(size=(2, rows))
        y = drift * steps.cumsum() + noise

        def ours(y=y):
            kf = KalmanFilter(motion="level", drift=1, measure={"y": 1}).fit(pl.DataFrame({"y": y}))
            return kf.measure["y"], kf.drift

        def on_statsmodels(y=y):
            return sm.tsa.UnobservedComponents(y, "llevel").fit(disp=False).params ** 0.5

        contenders = {"ours": ours, "statsmodels": on_statsmodels}
        target = 5 if rows == 100_000 else None
        compare(f"fit, {rows:,} rows, drift {drift}", contenders, rows, target, 3, tolerance=1e-3)
