"""Cuts a stream into blocks of whole lines, and keeps the place that a later run resumes from."""

import codecs
import contextlib
import re
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import crc32c
import numpy as np
from numpy.typing import NDArray

from streamest_connectors.batch import Reject
from streamest_connectors.errors import NotText, UserError
from streamest_connectors.files.streams import Stream
from streamest_connectors.limits import MAX_LINE_BYTES

BLOCK_BYTES = 2**21
NOT_TEXT = "the line holds bytes that are not text (input.encoding names the encoding)"

_BLOCK_LINES = 2**17  # bounds the memory of a block whose short lines are all rejects
_STRAY_BYTE = re.compile("[\0\udc80-\udcff]")  # NUL, or what did not decode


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

    def first_lines(self, count: int) -> list[str]:
        return [self.line(index) for index in range(min(count, len(self)))]

    def reject(self, row: int, reason: str) -> Reject:
        where = {"file": self.file, "line": self.lines_before + row + 1}
        return Reject(where, reason, self.line(row))


class LineReader:
    """A line ends in LF, CRLF or CR. Lines stay in the buffer until `advance` passes them."""

    def __init__(self, stream: Stream, name: str, encoding: str | None) -> None:
        self._stream = stream
        self._name = name
        self._set_encoding(encoding)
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
        self._set_encoding(self._encoding or place["encoding"])
        while self._offset < place["offset"] and (self._buffer or self._fill(BLOCK_BYTES)):
            self._pass(min(len(self._buffer), place["offset"] - self._offset))
        self._lines, self._after_return = place["lines"], place["after_return"]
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
        chunk = self._stream.read(size)
        self.at_end = chunk == b""
        if not chunk:
            return False
        self._buffer += self._decode(chunk).encode() if self._is_wide else chunk
        return True

    def _set_encoding(self, encoding: str | None) -> None:
        """UTF-16 is recoded ahead of everything else, since even its line ends differ."""
        self._encoding = encoding
        self._is_wide = b"\0" in "\n".encode(encoding or "utf-8")
        errors = "replace" if self._is_wide else "surrogateescape"
        self._decoder = codecs.getincrementaldecoder(encoding or "utf-8")(errors)

    def _decode(self, data: bytes) -> str:
        try:
            return self._decoder.decode(data)
        except UnicodeError:
            raise NotText.of(self._name, self._encoding) from None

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
            text = data.decode() if self._is_wide else self._decode(data)
            data, garbled = _as_utf8(text.replace("\ufeff", ""))
        return Block(data, self._name, self._lines, garbled, raw)


def _as_utf8(text: str) -> tuple[bytes, list[int]]:
    """The text, and the indices of the lines with bytes that did not decode."""
    with contextlib.suppress(UnicodeError):
        if "\0" not in text:
            return text.encode(), []
    garbled = [index for index, line in enumerate(text.split("\n")) if _STRAY_BYTE.search(line)]
    shown = text.encode(errors="surrogateescape").decode(errors="backslashreplace")
    return shown.encode(), garbled
