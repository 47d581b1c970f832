import numpy as np
import polars as pl
import pytest

from streamest import KalmanFilter, UserError
from tests.kalman.oracles import assert_same, moments, textbook_update

Q, R = np.diag([1e-4, 1e-2]), np.diag([0.01, 0.04])
PENDULUM = {
    "states": ["angle", "rate"],
    "next": {"angle": "angle + rate*0.1", "rate": "rate - g*sin(angle)*0.1 + push"},
    "parameters": {"g": 9.81},
    "Q": Q,
    "measure": {"side": {"of": "sin(angle)", "std": 0.1}, "pull": {"of": "rate**2", "std": 0.2}},
    "x0": [0.5, 0.3],
    "P0": [[0.04, 0.01], [0.01, 0.09]],
}


def swing(x, push):
    return np.array([x[0] + x[1] * 0.1, x[1] - 0.981 * np.sin(x[0]) + push])


def sense(x):
    return np.array([np.sin(x[0]), x[1] ** 2])


def extended(function, x, P):
    slope = np.array([function(x + 1e-30j * unit).imag * 1e30 for unit in np.eye(len(x))]).T
    return function(x), slope @ P @ slope.T, P @ slope.T


def unscented(function, x, P):
    root = np.linalg.cholesky(len(x) * P[::-1, ::-1])[::-1, ::-1]  # the upper triangular one
    points = np.array([x, *(x + root.T), *(x - root.T)])
    images = np.array([function(point) for point in points])
    mean = images[1:].mean(axis=0)
    weighted = np.array([2.0] + [0.5 / len(x)] * 2 * len(x))[:, None] * (images - mean)
    return mean, (images - mean).T @ weighted, (points - x).T @ weighted


@pytest.mark.parametrize(("method", "through"), [("ekf", extended), ("ukf", unscented)])
def test_filter_and_smoother_match_the_textbook(method, through):
    random, truth, rows = np.random.default_rng(0), np.array([0.5, 0.3]), []
    for push in random.normal(0, 0.1, 15):
        truth = swing(truth, push)
        rows.append([push, *sense(truth) + random.normal(0, [0.1, 0.2])])
    rows[4][1] = rows[9][2] = np.nan
    x, P, filtered, forecasts = np.array(PENDULUM["x0"]), np.array(PENDULUM["P0"]), [], []
    for push, *y in rows:
        x, P, cross = through(lambda x, push=push: swing(x, push), x, P)
        P = P + Q
        forecasts.append((x, P, cross))
        seen = ~np.isnan(y)
        expected, S, cross = through(lambda x, seen=seen: sense(x)[seen], x, P)
        K = cross @ np.linalg.inv(S + R[np.ix_(seen, seen)])
        x, P = x + K @ (np.array(y)[seen] - expected), P - K @ cross.T
        filtered.append((x, P))
    smoothed = [filtered[-1]]
    for (x, P), (ahead, spread, cross) in zip(filtered[-2::-1], forecasts[:0:-1], strict=True):
        J, (later, later_spread) = cross @ np.linalg.inv(spread), smoothed[0]
        smoothed.insert(0, (x + J @ (later - ahead), P + J @ (later_spread - spread) @ J.T))

    kf = KalmanFilter(**PENDULUM, method=method)
    frame = pl.DataFrame(rows, ["push", "side", "pull"], orient="row")
    for table, oracle in (kf.smooth(frame), smoothed), (kf.filter(frame), filtered):
        assert_same(moments(table, kf.states), zip(*oracle, strict=True))


@pytest.mark.parametrize("method", ["ekf", "ukf"])
def test_starts_from_linear_readings(method):
    job = PENDULUM | {"x0": None, "P0": None, "measure": {"angle": 0.1}}
    table = KalmanFilter(**job, method=method).filter(
        pl.DataFrame({"angle": [0.5, 0.6], "push": 0})
    )
    assert np.isnan(table["rate"][0])
    assert table["rate"][1] == pytest.approx(1 - 0.981 * np.sin(0.5))


def test_asks_for_a_prior_when_no_reading_gives_a_start():
    with pytest.raises(UserError, match=r"Give kalman\.x0 and kalman\.P0"):
        KalmanFilter(**PENDULUM | {"x0": None, "P0": None})


def test_a_reading_without_a_slope_is_left_out():
    measure = {"range": {"of": "hypot(x, y)", "std": 1}, "x": 1}
    job = {"motion": "level", "quantities": ["x", "y"], "drift": 0, "x0": [0, 0], "P0": np.eye(2)}
    kf = KalmanFilter(**job, measure=measure)
    kf.learn_one({}, {"range": 5, "x": 2})
    x, P, _ = textbook_update(np.zeros(2), np.eye(2), np.array([2]), np.eye(1, 2), np.eye(1))
    assert_same([list(kf.state.values()), kf.covariance], [x, P])


def test_lidar_and_radar(shared_data):
    rows, truth = [], []
    for line in (shared_data / "logs" / "lidar-radar.txt").read_text().splitlines():
        kind, *fields = line.split()
        names = ["px", "py", "t"] if kind == "L" else ["range", "bearing", "closing", "t"]
        rows.append(dict(zip(names, map(float, fields), strict=False)))
        truth.append(fields[len(names) : len(names) + 4])
    frame = pl.DataFrame(rows).with_columns(pl.from_epoch(pl.col("t").cast(int), "us"))
    measure = {
        "px": {"of": "x", "std": 0.15},
        "py": {"of": "y", "std": 0.15},
        "range": {"of": "hypot(x, y)", "std": 0.3},
        "bearing": {"of": "atan2(y, x)", "std": 0.03, "angle": "rad"},
        "closing": {"of": "(x*x_rate + y*y_rate) / hypot(x, y)", "std": 0.3},
    }
    errors = {}
    for method in "ekf", "ukf":
        kf = KalmanFilter(
            motion="constant_velocity", drift=1, measure=measure, time="t", method=method
        )
        found = kf.filter(frame).select("x", "y", "x_rate", "y_rate").to_numpy()
        errors[method] = np.sqrt(((found - np.array(truth, float))[10:] ** 2).mean(axis=0))
    assert (errors["ekf"] <= [0.095, 0.095, 0.33, 0.40]).all()
    assert (errors["ukf"] <= 1.1 * errors["ekf"]).all()
