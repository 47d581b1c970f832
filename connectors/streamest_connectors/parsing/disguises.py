"""Times that would be read without complaint, but with steps of the wrong size.

Each function says what such times look like and which key to set, or gives None.
"""

import re
from collections.abc import Iterable

import numpy as np
import polars as pl

PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
EPOCH_SECONDS = (6.3e8, 4.2e9)  # 1990 to 2103
SPREADSHEET = "spreadsheet"  # the time_format of days since 1899-12-30

_SPREADSHEET_DAYS = (36_526, 51_136)  # 2000 to 2040
_DATE_AS_DIGITS = r"(19[7-9]|20\d)\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])(\d\d){0,3}"
_OR_A_COUNT = 'or time_unit = "s" if it is a count.'


def of_number(value: float) -> str | None:
    digits = f"{value:.0f}"
    # Ten digits are more often seconds since 1970.
    if re.fullmatch(_DATE_AS_DIGITS, digits) and len(digits) != 10:
        format = "%Y%m%d%H%M%S"[: len(digits) - 2]
        return f'looks like a date without separators. Set time_format = "{format}", {_OR_A_COUNT}'
    for unit in ("ms", "us", "ns"):
        if EPOCH_SECONDS[0] < value / PER_SECOND[unit] < EPOCH_SECONDS[1]:
            return (
                f'looks like {unit} since 1970. Set time_unit = "{unit}", so that steps count in '
                "seconds."
            )
    return None


def of_numbers(first: np.ndarray, everything: Iterable[np.ndarray], name: str) -> str | None:
    """`everything` is the whole column in pieces, for when the first values leave doubt."""
    if found := of_number(np.sort(first)[len(first) // 2]):
        return found
    is_clock = _is_clock(first)
    if is_clock is None and first.min() >= 10_000:
        is_clock = next((it for it in map(_is_clock, everything) if it is not None), None)
    if is_clock:
        format = "%H%M" if first.max() < 2400 else "%H%M%S" + ".%f" * bool((first % 1).any())
        return f'looks like a clock without separators. Set time_format = "{format}", {_OR_A_COUNT}'
    if _is_days(first, name):
        return (
            f'looks like a spreadsheet\'s count of days. Set time_format = "{SPREADSHEET}", '
            + _OR_A_COUNT
        )
    return None


def of_clocks(first: pl.Series, everything: Iterable[pl.Series]) -> str | None:
    """Whether 05:30 may be minutes and seconds: it passes 24, or starts at 0 and never nears 24."""

    def hours(text: pl.Series) -> pl.Series:
        return text.str.extract("^([0-9]{1,5}):[0-5][0-9]$").drop_nulls().cast(pl.Int64)

    start = hours(first)
    if 2 * len(start) <= len(first):
        return None
    counts = np.zeros(26, int)
    for text in everything:
        counts += np.bincount(hours(text).clip(upper_bound=25), minlength=26)
    if counts[25] > max(1, counts[23] / 2) or (start[0] == 0 and not counts[23]):
        return (
            'could be minutes and seconds. Set time_format = "%M:%S", or "%H:%M" for hours and '
            "minutes."
        )
    return None


def _is_clock(values: np.ndarray) -> bool | None:
    """Whether numbers are HHMMSS, which skip from 59 to 100. None while they show neither."""
    minutes, seconds = values // 100 % 100, values % 100
    valid = (values >= 0) & (values < 240_000) & (minutes < 60) & (seconds < 60)
    if valid.sum() < 0.98 * len(values):
        return False
    plain, rows = np.unique(values[valid], return_index=True)
    clock = (values // 10_000 * 3600 + minutes * 60 + seconds)[valid][rows]
    if len(plain) < 10 or np.ptp(plain) < 40 + np.ptp(clock) - 1e-6:
        return None
    # A counter would have reached the sixties in each of so many hundreds.
    is_no_chance = len(plain) > 30 and len(set(plain // 100)) > 5 and len(set(plain % 100)) > 20
    return is_no_chance or _regularity(clock) > _regularity(plain)


def _regularity(times: np.ndarray) -> float:
    steps = np.diff(times)
    return float(np.isclose(steps, np.median(steps), rtol=0.25, atol=0).mean())


def _is_days(values: np.ndarray, name: str) -> bool:
    """The second of the day may be as large, but is not cut into hours or odd fractions."""
    in_range = (values >= _SPREADSHEET_DAYS[0]) & (values <= _SPREADSHEET_DAYS[1])
    if in_range.mean() < 0.98:
        return False
    if re.search(r"(?i)(?<![a-z])dat(e|um)", name) or (values.round(3) != values).mean() > 0.1:
        return True
    names_a_unit = re.search(r"(?i)(?<![a-z])([mu]?s|sec.*|milli.*|count.*|index)(?![a-z])", name)
    return not names_a_unit and bool((values * 24 % 1 == 0).all())
