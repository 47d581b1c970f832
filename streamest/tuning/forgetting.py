"""Picks how fast least squares forgets, by the error of its one-step forecasts."""

import dataclasses
import functools
import math
from collections.abc import Mapping
from typing import Any

import msgspec
import numpy as np
import polars as pl
from scipy import optimize

from streamest.errors import UserError
from streamest.estimators.core.bank import StateBank
from streamest.estimators.core.batches import Rows
from streamest.estimators.core.frames import floats, split_times
from streamest.models import Model, build_model
from streamest.models.least_squares.regression import Regression
from streamest.tuning.result import Fit, Learned

_LONGEST_WINDOW = 10_000
# Forgetting must beat keeping everything by this much deviance, which chance seldom gives.
_MARGIN = 4.0
_WEIGHT = "_sample_weight"


class _TooShort(UserError):
    pass


def pick_forgetting(model: Regression, given: Rows, weights: np.ndarray | None) -> Fit:
    """`fit_forgetting` for one key's rows. If they are too few to judge by, none is forgotten."""
    table = msgspec.structs.asdict(model.settings)
    table = {name: value for name, value in table.items() if value is not None}
    numbers = pl.DataFrame({name: given.columns[name] for name in model.columns})
    whole, nanos = given.times
    times = None if whole is None else pl.Series(whole if nanos is None else whole + nanos / 1e9)
    trial, known = dict(table), [*(model.known or ()), _WEIGHT]
    if weights is not None:
        trial["weight"] = f"({table.get('weight', 1)}) * {_WEIGHT}"
        numbers = numbers.with_columns(pl.Series(_WEIGHT, weights))
    weighted = build_model(model.kind, trial, time=model.time, columns=known)
    try:
        found = fit_forgetting(model.kind, trial, weighted, numbers, None, times)
    except _TooShort as error:
        return Fit(table, {"forgetting": Learned(1.0, remark=str(error))}, given.count)
    return dataclasses.replace(found, settings=table | {"forgetting": found.settings["forgetting"]})


def fit_forgetting(
    kind: str,
    table: Mapping[str, Any],
    model: Model,
    numbers: pl.DataFrame,
    keys: pl.Series | None,
    times: pl.Series | None,
) -> Fit:
    """Sets `half_life` or `window` if the table has one, and otherwise `forgetting`."""
    setting = next((key for key in ("half_life", "window") if key in table), "forgetting")
    slots = pl.repeat(0, numbers.height, eager=True) if keys is None else keys
    order = slots.to_frame("key").select(pl.int_range(pl.len()).over("key")).to_series().to_numpy()
    step = _usual_step(slots, times) if setting == "half_life" else 1.0
    shortest = len(model.states) / len(model.readings) + 1

    def value_for(memory: float) -> float:
        """The setting that remembers about so many rows."""
        if setting == "window":
            return min(math.ceil(memory), _LONGEST_WINDOW)
        if setting == "half_life":
            return float(f"{memory * step * math.log(2):.3g}")
        return round(1 - float(f"{1 / memory:.2g}"), 15)

    @functools.cache
    def errors(value: float) -> np.ndarray:
        trial = build_model(kind, {**table, setting: value}, time=model.time, columns=model.known)
        found = StateBank(trial, "prediction").filter(numbers, keys, times).table
        misses = [floats(numbers[name]) - floats(found[f"{name}_pred"]) for name in model.readings]
        if value == longest:  # no memory forecasts a wild target, and its error would drown all
            misses = [np.where(found["status"] == "outlier", np.nan, each) for each in misses]
        # The first forecasts of a key are wild whatever the memory, and would drown the rest.
        return np.array(misses)[:, order >= 3 * shortest]

    longest = value_for(math.inf if setting == "forgetting" else 1000.0 * numbers.height + 1)
    judged = np.isfinite(errors(longest))
    if judged.sum(axis=1).min() < 10:
        raise _TooShort("The log is too short to pick the forgetting from.")

    def mean_squares(value: float) -> np.ndarray:
        # A forecast that a short memory cannot make must not count in its favour.
        misses = np.where(np.isnan(errors(value)), errors(longest), errors(value))
        squares: np.ndarray = np.mean(misses**2, axis=1, where=judged) + 1e-300
        return squares

    def deviance(log_memory: float) -> float:
        ratios = mean_squares(value_for(math.exp(log_memory))) / mean_squares(longest)
        return float(judged.sum(axis=1) @ np.log(ratios))

    grid = np.linspace(math.log(shortest), math.log(3.0 * order.max()), 12)
    at = int(np.argmin([deviance(each) for each in grid]))
    bounds = grid[max(at - 1, 0)], grid[min(at + 1, len(grid) - 1)]
    best = optimize.minimize_scalar(deviance, bounds=bounds, options={"xatol": 0.05})
    if best.fun > -_MARGIN:
        value, remark = longest, "forgetting does not improve the forecasts"
    else:
        value = value_for(math.exp(best.x))
        ours, without = (math.sqrt(mean_squares(it)[0]) for it in (value, longest))
        remark = f"one-step RMS error {ours:.3g}, against {without:.3g} with the longest memory"
    return Fit({**table, setting: value}, {setting: Learned(value, remark=remark)}, numbers.height)


def _usual_step(keys: pl.Series, times: pl.Series | None) -> float:
    if times is None:
        return 1.0
    whole, nanos = split_times(times)
    frame = pl.DataFrame({"key": keys, "time": whole if nanos is None else whole + nanos / 1e9})
    steps = frame.select(pl.col("time").diff().over("key")).to_series().to_numpy()
    return float(np.median(steps[steps > 0])) if (steps > 0).any() else 1.0
