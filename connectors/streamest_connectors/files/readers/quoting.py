"""Tells a quoted cell with line breaks from a stray quote."""

import re
from collections.abc import Callable

import polars as pl

from streamest_connectors.files.lines import Block
from streamest_connectors.limits import MAX_LINE_BYTES, MAX_LINES_PER_ROW


class Quoting:
    """The quoting rules of RFC 4180, with spaces allowed around a quoted cell."""

    def __init__(self, delimiter: str, is_row: Callable[[str], bool]) -> None:
        self._is_row = is_row
        mark = f"\\x{ord(delimiter):02x}"
        bare = f'[ ]*(?:[^" {mark}][^{mark}]*)?'
        strict = f'(?:"(?:[^"]|"")*"|{bare})'
        self._strict = f"^{strict}(?:{mark}{strict})*$"
        opened = '[ ]*+"(?:[^"]++|"")*+'
        cell = f'(?:{opened}"[ ]*+|{bare})'
        self._closed = re.compile(f"(?:{cell}{mark})*+{cell}")
        self._open = re.compile(f"(?:{cell}{mark})*+{opened}")

    def unusual(self, lines: pl.Series) -> pl.Series:
        """The indices of the lines that are not a whole row by the strict rules."""
        quoted = lines.str.contains('"', literal=True).arg_true()
        return quoted.filter(~lines.gather(quoted).str.contains(self._strict))

    def is_closed(self, line: str) -> bool:
        return self._closed.fullmatch(line) is not None

    def span(self, block: Block, index: int, *, final: bool) -> int | None:
        """The lines of the row that begins here: 1 for a stray quote, None until it shows."""
        size = len(block.line(index))
        if not self._open.fullmatch(block.line(index)):
            return 1
        for span in range(2, MAX_LINES_PER_ROW + 1):
            if index + span > len(block):
                return 1 if final else None
            line = block.line(index + span - 1)
            size += len(line)
            # Two stray quotes must not swallow the good rows between them.
            if size > MAX_LINE_BYTES or ('"' not in line and self._is_row(line)):
                break
            if self.is_closed(f'"{line}'):
                return span
            if not self._open.fullmatch(f'"{line}'):
                break
        return 1
