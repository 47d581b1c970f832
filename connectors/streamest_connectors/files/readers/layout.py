"""Finds how a table is laid out: its delimiter, its header and where its rows begin.

The job's column names point out the header, and the delimiter is the one that sets them apart.
"""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice, takewhile
from typing import NamedTuple

import msgspec

from streamest_connectors.files.options import InputOptions
from streamest_connectors.files.readers.fields import (
    header_cells,
    holds_values,
    is_comment,
    is_unit_row,
    split,
    without_empty_tail,
)
from streamest_connectors.limits import MAX_LINES_ABOVE_HEADER
from streamest_connectors.parsing.names import plain

DELIMITERS = ",;\t| "
_UNIT_ROWS = 3
ROWS_CONSULTED = 20


class Layout(msgspec.Struct, frozen=True):
    delimiter: str
    names: list[str]
    start: int  # the number of lines above the first row
    width: int  # the number of fields in most rows
    # Titles, header and units, which may come again further down.
    header_lines: list[str] = msgspec.field(name="furniture")
    strays: list[int] = []  # lines above the header that look like rows
    stamps: bool = False  # whether spaces are the delimiter and also lie within the time
    fewest: int | None = None  # of fields, if many rows leave out their empty last ones
    is_renamed: bool = False  # whether `names` are made up, in whole or in part

    @property
    def least_width(self) -> int:
        return min(self.fewest or self.width, len(without_empty_tail(self.names)))

    def fits(self, line: str) -> bool:
        cells = split(line, self.delimiter, self.stamps)
        return len(cells) == self.width and holds_values(cells)

    def is_row(self, line: str) -> bool:
        """A stricter test than `fits`, which a sentence with a number in it may pass."""
        cells = without_empty_tail(split(line, self.delimiter, self.stamps))
        values = sum(holds_values([cell]) for cell in cells)
        return len(cells) >= self.least_width and self.fits(line) and 2 * values >= len(cells)


def find_layout(
    lines: Sequence[str], hints: Sequence[str], options: InputOptions, *, more_to_come: bool
) -> Layout | None:
    """None if there is no table in the lines, or if it is too early to tell."""
    if options.columns is not None:
        layout = _without_header(lines, list(options.columns), options)
        has_rows = rows_below(lines, layout.start, layout.delimiter)
        return layout if has_rows or not more_to_come else None
    wanted = {plain(hint) for hint in hints}
    best: tuple[_Score, Layout] | None = None
    for index in header_candidates(lines, wanted):
        readings = _readings(lines, index, wanted, options.delimiter or DELIMITERS)
        best = max([*([best] if best else []), *readings], key=lambda reading: reading[0])
        if best[0].found == len(wanted) and best[0].agrees:
            break
    if best is None:
        return None
    score, layout = best
    # The less sure the header, the more rows a live input must show before it is believed.
    sure = score.found == len(wanted) and score.agrees
    needed = 1 if sure else 3 if score.found else ROWS_CONSULTED
    if more_to_come and len(rows_below(lines, layout.start, layout.delimiter)) < needed:
        return None
    return layout


class _Score(NamedTuple):
    """How good a header a line makes, most telling first. Of equals, the earliest wins."""

    found: int  # of the job's names
    agrees: bool  # with the rows below, in its number of fields
    delimited: bool  # by something other than spaces, which any title has
    names: int  # counted only when the job's names are no help
    is_unmarked: bool  # whether a comment's mark was taken off


def _readings(
    lines: Sequence[str], index: int, wanted: set[str], delimiters: str
) -> Iterator[tuple[_Score, Layout]]:
    """Each way to take one line as the header."""
    text, end = header_text(lines, index)
    for delimiter in delimiters:
        for uncommented, names in enumerate(header_cells(text, delimiter)):
            layout = below_header(lines, index, end, names, delimiter)
            agrees, spaced = widths_agree(layout, lines), delimiter == " " and len(delimiters) > 1
            found = len(wanted & set(map(plain, names))) if agrees or not spaced else 0
            count = 0 if found else sum(map(bool, names))
            delimited = len(names) > 1 and not spaced
            yield _Score(found, agrees, delimited, count, bool(uncommented)), layout


def header_candidates(lines: Sequence[str], wanted: set[str]) -> Iterator[int]:
    """The first line, those that mention the most names, and the first few without numbers."""
    above = lines[: MAX_LINES_ABOVE_HEADER + 1]
    filled = [index for index, line in enumerate(above) if line.strip(DELIMITERS)]
    yield from filled[:1]
    texts = {index: plain(header_text(lines, index)[0][:200_000]) for index in filled[1:]}
    mentions = {index: sum(name in text for name in wanted) for index, text in texts.items()}
    likely = sorted(filter(mentions.get, texts), key=lambda index: -mentions[index])
    wordy = (
        index for index in texts if not holds_values(re.split("[,;\t| ]", lines[index][:1000]))
    )
    yield from sorted({*likely[:50], *islice(wordy, 30)})


