"""Each way in which a log's columns might give its time."""

import itertools
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import polars as pl

from streamest.tuning.guessing import names
from streamest.tuning.guessing.names import named, suggests
from streamest.tuning.guessing.sample import Sample
from streamest_connectors.batch import TimeSpec
from streamest_connectors.parsing import dates
from streamest_connectors.parsing.disguises import EPOCH_SECONDS, PER_SECOND, SPREADSHEET

_STAMP = (
    r"\d[-/.:]\d\d?(?:[-/.: ]|$)|\d{4}-\d\d|(?i)\d[- ]?[a-z]{3}[- ]?\d|[a-z]{3} +\d|\d{8}\D\d{4}"
)
# Formats that need `time_format`, each after a pattern for its cells.
_TEXT_FORMATS = {
    r"^\d+:\d\d$": ("%H:%M", "%M:%S"),
    r"^\d+:\d\d[.,]\d+$": ("%M:%S.%f",),
    r"^\d\d?\.\d\d\.\d\d$": ("%H.%M.%S",),
    r"^\d\d?:\d\d:\d\d:\d+$": ("%H:%M:%S:%f",),
    r"^\d{4}-\d\d$": ("%Y-%m",),
    r"^\d{8}:\d{4}$": ("%Y%m%d:%H%M",),
    r"^\d{4}:\d\d:\d\d ": ("%Y:%m:%d %H:%M:%S",),
    r"^\d{4}-\d\d-\d\d \d\d$": ("%Y-%m-%d %H",),
    r"^[A-Za-z]{3} +\d+ \d+:": ("%b %d %H:%M:%S.%f",),
    r"^\d\d?-\d\d? \d+:": ("%m-%d %H:%M:%S.%f", "%d-%m %H:%M:%S.%f"),
    r"^\d\d?/\d\d? +\d+:": ("%m/%d %H:%M:%S.%f", "%d/%m %H:%M:%S.%f"),
}
_CALENDARS = [
    "%Y %j %m %d %H %M",
    *("%Y %m %d %H %M %S", "%Y %m %d %H %M", "%Y %m %d %H", "%Y %m %d %H%M", "%Y %m %d", "%Y %m"),
    *("%Y %j %H %M %S", "%Y %j %H %M", "%Y %j %H%M", "%Y %j %H", "%Y %j"),
]
_RANGES = {"%Y": (1800, 2150), "%m": (1, 12), "%d": (1, 31), "%j": (1, 366), "%H": (0, 24)}
_RANGES |= {"%M": (0, 59), "%S": (0, 60), "%H%M": (0, 2400)}
_UNITS_IN_NAMES = {
    "ms": r"\b(ms|msecs?|millis\w*)\b",
    "us": r"\b(us|µs|usecs?|micros\w*)\b",
    "ns": r"\b(ns|nsecs?|nanos\w*)\b",
}


def candidates(sample: Sample) -> Iterator[TimeSpec]:
    """Of two that the evidence cannot tell apart, the likelier comes first."""
    yield from _calendars(sample)
    days = [name for name in sample.names if date_formats(sample, name)][:3]
    clocks = [name for name in sample.names if _clock_formats(sample, name)]
    for day in days:
        at = sample.names.index(day)
        for clock in sorted(clocks, key=lambda name: abs(sample.names.index(name) - at - 0.1))[:2]:
            yield from readings_of(sample, (day, clock)) if clock != day else ()
    for pair in itertools.pairwise(sample.names):
        yield from _split_epochs(sample, *pair)
    for name in sample.names:
        is_typed = name in sample.numbers or sample.cells[name].dtype.is_temporal()
        if is_typed or _looks_like(sample, name, _STAMP):
            yield from readings_of(sample, (name,))


