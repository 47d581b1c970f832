"""The bytes of a file, a compressed file or a pipe."""

import os
import select
import sys
from pathlib import Path
from typing import Protocol

import pyarrow as pa

from streamest_connectors.errors import UserError

POLL_SECONDS = 0.05

_COMPRESSIONS = {b"\x1f\x8b": "gzip", b"\x28\xb5\x2f\xfd": "zstd", b"BZh": "bz2"}
_REMEMBERED_BYTES = 1024


class Stream(Protocol):
    is_live: bool  # whether a read may give less than is to come

    def read(self, size: int) -> bytes | None:
        """About `size` bytes. None while a pipe is silent, and b"" at the end as it is now."""

    def progress(self) -> float | None: ...

    def close(self) -> None: ...


class PipeStream:
    """Standard input, a named pipe or a serial port. A read returns as soon as there are bytes."""

    is_live = True

    def __init__(self, path: Path | None) -> None:
        self._file = None if path is None else path.open("rb", buffering=0)
        self._descriptor = (self._file or sys.stdin).fileno()
        self._ended = False

    def read(self, size: int) -> bytes | None:
        received = bytearray()
        while not self._ended and len(received) < size:
            if not select.select([self._descriptor], [], [], 0 if received else POLL_SECONDS)[0]:
                break
            chunk = os.read(self._descriptor, 2**16)
            self._ended = not chunk
            received += chunk
        return bytes(received) if received or self._ended else None

    def progress(self) -> float | None:
        return None

    def close(self) -> None:
        if self._file:
            self._file.close()


class FileStream:
    """A file, unpacked if it is compressed, whatever its name."""

    is_live = False

    def __init__(self, path: Path) -> None:
        self._path = path
        self._file = path.open("rb", buffering=0)
        start = os.pread(self._file.fileno(), 4, 0)
        kinds = (kind for magic, kind in _COMPRESSIONS.items() if start.startswith(magic))
        self._compression = next(kinds, None)
        self._unpacked = self._compression and pa.CompressedInputStream(
            self._file, self._compression
        )
        self._latest = b""
        self.truncated = False

    def read(self, size: int) -> bytes:
        if self._unpacked:
            try:
                return bytes(self._unpacked.read(size))
            except OSError as error:
                raise UserError(
                    f"{self._path} is damaged or cut short, and cannot be unpacked: {error}"
                ) from None
        start = self._file.tell() - len(self._latest)
        chunk = self._file.read(size)
        # A file that was emptied may already have grown past our place in it.
        self.truncated |= os.pread(self._file.fileno(), len(self._latest), start) != self._latest
        if self.truncated:
            return b""
        self._latest = (self._latest + chunk[-_REMEMBERED_BYTES:])[-_REMEMBERED_BYTES:]
        return chunk

    def is_at(self, path: Path) -> bool:
        """Whether `path` still leads to the file being read."""
        return os.path.samestat(os.fstat(self._file.fileno()), path.stat())

    def progress(self) -> float:
        if self._file.closed:
            return 1.0
        return min(1.0, self._file.tell() / max(1, os.fstat(self._file.fileno()).st_size))

    def close(self) -> None:
        self._file.close()
