"""Picks out the cells of a column that need a closer look."""

import re
from collections.abc import Callable, Sequence

import polars as pl

_FEW = 64


def surely_lacks(text: pl.Series, pattern: str) -> bool:
    """True if the column is short enough to check cell by cell, and no cell matches.

    This spares the few rows of a live feed the fixed cost of a polars query.
    """
    return text.len() <= _FEW and not any(
        re.search(pattern, cell) for cell in text.to_list() if cell
    )


def only(column: pl.Series, kept: pl.Series) -> pl.Series:
    """The column, with null wherever `kept` is not true."""
    return column.set(~kept.fill_null(False), None)


def by_verdict(
    text: pl.Series,
    verdicts: Sequence[str | None],
    read: Callable[[pl.Series, str], pl.Series],
    dtype: pl.DataType,
) -> pl.Series:
    """Each cell as read in the way that its verdict names, and null where it has none."""
    result, ways = text.clear().cast(dtype).clear(len(text)), pl.Series(verdicts, dtype=pl.String)
    for way in ways.drop_nulls().unique(maintain_order=True):
        chosen = ways.eq_missing(way)
        result = read(only(text, chosen), way).zip_with(chosen, result)
    return result.alias(text.name)
