"""Reads a frame, its targets and its weights into the rows that a fit learns."""

from collections.abc import Sequence
from typing import Any

import narwhals as nw
import numpy as np
import polars as pl

from streamest.errors import UserError
from streamest.estimators.core.containers import is_array
from streamest.estimators.core.frames import column_names, floats, to_polars
from streamest.estimators.least_squares.fitter import UNNAMED
from streamest.models.model import Model


def labels(frame: Any) -> list[Any]:
    """A frame's column names. Those of pandas need not be text."""
    names = column_names(frame)
    return list(frame.columns) if nw.dependencies.is_pandas_like_dataframe(frame) else names


def _is_frame(y: Any) -> bool:
    return not isinstance(y, np.ndarray | list) and nw.dependencies.is_into_dataframe(y)


def target_labels(y: Any) -> list[Any]:
    """The targets in a frame, or y0, y1 and so on for an array. One series has no name."""
    if _is_frame(y):
        return labels(y)
    wide = is_array(y) and np.ndim(y) == 2 and np.shape(y)[1] > 1
    return [f"y{number}" for number in range(np.shape(y)[1])] if wide else []


def target_columns(y: Any, readings: Sequence[str], count: int) -> list[pl.Series]:
    """`count` values of each target."""
    if _is_frame(y):
        columns = to_polars(y, None if UNNAMED in readings else readings).get_columns()
    else:
        columns = list(np.transpose(y)) if target_labels(y) else [y]
    if len(columns) != len(readings):
        raise UserError(f"y must have {len(readings)} column(s), not {len(columns)}.")
    pairs = zip(readings, columns, strict=True)
    return [pl.Series(name, numbers(values, "y", count)) for name, values in pairs]


def row_weights(w: Any, count: int) -> np.ndarray | None:
    weights = None if w is None else numbers(w, "w", count)
    if weights is not None and (weights < 0).any():
        raise UserError(f"w must not be negative, and is {np.nanmin(weights)}.")
    return weights


def numbers(values: Any, name: str, count: int) -> np.ndarray:
    """A series, a sequence or one number, as `count` floats."""
    if nw.dependencies.is_into_series(values):
        values = floats(nw.from_native(values, series_only=True).alias(name).to_polars())
    try:
        array = np.ma.filled(values.astype(float), np.nan) if np.ma.isMA(values) else values
        array = np.asarray(array, float)
    except (TypeError, ValueError):
        raise UserError(f"{name} holds values that are not numbers.") from None
    if array.shape not in ((), (count,), (count, 1)):
        raise UserError(f"{name} must have one value for each of {count} rows, not {array.shape}.")
    return np.ascontiguousarray(array.ravel()) if array.ndim else np.full(count, array)


def model_columns(model: Model, X: Any, targets: list[pl.Series]) -> pl.DataFrame:
    """The model's columns: those of `X`, the targets, and nulls for the rest."""
    present = set(column_names(X))
    wanted = dict.fromkeys([*model.columns, *([model.time] if model.time else [])])
    taken = [name for name in wanted if name in present and name not in model.readings]
    given = to_polars(X, taken, keep_nan=model.zero_if_absent).get_columns()
    columns = {each.name: each for each in [*given, *targets]}
    if absent := [name for name in wanted if name not in columns]:
        columns |= dict.fromkeys(absent, pl.Series(dtype=pl.Float64).extend_constant(None, len(X)))
    return pl.DataFrame(columns)