def readings_of(sample: Sample, columns: tuple[str, ...]) -> Iterator[TimeSpec]:
    """The ways to read these columns."""
    if len(columns) > 2:
        fitting = (it for it in _CALENDARS if len(it.split()) == len(columns))
        yield from (TimeSpec(columns, format=format) for format in fitting)
    elif len(columns) == 2:
        if not any(name in sample.numbers for name in columns):
            yield TimeSpec(columns)
        parts = date_formats(sample, columns[0]), _clock_formats(sample, columns[1])
        yield from (TimeSpec(columns, format=" ".join(it)) for it in itertools.product(*parts))
        yield from _split_epochs(sample, *columns)
    elif columns[0] in sample.numbers:
        yield from _readings_of_numbers(sample, columns[0])
    else:
        yield TimeSpec(columns)
        cell = _usual_cell(sample, columns[0])
        formats = [
            it for shape, some in _TEXT_FORMATS.items() if re.match(shape, cell) for it in some
        ]
        formats = formats[::-1] if suggests(names.DURATION, columns[0]) else formats
        yield from (TimeSpec(columns, format=it) for it in [*formats, *_both_orders(cell)])


def date_formats(sample: Sample, name: str) -> list[str]:
    """How the column may be read if it holds dates without a time of day."""
    if name not in sample.numbers:
        cell = re.sub(r"[ T]00:00:00(\.0+)?$", "", _usual_cell(sample, name))
        return [it for it in _both_orders(cell, always=True) if "%H" not in it and "%I" not in it]
    values = sample.values(name)
    if not sample.is_whole(name) or not len(values):
        return []
    usual, changes = np.median(values), np.count_nonzero(np.diff(values))
    if 1800_00_00 < usual < 2200_00_00 and usual // 100 % 100 <= 12:
        return ["%Y%m%d"]
    if not suggests(names.TIME, name) and 2 * changes > len(values):
        return []
    if 1_01_1800 < usual < 31_13_0000:
        return ["%d%m%Y", "%m%d%Y"] if 1800 < usual % 10_000 < 2200 else []
    return ["%y%m%d", "%d%m%y", "%m%d%y"] if 1_01_00 <= usual < 99_13_00 else []


