"""Signals with parts, together with the filter's other features and with awkward data."""

import pickle

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from polars.testing import assert_frame_equal

from streamest import KalmanFilter
from streamest.errors import UserError
from streamest.estimators.core.simulation import simulate
from streamest.models import build_model
from tests.signals.structural import Process, cycle

SEASON = {"period": 12, "harmonics": 2, "drift": 0.01}
CYCLE = {"motion": "level", "drift": 0.02, "measure": {"y": 0.5}, "seasons": [SEASON]}
WANDER = {"wander": {"std": 0.3, "time": 4}}
# Without a season, a small model keeps its covariance as factors.
BOTH_FORMS = pytest.mark.parametrize("seasons", [[SEASON], None], ids=["plain", "factored"])


def make(**changes):
    return KalmanFilter(**CYCLE | {"time": "t"} | changes)


def changed(frame, where, by):
    return frame.with_columns(pl.col("y", "truth") + by * where)


def test_the_output_has_the_signal_and_one_column_for_each_part():
    day = {"period": "1d", "harmonics": 2, "drift": 1e-4}
    kf = make(motion="constant_velocity", seasons=[day], regressors=["x"], **WANDER)
    frame = cycle(100).with_columns(t=pl.from_epoch(pl.col("t").cast(int) * 7200))
    table = kf.filter(frame, "state")
    parts = ["y_trend", "y_rate", "y_season_1d", "y_wander", "y_per_x"]
    assert table.columns == ["t", "status", "nis", "y_pred", "y", *parts]
    total = (
        table["y_trend"] + table["y_season_1d"] + table["y_wander"] + table["y_per_x"] * frame["x"]
    )
    assert_allclose(total[50:], table["y"][50:])
    assert kf.states[2:6] == [f"y_season_1d_{end}" for end in ("cos1", "sin1", "cos2", "sin2")]
    assert kf.state["y_season_1d_cos1"] + kf.state["y_season_1d_cos2"] == table["y_season_1d"][-1]
    assert kf.covariance[0, 0] > 0


def test_a_loop_a_frame_and_a_pickle_give_one_answer():
    frame = cycle(60, uneven=True, gaps=0.1)
    whole, kf = make(**WANDER, gate=0.999), make(**WANDER, gate=0.999)
    forecasts = whole.filter(frame)["y_pred"]
    for row, forecast in zip(frame.to_dicts(), forecasts, strict=True):
        assert_allclose(kf.predict_one(row).get("y", np.nan), forecast, rtol=1e-14)
        kf.learn_one(row, row)
        kf = pickle.loads(pickle.dumps(kf))
    assert (kf.state, kf.log_likelihood) == (whole.state, whole.log_likelihood)


@pytest.mark.parametrize("rows", [8, 60])
def test_the_gain_moves_the_state_by_the_innovation(rows):
    kf, frame = make(), cycle(rows)
    kf.learn_many(frame[:-1])
    row = frame.row(-1, named=True)
    before = kf.forecast(row)
    kf.learn_one(row, row)
    moved = np.array([*kf.state.values()]) - [*before.state.values()]
    assert_allclose(moved, kf.gain @ kf.innovation)
    assert_allclose(kf.innovation_covariance, before.reading_covariance)


def test_quantities_have_numbers_of_their_own():
    frame = cycle(60, gaps=0.2).with_columns(z=1e6 * cycle(60, seed=1)["y"])
    both = make(
        measure={"y": 0.5, "z": 4e5},
        drift={"y": 0.02, "z": 1e4},
        seasons=[SEASON | {"drift": {"y": 0.01, "z": 0}}],
        wander={"std": {"y": 0.3, "z": 0}, "time": 4},
    ).filter(frame, "std")
    alone = make(**WANDER).filter(frame, "std").drop("status", "nis")
    assert_frame_equal(both.select(alone.columns), alone, check_exact=True)
    assert (both["z_wander"] == 0).all()


def test_correlated_twin_sensors_act_as_their_mean():
    frame = cycle(60).with_columns(b=cycle(60, seed=1)["y"]).rename({"y": "a"})
    twins = {"measure": {"a": {"of": "y"}, "b": {"of": "y"}}, "R": [[0.4, 0.1], [0.1, 0.4]]}
    mean = make().filter(frame.with_columns(y=(pl.col("a") + pl.col("b")) / 2))
    columns = ["y", "y_std", "y_trend", "y_season_12_std"]
    assert_allclose(make(**twins).filter(frame)[columns][12:], mean[columns][12:], rtol=1e-9)


@pytest.mark.parametrize("unit", [1e-60, 1e60])
def test_units_do_not_matter(unit):
    frame = cycle(50, uneven=True)
    usual = make(regressors=["x"]).filter(frame, "std")
    scaled = make(
        measure={"y": 0.5 * unit},
        drift=0.02 * unit,
        seasons=[SEASON | {"drift": 0.01 * unit}],
        regressors=["x"],
    ).filter(frame.with_columns(pl.col("y") * unit, pl.col("x") / unit), "std")
    for column in ("y_pred", "y", "y_trend", "y_season_12_std"):
        assert_allclose(scaled[column] / unit, usual[column], rtol=1e-8)


