"""The bytes of a file or a compressed file."""

import bz2
import gzip
import lzma
import os
import re
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any, Protocol

import pyarrow as pa

from streamest_connectors.errors import UserError

_UNPACKERS: dict[bytes, Callable[[IO[bytes]], Any]] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh[1-9]1AY&SY": bz2.open,
    rb"\xfd7zXZ": lzma.open,
    rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18": lambda file: pa.input_stream(file, "zstd"),
}
_REMEMBERED_BYTES = 1024


class Stream(Protocol):
    is_live: bool = False  # whether a read may give less than is to come
    is_truncated: bool = False  # whether bytes that were read have since been overwritten
    progress: float | None = None  # the share that has been read
    notice: str | None = None  # what the user should know of how it is read

    def read(self, size: int) -> bytes | None:
        """About `size` bytes. None while a pipe is silent, and b"" at the end as it is now."""

    def is_at(self, path: Path) -> bool:
        """Whether `path` still leads to the file being read."""
        return True

    def close(self) -> None: ...


class FileStream(Stream):
    """A file, unpacked if it is compressed, whatever its name."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._file = path.open("rb", buffering=0)
        start = self._file.read(10)
        self._file.seek(0)
        unpackers = (unpack for magic, unpack in _UNPACKERS.items() if re.match(magic, start))
        self._unpacked = next((unpack(self._file) for unpack in unpackers), None)
        self._latest = b""
        self.progress = 0.0

    def read(self, size: int) -> bytes:
        try:
            chunk = self._unpacked.read(size) if self._unpacked else self._read_plain(size)
        except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
            raise UserError(f"{self._path} is damaged or cut short: {error}") from None
        self.progress = min(1.0, self._file.tell() / max(1, os.fstat(self._file.fileno()).st_size))
        return chunk

    def _read_plain(self, size: int) -> bytes:
        chunk = self._file.read(size)
        # A file that was emptied may already have grown past our place in it.
        end = self._file.tell()
        self._file.seek(max(0, end - len(chunk) - len(self._latest)))
        self.is_truncated |= self._file.read(len(self._latest)) != self._latest
        self._file.seek(end)
        if self.is_truncated:
            return b""
        self._latest = (self._latest + chunk[-_REMEMBERED_BYTES:])[-_REMEMBERED_BYTES:]
        return chunk

    def is_at(self, path: Path) -> bool:
        return os.path.samestat(os.fstat(self._file.fileno()), path.stat())

    def close(self) -> None:
        self._file.close()
