"""The Kalman filter and its adapters among river's own tools."""

import numpy as np
import pandas as pd
import pytest
from river import (
    anomaly,
    checks,
    compose,
    datasets,
    ensemble,
    evaluate,
    linear_model,
    metrics,
    model_selection,
    stream,
    time_series,
)
from river.optim import SGD
from river.optim.initializers import Constant

from streamest import KalmanAnomalyDetector, KalmanDenoiser, KalmanFilter, KalmanForecaster

RANDOM_WALK = np.random.default_rng(0).normal(size=(2, 300)).cumsum(axis=1)


def level(drift=1.0, names="y", **settings):
    return KalmanFilter(motion="level", drift=drift, measure=dict.fromkeys(names, 1.0), **settings)


class Transactions:
    """Stands in for the data set that river's checks would download."""

    def take(self, count):
        random = np.random.default_rng(0)
        frauds = random.random(count) < 0.02
        values = random.normal(size=(count, 28)) * (1 + 4 * frauds[:, None])
        names = [f"V{number}" for number in range(1, 29)]
        return stream.iter_array(values.tolist(), frauds.tolist(), names)


@pytest.mark.parametrize(
    "kind", [KalmanFilter, KalmanForecaster, KalmanAnomalyDetector, KalmanDenoiser]
)
def test_river_conformance(kind, monkeypatch):
    monkeypatch.setattr(datasets, "CreditCard", Transactions)
    model = kind(**next(kind._unit_test_params()))
    assert kind is KalmanFilter or not model._unit_test_skips()
    checks.check_estimator(model)


def test_the_check_that_river_cannot_run_on_its_own_data():
    samples = [({"u": a, "v": b}, {"a": a, "b": b}) for a, b in RANDOM_WALK.T]
    kf = level(names="ab")
    assert kf._unit_test_skips() == {"check_learn_many_matches_learn_one"}
    checks.common.check_learn_many_matches_learn_one(kf, samples)


def test_progressive_validation_of_several_readings():
    samples = [({}, {"a": a, "b": b}) for a, b in RANDOM_WALK.T]
    metric = metrics.multioutput.MicroAverage(metrics.MAE())
    kf = KalmanFilter(motion="constant_velocity", drift=1e3, measure={"a": 1e-3, "b": 1e-3})
    found = evaluate.progressive_val_score(samples, kf, metric).get()
    assert found == pytest.approx(np.abs(np.diff(RANDOM_WALK, 2)).mean(), rel=0.2)


def test_a_pipeline_learns_many():
    X, y = pd.DataFrame({"t": np.arange(300) ** 1.1, "other": 1}), pd.Series(RANDOM_WALK[0])
    piped, alone = compose.Select("t") | level(time="t"), level(time="t")
    piped.learn_many(X, y)
    alone.learn_many(X.assign(y=y))
    assert piped.predict_one({"t": 1000}) == alone.predict_one({"t": 1000}) != {}


@pytest.mark.parametrize(
    "wrap",
    [
        lambda it: it,
        lambda it: compose.Select("y") | it,
        lambda it: (compose.Select("y") | it) + compose.Select("other"),
    ],
)
def test_a_denoised_reading_counts_once(wrap):
    class Recorder(linear_model.LinearRegression):
        def learn_one(self, x, y):
            seen.append(x["y"])

    seen, readings, sample = [], np.repeat(RANDOM_WALK[0, :20], 2), {"other": 1}
    model = wrap(KalmanDenoiser(level())) | Recorder()
    for number, sample["y"] in enumerate(readings):  # one dict, used again and again
        if number % 3:
            model.predict_one(sample)
        model.learn_one(sample, 0)
    assert seen == level().filter(readings)["y"].tolist()


@pytest.mark.parametrize("learn_first", [False, True])
def test_a_denoiser_on_its_own_in_either_order(learn_first):
    denoiser, readings, seen = KalmanDenoiser(level()), RANDOM_WALK[0, :20], []
    for y in readings:
        if learn_first:
            denoiser.learn_one({"y": y})
        seen.append(denoiser.transform_one({"y": y})["y"])
        if not learn_first:
            denoiser.learn_one({"y": y})
    assert seen == level().filter(readings)["y"].tolist()


def test_a_forecaster_is_evaluated():
    samples = [({}, y) for y in RANDOM_WALK[0]]
    found = time_series.evaluate(samples, KalmanForecaster(level(1e3)), metrics.MAE(), horizon=4)
    expected = [
        np.abs(RANDOM_WALK[0, ahead:] - RANDOM_WALK[0, :-ahead]).mean() for ahead in (1, 2, 3, 4)
    ]
    assert found.get() == pytest.approx(expected, rel=0.5)


def test_a_detector_in_an_anomaly_filter():
    guard = anomaly.ThresholdFilter(KalmanAnomalyDetector(level()), threshold=20)
    for y in RANDOM_WALK[0]:
        guard.learn_one({"y": y})
    assert [guard.classify(guard.score_one({"y": y + step})) for step in (0, 50)] == [False, True]


@pytest.mark.parametrize("combine", [ensemble.EWARegressor, model_selection.GreedyRegressor])
def test_ensembles_and_model_selection_favour_the_right_drift(combine):
    truth = RANDOM_WALK[0] / 10
    samples = [
        ({"y": x + noise}, x) for x, noise in zip(truth, np.diff(RANDOM_WALK[1]), strict=False)
    ]

    def pipeline(drift):
        passed_on = linear_model.LinearRegression(
            intercept_lr=0, initializer=Constant(1), optimizer=SGD(0)
        )
        return KalmanDenoiser(level(drift)) | passed_on

    def score(model):
        return evaluate.progressive_val_score(samples, model, metrics.MAE()).get()

    assert score(combine([pipeline(100), pipeline(0.1)])) < 0.6 * score(pipeline(100))
