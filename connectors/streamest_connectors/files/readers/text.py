"""One file or pipe of text: a delimited table, or JSON Lines."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import msgspec
import numpy as np

from streamest_connectors.batch import Request, RowOrigin
from streamest_connectors.errors import UserError
from streamest_connectors.files.lines import BLOCK_BYTES, Block, LineReader
from streamest_connectors.files.options import InputOptions
from streamest_connectors.files.readers.csv import NOT_TEXT, Splitter
from streamest_connectors.files.readers.layout import Layout, find_layout
from streamest_connectors.files.streams import Stream
from streamest_connectors.limits import MAX_COLUMNS, MAX_LINES_ABOVE_HEADER
from streamest_connectors.parsing.conversion import Cells
from streamest_connectors.parsing.messages import field_names, message_cells
from streamest_connectors.parsing.names import matches, requested_names

_BINARY = (b"\x1f\x8b", b"\x28\xb5", b"PAR1", b"PK\3\4", b"\xd0\xcf", b"\xfd7zXZ", b"SQLite f")
_HEAD_LINES = MAX_LINES_ABOVE_HEADER + 200


class TextFile:
    """Reads cells a block at a time. `place` says how far, and how the text is laid out."""

    def __init__(self, stream: Stream, name: str, options: InputOptions, block_bytes: int) -> None:
        self.stream = stream
        self.name = name
        self._options = options
        self._block_bytes = block_bytes
        self._lines = LineReader(stream, name, options.encoding)
        self._splitter: Splitter | None = None
        self._waiting = False  # whether the first lines have been fetched, and not yet read
        self.layout: Layout | None = None
        self.is_json = False

    @property
    def at_end(self) -> bool:
        return self._lines.at_end

    @property
    def is_open(self) -> bool:
        """Whether enough has been seen to know the layout."""
        return self.is_json or self.layout is not None

    @property
    def place(self) -> dict[str, Any]:
        return self._lines.place | {
            "json": self.is_json,
            "layout": msgspec.to_builtins(self.layout),
        }

    def resume(self, place: dict[str, Any]) -> bool:
        if "offset" not in place or not self._lines.resume(place):
            return False
        self.is_json, self.layout = place["json"], msgspec.convert(place["layout"], Layout | None)
        return True

    def open(self, hints: Sequence[str], *, growing: bool, before: Layout | None = None) -> None:
        """Try to find the layout. A file that has no header goes on as the one `before` it."""
        block = self._head()
        is_full = len(block) >= _HEAD_LINES or len(block.raw) >= BLOCK_BYTES // 2
        if (
            not growing
            and len(block) < 3
            and not self._lines.holds_more_than(block)
            and self.at_end
        ):
            block = self._lines.peek(BLOCK_BYTES, final=True)
        more_to_come = not is_full and (growing or (self.stream.is_live and not self.at_end))
        lines = [block.line(index) for index in range(min(len(block), _HEAD_LINES))]
        filled = [line.strip() for line in lines if line.strip()][:50]
        self._refuse_other_formats(block, filled)
        if filled and 2 * sum(line.startswith("{") for line in filled) >= len(filled):
            self.is_json = True
        elif filled:
            self._refuse_too_wide(lines)
            layout = find_layout(lines, hints, self._options, more_to_come=more_to_come)
            self.layout = self._vetted(layout, lines, hints, before)
        if not self.is_open and (is_full or (filled and not more_to_come)):
            raise UserError(
                f"{self.name} has no header within its first {MAX_LINES_ABOVE_HEADER:,} lines."
            )

    def _vetted(
        self, layout: Layout | None, lines: list[str], hints: Sequence[str], before: Layout | None
    ) -> Layout | None:
        if layout and any(matches(hint, layout.names) for hint in hints):
            return layout
        if before and any(map(before.fits, lines[:2])):
            return msgspec.structs.replace(before, start=0, strays=[])
        if layout and not self._options.columns and layout.fits(lines[layout.start - 1]):
            raise UserError(
                f"{self.name} seems to have no header: none of its first lines names a column of "
                "the job. List the name of every column, in order, in input.columns."
            )
        return layout

    def columns(self) -> list[str]:
        if self.layout:
            return self.layout.names
        return field_names(self._head().data.split(b"\n", _HEAD_LINES)[:_HEAD_LINES])

    def sample(self, request: Request) -> Cells:
        """The first rows, however small the blocks are. They stay unread."""
        cells = self._cells(self._head(BLOCK_BYTES // 8), request, final=False)[0]
        return replace(cells, frame=cells.frame.head(1000), records=cells.records[:1000])

    def read(self, request: Request, *, final: bool = False) -> Cells | None:
        """The next whole rows, if there are any now. `final` takes what is left, whole or not."""
        size = self._block_bytes
        block = self._lines.peek(size, final=final, wait=not self._waiting)
        self._waiting = False
        while len(block):
            cells, used = self._cells(block, request, final=final)
            if used:
                self._lines.advance(block, used)
                return cells
            if not self._lines.holds_more_than(block):
                break
            size = 2 * max(size, len(block.raw))
            block = self._lines.peek(size, wait=False)
        return None

    def _head(self, size: int = BLOCK_BYTES) -> Block:
        block = self._lines.peek(size, wait=not self.is_open)
        self._waiting = True
        return block

    def _cells(self, block: Block, request: Request, *, final: bool) -> tuple[Cells, int]:
        if self.layout is None:
            return _json_cells(block, request), len(block)
        if self._splitter is None:
            self._splitter = Splitter(self.layout, requested_names(request), self.name)
        return self._splitter.cells(block, final=final)

    def _refuse_other_formats(self, block: Block, filled: list[str]) -> None:
        start = "".join(filled[:2]).replace(" ", "")
        if start.startswith("[{") or filled[:1] == ["{"]:
            raise UserError(
                f"{self.name} is one JSON document, but must be JSON Lines: one object on each "
                "line. `jq -c '.[]'` turns an array into that."
            )
        if block.raw.startswith(_BINARY):
            raise UserError(
                f"{self.name} is not text. Gzip, zstd, Parquet and .xlsx are read from a file but "
                "not from a pipe. Save any other format, such as .xls, as CSV."
            )

    def _refuse_too_wide(self, lines: list[str]) -> None:
        """Two such lines, so that one that is merely garbled costs only itself."""
        long = [line for line in lines if len(line) >= MAX_COLUMNS]
        widths = (
            max(len(line.split(mark, MAX_COLUMNS)) for mark in (*",;\t|", None)) for line in long
        )
        if sum(width > MAX_COLUMNS for width in widths) >= min(2, len(lines)):
            raise UserError(f"{self.name} has more columns than the limit of {MAX_COLUMNS:,}.")


def _json_cells(block: Block, request: Request) -> Cells:
    lines = block.data.split(b"\n")[:-1]
    for index in block.garbled:
        lines[index] = b""
    filled = [
        index
        for index, line in enumerate(lines)
        if line and not line.isspace() and line[0] != ord("#")
    ]
    records = np.array(filled, np.int64)
    cells = message_cells([lines[index] for index in filled], request, RowOrigin(block, records))
    faults = {filled[row]: reason for row, reason in cells.faults.items()}
    return Cells(
        cells.frame, records[cells.records], block, faults | dict.fromkeys(block.garbled, NOT_TEXT)
    )
