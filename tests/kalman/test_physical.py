"""Lookup tables, bounds, held inputs, derived columns, and covariances by name."""

import pickle

import numpy as np
import polars as pl
import pytest

from streamest import KalmanFilter, UserError
from tests.kalman.oracles import assert_same, moments, textbook_update

CHARGES, VOLTS = [0, 0.1, 0.5, 0.9, 1], [3.0, 3.5, 3.7, 4.0, 4.2]
BATTERY = {
    "states": ["charge"],
    "next": {"charge": "charge + amps / 500"},
    "Q": {"charge": 1e-6},
    "x0": [0.5],
    "P0": {"charge": 0.09},
    "measure": {"volts": {"of": f"interp(charge, {CHARGES}, {VOLTS})", "std": 0.03}},
    "bounds": {"charge": [0, 1]},
}
CART = {"motion": "constant_velocity", "drift": 0.3, "time": "t", "measure": {"x": 1.0}}
PUSHED = CART | {"c": {"x_rate": "push * dt"}}


@pytest.mark.parametrize("charge", [-3, 0, 0.05, 0.1, 0.7, 1, 1e9])
def test_interp_is_numpys(charge):
    job = BATTERY | {"bounds": None, "x0": [charge], "P0": 1e-12, "Q": 0}
    kf = KalmanFilter(**job, derive={"v": BATTERY["measure"]["volts"]["of"]})
    row = kf.filter(pl.DataFrame({"volts": [np.nan], "amps": 0}))
    sides = np.clip([charge - 1e-6, charge + 1e-6], 0, 1)
    slope = np.ptp(np.interp(sides, CHARGES, VOLTS)) / (np.ptp(sides) or 1)
    assert row["v"][0] == pytest.approx(np.interp(charge, CHARGES, VOLTS))
    assert row["v_std"][0] == pytest.approx(slope * 1e-6)


@pytest.mark.parametrize("options", [{}, {"method": "ukf"}, {"gate": 0.999, "forecast": 200}])
def test_a_charge_stays_within_its_bounds_and_its_band_covers_the_truth(options):
    random, truth = np.random.default_rng(0), [0.97]
    amps = np.tile(np.repeat([1.0, 0.0, -1.0, 0.0], [600, 150, 600, 150]), 2)
    for each in amps:
        truth.append(np.clip(truth[-1] + each / 500 + random.normal(0, 1e-3), 0, 1))
    truth = np.array(truth[1:])
    log = pl.DataFrame(
        {"amps": amps, "volts": random.normal(np.interp(truth, CHARGES, VOLTS), 0.03)}
    )
    kf = KalmanFilter(**BATTERY, **options)
    for table in kf.smooth(log), kf.filter(log):
        charges = table.select(pl.col("^charge(_forecast)?$")).to_numpy()
        assert 0 <= charges.min() < 0.005
        assert 0.995 < charges.max() <= 1
        covered = (table["charge"] - truth).abs() < 1.96 * table["charge_std"]
        assert covered.mean() > 0.9
        assert covered.filter((truth == 0) | (truth == 1)).mean() > 0.9
        assert table["charge_std"].median() < 0.01


def test_a_bound_moves_the_mean_to_the_likeliest_point_on_it():
    P0 = np.array([[4.0, 1.0], [1.0, 1.0]])
    kf = KalmanFilter(**CART, x0=[0, 0], P0=P0, bounds={"x": [-np.inf, 1]})
    kf.learn_one({"t": 0}, {"x": 5.0})
    x, P, _ = textbook_update(np.zeros(2), P0, np.array([5.0]), np.eye(1, 2), np.eye(1))
    assert_same([list(kf.state.values()), kf.covariance], [x + P[0] / P[0, 0] * (1 - x[0]), P])


def test_bounds_hold_for_a_blend_of_modes():
    kf = KalmanFilter(**CART, modes={"a": {}, "b": {"drift": 3}}, bounds={"x": [0.1, 0.7]})
    log = pl.DataFrame({"t": range(200), "x": np.sin(np.arange(200) / 9) * 4})
    for table in kf.smooth(log), kf.filter(log):
        assert (table["x"].min(), table["x"].max()) == (0.1, 0.7)


def gappy_log():
    x, push = np.random.default_rng(0).normal(size=(2, 30))
    push[np.arange(30) % 3 > 0] = np.nan
    return pl.DataFrame({"t": np.arange(30.0), "x": x, "push": push})


