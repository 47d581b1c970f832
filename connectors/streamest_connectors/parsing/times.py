"""A job's time column, in whatever form, to timestamps or plain numbers."""

import re
import zoneinfo
from collections.abc import Callable, Iterable
from typing import Any

import polars as pl

from streamest_connectors.batch import TimeSpec
from streamest_connectors.errors import UserError
from streamest_connectors.parsing import dates
from streamest_connectors.parsing.dates import NANOSECONDS
from streamest_connectors.parsing.numbers import NumberReader
from streamest_connectors.parsing.zones import count_days, local_to_utc

# Gives all the rows that can be had, from the first, for a question that one batch cannot settle.
Survey = Callable[[], Iterable[pl.DataFrame]]

_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_EPOCH_SECONDS = (6.3e8, 4.2e9)  # 1990 to 2103
_NUMBER = (
    r"^[+-]?[0-9]*[.,]?[0-9]+(?:[eE][+-]?[0-9]+)?$|^[0-9]{1,3}(?:[ .,'][0-9]{3})+(?:[.,][0-9]+)?$"
)
_END_OF_DAY = r"([ T])24(:00(?::00(?:\.0+)?)?(?: ?[Z+-].*)?)$"
_SPREADSHEET = "spreadsheet"  # the time_format of days since 1899-12-30
_SPREADSHEET_1970 = 25_569
_SPREADSHEET_DAYS = (36_526, 51_136)  # 2000 to 2040
_DATE_AS_DIGITS = r"(19[7-9]|20\d)\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])(\d{4}|\d{6})?"


