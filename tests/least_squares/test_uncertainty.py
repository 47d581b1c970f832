"""Stated uncertainty holds: for few rows, changing noise, heavy tails and real series."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

from streamest import NonlinearRegressor, RLSRegressor, estimate

CALIBRATED = {"calibrate": True, "interval": 0.95}


def covered(table, y):
    return (np.asarray(table["y_low"]) <= y) & (y <= np.asarray(table["y_high"]))


@pytest.mark.parametrize("unit", [1e-9, 0.1, 1, 7e11])
@pytest.mark.parametrize("settings", [{}, {"forgetting": 0.9}, CALIBRATED | {"gate": 0.999}])
def test_rows_that_merely_agree_leave_sigma_open(unit, settings):
    random = np.random.default_rng(0)
    for held in 2, 3, 40:
        y = unit * np.r_[np.full(held, 0.3), 0.3 + random.normal(0, 0.01, 30)]
        model = RLSRegressor([], **settings)
        first = model.filter(np.zeros(held), y[:held])
        assert np.isnan([model.sigma, *model.predict_interval_one({}), *first["nis"]]).all()
        assert np.nanmax(model.filter(np.zeros(30), y[held:])["nis"]) < 1e5
        assert 1e-3 < model.sigma / unit < 0.03


def test_three_points_on_a_line_leave_sigma_open_and_many_do_not():
    x = np.arange(1, 31) / 10
    for model in RLSRegressor(["x"]), NonlinearRegressor("a + b * x", {"a": 0, "b": 1}):
        model.learn_many(x[:3], 0.1 + 0.7 * x[:3])
        assert np.isnan(model.sigma)
        model.learn_many(x[3:], 0.1 + 0.7 * x[3:])
        assert model.sigma < 1e-12


def test_a_small_noise_on_unix_time_is_not_taken_for_rounding():
    ticks = np.arange(8.0)
    model = RLSRegressor().fit(ticks, 1.7e9 + ticks + np.resize([1e-5, -1e-5], 8))
    assert model.sigma == pytest.approx(1.1e-5, rel=0.1)


@pytest.mark.parametrize("unit", [1e-6, 1, 1e6])
@pytest.mark.parametrize("change", [0.3, -1, 20])
def test_the_standard_error_of_a_held_coefficient_covers_its_change(change, unit):
    rows, late = np.arange(2100), []
    for seed in range(10):
        random = np.random.default_rng(seed)
        x = unit * random.normal(size=2100) * np.where(rows < 1000, 100, 1)
        slope = 2 + change * (rows >= 2000)
        y = slope * x + unit * random.normal(0, 0.1, 2100)
        table = RLSRegressor(forgetting=0.99).filter(pl.DataFrame({"x": x}), y)
        assert table["x_coef"][-1] == pytest.approx(2, abs=0.01)  # it is still held
        late.append(
            np.sum(
                abs(table["x_coef"] - slope)[2000:].to_numpy()
                > 2 * table["x_coef_std"][2000:].to_numpy()
            )
        )
        assert table["x_coef_std"][1900:2000].median() < 0.02
    assert np.mean(late) < (20 if change == 0.3 else 12)  # the hold lasts over 110 rows


@pytest.mark.parametrize("reading", [1e308, -1e200, 1e152])
@pytest.mark.parametrize("table", [{"features": ["x"]}, {"formula": "a*x", "start": {"a": 1}}])
def test_an_overflowing_reading_is_an_outlier(reading, table):
    frame = pl.DataFrame({"x": [1, 2, 3, 4, 5], "y": [2, 4, reading, 8, 10]}, strict=False)
    kind = "rls" if "features" in table else "nonlinear"
    result = estimate(frame, {kind: table | {"target": "y"}})
    assert result["status"].to_list() == ["ok", "ok", "outlier", "ok", "ok"]
    assert_allclose(result["y_pred"][2:], [6, 8, 10])


def test_a_plain_interval_is_students():
    random = np.random.default_rng(0)
    X, y = random.normal(size=(30, 2)), random.normal(size=30)
    table, plain = RLSRegressor(interval=0.9).filter(X, y), RLSRegressor().fit(X[:-1], y[:-1])
    assert_allclose(
        (table["y_low"][-1], table["y_high"][-1]), plain.predict_interval_one(X[-1], 0.9)
    )


@pytest.mark.parametrize("gate", [None, 0.999])
@pytest.mark.parametrize("noise", ["normal", "heavy", "rises", "falls", "misstated"])
def test_a_calibrated_interval_covers(noise, gate):
    shares, widths = [], []
    for seed in range(12):
        random, unit = np.random.default_rng(seed), 1e6 ** (seed % 3 - 1)
        X = random.normal(size=(2000, 1 + seed % 4))
        errors = random.standard_t(2.5, 2000) if noise == "heavy" else random.normal(size=2000)
        errors[1000:] *= {"rises": 30, "falls": 0.1}.get(noise, 1)
        y = unit * (X.sum(axis=1) + errors)
        given = 1e-3 * unit if noise == "misstated" else None
        table = RLSRegressor(**CALIBRATED, gate=gate, noise=given).filter(X, y, detail="prediction")
        shares.append(covered(table, y)[1030:].mean())
        width = np.median((table["y_high"] - table["y_low"])[1500:]) / unit
        widths.append(width / np.ptp(np.quantile(errors[1000:], [0.025, 0.975])))
    assert 0.92 < min(shares) <= max(shares) < 0.98
    assert max(widths) < 1.4


def test_a_stuck_target_does_not_narrow_the_interval():
    random = np.random.default_rng(0)
    y = np.r_[random.normal(21, 1, 300), np.full(200, 21.0)]
    table = RLSRegressor([], **CALIBRATED).filter(np.zeros(500), y)
    assert table["y_high"][-1] - table["y_low"][-1] > 2.5


def test_intervals_cover_on_real_series(shared_data):
    """Each series is regressed on its last two values."""
    for path in sorted((shared_data / "series").glob("*.csv")):
        values = pl.read_csv(path, infer_schema_length=None).to_series(1).drop_nulls().to_numpy()
        X, y = np.column_stack([values[1:-1], values[:-2]]), values[2:]
        table = RLSRegressor(**CALIBRATED, gate=0.999).filter(X, y, detail="prediction")
        assert 0.92 < covered(table, y)[30:].mean() < 0.98, path.name
