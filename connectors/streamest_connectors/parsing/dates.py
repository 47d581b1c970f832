"""Dates and times of day written as text.

One cell yields a strict pattern and a format, which then parse every cell of that shape at once.
A cell's value therefore never depends on its neighbours.
"""

import re
import typing
from collections import Counter
from collections.abc import Iterable
from functools import lru_cache
from itertools import pairwise

import polars as pl
import pyarrow as pa

from streamest_connectors.parsing.screening import surely_lacks
from streamest_connectors.parsing.settled import QUORUM, Order

NANOSECONDS = pl.Datetime("ns")

_YEAR = r"(?:1[7-9]|2[01])[0-9]{2}"  # what nanoseconds in 64 bits can hold
_YEAR_2199 = 7_226_582_400 * 10**9
_SMALL = "[0-9]{1,2}"
_MONTH = "(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-zA-Z]*"
_PARTS = {
    "weekday": "(?i:mon|tue|wed|thu|fri|sat|sun)[a-zA-Z]*",
    "year": _YEAR,
    "short_year": "[0-9]{2}",
    "month": _MONTH,
    "first": _SMALL,
    "second": _SMALL,
    "day": _SMALL,
    "hour": _SMALL,
    "minute": "[0-9]{2}",
    "seconds": r"[0-9]{2}(?:\.[0-9]+)?",
    "half": "[AaPp][Mm]",
    "utc": "(?:UTC|GMT)",
    "offset": "(?:[Zz]|[+-][0-9]{2}(?::?[0-9]{2})?)",
}
_PARTS |= {f"{name}_": _PARTS[name] for name in ("minute", "seconds")}  # a name serves only once
_ZONE = " ?{utc}?{offset}?"
# The seconds follow a dash only if the minutes do, or the offset in 09:00-05 would pass for them.
_TIME = "{hour}(?:[:.]{minute}(?:[:.]{seconds})?|-{minute_}(?:-{seconds_})?)(?: ?{half})?" + _ZONE
_CLOCK = "(?:(?:[Tt_:-]|,? +| - | at )" + _TIME + ")?"
_ANY_YEAR = "(?:{year}|{short_year})"
# No colon after the year, or the hour of "Jan 15 10:00:00" would pass for one.
_YEAR_AND_CLOCK = _ANY_YEAR + _CLOCK.replace("[Tt_:-]", "[Tt_-]")
_SHAPES = [
    ("^(?:{weekday},? )?" + shape + "$")
    for shape in (
        "{year}[-/.]{first}[-/.]{day}" + _CLOCK,
        r"{first}[-/.] ?{second}[-/.] ?" + _ANY_YEAR + _CLOCK,
        r"{day}\.?[-/ ]?{month}[-/ ]?" + _YEAR_AND_CLOCK,
        r"{day}[-/]{month}[-/]{year}:" + _TIME,
        "{month}[-/ ] ?{day}(?:, |[-/ ])" + _YEAR_AND_CLOCK,
        "{year}[-/ ]{month}[-/ ]{day}" + _CLOCK,
        "{month} +{day} {hour}:{minute}:{seconds}" + _ZONE + " {year}",
        "{year}{first}{day}[T_ -]{hour}:?{minute}:?{seconds}?" + _ZONE,
    )
]
_NAMED = [
    re.compile(shape.format_map({name: f"(?P<{name}>{part})" for name, part in _PARTS.items()}))
    for shape in _SHAPES
]
ANY_DATE = "|".join(
    shape.format_map({n: f"(?:{p})" for n, p in _PARTS.items()}) for shape in _SHAPES
)
_YEAR_LAST = rf"^(?:[A-Za-z]+,? )?({_SMALL})([-/.]) ?({_SMALL})[-/.] ?([0-9]{{4}}|[0-9]{{2}})"
ANY_CLOCK = (
    r"^(?P<hour>[0-9]{1,5}):(?P<minute>[0-5][0-9])"
    r"(?::(?P<second>[0-5][0-9])(?:\.(?P<fraction>[0-9]+))?)? ?(?P<half>[AaPp][Mm])?Z?$"
)


def tidy(text: pl.Series) -> pl.Series:
    """Respell what formats cannot: odd spaces, `p.m.`, `,5` s, a zone's name after its offset."""
    return (
        text.str.replace_all(r"\s+", " ")
        .str.replace(r"([+-][0-9]{2}:?[0-9]{2}|Z)(?: [A-Z]{3,5}| \(.*\)|\[.*\])$", "${1}")
        .str.replace(r"(?i)([ap])\. ?m\.", "${1}m")
        .str.replace(r"(:[0-9]{2}:[0-9]{2}),([0-9])", "${1}.${2}")
        .str.replace(r"([ T][0-9]{1,2}:[0-9]{2}:[0-9]{2}):([0-9]{3})$", "${1}.${2}")
    )


