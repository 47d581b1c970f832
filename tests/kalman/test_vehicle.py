"""Velocity readings, the vehicle's modes, a receiver's bias, and positions under any motion."""

import itertools

import numpy as np
import polars as pl
import pytest

from streamest import KalmanFilter, UserError
from tests.kalman import drives
from tests.kalman.oracles import assert_same, constant_velocity, moments

GPS = {"lat": "lat", "lon": "lon", "std": 4.0}
VELOCITY = {"speed": "speed", "course": "course", "std": 0.2}
STEADY = {"motion": "constant_velocity", "drift": 1.0, "time": "time"}
VEHICLE = {"motion": "vehicle", "time": "time", "measure": {"gps": GPS}}
TRUTH, RATES = drives.van(0, 700)
FIXES = TRUTH + np.random.default_rng(1).normal(0, 4, TRUTH.shape)
MEASURED = RATES + np.random.default_rng(2).normal(0, 0.2, RATES.shape)
LOG = drives.log_of(FIXES, MEASURED)


@pytest.mark.parametrize(("unit", "size"), [("m/s", 1), ("knots", 1852 / 3600), ("km/h", 1 / 3.6)])
def test_speed_and_course_are_the_velocity(unit, size):
    polar = {"gps": GPS, "velocity": VELOCITY | {"unit": unit, "std": 0.2 / size}}
    kf = KalmanFilter(**STEADY, measure=polar, interval=0.95)
    found = kf.filter(LOG.with_columns(pl.col("speed") / size))
    plain = KalmanFilter(**STEADY, measure={"gps": GPS, "east_rate": 0.2, "north_rate": 0.2})
    wanted = plain.filter(LOG.with_columns(east_rate=MEASURED[:, 0], north_rate=MEASURED[:, 1]))
    assert_same(moments(found, kf.states), moments(wanted, kf.states))
    east, north = wanted["east_rate_pred"].to_numpy(), wanted["north_rate_pred"].to_numpy()
    assert_same(
        [found["speed_pred"] * size, found["course_pred"]],
        [np.hypot(east, north), np.degrees(np.arctan2(east, north)) % 360],
    )
    for name in "speed", "course":
        low, middle, high = (found[f"{name}_{end}"][1:] for end in ("low", "pred", "high"))
        assert ((low <= middle) & (middle < high)).all()


@pytest.mark.parametrize("course", [np.nan, 360.0, -1.0, 511.0])
def test_a_standstill_needs_no_course_and_a_speed_does(course):
    kf = KalmanFilter(**STEADY, measure={"gps": GPS, "velocity": VELOCITY})
    still = kf.clone().filter(LOG[:1].with_columns(speed=0.1, course=course))
    assert still.select("east_rate", "north_rate", "east_rate_std").row(0) == (0, 0, 0.2)
    assert np.isnan(kf.filter(LOG[:1].with_columns(speed=9.0, course=course))["east_rate"][0])


def test_a_vehicle_beats_one_motion_and_hindsight_beats_both():
    kf = KalmanFilter(**VEHICLE)
    smoothed, filtered = kf.smooth(LOG), kf.filter(LOG)
    steady = KalmanFilter(**STEADY, measure={"gps": GPS})
    assert drives.error(smoothed, TRUTH) < 0.8 * drives.error(steady.smooth(LOG), TRUTH)
    assert drives.error(filtered, TRUTH) < 0.85 * drives.error(steady.filter(LOG), TRUTH)
    parked = np.hypot(*RATES.T) < 1e-6
    for table, share in (filtered, 0.8), (smoothed, 0.95):
        assert ((table["parked_prob"].to_numpy() > 0.5) == parked).mean() > share
        scores = (drives.in_metres(table) - TRUTH) / table.select("lon_std", "lat_std").to_numpy()
        assert 0.6 < scores.std() < 1.2
    assert np.isfinite(smoothed["east_rate"][0])


