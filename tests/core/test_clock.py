"""The rule for a key's clock, through both estimators' Python interfaces."""

import pickle

import numpy as np
import polars as pl
import pytest

from streamest import KalmanFilter, RLSRegressor, estimate
from streamest.estimators.core.bank import StateBank
from streamest.models import build_model
from tests.kalman.oracles import constant_velocity

pytestmark = pytest.mark.filterwarnings("ignore:A sample is older")

EPOCH, YEAR_2099 = 1.7e9, 4.08e9
MOVING = {"motion": "constant_velocity", "drift": 0.5, "measure": {"y": 1}}
LINE = {"target": "y", "features": ["x"]}
ESTIMATORS = {
    "kalman": lambda: KalmanFilter(**MOVING, time="t"),
    "gated": lambda: KalmanFilter(**MOVING, time="t", gate=0.999, calibrate=True, interval=0.9),
    "rewind": lambda: KalmanFilter(**MOVING, time="t", rewind=8),
    "rls": lambda: RLSRegressor(**LINE, time="t", half_life=500.0),
}
each_estimator = pytest.mark.parametrize("make", ESTIMATORS.values(), ids=ESTIMATORS)


def feed(times, seed=0):
    x, noise = np.random.default_rng(seed).normal(size=(2, len(times)))
    return pl.DataFrame({"t": np.asarray(times, float), "x": x, "y": 2 * x + 0.1 * noise})


def with_odd(log, at, odd):
    """The log with some rows put in, and a mask of the others."""
    good = np.ones(log.height + odd.height, bool)
    good[at : at + odd.height] = False
    return pl.concat([log[:at], odd, log[at:]]), good


@each_estimator
@pytest.mark.parametrize("at", [0, 1, 2, 3, 100])
@pytest.mark.parametrize("stamp", [YEAR_2099, 1000 * EPOCH, 0.0])
def test_one_wrong_stamp_costs_only_itself(make, at, stamp):
    log = feed(EPOCH + np.arange(200))
    both, good = with_odd(log, at, feed([stamp], 1))
    found, expected = make().filter(both).filter(good), make().filter(log)
    if (at, stamp) == (0, 0.0):  # the first row, and then a long gap: nothing shows it to be wrong
        found, expected = found[-1:, -3:], expected[-1:, -3:]
        np.testing.assert_allclose(found, expected, rtol=0.2)
    else:
        assert found.equals(expected)


@each_estimator
@pytest.mark.parametrize("length", [2, 25, 300])
@pytest.mark.parametrize(
    ("start", "step"), [(YEAR_2099, 1), (1000 * EPOCH, 1000), (EPOCH + 7200, 1)]
)
def test_a_burst_of_wrong_stamps_costs_only_itself(make, length, start, step):
    log = feed(EPOCH + np.arange(200))
    both, good = with_odd(log, 100, feed(start + step * np.arange(length), 1))
    assert make().filter(both).filter(good).equals(make().filter(log))


@pytest.mark.parametrize("name", ["kalman", "gated", "rewind"])
def test_smoothing_passes_over_a_wrong_stamp(name):
    log = feed(EPOCH + np.arange(200))
    both, good = with_odd(log, 100, feed([YEAR_2099], 1))
    found, expected = (ESTIMATORS[name]().smooth(it)["y"] for it in (both, log))
    np.testing.assert_allclose(found.filter(good), expected, atol=1e-6)


@each_estimator
@pytest.mark.parametrize("start", [0, EPOCH])
@pytest.mark.parametrize(("rows", "again"), [(40, 25), (6000, 5000), (300, 300)])
def test_a_backlog_that_is_sent_again_is_all_late(make, start, rows, again):
    log = feed(start + np.arange(rows + 20))
    both, good = with_odd(log, rows, log[rows - again : rows])
    found = make().filter(both)
    assert found["status"].filter(~good).unique().to_list() == ["late"]
    assert found.filter(good).equals(make().filter(log))


@each_estimator
def test_wrong_stamps_do_not_make_a_backlog_a_restart(make):
    log = feed(EPOCH + np.arange(200))
    both, good = with_odd(log, 100, pl.concat([feed([YEAR_2099, 1000 * EPOCH], 1), log[75:100]]))
    assert make().filter(both).filter(good).equals(make().filter(log))


@each_estimator
def test_a_backlog_after_one_live_fix_is_put_in_its_place(make):
    log = feed(EPOCH + np.arange(400))
    found = make().filter(pl.concat([log[:100], log[300], log[100:300], log[301:]]))
    assert found[101:301].equals(make().filter(log)[100:300])
    assert set(found["status"]) <= {"ok", "jump", "outlier"}


RESTARTS = {
    "uptime": (12 + np.arange(300), 12.5 + np.arange(100)),
    "micros": (2**32 - 1e4 * np.arange(300, 0, -1), 1e4 * np.arange(100)),
    "week": (604_800 - np.arange(300, 0, -1), np.arange(100)),
    "1024 weeks": (EPOCH + np.arange(300), EPOCH - 1024 * 604_800 + np.arange(300, 400)),
}


