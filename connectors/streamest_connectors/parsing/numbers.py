"""Cells to numbers: missing markers, decimal marks and digit groups."""

import itertools
import re
from collections import Counter
from collections.abc import Callable, Sequence
from decimal import Decimal

import numpy as np
import polars as pl

from streamest_connectors.errors import AmbiguousNumbers, UserError
from streamest_connectors.parsing.screening import by_verdict, only, surely_lacks
from streamest_connectors.parsing.settled import Settled, majority
from streamest_connectors.parsing.units import DEGREES, find_units, parse_degrees, without_unit

MISSING_MARKERS = (
    *("", "na", "n/a", "n.a.", "#n/a", "<na>", "nan", "null", "none", "nil", "missing"),
    *("-", "--", "---", "–", "—", "?", ".", "\\n"),
    *("#div/0!", "#name?", "#null!", "#num!", "#ref!", "#value!"),  # a spreadsheet's errors
)

_MARK_OR_GROUP = (
    'could have a decimal mark or a thousands separator. Set input.decimal to "," or "."'
)
_OTHER = {".": ",", ",": "."}
_SPACER = "[ '\u2019\u00a0\u202f\u2009]"


def without_mark(number: float | Decimal) -> str:
    """Text that reads as exactly this number, whatever the column's decimal mark.

    >>> without_mark(21.375)
    '21375e-3'
    """
    digits, _, exponent = str(number).lower().partition("e")
    whole, point, fraction = digits.partition(".")
    return f"{whole}{fraction}e{int(exponent or 0) - len(fraction)}" if point else str(number)


def _written_with(mark: str) -> str:
    """A pattern for numbers whose decimal mark is `mark`."""
    whole = rf"(?:[0-9]*|[1-9][0-9]{{0,2}}(?:(?:[{_OTHER[mark]}]|{_SPACER})[0-9]{{3}})+)"
    return rf"^[+-]?{whole}(?:[{mark}][0-9]*)?(?:[eE][+-]?[0-9]+)?$"


def _tidy(text: pl.Series) -> pl.Series:
    return text.str.strip_chars().str.replace_all("−", "-", literal=True)


def _marks_shown(text: pl.Series) -> list[str | None]:
    """For each number with a mark: "." or "," if that is surely decimal, and else ".?" or ",?"."""
    cell = pl.first()
    point, comma = (cell.str.contains(_written_with(mark)) for mark in ".,")
    shown = (
        pl.when(~cell.str.contains("[.,]") | ~cell.str.contains("[0-9]"))
        .then(None)
        .when(point & comma)
        .then(cell.str.extract("[.,]", 0) + "?")
        .when(point)
        .then(pl.lit("."))
        .when(comma)
        .then(pl.lit(","))
    )
    return _tidy(text).to_frame().select(shown).to_series().to_list()


def _ambiguous(name: str, cell: str) -> AmbiguousNumbers:
    return AmbiguousNumbers(f"In the column '{name}', {cell!r} {_MARK_OR_GROUP}.")


