"""Filters that change as they go: multiple models, and learned noise."""

import numpy as np
import polars as pl
import pytest
from scipy.linalg import expm

from streamest import KalmanFilter
from tests.kalman.oracles import assert_same, constant_velocity, moments, textbook_update

DRIFTS = {"calm": 0.05, "brisk": 1.0, "wild": 5.0}
MODES = {name: {"drift": drift} for name, drift in DRIFTS.items()}
JOB = {"motion": "constant_velocity", "measure": {"z": 1.0}}


def blend(weights, estimates):
    mean = sum(w * x for w, (x, _) in zip(weights, estimates, strict=True))
    spreads = (P + np.outer(x - mean, x - mean) for x, P in estimates)
    return mean, sum(w * P for w, P in zip(weights, spreads, strict=True))


def test_matches_the_textbook():
    z = np.random.default_rng(0).normal(size=25) + np.abs(np.arange(25) - 12) * 3 - 36
    switching = expm((np.ones((3, 3)) - 3 * np.eye(3)) / 2 / 8)
    estimates, chances, blends, paths = [(np.zeros(2), np.eye(2))] * 3, np.ones(3) / 3, [], []
    likelihood = 0
    for reading in z:
        arriving = chances @ switching
        mixed = [blend(chances * switching[:, k] / arriving[k], estimates) for k in range(3)]
        for k, drift in enumerate(DRIFTS.values()):
            F, Q = constant_velocity(1, drift)
            x, P = F @ mixed[k][0], F @ mixed[k][1] @ F.T + Q
            *mixed[k], density = textbook_update(x, P, reading - x[:1], np.eye(1, 2), np.eye(1))
            arriving[k] *= density
        estimates, chances = mixed, arriving / arriving.sum()
        likelihood += np.log(arriving.sum())
        blends.append(blend(chances, estimates))
        paths.append(chances)
    kf = KalmanFilter(**JOB, modes=MODES, dwell=8, x0=[0, 0], P0=np.eye(2))
    table = kf.filter(pl.DataFrame({"z": z}))
    assert_same(moments(table, kf.states), zip(*blends, strict=True))
    assert_same(
        [table.select(f"{name}_prob" for name in MODES), kf.log_likelihood], [paths, likelihood]
    )


def test_beats_each_of_its_modes_on_a_manoeuvring_track():
    push = np.tile(np.r_[np.zeros(80), np.full(10, 1.0), np.zeros(80), np.full(10, -1.0)], 10)
    truth = push.cumsum().cumsum()
    frame = pl.DataFrame({"z": truth + np.random.default_rng(0).normal(size=len(truth))})
    modes = {"cruise": {"drift": 0.01}, "turn": {"motion": "constant_acceleration", "drift": 0.4}}

    def error(**settings):
        return np.sqrt(
            np.mean((KalmanFilter(**JOB | settings).filter(frame)["z"].to_numpy() - truth) ** 2)
        )

    assert error(modes=modes) < 0.9 * min(error(**mode) for mode in modes.values())


def test_a_reading_that_no_mode_expects_leaves_probabilities_finite():
    kf = KalmanFilter(**JOB, modes=MODES)
    table = kf.filter(pl.DataFrame({"z": [0.0] * 20 + [1e6] * 100}))
    assert table["wild_prob"][20] == 1
    assert sum(kf.mode_probabilities.values()) == pytest.approx(1)
    assert kf.mode_probabilities["calm"] > 0.5


@pytest.mark.parametrize("gate", [None, 0.999])
def test_the_noise_of_an_ageing_sensor_is_learned(gate):
    random = np.random.default_rng(0)
    noise = np.r_[np.ones(5000), np.linspace(1, 4, 5000), np.full(5000, 4)]
    z = random.normal(0, 0.1, len(noise)).cumsum() + random.normal(0, noise)
    kf = KalmanFilter(motion="level", drift=0.1, measure={"z": 1}, adapt=300, gate=gate)
    table = kf.filter(pl.DataFrame({"z": z}))
    assert table["z_noise_scale"][2000:5000].mean() == pytest.approx(1, rel=0.05)
    assert table["z_noise_scale"][-3000:].mean() == pytest.approx(4, rel=0.05)
    assert table["nis"][-3000:].mean() == pytest.approx(1, rel=0.1)
