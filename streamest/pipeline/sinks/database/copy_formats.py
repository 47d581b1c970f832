"""Rows as the data of PostgreSQL's COPY.

CSV suits any table. The binary format spares the server the parsing of numbers, which is most of
its work, but each column must have exactly the table's type.
"""

import io
from collections.abc import Iterator
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

_CELLS_PER_PIECE = 50_000
_HEADER, _TRAILER = b"PGCOPY\n\xff\r\n\0" + bytes(8), b"\xff\xff"
_MICROS_BEFORE_2000 = 946_684_800_000_000
_LONGEST_TEXT = 256  # in bytes. Each cell is padded to the longest for a moment.


def spelled(rows: pl.DataFrame) -> pl.DataFrame:
    """With NaN as null, and in PostgreSQL's spelling where that of polars differs."""
    return pl.DataFrame([_spelled_column(column) for column in rows])


def _spelled_column(column: pl.Series) -> pl.Series:
    if column.dtype == pl.Float64:
        return column.fill_nan(None) if column.is_nan().any() else column
    if column.dtype == pl.String:  # its text cannot hold a NUL
        return column.str.replace_all("\0", r"\x00", literal=True)
    if column.dtype == pl.Binary:
        return (r"\x" + column.bin.encode("hex")).alias(column.name)
    return column


def as_csv(rows: pl.DataFrame) -> Iterator[bytes | memoryview]:
    for piece in spelled(rows).iter_slices(1 + _CELLS_PER_PIECE // rows.width):
        piece.write_csv(buffer := io.BytesIO(), include_header=False)
        yield buffer.getbuffer()


def has_binary_form(column: pl.Series) -> bool:
    if column.dtype == pl.String:
        return not (column.str.len_bytes() > _LONGEST_TEXT).any()
    return column.dtype in (pl.Float64, pl.Int64, pl.Datetime)


def as_binary(rows: pl.DataFrame) -> Iterator[bytes | memoryview]:
    """A row is its number of cells, then each cell's length, or -1 for null, and its bytes."""
    columns = [_cells(column) for column in rows]
    fields: list[tuple[Any, ...]] = [("cells", ">i2")]
    for index, (_, values) in enumerate(columns):
        fields += [(f"length{index}", ">i4"), (f"value{index}", values.dtype.newbyteorder(">"))]
    layout, step = np.dtype(fields), 1 + _CELLS_PER_PIECE // rows.width
    yield _HEADER
    for first in range(0, rows.height, step):
        padded = np.empty(min(step, rows.height - first), layout)
        padded["cells"] = rows.width
        is_used = np.ones((len(padded), layout.itemsize), bool)
        start = 2
        for index, (all_lengths, values) in enumerate(columns):
            padded[f"length{index}"] = lengths = all_lengths[first : first + step]
            padded[f"value{index}"] = values[first : first + step]
            start, size = start + 4, values.itemsize
            if lengths.min() < size:
                is_used[:, start : start + size] = np.arange(size) < lengths[:, None]
            start += size
        yield padded.view(np.uint8)[is_used.ravel()].data
    yield _TRAILER


def _cells(column: pl.Series) -> tuple[NDArray[np.int32], NDArray[Any]]:
    """The lengths, and the values at one width."""
    if column.dtype == pl.String:
        texts = _spelled_column(column)
        lengths = texts.str.len_bytes().cast(pl.Int32).fill_null(-1).to_numpy()
        padded = np.zeros((len(texts), max(1, lengths.max())), np.uint8)
        joined = np.frombuffer(texts.str.join().cast(pl.Binary).item(), np.uint8)
        padded[np.arange(padded.shape[1]) < lengths[:, None]] = joined
        return lengths, padded.view(f"S{padded.shape[1]}").ravel()
    if column.dtype == pl.Float64:
        values = column.to_numpy()
        is_null = np.isnan(values)
    else:
        whole = (
            column.dt.epoch("us") - _MICROS_BEFORE_2000 if column.dtype.is_temporal() else column
        )
        values, is_null = whole.fill_null(0).to_numpy(), column.is_null().to_numpy()
    return np.where(is_null, np.int32(-1), np.int32(8)), values