def header_text(lines: Sequence[str], index: int) -> tuple[str, int]:
    """A header's text and its end. A spreadsheet's headings may hold line breaks."""
    for end in range(index + 1, min(len(lines), index + 20) + 1):
        text = " ".join(lines[index:end])
        if text.count('"') % 2 == 0:
            return text, end
        if not re.search(r'(?:^|[,;\t])"[^"]*$', text):
            break
    return lines[index], index + 1


def below_header(
    lines: Sequence[str], index: int, end: int, names: list[str], delimiter: str
) -> Layout:
    start, units, below = end, 0, rows_below(lines, end, delimiter)
    for number, line in enumerate(lines[end : end + MAX_LINES_ABOVE_HEADER], end):
        if line.strip(delimiter + " ") and not is_comment(line):
            if units == _UNIT_ROWS or not is_unit_row(split(line, delimiter), below):
                break
            start, units = number + 1, units + 1
    width = _usual_width(lines, start, delimiter) or len(names)
    stamps = delimiter == " " and width != len(names) == _usual_width(lines, start, " ", True)
    width = len(names) if stamps else width
    header_lines = [line.strip() for line in lines[:start] if line.strip()]
    layout = Layout(delimiter, names, start, width, header_lines, [], stamps)
    strays = [number for number in range(index) if _is_row_like(lines[number], layout)]
    widths = sorted(len(it) for it in rows_below(lines, start, delimiter) if 2 * len(it) > width)
    # A line that was cut short is rare, but a writer that omits empty cells does so often.
    fewest = widths[2] if len(widths) > 2 and delimiter != " " and widths[2] < width else None
    return msgspec.structs.replace(
        layout, strays=strays, header_lines=header_lines[-20:], fewest=fewest
    )


def _without_header(lines: Sequence[str], names: list[str], options: InputOptions) -> Layout:
    """`columns` names the fields. Titles, and a header of the file's own, are passed over."""
    # With one column, a comma may as well part it from a second that was left unnamed.
    alone = ";" if options.decimal == "," else ","
    layouts = [
        below_titles(lines, names, delimiter, stamps)
        for delimiter in options.delimiter or (DELIMITERS if len(names) > 1 else alone)
        for stamps in ((False, True) if delimiter == " " else (False,))
    ]

    def merit(layout: Layout) -> tuple[bool, ...]:
        has_rows = bool(rows_below(lines, layout.start, layout.delimiter, layout.stamps))
        # Where both fit, as in 1,5;2,5 with three names, the comma is the decimal mark.
        agrees = has_rows and widths_agree(layout, lines)
        return agrees, has_rows, layout.width > 1, has_rows and layout.delimiter in ";\t|"

    return max(layouts, key=merit)


def below_titles(lines: Sequence[str], names: list[str], delimiter: str, stamps: bool) -> Layout:
    def is_title(line: str) -> bool:
        cells = split(line, delimiter, stamps)
        return not line.strip() or is_comment(line) or is_unit_row(cells, below)

    below = rows_below(lines, 0, delimiter, stamps)
    above = [line.strip() for line in takewhile(is_title, lines[:MAX_LINES_ABOVE_HEADER])]
    if not rows_below(lines, len(above), delimiter, stamps):
        above = []  # with no table below them, they are rows that cannot be read
    width = _usual_width(lines, len(above), delimiter, stamps) or len(names)
    return Layout(delimiter, names, len(above), width, above[-20:], [], stamps)


def widths_agree(layout: Layout, lines: Sequence[str]) -> bool:
    """Whether the rows have as many fields as there are names, empty ones at the end aside."""
    rows = rows_below(lines, layout.start, layout.delimiter, layout.stamps)
    if not rows:
        return layout.delimiter != " " and not any(line.strip() for line in lines[layout.start :])
    agreeing = sum(
        len(without_empty_tail(row)) <= len(layout.names)
        and len(without_empty_tail(layout.names)) <= len(row)
        for row in rows
    )
    return 2 * agreeing >= len(rows)


def rows_below(
    lines: Sequence[str], start: int, delimiter: str, stamps: bool = False
) -> list[list[str]]:
    below = lines[start : start + 10 * ROWS_CONSULTED]
    rows = (split(line, delimiter, stamps) for line in below if not is_comment(line))
    return list(islice(filter(holds_values, rows), ROWS_CONSULTED))


def _usual_width(lines: Sequence[str], start: int, delimiter: str, stamps: bool = False) -> int:
    widths = Counter(map(len, rows_below(lines, start, delimiter, stamps)))
    return max(widths, key=lambda width: (widths[width], width), default=0)


def _is_row_like(line: str, layout: Layout) -> bool:
    cells = without_empty_tail(split(line, layout.delimiter, layout.stamps))
    values = sum(holds_values([cell]) for cell in cells)
    return not is_comment(line) and len(cells) == layout.least_width and 2 * values > len(cells)
