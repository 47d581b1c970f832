"""Sets a key's estimate to a state and covariance that the user gives."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from streamest.errors import UserError
from streamest.kernels import rows
from streamest.kernels.kalman.plan import AFRESH
from streamest.models.kalman.carrying import begin_history, estimate_prefixes, with_prior
from streamest.models.kalman.description import Description
from streamest.models.kalman.layout import StateLayout
from streamest.models.kalman.matrices import check_covariance, require_known
from streamest.models.kalman.moments import Moments, write_moments


def seed(
    model: Description, layout: StateLayout, row: np.ndarray, state: Any, covariance: Any
) -> None:
    """`row` is changed only if all is well. What the key has learned of its noise is kept."""
    schema, names = layout.schema, layout.schema.layout.labels["states"]
    mean, spread = _read(names, state, covariance)
    unknown, anchor = np.isnan(mean), None
    if model.geographic:
        anchor = _anchor(*mean[:2])
        mean[:2] = 0.0
    block = np.arange(len(names)) // layout.size
    if len(coupled := np.argwhere((spread != 0) & (block != block[:, None]))):
        first, second = (names[i] for i in coupled[0])
        raise UserError(
            f"The model keeps {first!r} and {second!r} independent, so their covariance must be 0."
        )
    whole = Moments(mean[None], spread[None, None], unknown[None])
    moments = with_prior(model, whole.rearranged(np.arange(len(names)), layout.size))

    deviance, product = row[schema["deviance"]]
    row[rows.HEADER : layout.learned_at] = 0.0
    row[schema["span"]] = AFRESH
    for prefix in estimate_prefixes(model):
        row[schema[f"{prefix}deviance"]] = deviance, product or 1.0
        write_moments(row[None], schema.layout, moments, prefix)
    for mode in model.mode_names:
        row[schema[f"modes.{mode}.log_probability"]] = -math.log(len(model.mode_names))
    if anchor is not None:
        row[schema["anchor"]] = anchor
    if model.settings.gate:
        row[schema["gate.confirmed"]], row[schema["gate.doubt"]] = 1.0, 0.0
    if not row[rows.ROWS]:
        row[rows.ROWS] = 1.0
        row[rows.TIME] = 0.0 if model.time is None else math.nan
    begin_history(row[None], schema)


def _read(names: list[str], state: Any, covariance: Any) -> tuple[np.ndarray, np.ndarray]:
    """The mean, with NaN for what is unknown, and its covariance, in the order of `names`."""
    given = list(state.keys()) if hasattr(state, "keys") else names
    require_known(given, names, "state")
    if isinstance(covariance, Mapping):
        require_known(covariance, given, "covariance")
        covariance = [covariance.get(name, math.nan) for name in given]
    values = _numbers([state[name] for name in given] if given is not names else state, "state")
    square = _numbers(covariance, "covariance")
    square = np.diag(square) if square.ndim == 1 else square
    if values.shape != (len(given),):
        raise UserError(f"state must be a dict, or have a number for each of {', '.join(names)}.")
    if square.shape != (len(given), len(given)):
        raise UserError(
            f"covariance must be {len(given)}×{len(given)}, for {', '.join(given)} in that order, "
            "or else give the variance of each."
        )
    known = ~np.isnan(values)
    square = square[np.ix_(known, known)]
    if not (np.isfinite(values[known]).all() and np.isfinite(square).all()):
        raise UserError("Each state that is given needs a finite value, variance and covariances.")
    check_covariance(square, "covariance")
    places = np.array([names.index(name) for name in given], np.int64)[known]
    mean, spread = np.full(len(names), np.nan), np.zeros((len(names), len(names)))
    mean[places], spread[np.ix_(places, places)] = values[known], square
    return mean, spread


def _numbers(given: Any, what: str) -> np.ndarray:
    try:
        return np.array(given, float, ndmin=1)
    except (TypeError, ValueError):
        raise UserError(f"{what} must hold only numbers, as many in each row.") from None


def _anchor(lat: float, lon: float) -> tuple[float, float, float] | None:
    if math.isnan(lat) and math.isnan(lon):
        return None
    if not (abs(lat) <= 90 and abs(lon) <= 360):
        raise UserError(f"A position needs both lat and lon, in degrees. It has {lat} and {lon}.")
    return lat, math.remainder(lon, 360), 1.0
