"""`fit` learns the parts of a signal, and `init` finds which ones a log has."""

import tomllib

import numpy as np
import polars as pl
import pytest
from scipy.signal import lfilter

from streamest import KalmanFilter
from streamest.models.kalman.model import build
from streamest.tuning.likelihood import Tracks
from streamest.tuning.trials import Trials
from streamest_connectors.parsing.spans import span_seconds
from tests.pipeline.jobs import streamest, write_job
from tests.tuning.logs import filtered, initialised, rms, walk


def hours(count):
    return np.datetime64("2024-01-01", "ms") + np.arange(count) * np.timedelta64(1, "h")


def wander(random, rows, std, time):
    kept = np.exp(-1 / time)
    return lfilter([std * np.sqrt(1 - kept**2)], [1, -kept], random.normal(size=rows))


def load(random, rows):
    """Hourly: three harmonics of a day, one of a week, and a wander of 2 over 10 hours."""
    day = 2 * np.pi * np.arange(rows) / 24
    cycles = 10 * np.sin(day) + 4 * np.cos(2 * day) + 3 * np.sin(3 * day) + 12 * np.sin(day / 7)
    return 100 + cycles + wander(random, rows, 2, 10)


def test_fit_completes_seasons_and_wander(tmp_path):
    random = np.random.default_rng(0)
    log = {"t": hours(2500), "v": load(random, 2500) + random.normal(size=2500)}
    pl.DataFrame(log).write_csv(tmp_path / "in.csv")
    table = {"motion": "level", "measure": ["v"], "seasons": ["1d", "1w"], "wander": {}}
    job = write_job(tmp_path, key=None, kalman=table)
    streamest("fit", job, "--write")
    found = tomllib.loads(job.read_text())["kalman"]
    assert [(it["period"], it["harmonics"]) for it in found["seasons"]] == [("1d", 3), ("1w", 1)]
    assert [found["measure"]["v"], found["wander"]["std"]] == pytest.approx([1, 2], rel=0.15)
    assert span_seconds(found["wander"]["time"]) == pytest.approx(36_000, rel=0.3)
    streamest("run", job)
    kf = KalmanFilter(**table, time="t").fit(pl.DataFrame(log))
    assert kf.seasons == found["seasons"]


def test_fit_learns_damping_and_the_drift_of_a_coefficient():
    random = np.random.default_rng(1)
    x, slope = random.normal(size=4000), 3 + walk(random, 4000, 0.05)
    values = wander(random, 4000, 1, 20).cumsum() + slope * x + random.normal(size=4000)
    kf = KalmanFilter(motion="constant_velocity", measure=["v"], damping=500, regressors={"x": 1})
    kf.fit(pl.DataFrame({"v": values, "x": x}))
    assert [kf.damping, kf.regressors["x"]] == pytest.approx([20, 0.05], rel=0.3)


@pytest.mark.parametrize("fault", [None, "gaps", "stamp", "restart"])
def test_init_finds_a_day_and_a_week(fault):
    random, times = np.random.default_rng(2), hours(2000)
    truth = load(random, 2000)
    if fault == "gaps":
        kept = random.random(2000) < 0.7
        times, truth = times[kept], truth[kept]
    if fault == "stamp":
        times[900] += np.timedelta64(9000, "D")
    if fault == "restart":
        times[1400:] -= np.timedelta64(19_000 * 24 + 5, "h")
    values = truth + random.normal(size=len(truth))
    table = initialised(values, times)
    assert [season["period"] for season in table["seasons"]] == ["1d", "1w"]
    assert rms((filtered(table, values, times)["v"] - truth)[400:1300]) < 0.85


@pytest.mark.parametrize("period", [12, 37.3])
def test_init_finds_any_period(period):
    random, angle = np.random.default_rng(3), 2 * np.pi * np.arange(1200) / period
    values = 2 * np.sin(angle) + 4 * np.sin(2 * angle) + walk(random, 1200, 0.1)
    (season,) = initialised(values + random.normal(size=1200))["seasons"]
    assert season["period"] == pytest.approx(period, rel=2e-3)
    assert season["harmonics"] in (2, 3)  # noise may pass for one more


def test_init_finds_a_year_in_six_years_whose_half_year_is_stronger():
    random, angle = np.random.default_rng(0), 2 * np.pi * np.arange(72) / 12
    values = 4 * np.sin(angle) + 4 * np.sin(2 * angle) + walk(random, 72, 0.1)
    (season,) = initialised(values + random.normal(size=72))["seasons"]
    assert season["period"] == 12


@pytest.mark.parametrize("seed", range(3))
def test_init_adds_no_part_that_a_log_lacks(seed):
    random = np.random.default_rng(seed)
    table = initialised(walk(random, 1500, 0.5) + random.normal(size=1500), hours(1500))
    assert (table["motion"], {"seasons", "wander", "damping"} & table.keys()) == ("level", set())


def test_a_reused_plan_gives_what_a_new_one_does():
    built = []

    def model_at(point):
        drift, noise, damping, std, time, season = np.exp(point).tolist()
        table = {"motion": "constant_velocity", "drift": drift, "measure": {"v": noise}}
        table |= {"damping": damping, "wander": {"std": std, "time": time}}
        table |= {"seasons": [{"period": 24, "harmonics": 2, "drift": season}]}
        built.append(point)
        return build(table | {"gate": 0.99, "calibrate": True}, "t", ["v"])

    random, trials = np.random.default_rng(0), Trials(model_at, np.zeros(6), may_reuse=True)
    numbers, times = pl.DataFrame({"v": load(random, 300)}), pl.Series(np.arange(300.0))
    tracks, points = (
        Tracks.of(model_at(np.zeros(6)), numbers, None, times),
        random.normal(size=(9, 6)),
    )
    reused = [trials.run(point, tracks).deviance for point in points]
    assert len(built) == 4
    assert reused == pytest.approx([tracks.run(model_at(it)).deviance for it in points], rel=1e-9)


def test_a_fit_shows_names_as_text():
    log = pl.DataFrame({"<b>": walk(np.random.default_rng(0), 50, 1)})
    shown = KalmanFilter(motion="level", measure=["<b>"]).fit(log).fitted._repr_html_()
    assert "<th>measure.&lt;b&gt;</th>" in shown
