"""Columns of pandas, NumPy and Arrow as polars series, including those that polars refuses."""

import uuid
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa

from streamest_connectors.parsing.numbers import without_mark


def to_series(values: Any, name: str = "") -> pl.Series:
    """A pandas series or index, or an array of NumPy or Arrow, without a copy where possible.

    What pandas counts as missing becomes null.

    >>> to_series(np.array([1.5, 2.5], ">f8")).to_list()
    [1.5, 2.5]
    """
    if isinstance(values, pl.Series):
        return values
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return _from_arrow(values).alias(name)
    if hasattr(values, "sparse"):  # only a sparse pandas column has it
        values = values.sparse.to_dense()
    if isinstance(values.dtype, np.dtype):
        if not values.dtype.isnative:
            values = values.astype(values.dtype.newbyteorder("="))
        if values.dtype in (np.float64, np.float32):
            return pl.Series(name, np.asarray(values), nan_to_null=True)
    try:
        return _from_arrow(pa.array(values, from_pandas=True)).alias(name)
    except (TypeError, ValueError, OverflowError, pa.ArrowException):
        return _mixed_as_text(values).alias(name)


def from_arrow(table: pa.Table | pa.RecordBatch) -> pl.DataFrame:
    columns = map(to_series, table.columns, table.schema.names)
    return pl.DataFrame(list(columns)) if table.num_columns else pl.DataFrame(height=len(table))


def _from_arrow(array: pa.Array | pa.ChunkedArray) -> pl.Series:
    kind = array.type
    if isinstance(kind, pa.UuidType):
        texts = [it and str(uuid.UUID(bytes=it)) for it in array.cast(pa.binary(16)).to_pylist()]
        return pl.Series(texts, dtype=pl.String)
    if pa.types.is_struct(kind) and kind.num_fields:
        fields = list(map(to_series, array.flatten(), kind.names))
        return pl.DataFrame(fields).to_struct().set(pl.Series(array.is_null()), None)
    if pa.types.is_timestamp(kind) and kind.tz and not _is_known_zone(kind.tz):
        array = array.cast(pa.timestamp(kind.unit, "UTC"))  # the same instants
    return pl.Series(array)


def _is_known_zone(zone: str) -> bool:
    """polars has no offsets such as +05:30, and its table of names may be behind the system's."""
    try:
        pl.Series(dtype=pl.Datetime("us", "UTC")).dt.convert_time_zone(zone)
    except pl.exceptions.PolarsError:
        return False
    return True


def _mixed_as_text(values: Any) -> pl.Series:
    """pandas lets a column mix types, as in [1.5, "ERR"]. As text, it reads as a file would."""
    absent = values.isna() if hasattr(values, "isna") else [it is None for it in values]
    has_commas = any(isinstance(it, str) and "," in it for it in values)
    texts = [without_mark(it) if has_commas and isinstance(it, float) else str(it) for it in values]
    return pl.Series(texts, dtype=pl.String).set(pl.Series(np.asarray(absent)), None)
