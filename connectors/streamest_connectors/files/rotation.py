"""Walks through the files of an input, and on through their growth and rotation."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from streamest_connectors.batch import Position, Request
from streamest_connectors.errors import UserError
from streamest_connectors.files.options import InputOptions
from streamest_connectors.files.paths import Listing, rotated_copies
from streamest_connectors.files.pipes import POLL_SECONDS, PipeStream
from streamest_connectors.files.readers.base import Place, Reader
from streamest_connectors.files.readers.formats import open_file
from streamest_connectors.files.readers.layout import Layout
from streamest_connectors.files.readers.text import TextReader
from streamest_connectors.parsing.conversion import Cells
from streamest_connectors.parsing.names import requested_names

_POSITION_KEYS = ("file", "done", "place", "since")


@dataclass(frozen=True)
class Step:
    """Some cells, and the position after them."""

    cells: Cells
    position: Position
    provisional: bool = False


class Walk:
    """One pass over an input. `reader` is the file that it has reached."""

    def __init__(self, options: InputOptions, block_bytes: int) -> None:
        self._options = options
        self._block_bytes = block_bytes
        self._files = Listing(options.path)
        self.is_pipe = self._files.is_pipe
        self._before: Layout | None = None
        self._reached: Position | None = None
        self._has_rows = False  # whether this generation of a followed log has given any
        self.reader = self._open(self._files.path)

    def resume(self, position: Position) -> None:
        path = self._files.resume(position["file"], position["done"])
        earlier = rotated_copies(path)[::-1] if path and self._options.follow else []
        self._reached = {key: position[key] for key in _POSITION_KEYS if key in position}
        self._has_rows = "since" not in position
        if not self._has_rows:
            # No row has been read yet, so the first is in the oldest file written to since then.
            earlier = [it for it in earlier[::-1] if it.stat().st_mtime_ns >= position["since"]]
        paths = [] if path is None else [path, *earlier] if self._has_rows else [*earlier, path]
        if not self._resume_among(paths, position["place"]):
            raise UserError(
                f"The input {path or position['file']} is not the one that was read before: it has "
                "been replaced, edited or removed. Put it back, or start afresh with --restart."
            )

    def find_columns(self, hints: Sequence[str], *, live: bool) -> bool:
        """Look at the start of the input, past any empty files. False if it is too early."""
        while True:
            growing = live and not self.is_pipe and self._later() is None
            if self.reader.find_columns(hints, growing=growing, before=self._before):
                return True
            if not self.reader.at_end:
                return False
            if not self._move_on(None):
                if live and not self.is_pipe:
                    time.sleep(POLL_SECONDS)
                return False

    def steps(self, request: Request, *, live: bool) -> Iterator[Step | None]:
        """The rest of the input. None stands for a moment in which nothing came."""
        while True:
            if not self.find_columns(requested_names(request), live=live):
                if self.has_ended(live=live):
                    return
                yield None
            elif cells := self.reader.read(request):
                yield Step(cells, self._position(cells))
            elif not self.reader.at_end:
                yield None
            elif self.is_pipe or self._is_superseded():
                yield from self._finish(request)
                # After a copy has been read to its end, the emptied log may stay so for a while.
                if not self._move_on(self.reader.place) and (self.is_pipe or not live):
                    return
            elif live:
                time.sleep(POLL_SECONDS)
                yield None
            else:
                position = self._position()
                if cells := self.reader.read(request, final=True):
                    yield Step(cells, position, provisional=True)
                return

    def has_ended(self, *, live: bool) -> bool:
        return self.reader.at_end and (self.is_pipe or not live)

    def progress(self) -> float | None:
        share = self.reader.progress()
        return None if share is None else self._files.progress(share)

    def close(self) -> None:
        self.reader.close()

    def _position(self, cells: Cells | None = None) -> Position:
        """Every generation of a log has the same header, so only a row can mark a place in one."""
        self._has_rows |= not self._options.follow or bool(
            cells and (len(cells.records) or cells.faults)
        )
        here = {"file": self._files.name, "done": self._files.sizes, "place": self.reader.place}
        if self._has_rows:
            self._reached = here
        elif self._reached is None:
            self._reached = here | {"since": time.time_ns()}
        return self._reached

    def _finish(self, request: Request) -> Iterator[Step]:
        """What was written to a file before its writer moved on, or lies in a copy of it."""
        if self._is_truncated():
            self._resume_among(rotated_copies(self._files.path)[::-1], self.reader.place)
        while cells := self.reader.read(request):
            yield Step(cells, self._position(cells))
        if cells := self.reader.read(request, final=True):
            yield Step(cells, self._position(cells))

    def _is_truncated(self) -> bool:
        stream = self.reader.stream
        if stream and stream.is_truncated and not self._options.follow:
            raise UserError(f"{self.reader.name} was rewritten while it was being read.")
        return bool(stream and stream.is_truncated)

    def _is_superseded(self) -> bool:
        return self._is_truncated() or self._is_rotated() or self._later() is not None

    def _is_rotated(self) -> bool:
        """Whether the followed name leads to a new file. Until that has text, the old may grow."""
        stream, path = self.reader.stream, self._files.path
        try:
            return bool(
                self._options.follow and stream and not stream.is_at(path) and path.stat().st_size
            )
        except FileNotFoundError:
            return False

    def _later(self) -> str | None:
        """The next file of a glob."""
        return self._files.next_name(look_again=self._options.follow)

    def _move_on(self, place: Place | None) -> bool:
        """Open what follows the file that ended at `place`. False if nothing does."""
        if self._is_truncated() or self._is_rotated():
            path, self._has_rows = self._next_generation(place), False
        elif self._later() is not None:
            path = self._files.move_on()
        else:
            return False
        self._before = self.reader.layout or self._before
        self.reader.close()
        self.reader = self._open(path)
        return True

    def _next_generation(self, place: Place | None) -> Path:
        """The log may have been rotated several times since the file that has just been read."""
        path = self._files.path
        copies = rotated_copies(path)
        for index in reversed(range(len(copies))):
            if place and self._resume_among([copies[index]], place):
                return [*copies, path][index + 1]
        return path

    def _resume_among(self, paths: list[Path], place: Place) -> bool:
        """Go on in the first file that starts with the very bytes read so far."""
        for path in paths:
            reader = self._open(path)
            if reader.resume(place):
                self.reader.close()
                self.reader = reader
                return True
            reader.close()
        return False

    def _open(self, path: Path) -> Reader:
        options, size = self._options, self._block_bytes
        try:
            if options.path == "-":
                return TextReader(PipeStream(None), "stdin", options, size)
            if self.is_pipe:
                return TextReader(PipeStream(path), str(path), options, size)
            return open_file(path, options, size)
        except OSError as error:
            raise UserError(f"The input {path} cannot be read: {error.strerror}.") from None
