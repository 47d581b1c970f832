"""Small inputs that trip filters, each with its exact answer, through every interface."""

import math

import numpy as np
import polars as pl
import pytest

from streamest import KalmanFilter

SCALAR = {"states": ["x"], "measure": ["z"], "F": 1, "H": 1, "R": 1, "Q": 0, "x0": 0, "P0": 1}
EYE = np.eye(2)
PAIR = {"states": ["a", "b"], "measure": ["y", "z"], "x0": [0, 0], "Q": 0 * EYE}
PAIR |= {"F": EYE, "H": EYE, "R": EYE, "P0": EYE}
TIMED = SCALAR | {"Q": "dt", "time": "t"}
OUT_OF_ORDER = {"t": [0, 1, 3, 2], "z": [None, 1, 3, 2]}

CASES = {
    **{
        f"a reading of {bad}": (SCALAR, {"z": [1.0, bad, 3.0]}, [4 / 3], [[1 / 3]])
        for bad in (math.nan, None, math.inf, -math.inf)
    },
    "partly missing": (PAIR, {"y": [1], "z": [None]}, [0.5, 0], [[0.5, 0], [0, 1]]),
    "partly missing, correlated": (
        PAIR | {"R": [[1, 0.9], [0.9, 1]]},
        {"y": [None], "z": [1]},
        [0, 0.5],
        [[1, 0], [0, 0.5]],
    ),
    "perfect sensor, no prior": (
        SCALAR | {"Q": 1, "R": 0, "x0": None, "P0": None},
        {"z": [3, 5]},
        [5],
        [[0]],
    ),
    "perfect sensor": (SCALAR | {"R": 0}, {"z": [3, 3]}, [3], [[0]]),
    "a perfect reading repeated leaves other states alone": (
        PAIR | {"measure": ["z"], "H": [[0.3, 0.7]], "R": 0},
        {"z": [0.58] * 3},
        [0.3, 0.7],
        np.array([[49, -21], [-21, 9]]) / 58,
    ),
    "sure prior": (SCALAR | {"P0": 0, "x0": 2}, {"z": [9]}, [2], [[0]]),
    "irregular time": (TIMED, {"t": [0, 1, 11], "z": [None, 1, 5]}, [162 / 35], [[32 / 35]]),
    "late, rewound": (TIMED | {"rewind": 4}, OUT_OF_ORDER, [17 / 7], [[13 / 21]]),
    "late, not applied": (TIMED, OUT_OF_ORDER, [26 / 11], [[8 / 11]]),
}


@pytest.mark.parametrize("by_frame", [False, True])
@pytest.mark.parametrize("case", CASES)
def test_exact_answer(case, by_frame):
    settings, data, state, covariance = CASES[case]
    kf, frame = KalmanFilter(**settings), pl.DataFrame(data)
    if by_frame:
        kf.filter(frame)
    else:
        for row in frame.iter_rows(named=True):
            kf.learn_one(row, row)
    np.testing.assert_allclose(list(kf.state.values()), state, rtol=1e-14, atol=1e-15)
    np.testing.assert_allclose(kf.covariance, covariance, rtol=1e-14, atol=1e-15)


def test_ill_conditioned_readings():
    kf = KalmanFilter(**PAIR | {"H": [[1, 1], [1, 1 + 1e-9]], "R": 1e-18 * EYE})
    kf.learn_one({}, {"y": 0, "z": 0})
    np.testing.assert_allclose(kf.covariance, [[0.4, -0.4], [-0.4, 0.4]], rtol=1e-6)


def test_a_late_row_reports_the_state_as_it_stands():
    last = KalmanFilter(**TIMED).filter(pl.DataFrame(OUT_OF_ORDER)).row(-1, named=True)
    assert (last["status"], last["x"]) == ("late", pytest.approx(26 / 11))
    assert math.isnan(last["nis"]) and math.isnan(last["z_pred"])


def test_smoother_with_changing_f():
    table = KalmanFilter(**SCALAR | {"F": "f"}).smooth(pl.DataFrame({"f": [1, 2], "z": [1, 2]}))
    assert table["x"].to_list() == pytest.approx([5 / 6, 5 / 3])


@pytest.mark.parametrize("method", ["ekf", "ukf"])
@pytest.mark.parametrize("formula", ["x", "degrees(atan2(sin(radians(x)), cos(radians(x))))"])
def test_angles_wrap(formula, method):
    measure = {"z": {"of": formula, "std": 1, "angle": "deg"}}
    kf = KalmanFilter(
        states=["x"], F=1, Q=0, x0=179, P0=1, measure=measure, gate=0.999, method=method
    )
    kf.learn_one({}, {"z": -179})
    assert kf.status == "ok"
    assert (kf.innovation[0], kf.nis, kf.state["x"]) == pytest.approx((2, 2, 180))


def test_a_first_angle_is_taken_as_written():
    kf = KalmanFilter(
        motion="constant_velocity", drift=1, measure={"a": {"std": 1, "angle": "deg"}}
    )
    assert kf.filter(pl.DataFrame({"a": [358, 1]}))["a"].to_list() == [358, 361]


@pytest.mark.parametrize("prior", [{}, {"x0": [0, 10], "P0": EYE}])
def test_the_gate_cannot_lock_out(prior):
    t = np.r_[0:50, 110:140].astype(float)
    z = 10 * t + np.random.default_rng(0).normal(size=len(t))
    z[50] += 300  # plausible after the gap, so it is accepted and the true readings look wild
    kf = KalmanFilter(
        motion="constant_velocity", drift=0.5, measure={"z": 1}, time="t", gate=0.999, **prior
    )
    assert np.abs(kf.clone().filter(pl.DataFrame({"t": t, "z": z}))["z"] - 10 * t)[51:].max() < 4
    kf = kf.clone({"jumps": 0})
    table = kf.filter(pl.DataFrame({"t": t, "z": z}))
    assert table["status"][50:56].to_list() == ["ok", *["outlier"] * 4, "reset"]
    assert np.abs(table["z"][55:] - 10 * t[55:]).max() < 4


