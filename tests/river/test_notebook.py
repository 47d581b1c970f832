"""The first things that people type: arrays, Series, an index for the time, forecasts and plots."""

import copy
import pickle
from datetime import timedelta
from pathlib import Path

import nbclient
import nbformat
import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import stats

import streamest
from streamest import KalmanFilter, UserError
from tests.kalman.oracles import constant_velocity
from tests.pipeline import jobs

ROOT = Path(__file__).parents[2]
MOVING = {"motion": "constant_velocity", "drift": 1e-6, "measure": {"y": 1}}
VALUES = np.random.default_rng(0).normal(size=200).cumsum()
HOURLY = pd.Series(VALUES, pd.date_range("2024-03-30", periods=200, freq="h", tz="Europe/Paris"))


def test_arrays_lists_and_series_read_as_a_frame_does():
    expected = KalmanFilter(**MOVING).filter(pl.DataFrame({"y": VALUES}))["y"].to_list()
    for data, kind in [
        (VALUES, np.ndarray),
        (VALUES[:, None], np.ndarray),
        (VALUES.tolist(), np.ndarray),
        (HOURLY, pd.DataFrame),
        (HOURLY.rename("other"), pd.DataFrame),
        (pl.Series(VALUES), pl.DataFrame),
    ]:
        found = KalmanFilter(**MOVING).filter(data)
        assert (type(found), list(found["y"])) == (kind, expected)


def test_an_index_is_kept_and_can_be_the_time():
    series = HOURLY.iloc[np.r_[0:50, 90:200]]
    found = KalmanFilter(**MOVING, time="t").smooth(series)
    expected = KalmanFilter(**MOVING, time="t").smooth(
        series.rename("y").rename_axis("t").reset_index()
    )
    assert found.index.equals(series.index)
    assert found["y"].tolist() == expected["y"].tolist()
    assert (
        streamest.estimate(series.rename("y"), {"time": "t", "kalman": MOVING})["y"].iloc[-1]
        == found["y"].iloc[-1]
    )


def test_a_horizon_in_any_form():
    kf = KalmanFilter(**MOVING, time="t", forecast="2h")
    last = kf.filter(HOURLY)["y_forecast"].iloc[-1]
    for span in 7200, "2h", timedelta(hours=2), pd.Timedelta("2h"), np.timedelta64(2, "h"):
        assert kf.forecast(span).state["y"] == kf.forecast(horizon=span).state["y"] == last


def test_many_forecasts_are_the_textbook_ones():
    kf = KalmanFilter(**MOVING, time="t")
    kf.learn_many(HOURLY)
    before, found = kf.state, kf.forecast_many(steps=24, interval=0.8)
    assert found.index.tolist() == (HOURLY.index[-1] + pd.to_timedelta(range(1, 25), "h")).tolist()
    for hours, row in enumerate(found.itertuples(index=False), 1):
        F, Q = constant_velocity(3600 * hours, 1e-6)
        mean, std = (F @ list(before.values()))[0], ((F @ kf.covariance @ F.T + Q)[0, 0] + 1) ** 0.5
        assert row == pytest.approx([mean, std, *stats.norm.interval(0.8, mean, std)])
    chosen = found.index[[5, 2]]
    np.testing.assert_allclose(kf.forecast_many(times=chosen, interval=0.8), found.loc[chosen])
    assert kf.forecast_many(2, step="1d").index[0] == found.index[-1]
    assert kf.state == before
    with pytest.raises(UserError, match="before the filter's"):
        kf.forecast_many(times=HOURLY.index[:3])


def test_the_first_of_many_forecasts_has_the_next_rows_interval():
    kf = KalmanFilter(motion="level", drift=1, measure={"y": 1}, calibrate=True, interval=0.9)
    kf.learn_many(VALUES * 30)
    found = kf.forecast_many(3)
    assert found.row(0) == kf.filter(pl.DataFrame({"y": [0.0]})).select(found.columns).row(0)


def test_forecasts_need_their_inputs():
    kf = KalmanFilter(states=["y"], F=1, c=["u"], Q=0, measure={"y": 1}, x0=5, P0=0)
    assert kf.forecast_many(inputs=pd.DataFrame({"u": [1, 2]}))["y_pred"].tolist() == [6, 8]
    with pytest.raises(UserError, match="no value for 'u'"):
        kf.forecast_many(2)


def test_a_state_can_be_set():
    kf = KalmanFilter(motion="level", drift=0, measure={"y": 1})
    kf.set_state({"y": 10}, [[3]])
    kf.learn_one({}, {"y": 14})
    assert (kf.state["y"], kf.covariance[0, 0]) == pytest.approx((13, 0.75))


def test_drift_is_detected_where_a_job_has_a_shift(tmp_path):
    y = np.random.default_rng(1).normal(size=600) + 2 * (np.arange(600) >= 400)
    table, found = {"motion": "level", "drift": 0.01, "measure": {"y": 1}}, []
    kf = KalmanFilter(**table)
    for number, value in enumerate(y):
        kf.learn_one({}, {"y": value})
        found += [number] * kf.drift_detected
        if number in (200, 402):
            kf = copy.copy(kf) if number == 200 else pickle.loads(pickle.dumps(kf))
            assert not kf.drift_detected
    pl.DataFrame({"t": range(600), "y": y}).write_csv(tmp_path / "in.csv")
    jobs.streamest("run", jobs.write_job(tmp_path, key=None, kalman=table, events="events.jsonl"))
    assert found == pl.read_ndjson(tmp_path / "events.jsonl").filter(event="shift")["t"].to_list()
    assert 400 < found[0] < 415


def test_init_gives_the_commands_job_and_plot_draws_it():
    path = ROOT / "configs" / "data" / "nile.csv"
    job, text = streamest.init(pd.read_csv(path)), jobs.streamest("init", path).stdout
    assert str(job).partition("[kalman]")[2] == text.partition("[kalman]")[2] != ""
    (axes, *_) = streamest.plot(job, pd.read_csv(path)).axes
    (line,) = (it for it in axes.lines if it.get_label() == "estimate")
    assert (
        line.get_ydata().tolist() == streamest.estimate(pd.read_csv(path), job)["volume"].tolist()
    )


def test_the_notebook_runs():
    notebook = nbformat.read(ROOT / "docs" / "forecast.ipynb", as_version=4)
    cells = [cell for cell in notebook.cells if cell.cell_type == "code"]
    assert sum(bool(line) for cell in cells for line in cell.source.splitlines()) < 15
    nbclient.execute(notebook, timeout=600)
    job, plot, forecast = (cell.outputs[-1].data for cell in cells)
    assert "[kalman]" in job["text/plain"]
    assert "image/png" in plot
    assert forecast["text/html"].count("<tr") == 25