@pytest.mark.parametrize("kind", RESTARTS)
def test_a_restart_keeps_coefficients_and_learned_noise(kind):
    log, statuses = feed(np.concatenate(RESTARTS[kind])), ["late", "late", "reset"]
    found = RLSRegressor(**LINE, time="t").filter(log)
    assert found["status"][300:].to_list() == statuses + ["ok"] * 97
    used = log.filter(found["status"] != "late")
    assert found["x_coef"][-1] == pytest.approx(np.polyfit(used["x"], used["y"], 1)[0])

    slope = KalmanFilter(states=["b"], F=1, Q=1e-9, H=[["x"]], measure={"y": 0.1}, time="t")
    assert slope.filter(log)["b_std"][302] < 0.01

    found = KalmanFilter(motion="level", drift=0, measure={"y": 1}, adapt=20, time="t").filter(
        log.with_columns(y=30 * pl.col("x"))
    )
    assert found["y_noise_scale"][302] == found["y_noise_scale"][299] > 1.5

    found, fresh = (KalmanFilter(**MOVING, time="t").filter(it) for it in (log, log[302:]))
    assert found[302:].drop("status").equals(fresh.drop("status"))


def test_without_restarts_all_older_rows_are_late():
    log = feed(np.concatenate(RESTARTS["uptime"]))
    bank = StateBank(build_model("kalman", MOVING, time="t"), restarts=False)
    assert set(bank.filter(log, None, log["t"]).table["status"][300:]) == {"late"}


def test_a_real_gap_is_followed_as_the_textbook_filter_would():
    log = feed(EPOCH + np.r_[0:50, 30 * 86400 : 30 * 86400 + 50])
    found = KalmanFilter(**MOVING | {"drift": 1e-6}, time="t", x0=[0, 0], P0=np.eye(2)).filter(log)
    x, P = np.zeros(2), np.eye(2)
    for dt, y, estimated in zip(
        np.diff(log["t"], prepend=EPOCH), log["y"], found["y"], strict=True
    ):
        F, Q = constant_velocity(dt, 1e-6)
        x, P = F @ x, F @ P @ F.T + Q
        gain = P[0] / (P[0, 0] + 1)
        keep = np.eye(2) - np.outer(gain, [1, 0])
        x, P = x + gain * (y - x[0]), keep @ P @ keep.T + np.outer(gain, gain)
        assert estimated == pytest.approx(x[0], abs=1e-5)
    assert set(found["status"]) == {"ok"}


@each_estimator
def test_a_doubt_survives_a_pickle(make):
    log, model = feed(EPOCH + np.arange(60)), make()
    model.filter(pl.concat([log[:30], feed([YEAR_2099], 1)]))
    assert pickle.loads(pickle.dumps(model)).filter(log[30:]).equals(make().filter(log)[30:])


def sensors(layout, count):
    """Three days of rows, ten minutes apart for each sensor."""
    log = feed(np.repeat(EPOCH + 600 * np.arange(432), count))
    log = log.with_columns(id=pl.int_range(pl.len()) % count)
    if layout == "daily files":
        return log.sort((pl.col("t") - EPOCH) // 86400, "id", "t")
    return log.with_columns(
        pl.col("t") + (pl.col("id") == 0) * {"ahead": 7200, "behind": -7200}[layout]
    )


@pytest.mark.parametrize("layout", ["ahead", "behind", "daily files"])
@pytest.mark.parametrize("count", [2, 3, 100])
def test_no_key_with_a_steady_feed_expires(layout, count):
    log, job = sensors(layout, count), {"key": "id", "time": "t", "kalman": MOVING}
    assert estimate(log, job | {"expire": 3600}).equals(estimate(log, job))


def test_each_expiry_is_counted_once():
    log = sensors("ahead", 5).filter(
        (pl.col("id") != 3) | ~(pl.col("t") - EPOCH).is_between(1e4, 1e5)
    )
    for sweep in True, False:
        bank = StateBank(build_model("kalman", MOVING, time="t"), expire=3600, sweep=sweep)
        assert bank.filter(log, log["id"], log["t"]).expired.to_list() == ["3"]


def test_no_fix_and_no_accuracy_are_missing():
    gps = {"gps": {"lat": "lat", "lon": "lon", "std": "accuracy"}}
    kf = KalmanFilter(motion="constant_velocity", drift=1, measure=gps)
    lat, accuracy = 48 + 1e-5 * np.arange(60), np.where(np.arange(60) == 40, 0.0, 5.0)
    lat[[0, *range(10, 30)]] = 0
    found = kf.filter(pl.DataFrame({"lat": lat, "lon": lat / 4, "accuracy": accuracy}))
    assert (found["status"] == "missing").arg_true().to_list() == [0, *range(10, 30), 40]
    assert found["lat"][1:].min() > 47.9
