"""One file or pipe of text, in whichever format its first lines show."""

from collections.abc import Sequence

import msgspec

from streamest_connectors.batch import Request
from streamest_connectors.errors import NotText, UserError
from streamest_connectors.files.lines import BLOCK_BYTES, Block, LineReader
from streamest_connectors.files.options import InputOptions
from streamest_connectors.files.readers import foreign
from streamest_connectors.files.readers.base import SAMPLE_ROWS, LineFormat, Place, Reader
from streamest_connectors.files.readers.delimited import Table
from streamest_connectors.files.readers.fields import is_comment
from streamest_connectors.files.readers.header_guessing import guess_layout
from streamest_connectors.files.readers.json_lines import JsonLines
from streamest_connectors.files.readers.layout import Layout, find_layout
from streamest_connectors.files.readers.nmea import Nmea
from streamest_connectors.files.streams import Stream
from streamest_connectors.limits import MAX_COLUMNS, MAX_LINES_ABOVE_HEADER
from streamest_connectors.parsing.conversion import Cells
from streamest_connectors.parsing.names import matches

# Text that none of these recognises is a delimited table.
_LINE_FORMATS = (JsonLines, Nmea)
_HEAD_LINES = MAX_LINES_ABOVE_HEADER + 200


class TextReader(Reader):
    stream: Stream

    def __init__(self, stream: Stream, name: str, options: InputOptions, block_bytes: int) -> None:
        self.stream, self.name, self.at_end = stream, name, False
        self._options = options
        self._block_bytes = block_bytes
        self._lines = LineReader(stream, name, options.encoding)
        self._format: LineFormat | None = None
        self._head_is_unread = False  # if so, the next read must not wait for more

    @property
    def place(self) -> Place:
        known = self._format.place if self._format else {}
        return self._lines.place | {"json": False, "layout": None} | known

    def resume(self, place: Place) -> bool:
        if "offset" not in place or not self._lines.resume(place):
            return False
        self.layout = msgspec.convert(place["layout"], Layout | None)
        self._adopt([kind.restore(place) for kind in _LINE_FORMATS])
        return True

    def find_columns(self, hints: Sequence[str], *, growing: bool, before: Layout | None) -> bool:
        if self._format:
            return True
        block = self._head()
        is_full = len(block) >= _HEAD_LINES or len(block.raw) >= BLOCK_BYTES // 2
        is_tiny = not growing and len(block) < 3 and not self._lines.holds_more_than(block)
        self.at_end = self._lines.at_end
        if is_tiny and self.at_end:
            block = self._lines.peek(BLOCK_BYTES, final=True)
        more_to_come = not is_full and (growing or (self.stream.is_live and not self.at_end))
        lines = block.first_lines(_HEAD_LINES)
        filled = [line.strip() for line in lines if line.strip()][:50]
        if other := foreign.describe(block.raw[:4096]):
            raise UserError(f"{self.name} is {other}.")
        # A device may boot with a few lines of noise.
        if 2 * len(block.garbled) > len(block) > (50 if more_to_come else 0):
            raise NotText.of(self.name, self._options.encoding)
        if filled and not self._adopt(
            [kind.recognise(filled, self._options) for kind in _LINE_FORMATS]
        ):
            self._refuse_too_wide(lines)
            if self._options.no_comments:
                lines = [f" {line}" if is_comment(line) else line for line in lines]
            if hints or self._options.columns:
                layout = find_layout(lines, hints, self._options, more_to_come=more_to_come)
            else:
                layout = guess_layout(lines, self._options, more_to_come=more_to_come)
            self.layout = self._vetted(layout, block, hints, before)
            self._adopt([])
        if not self._format and (is_full or (filled and not more_to_come)):
            raise UserError(
                f"{self.name} has no header within its first {MAX_LINES_ABOVE_HEADER:,} lines."
            )
        return self._format is not None

    def columns(self) -> list[str]:
        assert self._format
        lines = [] if self.has_fixed_columns else self._head().first_lines(_HEAD_LINES)
        return self._format.columns(lines)

    def sample(self, request: Request) -> Cells:
        assert self._format
        parsed = self._format.parse(self._head(BLOCK_BYTES // 8), request, final=False)
        return parsed.cells.head(SAMPLE_ROWS)

    def read(self, request: Request, *, final: bool = False) -> Cells | None:
        assert self._format
        size, cells = self._block_bytes, None
        block = self._lines.peek(size, final=final, wait=not self._head_is_unread)
        self._head_is_unread = False
        while len(block):
            parsed = self._format.parse(block, request, final=final)
            if parsed.lines_used:
                self._lines.advance(block, parsed.lines_used)
                cells, self._format = parsed.cells, parsed.after
            if cells or not self._lines.holds_more_than(block):
                break
            size = 2 * max(size, len(block.raw))
            block = self._lines.peek(size, wait=False)
        self.at_end = self._lines.at_end
        return cells

    def progress(self) -> float | None:
        return self.stream.progress

    def close(self) -> None:
        self.stream.close()

    def _adopt(self, candidates: Sequence[LineFormat | None]) -> bool:
        table = Table(self.layout, self._options) if self.layout else None
        self._format = next(filter(None, candidates), table)
        self.has_fixed_columns = not self._format or self._format.has_fixed_columns
        return self._format is not None

    def _head(self, size: int = BLOCK_BYTES) -> Block:
        block = self._lines.peek(size, wait=self._format is None)
        self._head_is_unread = True
        return block

    def _vetted(
        self, layout: Layout | None, block: Block, hints: Sequence[str], before: Layout | None
    ) -> Layout | None:
        """A file that has no header goes on as the one before it."""
        is_named = layout and any(matches(hint, layout.names) for hint in hints)
        if not is_named and before and any(map(before.fits, block.first_lines(2))):
            return msgspec.structs.replace(before, start=0, strays=[])
        if layout and block.garbled and any("\\x" in it or "\0" in it for it in layout.names):
            raise NotText.of(self.name, self._options.encoding)
        if is_named:
            return layout
        if (
            layout
            and hints
            and not self._options.columns
            and layout.fits(block.line(layout.start - 1))
        ):
            raise UserError(
                f"{self.name} seems to have no header: none of its first lines names a column of "
                "the job. List the name of every column, in order, in input.columns."
            )
        return layout

    def _refuse_too_wide(self, lines: list[str]) -> None:
        """Two such lines, so that one that is merely garbled costs only itself."""
        long = [line for line in lines if len(line) >= MAX_COLUMNS]
        widths = (
            max(len(line.split(mark, MAX_COLUMNS)) for mark in (*",;\t|", None)) for line in long
        )
        if sum(width > MAX_COLUMNS for width in widths) >= min(2, len(lines)):
            raise UserError(f"{self.name} has more columns than the limit of {MAX_COLUMNS:,}.")
