"""A job's time column, in whatever form, to timestamps or plain numbers."""

import logging
from collections.abc import Callable, Iterable, Iterator

import numpy as np
import polars as pl

from streamest_connectors.batch import TimeSpec, as_kind_of_time
from streamest_connectors.errors import AmbiguousTimes, UserError
from streamest_connectors.parsing import dates, disguises, patterns, zones
from streamest_connectors.parsing.cycles import TIME_OF_DAY
from streamest_connectors.parsing.dates import NANOSECONDS
from streamest_connectors.parsing.numbers import NumberReader
from streamest_connectors.parsing.screening import by_verdict, only
from streamest_connectors.parsing.settled import Settled, majority

log = logging.getLogger(__name__)

# Gives all the rows from the first, for a question that a sample cannot settle.
Survey = Callable[[], Iterable[pl.DataFrame]]

_NUMBER = (
    r"^[+-]?[0-9]*[.,]?[0-9]+(?:[eE][+-]?[0-9]+)?$|^[0-9]{1,3}(?:[ .,'][0-9]{3})+(?:[.,][0-9]+)?$"
)
_END_OF_DAY = r"([ T])24(:00(?::00(?:\.0+)?)?(?: ?[Z+-].*)?)$"
_SPREADSHEET_1970 = 25_569
_DAY_OR_MONTH = (
    "could have the day or the month first. Set time_format, for example to "
    '"%d/%m/%Y %H:%M:%S" or "%m/%d/%Y %H:%M:%S".'
)


