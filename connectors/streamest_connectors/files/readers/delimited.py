"""Splits a block of delimited lines into cells.

Arrow splits the ordinary lines. The few that it would misread or refuse (comments, stray quotes,
line breaks in a cell, too few or too many fields) are taken out and dealt with one by one.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial

import msgspec
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.csv
from numpy.typing import NDArray

from streamest_connectors.batch import Reject, Request
from streamest_connectors.errors import UserError
from streamest_connectors.files.lines import NOT_TEXT, Block
from streamest_connectors.files.options import InputOptions
from streamest_connectors.files.readers.base import LineFormat, Parsed, Place
from streamest_connectors.files.readers.fields import (
    SPACED_FIELD,
    SPACED_STAMP,
    header_cells,
    is_comment,
    split,
)
from streamest_connectors.files.readers.layout import Layout
from streamest_connectors.files.readers.quoting import Quoting
from streamest_connectors.parsing.conversion import Cells, frame_of
from streamest_connectors.parsing.names import locate, matches, plain, requested_names

_COMMENT_OR_KEY = (
    "the line could be a comment or a row (set input.no_comments = true if keys start so)"
)

Indices = NDArray[np.int64]


@dataclass
class _OddLines:
    """What became of the lines of a block that Arrow did not split. All are by line index."""

    block: Block
    end: int  # the lines from here on wait for the rest of their row
    taken: list[int] = field(default_factory=list)
    rows: dict[int, list[str]] = field(default_factory=dict)
    texts: dict[int, str] = field(default_factory=dict)  # of the rows that span lines
    faults: dict[int, str] = field(default_factory=dict)

    def reject(self, row: int, reason: str) -> Reject:
        reject = self.block.reject(row, reason)
        return Reject(reject.where, reason, self.texts[row]) if row in self.texts else reject


class Table(LineFormat):
    def __init__(self, layout: Layout, options: InputOptions) -> None:
        self._layout, self._has_comments = layout, not options.no_comments
        self._splitter: _Splitter | None = None

    @property
    def place(self) -> Place:
        return {"layout": msgspec.to_builtins(self._layout)}

    def columns(self, lines: Sequence[str]) -> list[str]:
        return self._layout.names

    def parse(self, block: Block, request: Request, *, final: bool) -> Parsed:
        if self._splitter is None:
            self._splitter = _Splitter(self._layout, request, block.file, self._has_comments)
        return Parsed(*self._splitter.cells(block, final=final), self)


class _Splitter:
    """Gives the columns that a job names, as text."""

    def __init__(self, layout: Layout, request: Request, file: str, has_comments: bool) -> None:
        self._layout, self._has_comments, names = layout, has_comments, requested_names(request)
        self._places = locate(names, layout.names, file)
        self._spaced = layout.delimiter == " "
        self._delimiter = "\t" if self._spaced else layout.delimiter
        self._starts_with_key = any(self._places[name] == 0 for name in request.key_columns)
        self._least, self._width = layout.least_width, layout.width
        self._first_words = [plain(name).partition(" ")[0] for name in names]
        self._quoting = Quoting(self._delimiter, layout.fits)
        quote = '"' if len(layout.names) > 1 else ""  # alone on a line, "" is a missing reading
        self._blank = rf"^[\s\x1a{quote}\x{ord(self._delimiter):02x}]*$"

    def cells(self, block: Block, *, final: bool) -> tuple[Cells, int]:
        """The cells, and how many lines they use up. The rest begin a row that is not whole."""
        odd = _OddLines(block, len(block))
        data, filled = block.data, np.diff(block.ends, prepend=-1) > 1
        above = block.lines_before < self._layout.start
        if above or self._spaced or block.garbled or _may_mislead(data):
            lines = self._lines(block)
            self._take_odd_lines(lines, odd, final)
            filled[odd.taken] = False
            filled &= (lines.str.len_bytes() > 0).to_numpy()
            filled[odd.end :] = False
            data = (lines.filter(pl.Series(filled)).str.join("\n")[0] + "\n").encode()
        frame, records = self._split(data, np.flatnonzero(filled), odd)
        if odd.rows:
            columns = [
                pl.Series(name, [_field(row, place) for row in odd.rows.values()], pl.String)
                for name, place in self._places.items()
            ]
            frame = pl.concat([frame, frame_of(columns, len(odd.rows))])
            records = np.append(records, list(odd.rows))
            frame, records = frame[np.argsort(records)], np.sort(records)
        frame, records = self._without_blanks(frame, records, block)
        return Cells(frame, records, odd, odd.faults, partial(self._is_header_line, block)), odd.end

    def _lines(self, block: Block) -> pl.Series:
        lines = pl.read_lines(block.data).to_series()
        if not self._spaced:
            return lines
        fields = lines.str.extract_all(SPACED_STAMP if self._layout.stamps else SPACED_FIELD)
        return fields.list.join("\t")

    def _take_odd_lines(self, lines: pl.Series, odd: _OddLines, final: bool) -> None:
        """Take out the lines above the first row, comments, and lines with unusual quotes."""
        block = odd.block
        above = min(len(block), max(0, self._layout.start - block.lines_before))
        odd.taken += range(above)
        strays = (line - block.lines_before for line in self._layout.strays)
        odd.faults |= {line: "the row is above the header" for line in strays if 0 <= line < above}
        suspects = set(block.garbled)
        if self._has_comments:
            suspects.update(lines.str.contains("^(?:#|//|% )").arg_true())
        if b'"' in block.data:
            suspects.update(self._quoting.unusual(lines))
        garbled, done = set(block.garbled), above
        for index in sorted(suspects):
            if index < done:
                continue
            span: int | None = 1
            if index in garbled:
                odd.faults[index] = NOT_TEXT
            elif self._has_comments and is_comment(block.line(index)):
                is_header = self._is_header_line(block, index)  # a new one is refused
                if (
                    self._starts_with_key
                    and not is_header
                    and self._layout.is_row(block.line(index))
                ):
                    odd.faults[index] = _COMMENT_OR_KEY
            elif self._quoting.is_closed(lines[index]):
                self._take(split(lines[index], self._delimiter), index, odd)
            else:
                span = self._take_spanning(index, odd, final)
            if span is None:
                odd.end = index
                return
            done = index + span
            odd.taken += range(index, done)

    def _take_spanning(self, index: int, odd: _OddLines, final: bool) -> int | None:
        """Take the row that an open quote begins. Gives its number of lines, once that shows."""
        span = 1 if self._spaced else self._quoting.span(odd.block, index, final=final)
        if span is None:
            return None
        text = "\n".join(map(odd.block.line, range(index, index + span)))
        if span == 1 or self._fault(fields := split(text, self._delimiter)):
            odd.faults[index] = "the line has a stray quote"
            return 1
        odd.texts[index], odd.rows[index] = text, fields
        return span

    def _take(self, fields: list[str], index: int, odd: _OddLines) -> None:
        fault = self._fault(fields)
        if fault is None:
            odd.rows[index] = fields
        elif any(map(str.strip, fields)) and not fields[0].startswith(("#", "\x1a")):
            odd.faults[index] = fault

    def _fault(self, fields: list[str]) -> str | None:
        named = len(self._layout.names)
        if len(fields) >= self._least and not any(map(str.strip, fields[named:])):
            return None
        return self._miscount(len(fields))

    def _miscount(self, fields: int) -> str:
        return f"the line has {fields} fields, but there are {len(self._layout.names)} columns" + (
            " (input.columns can name more)" if self._width > len(self._layout.names) else ""
        )

    def _split(self, data: bytes, lines: Indices, odd: _OddLines) -> tuple[pl.DataFrame, Indices]:
        """Split the lines that have the usual number of fields. `lines` are their indices."""
        if not len(lines):
            return pl.DataFrame(schema=dict.fromkeys(self._places, pl.String)), lines
        refused: list[int] = []

        def take_misfit(row: pyarrow.csv.InvalidRow) -> str:
            refused.append(row.number - 1)
            self._take(split(row.text, self._delimiter), int(lines[row.number - 1]), odd)
            return "skip"

        unnamed = range(len(self._layout.names), self._width)
        wanted = {place for place in (*self._places.values(), *unnamed) if place < self._width}
        parsing = pyarrow.csv.ParseOptions(
            delimiter=self._delimiter, invalid_row_handler=take_misfit
        )
        table = _read_text(data, self._width, wanted or {0}, parsing)
        lines = np.delete(lines, refused) if refused else lines
        # A field that most rows leave out is missing.
        columns = [
            pl.Series(
                name, table[str(place)] if place in wanted else pa.nulls(len(lines), pa.string())
            )
            for name, place in self._places.items()
        ]
        frame = frame_of(columns, len(lines))
        # Fields beyond the header are harmless only while they are empty.
        extras = [pl.Series(table[str(place)]) for place in unnamed]
        filled = [
            (extra.str.strip_chars() != "").fill_null(False) for extra in extras if extra.count()
        ]
        if not filled:
            return frame, lines
        overlong = np.any([column.to_numpy() for column in filled], axis=0)
        odd.faults |= dict.fromkeys(lines[overlong].tolist(), self._miscount(self._width))
        return frame.filter(pl.Series(~overlong)), lines[~overlong]

    def _without_blanks(
        self, frame: pl.DataFrame, lines: Indices, block: Block
    ) -> tuple[pl.DataFrame, Indices]:
        """Drop rows of nothing but delimiters and spaces, as spreadsheets leave them."""
        first = np.frombuffer(block.data, np.uint8)[np.append(0, block.ends[:-1] + 1)[lines]]
        if not ((first <= ord('"')) | (first == ord(self._delimiter))).any():
            return frame, lines
        kept = ~pl.read_lines(block.data).to_series().str.contains(self._blank).gather(lines)
        return frame.filter(kept), lines[kept.to_numpy()]

    def _is_header_line(self, block: Block, index: int) -> bool:
        """Whether a line that is no row repeats the header, or what stood around it."""
        line = block.line(index)
        if block.lines_before + index < self._layout.start:
            return False
        if line.strip() in self._layout.header_lines:
            return True
        if not self._places or not all(word in line.casefold() for word in self._first_words):
            return False
        headers = [
            cells
            for cells in header_cells(line, self._layout.delimiter)
            if all(matches(name, cells) for name in self._places)
            and (len(cells) == len(self._layout.names) or not is_comment(line))
        ]
        if headers and not any(map(self._is_same_header, headers)):
            raise UserError(
                f"{block.file}, line {block.lines_before + index + 1:,}, is a new header with "
                "other columns. Split the file there, and read the parts with a glob."
            )
        return bool(headers)

    def _is_same_header(self, cells: list[str]) -> bool:
        in_place = all(place in matches(name, cells) for name, place in self._places.items())
        return in_place and self._fault(cells) is None


def _field(row: list[str], place: int) -> str | None:
    return (row[place] or None) if place < len(row) else None


def _may_mislead(data: bytes) -> bool:
    """Whether there may be quotes or comments. A search for one byte is much the fastest."""
    return b'"' in data or b"#" in data or b"%" in data or (b"/" in data and b"//" in data)


def _read_text(
    data: bytes, width: int, places: set[int], parsing: pyarrow.csv.ParseOptions
) -> pa.Table:
    """The fields at `places` as text, each named by its place."""
    reading = pyarrow.csv.ReadOptions(
        use_threads=False,  # or a refused row would not know its number
        block_size=len(data) + 1,
        column_names=list(map(str, range(width))),
    )
    wanted = list(map(str, places))
    converting = pyarrow.csv.ConvertOptions(
        check_utf8=False,
        column_types=dict.fromkeys(wanted, pa.string()),
        include_columns=wanted,
        null_values=[""],
        strings_can_be_null=True,
    )
    return pyarrow.csv.read_csv(pa.BufferReader(data), reading, parsing, converting)