def test_a_vehicle_that_is_first_seen_at_speed_is_not_parked():
    kf = KalmanFilter(**VEHICLE | {"measure": {"gps": GPS, "velocity": VELOCITY}})
    first = kf.filter(LOG[:1].with_columns(speed=6.0, course=90.0))
    assert first.select("east_rate", "parked_prob").row(0) == pytest.approx((6, 0))


def test_smoothed_modes_are_near_the_sum_over_all_paths():
    z, drifts = np.array([0.1, -0.2, 0.0, 0.1, 2.0, 4.1, 5.9]), {"calm": 0.05, "brisk": 1.5}
    count, weights, means = len(z), [], []
    paths = np.array(list(itertools.product([0, 1], repeat=count)))
    for path in paths:
        loads, sources = [], np.eye(2 + 2 * count)  # each state, from the prior and each noise
        load = sources[:2]
        for k, mode in enumerate(path):
            F, Q = constant_velocity(1, list(drifts.values())[mode])
            load = F @ load + np.linalg.cholesky(Q) @ sources[2 + 2 * k : 4 + 2 * k]
            loads.append(load[0])
        P = np.array(loads) @ np.array(loads).T
        S = P + 0.09 * np.eye(count)
        chance = np.where(np.diff(path), 0.05, 0.95).prod()
        weights.append(chance * np.exp(-z @ np.linalg.solve(S, z) / 2) / np.linalg.det(S) ** 0.5)
        means.append(P @ np.linalg.solve(S, z))
    modes = {name: {"drift": drift} for name, drift in drifts.items()}
    job = {"motion": "constant_velocity", "measure": {"z": 0.3}, "x0": [0, 0], "P0": np.eye(2)}
    kf, frame = KalmanFilter(**job, modes=modes, lag=6), pl.DataFrame({"z": z})
    table = kf.smooth(frame)
    assert table["z"].to_numpy() == pytest.approx(np.average(means, 0, weights), abs=0.05)
    assert table["brisk_prob"].to_numpy() == pytest.approx(np.average(paths, 0, weights), abs=0.15)
    assert kf.filter(frame)["z_lagged"][-1] == pytest.approx(table["z"][0])


def test_equal_modes_smooth_as_one():
    kf = KalmanFilter(**STEADY, measure={"gps": GPS})
    twins = kf.clone({"modes": {"a": {}, "b": {}}})
    assert_same(*(moments(each.smooth(LOG[:30]), kf.states) for each in (twins, kf)))


def test_a_repeated_fix_averages_nothing_away():
    frozen, parked = FIXES.copy(), np.hypot(*RATES.T) < 1e-6
    for k in np.flatnonzero(parked[1:] & parked[:-1]):
        frozen[k + 1] = frozen[k]
    table = KalmanFilter(**VEHICLE).filter(drives.log_of(frozen))
    assert drives.error(table, TRUTH) < np.std(frozen - TRUTH)
    assert table["lat_std"].filter(parked).min() > 2
    assert table["parked_prob"].filter(parked).median() > 0.5