@pytest.mark.parametrize("options", [{}, {"lag": 4, "forecast": 2, "gate": 0.99}])
def test_a_held_input_is_the_last_value(options):
    log = gappy_log()
    filled = log.with_columns(pl.col("push").fill_nan(None).forward_fill())
    held, plain = (
        KalmanFilter(**PUSHED, **options, hold=["push"]),
        KalmanFilter(**PUSHED, **options),
    )
    assert held.smooth(log).equals(plain.smooth(filled))
    first = held.filter(log[:11])
    assert pl.concat([first, pickle.loads(pickle.dumps(held)).filter(log[11:])]).equals(
        plain.filter(filled)
    )


def test_a_late_input_reaches_the_rows_that_held_an_older_one():
    log, kf = gappy_log(), KalmanFilter(**PUSHED, hold=["push"], rewind=8)
    shuffled = log[[*range(24), 25, 26, 24, 27, 28, 29]]
    assert kf.clone().filter(shuffled).row(-1) == kf.filter(log).row(-1)


def test_nothing_is_held_before_a_first_value():
    with pytest.raises(UserError, match="no value for 'push'"):
        KalmanFilter(**PUSHED, hold=["push"]).learn_one({"t": 0}, {"x": 1.0})


def test_derived_columns_follow_the_delta_method():
    derive = {"speed": "hypot(x_rate, y_rate)", "ahead": "x + 2*x_rate", "kmh": "3.6 * speed"}
    kf = KalmanFilter(**CART | {"measure": {"x": 1.0, "y": 2.0}}, derive=derive)
    log = gappy_log().with_columns(y=pl.col("t") * 2)
    for table in kf.smooth(log), kf.filter(log):
        means, covariances = (np.array(it) for it in moments(table, kf.states))
        speed = np.hypot(means[:, 1], means[:, 3])
        slopes = means * [0, 1, 0, 1] / speed[:, None]
        variance = np.einsum("ni,nij,nj->n", slopes, covariances, slopes)
        assert_same([table["kmh"], table["speed_std"] ** 2], [3.6 * speed, variance])
        assert_same([table["ahead_std"] ** 2], [covariances[:, :2, :2] @ [1, 2] @ [1, 2]])
    assert np.isnan(table["speed"][0])


def test_a_derived_value_without_a_slope_has_a_deviation():
    kf = KalmanFilter(
        **CART, x0=[0, 0], P0={"x": 3, "x_rate": 4}, derive={"size": "hypot(x, x_rate)"}
    )
    row = kf.filter(pl.DataFrame({"t": [0], "x": [np.nan]}))
    assert row.select("size", "size_std").row(0) == pytest.approx((0, 7**0.5))


def test_variances_by_name_are_a_diagonal():
    job = {"states": ["x", "v"], "F": [[1, "dt"], [0, 1]], "measure": {"x": 1}, "time": "t"}
    named = KalmanFilter(**job, Q={"v": "0.1*dt"}, x0={}, P0={"v": 2, "x": 3})
    full = KalmanFilter(**job, Q=[[0, 0], [0, "0.1*dt"]], x0=[0, 0], P0=np.diag([3, 2]))
    assert named.filter(gappy_log()).equals(full.filter(gappy_log()))


@pytest.mark.parametrize(
    ("job", "message"),
    [
        (BATTERY | {"derive": {"v": "interp(charge, [1, 0], [3, 4])"}}, "numbers that rise"),
        (BATTERY | {"derive": {"v": "interp(charge, [0, 1], [3])"}}, "equally long"),
        (BATTERY | {"derive": {"v": "interp(charge)"}}, "two lists"),
        (BATTERY | {"derive": {"watts": "charge * amps"}}, "but uses 'amps'"),
        (BATTERY | {"bounds": {"charge": [1, 0]}}, "lower limit"),
        (BATTERY | {"bounds": {"charg": [0, 1]}}, "Did you mean 'charge'"),
        (BATTERY | {"x0": [2]}, "outside its bounds"),
        (BATTERY | {"hold": ["volts"]}, "not an input"),
        (BATTERY | {"Q": {"charge": -1}}, "negative"),
        (CART | {"x0": {}, "P0": {"x": 1}}, "no entry for 'x_rate'"),
    ],
)
def test_a_mistake_is_named(job, message):
    with pytest.raises(UserError, match=message):
        KalmanFilter(**job)
