"""What the walk through an input asks of each file, whatever its format."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

from streamest_connectors.batch import Request
from streamest_connectors.files.lines import Block
from streamest_connectors.files.readers.layout import Layout
from streamest_connectors.files.streams import Stream
from streamest_connectors.parsing.conversion import Cells

# How far one file has been read. JSON can hold it.
Place = dict[str, Any]

SAMPLE_ROWS = 1000


class Reader(Protocol):
    """One file, read a block at a time. The defaults suit a format that is written whole."""

    name: str
    stream: Stream | None = None  # of text, which may be rotated or truncated
    at_end: bool = True  # whether the last read found all that there is for now
    layout: Layout | None = None  # of a delimited table
    has_fixed_columns: bool = True  # a field of JSON may first appear on any line

    @property
    def place(self) -> Place: ...

    def resume(self, place: Place) -> bool:
        """Move to `place`. False if this is not the file that was read up to there."""

    def find_columns(self, hints: Sequence[str], *, growing: bool, before: Layout | None) -> bool:
        """False while too little has come. `before` is the layout of the file before this one."""
        return True

    def columns(self) -> list[str]: ...

    def sample(self, request: Request) -> Cells:
        """Up to `SAMPLE_ROWS` of the first rows, which stay unread."""

    def read(self, request: Request, *, final: bool = False) -> Cells | None:
        """The next whole rows, if there are any now. `final` takes what is left, whole or not."""

    def progress(self) -> float | None:
        """The share that has been read. Another thread may ask, even after `close`."""

    def close(self) -> None: ...


class Parsed(NamedTuple):
    cells: Cells
    lines_used: int  # the rest of the block begins a row that is not whole
    after: "LineFormat"  # what reads the lines that follow


class LineFormat(Protocol):
    """How lines of text hold rows. Such a format can also be read from a pipe, or as it grows."""

    has_fixed_columns: bool = True

    @property
    def place(self) -> Place:
        """What it needs to resume."""

    def columns(self, lines: Sequence[str]) -> list[str]:
        """`lines` are the first of the file."""

    def parse(self, block: Block, request: Request, *, final: bool) -> Parsed: ...
