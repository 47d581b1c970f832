"""Cuts a stream into blocks of whole lines, and keeps the place that a later run resumes from."""

import codecs
import re
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import crc32c
import numpy as np
from numpy.typing import NDArray

from streamest_connectors.batch import Reject
from streamest_connectors.errors import UserError
from streamest_connectors.files.encodings import encoding_of, is_wide, to_utf8
from streamest_connectors.files.streams import Stream
from streamest_connectors.limits import MAX_LINE_BYTES

BLOCK_BYTES = 2**21

_BLOCK_LINES = 2**17  # bounds the memory of a block whose short lines are all rejects
_NOT_ASCII = re.compile(rb"[\x80-\xff]")


@dataclass(frozen=True)
class Block:
    """Whole lines in UTF-8, each ending in a line feed."""

    data: bytes
    file: str
    lines_before: int
    garbled: list[int]  # the lines with bytes that are not text
    raw: bytes  # as they are in the stream

    @cached_property
    def ends(self) -> NDArray[np.int64]:
        return np.flatnonzero(np.frombuffer(self.data, np.uint8) == ord("\n"))

    def __len__(self) -> int:
        return len(self.ends)

    def line(self, index: int) -> str:
        return self.data[self.ends[index - 1] + 1 if index else 0 : self.ends[index]].decode()

    def reject(self, row: int, reason: str) -> Reject:
        where = {"file": self.file, "line": self.lines_before + row + 1}
        return Reject(where, reason, self.line(row))


class LineReader:
    """A line ends in LF, CRLF or CR. Lines stay in the buffer until `advance` passes them."""

    def __init__(self, stream: Stream, name: str, encoding: str | None) -> None:
        self._stream = stream
        self._name = name
        self._encoding = encoding
        self._wide: codecs.IncrementalDecoder | None = None
        self._started = False
        self._buffer = b""
        self._offset = self._checksum = self._lines = 0
        self._after_return = False  # a line feed that comes next belongs to the line before
        self.at_end = False

    @property
    def place(self) -> dict[str, Any]:
        return {
            "offset": self._offset,
            "checksum": self._checksum,
            "lines": self._lines,
            "after_return": self._after_return,
            "encoding": self._encoding,
        }

    def resume(self, place: dict[str, Any]) -> bool:
        """Move to `place`. False if the bytes before it are not the ones that were read then."""
        while self._offset < place["offset"] and (self._buffer or self._fill(BLOCK_BYTES)):
            self._pass(min(len(self._buffer), place["offset"] - self._offset))
        self._lines, self._after_return = place["lines"], place["after_return"]
        self._encoding = self._encoding or place["encoding"]
        return (self._offset, self._checksum) == (place["offset"], place["checksum"])

    def peek(self, size: int, *, final: bool = False, wait: bool = True) -> Block:
        """The next lines, up to about `size` bytes. `final` adds a last line that has no end."""
        if len(self._buffer) < size and wait and not final:
            self._fill(size - len(self._buffer))
        while not (length := self._whole_lines(size)) and not final and self._fill(BLOCK_BYTES):
            pass
        if final:
            return self._block(self._buffer)
        block = self._block(self._buffer[:length])
        return block if len(block) <= _BLOCK_LINES else self.peek(length // 2, wait=False)

    def advance(self, block: Block, lines: int) -> None:
        """Pass the first `lines` lines of the block that was last peeked at."""
        length = len(block.raw)
        if lines < len(block):
            length -= sum(map(len, block.raw.splitlines(keepends=True)[lines - len(block) :]))
        if length:
            self._after_return = self._buffer[length - 1] == ord("\r")
        self._pass(length)
        self._lines += lines

    def holds_more_than(self, block: Block) -> bool:
        """Whether a larger peek, right now, might give more lines."""
        return self._whole_lines(len(self._buffer)) > len(block.raw) or self._fill(BLOCK_BYTES)

    def _whole_lines(self, size: int) -> int:
        """The length of the lines that end within `size` bytes, or else of the first line."""
        buffer = self._buffer
        start = int(self._after_return and buffer.startswith(b"\n"))
        feed = buffer.rfind(b"\n", start, size)
        end = max(feed, buffer.rfind(b"\r", max(feed, start), size))
        if end < 0 or size > MAX_LINE_BYTES:
            ends = [found for mark in b"\r\n" if (found := buffer.find(mark, start)) >= 0]
            if min(ends, default=len(buffer)) - start > MAX_LINE_BYTES:
                raise UserError(
                    f"{self._name}, line {self._lines + 1:,}, is longer than the limit of "
                    f"{MAX_LINE_BYTES >> 20} MiB. The input must have one row per line."
                )
            end = max(end, min(ends, default=-1))
        return end + 1

    def _fill(self, size: int) -> bool:
        chunk = self._stream.read(size if self._started else max(size, 4096))
        self.at_end = chunk == b""
        if not chunk:
            return False
        if not self._started:
            self._start(chunk)
        self._buffer += self._wide.decode(chunk).encode() if self._wide else chunk
        return True

    def _start(self, chunk: bytes) -> None:
        """UTF-16 is recoded ahead of everything else, since even its line ends differ."""
        self._started = True
        if self._encoding is None and is_wide(chunk):
            self._encoding = encoding_of(chunk[: min(4096, len(chunk) // 2 * 2)])
        if self._encoding and b"\0" in "\n".encode(self._encoding):
            self._wide = codecs.getincrementaldecoder(self._encoding)("replace")
            try:
                codecs.getincrementaldecoder(self._encoding)("replace").decode(chunk[:4])
            except UnicodeError:
                raise UserError(f"{self._name} is not in the encoding {self._encoding}.") from None

    def _pass(self, length: int) -> None:
        self._checksum = crc32c.crc32c(memoryview(self._buffer)[:length], self._checksum)
        self._offset += length
        self._buffer = self._buffer[length:]

    def _block(self, raw: bytes) -> Block:
        data = raw.removeprefix(b"\n") if self._after_return else raw
        if b"\r" in data:
            data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        if data and not data.endswith(b"\n"):
            data += b"\n"
        garbled: list[int] = []
        if not data.isascii() or b"\0" in data:
            data, garbled = to_utf8(data, self._encoding_for(data))
        return Block(data, self._name, self._lines, garbled, raw)

    def _encoding_for(self, data: bytes) -> str:
        """ASCII fits every candidate, so the first line with anything else settles the encoding."""
        if self._encoding is None and (found := _NOT_ASCII.search(data)):
            start, end = data.rfind(b"\n", 0, found.start()) + 1, data.find(b"\n", found.start())
            self._encoding = encoding_of(
                data[max(start, found.start() - 4096) : end].replace(b"\0", b"")
            )
        return "utf_8" if self._wide else self._encoding or "utf_8"