@BOTH_FORMS
def test_a_regressor_that_stays_zero_holds_nothing_else_back(seasons):
    frame = cycle(90).with_columns(holiday=(pl.col("t") >= 70) * 1.0)
    frame, kf = (
        changed(frame, pl.col("holiday"), 8),
        make(seasons=seasons, regressors=["holiday"], **WANDER),
    )
    table, without = kf.filter(frame), make(seasons=seasons, **WANDER)
    assert table["y_per_holiday"][:70].is_nan().all()
    columns = ["y", "y_std", "y_trend"]
    assert_allclose(table[columns][:70], without.filter(frame)[columns][:70], rtol=1e-9)
    assert_allclose(kf.smooth(frame[:70])[columns], without.smooth(frame[:70])[columns], rtol=1e-9)
    means = Process(
        CYCLE | WANDER | {"seasons": seasons or [], "regressors": {"holiday": 0}}
    ).joint_gaussian(frame)[0]
    assert_allclose(table["y_per_holiday"][-1], means[-1, -1], rtol=1e-9)
    assert_allclose(kf.smooth(frame)["y"], means[:, 0], rtol=1e-9)


@pytest.mark.parametrize("harmonics", [6, 8])
def test_harmonics_that_the_sampling_cannot_tell_apart_do_no_harm(harmonics):
    frame, kf = cycle(400), make(seasons=[SEASON | {"harmonics": harmonics}])
    table = kf.filter(frame)
    assert table["y_pred"][13:].is_finite().all()
    assert table["y_season_12"][13:].is_finite().all()
    assert np.isnan(kf.state["y_season_12_sin6"])
    assert kf.predict_one({"t": 400.5}) == {}
    assert (table["y"] - frame["truth"])[100:].std() < 0.25
    assert (kf.smooth(frame)["y_season_12"] - frame["truth"]).std() < 0.2


def test_a_harmonic_of_an_earlier_season_is_left_out():
    kf = make(seasons=[SEASON, {"period": 36, "harmonics": 4, "drift": 0}])
    assert [name[-1] for name in kf.states if "36_cos" in name] == ["1", "2", "4"]


@pytest.mark.parametrize("drift", [0, 0.1])
def test_readings_without_noise(drift):
    frame = cycle(40).with_columns(y="truth")
    kf = make(measure={"y": 0}, drift=drift, seasons=[SEASON | {"drift": 0}])
    table = kf.filter(frame)
    assert_allclose(table["y"], frame["y"], rtol=1e-10)
    assert_allclose(table["y_pred"][12:], frame["y"][12:], rtol=1e-10)
    assert not table["nis"].is_infinite().any()
    assert_allclose(kf.smooth(frame)["y_trend"], 50, rtol=1e-10)


@BOTH_FORMS
def test_wander_starts_from_its_stationary_law(seasons):
    first = make(seasons=seasons, **WANDER).filter(cycle(1)).row(0, named=True)
    assert (first["y_wander"], first["y_wander_std"]) == pytest.approx((0, 0.3))


@BOTH_FORMS
def test_a_clock_restart_keeps_only_the_coefficients(seasons):
    frame = changed(cycle(200), pl.col("x"), 2)
    again = changed(cycle(40, seed=1), pl.col("x") + 500, 2)
    table = make(seasons=seasons, regressors=["x"], **WANDER).filter(pl.concat([frame, again]))
    at = table["status"].to_list().index("reset")
    for column in ("y_per_x", "y_per_x_std"):
        assert table[column][at] == pytest.approx(table[column][199])
    assert table["y_wander_std"][at] == pytest.approx(0.3)
    assert table["y"][at] == pytest.approx(again["y"][at - 200])


@pytest.mark.parametrize("size", [30, 1e9, 1e30])
@pytest.mark.parametrize("motion", ["level", "constant_velocity"])
def test_a_wild_value_leaves_the_seasons_alone(size, motion):
    frame = cycle(200)
    wild = frame.with_columns(pl.col("y") + size * (pl.col("t") == 100))
    kf = make(gate=0.999, motion=motion, drift=0.002)
    assert (kf.filter(wild)["y"] - frame["truth"])[102:].abs().max() < 0.6
    smoothed = kf.smooth(wild)
    assert smoothed["status"][100] == "outlier"
    assert (smoothed["y"] - frame["truth"]).abs().max() < 0.5


@pytest.mark.parametrize("row", [0, 3, 7])
def test_a_wild_value_among_the_first_is_soon_forgotten(row):
    frame = cycle(100)
    wild = frame.with_columns(pl.col("y") + 9999 * (pl.col("t") == row))
    assert (make(gate=0.999).filter(wild)["y"] - frame["truth"])[40:].abs().max() < 1


