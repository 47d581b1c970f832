"""Cells that hold more than a number: a unit, true or false, or degrees with their hemisphere."""

import re
from collections.abc import Sequence

import polars as pl

from streamest_connectors.batch import Degrees
from streamest_connectors.parsing.screening import only
from streamest_connectors.parsing.settled import majority

BOOLEAN, DEGREES = "<boolean>", "<degrees>"

_WITH_UNIT = re.compile(r"[+\-−]?[\d.,']*\d(?:[eE][+-]?\d+)? ?((?:[^\W\d]|[%‰°℃℉])[^\s,;:]{0,11})")
_PART = "[0-9]+(?:[.,][0-9]+)?"
_ANGLE = (
    f"^(?P<before>[NSEW+-])? ?(?P<degrees>{_PART})"
    f"(?:(?:[°º] ?|[ :])(?P<minutes>{_PART})(?:(?:['′’] ?|[ :])(?P<seconds>{_PART}))?)?"  # noqa: RUF001
    " ?[°º'′’\"″”]* ?(?P<after>[NSEW])?$"  # noqa: RUF001
)
# In 41.5N the letter could be a unit, so it takes more decimals than a force would have.
_SURELY_ANGLE = re.compile(r"[°º] ?[\dNSEW]|^[NSEW] ?\d|\d[.,]\d{3,} ?[NSE]$|\d \d.*[NSEW]$")


def find_units(columns: Sequence[pl.Series]) -> dict[str, str]:
    """For each column of text, what most of its cells hold beside or in place of a number."""
    found = {}
    for column in columns:
        unread = column.filter(column.cast(pl.Float64, strict=False).is_null()).drop_nulls()
        bare = [""] * (column.count() - len(unread))
        if len(unread) > len(bare) and (unit := majority([*map(_unit, unread), *bare], 1)):
            found[column.name] = unit
    # W is west rather than watts beside a latitude, or under the name of a longitude.
    has_latitude = any(unit in (DEGREES, "N", "S") for unit in found.values())
    is_pair = has_latitude and any(unit in (DEGREES, "E", "W") for unit in found.values())
    for name, unit in found.items():
        if unit in ("N", "S", "E", "W") and (is_pair or re.search("(?i)lat|lon|lng", name)):
            found[name] = DEGREES
    return {name: unit for name, unit in found.items() if unit not in ("S", "E")}


def _unit(cell: str) -> str | None:
    cell = cell.strip()[:100]
    if cell.lower() in ("true", "false"):
        return BOOLEAN
    if _SURELY_ANGLE.search(cell) and re.match(_ANGLE, cell):
        return DEGREES
    if found := _WITH_UNIT.fullmatch(cell):
        return found[1]
    return "" if re.search(r"\d", cell) else None


def without_unit(text: pl.Series, unit: str) -> pl.Series:
    if unit == BOOLEAN:
        return text.str.replace(r"(?i)^\s*true\s*$", "1").str.replace(r"(?i)^\s*false\s*$", "0")
    return text.str.replace(rf"([0-9]) ?{pl.escape_regex(unit)}\s*$", "${1}")


def parse_degrees(text: pl.Series) -> pl.Series:
    """
    >>> parse_degrees(pl.Series(["41.5S", "N 41° 30'", "4130.00S", "-41°30'00\\"", "x"])).to_list()
    [-41.5, 41.5, -41.5, -41.5, None]
    """
    parts = text.str.strip_chars().str.extract_groups(_ANGLE).struct.unnest()
    degrees, minutes, seconds = (
        parts[name].str.replace(",", ".").cast(pl.Float64)
        for name in ("degrees", "minutes", "seconds")
    )
    is_packed = parts["degrees"].str.contains("^[0-9]{4}").fill_null(False)
    degrees = _unpacked(degrees).zip_with(is_packed, degrees)
    minutes = minutes.fill_null(0) + seconds.fill_null(0) / 60
    is_negative = (parts["before"].fill_null("") + parts["after"].fill_null("")).str.contains(
        "[-SW]"
    )
    values = (degrees + minutes / 60) * (1 - 2 * is_negative.cast(pl.Float64))
    return only(values, (minutes < 60) & (degrees <= 360)).alias(text.name)


def in_degrees(values: pl.Series, form: Degrees, letters: pl.Series | None) -> pl.Series:
    """Numbers as degrees north or east. One that lacks its hemisphere is missing."""
    name = values.name
    values = values / (1 / form.scale) if form.scale < 1 else values * form.scale
    if form.minutes:
        values = _unpacked(values.abs()) * values.sign()
    if letters is not None:
        initials = letters.cast(pl.String).str.strip_chars().str.head(1).str.to_uppercase()
        signs = {"N": 1.0, "E": 1.0, "S": -1.0, "W": -1.0}
        values = values.abs() * initials.replace_strict(
            signs, default=None, return_dtype=pl.Float64
        )
    return values.alias(name)


def _unpacked(values: pl.Series) -> pl.Series:
    return only(values // 100 + values % 100 / 60, values % 100 < 60)
