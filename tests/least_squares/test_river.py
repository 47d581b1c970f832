import copy
import pickle

import numpy as np
import pandas as pd
import pytest
from river import checks, compose, datasets, dummy, evaluate, metrics, preprocessing, stats

from streamest import NonlinearRegressor, RLSRegressor


@pytest.mark.filterwarnings("ignore:.*(was not in the first sample|are not learned)")
@pytest.mark.parametrize("settings", [{}, {"sparse": True}, {"forgetting": 0.99}, {"window": 50}])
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
