"""The fields of a single line of a table, and what they look like."""

import csv
import re
from collections.abc import Iterator, Sequence

from streamest_connectors.parsing.numbers import MISSING_MARKERS

# Spaces part the fields, except inside quotes. The second form also keeps a date with its time.
SPACED_FIELD = r'"(?:[^"]|"")*"|[^ \t]+'
SPACED_STAMP = r"\d+[-/.]\w+[-/.]\d+ +\d+:\d\d[^ \t]*(?: [AaPp][Mm]\b)?|" + SPACED_FIELD

_COMMENT_MARK = re.compile(r"\s*(?:#+|//|%+) *(?:(?i:columns|fields) *: *)?")
# A number, a date or a clock; or a number with its unit or hemisphere.
_NUMBER_OR_TIME = re.compile(
    r"[+\-−]?[\d.,' ]*\d[.,]?(?:[eE][+-]?\d+)?$|.{0,12}?\d+[-/:.]\w+[-/:.]\d|.{0,12}?\d:\d\d"
    r"|[NSEW+-]?\d[\d.,°'\u2032 ]* ?(?:[^\d\W]|[%°'\"\u2033])\D{0,5}$|[NSEW]\d+[.,]\d+$"
)
_FAILED_READING = re.compile("n/?a|nan|null|-?inf|err(or)?|fail(ed)?|timeout|#.*[!?]")


def split(line: str, delimiter: str, stamps: bool = False) -> list[str]:
    """The fields of one row.

    >>> split('a  "b c" 2024-01-31 12:00', " ", stamps=True)
    ['a', 'b c', '2024-01-31 12:00']
    """
    if delimiter == " ":
        return split("\t".join(re.findall(SPACED_STAMP if stamps else SPACED_FIELD, line)), "\t")
    if '"' in line:
        try:
            return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
        except csv.Error:  # a field beyond the module's size limit
            pass
    return line.split(delimiter)


def header_cells(line: str, delimiter: str) -> Iterator[list[str]]:
    """The names in a line, and then those it has if it is a comment."""
    mark = _COMMENT_MARK.match(line)
    for text in (line, line[mark.end() :]) if mark else (line,):
        yield [" ".join(cell.split()) for cell in split(text, delimiter)]


def is_comment(line: str) -> bool:
    """A bare # is not enough: #12 may be a key, and #N/A a missing reading."""
    return line.startswith(("# ", "##", "//", "% ")) or line == "#"


def holds_values(cells: Sequence[str]) -> bool:
    return any(_NUMBER_OR_TIME.match(cell[:100].strip()) for cell in cells)


def is_unit_row(cells: Sequence[str], below: Sequence[Sequence[str]]) -> bool:
    """Whether a line is all words, and nothing suggests a row whose readings failed."""
    words = [cell.strip().lower() for cell in cells]
    if holds_values(cells) or any(map(_FAILED_READING.fullmatch, words)):
        return False
    if all(word in MISSING_MARKERS for word in words):
        return False
    if below and len(cells) < len(without_empty_tail(below[0])):
        return any(" " in word for word in words)  # a remark, rather than a piece of a row
    pairs = [pair for row in below for pair in zip(cells, row, strict=False)]
    units = {cell.strip().lower() for cell, other in pairs if holds_values([other])}
    if len(cells) > 1 and units and units <= {*MISSING_MARKERS}:
        return False
    return not any(cell.strip() and cell == other for cell, other in pairs)  # such as a key


def without_empty_tail(cells: Sequence[str]) -> Sequence[str]:
    end = len(cells)
    while end and not cells[end - 1].strip():
        end -= 1
    return cells[:end]
