import pickle
import tomllib
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm

from streamest import KalmanFilter, UserError
from streamest.estimators.core.simulation import simulate
from streamest.models import build_model
from tests.pipeline.jobs import refusal, streamest, write_job

CONFIGS = Path(__file__).parents[2] / "configs"
NILE = pl.read_csv(CONFIGS / "data" / "nile.csv")
SCALAR = {"states": ["level"], "measure": ["volume"], "F": 1, "H": 1}


def drawn(rows=3000, keys=1, seed=0, **table):
    model = build_model("kalman", table, time="_time")
    return pl.concat(simulate(model, rows=rows, keys=keys, seed=seed))


def assert_recovered(kf, truth):
    assert kf.fitted.learned.keys() - {"jumps"} == truth.keys()
    for name, value in truth.items():
        learned = kf.fitted.learned[name]
        assert abs(learned.value - value) < 3.5 * learned.stderr < 0.5 * value


@pytest.mark.parametrize("start", [1, 1e-8, 1e8, None])
def test_nile_from_any_start(start):
    noise = {"drift": start, "measure": {"volume": 1} if start else ["volume"]}
    kf = KalmanFilter(motion="level", time="year", **noise).fit(NILE)
    assert [kf.measure["volume"] ** 2, kf.drift**2] == pytest.approx([15098.5, 1469.2], rel=2e-4)
    kf.filter(NILE)
    assert kf.log_likelihood == pytest.approx(kf.fitted.log_likelihood)


@pytest.mark.parametrize(
    "table", [{"Q": [[1]], "R": 1}, {"Q": "q", "R": "r", "parameters": {"q": 1, "r": 0}}]
)
def test_nile_as_matrices_with_the_standard_errors_of_statsmodels(table):
    learned = KalmanFilter(**SCALAR, **table).fit(NILE).fitted.learned.values()
    model = sm.tsa.UnobservedComponents(NILE["volume"].to_numpy(), "llevel", use_exact_diffuse=True)
    errors = model.smooth([15098.5, 1469.2], cov_type="approx").bse[::-1]
    assert [each.value for each in learned] == pytest.approx([1469.2, 15098.5], rel=2e-4)
    assert [each.stderr for each in learned] == pytest.approx(errors, rel=0.01)


@pytest.mark.parametrize("motion", ["level", "constant_velocity", "constant_acceleration"])
@pytest.mark.parametrize("unit", [1e-6, 1e6])
def test_pools_over_keys_with_gaps_in_any_units(motion, unit):
    log = drawn(6000, 200, motion=motion, drift=0.5 * unit, measure={"x": unit, "y": 3 * unit})
    log = log.with_columns(x=pl.when(pl.int_range(pl.len()) % 7 != 0).then("x"))
    kf = KalmanFilter(motion=motion, measure=["x", "y"], time="_time").fit(log, key="_key")
    assert_recovered(kf, {"drift": 0.5 * unit, "measure.x": unit, "measure.y": 3 * unit})


def test_quantities_get_drifts_of_their_own_when_they_differ():
    log = drawn(motion="level", drift={"x": 100, "y": 0.001}, measure={"x": 200, "y": 0.01})
    kf = KalmanFilter(motion="level", drift=1, measure={"x": 1, "y": 1}).fit(log)
    assert_recovered(kf, {"drift.x": 100, "drift.y": 0.001, "measure.x": 200, "measure.y": 0.01})


@pytest.mark.parametrize("share", [0, 0.01, 0.15])
def test_a_gate_keeps_outliers_and_a_jump_out_of_the_fit(share):
    log, random = (
        drawn(motion="constant_velocity", drift=0.1, measure={"x": 1}),
        np.random.default_rng(1),
    )
    wild = (random.random(3000) < share) * random.choice([-1e4, -50, 50, 1e4], 3000)
    log = log.with_columns(x=pl.col("x") + wild + 1e3 * (np.arange(3000) > 2000))
    kf = KalmanFilter(motion="constant_velocity", measure=["x"], gate=0.999).fit(log)
    # The tail that holds the wild values scales with the noise, so each pulls on it a little.
    assert kf.measure["x"] == pytest.approx(1, abs=0.05 + share)
    assert kf.drift == pytest.approx(0.1, rel=0.2 + share)
    assert kf.jumps < 0.1 + 2.5 * share if share else kf.jumps > 0.6
    assert kf.fitted.outliers == pytest.approx(np.count_nonzero(wild), rel=0.05, abs=8)