def _clock_formats(sample: Sample, name: str) -> list[str]:
    if name not in sample.numbers:
        cell = _usual_cell(sample, name)
        found = re.fullmatch(r"\d\d?([:.])\d\d([:.]\d\d)?(\.\d+)?( ?)([AaPp][Mm])?", cell)
        if not found:
            return []
        mark, seconds, fraction, space, half = found.groups("")
        clock = f"{'%I' if half else '%H'}{mark}%M{seconds and mark + '%S'}{fraction and '.%f'}"
        return [clock + (half and space + "%p")]
    values = sample.values(name)
    if not len(values) or values.min() < 0 or values.max() > 240_000 or not np.ptp(values):
        return []
    if sample.is_whole(name) and values.max() <= 24 and suggests(names.CALENDAR["%H"], name):
        return ["%H"]
    if np.mean(values % 100 < 60) < 0.98 or np.mean(values // 100 % 100 < 60) < 0.98:
        return []
    if not sample.is_whole(name):
        return ["%H%M%S.%f"] if values.max() > 2400 else []
    if 2300 <= values.max() <= 2400:  # a log seldom lasts from midnight to just 00:23
        return ["%H%M"]
    return ["%H%M%S"] if values.max() > 2400 else ["%H%M", "%H%M%S"] * bool(values.max() >= 100)


def _readings_of_numbers(sample: Sample, name: str) -> Iterator[TimeSpec]:
    usual, columns = abs(np.median(sample.values(name))), (name,)
    digits = f"{usual:.0f}"
    if len(digits) in (6, 8, 10, 12, 14) and re.match(r"(19|20)\d\d(0[1-9]|1[0-2])", digits):
        yield TimeSpec(columns, format="%Y%m%d%H%M%S"[: len(digits) - 2])
    yield TimeSpec(columns, epoch_unit(usual) or _unit_in_name(name))
    if suggests(names.TIME, name) or name.startswith("column "):
        formats = [*date_formats(sample, name), *_clock_formats(sample, name)]
        formats += [SPREADSHEET] * bool(36_526 <= usual <= 51_136)
        yield from (TimeSpec(columns, format=format) for format in formats)


def epoch_unit(value: float) -> Any:
    """The unit in which a number is a time since 1970, but None for seconds, which need none."""
    units = (it for it in ("ms", "us", "ns") if is_epoch(value / PER_SECOND[it]))
    return next(units, None)


def is_epoch(seconds: float) -> bool:
    return bool(EPOCH_SECONDS[0] < seconds < EPOCH_SECONDS[1])


def _split_epochs(sample: Sample, first: str, second: str) -> Iterator[TimeSpec]:
    """Whole seconds, and the rest of each beside them."""
    if not (sample.is_whole(first) and sample.is_whole(second)) or _unit_in_name(first):
        return
    rest, unit = sample.values(second), _unit_in_name(second)
    if not unit and is_epoch(np.median(sample.values(first))) and rest.max() > 10**8:
        unit = "ns"
    if unit and (np.diff(rest) < 0).any() and rest.min() >= 0 and rest.max() < PER_SECOND[unit]:
        yield TimeSpec((first, second), unit)


def _calendars(sample: Sample) -> Iterator[TimeSpec]:
    """Year, month, day and so on in columns of their own: by their names, or after a year."""

    def fits(name: str, directive: str) -> bool:
        least, most = _RANGES[directive]
        values = sample.values(name) if name in sample.numbers else np.full(1, np.nan)
        is_whole = directive == "%S" or sample.is_whole(name)
        if directive == "%H%M" and not values.max() >= 100:
            return False
        return is_whole and bool(np.mean((values >= least) & (values <= most)) > 0.98)

    def spec(parts: dict[str, str]) -> TimeSpec:
        seconds = parts.get("%S")
        fraction = ".%f" if seconds and not sample.is_whole(seconds) else ""
        return TimeSpec(tuple(parts.values()), format=" ".join(parts) + fraction)

    parts: dict[str, str] = {}
    for directive, pattern in names.CALENDAR.items():
        free = (it for it in named(pattern, sample.names) if it not in parts.values())
        name = next((it for it in free if fits(it, directive)), None)
        if name and not (directive == "%j" and "%d" in parts):
            parts[directive] = name
    if len(parts) > 1:
        yield spec(parts)
    if len(parts) > 2 and "%Y" in parts:
        return
    for at in [at for at, name in enumerate(sample.names) if fits(name, "%Y")][:2]:
        for directives in map(str.split, _CALENDARS):
            columns = sample.names[at : at + len(directives)]
            if len(columns) == len(directives) and all(map(fits, columns, directives)):
                parts = dict(zip(directives, columns, strict=True))
                if "%j" in parts and "%d" in parts:  # the day twice, so the two must agree
                    day = sample.numbers[parts.pop("%j")] - sample.numbers[parts["%d"]]
                    if ((day - 30.4 * (sample.numbers[parts["%m"]] - 1)).abs() > 3).any():
                        continue
                yield spec(parts)


def _both_orders(cell: str, always: bool = False) -> list[str]:
    """The formats of a date, where the order of its day and month may need to be given."""
    orders: tuple[Any, ...] = ("mdy", "dmy") if re.search("(?i)[ap]m", cell) else ("dmy", "mdy")
    formats = list(dict.fromkeys(filter(None, (dates.format_of(cell, it) for it in orders))))
    return formats if always or len(formats) > 1 else []


def _unit_in_name(name: str) -> Any:
    return next((unit for unit, it in _UNITS_IN_NAMES.items() if suggests(it, name)), None)


def _texts(sample: Sample, name: str) -> pl.Series:
    column = sample.cells[name].drop_nulls().head(101)
    is_text = column.dtype in (pl.String, pl.Categorical, pl.Enum, pl.Date, pl.Time, pl.Datetime)
    return column.cast(pl.String).str.strip_chars() if is_text else pl.Series(dtype=pl.String)


def _usual_cell(sample: Sample, name: str) -> str:
    texts = _texts(sample, name)
    return str(texts[len(texts) // 2]) if len(texts) else ""


def _looks_like(sample: Sample, name: str, pattern: str) -> bool:
    texts = _texts(sample, name)
    return texts.str.contains(pattern).sum() > len(texts) / 2
