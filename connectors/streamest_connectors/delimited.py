"""Splits a block of delimited lines into cells.

Arrow splits the ordinary lines. The few that it would misread or refuse (comments, stray quotes,
line breaks in a cell, too few or too many fields) are taken out and dealt with one by one.
"""

import re
from dataclasses import dataclass, field

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.csv

from streamest_connectors.batch import InputError, Reject
from streamest_connectors.conversion import Cells, frame_of
from streamest_connectors.layout import (
    SPACED_FIELD,
    SPACED_STAMP,
    Layout,
    header_cells,
    is_comment,
    split,
)
from streamest_connectors.limits import MAX_LINE_BYTES, MAX_LINES_PER_ROW
from streamest_connectors.lines import Block
from streamest_connectors.names import locate, matches, plain

NOT_TEXT = "the line holds bytes that are not text (input.encoding names the encoding)"


@dataclass
class _Sorted:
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


class Splitter:
    """Gives the columns that a job names, as text."""

    def __init__(self, layout: Layout, names: list[str], file: str) -> None:
        self._layout = layout
        self._places = locate(names, layout.names, file)
        self._spaced = layout.delimiter == " "
        self._delimiter = "\t" if self._spaced else layout.delimiter
        # Rows may leave out unused fields at the end, if most of them do.
        used = max(self._places.values(), default=0) + 1
        self._least = layout.least_width if layout.width >= used else max(used, len(layout.names))
        self._width = max(layout.width, self._least)
        self._first_words = [plain(name).partition(" ")[0] for name in names]
        mark = f"\\x{ord(self._delimiter):02x}"
        quoted, bare = '"(?:[^"]|"")*', f'[ ]*(?:[^" {mark}][^{mark}]*)?'
        self._ordinary = f'^(?:{quoted}"|{bare})(?:{mark}(?:{quoted}"|{bare}))*$'
        quoted = '[ ]*+"(?:[^"]++|"")*+'
        cell = f'(?:{quoted}"[ ]*+|{bare})'
        self._closed = re.compile(f"(?:{cell}{mark})*+{cell}")
        self._open = re.compile(f"(?:{cell}{mark})*+{quoted}")
        self._blank = f"^[\\s\\x1a{mark}]*$" if len(layout.names) == 1 else f'^[\\s\\x1a"{mark}]*$'

    def cells(self, block: Block, *, final: bool) -> tuple[Cells, int]:
        """The cells, and how many lines they use up. The rest begin a row that is not whole."""
        odd = _Sorted(block, len(block))
        data, filled = block.data, np.diff(block.ends, prepend=-1) > 1
        above = block.lines_before < self._layout.start
        if above or self._spaced or block.garbled or self._may_mislead(data):
            lines = self._lines(block)
            self._sort_out(lines, odd, final)
            filled[odd.taken] = False
            filled &= (lines.str.len_bytes() > 0).to_numpy()
            filled[odd.end :] = False
            data = (lines.filter(pl.Series(filled)).str.join("\n")[0] + "\n").encode()
        frame, records = self._split(data, np.flatnonzero(filled), odd)
        if odd.rows:
            columns = [
                pl.Series(name, [row[place] or None for row in odd.rows.values()], pl.String)
                for name, place in self._places.items()
            ]
            frame = pl.concat([frame, frame_of(columns, len(odd.rows))])
            records = np.append(records, list(odd.rows))
            frame, records = frame[np.argsort(records)], np.sort(records)
        frame, records = self._without_blanks(frame, records, block)
        return Cells(
            frame, records, odd, odd.faults, lambda line: self._is_furniture(block, line)
        ), odd.end

    def _may_mislead(self, data: bytes) -> bool:
        return b'"' in data or b"#" in data or b"%" in data or (b"/" in data and b"//" in data)

    def _lines(self, block: Block) -> pl.Series:
        lines = pl.read_lines(block.data).to_series()
        if not self._spaced:
            return lines
        fields = lines.str.extract_all(SPACED_STAMP if self._layout.stamps else SPACED_FIELD)
        return fields.list.join("\t")

    def _sort_out(self, lines: pl.Series, odd: _Sorted, final: bool) -> None:
        """Take out the lines above the first row, comments, and lines with unusual quotes."""
        block = odd.block
        above = min(len(block), max(0, self._layout.start - block.lines_before))
        odd.taken += range(above)
        strays = (line - block.lines_before for line in self._layout.strays)
        odd.faults |= {line: "the row is above the header" for line in strays if 0 <= line < above}
        suspect = lines.str.contains("^(?:#|//|% )")
        if b'"' in block.data:
            quoted = lines.str.contains('"', literal=True).arg_true()
            unusual = quoted.filter(~lines.gather(quoted).str.contains(self._ordinary))
            suspect.scatter(unusual, True)
        garbled, done = set(block.garbled), above
        for index in sorted({*suspect.arg_true(), *garbled}):
            if index < done:
                continue
            span = 1
            if index in garbled:
                odd.faults[index] = NOT_TEXT
            elif is_comment(block.line(index)):
                pass
            elif self._closed.fullmatch(lines[index]):
                self._take(split(lines[index], self._delimiter), index, odd)
            elif (found := self._span(block, index, final)) is None:
                odd.end = index
                return
            else:
                span = found
                self._take_spanning(index, span, odd)
            done = index + span
            odd.taken += range(index, done)

    def _span(self, block: Block, index: int, final: bool) -> int | None:
        """The lines of the row that begins here: 1 for a stray quote, None until it shows."""
        size = len(block.line(index))
        if self._spaced or not self._open.fullmatch(block.line(index)):
            return 1
        for span in range(2, MAX_LINES_PER_ROW + 1):
            if index + span > len(block):
                return 1 if final else None
            line = block.line(index + span - 1)
            size += len(line)
            # Two stray quotes must not swallow the good rows between them.
            if size > MAX_LINE_BYTES or ('"' not in line and self._layout.fits(line)):
                return 1
            if self._closed.fullmatch(f'"{line}'):
                text = "\n".join(map(block.line, range(index, index + span)))
                return span if self._fault(split(text, self._delimiter)) is None else 1
            if not self._open.fullmatch(f'"{line}'):
                return 1
        return 1

    def _take_spanning(self, index: int, span: int, odd: _Sorted) -> None:
        if span == 1:
            odd.faults[index] = "the line has a stray quote"
            return
        odd.texts[index] = "\n".join(map(odd.block.line, range(index, index + span)))
        self._take(split(odd.texts[index], self._delimiter), index, odd)

    def _take(self, fields: list[str], index: int, odd: _Sorted) -> None:
        fault = self._fault(fields)
        if fault is None:
            odd.rows[index] = fields
        elif any(map(str.strip, fields)) and not fields[0].startswith(("#", "\x1a")):
            odd.faults[index] = fault

    def _fault(self, fields: list[str]) -> str | None:
        named = len(self._layout.names)
        if len(fields) >= self._least and not any(map(str.strip, fields[named:])):
            return None
        return f"the line has {len(fields)} fields, but there are {named} columns"

    def _split(
        self, data: bytes, lines: np.ndarray, odd: _Sorted
    ) -> tuple[pl.DataFrame, np.ndarray]:
        """Split the lines that have the usual number of fields. `lines` are their indices."""
        if not len(lines):
            return pl.DataFrame(schema=dict.fromkeys(self._places, pl.String)), lines
        refused: list[int] = []

        def set_aside(row: pyarrow.csv.InvalidRow) -> str:
            refused.append(row.number - 1)
            self._take(split(row.text, self._delimiter), int(lines[row.number - 1]), odd)
            return "skip"

        unnamed = range(len(self._layout.names), self._width)
        wanted = [str(place) for place in sorted({*self._places.values(), *unnamed}) or [0]]
        table = pyarrow.csv.read_csv(
            pa.BufferReader(data),
            pyarrow.csv.ReadOptions(
                use_threads=False,
                block_size=len(data) + 1,
                column_names=list(map(str, range(self._width))),
            ),
            pyarrow.csv.ParseOptions(delimiter=self._delimiter, invalid_row_handler=set_aside),
            pyarrow.csv.ConvertOptions(
                check_utf8=False,
                column_types=dict.fromkeys(wanted, pa.string()),
                include_columns=wanted,
                null_values=[""],
                strings_can_be_null=True,
            ),
        )
        lines = np.delete(lines, refused)
        columns = [pl.Series(name, table[str(place)]) for name, place in self._places.items()]
        frame = frame_of(columns, len(lines))
        for extra in (table[str(place)] for place in unnamed):
            if extra.null_count < len(extra):
                overlong = lines_with_text(pl.Series(extra))
                odd.faults |= dict.fromkeys(
                    lines[overlong].tolist(), self._fault(["x"] * self._width) or ""
                )
        if unnamed and odd.faults:
            kept = np.flatnonzero(~np.isin(lines, list(odd.faults)))
            return frame[kept], lines[kept]
        return frame, lines

    def _without_blanks(
        self, frame: pl.DataFrame, records: np.ndarray, block: Block
    ) -> tuple[pl.DataFrame, np.ndarray]:
        """Drop rows of nothing but delimiters and spaces, as spreadsheets leave them."""
        starts = np.append(0, block.ends[:-1] + 1)[records]
        first = np.frombuffer(block.data, np.uint8)[starts]
        if not ((first <= ord('"')) | (first == ord(self._delimiter))).any():
            return frame, records
        blank = pl.read_lines(block.data).to_series().str.contains(self._blank).to_numpy()[records]
        return (
            (frame.filter(pl.Series(~blank)), records[~blank]) if blank.any() else (frame, records)
        )

    def _is_furniture(self, block: Block, index: int) -> bool:
        """Whether a line that is no row repeats the header, or what stood around it."""
        line = block.line(index)
        if block.lines_before + index < self._layout.start:
            return False
        if line.strip() in self._layout.furniture:
            return True
        if not self._places or not all(word in line.casefold() for word in self._first_words):
            return False
        for cells in header_cells(line, self._layout.delimiter):
            places = {name: matches(name, cells) for name in self._places}
            if all(places.values()):
                if (
                    any(self._places[name] not in found for name, found in places.items())
                    or len(cells) < self._least
                    or self._fault(cells)
                ):
                    raise InputError(
                        f"{block.file}, line {block.lines_before + index + 1:,}, is a new header "
                        "with other columns. Split the file there, and read the parts with a glob."
                    )
                return True
        return False


def lines_with_text(column: pl.Series) -> np.ndarray:
    return (column.str.strip_chars() != "").fill_null(False).to_numpy()
