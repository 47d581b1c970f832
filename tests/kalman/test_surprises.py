"""Real changes, wild values, and uncertainty that holds."""

import numpy as np
import polars as pl
import pytest
from scipy import stats

from streamest import KalmanFilter, estimate

SEEDS = range(12)
UNITS = [1e-6, 1.0, 1e6]
DRIFTS = {"level": 0.05, "constant_velocity": 0.002}


def run(z, method="filter", std=1.0, **settings):
    kf = KalmanFilter(**{"motion": "level"} | settings, measure={"z": std})
    table = getattr(kf, method)(pl.DataFrame({"z": z, "t": 2.0 * np.arange(len(z))}))
    return {column.name: column.to_numpy() for column in table}


def rms(errors):
    return np.sqrt(np.mean(np.square(errors)))


def walk(random, rows, drift):
    truth = random.normal(0, drift, rows).cumsum()
    return truth, truth + random.normal(size=rows)


def with_surprises(random, kinds, rows=1500):
    truth, z = walk(random, rows, 0.05)
    places = np.arange(20, rows - 20, 100) + random.integers(0, 80, (rows - 41) // 100 + 1)
    for at in places:
        kind, size = random.choice(kinds), random.choice([-1, 1]) * 10 ** random.uniform(1.3, 4)
        span = slice(at, {"step": rows, "pulse": at + 4, "spike": at + 1}[kind])
        z[span] += size
        truth[span] += size * (kind != "spike")
    return truth, z, len(places)


@pytest.mark.parametrize("kinds", [["step"], ["pulse"], ["spike"], ["step", "pulse", "spike"]])
@pytest.mark.parametrize("motion", DRIFTS)
@pytest.mark.parametrize("calibrate", [False, True])
def test_changes_are_followed_and_wild_values_are_not(kinds, motion, calibrate):
    for seed in SEEDS:
        (truth, z, count), unit = (
            with_surprises(np.random.default_rng(seed), kinds),
            UNITS[seed % 3],
        )
        job = {"motion": motion, "drift": DRIFTS[motion] * unit, "std": unit}
        job |= {"gate": 0.999, "calibrate": calibrate}
        filtered, smoothed = (run(z * unit, method, **job) for method in ("filter", "smooth"))
        wrong = np.abs(filtered["z"] / unit - truth) > 6
        assert wrong.sum() <= (count if len(kinds) > 1 else kinds == ["spike"])
        assert np.abs(smoothed["z"] / unit - truth).max() < 6
        # Where it guesses wrongly, it says that it may have.
        assert (np.abs(filtered["z"] - truth * unit) < 8 * filtered["z_std"]).all()


def test_hindsight_names_each_surprise():
    z = np.random.default_rng(0).normal(size=100)
    z[30], z[60:] = 500, z[60:] + 500
    for jumps in 0.1, 0.9:
        found = run(z, "smooth", drift=0.05, gate=0.99999, jumps=jumps, lag=0)["status"]
        assert {at: found[at] for at in np.flatnonzero(found != "ok")} == {
            30: "outlier",
            60: "jump",
        }
        lagged = run(z, drift=0.05, gate=0.99999, jumps=jumps, lag=1)["z_lagged"][1:]
        assert np.abs(lagged - 500 * (np.arange(99) >= 60)).max() < 3


@pytest.mark.parametrize("jumps", [None, 0.05])
@pytest.mark.parametrize("unit", UNITS)
def test_a_braking_car_is_followed(jumps, unit):
    t = 2.0 * np.arange(60)
    braking = np.clip(t - 60, 0, 25 / 4)
    x = 25 * np.minimum(t, 60) + 25 * braking - 2 * braking**2
    job = {"motion": "constant_velocity", "drift": 1.4 * unit, "std": 3 * unit, "time": "t"}
    assert (np.abs(run(x * unit, gate=0.999, jumps=jumps, **job)["z"] / unit - x) > 6).sum() <= 1


def test_a_load_that_rises_over_two_rows_is_followed():
    truth = np.tile(np.r_[np.zeros(50), 700, 2000, 2000, 2000], 6)
    z = truth + np.random.default_rng(0).normal(size=len(truth))
    assert np.abs(run(z, drift=0.05, gate=0.999)["z"] - truth).max() < 5


@pytest.mark.parametrize("motion", [*DRIFTS, "constant_acceleration"])
@pytest.mark.parametrize("options", [{}, {"calibrate": True}, {"jumps": 0.02}])
def test_a_wild_first_reading_is_dropped(motion, options):
    for seed in SEEDS:
        z = np.r_[4000, np.random.default_rng(seed).normal(21, 0.5, 40)]
        job = {"motion": motion, "drift": 0.01, "std": 0.5, "gate": 0.999} | options
        assert np.abs(run(z, **job)["z"][2:] - 21).max() < 3
        assert np.abs(run(z, "smooth", **job)["z"] - 21).max() < 3


@pytest.mark.parametrize("event", [np.s_[2000], np.s_[2000:]])
def test_a_spike_or_a_step_does_not_spoil_adapted_noise(event):
    for seed in SEEDS:
        truth, z = walk(np.random.default_rng(seed), 12_000, 0.05)
        z[event] -= 9999
        truth[event] -= 9999 * isinstance(event, slice)
        plain, adapted = (run(z, drift=0.05, adapt=adapt) for adapt in (None, 200))
        beyond = [(np.abs(it["z"] - truth) > 5 * it["z_std"]).sum() for it in (plain, adapted)]
        assert beyond[1] <= 1.15 * beyond[0]


@pytest.mark.parametrize(
    "learning", [{"adapt": 20}, {"calibrate": True}, {"calibrate": True, "gate": 0.999}]
)
@pytest.mark.parametrize("unit", UNITS)
def test_repeats_do_not_shrink_the_uncertainty(learning, unit):
    for seed in SEEDS:
        _, z = walk(np.random.default_rng(seed), 3000, 0.1)
        z[1000:2000] = z[1000]
        found = run(z * unit, drift=0.1 * unit, std=unit, **learning)
        assert found["z_std"][1999] > 0.6 * found["z_std"][999]
        assert (found["status"][2000:] != "ok").sum() < 15


def test_noise_does_not_collapse_on_rounded_or_exact_readings():
    truth = 20 + 2 * np.sin(np.arange(5000) / 800)
    found = run(np.round(truth), drift=0.01, std=0.3, gate=0.999, calibrate=True, interval=0.95)
    assert found["z_pred_std"][1:].min() > 0.25
    job = {"motion": "constant_velocity", "drift": 0.01, "gate": 0.999, "calibrate": True}
    ramp = run(0.1 * np.arange(3000), **job)
    assert set(ramp["status"]) == {"ok"}
    assert ramp["z_std"].min() > 1e-3


@pytest.mark.parametrize("drift", [0.02, 0.3, 10])
def test_little_is_lost_on_gaussian_data(drift):
    errors = []
    for seed in SEEDS:
        truth, z = walk(np.random.default_rng(seed), 3000, drift)
        guarded = run(z, drift=drift, gate=0.999, calibrate=True)
        errors.append([guarded["z"] - truth, run(z, drift=drift)["z"] - truth])
    assert rms(np.array(errors)[:, 0]) < 1.03 * rms(np.array(errors)[:, 1])


def test_a_plain_interval_is_the_gaussian_one():
    measure = {"a": {"of": "x", "std": 1}, "b": {"of": "x", "std": 2}}
    kf = KalmanFilter(motion="level", drift=3, measure=measure, interval=0.9, x0=[5], P0=[[7]])
    for cells in [1.0, 2.0], [None, 2.0], [None, None]:
        row = kf.clone().filter(
            pl.DataFrame([cells], dict.fromkeys("ab", float), orient="row"), "prediction"
        )
        for name, variance in ("a", 17), ("b", 20):
            found = row.select(f"{name}_low", f"{name}_high", f"{name}_pred_std").row(0)
            assert found == pytest.approx(
                [*stats.norm.interval(0.9, 5, variance**0.5), variance**0.5]
            )


@pytest.mark.parametrize("noise", ["student", "laplace", "uniform", "bursts"])
@pytest.mark.parametrize("coverage", [0.8, 0.95, 0.99])
def test_intervals_hold_under_other_tails(noise, coverage):
    random, rows = np.random.default_rng(1), 10_000
    z = (
        random.normal(0, 0.1, rows).cumsum()
        + {
            "student": random.standard_t(2, rows),
            "laplace": random.laplace(size=rows),
            "uniform": random.uniform(-2, 2, rows),
            "bursts": random.normal(size=rows)
            * np.repeat(10 ** random.uniform(-1, 2, rows // 500), 500),
        }[noise]
    )
    found = run(z, drift=0.1, gate=0.999, calibrate=True, interval=coverage)
    missed = np.mean((z < found["z_low"]) | (z > found["z_high"]))
    assert missed == pytest.approx(1 - coverage, rel=0.25)


def test_one_job_serves_sensors_of_any_scale_and_noise():
    random, rows, count = np.random.default_rng(0), 6000, 200
    scales, drifts = 10 ** random.uniform(-3, 3, count), 10 ** random.uniform(-1.3, 0.5, count)
    truth, z = np.transpose([walk(random, rows, drift) for drift in drifts], (1, 0, 2))
    log = pl.DataFrame(
        {"id": np.repeat(np.arange(count), rows), "z": ((20 + z) * scales[:, None]).ravel()}
    )
    job = {"motion": "level", "drift": 0.25, "measure": {"z": 1}, "gate": 0.999, "calibrate": True}
    found = estimate(log, {"key": "id", "kalman": job})
    estimates, stds = (
        found[it].to_numpy().reshape(count, rows) / scales[:, None] for it in ("z", "z_std")
    )
    for key, errors in enumerate(estimates - 20 - truth):
        assert rms(errors) < 1.2 * rms(run(z[key], drift=drifts[key])["z"] - truth[key])
        assert 0.91 < np.mean(np.abs(errors) < 1.96 * stds[key]) < 0.99


def test_the_likelihood_has_heavy_tails_and_counts_every_row():
    z, limit = np.r_[0.0, 0.5, 30.0], stats.chi2.ppf(0.999, 1)
    kf = KalmanFilter(states=["z"], F=0, Q=3, measure={"z": 1}, x0=0, P0=1, gate=0.999)
    kf.learn_many(pl.DataFrame({"z": z}))
    at_gate = stats.norm.logpdf(2 * limit**0.5, 0, 2)
    expected = stats.norm.logpdf(z[:2], 0, 2).sum() + at_gate + np.log(4 * limit / 30**2)
    assert kf.log_likelihood == pytest.approx(expected)