def year_last(text: pl.Series) -> pl.Series:
    """Which cells are dates such as 01/02/2024, whose reading depends on the writer."""
    found = text.str.contains(_YEAR_LAST).fill_null(False)
    return found & tidy(text).str.contains(ANY_DATE) if found.any() else found


def order_shown(cell: str) -> Order | None:
    """The order of day and month, if this one date proves it."""
    found = re.match(_YEAR_LAST, cell)
    if found is None:
        return None
    first, second = int(found[1]), int(found[3])
    if first <= 12 < second:
        return "mdy"
    return "dmy" if second <= 12 < first or found[2] == "." else None  # none writes month.day.year


def is_ambiguous(cell: str) -> bool:
    return bool(re.match(_YEAR_LAST, cell)) and not order_shown(cell)


def format_of(cell: str, order: Order) -> str | None:
    """The `time_format` that reads dates like this one in that order."""
    recipe = _recipe(cell, order)
    fraction = ".%f" if re.search(r":[0-9]{2}\.[0-9]", cell) else ""
    return recipe and recipe[1].replace("%.f", fraction).replace("%#z", "%z")


def find_order(texts: Iterable[pl.Series], quorum: int) -> Order | None:
    """The order of day, month and year, reading no further than the dates that prove it."""
    rows: Counter[tuple[int, int, int]] = Counter()
    votes: Counter[Order | None] = Counter()
    for text in texts:
        for date, count in Counter(text.str.extract(_YEAR_LAST, 0).drop_nulls()).items():
            first, _, second, year = re.findall(_YEAR_LAST, date)[0]
            rows[int(first), int(second), int(year)] += count
            votes[order_shown(date)] += count
        most = max(rows.values(), default=0)
        dates = [date for date, count in rows.items() if count > 1 or most < 20]  # no lone stray
        if _year_comes_first(dates):
            return "ymd"
        if abs(votes["dmy"] - votes["mdy"]) >= QUORUM and (len(dates) > 1 or dates[0][2] > 31):
            break
    lead = votes["dmy"] - votes["mdy"]
    return None if abs(lead) < quorum else "dmy" if lead > 0 else "mdy"


def _year_comes_first(dates: list[tuple[int, int, int]]) -> bool:
    """From 24/02/01 to 24/02/02, or 24/01/31 to 24/02/01, a day has passed and not years."""
    if any(last > 31 for *_, last in dates):
        return False
    steps = list(pairwise(dates))
    return 2 * sum(before[2] != after[2] for before, after in steps) > len(steps)


def parse_dates(text: pl.Series, order: Order | None) -> tuple[pl.Series, pl.Series]:
    """Each cell's time, null if it has none, and whether it is local rather than UTC."""
    recipe = _recipe(text.drop_nulls()[0], order) if text.count() else None
    local = _constant(recipe is not None and _is_local(recipe[1]), pl.Boolean(), text.len())
    if recipe is None:
        return _parse_rest(text, order, _constant(None, NANOSECONDS, text.len()), local)
    pattern, format = recipe
    if (times := _parse_iso(text, format)) is not None:
        return times, local
    fits = text.str.contains(pattern).fill_null(False)
    if fits.all():
        return _strptime(text, format), local
    times = _parse(text.set(~fits, None), format)
    return _parse_rest(text.set(fits, None), order, times, local)


def _parse_rest(
    text: pl.Series, order: Order | None, times: pl.Series, local: pl.Series
) -> tuple[pl.Series, pl.Series]:
    """Fill in the cells of `text` that are not null, a shape at a time."""
    rows, rest = text.is_not_null().arg_true(), tidy(text.drop_nulls())
    remaining = rest.str.contains(ANY_DATE)
    if order is None:
        remaining &= ~rest.str.contains(_YEAR_LAST)
    while remaining.any():
        rows, rest = rows.filter(remaining), rest.filter(remaining)
        recipe = _recipe(rest[0], order)
        if recipe is None:  # a year in full, where the others have it first and short
            remaining = ~rest.str.contains(_YEAR_LAST + "[0-9]{2}").scatter(0, True)
            continue
        fits = rest.str.contains(recipe[0]).scatter(0, True)
        times.scatter(rows.filter(fits), _parse(rest.filter(fits), recipe[1]))
        local.scatter(rows.filter(fits), _is_local(recipe[1]))
        remaining = ~fits
    return times, local


