"""Uses an unpickled object as the docs describe, and notes all that it says."""

import math

import numpy as np
import polars as pl
from river import compose, proba

import streamest

LAST_ROW = "status nis innovation innovation_covariance gain log_likelihood mode_probabilities"
FILTER = f"states readings state covariance drift measure gate time {LAST_ROW}"
FIT = "stderr t_values p_values covariance rss sigma dof r2 cusum n_samples n_skipped forgetting"


def flat(value, place=""):
    """Each number or text in a nested value, by its place."""
    if isinstance(value, pl.DataFrame):
        value = value.to_dict(as_series=False)
    elif isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, list | tuple):
        value = dict(enumerate(value))
    if not isinstance(value, dict):
        return {place: value}
    return {at: it for key in value for at, it in flat(value[key], f"{place}/{key}").items()}


def attributes(thing, names):
    return {name: getattr(thing, name) for name in names.split()}


def arguments(thing, row, call):
    """`call` names the columns of x, and the one or several of y. Zero is an absent feature."""
    x = {name: row[name] for name in call["x"] if row[name] != 0 or name == "t"}
    if call["y"] is None:
        return (x,)
    y = row[call["y"]] if isinstance(call["y"], str) else {name: row[name] for name in call["y"]}
    return (y, x) if isinstance(thing, streamest.KalmanForecaster) else (x, y)


def of_result(thing):
    if isinstance(thing, streamest.UserError):
        return {"text": str(thing), "is_value_error": isinstance(thing, ValueError)}
    if isinstance(thing, proba.Gaussian):
        return attributes(thing, "mu sigma") | {"cdf": thing.cdf(1.0)}
    if hasattr(thing, "learned"):
        learned = {name: of_result(it) for name, it in thing.learned.items()}
        return learned | {"summary": thing.summary()}
    if hasattr(thing, "remark"):
        return attributes(thing, "value stderr remark")
    if hasattr(thing, "coefficients"):
        return attributes(thing, "coefficients targets") | {"prints": "stderr" in str(thing)}
    return attributes(thing, "state covariance readings reading_covariance")


def of_estimator(thing):
    if isinstance(thing, compose.Pipeline):
        steps = [it for it in thing.steps.values() if type(it).__module__.startswith("streamest")]
        return [of_estimator(step) for step in steps]
    if isinstance(thing, streamest.KalmanFilter):
        return attributes(thing, FILTER) | {"fitted": thing.fitted and of_result(thing.fitted)}
    if isinstance(thing, streamest.RLSRegressor):
        return attributes(thing, f"weights intercept {FIT}") if thing.n_samples else {}
    if isinstance(thing, streamest.NonlinearRegressor):
        return attributes(thing, f"parameters {FIT}")
    return of_estimator(thing.filter)


def answer(thing, given):
    if isinstance(thing, streamest.KalmanForecaster):
        return thing.forecast(2)
    if isinstance(thing, streamest.KalmanAnomalyDetector):
        return thing.score_one(given[0])
    if isinstance(thing, streamest.KalmanDenoiser):
        return thing.transform_one(given[0])
    return thing.predict_one(given[0])


def use(thing, rows, call):
    if not call:
        return flat(of_result(thing))
    if call.get("fit"):
        # A search stops anywhere near its optimum, so only the first digits are noted.
        fitted = thing.fit(pl.DataFrame(rows))
        return flat({"x": round(fitted.measure["x"], 1), "drifts": math.isfinite(fitted.drift)})
    said = {"loaded": flat(of_estimator(thing))}
    for number, row in enumerate(rows):
        given = arguments(thing, row, call)
        said[f"row {number}"] = flat(answer(thing, given))
        thing.learn_one(*given)
    return flat(said | {"finally": of_estimator(thing)})
