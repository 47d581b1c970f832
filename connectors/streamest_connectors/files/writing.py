"""Tables to bytes. Floats read back exactly, and NaN is written as an empty cell or null."""

import io
import math
from pathlib import Path
from typing import IO, Literal

import polars as pl

from streamest_connectors.errors import UserError
from streamest_connectors.parsing.screening import surely_lacks

Format = Literal["csv", "jsonl", "parquet"]

_FORMATS: dict[str, Format] = {
    ".csv": "csv",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".parquet": "parquet",
}
_FORMULA_START = r"^[=+\-@\t\r]"
_JUST_A_NUMBER = r"^[+-](?:[0-9]+(?:[.,][0-9]*)*|[.,][0-9]+)(?:[eE][+-]?[0-9]+)?$"


def format_of(path: str | Path) -> Format:
    """The format of an output, by its extension. Standard output, "-", is CSV."""
    if str(path) == "-":
        return "csv"
    try:
        return _FORMATS[Path(path).suffix.lower()]
    except KeyError:
        raise UserError(
            f"The name of the output {path} does not tell its format. "
            "End it in .csv, .jsonl or .parquet."
        ) from None


def encode_csv(frame: pl.DataFrame, header: bool = True) -> bytes:
    """Text that a spreadsheet would run as a formula gets an apostrophe in front.

    >>> encode_csv(pl.DataFrame({"key": ["=1+1", "-1"], "x": [0.1, float("nan")]}))
    b"key,x\\n'=1+1,0.1\\n-1,\\n"
    """
    buffer = io.BytesIO()
    write_csv(frame, buffer, header)
    return buffer.getvalue()


def write_csv(frame: pl.DataFrame, file: IO[bytes], header: bool) -> None:
    frame = pl.DataFrame([_inert(_as_cell(column)) for column in _without_nan(frame)])
    if header:
        names = _inert(pl.Series(frame.columns, dtype=pl.String))
        names.to_frame().transpose().write_csv(file, include_header=False)
    frame.write_csv(file, include_header=False, batch_size=8192)


def encode_jsonl(frame: pl.DataFrame) -> bytes:
    """One object per line.

    >>> encode_jsonl(pl.DataFrame({"x": [0.1, float("nan")]}))
    b'{"x":0.1}\\n{"x":null}\\n'
    """
    buffer = io.BytesIO()
    frame.write_ndjson(buffer)
    return buffer.getvalue()


def _without_nan(frame: pl.DataFrame) -> pl.DataFrame:
    # A sum is NaN if any term is, and is much cheaper than rewriting the column.
    return pl.DataFrame(
        [
            column.fill_nan(None)
            if column.dtype.is_float() and math.isnan(column.sum())
            else column
            for column in frame
        ]
    )


def _as_cell(column: pl.Series) -> pl.Series:
    """Spell out the types that CSV has no form for."""
    if column.dtype.is_nested():
        encoded = column.to_frame("v").select(pl.struct("v").struct.json_encode()).to_series()
        return encoded.str.strip_prefix('{"v":').str.strip_suffix("}").alias(column.name)
    if column.dtype == pl.Duration:
        return column.dt.to_string("iso")
    if column.dtype == pl.Binary:
        return column.bin.encode("hex")
    if isinstance(column.dtype, pl.Enum) and all(
        name[:1].isalnum() for name in column.dtype.categories
    ):
        return column
    return column.cast(pl.String) if column.dtype in (pl.Categorical, pl.Enum) else column


def _inert(column: pl.Series) -> pl.Series:
    if column.dtype != pl.String or surely_lacks(column, _FORMULA_START):
        return column
    risky = column.str.contains(_FORMULA_START)
    if not risky.any():
        return column
    risky &= ~column.str.contains(_JUST_A_NUMBER)
    return ("'" + column).zip_with(risky.fill_null(False), column).alias(column.name)