def test_one_sensor_cannot_hide_the_lock_out_of_another():
    measure = {"z": 1, "speed": {"of": "z_rate", "std": 0.1}}
    kf = KalmanFilter(motion="constant_velocity", drift=0.01, measure=measure, gate=0.999)
    for k in range(60):
        kf.learn_one({}, {"speed": 0.0} if k % 2 else {"z": 0.0 if k < 30 else 500.0})
    assert kf.state["z"] == pytest.approx(500)


def test_an_outlier_is_as_if_missing():
    z = np.random.default_rng(1).normal(size=300)
    kf = KalmanFilter(motion="constant_velocity", drift=0.5, measure={"z": 1}, gate=0.9999, jumps=0)
    wild = kf.clone().filter(pl.DataFrame({"z": np.where(np.arange(300) == 250, 1e3, z)}))
    absent = kf.filter(pl.DataFrame({"z": np.where(np.arange(300) == 250, np.nan, z)}))
    assert (wild["status"][250], absent["status"][250]) == ("outlier", "missing")
    assert wild.drop("status", "nis").equals(absent.drop("status", "nis"))


def test_an_overflowing_reading_is_an_outlier():
    kf = KalmanFilter(motion="constant_velocity", drift=1, measure={"z": 1})
    table = kf.filter(pl.DataFrame({"z": [0.0, 0, 1.7e308, -1.7e308, *[0.0] * 2000]}))
    assert table["status"][:5].to_list() == ["ok", "ok", "outlier", "outlier", "ok"]
    assert (table["z"] == 0).all()


def test_a_state_that_overflows_starts_afresh():
    kf = KalmanFilter(states=["z"], F=1e100, Q=1, measure={"z": 1})
    table = kf.filter(pl.DataFrame({"z": [1.0, None, None, None, None, 2.0]}))
    assert "reset" in table["status"].to_list()
    assert table["z"][-1] == 2


@pytest.mark.parametrize("start", [0, 0.001, 359.5])
def test_a_heading_that_starts_at_north(start):
    measure = {"h": {"std": 1, "angle": "deg"}}
    kf = KalmanFilter(motion="constant_velocity", drift=0.1, gate=0.999, measure=measure)
    for way in 1, -1:
        table = kf.clone().filter(pl.DataFrame({"h": (start + way * np.arange(20.0)) % 360}))
        assert table["h_rate"][1:].to_list() == pytest.approx([way] * 19)


@pytest.mark.parametrize("first", [(359, 1), (0, 358), (1, 359)])
@pytest.mark.parametrize("options", [{}, {"gate": 0.999}, {"R": [[1, 0.5], [0.5, 1]]}])
def test_two_compasses_either_side_of_north(first, options):
    entry = {"of": "h", "angle": "deg"} | ({} if "R" in options else {"std": 1})
    kf = KalmanFilter(
        motion="level", drift=1, measure=dict.fromkeys("ab", entry), time="t", **options
    )
    # After the long gap the forecast is north, and the compasses are either side of south.
    for t, (a, b), heading in (0, first, 0), (1, (359, 1), 0), (1e9, (179, 181), 180):
        kf.learn_one({"t": t}, {"a": a, "b": b})
        assert (kf.status, (kf.state["h"] - heading + 2) % 360 < 4) == ("ok", True)


@pytest.mark.parametrize("options", [{}, {"rewind": 3}, {"modes": {"a": {}, "b": {"drift": 1}}}])
def test_a_wild_reading_costs_only_itself(options):
    x, y = np.random.default_rng(0).normal(size=(2, 100))
    frame, wild = pl.DataFrame({"t": range(100), "x": x, "y": y}), np.arange(100) % 10 == 9
    kf = KalmanFilter(
        motion="level",
        drift=0.1,
        measure={"x": 1, "y": 1},
        gate=0.99999,
        jumps=0,
        time="t",
        **options,
    )
    for name in "xy":
        gated = kf.clone().filter(frame.with_columns(frame[name] + 99 * wild))
        absent = kf.clone().filter(frame.with_columns(frame[name] + np.where(wild, np.nan, 0)))
        assert (gated["status"] == "outlier").to_list() == wild.tolist()
        assert gated.drop("status", "nis").equals(absent.drop("status", "nis"))


def test_a_dead_sensor_does_not_unseat_its_healthy_twin():
    a, b = np.random.default_rng(0).normal(size=(2, 300))
    b[100:], a[200:] = -999, a[200:] + 50
    measure = dict.fromkeys("ab", {"of": "x", "std": 1})  # noqa: RUF024
    kf = KalmanFilter(motion="level", drift=0.1, measure=measure, gate=0.9999)
    table = kf.filter(pl.DataFrame({"a": a, "b": b}))
    assert table["x"][100:200].abs().max() < 2
    assert (table["x"][201:] - 50).abs().max() < 3


@pytest.mark.parametrize("quiet", [0, 0.01])
def test_noise_that_was_learned_too_low_cannot_lock_out(quiet):
    z = np.random.default_rng(0).normal(0, 3, 3000)
    z[500:1500] *= quiet
    kf = KalmanFilter(motion="level", drift=0.01, measure={"z": 3}, adapt=50, gate=0.999)
    assert (kf.filter(pl.DataFrame({"z": z}))["status"][1500:] != "ok").sum() < 20
