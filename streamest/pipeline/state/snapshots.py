"""A bank's state as bytes, and the sealed envelope that every stored record comes in."""

import struct
import zlib
from typing import TypeVar

import msgspec
import numpy as np
import polars as pl

from streamest.estimators.core.bank import Snapshot
from streamest.estimators.core.states import StoredStates
from streamest.kernels.clock import HELD
from streamest.models.state import DamagedState as DamagedState
from streamest.models.state import Layout

FORMAT_VERSION = 2

Content = TypeVar("Content")

_MAGIC = b"streamest"
_ENVELOPE = struct.Struct("<9sHI")  # magic, version, CRC-32 of the content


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
    if not 1 <= version <= FORMAT_VERSION:
        raise DamagedState(
            f"it has format {version}, and this program reads up to {FORMAT_VERSION}"
        )
    content = memoryview(sealed)[_ENVELOPE.size :]
    if zlib.crc32(content) != checksum:
        raise DamagedState("it is damaged: a checksum does not match")
    try:
        return msgspec.msgpack.decode(content, type=kind)
    except (ValueError, RecursionError) as error:
        raise DamagedState(f"it is damaged: {error}") from error


class _Stored(msgspec.Struct):
    header: dict[str, float] | bytes  # format 1's bytes only timed the next sweep
    keys: list[str]
    removed: list[str]
    width: int
    states: memoryview  # little-endian float64, key after key
    layout: Layout | None = None
    doubts: memoryview | None = None


def as_bytes(values: np.ndarray) -> memoryview:
    return np.ascontiguousarray(values, "<f8").reshape(-1).view(np.uint8).data


def build_snapshot(
    header: dict[str, float] | bytes,
    keys: list[str],
    removed: list[str],
    width: int,
    layout: Layout | None,
    states: bytes | memoryview,
    doubts: bytes | memoryview,
) -> Snapshot:
    whole = 0 <= width < 2**32 and len(states) == 8 * width * len(keys)
    if not whole or len(doubts) % (8 * (HELD + width)):
        raise DamagedState("it is damaged: its states do not match its keys")
    stored = StoredStates(
        layout,
        np.frombuffer(states, "<f8").reshape(len(keys), width),
        np.frombuffer(doubts, "<f8").reshape(-1, HELD + width),
    )
    named = header if isinstance(header, dict) else {}
    return Snapshot(
        named, pl.Series(keys, dtype=pl.String), stored, pl.Series(removed, dtype=pl.String)
    )


def encode_snapshot(snapshot: Snapshot) -> bytearray:
    keys, removed, stored = snapshot.keys.to_list(), snapshot.removed.to_list(), snapshot.stored
    width, states, doubts = stored.states.shape[1], as_bytes(stored.states), as_bytes(stored.doubts)
    return seal(_Stored(snapshot.header, keys, removed, width, states, stored.layout, doubts))


def decode_snapshot(sealed: bytes | bytearray) -> Snapshot:
    it = unseal(sealed, _Stored)
    return build_snapshot(
        it.header, it.keys, it.removed, it.width, it.layout, it.states, it.doubts or b""
    )
