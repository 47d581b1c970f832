"""The extended and unscented filters beside their peers, tracking by range and bearing."""

import filterpy.kalman
import jax
import jax.numpy as jnp
import kalman_py
import numpy as np
import polars as pl

from benchmarks.measure import compare
from streamest import KalmanFilter

jax.config.update("jax_enable_x64", True)

F = np.kron(np.eye(2), [[1, 1], [0, 1]]).astype(float)
Q = np.kron(np.eye(2), [[1 / 3, 1 / 2], [1 / 2, 1]]) * 0.1**2
R = np.diag([0.5, 0.002]) ** 2
X0, P0 = np.array([1000.0, 0, 600, 0]), np.eye(4)


def readings(rows):
    """A target circles far from the sensor, so no bearing wraps and no peer needs to wrap it."""
    turn = np.arange(rows) * 2 * np.pi / 500
    x, y = 900 + 100 * np.cos(turn), 600 + 100 * np.sin(turn)
    noise = np.random.default_rng(0).normal(size=(rows, 2)) @ R**0.5
    return np.column_stack([np.hypot(x, y), np.arctan2(y, x)]) + noise


def move(x, dt):
    return F @ x


def sense(x, maths=np):
    return maths.array([maths.hypot(x[0], x[2]), maths.arctan2(x[2], x[0])])


def sense_on_jax(x):
    return sense(x, jnp)


def slopes(x):
    r = np.hypot(x[0], x[2])
    return np.array([[x[0] / r, 0, x[2] / r, 0], [-x[2] / r**2, 0, x[0] / r**2, 0]])


def on_filterpy(method, zs):
    if method == "ekf":
        kf, arguments = filterpy.kalman.ExtendedKalmanFilter(4, 2), (slopes, sense)
        kf.F = F
    else:
        points = filterpy.kalman.MerweScaledSigmaPoints(4, alpha=1, beta=2, kappa=0)
        kf, arguments = filterpy.kalman.UnscentedKalmanFilter(4, 2, 1, sense, move, points), ()
    kf.x, kf.P, kf.Q, kf.R = X0.copy(), P0.copy(), Q, R
    for z in zs:
        kf.predict()
        kf.update(z, *arguments)
    return kf.x


def contest(method):
    model = KalmanFilter(
        motion="constant_velocity",
        quantities=["x", "y"],
        drift=0.1,
        method=method,
        x0=X0,
        P0=P0,
        measure={
            "range": {"of": "hypot(x, y)", "std": 0.5},
            "bearing": {"of": "atan2(y, x)", "std": 0.002, "angle": "rad"},
        },
    )
    kind = kalman_py.ExtendedKalmanFilter if method == "ekf" else kalman_py.UnscentedKalmanFilter
    on_jax = kind(move, sense_on_jax, Q, R, X0, P0)
    few, many = readings(5_000), readings(100_000)

    def ours(zs):
        """The target ends where it began, so one filter can go round again and again."""
        frame = pl.DataFrame(zs, ["range", "bearing"], orient="row")
        return lambda: model.filter(frame).select(model.states).row(-1)

    case = f"filter, {method.upper()}, 4 states"
    # filterpy's UKF does not redraw its points after adding Q, so its answer differs a little.
    contenders = {"ours": ours(few), "filterpy": lambda: on_filterpy(method, few)}
    compare(case, contenders, len(few), 30, 3, tolerance=1e-6 if method == "ekf" else 0.05)
    contenders = {
        "ours": ours(many),
        "kalman-py": lambda: np.asarray(on_jax.filter(many, 1.0, backend="jax").means)[-1],
    }
    compare(case, contenders, len(many), 2)


def run():
    contest("ekf")
    contest("ukf")
