"""A bank's state as bytes, and the sealed envelope that every stored record comes in."""

import struct
import zlib
from typing import TypeVar

import msgspec
import numpy as np
import polars as pl

from streamest.errors import UserError
from streamest.estimators.core.bank import Snapshot

FORMAT_VERSION = 1

Content = TypeVar("Content")

_MAGIC = b"streamest"
_ENVELOPE = struct.Struct("<9sHI")  # magic, version, CRC-32 of the content


class DamagedState(UserError):
    """Stored state that cannot be used."""


def seal(content: msgspec.Struct) -> bytearray:
    sealed = bytearray(_ENVELOPE.size)
    msgspec.msgpack.Encoder().encode_into(content, sealed, _ENVELOPE.size)
    checksum = zlib.crc32(memoryview(sealed)[_ENVELOPE.size :])
    _ENVELOPE.pack_into(sealed, 0, _MAGIC, FORMAT_VERSION, checksum)
    return sealed


def unseal(sealed: bytes | bytearray, kind: type[Content]) -> Content:
    if len(sealed) < _ENVELOPE.size or not sealed.startswith(_MAGIC):
        raise DamagedState("it is not in streamest's format")
    _, version, checksum = _ENVELOPE.unpack_from(sealed)
    if version != FORMAT_VERSION:
        raise DamagedState(f"it has format {version}, and this program reads {FORMAT_VERSION}")
    content = memoryview(sealed)[_ENVELOPE.size :]
    if zlib.crc32(content) != checksum:
        raise DamagedState("it is damaged: a checksum does not match")
    try:
        return msgspec.msgpack.decode(content, type=kind)
    except (ValueError, RecursionError) as error:
        raise DamagedState(f"it is damaged: {error}") from error


class _Stored(msgspec.Struct):
    header: bytes
    keys: list[str]
    removed: list[str]
    width: int
    states: memoryview  # little-endian float64, key after key


def state_bytes(snapshot: Snapshot) -> memoryview:
    return np.ascontiguousarray(snapshot.states, "<f8").reshape(-1).view(np.uint8).data


def build_snapshot(
    header: bytes, keys: list[str], width: int, states: bytes | memoryview, removed: list[str]
) -> Snapshot:
    if not 0 <= width < 2**32 or len(states) != 8 * width * len(keys):
        raise DamagedState("it is damaged: its states do not match its keys")
    return Snapshot(
        header=header,
        keys=pl.Series(keys, dtype=pl.String),
        states=np.frombuffer(states, "<f8").reshape(len(keys), width),
        removed=pl.Series(removed, dtype=pl.String),
    )


def encode_snapshot(snapshot: Snapshot) -> bytearray:
    keys, removed = snapshot.keys.to_list(), snapshot.removed.to_list()
    width = snapshot.states.shape[1]
    return seal(_Stored(snapshot.header, keys, removed, width, state_bytes(snapshot)))


def decode_snapshot(sealed: bytes | bytearray) -> Snapshot:
    stored = unseal(sealed, _Stored)
    return build_snapshot(stored.header, stored.keys, stored.width, stored.states, stored.removed)
