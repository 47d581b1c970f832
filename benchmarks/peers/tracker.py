"""The tracking job of benchmarks/processes.py on filterpy, with one filter for each key."""

import itertools

import numpy as np
from filterpy.kalman import KalmanFilter

STATES = ("x", "x_rate", "y", "y_rate")
_PAIRS = [(f"cov_{STATES[i]}_{STATES[j]}", i, j) for i, j in itertools.combinations(range(4), 2)]
_STDS = [f"{name}_std" for name in STATES]


class Tracker:
    def __init__(self) -> None:
        self.filters: dict[object, KalmanFilter] = {}
        self.times: dict[object, float] = {}

    def step(self, key: object, t: float, x: float, y: float) -> dict[str, object]:
        kf = self.filters.get(key)
        if kf is None:
            kf = self.filters[key] = KalmanFilter(dim_x=4, dim_z=2)
            kf.H[0, 0] = kf.H[1, 2] = 1
            kf.R *= 3.0**2
            kf.P *= 1e10  # it has no exact start
        dt, self.times[key] = t - self.times.get(key, t), t
        kf.F[0, 1] = kf.F[2, 3] = dt
        q = kf.Q
        q[0, 0] = q[2, 2] = 0.25 * dt**3 / 3
        q[0, 1] = q[1, 0] = q[2, 3] = q[3, 2] = 0.25 * dt**2 / 2
        q[1, 1] = q[3, 3] = 0.25 * dt
        kf.predict()
        kf.update(np.array([x, y]))
        covariance = kf.P.tolist()
        row = {"id": key, "t": t, **dict(zip(STATES, kf.x[:, 0].tolist(), strict=True))}
        row.update((name, covariance[i][i] ** 0.5) for i, name in enumerate(_STDS))
        row.update((name, covariance[i][j]) for name, i, j in _PAIRS)
        return row
