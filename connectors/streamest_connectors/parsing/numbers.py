"""Cells to numbers: missing markers, decimal marks and digit groups."""

from collections.abc import Sequence
from typing import Any

import polars as pl

from streamest_connectors.errors import AmbiguousNumbers, UserError
from streamest_connectors.parsing.screening import surely_lacks

MISSING_MARKERS = (
    *("", "na", "n/a", "n.a.", "#n/a", "<na>", "nan", "null", "none", "nil", "missing"),
    *("-", "--", "---", "–", "—", "?", ".", "\\n"),
    *("#div/0!", "#name?", "#null!", "#num!", "#ref!", "#value!"),  # a spreadsheet's errors
)

_OTHER = {".": ",", ",": "."}
_SPACER = "[ '\u2019\u00a0\u202f\u2009]"


def without_mark(number: float) -> str:
    """Text that reads as exactly this number, whatever the column's decimal mark.

    >>> without_mark(21.375)
    '21375e-3'
    """
    digits, _, exponent = str(number).partition("e")
    whole, point, fraction = digits.partition(".")
    return f"{whole}{fraction}e{int(exponent or 0) - len(fraction)}" if point else str(number)


def _written_with(mark: str) -> str:
    """A pattern for numbers whose decimal mark is `mark`."""
    whole = rf"(?:[0-9]*|[1-9][0-9]{{0,2}}(?:(?:[{_OTHER[mark]}]|{_SPACER})[0-9]{{3}})+)"
    return rf"^[+-]?{whole}(?:[{mark}][0-9]*)?(?:[eE][+-]?[0-9]+)?$"


def _tidy(text: pl.Series) -> pl.Series:
    return text.str.strip_chars().str.replace_all("−", "-", literal=True)


def _evident_mark(text: pl.Series) -> str | None:
    """The decimal mark that most cells show beyond doubt."""
    dot, comma = (text.str.contains(_written_with(mark)) for mark in ".,")
    dots, commas = (dot & ~comma).sum(), (comma & ~dot).sum()
    return None if dots == commas == 0 else "," if commas > dots else "."


def _ambiguous(cells: pl.Series) -> UserError:
    return AmbiguousNumbers(
        f"In the column '{cells.name}', {cells[0]!r} could have a decimal mark or a thousands "
        'separator. Set input.decimal to "," or ".".'
    )


class NumberReader:
    """Reads numeric columns. `settled` records each column's decimal mark once it shows."""

    def __init__(
        self, missing: Sequence[str | float], decimal: str | None, settled: dict[str, Any]
    ) -> None:
        markers = pl.Series([str(marker).strip().lower() for marker in missing], dtype=pl.String)
        self._words = [*MISSING_MARKERS, *markers]
        self._values = markers.cast(pl.Float64, strict=False).drop_nulls().to_list()
        self._decimal = decimal
        self._marks: dict[str, str] = settled.setdefault("marks", {})
        self._settled = settled

    def settle(self, sample: Sequence[pl.Series], delimiter: str | None) -> None:
        """Take the decimal marks from the first rows, where one column can speak for another."""
        texts = [_tidy(column) for column in sample if column.dtype == pl.String]
        evident = {text.name: mark for text in texts if (mark := _evident_mark(text))}
        self._marks.update(evident)
        if len(set(evident.values())) == 1:
            self._settled["mark"] = next(iter(evident.values()))
        self._settled["semicolons"] = delimiter == ";"
        if not evident and not self._decimal and delimiter not in (",", None):
            for text in texts:
                # Beside 1.002, a bare 998 suggests that the point groups digits.
                bare = text.filter(text.str.contains("^[1-9][0-9]{2}$") & ~text.is_in(self._words))
                marked = text.filter(text.str.contains("^[1-9][.,][0-9]{3}$"))
                if bare.len() and marked.len():
                    raise _ambiguous(marked)

    def read(self, column: pl.Series) -> tuple[pl.Series, dict[int, str]]:
        """The column as Float64, and the reason for each row that holds something else."""
        faults: dict[int, str] = {}
        if column.dtype == pl.String:
            values = self._parse(column)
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
            stored = (
                pl.Series([marker], dtype=pl.Float32)[0] if column.dtype == pl.Float32 else marker
            )
            values = values.set(values == stored, None)
        return values, faults

    def with_point(self, text: pl.Series) -> pl.Series:
        """The numbers as a program writes them, digit for digit, and null for other text."""
        text = _tidy(text)
        mark = self._mark(text)
        bare = text.str.replace_all(f"[{_OTHER[mark]}]|{_SPACER}", "").str.replace(",", ".")
        readable = text.str.contains(_written_with(mark) + r"|^[+-]?(?i:nan|inf|infinity)$")
        return bare.set(~readable.fill_null(False), None)

    def _parse(self, text: pl.Series) -> pl.Series:
        """Cast in bulk, and look closer only at the cells where that fails."""
        if self._mark(text) == ".":
            values = text.cast(pl.Float64, strict=False)
        else:
            # A point here groups digits or is a mistake, so the cast must not accept it.
            swapped = text.str.replace_all(".", "_", literal=True).str.replace_all(
                ",", ".", literal=True
            )
            values = swapped.cast(pl.Float64, strict=False)
        if values.null_count() == text.null_count():
            return values
        unread = (values.is_null() & text.is_not_null()).arg_true()
        second_look = self.with_point(text.gather(unread)).cast(pl.Float64, strict=False)
        return values.scatter(unread, second_look)

    def _mark(self, text: pl.Series) -> str:
        """The column's decimal mark. The first cell to hold one settles it for good."""
        if mark := self._decimal or self._marks.get(text.name):
            return mark
        if surely_lacks(text, "[.,]"):
            return "."
        marked = text.filter(text.str.contains("[.,]"))
        if marked.len():
            marked = _tidy(marked)
            is_number = marked.str.contains(f"{_written_with('.')}|{_written_with(',')}")
            marked = marked.filter(is_number & marked.str.contains(r"[0-9]"))
        if not marked.len():
            return "."
        self._marks[text.name] = _evident_mark(marked[:1]) or self._likely_mark(marked[:1])
        return self._marks[text.name]

    def _likely_mark(self, cell: pl.Series) -> str:
        if "mark" in self._settled:
            return str(self._settled["mark"])
        if "." in cell[0]:
            return "."
        if self._settled.get("semicolons"):
            return ","
        raise _ambiguous(cell)

    def _reason(self, name: str, cell: str) -> str:
        reason = f"'{name}' is not a number: {cell[:60]!r}"
        mark = self._decimal or self._marks.get(name)
        if mark and cell.strip(" +-").replace(_OTHER[mark], "", 1).isdigit():
            return f"{reason} (the decimal mark is '{mark}' here; input.decimal sets it)"
        return reason
