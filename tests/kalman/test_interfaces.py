"""One answer, however the filter is fed, stored or wrapped."""

import copy
import datetime
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from river import compose, evaluate, linear_model, metrics, preprocessing

from streamest import (
    KalmanAnomalyDetector,
    KalmanDenoiser,
    KalmanFilter,
    KalmanForecaster,
    UserError,
    estimate,
)
from tests.pipeline.jobs import TRACKING, readings, streamest, write_job

LOG = readings(300, keys=1).drop("id")
LOG = LOG.with_columns(
    t=pl.when(pl.col("t") % 37 == 36).then(pl.col("t") - 2.5).otherwise("t"),
    x=pl.when(pl.col("t") % 11 != 5).then(pl.col("x") + 200 * (pl.col("t") % 50 == 40)),
)
OPTIONS = [
    {},
    {"gate": 0.999, "rewind": 4, "adapt": 20, "lag": 3, "forecast": 2.0},
    {"modes": {"calm": {}, "wild": {"drift": 5}}},
    {"method": "ukf", "quantities": ["x", "y"], "x0": [0, 0, 0, 0], "P0": np.eye(4).tolist()}
    | {"measure": {"x": 3, "y": {"of": "y + sin(y)", "std": 3}}},
]


def tracker(**options):
    return KalmanFilter(**TRACKING | options, time="t")


@pytest.mark.parametrize("options", OPTIONS)
def test_samples_chunks_jobs_and_files_agree_to_the_bit(options, tmp_path):
    whole, kf = tracker(**options).filter(LOG), tracker(**options)
    for row, expected in zip(LOG.to_dicts(), whole.to_dicts(), strict=True):
        kf.predict_one(row)
        previewed = kf.preview_one(row, row)
        kf.learn_one(row, row)
        np.testing.assert_equal(previewed, (kf.nis, kf.state))
        if row["t"] % 1 == 0:  # a rewound row reports on its own time, and `state` on the latest
            np.testing.assert_equal(kf.state, {name: expected[name] for name in kf.states})
    kf, chunks = kf.clone(), []
    for chunk in LOG.iter_slices(7):
        chunks.append(kf.filter(chunk))
        kf = pickle.loads(pickle.dumps(kf))
    assert pl.concat(chunks).equals(whole)
    assert estimate(LOG, {"time": "t", "kalman": TRACKING | options}).equals(whole)
    LOG.write_parquet(tmp_path / "in.parquet")
    job = write_job(tmp_path, input="in.parquet", key=None, kalman=TRACKING | options)
    streamest("run", job)
    written = pl.read_csv(tmp_path / "out.csv", schema=whole.schema)
    assert written.equals(whole.fill_nan(None))


def test_frames_come_back_as_they_went_in():
    expected, frame = tracker().filter(LOG), LOG.to_pandas().set_index(np.arange(300) + 5)
    table = tracker().filter(frame)
    assert table.index.equals(frame.index)
    np.testing.assert_equal(table["x_rate"].to_numpy(), expected["x_rate"].to_numpy())
    assert pl.from_arrow(tracker().filter(LOG.to_arrow()))["x_rate"].equals(expected["x_rate"])


def test_timestamps_count_in_seconds():
    start = datetime.datetime(2024, 1, 1)
    log = LOG.with_columns(t=start + pl.duration(milliseconds=pl.col("t") * 1000))
    kf = tracker()
    for row in log.to_dicts():
        kf.learn_one(row, row)
    assert kf.state == tracker().filter(LOG).select(kf.states).row(-1, named=True)
    assert tracker().filter(log).drop("t").equals(tracker().filter(LOG).drop("t"))


@pytest.mark.parametrize("twin_of", [copy.copy, copy.deepcopy, lambda kf: kf.clone(None, True)])
def test_a_copy_goes_its_own_way(twin_of):
    kf = tracker()
    kf.filter(LOG)
    twin, before = twin_of(kf), kf.state
    assert twin.state == before
    np.testing.assert_equal(twin.gain, kf.gain)
    twin.learn_one({"t": 400}, {"x": 1})
    assert kf.state == before != twin.state


@pytest.mark.parametrize(
    ("x", "y", "message"),
    [
        ({}, {"x": 1}, "no value for 't'"),
        ({"t": 1}, {"X": 1}, "Did you mean 'x'"),
        ({"t": 1}, {"x": "one"}, "'x' must be a number"),
        ({"t": 1}, 5.0, "as a dict"),
    ],
)
def test_a_bad_sample_changes_nothing(x, y, message):
    kf = tracker()
    kf.learn_one({"t": 0}, {"x": 1, "y": 2})
    with pytest.raises(UserError, match=message):
        kf.learn_one(x, y)
    np.testing.assert_equal(kf.state, {"x": 1, "x_rate": np.nan, "y": 2, "y_rate": np.nan})


