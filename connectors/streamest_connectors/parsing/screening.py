"""Spares the few rows of a live feed the fixed cost of a polars query."""

import re

import polars as pl

_FEW = 64


def surely_lacks(text: pl.Series, pattern: str) -> bool:
    """True if the column is short enough to check cell by cell, and no cell matches."""
    return text.len() <= _FEW and not any(
        re.search(pattern, cell) for cell in text.to_list() if cell
    )
