"""A job from `init`, with no edit, follows real changes and ignores wild values."""

import re
import tomllib

import numpy as np
import polars as pl
import pytest

from streamest import KalmanFilter, UserError
from tests.pipeline.jobs import streamest
from tests.tuning.logs import filtered, initialised, job_lines, rms, walk

CASES = pytest.mark.parametrize(
    ("seed", "rows", "unit"), [(0, 1500, 1), (1, 1500, 1e-6), (2, 700, 1e6), (3, 3000, 0.03)]
)


def surprises(random, rows):
    """Some rows that are well apart, and the size of a surprise at each."""
    at = np.arange(60, rows - 60, 100) + random.integers(40, size=len(range(60, rows - 60, 100)))
    return at, random.choice([-1, 1], len(at)) * random.uniform(20, 200, len(at))


def wrong_rows(estimates, truth, noise):
    return np.count_nonzero(~(np.abs(estimates["v"].to_numpy() - truth) < 6 * noise))


@CASES
def test_a_heater_is_followed_from_its_first_row(seed, rows, unit):
    truth = unit * np.where((np.arange(rows) + 30 * seed) % 200 >= 196, 2000.0, 2.0)
    values = truth + np.random.default_rng(seed).normal(0, 0.5 * unit, rows)
    assert wrong_rows(filtered(initialised(values), values), truth, 0.5 * unit) <= 2


@CASES
@pytest.mark.parametrize("kind", ["steps", "spikes", "both"])
def test_steps_and_spikes(seed, rows, unit, kind):
    random = np.random.default_rng(seed)
    at, sizes = surprises(random, rows)
    is_step = random.random(len(at)) < {"steps": 1, "spikes": 0, "both": 0.5}[kind]
    truth = unit * (walk(random, rows, 0.1) + np.bincount(at, sizes * is_step, rows).cumsum())
    values = truth + unit * (random.normal(size=rows) + np.bincount(at, sizes * ~is_step, rows))
    table = initialised(values)
    assert table["jumps"] == pytest.approx(is_step.mean(), abs=0.25)
    assert wrong_rows(filtered(table, values), truth, unit) <= (len(at) if kind == "both" else 2)
    assert wrong_rows(KalmanFilter(**table).smooth(pl.DataFrame({"v": values})), truth, unit) == 0


@CASES
def test_floods_are_forecast_no_worse_than_by_the_last_value(seed, rows, unit):
    random, days = np.random.default_rng(seed), np.arange(40)
    rain = (random.random(rows) < 0.04) * random.lognormal(4, 1.3, rows)
    flow = 80 + np.convolve(rain, days * np.exp(-days / 2))[:rows]
    values = unit * flow * random.lognormal(0, 0.01, rows)
    found = filtered(initialised(values), values)
    assert (found["v_pred"] - values)[20:].abs().mean() <= np.abs(np.diff(values))[19:].mean()
    assert found["v"].max() > 0.95 * values.max()


@pytest.mark.parametrize("name", ["water_flow", "road_travel_time", "server_cpu"])
def test_real_series(shared_data, name):
    log = pl.read_csv(shared_data / "series" / f"{name}.csv", try_parse_dates=True)
    values, times, half = log["value"], log["timestamp"], log.height // 2
    found = filtered(initialised(values[:half], times[:half]), values, times)
    assert (found["v_pred"] - values)[half:].abs().mean() < 1.1 * values.diff()[half:].abs().mean()
    assert 0.92 < values.is_between(found["v_low"], found["v_high"])[half:].mean() < 0.98


@CASES
def test_each_key_gets_its_own_noise(seed, rows, unit):
    random, scales = np.random.default_rng(seed), unit * np.array([1e-3, 1, 2e3])
    truth = scales * (50 + np.column_stack([walk(random, rows, 0.3) for _ in scales]))
    values = (truth + scales * random.normal(size=truth.shape)).ravel()
    keys = np.tile(["a", "b", "c"], rows)
    table = initialised(values, keys=keys)
    assert 0.5 < table["measure"]["v"] / unit < 2
    found = filtered(table, values, keys=keys)
    errors, stds = found["v"] - truth.ravel(), found["v_std"]
    for key, scale in enumerate(scales):  # the best filter's error is 0.51
        assert rms(errors[key + 150 :: 3]) < 1.15 * 0.51 * scale
        assert 0.7 < stds[key::3].median() / (0.51 * scale) < 1.4


