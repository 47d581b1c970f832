"""Progressive errors on river's bundled data sets, beside river's own regressors.

Each model forecasts a sample and then learns it. No setting is tuned to a data set.
"""

import warnings

from river import (
    compose,
    datasets,
    dummy,
    forest,
    linear_model,
    metrics,
    neighbors,
    preprocessing,
    stats,
    tree,
)

from streamest import RLSRegressor

# Every model is scored from this sample on, since none can forecast from nothing.
FIRST_SCORED = 20


def scaled(model):
    return preprocessing.StandardScaler() | model


MODELS = {
    "RLS": RLSRegressor,
    "RLS 0.99": lambda **more: RLSRegressor(forgetting=0.99, **more),
    "RLS gate": lambda **more: RLSRegressor(forgetting=0.99, gate=0.999, **more),
    "mean": lambda: dummy.StatisticRegressor(stats.Mean()),
    "SGD": lambda: scaled(linear_model.LinearRegression(intercept_lr=0.1)),
    "Bayesian": linear_model.BayesianLinearRegression,
    "PA": lambda: scaled(linear_model.PARegressor()),
    "k-NN": lambda: scaled(neighbors.KNNRegressor(engine=neighbors.LazySearch(window_size=50))),
    "tree": lambda: scaled(tree.HoeffdingAdaptiveTreeRegressor(seed=0)),
    "forest": lambda: scaled(forest.ARFRegressor(seed=0)),
}


def lagged(dataset, lags):
    """A series as a regression on its own earlier values."""
    values = [y for _, y in dataset]
    return [
        ({f"y-{lag}": values[i - lag] for lag in lags}, values[i])
        for i in range(max(lags), len(values))
    ]


def flares():
    encode = compose.SelectType(str) | preprocessing.OneHotEncoder(drop_zeros=True)
    encode += compose.SelectType(int)
    samples = []
    for x, y in datasets.SolarFlare():
        encode.learn_one(x)
        samples.append((encode.transform_one(x), y["c-class-flares"]))
    return samples


def problems():
    """Each data set's samples, and whether its keys come and go."""
    yield "TrumpApproval", list(datasets.TrumpApproval()), False
    yield "ChickWeights", list(datasets.ChickWeights()), False
    yield "SolarFlare", flares(), True
    yield "AirlinePassengers", lagged(datasets.AirlinePassengers(), [1, 12, 13]), False
    yield "WaterFlow", lagged(datasets.WaterFlow(), [1, 2]), False


def mean_absolute_error(model, samples) -> float:
    metric = metrics.MAE()
    for index, (x, y) in enumerate(samples):
        forecast = model.predict_one(x)
        if index >= FIRST_SCORED:
            metric.update(y, forecast)
        model.learn_one(x, y)
    return metric.get()


def run() -> None:
    print(f"{'mean absolute error':<20}" + "".join(f"{name:>10}" for name in MODELS))
    warnings.simplefilter("ignore", RuntimeWarning)  # from peers that overflow
    for title, samples, sparse in problems():
        errors = {}
        for name, make in MODELS.items():
            model = make(sparse=sparse) if name.startswith("RLS") else make()
            errors[name] = mean_absolute_error(model, samples)
        cells = "".join(f"{error:>10.3g}" for error in errors.values())
        print(f"{title:<20}{cells}  best: {min(errors, key=errors.get)}", flush=True)