def test_progressive_validation_in_a_pipeline():
    rows = readings(1000).to_dicts()
    stream = [(row, {"x": row["x"], "y": row["y"]}) for row in rows]
    model = compose.Select("t") | tracker(drift=0.01)
    score = evaluate.progressive_val_score(
        stream, model, metrics.multioutput.MicroAverage(metrics.RMSE())
    )
    assert 2.9 < score.get() < 3.3


def test_the_forecaster_follows_a_trend():
    model = KalmanForecaster(KalmanFilter(motion="constant_velocity", drift=0.01, measure={"x": 3}))
    stream = [({}, x) for x in readings(1000)["x"]]
    score = evaluate.evaluate(stream, model.clone(), metrics.RMSE(), horizon=3)
    assert all(2.9 < each < 3.5 for each in score.get())
    timed = KalmanForecaster(tracker(measure={"x": 1}))
    timed.learn_one(1.0, {"t": 0})
    assert timed.forecast(1, [{"t": 5}]) == [1.0]
    timed.learn_one(3.0, {"t": 1})
    assert timed.forecast(2, [{"t": 2}, {"t": 10}]) == [5.0, 21.0]


def test_the_anomaly_detector_ranks_the_wild_rows_first():
    detector, scores = KalmanAnomalyDetector(tracker(gate=0.999)).clone(), []
    for row in LOG.to_dicts():
        scores.append(detector.score_one(row))
        detector.learn_one(row)
    assert sorted(np.argsort(scores)[-6:]) == list(range(40, 300, 50))


def test_the_denoiser_helps_a_regression_and_counts_each_sample_once():
    truth = 10 * np.sin(np.arange(3000) / 100)
    noisy = truth + np.random.default_rng(0).normal(0, 3, 3000)
    kf = KalmanFilter(motion="constant_velocity", drift=0.005, measure={"x": 3})

    def error(*steps):
        model = compose.Pipeline(
            *steps, preprocessing.StandardScaler(), linear_model.LinearRegression()
        )
        stream = [({"x": x}, y) for x, y in zip(noisy, truth, strict=True)]
        return evaluate.progressive_val_score(stream, model, metrics.MAE()).get()

    assert error(KalmanDenoiser(kf.clone())) < 0.5 * error()
    denoiser, expected = KalmanDenoiser(kf.clone()), kf.filter(pl.DataFrame({"x": noisy}))["x"]
    for k, x in enumerate(noisy[:50]):
        before = denoiser.transform_one(sample := {"x": x})
        denoiser.learn_one(sample)
        assert before["x"] == denoiser.transform_one(sample)["x"] == expected[k]


def test_settings_cannot_seem_to_change():
    kf = tracker()
    with pytest.raises(AttributeError, match="clone"):
        kf.drift = 100
    kf.measure["x"] = 100
    assert (kf.drift, kf.measure, kf.clone({"drift": 2}).drift) == (0.5, TRACKING["measure"], 2)


def test_a_horizon_may_be_a_timedelta():
    kf = tracker()
    kf.filter(LOG)
    span = datetime.timedelta(seconds=1.5)
    assert kf.forecast(horizon=span).state == kf.forecast(horizon=1.5).state


def test_a_pandas_column_of_mixed_types_reads_as_a_file_would():
    frame = pd.DataFrame({"id": [2**53, 2**53 + 1] * 2, "x": [1.5, "ERR", -999, None]})
    level = {"motion": "level", "drift": 1, "measure": {"x": 1}}
    job = {"input": {"path": "${NOWHERE}", "missing": [-999]}, "key": "id", "kalman": level}
    with pytest.warns(match="1 row rejected"):
        table = estimate(frame, job)
    assert table["status"].tolist() == ["ok", "rejected", "missing", "missing"]
    assert table["id"].equals(frame["id"])
    with pytest.raises(UserError, match="'x' is not a number: 'ERR'"):
        KalmanFilter(**level).filter(frame)
    with pytest.raises(UserError, match="the same name"):
        KalmanFilter(**level).filter(frame[["x", "x"]])


@pytest.mark.parametrize("options", OPTIONS)
def test_learn_many_is_filter_without_the_table(options):
    quiet, shown = tracker(**options), tracker(**options)
    log = LOG.with_columns(t=pl.when(pl.col("t") != 7).then("t"))
    with pytest.warns(match="Could not use 1 of the rows. In row 7, it has no value for 't'"):
        quiet.learn_many(log)
    shown.filter(log)
    assert (quiet.state, quiet.log_likelihood) == (shown.state, shown.log_likelihood)