class TimeReader:
    """Reads times. `settled` records their kind, the order of dates and the state of the clock."""

    def __init__(self, spec: TimeSpec, numbers: NumberReader, settled: dict[str, Any]) -> None:
        if spec.timezone is not None:
            try:
                zoneinfo.ZoneInfo(spec.timezone)
            except (KeyError, ValueError, OSError):
                raise UserError(
                    f"timezone {spec.timezone!r} is unknown. Use a name such as 'Europe/Paris'."
                ) from None
        self._spec = spec
        self._label = " and ".join(f"'{name}'" for name in spec.columns)
        self._numbers = numbers
        self._settled = settled

    def settle(self, sample: pl.DataFrame) -> None:
        """Let the first rows vote on the kind of time, so that one garbled row cannot set it."""
        column = self._joined(sample)
        if column.dtype == pl.String and self._spec.format is None:
            kinds = _kinds(column)
            if kinds.len():
                self._settle_kind(column, kinds.mode().sort()[0])

    def read(
        self, cells: pl.DataFrame, keys: pl.Series | None, survey: Survey
    ) -> tuple[pl.Series, dict[int, str]]:
        """The times, and the reason for each row that has none."""
        column = self._joined(cells)
        if column.dtype == pl.String:
            times = self._from_text(column, keys, survey)
        else:
            times = self._from_typed(column, keys)
        faults = {}
        if times.has_nulls():
            unread = times.is_null().arg_true()
            reasons = map(self._reason, column.gather(unread).cast(pl.String))
            faults = dict(zip(unread, reasons, strict=True))
        return times.alias(self._spec.columns[0]), faults

    def _joined(self, cells: pl.DataFrame) -> pl.Series:
        columns = [cells[name] for name in self._spec.columns]
        if len(columns) == 1 and (self._spec.format is None or columns[0].dtype.is_temporal()):
            return columns[0]
        # A spreadsheet's date cell carries a midnight of its own.
        date = columns[0].cast(pl.String)
        if len(columns) > 1:
            date = date.str.replace(r"[ T]00:00:00(\.0+)?$", "")
        for column in columns[1:]:
            text = (
                column.dt.to_string("%T%.f") if column.dtype == pl.Time else column.cast(pl.String)
            )
            date = date + " " + text
        return date

    def _from_typed(self, column: pl.Series, keys: pl.Series | None) -> pl.Series:
        kind = column.dtype
        if isinstance(kind, pl.Datetime) and kind.time_zone:
            return column.dt.convert_time_zone("UTC").dt.replace_time_zone(None)
        if kind in (pl.Datetime, pl.Date):
            if self._spec.timezone is None:
                return column if kind == pl.Datetime else column.cast(pl.Datetime("us"))
            return self._localized(column.cast(NANOSECONDS, strict=False), keys)
        if kind == pl.Time:
            return count_days(column.to_physical(), self._settled).cast(NANOSECONDS)
        if kind == pl.Duration:
            return column.dt.total_nanoseconds().cast(NANOSECONDS)
        if not kind.is_numeric() and kind != pl.Null:
            raise UserError(f"The time column {self._label} holds {kind}, not times.")
        if self._spec.unit:
            return _from_epoch(
                column if kind.is_integer() else column.cast(pl.String), self._spec.unit
            )
        values = column.cast(pl.Float64)
        if "kind" not in self._settled and values.is_finite().any():
            self._refuse_disguised(values.filter(values.is_finite())[0])
            self._settled["kind"] = "number"
        return _finite(values)

    def _from_text(self, text: pl.Series, keys: pl.Series | None, survey: Survey) -> pl.Series:
        if self._spec.format == _SPREADSHEET:
            days = _finite(self._numbers.read(text)[0]) - _SPREADSHEET_1970
            return self._localized(_from_epoch((days * 86_400_000).round(), "ms"), keys)
        if self._spec.format is not None:
            return self._from_format(text, self._spec.format, keys)
        if "kind" not in self._settled:
            kinds = _kinds(text)
            if not kinds.len():
                return pl.Series(dtype=pl.Float64).extend_constant(None, text.len())
            self._settle_kind(text, kinds[0], rows=1)
        if self._settled["kind"] == "clock":
            return count_days(dates.parse_clocks(text), self._settled).cast(NANOSECONDS)
        if self._settled["kind"] == "date":
            return self._from_dates(text, keys, survey)
        if self._spec.unit is None:
            return _finite(self._numbers.read(text)[0])
        whole = text.cast(pl.Int64, strict=False)
        times = _from_epoch(whole, self._spec.unit)
        if whole.null_count() > text.null_count():
            rows = whole.is_null().arg_true()
            times.scatter(
                rows, _from_epoch(self._numbers.with_point(text.gather(rows)), self._spec.unit)
            )
        return times

    def _from_format(self, text: pl.Series, format: str, keys: pl.Series | None) -> pl.Series:
        try:
            # Python spells fractions of a second differently.
            format = format.replace(".%f", "%.f")
            if ",%f" in format:
                format, text = format.replace(",%f", "%.f"), dates.tidy(text)
            if not re.search("%-?[HIkTRXrsc+]", format) and "%M" in format:
                text, format = "0 " + text, "%H " + format
            if not re.search("%-?[YyFDsc+xv]", format):
                clock = text.str.to_time(format, strict=False).to_physical()
                if not re.search("%-?[dejmbB]", format):
                    return count_days(clock, self._settled).cast(NANOSECONDS)
                text, format = "2000 " + text, "%Y " + format  # a leap year
            times = dates.parse_with_format(text, format)
        except pl.exceptions.PolarsError as error:
            raise UserError(f"time_format {self._spec.format!r} cannot be used: {error}") from None
        return times if re.search("%[:#]*z|%[s+]", format) else self._localized(times, keys)

    def _from_dates(self, text: pl.Series, keys: pl.Series | None, survey: Survey) -> pl.Series:
        times, local = dates.parse_dates(text, self._settled.get("order"))
        unread = text.filter(times.is_null()) if times.has_nulls() else None
        if unread is not None and "order" not in self._settled and dates.needs_order(unread):
            order = dates.find_order(self._joined(cells).str.strip_chars() for cells in survey())
            if order is None:
                example = unread.drop_nulls()[0]
                raise UserError(
                    f"The dates in {self._label}, such as {example!r}, "
                    "could have the day or the month first. Set time_format, for example to "
                    '"%d/%m/%Y %H:%M:%S" or "%m/%d/%Y %H:%M:%S".'
                )
            self._settled["order"] = order
            times, local = dates.parse_dates(text, order)
        if unread is not None and unread.str.contains(_END_OF_DAY).any():
            ends = text.str.contains(_END_OF_DAY).fill_null(False)
            starts = text.filter(ends).str.replace(_END_OF_DAY, "${1}00${2}")
            midnights, are_local = dates.parse_dates(starts, self._settled.get("order"))
            times.scatter(ends.arg_true(), midnights.dt.offset_by("1d"))
            local.scatter(ends.arg_true(), are_local)
        if self._spec.timezone is None:
            return times
        return self._localized(times.set(~local, None), keys).zip_with(local, times)

    def _localized(self, times: pl.Series, keys: pl.Series | None) -> pl.Series:
        if self._spec.timezone is None:
            return times
        return local_to_utc(times, self._spec.timezone, keys, self._settled)

    def _settle_kind(self, text: pl.Series, kind: str, rows: int | None = None) -> None:
        if kind == "number" and self._spec.unit is None:
            numbers = text.filter(text.str.contains(_NUMBER))[:rows]
            values = self._numbers.read(numbers)[0].drop_nulls()
            if values.len():
                self._refuse_disguised(values.sort()[values.len() // 2])
                self._refuse_spreadsheet_days(values)
        self._settled["kind"] = kind

    def _refuse_disguised(self, value: float) -> None:
        """Refuse a number that, taken as it is, would give steps of the wrong size."""
        digits = f"{value:.0f}"
        if re.fullmatch(_DATE_AS_DIGITS, digits):
            raise UserError(
                f"The time {digits} in {self._label} looks like a date without separators. Set "
                f'time_format = "{"%Y%m%d%H%M%S"[: len(digits) - 2]}", '
                'or time_unit = "s" if it is a count.'
            )
        for unit in ("ms", "us", "ns"):
            if _EPOCH_SECONDS[0] < value / _PER_SECOND[unit] < _EPOCH_SECONDS[1]:
                raise UserError(
                    f"The time {digits} in {self._label} looks like {unit} since 1970. "
                    f'Set time_unit = "{unit}", so that steps count in seconds.'
                )

    def _refuse_spreadsheet_days(self, values: pl.Series) -> None:
        """A counter or the second of the day may be as large, so it takes a further sign."""
        if values.is_between(*_SPREADSHEET_DAYS).all() and (
            re.search(r"(?i)(?<![a-z])dat(e|um)", self._label) or (values.round(3) != values).any()
        ):
            raise UserError(
                f"The time {values[0]} in {self._label} looks like a spreadsheet's count of days. "
                f'Set time_format = "{_SPREADSHEET}", or time_unit = "s" if it is not.'
            )

    def _reason(self, cell: str | None) -> str:
        if not cell:
            return f"the time {self._label} is missing"
        advice = "time_format says how it is written"
        if self._spec.format:
            advice = f"time_format is {self._spec.format!r}"
        elif self._spec.unit and self._settled.get("kind", "number") == "number":
            advice = f"time_unit is {self._spec.unit!r}"
        if self._spec.timezone:
            occur = "occur just once" if self._settled.get("unordered") else "exist"
            advice += f", and it must {occur} in the timezone {self._spec.timezone}"
        return f"{self._label} is not a time: {cell[:60]!r} ({advice})"


def _kinds(text: pl.Series) -> pl.Series:
    """The kind of each cell that holds a time at all."""
    cell = pl.first()
    kind = (
        pl.when(cell.str.contains(_NUMBER))
        .then(pl.lit("number"))
        .when(cell.str.contains(dates.ANY_DATE))
        .then(pl.lit("date"))
        .when(cell.str.contains(dates.ANY_CLOCK))
        .then(pl.lit("clock"))
    )
    return dates.tidy(text).to_frame().select(kind).to_series().drop_nulls()


def _finite(values: pl.Series) -> pl.Series:
    finite = values.is_finite()
    return values if finite.all() else values.set(~finite.fill_null(False), None)


def _from_epoch(counts: pl.Series, unit: str) -> pl.Series:
    """Integers, or decimal text, scaled without passing through a float."""
    scale = 10**9 // _PER_SECOND[unit]
    counts = counts.cast(pl.Decimal(38, 9) if counts.dtype == pl.String else pl.Int64, strict=False)
    largest = (2**63 - 1) // scale - 1
    inside = ((counts <= largest) & (counts >= -largest)).fill_null(False)
    if not inside.all():
        counts = counts.set(~inside, None)
    return (counts * scale).cast(pl.Int64).cast(NANOSECONDS)
