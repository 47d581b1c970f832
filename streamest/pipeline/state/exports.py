"""All of a job's states in one file, from which another job or a `Bank` can start."""

import struct
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, Any, NamedTuple

import msgspec

from streamest.errors import UserError
from streamest.estimators.core.bank import Snapshot
from streamest.pipeline.state.checkpoints import named_in_errors, sync_file, sync_folder
from streamest.pipeline.state.snapshots import (
    DamagedState,
    decode_snapshot,
    encode_snapshot,
    seal,
    unseal,
)

_MAGIC = b"streamest states\n"
_LENGTH = struct.Struct("<Q")


class _Head(msgspec.Struct):
    identity: dict[str, str]
    columns: list[str]
    settled: dict[str, Any] | None = None


class Export(NamedTuple):
    identity: dict[str, str]  # of the job that made the states
    columns: list[str]  # those of the input that it read
    snapshots: Iterable[Snapshot]
    settled: dict[str, Any] | None = None  # how a `Bank` found its messages to be written


def write_export(path: Path, export: Export) -> None:
    """An earlier export is replaced in one step. No other file is."""
    if path.exists() and not (path.is_file() and _is_export(path)):
        raise UserError(f"{path} exists and holds no exported states. Choose another name.")
    path = path.resolve()
    with named_in_errors(path), tempfile.TemporaryDirectory(dir=path.parent) as folder:
        with (draft := Path(folder, path.name)).open("wb") as file:
            file.write(_MAGIC)
            _write_record(file, seal(_Head(export.identity, export.columns, export.settled)))
            for snapshot in export.snapshots:
                _write_record(file, encode_snapshot(snapshot))
            _write_record(file, b"")  # so that a file that was cut short shows it
            file.flush()
            sync_file(file.fileno())
        draft.replace(path)
    sync_folder(path.parent)


def read_export(path: Path) -> Export:
    if not path.is_file() or not _is_export(path):
        raise UserError(f"{path} is not a file from `streamest state --export` or `Bank.save`.")
    try:
        with path.open("rb") as file:
            file.seek(len(_MAGIC))
            records = _read_records(file, path.stat().st_size)
            head = unseal(next(records, b""), _Head)
            snapshots = list(map(decode_snapshot, records))
            return Export(head.identity, head.columns, snapshots, head.settled)
    except DamagedState as error:
        raise UserError(f"The states in {path} cannot be used, because {error}.") from error


def _is_export(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(_MAGIC)) == _MAGIC


def _write_record(file: IO[bytes], sealed: bytes | bytearray) -> None:
    file.write(_LENGTH.pack(len(sealed)))
    file.write(sealed)


def _read_records(file: IO[bytes], size: int) -> Iterator[bytes]:
    while length := _LENGTH.unpack(file.read(_LENGTH.size).ljust(_LENGTH.size, b"\xff"))[0]:
        if length > size - file.tell():
            raise DamagedState("it is cut short")
        yield file.read(length)
