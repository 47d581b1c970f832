"""A row's key as text. Rows have the same text only if they have the same key."""

from collections.abc import Iterable, Sequence

import polars as pl

from streamest_connectors.errors import UserError


def joined_key(parts: Iterable[object]) -> str:
    r"""The text of a key that several columns make up.

    >>> print(joined_key(["north", 7]), joined_key(["a|b", "c"]))
    north|7 a\|b|c
    """
    return "|".join(str(part).replace("\\", "\\\\").replace("|", "\\|") for part in parts)


def binary_key(key: bytes) -> str:
    r"""The text that the bytes spell, or else `\x` and their hex digits.

    >>> print(binary_key(b"pump"), binary_key(b"\xff\x01"))
    pump \xff01
    """
    text = key.decode(errors="replace")
    return text if text.encode() == key and not text.startswith("\\x") else "\\x" + key.hex()


def read_keys(frame: pl.DataFrame, names: Sequence[str]) -> tuple[pl.Series | None, dict[int, str]]:
    """Each row's key, and the reason for each row that has none."""
    parts = [_as_text(frame[name]) for name in names]
    faults: dict[int, str] = {}
    for part in parts:
        empty = part.eq_missing("")
        if part.has_nulls() or empty.any():
            rows = (empty | part.is_null()).arg_true()
            faults |= dict.fromkeys(rows, f"the key '{part.name}' is missing")
    if len(parts) < 2:
        return next(iter(parts), None), faults
    escaped = pl.all().str.replace_many(["\\", "|"], ["\\\\", "\\|"])  # as `joined_key` does
    return pl.DataFrame(parts).select(pl.concat_str(escaped, separator="|")).to_series(), faults


def _as_text(column: pl.Series) -> pl.Series:
    if column.dtype.is_nested() or column.dtype == pl.Object:
        raise UserError(
            f"The key column '{column.name}' holds {column.dtype}, not names or numbers."
        )
    if column.dtype.is_float():  # pandas makes floats of whole numbers once one is missing
        return column.fill_nan(None).cast(pl.String).str.strip_suffix(".0")
    if column.dtype == pl.Binary:
        texts = {key: binary_key(key) for key in column.drop_nulls().unique()}
        return pl.Series(column.name, map(texts.get, column), pl.String)
    return column.cast(pl.String, strict=False)
