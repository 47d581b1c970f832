"""Lets NumPy arrays and Series stand in for frames, and a pandas index for the time."""

from collections.abc import Callable, Sequence
from typing import Any

import narwhals as nw
import numpy as np
import polars as pl

from streamest.errors import UserError
from streamest.estimators.core.frames import column_names, like


def is_array(data: Any) -> bool:
    """Whether `data` is a NumPy array, or a list of rows."""
    return isinstance(data, np.ndarray) or (
        isinstance(data, list) and bool(data) and isinstance(data[0], list | tuple | np.ndarray)
    )


def value_names(count: int) -> list[str]:
    """For columns that have none, where no model names them."""
    return ["value"] if count == 1 else [f"value{i}" for i in range(count)]


def as_frame(data: Any, names: Callable[[int], Sequence[str]], time: str | None = None) -> Any:
    """`data` as a frame, with a pandas index as the column `time` if it has no such column.

    `names` gives the names for so many columns that have none: an array's, or a Series'.

    >>> as_frame(np.eye(2), lambda count: ["a", "b"]).to_dict(as_series=False)
    {'a': [1.0, 0.0], 'b': [0.0, 1.0]}
    """
    if is_array(data):
        return _from_array(data, names)
    if nw.dependencies.is_into_series(data):
        series = nw.from_native(data, series_only=True)
        named = series.alias(names(1)[0]) if series.name in (None, "") else series
        data = named.to_frame().to_native()
    if time is None or not nw.dependencies.is_pandas_like_dataframe(data):
        return data
    index = data.index.to_timestamp() if hasattr(data.index, "asfreq") else data.index
    holds_times = index.dtype.kind in "mM"
    if time not in column_names(data) and (holds_times or time in (index.name, "index")):
        return data.assign(**{time: index})
    return data


def _from_array(data: Any, names: Callable[[int], Sequence[str]]) -> pl.DataFrame:
    try:
        array: np.ndarray = np.ma.filled(np.ma.asarray(data, float), np.nan)
    except (TypeError, ValueError):
        raise UserError("The array must hold only numbers, as many in each row.") from None
    if array.ndim not in (1, 2):
        raise UserError(f"An array must have one or two dimensions, not {array.ndim}.")
    columns = [array] if array.ndim == 1 else list(np.asarray(array).T)
    chosen = names(len(columns))
    if len(chosen) != len(columns):
        raise UserError(
            f"The array must have a column for each of {list(chosen)}, and has {len(columns)}."
        )
    return pl.DataFrame(dict(zip(chosen, columns, strict=True)))


def table_like(table: pl.DataFrame, data: Any) -> Any:
    """`table` in the library of `data`, with its index. For an array, a structured array."""
    if is_array(data):
        return table.to_numpy(structured=True)
    return like(table, as_frame(data, lambda count: ["values"]))


def values_like(table: pl.DataFrame, data: Any) -> Any:
    """The same for columns of numbers: one gives a Series, and an array gets a plain array."""
    if is_array(data):
        return table.to_numpy(writable=True)[:, 0 if table.width == 1 else slice(None)]
    result = table_like(table, data)
    return result[table.columns[0]] if table.width == 1 else result