def test_messages_that_came_twice_count_once():
    log = drawn(motion="level", drift=1, measure={"x": 2})
    twice = pl.concat([log, log]).sort("_time")
    kf = KalmanFilter(motion="level", measure=["x"], time="_time").fit(twice)
    assert_recovered(kf, {"drift": 1, "measure.x": 2})


def test_parameters_of_the_motion():
    table = SCALAR | {"F": "phi", "c": ["mean * (1 - phi)"], "Q": "q", "R": 1}
    log = drawn(**table, parameters={"phi": 0.9, "mean": 50, "q": 2})
    kf = KalmanFilter(**table, parameters={"phi": 0, "mean": 0, "q": 1e-3}).fit(log)
    assert_recovered(kf, {"parameters.phi": 0.9, "parameters.mean": 50, "parameters.q": 2})


@pytest.mark.parametrize("start", [0.3, 1, 10])
def test_the_length_of_a_pendulum(start):
    table = tomllib.loads((CONFIGS / "pendulum.toml").read_text("utf-8"))["kalman"]
    kf = KalmanFilter(**table | {"parameters": {"length": start}}, time="time")
    kf.fit(pl.read_csv(CONFIGS / "data" / "pendulum.csv"))
    assert_recovered(kf, {"measure.swing.std": 0.095, "parameters.length": 2})


def test_the_drifts_of_modes():
    table = {"motion": "constant_velocity", "measure": {"x": 1}, "dwell": 200}
    log = drawn(6000, **table, modes={"calm": {"drift": 0.1}, "wild": {"drift": 3}})
    kf = KalmanFilter(**table, modes={"calm": {}, "wild": {}}).fit(log)
    assert [mode["drift"] for mode in kf.modes.values()] == pytest.approx([0.1, 3], rel=0.3)


def test_says_what_cannot_be_identified():
    parameters = {"a": 1, "b": 1, "r": 1, "unused": 3}
    kf = KalmanFilter(**SCALAR, Q="a * b", R="r", parameters=parameters).fit(NILE)
    a, b, r, unused = kf.fitted.learned.values()
    assert "parameters.b can make up for it" in a.remark
    assert np.isnan([a.stderr, b.stderr, unused.stderr]).all()
    assert [a.value * b.value, r.value] == pytest.approx([1469.2, 15098.5], rel=1e-3)
    assert (unused.value, r.remark) == (3, "")
    assert "no effect" in unused.remark


def test_a_drift_of_zero_and_the_rounding_of_readings():
    log = drawn(motion="level", drift=0, measure={"x": 1})
    learned = KalmanFilter(motion="level", measure=["x"]).fit(log).fitted.learned["drift"]
    assert 0 < learned.value < 0.005
    assert "cannot be told from zero" in learned.remark
    log = drawn(motion="level", drift=0.05, measure={"x": 0}).with_columns(pl.col("x").round())
    kf = KalmanFilter(motion="level", measure=["x"], gate=0.999).fit(log)
    assert kf.measure["x"] == pytest.approx(12**-0.5, rel=1e-4)


def test_a_steep_ramp_is_not_taken_for_rounding():
    log = drawn(motion="constant_velocity", drift=1e-3, measure={"x": 0.01})
    log = log.with_columns(pl.col("x") + 100 * pl.col("_time"))
    kf = KalmanFilter(motion="constant_velocity", measure=["x"]).fit(log)
    assert_recovered(kf, {"drift": 1e-3, "measure.x": 0.01})


