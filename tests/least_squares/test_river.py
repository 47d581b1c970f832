import copy
import pickle

import numpy as np
import pandas as pd
import pytest
from river import (
    checks,
    compose,
    datasets,
    dummy,
    ensemble,
    evaluate,
    feature_extraction,
    metrics,
    model_selection,
    preprocessing,
    stats,
    time_series,
)

from streamest import NonlinearRegressor, RLSRegressor


@pytest.mark.filterwarnings("ignore:.*(was not in the first sample|not learned)")
@pytest.mark.parametrize(
    "settings",
    [{}, {"sparse": True, "forgetting": 0.99}, {"window": 50, "gate": 0.999, "calibrate": True}],
)
def test_river_conformance(settings):
    model = RLSRegressor(**settings)
    assert not model._unit_test_skips()
    checks.check_estimator(model)


def test_the_nonlinear_regressor_conforms_too():
    checks.check_estimator(NonlinearRegressor("exp(level)", {"level": 0}))


def test_scores_well_alone_and_in_a_pipeline():
    piped = compose.Discard("ordinal_date") | preprocessing.StandardScaler() | RLSRegressor(l2=1)
    alone, in_pipeline, running_mean = (
        evaluate.progressive_val_score(datasets.TrumpApproval(), model, metrics.MAE()).get()
        for model in (RLSRegressor(), piped, dummy.StatisticRegressor(stats.Mean()))
    )
    assert 0 < alone < running_mean / 2
    assert 0 < in_pipeline < running_mean


def test_one_hot_features_through_a_pipeline():
    model = preprocessing.OneHotEncoder(drop_zeros=True) | RLSRegressor(sparse=True)
    for day, y in [("mon", 1), ("tue", 5), ("mon", 3), ("wed", 9)]:
        model.learn_one({"day": day}, y)
    forecasts = [model.predict_one({"day": day}) for day in ("mon", "tue", "wed", "thu")]
    assert forecasts == pytest.approx([2, 5, 9, 4.5])


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m))])
def test_a_copy_goes_on_alike_and_apart(duplicate):
    random = np.random.default_rng(0)
    X, y = pd.DataFrame(random.normal(size=(40, 3))), random.normal(size=40)
    model = RLSRegressor(forgetting=0.9)
    model.filter(X[:20], y[:20])
    twin, halfway = duplicate(model), model.weights
    expected = model.filter(X[20:], y[20:])
    assert twin.weights == halfway
    assert twin.filter(X[20:], y[20:]).equals(expected)
    assert twin.predict_one({0: 1, 1: 2, 2: 3}) == model.predict_one({2: 3, 1: 2, 0: 1})


def error(model, dataset=None):
    dataset = dataset or datasets.TrumpApproval()
    return evaluate.progressive_val_score(dataset, model, metrics.MAE()).get()


def test_in_a_union():
    numbers = compose.Select("time", "diet")
    history = feature_extraction.TargetAgg("chick", stats.EWMean(1))
    models = (numbers + history) | RLSRegressor(), numbers | RLSRegressor()
    with_history, without = (error(model, datasets.ChickWeights()) for model in models)
    assert with_history < without / 2


def test_in_ensembles_and_model_selection():
    def members():
        return [RLSRegressor(forgetting=each) for each in (1.0, 0.9)]

    longest, shortest = map(error, members())
    assert shortest < 0.8 * longest
    greedy = model_selection.GreedyRegressor(members(), metrics.MAE())
    halving = model_selection.SuccessiveHalvingRegressor(members(), metrics.MAE(), budget=1000)
    for selector in greedy, halving:
        assert error(selector) < longest
        assert selector.best_model.forgetting == 0.9
    assert error(ensemble.EWARegressor(members(), learning_rate=0.01)) < longest
    assert error(ensemble.BaggingRegressor(RLSRegressor(), n_models=3, seed=0)) < 2 * longest


@pytest.mark.filterwarnings("error::UserWarning")
def test_as_the_regressor_of_a_forecaster():
    model = time_series.SNARIMAX(p=2, d=0, q=0, m=12, sp=1, sd=1, regressor=RLSRegressor())
    passengers, errors = [(None, y) for _, y in datasets.AirlinePassengers()], []
    for row, (_, y) in enumerate(passengers):
        if row >= 48:
            errors.append(abs(y - model.forecast(1)[0]))
        model.learn_one(y)
    assert list(model.regressor.weights) == ["y-1", "y-2", "sy-12"]
    assert np.mean(errors) < 12  # the same month of last year is off by over 30
    scores = evaluate.evaluate(passengers, model.clone(), metrics.MAE(), horizon=3)
    assert np.isfinite(scores.get()).all()


def test_several_targets_are_scored_together():
    random = np.random.default_rng(0)
    samples = [({"x": x}, {"a": 2 * x, "b": 1 - x}) for x in random.normal(size=200)]
    metric = metrics.multioutput.MicroAverage(metrics.MAE())
    model = RLSRegressor(target=["a", "b"])
    assert evaluate.progressive_val_score(samples, model, metric).get() < 0.05
    assert not metric.works_with(model.clone({"target": "a"}))


@pytest.mark.parametrize(
    "model", [RLSRegressor(), NonlinearRegressor("a * x + b", {"a": 1, "b": 0})]
)
def test_a_break_is_detected_once(model):
    random, detected = np.random.default_rng(0), []
    for row, x in enumerate(random.normal(size=600)):
        model.learn_one({"x": x}, 2 * x + random.normal() + 2 * (row >= 500))
        if row == 502:
            model = pickle.loads(pickle.dumps(model))
        if model.drift_detected:
            detected.append(row)
    assert len(detected) == 1
    assert 500 < detected[0] < 515