def parse_with_format(text: pl.Series, format: str) -> pl.Series:
    """Times in UTC if the format has an offset, and as written if not."""
    # Microseconds reach further, so they show which years nanoseconds would wrap around.
    years = text.str.to_datetime(format, time_unit="us", strict=False, cache=False).dt.year()
    return _strptime(text.set(~years.is_between(1700, 2199).fill_null(False), None), format)


def parse_clocks(text: pl.Series) -> pl.Series:
    """Nanoseconds since midnight, or since the start for a stopwatch that passes 24 hours."""
    parts = tidy(text).str.extract_groups(ANY_CLOCK).struct.unnest()
    hour, minute, second = (pl.col(name).cast(pl.Int64) for name in ("hour", "minute", "second"))
    afternoon = pl.col("half").str.to_lowercase() == "pm"
    hour = pl.when(afternoon.is_null()).then(hour).otherwise(hour % 12 + 12 * afternoon)
    fraction = pl.col("fraction").str.pad_end(9, "0").str.head(9).cast(pl.Int64).fill_null(0)
    return parts.select(
        (hour * 3600 + minute * 60 + second.fill_null(0)) * 10**9 + fraction
    ).to_series()


def _constant(value: bool | None, kind: pl.DataType, length: int) -> pl.Series:
    return pl.Series([value], dtype=kind).new_from_index(0, length)


def _is_local(format: str) -> bool:
    return "z" not in format.lower()


def _parse(text: pl.Series, format: str) -> pl.Series:
    times = _parse_iso(text, format)
    return _strptime(text, format) if times is None else times


def _parse_iso(text: pl.Series, format: str) -> pl.Series | None:
    """Arrow reads ISO 8601 ten times as fast as a format does, but all or nothing."""
    if not re.fullmatch(r"%Y-%m-%d[T ]%H:%M:%S%\.f(%#z)?", format):
        return None
    kind = pa.timestamp("ns", None if _is_local(format) else "UTC")
    try:
        counts = pl.Series(text.to_arrow().cast(kind).cast(pa.int64()))
    except pa.ArrowInvalid:
        return None
    # Arrow also takes what the patterns do not: a time cut short, and a few more years.
    if max(-typing.cast(int, counts.min()), typing.cast(int, counts.max())) >= _YEAR_2199:
        return None
    if surely_lacks(text, "^.{,18}$") or (text.str.len_bytes() > 18).all():
        return counts.cast(NANOSECONDS)
    return None


def _strptime(text: pl.Series, format: str) -> pl.Series:
    times = text.str.to_datetime(format, time_unit="ns", strict=False, cache=False)
    return times.dt.replace_time_zone(None)


def _recipe(cell: object, order: Order | None) -> tuple[str, str] | None:
    """The pattern of the cells shaped like this one, and their format."""
    match = next((found for shape in _NAMED if (found := shape.match(str(cell)))), None)
    if match is None:
        return None
    spans = sorted(
        (match.span(it), it.rstrip("_")) for it, part in match.groupdict().items() if part
    )
    directives = _directives(frozenset(name for _, name in spans), order)
    if directives is None:
        return None
    pattern, format, end = "^", "", 0
    for (start, stop), name in spans:
        between = match.string[end:start]
        pattern += re.sub(r"\.", r"\\.", between) + (match[name] if name == "utc" else _PARTS[name])
        format += between + (match[name] if name == "utc" else directives[name])
        end = stop
    if match.groupdict().get("utc") and not match["offset"]:
        format = format.replace(match["utc"], "%Z")
    return pattern + match.string[end:] + "$", format + match.string[end:]


@lru_cache
def _directives(parts: frozenset[str], order: Order | None) -> dict[str, str] | None:
    directives = {
        **{"weekday": "%A", "year": "%Y", "short_year": "%y", "month": "%B", "first": "%m"},
        **{"day": "%d", "hour": "%I" if "half" in parts else "%H", "minute": "%M"},
        **{"seconds": "%S%.f", "half": "%p", "offset": "%#z"},
    }
    if "second" not in parts:
        return directives
    if order == "ymd" and "short_year" in parts:
        return directives | {"first": "%y", "second": "%m", "short_year": "%d"}
    if order in ("dmy", "mdy"):
        return directives | {"first": f"%{order[0]}", "second": f"%{order[1]}"}
    return None
