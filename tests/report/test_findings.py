"""The numbers behind the pictures, against the job's own output and independent formulas."""

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from river.datasets import AirlinePassengers
from scipy import signal, stats

from streamest import estimate
from streamest.pipeline.job.job import load_job
from streamest.pipeline.monitoring.tally import Tally
from streamest.report import findings as gathering
from streamest.report.findings import gather
from streamest.report.series import draw_series
from streamest.report.thinning import Thinner
from streamest.report.tracks import draw_tracks, ellipse
from tests.pipeline.jobs import TRACKING, readings, write_job

# The state is known to be zero, so each reading is its own forecast error.
KNOWN = {"states": ["s"], "measure": ["x"], "F": [[1]], "H": [[1]], "Q": [[0]], "R": [[1]]}
KNOWN |= {"x0": [0], "P0": [[0]]}
LEVEL = {"motion": "level", "measure": {"x": 0.02}}


def findings_of(folder, log, **settings):
    log.write_csv(folder / "in.csv")
    return gather(load_job(write_job(folder, **settings)), Tally())


def marks(axes, kind):
    return np.concatenate([line.get_xydata() for line in axes.lines if line.get_label() == kind])


def test_keys_are_ranked_by_the_nis_that_a_run_writes(tmp_path, monkeypatch):
    monkeypatch.setattr(gathering, "_ROWS_PER_FILE", 1)
    noisy = pl.when(pl.col("id") == "s4").then(5 * pl.col("y")).otherwise("y")
    log = readings(200_000).with_columns(y=noisy)
    found = findings_of(tmp_path, log)
    run = estimate(log, tmp_path / "job.toml").with_columns(pl.col("nis").fill_nan(None))
    expected = run.group_by("id").agg(pl.len(), pl.col("nis").mean() / 2).sort("nis").reverse()
    assert found.keys.select("key", "rows").rows() == expected.select("id", "len").rows()
    assert found.keys["ratio"].to_list() == pytest.approx(expected["nis"].to_list())
    assert next(iter(found.details)) == "s4"
    assert found.evidence.mean_nis == pytest.approx(run["nis"].mean() / 2)
    assert found.evidence.coverage == pytest.approx((run["nis"] <= stats.chi2.ppf(0.95, 2)).mean())


def test_a_model_that_fits_stays_within_the_bounds(tmp_path):
    log = pl.DataFrame({"x": np.random.default_rng(1).normal(size=24_000)})
    found = findings_of(tmp_path, log, key=None, time=None, kalman=KNOWN)
    means, low, high = (getattr(found.evidence.windows, it) for it in ("means", "low", "high"))
    assert (low[5], high[5]) == pytest.approx(
        stats.chi2.interval(0.95, 200, scale=1 / 200), rel=1e-4
    )
    assert 0.88 < np.mean((low < means) & (means < high)) < 1


def test_autocorrelation_is_within_each_key_and_ignores_a_spike(tmp_path):
    noise = np.random.default_rng(2).normal(size=(20_000, 2))
    errors = signal.lfilter([1], [1, -0.6], noise, axis=0).ravel()
    errors[100] = 1e9
    log = pl.DataFrame({"id": ["a", "b"] * 20_000, "x": errors})
    (found,) = findings_of(tmp_path, log, time=None, kalman=KNOWN).evidence.correlations
    assert found.values[:20] == pytest.approx(0.6 ** np.arange(1, 21), abs=0.03)


@pytest.mark.parametrize("name", ["motes", "airline"])
def test_the_verdict_agrees_with_the_charts(tmp_path, shared_data, name):
    if name == "motes":
        log = pl.read_csv(shared_data / "logs" / "motes.csv").select(id="mote_id", x="temperature")
        found = findings_of(tmp_path, log, time=None, kalman=LEVEL | {"drift": 0.02})
        assert found.evidence.windows.is_off.mean() > 0.5
    else:
        log = pl.DataFrame({"x": [passengers for _, passengers in AirlinePassengers()]})
        found = findings_of(tmp_path, log, key=None, time=None, kalman=LEVEL | {"drift": 33})
        assert "repeat every 12 rows" in " ".join(found.verdict.findings)
    assert found.verdict.findings


def test_a_long_series_keeps_its_outliers_and_its_gap(tmp_path):
    values, times = np.random.default_rng(3).uniform(-1, 1, 500_000), np.arange(500_000.0)
    values[[1234, 250_001, 400_000]] = 6, -5, 1e12
    times[300_000:] += 50_000
    times[500] = 1e9
    log = pl.DataFrame({"t": times, "x": values})
    found = findings_of(tmp_path, log, key=None, kalman=KNOWN | {"gate": 0.999, "jumps": 0})
    assert found.details[""].height < 15_000
    (axes,) = draw_series(found, "").axes
    assert marks(axes, "outlier")[:2].tolist() == [[1234, 6], [250_001, -5]]
    assert marks(axes, "off the scale")[:, 0].tolist() == [450_000]
    (gap,) = next(each for each in axes.collections if each.get_label() == "gap").get_paths()
    assert gap.get_extents().intervalx.tolist() == [299_999, 350_000]


@given(seed=st.integers(0, 99), batch=st.integers(20, 300))
def test_thinning_does_not_depend_on_batches(seed, batch):
    random = np.random.default_rng(seed)
    columns = {name: random.normal(size=300) for name in ("nis", "r0")}
    table = pl.DataFrame(columns).with_columns(
        key=random.choice(["a", "b"], 300),
        status=random.choice(["ok", "late"], 300, p=[0.9, 0.1]),
        row=np.arange(300.0),
        time=random.exponential(size=300).cumsum(),
    )
    keys = table.group_by("key").agg(
        pl.col("row", "time").min().name.prefix("first_"),
        pl.col("row", "time").max().name.prefix("last_"),
        rows=pl.len(),
    )
    whole, pieces = Thinner(keys, ["r0"], 3), Thinner(keys, ["r0"], 3)
    whole.add(table)
    for piece in table.iter_slices(batch):
        pieces.add(piece)
    for key, rows in pieces.by_key().items():
        assert rows.equals(whole.by_key()[key])
        assert rows["r0"].max() == table.filter(key=key)["r0"].max()


def test_the_ellipse_is_the_95_percent_contour():
    outline = ellipse(2.0, 0.5, -0.8)
    distances = np.sum(outline * np.linalg.solve([[4, -0.8], [-0.8, 0.25]], outline), axis=0)
    assert distances == pytest.approx(stats.chi2.ppf(0.95, 2))


def test_a_map_across_the_date_line_keeps_its_shapes(tmp_path):
    steps = np.arange(60.0)
    east = (179.997 + 1e-4 * steps + 180) % 360 - 180
    log = pl.DataFrame({"t": steps, "north": 60 + 2e-5 * steps, "east": east})
    fix = {"gps": {"lat": "north", "lon": "east", "std": 5.0}}
    found = findings_of(tmp_path, log, key=None, kalman=TRACKING | {"measure": fix})
    (axes,) = draw_tracks(found, found.tracks).axes
    assert np.ptp(axes.get_xlim()) < 0.01
    assert axes.get_aspect() == pytest.approx(2, rel=1e-3)
    # At 60°, a degree is 55.8 km to the east and 111.4 km to the north.
    metres = np.ptp(axes.patches[0].get_xy(), axis=0) * [55_800, 111_400]
    diameter = 2 * np.sqrt(stats.chi2.ppf(0.95, 2)) * found.tracks[""]["d0"][-1]
    assert metres == pytest.approx(diameter, rel=0.01)