@pytest.mark.parametrize("size", [30, 1e9])
def test_a_step_goes_to_the_trend_and_hindsight_crosses_it(size):
    frame, kf = changed(cycle(200), pl.col("t") >= 25, size), make(gate=0.999)
    table, smoothed = kf.filter(frame), kf.smooth(frame)
    assert table["status"][25] == "jump"
    assert (table["y"] - frame["truth"])[26:].abs().max() < 1
    assert (smoothed["y_trend"] - 50 - size * (frame["t"] >= 25).cast(float)).abs().max() < 0.4
    assert smoothed["y_season_12_std"][24] < 0.6 * table["y_season_12_std"][24]


def test_calibrated_intervals_cover_although_the_noise_is_misstated():
    frame = cycle(3000, gaps=0.1)
    table = make(measure={"y": 0.05}, drift=0.002, calibrate=True, interval=0.9, gate=0.999).filter(
        frame
    )
    assert table["y_pred_std"][20:].is_finite().all()
    covered = frame["y"].is_between(table["y_low"], table["y_high"]).filter(frame["y"].is_finite())
    assert covered[300:].mean() == pytest.approx(0.9, abs=0.03)


@BOTH_FORMS
def test_lag_is_the_smoother_so_far_and_a_forecast_is_a_missing_row(seasons):
    frame = cycle(40, uneven=True)
    kf = make(seasons=seasons, regressors=["x"], lag=5, forecast=2.5)
    last = kf.filter(frame, "std").row(-1, named=True)
    smoothed = kf.smooth(frame).row(-6, named=True)
    ahead = kf.filter(frame[-1].with_columns(pl.col("t") + 2.5, y=np.nan)).row(0, named=True)
    for name in ("y", "y_trend", "y_per_x"):
        for end in ("", "_std"):
            assert last[f"{name}_lagged{end}"] == pytest.approx(smoothed[name + end], rel=1e-12)
            assert last[f"{name}_forecast{end}"] == pytest.approx(ahead[name + end], rel=1e-12)


def test_a_simulated_feed_has_the_errors_that_the_filter_states():
    table = (
        CYCLE | WANDER | {"motion": "constant_velocity", "damping": 9, "regressors": {"x": 0.01}}
    )
    feed = pl.concat(simulate(build_model("kalman", table, time="t"), rows=4000, seed=3)).rename(
        {"_time": "t"}
    )
    found = make(**table).filter(feed)[100:]
    assert found["nis"].mean() == pytest.approx(1, abs=0.08)
    assert feed["y_season_12_true"][:12].std() > 0.5
    for name in ("y", "y_wander", "y_rate"):
        errors = (found[name] - feed[f"{name}_true"][100:]) / found[f"{name}_std"]
        assert errors.std() == pytest.approx(1, abs=0.15)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"seasons": [SEASON | {"period": 0}]}, r"seasons\[0\].period must be a positive"),
        ({"seasons": [SEASON | {"period": "daily"}]}, "period must be a number, or text"),
        ({"seasons": [SEASON | {"harmonics": 0}]}, "harmonics"),
        ({"seasons": [SEASON | {"harmonics": 500}]}, "from 1 to 1000 states"),
        ({"seasons": [SEASON | {"drift": -1}]}, "standard deviation"),
        ({"seasons": [SEASON | {"drift": {"z": 1}}]}, "there is no 'z'"),
        ({"seasons": [SEASON | {"harmonic": 1}]}, "Unknown key"),
        ({"seasons": [SEASON, SEASON]}, "adds nothing"),
        ({"seasons": ["1d"]}, "fit` can learn it"),
        ({"wander": {"std": 1}}, "wander.time' is required"),
        ({"wander": {"std": "x", "time": 1}}, "must be a number"),
        ({"regressors": ["y"]}, "no input"),
        ({"regressors": ["t"]}, "no input"),
        ({"damping": 3}, "has a rate"),
        ({"damping": -3, "motion": "constant_velocity"}, "must be a positive"),
        ({"modes": {"a": {}, "b": {}}}, "do not go with `modes`"),
        ({"measure": {"gps": {"lat": "a", "lon": "b", "std": 1}}}, "position"),
        ({"motion": None, "drift": None, "states": ["y"], "F": 1, "Q": 1}, "named `motion`"),
    ],
)
def test_mistakes_are_named(changes, message):
    with pytest.raises(UserError, match=message):
        build_model("kalman", CYCLE | changes, time="t")


def test_a_span_as_text_needs_a_time_column():
    with pytest.raises(UserError, match="needs `time`"):
        make(time=None, seasons=[SEASON | {"period": "1d"}])


def test_real_co2_is_forecast_better_than_by_its_last_value(shared_data):
    frame = pl.read_csv(
        shared_data / "series" / "co2.csv", schema_overrides={"timestamp": pl.Datetime}
    )
    table = KalmanFilter(
        time="timestamp",
        motion="constant_velocity",
        drift=3e-12,
        seasons=[{"period": "365.25d", "harmonics": 4, "drift": 5e-6}],
        wander={"std": 0.3, "time": "5w"},
        measure={"value": 0.27},
    ).filter(frame)
    errors = (table["value_pred"] - frame["value"])[100:]
    assert errors.std() < 0.8 * frame["value"].diff()[100:].std()
    assert 2.5 < table["value_season_365.25d"][100:].max() < 4
