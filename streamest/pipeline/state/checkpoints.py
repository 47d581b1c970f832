"""The folder beside an output file: a log of states, and a manifest that says what counts."""

import contextlib
import errno
import os
import struct
import sys
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO

import msgspec

from streamest.errors import UserError
from streamest.pipeline.state.progress import Checkpoint, Progress
from streamest.pipeline.state.snapshots import (
    DamagedState,
    decode_snapshot,
    encode_snapshot,
    seal,
    unseal,
)
from streamest_connectors.batch import Position

_RECORD = struct.Struct("<IQ")  # partition, and the length of the snapshot that follows
_TAIL_BYTES = 4096
_CANNOT_SYNC = (errno.EACCES, errno.EBADF, errno.EINVAL, errno.ENOSYS, errno.ENOTSUP, errno.EPERM)


class Extent(msgspec.Struct, frozen=True):
    """The part of a file that is committed."""

    length: int = 0
    checksum: int = 0


class Manifest(msgspec.Struct):
    identity: dict[str, str]
    columns: list[str]  # those of the input that the job reads
    positions: dict[int, Position] = {}
    generation: int = 0  # names the log of states
    states: Extent = Extent()  # the checksum covers each record's partition, length and envelope
    output: Extent = Extent()  # here it covers the last 4 KiB
    rejects: Extent = Extent()
    parquet_rows: int = 0  # how many committed rows the Parquet file holds; the rest are staged
    parquet_mark: str = ""  # that file's, if it was begun under another identity
    events_name: str = ""
    events: Extent = Extent()
    retiring: bool = False  # the file at the output's path has earlier columns, and is to be moved


class AppendFile:
    """A file that only grows, and can be cut back to its last commit. It is made on demand."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.length = 0
        self._file: IO[bytes] | None = None
        self._unsynced = False

    def holds(self, extent: Extent) -> bool:
        return extent == self._extent(extent.length)

    def cut_to(self, length: int) -> None:
        self.close()
        self.length = length
        if not length:
            self.path.unlink(missing_ok=True)
        elif self.path.stat().st_size > length:
            os.truncate(self.path, length)

    def append(self, data: bytes | bytearray | memoryview) -> None:
        if data:
            with self.appending() as file:
                file.write(data)

    @contextlib.contextmanager
    def appending(self) -> Iterator[IO[bytes]]:
        """The file itself, for a library that writes to it faster than to memory."""
        with named_in_errors(self.path):
            self._file = self._file or self.path.open("ab")
            yield self._file
            self._file.flush()
            self.length = os.fstat(self._file.fileno()).st_size
        self._unsynced = True

    def sync(self) -> None:
        if self._file and self._unsynced:
            with named_in_errors(self.path):
                sync_file(self._file.fileno())
            self._unsynced = False

    def extent(self) -> Extent:
        return self._extent(self.length)

    def _extent(self, length: int) -> Extent:
        if length <= 0 or not self.path.is_file() or self.path.stat().st_size < length:
            return Extent()
        with self.path.open("rb") as file:
            file.seek(max(0, length - _TAIL_BYTES))
            return Extent(length, zlib.crc32(file.read(min(length, _TAIL_BYTES))))

    def close(self) -> None:
        if self._file:
            with contextlib.suppress(OSError):  # on a full disk, closing tries the write again
                self._file.close()
        self._file = None


@contextlib.contextmanager
def named_in_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), str(path)) from error


def sync_file(descriptor: int) -> None:
    """On macOS, fsync leaves the data in the drive's cache, and not every disk can do better."""
    if sys.platform == "darwin":
        import fcntl

        with contextlib.suppress(OSError):
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
            return
    os.fsync(descriptor)


def sync_folder(folder: Path) -> None:
    """Make the folder's names durable. Windows and some network shares have no such call."""
    try:
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            sync_file(descriptor)
        finally:
            os.close(descriptor)
    except OSError as error:
        if error.errno not in _CANNOT_SYNC:
            raise


class CheckpointFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._manifest_path = self.path / "manifest"
        self._draft = AppendFile(self.path / "manifest.new")
        self._log: AppendFile | None = None

    def read_manifest(self) -> Manifest | None:
        if not self._manifest_path.is_file():
            return None
        with self._explained():
            return unseal(self._manifest_path.read_bytes(), Manifest)

    def read_states(self, manifest: Manifest) -> Iterator[Progress]:
        """Every committed snapshot, oldest first. Damage may show only after the last."""
        path, left, checksum = self._log_path(manifest), manifest.states.length, 0
        if left <= 0:
            return
        with self._explained():
            if not path.is_file() or path.stat().st_size < left:
                raise DamagedState(f"it is damaged: {path.name} is missing or cut short")
            with path.open("rb") as file:
                while left:
                    lead = file.read(_RECORD.size).ljust(_RECORD.size, b"\xff")
                    partition, length = _RECORD.unpack(lead)
                    left -= _RECORD.size + length
                    if left < 0 or partition not in manifest.positions:
                        raise DamagedState(f"it is damaged: {path.name} has a bad record")
                    sealed = file.read(length)
                    checksum = _chain(checksum, lead, sealed)
                    yield Progress(
                        partition, manifest.positions[partition], decode_snapshot(sealed)
                    )
            if checksum != manifest.states.checksum:
                raise DamagedState("it is damaged: a checksum does not match")

    def append_states(self, manifest: Manifest, checkpoint: Checkpoint) -> None:
        """Add to the log, or begin a new one, and note it in `manifest`."""
        if checkpoint.complete:
            self.close()
            manifest.generation, manifest.states = manifest.generation + 1, Extent()
        if self._log is None:
            self._log = AppendFile(self._log_path(manifest))
            self._log.cut_to(manifest.states.length)
        for part in checkpoint.parts:
            sealed = encode_snapshot(part.snapshot)
            lead = _RECORD.pack(part.partition, len(sealed))
            self._log.append(lead)
            self._log.append(sealed)
            manifest.states = Extent(
                self._log.length, _chain(manifest.states.checksum, lead, sealed)
            )

    def sync_states(self) -> None:
        if self._log:
            self._log.sync()

    def draft(self, manifest: Manifest) -> None:
        self._draft.cut_to(0)
        self._draft.append(seal(manifest))
        self._draft.sync()
        self._draft.close()
        sync_folder(self.path)

    def publish(self, manifest: Manifest) -> None:
        self._draft.path.replace(self._manifest_path)
        sync_folder(self.path)
        for log in self.path.glob("states-*"):
            if log != self._log_path(manifest):
                log.unlink()

    def close(self) -> None:
        if self._log:
            self._log.close()
        self._log = None

    def _log_path(self, manifest: Manifest) -> Path:
        return self.path / f"states-{manifest.generation}"

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except DamagedState as error:
            raise UserError(
                f"The checkpoint {self.path} cannot be used, because {error}. "
                "Restore it from a backup, or use --restart to start afresh."
            ) from error


def _chain(checksum: int, lead: bytes, sealed: bytes | bytearray) -> int:
    # An envelope holds its content's checksum, so the content need not be summed again.
    return zlib.crc32(lead + sealed[:15], checksum)