class NumberReader:
    """Reads numeric columns, and keeps each one's decimal mark and unit in `settled`."""

    def __init__(
        self, missing: Sequence[str | float], decimal: str | None, settled: Settled
    ) -> None:
        self._missing, self._decimal, self._settled = missing, decimal, settled
        markers = pl.Series([str(marker).strip().lower() for marker in missing], dtype=pl.String)
        self._words = [*MISSING_MARKERS, *markers]
        self._values = markers.cast(pl.Float64, strict=False).drop_nulls().to_list()

    def copy(self) -> "NumberReader":
        return NumberReader(self._missing, self._decimal, Settled.load(self._settled.stored()))

    def settle_units(self, sample: Sequence[pl.Series]) -> None:
        self._settled.units |= find_units([it for it in sample if it.dtype == pl.String])
        self._settled.semicolons = bool(self._settled.semicolons)

    def settle(self, sample: Sequence[pl.Series], delimiter: str | None, quorum: int) -> None:
        """Take the decimal marks from the first rows, where one column can speak for another."""
        settled = self._settled
        settled.semicolons = settled.semicolons or delimiter == ";"
        self.settle_units(sample)
        texts = [self._bare(column) for column in sample if column.dtype == pl.String]
        if self._decimal or not texts:
            return
        shown = {text.name: _marks_shown(text) for text in texts}
        for text in texts:
            if mark := _evident_mark([text], shown[text.name], quorum):
                settled.marks[text.name] = mark
        if len(set(settled.marks.values())) == 1:
            settled.mark = _evident_mark(texts, list(itertools.chain(*shown.values())), quorum)
        for text in texts:
            if text.name not in settled.marks:
                self._refuse_ambiguous(text, shown[text.name], delimiter, quorum)
                if mark := majority(map(self._ballot, shown[text.name]), max(quorum, 2)):
                    settled.marks[text.name] = mark

    def settle_mark(self, text: pl.Series, quorum: int) -> None:
        """For a column that speaks only for itself, as a time does."""
        if not self._decimal and (mark := _evident_mark([text], _marks_shown(text), quorum)):
            self._settled.marks[text.name] = mark

    def read(self, column: pl.Series) -> tuple[pl.Series, dict[int, str]]:
        """The column as Float64, and the reason for each row that holds something else."""
        faults: dict[int, str] = {}
        if column.dtype == pl.String:
            if self._settled.units.get(column.name) == DEGREES:
                values = parse_degrees(column).fill_null(column.cast(pl.Float64, strict=False))
            else:
                values = self._by_mark(self._bare(column), _cast, pl.Float64())
            if values.null_count() > column.null_count():
                unread = (values.is_null() & column.is_not_null()).arg_true()
                text = column.gather(unread)
                wrong = ~text.str.strip_chars().str.to_lowercase().is_in(self._words)
                faults = {
                    row: self._reason(column.name, cell)
                    for row, cell in zip(unread.filter(wrong), text.filter(wrong), strict=True)
                }
        elif column.dtype.is_numeric() or column.dtype in (pl.Boolean, pl.Null):
            values = column.cast(pl.Float64)
        else:
            advice = " Name it as the time." if column.dtype.is_temporal() else ""
            raise UserError(
                f"The column '{column.name}' holds {column.dtype}, not numbers.{advice}"
            )
        for marker in self._values:
            stored = float(np.float32(marker)) if column.dtype == pl.Float32 else marker
            values = values.set(values == stored, None)
        return values, faults

    def with_point(self, text: pl.Series) -> pl.Series:
        """The numbers as a program writes them, digit for digit, and null for other text."""
        return self._by_mark(text, _with_point, pl.String())

    def _bare(self, text: pl.Series) -> pl.Series:
        unit = self._settled.units.get(text.name)
        return without_unit(text, unit) if unit else text

    def _by_mark(
        self, text: pl.Series, read: Callable[[pl.Series, str], pl.Series], dtype: pl.DataType
    ) -> pl.Series:
        """Until the column's mark is settled, each cell that has one votes on it."""
        if mark := self._decimal or self._settled.marks.get(text.name):
            return read(text, mark)
        if surely_lacks(text, "[.,]") or not text.str.contains("[.,]").any():
            return read(text, ".")
        shown = _marks_shown(text)
        ballots = [self._ballot(mark) for mark in shown if mark]
        votes, winner = self._settled.vote(f"mark of {text.name}", ballots)
        if winner:
            self._settled.marks[text.name] = winner
        verdicts = iter(votes)
        return by_verdict(text, [next(verdicts) if mark else "." for mark in shown], read, dtype)

    def _ballot(self, shown: str | None) -> str | None:
        """A point is decimal unless other columns say not, and so is a comma between semicolons."""
        if shown == ".?":
            return self._settled.mark or "."
        if shown == ",?":
            return self._settled.mark or ("," if self._settled.semicolons else None)
        return shown

    def _refuse_ambiguous(
        self, text: pl.Series, shown: list[str | None], delimiter: str | None, quorum: int
    ) -> None:
        """It takes more than one odd cell."""
        counts, least = Counter(shown), min(max(quorum, 2), max(quorum, len(text) // 2))
        if not self._ballot(",?") and counts[",?"] >= max(least, counts["."] + counts[".?"]):
            raise _ambiguous(text.name, text[shown.index(",?")])
        if not self._settled.mark and delimiter not in (",", None):
            # Beside 1.002, a bare 998 suggests that the point groups digits.
            bare = text.filter(text.str.contains("^[1-9][0-9]{2}$") & ~text.is_in(self._words))
            marked = text.filter(text.str.contains("^[1-9][.,][0-9]{3}$"))
            if min(bare.len(), marked.len()) >= least:
                raise _ambiguous(text.name, marked[0])

    def _reason(self, name: str, cell: str) -> str:
        reason = f"'{name}' is not a number: {cell[:60]!r}"
        if unit := self._settled.units.get(name):
            return f"{reason} (the other rows have {unit.strip('<>')})"
        if not re.fullmatch(r"\s*[+-]?\d+[.,]\d+\s*", cell):
            return reason
        if mark := self._decimal or self._settled.marks.get(name):
            return f"{reason} (the decimal mark is '{mark}' here; input.decimal sets it)"
        return f"{reason} (it {_MARK_OR_GROUP})"


def _evident_mark(texts: Sequence[pl.Series], shown: list[str | None], quorum: int) -> str | None:
    """The mark that most cells show beyond doubt, unless a few would overrule the rest by it."""
    mark: str | None = majority((it for it in shown if it in (".", ",")), quorum)
    if mark and 4 * shown.count(mark) < shown.count(f"{_OTHER[mark]}?"):
        grouped = sum(text.str.contains("[.][0-9]+,|,[0-9]+[.]").sum() for text in texts)
        return mark if grouped > 1 else None
    return mark


def _with_point(text: pl.Series, mark: str) -> pl.Series:
    text = _tidy(text)
    bare = text.str.replace_all(f"[{_OTHER[mark]}]|{_SPACER}", "").str.replace(",", ".")
    return only(bare, text.str.contains(_written_with(mark) + r"|^[+-]?(?i:nan|inf|infinity)$"))


def _cast(text: pl.Series, mark: str) -> pl.Series:
    """Cast in bulk, and look closer only at the cells where that fails."""
    plain = text
    if mark == ",":  # a point here groups digits or is a mistake, so the cast must not accept it
        plain = text.str.replace_all(".", "_", literal=True).str.replace_all(",", ".", literal=True)
    values = plain.cast(pl.Float64, strict=False)
    if values.null_count() == text.null_count():
        return values
    unread = (values.is_null() & text.is_not_null()).arg_true()
    second_look = _with_point(text.gather(unread), mark).cast(pl.Float64, strict=False)
    return values.scatter(unread, second_look)