class TimeReader:
    """Reads times, and keeps what it learns of them in `settled`."""

    def __init__(self, spec: TimeSpec, numbers: NumberReader, settled: Settled) -> None:
        self._zone = None if spec.timezone is None else zones.find_zone(spec.timezone)
        self._spec = spec
        self._label = " and ".join(f"'{name}'" for name in spec.columns)
        self._numbers = numbers
        self._settled = settled
        self._has_surveyed = False
        # The last time without a zone, until a step back has been pointed out.
        self._last_local: np.ndarray | None = np.zeros(0, np.int64)

    def settle(self, sample: pl.DataFrame, quorum: int, survey: Survey | None) -> None:
        """Let the first rows vote on the kind of time, and refuse one that would be misread."""
        if self._spec.format is not None or self._is_split_epoch:
            return
        proofs = 1 if survey else quorum  # of the order of dates, in all that can be searched
        column, survey = self._joined(sample), survey or (lambda: [sample])
        kind = "number" if column.dtype.is_numeric() and column.count() >= quorum else None
        if column.dtype == pl.String:
            kind = majority(_kinds(column), quorum)
            if kind == "number":
                self._numbers.settle_mark(column, quorum)
        problem = None
        if kind == "number" and not self._spec.unit and len(first := self._plain(column)):
            everything = map(self._plain, self._columns(survey))
            problem = disguises.of_numbers(first, everything, self._label)
        elif kind == "clock":
            problem = disguises.of_clocks(column, self._columns(survey))
        elif kind == "date" and 2 * dates.year_last(column).sum() > column.count():
            self._settled.order = dates.find_order(self._columns(survey), proofs)
            problem = None if self._settled.order else _DAY_OR_MONTH
        if problem:
            example = column.drop_nulls()[column.count() // 2]
            raise AmbiguousTimes(f"The time {example!r} in {self._label} {problem}")
        self._settled.kind = kind  # type: ignore[assignment]

    def read(
        self, cells: pl.DataFrame, keys: pl.Series | None, survey: Survey | None
    ) -> tuple[pl.Series, dict[int, str]]:
        """The times, and the reason for each row that has none."""
        column = self._joined(cells)
        if self._is_split_epoch:
            seconds, rest = (cells[name].cast(pl.String) for name in self._spec.columns)
            counts = self._from_counts(seconds, "s").to_physical()
            times = (counts + self._from_counts(rest).to_physical()).cast(NANOSECONDS)
        elif column.dtype != pl.String:
            times = self._from_typed(column, keys)
        elif self._spec.format is not None:
            times = self._from_format(column, self._spec.format, keys)
        else:
            times = self._from_text(column, keys, survey)
        faults = {}
        if times.has_nulls():
            unread = times.is_null().arg_true()
            reasons = map(self._reason, column.gather(unread).cast(pl.String))
            faults = dict(zip(unread, reasons, strict=True))
        return times.alias(self._spec.columns[0]), faults

    @property
    def _is_split_epoch(self) -> bool:
        """Whole seconds in one column, and the rest in another, counted in the time's unit."""
        return len(self._spec.columns) == 2 and self._spec.unit in ("ms", "us", "ns")

    def _joined(self, cells: pl.DataFrame) -> pl.Series:
        columns, format = [cells[name] for name in self._spec.columns], self._spec.format
        if len(columns) == 1 and (format is None or columns[0].dtype.is_temporal()):
            return columns[0]
        texts = [
            column.dt.to_string("%T%.f") if column.dtype == pl.Time else column.cast(pl.String)
            for column in columns
        ]
        date, *others = patterns.zero_padded(texts, format) if format else texts
        if others:  # a spreadsheet's date cell carries a midnight of its own
            date = date.str.replace(r"[ T]00:00:00(\.0+)?$", "")
        for text in others:
            date = date + " " + text
        return date

    def _columns(self, survey: Survey) -> Iterator[pl.Series]:
        for cells in survey():
            yield self._joined(cells).cast(pl.String).str.strip_chars()

    def _plain(self, column: pl.Series) -> np.ndarray:
        """The numbers among some cells, read without a say in how later ones are."""
        return _finite(self._numbers.copy().read(column)[0]).drop_nulls().to_numpy()

    def _from_typed(self, column: pl.Series, keys: pl.Series | None) -> pl.Series:
        kind = column.dtype
        if isinstance(kind, pl.Datetime) and kind.time_zone:
            return column.dt.convert_time_zone("UTC").dt.replace_time_zone(None)
        if kind in (pl.Datetime, pl.Date):
            if self._zone:
                return self._localized(column.cast(NANOSECONDS, strict=False), keys)
            return self._localized(
                column if kind == pl.Datetime else column.cast(pl.Datetime), keys
            )
        if kind == pl.Time:
            return TIME_OF_DAY.unwrap(column.to_physical(), keys, self._settled).cast(NANOSECONDS)
        if kind == pl.Duration:
            return column.dt.total_nanoseconds().cast(NANOSECONDS)
        if not kind.is_numeric() and kind != pl.Null:
            raise UserError(f"The time column {self._label} holds {kind}, not times.")
        if self._spec.unit:
            counts = column if kind.is_integer() else column.cast(pl.String)
            return _from_epoch(counts, self._spec.unit)
        times = _finite(column.cast(pl.Float64))
        if self._settled.kind is None and times.count():
            usual = times.drop_nulls().sort()[times.count() // 2]
            if problem := disguises.of_number(usual):
                raise AmbiguousTimes(f"The time {usual:.0f} in {self._label} {problem}")
            self._settled.kind = "number"
        return times

    def _from_text(
        self, text: pl.Series, keys: pl.Series | None, survey: Survey | None
    ) -> pl.Series:
        def read(cells: pl.Series, kind: str) -> pl.Series:
            if kind == "clock":
                clocks = dates.parse_clocks(cells)
                return TIME_OF_DAY.unwrap(clocks, keys, self._settled).cast(NANOSECONDS)
            if kind == "date":
                return self._from_dates(cells, keys, survey)
            if self._spec.unit:
                return self._from_counts(cells)
            return _finite(self._numbers.read(cells)[0])

        if self._settled.kind:
            return read(text, self._settled.kind)
        ballots = _kinds(text)
        if not self._spec.unit and "number" in ballots:
            ballots = [
                None if _disguise(cell) else it for it, cell in zip(ballots, text, strict=True)
            ]
        verdicts, self._settled.kind = self._settled.vote("kind", ballots)
        last = next(filter(None, reversed(verdicts)), "number")
        dtype = pl.Float64() if last == "number" and not self._spec.unit else NANOSECONDS
        return by_verdict(text, verdicts, lambda *it: as_kind_of_time(read(*it), dtype), dtype)

    def _from_counts(self, text: pl.Series, unit: str | None = None) -> pl.Series:
        unit = unit or self._spec.unit or "s"
        whole = text.cast(pl.Int64, strict=False)
        times = _from_epoch(whole, unit)
        if whole.null_count() > text.null_count():
            rows = whole.is_null().arg_true()
            times.scatter(rows, _from_epoch(self._numbers.with_point(text.gather(rows)), unit))
        return times

    def _from_format(self, text: pl.Series, format: str, keys: pl.Series | None) -> pl.Series:
        if format == disguises.SPREADSHEET:
            days = _finite(self._numbers.read(text)[0]) - _SPREADSHEET_1970
            return self._localized(_from_epoch((days * 86_400_000).round(), "ms"), keys)
        has_offset = patterns.has_offset(format)
        local = pl.repeat(not has_offset, len(text), eager=True)
        if "%Z" in format and not has_offset:
            # An abbreviation may stand for several zones, so only the job's own are known.
            own = zones.abbreviations(self._zone) if self._zone else ()
            names = "|".join(map(pl.escape_regex, ["UTC", "GMT", *own]))
            text = only(text, text.str.contains(f"(?:^|[^A-Za-z])(?:{names})(?:[^A-Za-z]|$)"))
            local = ~text.str.contains("UTC|GMT").fill_null(False)
        try:
            counts = patterns.parse(text, format)
        except pl.exceptions.PolarsError as error:
            raise UserError(f"time_format {format!r} cannot be used: {error}") from None
        if cycle := patterns.cycle_of(format):
            counts = cycle.unwrap(counts, keys, self._settled) + patterns.origin_of(cycle)
            if not patterns.origin_of(cycle):
                return counts.cast(NANOSECONDS)
        return self._localized(counts.cast(NANOSECONDS), keys, local)

    def _from_dates(
        self, text: pl.Series, keys: pl.Series | None, survey: Survey | None
    ) -> pl.Series:
        times, local = dates.parse_dates(text, self._settled.order)
        if not times.has_nulls():
            return self._localized(times, keys, local)
        unread = (times.is_null() & text.is_not_null()).arg_true()
        ends_day = text.gather(unread).str.contains(_END_OF_DAY)
        rest = text.gather(unread).str.replace(_END_OF_DAY, "${1}00${2}")
        orders = self._orders(rest, survey)
        for order in dict.fromkeys(orders):
            chosen = pl.Series([it == order for it in orders])
            found, are_local = dates.parse_dates(rest.filter(chosen), order)  # type: ignore[arg-type]
            found = found.dt.offset_by("1d").zip_with(ends_day.filter(chosen), found)
            times.scatter(unread.filter(chosen), found)
            local.scatter(unread.filter(chosen), are_local)
        return self._localized(times, keys, local)

    def _orders(self, text: pl.Series, survey: Survey | None) -> list[str | None]:
        """The order of day and month for each cell: by the whole input, or else by those before."""
        settled = self._settled
        if not (settled.order or settled.unordered) and dates.year_last(text).any():
            if survey is None:
                verdicts, settled.order = settled.vote("order", list(map(dates.order_shown, text)))
                return verdicts
            if not self._has_surveyed:
                settled.order, self._has_surveyed = dates.find_order(self._columns(survey), 1), True
        return [settled.order] * len(text)

    def _localized(
        self, times: pl.Series, keys: pl.Series | None, local: pl.Series | None = None
    ) -> pl.Series:
        """`local` marks the times that were written without an offset, if not all were."""
        if self._zone is None:
            if len(times) and (local is None or local[0]) and not self._settled.unordered:
                self._point_out_change(times)
            return times
        if local is None:
            return zones.local_to_utc(times, self._zone, keys, self._settled)
        return self._localized(only(times, local), keys).zip_with(local, times)

    def _point_out_change(self, times: pl.Series) -> None:
        if self._last_local is None:
            return
        unit = getattr(times.dtype, "time_unit", "ns")
        ticks = (times.drop_nulls() if times.has_nulls() else times).to_physical().to_numpy()
        counts = np.concatenate([self._last_local, ticks * (10**9 // disguises.PER_SECOND[unit])])
        self._last_local = counts[-1:]
        if moment := zones.falls_back(counts):
            self._last_local = None
            log.warning(
                "The time steps back to %s, as when summer time ends. If it is local time, set "
                'timezone, for example to "Europe/Paris".',
                moment,
            )

    def _reason(self, cell: str | None) -> str:
        if not cell:
            return f"the time {self._label} is missing"
        spec, settled = self._spec, self._settled
        if not (spec.format or settled.order) and dates.is_ambiguous(cell):
            return f"the time {cell[:60]!r} in {self._label} {_DAY_OR_MONTH}"
        if not (spec.format or spec.unit) and (problem := _disguise(cell)):
            return f"the time {cell[:60]!r} in {self._label} {problem}"
        advice = "time_format says how it is written"
        if spec.format:
            advice = f"time_format is {spec.format!r}"
            advice += ", and %Z is UTC, GMT or a name of timezone" * ("%Z" in spec.format)
        elif spec.unit and settled.kind in (None, "number"):
            advice = f"time_unit is {spec.unit!r}"
        if spec.timezone:
            occur = "occur just once" if settled.unordered else "exist"
            advice += f", and it must {occur} in the timezone {spec.timezone}"
        return f"{self._label} is not a time: {cell[:60]!r} ({advice})"


def _disguise(cell: str | None) -> str | None:
    try:
        return disguises.of_number(float(cell or ""))
    except ValueError:
        return None


def _kinds(text: pl.Series) -> list[str | None]:
    """The kind of time that each cell holds, if any."""
    cell = pl.first()
    kind = (
        pl.when(cell.str.contains(_NUMBER))
        .then(pl.lit("number"))
        .when(cell.str.contains(dates.ANY_DATE))
        .then(pl.lit("date"))
        .when(cell.str.contains(dates.ANY_CLOCK))
        .then(pl.lit("clock"))
    )
    return dates.tidy(text).to_frame().select(kind).to_series().to_list() if len(text) else []


def _finite(values: pl.Series) -> pl.Series:
    finite = values.is_finite()
    return values if finite.all() else only(values, finite)


def _from_epoch(counts: pl.Series, unit: str) -> pl.Series:
    """Integers, or decimal text, scaled without passing through a float."""
    scale = 10**9 // disguises.PER_SECOND[unit]
    counts = counts.cast(pl.Decimal(38, 9) if counts.dtype == pl.String else pl.Int64, strict=False)
    largest = (2**63 - 1) // scale - 1
    inside = (counts <= largest) & (counts >= -largest)
    if not inside.all():
        counts = only(counts, inside)
    return (counts * scale).cast(pl.Int64).cast(NANOSECONDS)
