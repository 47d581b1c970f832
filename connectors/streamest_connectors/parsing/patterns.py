"""Times that are written as a job's `time_format` says, in the language of Python's strptime."""

import re
from collections.abc import Sequence

import polars as pl

from streamest_connectors.parsing import cycles, dates

_DIRECTIVE = re.compile(r"%[-#:.]?\d?.")
_DIGITS = {"%Y": 4, "%j": 3, **dict.fromkeys(("%y", "%m", "%d", "%H", "%I", "%M", "%S"), 2)}
_YEAR_2000 = 946_684_800 * 10**9  # a leap year, in which dates without a year are read


def has_offset(format: str) -> bool:
    return bool(re.search("%[:#]*z|%[s+]", format))


def cycle_of(format: str) -> cycles.Cycle | None:
    """The clock that goes round, if the format lacks a year."""
    if re.search("%-?[YyFDsc+xv]", format):
        return None
    if re.search("%-?[dejmbB]", format):
        return cycles.DAY_OF_YEAR if re.search("%-?j", format) else cycles.MONTH_AND_DAY
    return cycles.TIME_OF_DAY if re.search("%-?[HIkTRXr]", format) else cycles.TIME_OF_HOUR


def origin_of(cycle: cycles.Cycle) -> int:
    return 0 if cycle.leap_day is None else _YEAR_2000


def zero_padded(columns: Sequence[pl.Series], format: str) -> list[pl.Series]:
    """A program that took 095800 for a number wrote 95800, or 95800.0."""
    pieces = format.split(" ") if len(columns) > 1 else [format]
    if len(pieces) != len(columns):
        return list(columns)
    return list(map(_zero_padded, columns, pieces))


def _zero_padded(text: pl.Series, format: str) -> pl.Series:
    whole = format.removesuffix(".%f")
    if not re.fullmatch(f"({'|'.join(_DIGITS)})+", whole):
        return text
    width = sum(_DIGITS[directive] for directive in _DIRECTIVE.findall(whole))
    # Only the leading zeros of a clock can run to more than one.
    least = 1 if whole.startswith("%H") else width - 1
    short = text.str.contains(rf"^[0-9]{{{least},{width}}}(\.[0-9]*)?$").fill_null(False)
    padded = ("0" * width + text).str.replace(rf"^0*([0-9]{{{width}}})(\.|$)", "${1}${2}")
    return padded.str.replace(r"\.0*$", "").zip_with(short, text)


def parse(text: pl.Series, format: str) -> pl.Series:
    """Nanoseconds since 1970, or since the zero of the format's cycle."""
    if format == "%H:%M":  # these two may be a stopwatch's, and count past 24 or 60
        return dates.parse_clocks(text.set(~text.str.contains("^[0-9]+:[0-9]+$"), None))
    if re.fullmatch("%M:%S([.,]%f)?", format):
        minutes = text.str.extract("^([0-9]{1,6}):").cast(pl.Int64)
        return dates.parse_clocks(text.str.replace("^[0-9]+", "0:00")) + minutes * cycles.MINUTE
    cycle = cycle_of(format)
    text, format = _with_point(text, format)
    format = format.replace("%z", "%#z")  # which also takes Z, and hours alone
    if not re.search("%-?[HIkTRXrsc+]", format) and "%M" in format:
        text, format = "0 " + text, "%H " + format
    elif re.search("%-?[HIk]", format) and not re.search("%-?M", format):
        text, format = "0 " + text, "%M " + format
    times = _strptime(text, format, cycle)
    may_end_at_24 = "%H" in format and cycle in (None, cycles.TIME_OF_DAY)
    if may_end_at_24 and times.null_count() > text.null_count():
        starts = text.str.replace(f"^({_as_regex(format.partition('%H')[0])})24", "${1}00")
        times = times.fill_null(_strptime(starts, format, cycle) + (0 if cycle else cycles.DAY))
    return times


def _strptime(text: pl.Series, format: str, cycle: cycles.Cycle | None) -> pl.Series:
    if cycle is None:
        return dates.parse_with_format(text, format).to_physical()
    if cycle.leap_day is None:
        return text.str.to_time(format, strict=False).to_physical()
    return dates.parse_with_format("2000 " + text, "%Y " + format).to_physical() - _YEAR_2000


def _with_point(text: pl.Series, format: str) -> tuple[pl.Series, str]:
    """polars reads a fraction of a second only after a point, and takes a bare %f as a count."""
    found = re.fullmatch(r"(.*?)((?<!%)[^%\w]|_)?%f(.*)", format)
    if not found:
        return text, format
    before, separator, after = found.groups("")
    if separator != ".":
        text = text.str.replace(f"^({_as_regex(before)}){_as_regex(separator)}([0-9])", "${1}.${2}")
    return text, f"{before}%.f{after}"


def _as_regex(format: str) -> str:
    return "".join(map(_piece_as_regex, re.findall(f"{_DIRECTIVE.pattern}|.", format)))


def _piece_as_regex(piece: str) -> str:
    if piece in _DIGITS:
        return f"[0-9]{{1,{_DIGITS[piece]}}}"
    if piece.startswith("%"):
        return "[0-9]+:[0-9]+:[0-9]{2}" if piece in ("%T", "%X") else ".+?"
    return r"\s+" if piece.isspace() else pl.escape_regex(piece)