def test_copies_of_a_fix_between_its_updates_are_left_out():
    log = LOG[np.arange(2000) // 5].with_columns(time=np.arange(2000) / 5)
    table = KalmanFilter(**VEHICLE).filter(log)
    assert table["status"][20:25].to_list() == ["ok", *["missing"] * 4]
    assert drives.error(table[::5], TRUTH[:400]) < 0.8 * 4


def test_a_bias_matches_the_joint_gaussian():
    times = np.cumsum(np.random.default_rng(0).uniform(1, 20, 30))
    gps = GPS | {"std": 0.5, "bias": {"std": 3.0, "time": "1m"}}
    kf = KalmanFilter(motion="level", drift=0, time="time", measure={"gps": gps})
    last = kf.filter(drives.log_of(FIXES[:30]).with_columns(time=times))[-1]
    errors = 9 * np.exp(-np.abs(times - times[:, None]) / 60) + 0.25 * np.eye(30)
    weights = np.linalg.solve(errors, np.ones(30))
    assert last["lat_std"][0] == pytest.approx(weights.sum() ** -0.5)
    assert drives.in_metres(last)[0] == pytest.approx(
        weights @ FIXES[:30] / weights.sum(), abs=1e-4
    )


def test_a_position_under_matrices_is_that_under_the_named_motion():
    named = KalmanFilter(**STEADY, measure={"gps": GPS})
    Q = [["dt^3/3", 0, 0, "dt^2/2"], [0, "dt^3/3", "dt^2/2", 0]]
    Q += [[0, "dt^2/2", "dt", 0], ["dt^2/2", 0, 0, "dt"]]
    steps = {"lat": "lat + north_rate*dt", "lon": "lon + east_rate*dt"}
    own = KalmanFilter(states=named.states, next=steps, Q=Q, measure={"gps": GPS}, time="time")
    assert_same(*(moments(each.filter(LOG), named.states) for each in (own, named)))


UNICYCLE = {
    "states": ["lat", "lon", "heading"],
    "next": {"lat": "lat + speed*cos(heading)*dt", "lon": "lon + speed*sin(heading)*dt"},
    "Q": {"lat": "0.01*dt", "lon": "0.01*dt"},
    "x0": {"heading": 1.0},
    "P0": {"heading": 0.25},
    "measure": {"gps": GPS},
    "time": "time",
}


def test_a_prior_leaves_the_position_to_the_first_fix():
    line = np.arange(60)[:, None] * 5.0 * [np.sin(0.7), np.cos(0.7)]
    log = drives.log_of(np.vstack([[np.nan] * 2, line[1:]])).with_columns(speed=5.0)
    table = KalmanFilter(**UNICYCLE).filter(log)
    assert np.isnan(table["lat"][0])
    assert table.select("lat", "lat_std", "heading").row(1) == pytest.approx((log["lat"][1], 4, 1))
    assert table["heading"][-1] == pytest.approx(0.7, abs=0.005)


@pytest.mark.parametrize("method", ["ekf", "ukf"])
def test_a_true_speed_alone_does_not_make_the_track_worse(shared_data, method):
    speed = {"of": "hypot(east_rate, north_rate)", "std": 0.2}
    for truth, rates in drives.real_drive(shared_data), np.zeros((2, 300, 2)):
        random = np.random.default_rng(0)
        log = drives.log_of(random.normal(truth, 4), random.normal(rates, 0.2))
        without, with_speed = (
            KalmanFilter(**STEADY, method=method, measure=measure).filter(log)
            for measure in ({"gps": GPS}, {"gps": GPS, "speed": speed})
        )
        assert drives.error(with_speed, truth) < drives.error(without, truth)
    assert (with_speed["east_rate"] / with_speed["east_rate_std"])[1:].abs().max() < 4  # parked


@pytest.mark.parametrize(
    ("job", "message"),
    [
        (VEHICLE | {"drift": {"parkd": 1}}, "Did you mean 'parked'"),
        (VEHICLE | {"modes": {"a": {}, "b": {}}}, "does not go with"),
        (VEHICLE | {"measure": {"gps": GPS, "height": 1}}, "no entry for 'height'"),
        (VEHICLE | {"measure": {"v": VELOCITY}}, "need a position"),
        (VEHICLE | {"measure": {"gps": GPS, "v": {"speed": "s", "std": 1}}}, "is a velocity"),
        (VEHICLE | {"measure": {"gps": GPS | {"bias": {"std": "a", "time": 9}}}}, "a number"),
        (STEADY | {"motion": "level", "measure": {"gps": GPS, "v": VELOCITY}}, "east_rate"),
        (UNICYCLE | {"states": ["heading", "lat", "lon"]}, "must begin with"),
        (UNICYCLE | {"next": {"lon": "lon + dt/cos(lat)"}}, "only add metres"),
        (UNICYCLE | {"x0": {"lat": 50}}, "starts from its first fix"),
    ],
)
def test_a_mistake_is_named(job, message):
    with pytest.raises(UserError, match=message):
        KalmanFilter(**job)
