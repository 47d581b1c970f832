"""Moves between users' frames and the arrays that kernels read."""

from collections.abc import Collection, Sequence
from typing import Any

import narwhals as nw
import numpy as np
import polars as pl

from streamest.errors import UserError, suggestion
from streamest_connectors.parsing.columns import as_numbers, as_times
from streamest_connectors.parsing.series import to_series

_TICKS_PER_SECOND = {"ms": 10**3, "us": 10**6, "ns": 10**9}


def column_names(frame: Any) -> list[str]:
    """The names of a pandas, polars or Arrow frame, as text."""
    return (
        frame.columns if isinstance(frame, pl.DataFrame) else list(map(str, _wrap(frame).columns))
    )


def to_polars(
    frame: Any, columns: Sequence[str] | None = None, keep_nan: Collection[str] = ()
) -> pl.DataFrame:
    """A frame, or the named columns of it, without copying where that is possible.

    What pandas counts as missing becomes null, or NaN in the columns of `keep_nan`.
    """
    known = column_names(frame)
    wanted = known if columns is None else list(dict.fromkeys(columns))
    if absent := set(wanted).difference(known):
        raise UserError(
            *(f"There is no column {name!r}. {suggestion(name, known)}" for name in sorted(absent))
        )
    if isinstance(frame, pl.DataFrame):
        return frame if columns is None else frame[:, wanted]
    wrapped = _wrap(frame)
    labels = dict(zip(known, wrapped.columns, strict=True))
    converted = {
        name: to_series(wrapped.get_column(labels[name]).to_native(), name) for name in wanted
    }
    if wrapped.implementation.is_pandas_like():
        converted |= {name: _with_nan(converted[name]) for name in wanted if name in keep_nan}
    return pl.DataFrame(converted)


def _with_nan(column: pl.Series) -> pl.Series:
    if column.dtype in (pl.String, pl.Categorical):
        return column.cast(pl.String).fill_null("NaN")
    if column.null_count() and not (column.dtype.is_temporal() or column.dtype.is_nested()):
        return (column if column.dtype.is_float() else column.cast(pl.Float64)).fill_null(np.nan)
    return column


def like(result: pl.DataFrame, frame: Any) -> Any:
    """`result` as the same kind of frame as `frame`, with its index if the rows match."""
    if isinstance(frame, pl.DataFrame):
        return result
    if not _wrap(frame).implementation.is_pandas_like():
        return result.to_arrow()
    converted = result.to_pandas()
    if len(converted) == len(frame):
        converted.index = frame.index
    return converted


def _wrap(frame: Any) -> nw.DataFrame[Any]:
    try:
        return nw.from_native(frame, eager_only=True)  # type: ignore[no-any-return]
    except TypeError:
        raise UserError(
            f"Expected a pandas, polars or Arrow frame, not {type(frame).__name__}."
        ) from None
    except nw.exceptions.DuplicateError:
        raise UserError("Two columns of the frame have the same name. Rename one.") from None


def floats(column: pl.Series, null_is_zero: bool = False) -> np.ndarray:
    """A column as contiguous float64, with NaN or zero for null."""
    if column.dtype.is_temporal():
        raise UserError(f"The column {column.name!r} holds times. Name it as `time`.")
    numbers = as_numbers(column)
    return np.ascontiguousarray((numbers.fill_null(0) if null_is_zero else numbers).to_numpy())


def split_times(times: pl.Series) -> tuple[np.ndarray, np.ndarray | None]:
    """Whole seconds and nanoseconds for timestamps; plain numbers as they are."""
    times = as_times(times)
    if not isinstance(times.dtype, pl.Datetime):
        return floats(times), None
    per_second, ticks = _TICKS_PER_SECOND[times.dtype.time_unit], times.to_physical()
    return floats(ticks // per_second), floats(ticks % per_second * (10**9 // per_second))
