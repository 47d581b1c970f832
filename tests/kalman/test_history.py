"""Late rows, forecasts and fixed-lag smoothing."""

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamest import KalmanFilter
from tests.kalman.oracles import assert_same, constant_velocity

JOB = {"motion": "constant_velocity", "drift": 0.5, "measure": {"z": 1.0}, "time": "t"}
ESTIMATES = ["z", "z_rate", "z_std", "z_rate_std"]


def track(rows, seed=0):
    random = np.random.default_rng(seed)
    t = random.uniform(0.1, 2, rows).cumsum()
    return pl.DataFrame({"t": t, "z": t + random.normal(size=rows)})


@given(st.integers(0, 1000), st.sampled_from([{}, {"gate": 0.9}, {"adapt": 5}]))
def test_rewinding_gives_the_state_of_sorted_input(seed, options):
    ordered = track(25, seed)
    arrived = ordered[np.argsort(np.arange(25) + np.random.default_rng(seed).uniform(0, 6, 25))]
    kf, reference = KalmanFilter(**JOB, **options, rewind=6), KalmanFilter(**JOB, **options)
    table = kf.filter(arrived)
    reference.filter(ordered)
    assert "late" not in table["status"].to_list()
    np.testing.assert_array_equal(list(kf.state.values()), list(reference.state.values()))
    np.testing.assert_array_equal(kf.covariance, reference.covariance)
    for k in (3, 11, 20):
        known = arrived[: k + 1].filter(pl.col("t") <= arrived["t"][k]).sort("t")
        assert table[k].equals(reference.clone().filter(known)[-1])
    assert kf.smooth(arrived).sort("t").equals(reference.smooth(ordered))


def test_a_row_beyond_the_history_is_late():
    frame = pl.DataFrame({"t": [0.0, 1, 2, 3, 4, 2.5, 1.5], "z": 0.0})
    assert KalmanFilter(**JOB, rewind=2).filter(frame)["status"][-2:].to_list() == ["ok", "late"]


@pytest.mark.parametrize("rewind", [0, 4, 32])
def test_a_clock_that_restarts_begins_a_new_track(rewind):
    first, second = track(100), track(100, 1)
    kf = KalmanFilter(**JOB, rewind=rewind)
    both = pl.concat([first.with_columns(pl.col("t") + 1e6), second])
    lost = 2
    for method in "smooth", "filter":
        table, alone = getattr(kf, method)(both), getattr(kf.clone(), method)(second[lost:])
        assert table["status"][100 : 101 + lost].to_list() == ["late"] * lost + ["reset"]
        assert table[100 + lost :][ESTIMATES].equals(alone[ESTIMATES])


@pytest.mark.parametrize(("rewind", "late"), [(0, 11), (16, 0)])
def test_machine_temperature(shared_data, rewind, late):
    log = pl.read_csv(shared_data / "logs" / "machine-temperature.csv", try_parse_dates=True)
    kf = KalmanFilter(
        motion="level", drift=0.05, measure={"value": 1}, time="timestamp", rewind=rewind
    )
    assert (kf.filter(log)["status"] == "late").sum() == late


def test_a_fixed_lag_equals_smoothing_the_rows_so_far():
    frame = track(20)
    table = KalmanFilter(**JOB, lag=3).filter(frame)
    assert table["z_lagged"][:3].is_nan().all()
    assert table[ESTIMATES].equals(KalmanFilter(**JOB).filter(frame)[ESTIMATES])
    for k in range(3, 20):
        lagged = table.select("z_lagged", "z_rate_lagged", "z_lagged_std", "z_rate_lagged_std")
        assert lagged.row(k) == KalmanFilter(**JOB).smooth(frame[: k + 1])[ESTIMATES].row(k - 3)
        assert table["lagged_by"][k] == frame["t"][k] - frame["t"][k - 3]


def test_forecasts():
    kf, frame = KalmanFilter(**JOB, forecast=7), track(10)
    last = kf.filter(frame).row(-1, named=True)
    F, Q = constant_velocity(7, 0.5)
    x, P = F @ list(kf.state.values()), F @ kf.covariance @ F.T + Q
    assert_same([last["z_forecast"], last["z_rate_forecast_std"] ** 2], [x[0], P[1, 1]])
    for ahead in kf.forecast(horizon=7), kf.forecast({"t": frame["t"][-1] + 7}):
        found = [list(ahead.state.values()), ahead.covariance, ahead.readings["z"]]
        assert_same([*found, ahead.reading_covariance], [x, P, x[0], [[P[0, 0] + 1]]])
    assert kf.state["z"] == last["z"]


def test_without_time_a_horizon_counts_rows():
    kf = KalmanFilter(states=["z"], F=0.5, Q=1, measure={"z": 0}, forecast=2)
    assert kf.filter(pl.DataFrame({"z": [8.0]}))["z_forecast"][0] == 2
    assert kf.forecast(horizon=3).covariance[0, 0] == pytest.approx(1 + 1 / 4 + 1 / 16)
