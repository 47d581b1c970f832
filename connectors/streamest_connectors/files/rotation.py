"""Walks through the files of an input, and on through their growth and rotation."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from streamest_connectors.batch import Position, Request
from streamest_connectors.errors import UserError
from streamest_connectors.files.options import InputOptions
from streamest_connectors.files.paths import expand, is_glob, natural, rotated_copies
from streamest_connectors.files.readers.excel import WorkbookStream
from streamest_connectors.files.readers.layout import Layout
from streamest_connectors.files.readers.parquet import ParquetFile
from streamest_connectors.files.readers.text import TextFile
from streamest_connectors.files.streams import POLL_SECONDS, FileStream, PipeStream
from streamest_connectors.parsing.conversion import Cells
from streamest_connectors.parsing.names import requested_names

Reader = TextFile | ParquetFile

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
        self._is_glob = is_glob(options.path)
        path = Path(options.path)
        if path.is_dir():
            raise UserError(f"The input {path} is a folder. Use a glob, such as {path / '*.csv'}.")
        self.is_pipe = options.path == "-" or (path.exists() and not path.is_file())
        self.files = expand(options.path) if self._is_glob else {"": path}
        if not self.is_pipe and not any(file.exists() for file in self.files.values()):
            fault = "matches no file" if self._is_glob else "does not exist"
            raise UserError(f"The input {options.path} {fault}.")
        self._name = next(iter(self.files))
        self._done: dict[str, int] = {}  # the sizes of the files of a glob that have been read
        self._before: Layout | None = None
        self._reached: Position | None = None
        self._has_rows = False  # whether this generation of a followed log has given any
        self.reader = self._open(self.files[self._name])

    def resume(self, position: Position) -> None:
        self._name, self._done = position["file"], dict(position["done"])
        self._check_done()
        path = self.files.get(self._name)
        earlier = rotated_copies(path)[::-1] if path and self._options.follow else []
        self._reached = {key: position[key] for key in _POSITION_KEYS if key in position}
        self._has_rows = "since" not in position
        if not self._has_rows:
            # No row has been read yet, so the first is in the oldest file written to since then.
            earlier = [it for it in earlier[::-1] if it.stat().st_mtime_ns >= position["since"]]
        paths = [] if path is None else [path, *earlier] if self._has_rows else [*earlier, path]
        if not self._resume_among(paths, position["place"]):
            raise UserError(
                f"The input {path or self._name} is not the one that was read before: it has been "
                "replaced, edited or removed. Put it back, or start afresh with --restart."
            )

    def find_layout(self, hints: Sequence[str], *, live: bool) -> bool:
        """Look at the start of the input, past any empty files. False if it is too early."""
        while isinstance(reader := self.reader, TextFile) and not reader.is_open:
            reader.open(
                hints,
                growing=live and not self.is_pipe and self._later() is None,
                before=self._before,
            )
            if reader.is_open:
                break
            if not reader.at_end:
                return False
            if not self._move_on(None):
                if live and not self.is_pipe:
                    time.sleep(POLL_SECONDS)
                return False
        return True

    def steps(self, request: Request, *, live: bool) -> Iterator[Step | None]:
        """The rest of the input. None stands for a moment in which nothing came."""
        while True:
            if not self.find_layout(requested_names(request), live=live):
                if self.has_ended(live=live):
                    return
                yield None
            elif cells := self.reader.read(request):
                yield Step(cells, self._position(cells))
            elif isinstance(self.reader, TextFile) and not self.reader.at_end:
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
                if isinstance(self.reader, TextFile) and (
                    cells := self.reader.read(request, final=True)
                ):
                    yield Step(cells, position, provisional=True)
                return

    def has_ended(self, *, live: bool) -> bool:
        at_end = isinstance(self.reader, ParquetFile) or self.reader.at_end
        return at_end and (self.is_pipe or not live)

    def progress(self) -> float | None:
        reader = self.reader
        share = (reader.stream if isinstance(reader, TextFile) else reader).progress()
        if share is None or self._name not in self.files:
            return None
        return (list(self.files).index(self._name) + share) / len(self.files)

    def close(self) -> None:
        _close(self.reader)

    def _position(self, cells: Cells | None = None) -> Position:
        """Every generation of a log has the same header, so only a row can mark a place in one."""
        self._has_rows |= not self._options.follow or bool(
            cells and (len(cells.records) or cells.faults)
        )
        here = {"file": self._name, "done": self._done, "place": self.reader.place}
        if self._has_rows:
            self._reached = here
        elif self._reached is None:
            self._reached = here | {"since": time.time_ns()}
        return self._reached

    def _finish(self, request: Request) -> Iterator[Step]:
        """What was written to a file before its writer moved on, or lies in a copy of it."""
        if self._is_truncated():
            self._resume_among(rotated_copies(self.files[self._name])[::-1], self.reader.place)
        while cells := self.reader.read(request):
            yield Step(cells, self._position(cells))
        if isinstance(self.reader, TextFile) and (cells := self.reader.read(request, final=True)):
            yield Step(cells, self._position(cells))

    def _stream(self) -> FileStream | None:
        stream = self.reader.stream if isinstance(self.reader, TextFile) else None
        return stream if isinstance(stream, FileStream) else None

    def _is_truncated(self) -> bool:
        stream = self._stream()
        if stream and stream.truncated and not self._options.follow:
            raise UserError(f"{self.reader.name} was rewritten while it was being read.")
        return bool(stream and stream.truncated)

    def _is_superseded(self) -> bool:
        return self._is_truncated() or self._is_rotated() or self._later() is not None

    def _is_rotated(self) -> bool:
        """Whether the followed name leads to a new file. Until that has text, the old may grow."""
        stream, path = self._stream(), self.files.get(self._name)
        try:
            return bool(
                self._options.follow
                and stream
                and path
                and not stream.is_at(path)
                and path.stat().st_size
            )
        except FileNotFoundError:
            return False

    def _later(self) -> str | None:
        """The next file of a glob."""
        if self._is_glob and self._options.follow:
            self.files = expand(self._options.path)
            self._check_done()
        later = (name for name in self.files if natural(name) > natural(self._name))
        return next(later, None)

    def _move_on(self, place: dict[str, Any] | None) -> bool:
        """Open what follows the file that ended at `place`. False if nothing does."""
        if self._is_truncated() or self._is_rotated():
            path, self._has_rows = self._next_generation(place), False
        elif (name := self._later()) is not None:
            finished = self.files.get(self._name)
            self._done = self._done | {self._name: finished.stat().st_size if finished else 0}
            self._name, path = name, self.files[name]
        else:
            return False
        if isinstance(self.reader, TextFile):
            self._before = self.reader.layout or self._before
        _close(self.reader)
        self.reader = self._open(path)
        return True

    def _next_generation(self, place: dict[str, Any] | None) -> Path:
        """The log may have been rotated several times since the file that has just been read."""
        path = self.files[self._name]
        copies = rotated_copies(path)
        for index in reversed(range(len(copies))):
            if place and self._resume_among([copies[index]], place):
                return [*copies, path][index + 1]
        return path

    def _resume_among(self, paths: list[Path], place: dict[str, Any]) -> bool:
        """Go on in the first file that starts with the very bytes read so far."""
        for path in paths:
            reader = self._open(path)
            if reader.resume(place):
                _close(self.reader)
                self.reader = reader
                return True
            _close(reader)
        return False

    def _check_done(self) -> None:
        for name, path in self.files.items():
            if natural(name) < natural(self._name) and self._done.get(name) != path.stat().st_size:
                raise UserError(
                    f"{path} is new or has changed, but comes before {self._name}, which has been "
                    "read. Only the last file of a glob may grow. Start afresh with --restart."
                )

    def _open(self, path: Path) -> Reader:
        options, size = self._options, self._block_bytes
        try:
            if self.is_pipe:
                stdin = options.path == "-"
                return TextFile(
                    PipeStream(None if stdin else path),
                    "stdin" if stdin else str(path),
                    options,
                    size,
                )
            with path.open("rb") as file:
                magic = file.read(4)
            if magic == b"PAR1":
                return ParquetFile(path, size)
            stream = WorkbookStream(path, options.sheet) if magic == b"PK\3\4" else FileStream(path)
            return TextFile(stream, str(path), options, size)
        except OSError as error:
            raise UserError(f"The input {path} cannot be read: {error.strerror}.") from None


def _close(reader: Reader) -> None:
    (reader.stream if isinstance(reader, TextFile) else reader).close()