def test_fix_and_refusals():
    kf = KalmanFilter(motion="level", measure={"volume": 100})
    with pytest.raises(UserError, match="call `fit` first"):
        pickle.loads(pickle.dumps(kf)).learn_one({}, {"volume": 1})
    assert list(kf.fit(NILE.to_pandas(), fix="volume").fitted.learned) == ["drift"]
    assert kf.clone().measure == {"volume": 100}
    for frame, fix, message in [
        (NILE, ["drfit"], "Did you mean 'drift'"),
        (NILE, ["drift", "measure"], "this model has 0"),
        (NILE.with_columns(volume=5), [], "never varies"),
        (NILE.with_columns(volume=None), [], "holds no number"),
        (NILE.clear(), [], "holds no number"),
    ]:
        with pytest.raises(UserError, match=message):
            kf.fit(frame, fix=fix)


@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_write_changes_nothing_but_the_numbers(tmp_path, monkeypatch, end):
    monkeypatch.setenv("DATA", str(CONFIGS / "data"))
    text = '# The Nile\ninput="${{DATA}}/nile.csv"\n\n[kalman]\nmotion = "level"\n'
    text = (text + "drift =  {}  # per √year\n[kalman.measure]\nvolume = {}\n").replace("\n", end)
    job = tmp_path / "job.toml"
    job.write_bytes(before := text.format(1, 1).encode())
    printed = streamest("fit", job)
    assert job.read_bytes() == before
    assert "drift = 38.33 ± 17" in printed.stderr
    streamest("fit", job, "--write")
    assert job.read_bytes() == printed.stdout_bytes == text.format(38.33, 122.88).encode()
    assert list(tmp_path.iterdir()) == [job]


@pytest.mark.parametrize("measure", [["x", "y"], {"x": {}, "y": {"of": "y"}}])
def test_a_job_without_noise_levels_is_completed(tmp_path, measure):
    streamest("simulate", write_job(tmp_path), "--rows", 3000)
    job = write_job(tmp_path, kalman={"motion": "constant_velocity", "measure": measure})
    assert "`streamest fit` can learn it" in refusal("run", job)
    streamest("fit", job, "--write")
    assert tomllib.loads(job.read_text())["kalman"]["drift"] == pytest.approx(0.5, rel=0.1)
    assert "mean NIS 2" in streamest("run", job).stderr


@pytest.mark.parametrize(
    ("drift", "memory", "expected"),
    [
        (0.05, {}, pytest.approx(0.951, abs=0.015)),
        (0, {"forgetting": 0.9}, 1),
        (0.05, {"half_life": 1}, pytest.approx(60 * 13.9, rel=0.3)),
        (0.05, {"window": 500}, pytest.approx(35, rel=0.4)),
    ],
)
def test_least_squares_forgets_as_fast_as_theory_says(tmp_path, drift, memory, expected):
    """For a level that walks by q in unit noise, the best memory is 1/q, or a window of √3/q."""
    steps, noise = np.random.default_rng(0).normal(size=(2, 20_000))
    log = {"t": 60 * np.arange(20_000), "y": drift * steps.cumsum() + noise, "one": 1}
    pl.DataFrame(log).write_csv(tmp_path / "in.csv")
    rls = {"target": "y", "features": ["one"], "fit_intercept": False} | memory
    fitted = streamest("fit", write_job(tmp_path, kalman=None, key=None, rls=rls)).stdout
    assert tomllib.loads(fitted)["rls"][next(iter(memory), "forgetting")] == expected


def test_a_bias_is_never_lowered():
    east, north = np.random.default_rng(0).normal(0, 1e-5, (2, 200))
    position = {"lat": "lat", "lon": "lon", "std": 1, "bias": {"std": 3, "time": 60}}
    kf = KalmanFilter(motion="level", measure={"position": position}, time="t")
    kf.fit(pl.DataFrame({"t": np.arange(200.0), "lat": 50 + north, "lon": 8 + east}))
    assert kf.measure["position"]["bias"]["std"] == 3