@pytest.mark.parametrize(("start", "slope"), [(0, 1), (20, 0.1), (1e6, -3e3), (1e-6, 1e-9 / 3)])
@pytest.mark.parametrize("rows", [40, 400])
def test_a_ramp_without_noise(start, slope, rows):
    values = start + slope * np.arange(rows, dtype=float)
    table = initialised(values)
    assert 1e-8 < table["measure"]["v"] / abs(slope) < 1
    found = filtered(table, values)
    assert found["status"].to_list() == ["ok"] * rows
    assert found["v"].to_numpy() == pytest.approx(values, abs=1e-3 * abs(slope))
    kf = KalmanFilter(motion="constant_velocity", measure=["v"]).fit(pl.DataFrame({"v": values}))
    assert kf.measure["v"] > 1e-8 * abs(slope)


@pytest.mark.parametrize("fault", ["restart", "ahead", "behind", "first", "last"])
@pytest.mark.parametrize("guards", [{}, {"gate": 0.999, "calibrate": True}])
def test_a_faulty_clock_does_not_spoil_a_fit(fault, guards):
    random, times = np.random.default_rng(0), 1000 + np.arange(2000.0)
    values = walk(random, 2000, 0.3) + random.normal(size=2000)
    if fault == "restart":
        times[1200:] -= 2200
    else:
        row = {"first": 0, "last": -1}.get(fault, 700)
        times[row] = 0 if fault == "behind" else 1e9
    kf = KalmanFilter(motion="level", measure=["v"], time="t", **guards)
    kf.fit(pl.DataFrame({"t": times, "v": values}))
    assert [kf.drift, kf.measure["v"]] == pytest.approx([0.3, 1], rel=0.2)


def test_the_comments_say_how_the_job_did_on_rows_that_it_did_not_fit():
    random = np.random.default_rng(0)
    values = walk(random, 1000, 0.1) + random.normal(size=1000)
    text = "\n".join(job_lines(values))
    said = re.search(r"last 200 rows.*\n#   'v': (\S+) times the last .* covered (\d+)%\.$", text)
    assert float(said[1]) == pytest.approx(0.74, abs=0.08)
    assert 90 <= int(said[2]) <= 99
    assert "Not checked" in job_lines(values[:40])[-1]


def test_a_job_that_fails_its_check_says_so():
    random, rows = np.random.default_rng(0), np.arange(1000)
    values = (rows < 800) * 50 * np.sin(rows / 20 * 2 * np.pi) + random.normal(0, 0.1, 1000)
    values[800:] = np.repeat(random.normal(0, 1, 10), 20)
    assert "Do not trust its forecasts" in job_lines(values)[-1]


def test_fit_leaves_no_stale_comment(tmp_path):
    random = np.random.default_rng(0)
    pl.DataFrame({"v": walk(random, 900, 1) + random.normal(size=900)}).write_csv(
        tmp_path / "a.csv"
    )
    job = tmp_path / "job.toml"
    job.write_text(before := streamest("init", tmp_path / "a.csv", "--rows", 300).stdout + "# mine")
    streamest("fit", job, "--write")
    after = job.read_text()
    assert ("fitted to 300 rows" in before, "# Checked" in before) == (True, True)
    assert ("fitted to 900 rows" in after, "# mine" in after) == (True, True)
    assert not re.search("300 rows|Checked|last value", after)


def test_a_fit_that_runs_off_says_that_it_failed():
    """The level does not decay, so the best time constant is endless."""
    log = pl.DataFrame({"v": 100 + np.random.default_rng(0).normal(size=500) + np.arange(500) / 99})
    table = {"states": ["v"], "measure": {"v": 1}, "F": "exp(-1 / tau**2)", "Q": 0.01}
    with pytest.raises(UserError, match=r"The fit failed: it took parameters\.tau from 5"):
        KalmanFilter(**table, parameters={"tau": 5}).fit(log)


def test_a_regression_is_guarded_and_checked(tmp_path):
    random = np.random.default_rng(0)
    x, noise = random.normal(size=(2, 600))
    y = 3 * x + noise + 100 * (np.arange(600) % 50 == 25)
    pl.DataFrame({"x": x, "y": y}).write_csv(tmp_path / "a.csv")
    text = streamest("init", tmp_path / "a.csv", "--target", "y").stdout
    assert {"gate", "calibrate", "interval"} < tomllib.loads(text)["rls"].keys()
    assert re.search(r"'y': 0\.[0-5]\d times the last value's error; the interval covered 9", text)
