"""Avro or Protobuf without a frame, by a schema in a file."""

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import msgspec

from streamest_connectors.base import Codec, Decoded, local_path
from streamest_connectors.codecs.binary import (
    AVRO_READER,
    EMPTY,
    PROTOBUF_READER,
    ReadValues,
    UnusableSchema,
    as_objects,
    read_one,
)
from streamest_connectors.codecs.frames import advice_on
from streamest_connectors.errors import UserError
from streamest_connectors.registry import load

_AVRO_SUFFIXES = (".avsc", ".json")


class SchemaCodec(Codec, frozen=True, dict=True, kw_only=True):
    schema: str
    message: str | None = None
    key_schema: str | None = None
    key_message: str | None = None

    def checked(self, folder: Path) -> Self:
        if self.key_message and not self.key_schema:
            raise UserError("input.key_message needs input.key_schema.")
        codec = msgspec.structs.replace(
            self,
            schema=local_path(self.schema, folder),
            key_schema=self.key_schema and local_path(self.key_schema, folder),
        )
        _ = codec._read_values, codec._read_keys  # each refuses a bad file
        return codec

    @functools.cached_property
    def _read_values(self) -> ReadValues:
        return _reader(Path(self.schema), self.message, "input.")

    @functools.cached_property
    def _read_keys(self) -> ReadValues | None:
        if not self.key_schema:
            return None
        return _reader(Path(self.key_schema), self.key_message, "input.key_")

    def decode(self, payloads: Sequence[bytes | None], keep_nan: bool = False) -> Decoded:
        # In Protobuf no bytes are a message too, in which every field is zero.
        values, faults = self._read_values([payload or b"" for payload in payloads])
        for index in faults:
            payload = payloads[index]
            faults[index] = faults[index] + advice_on(payload, "schema") if payload else EMPTY
        if None in payloads:
            faults |= {index: EMPTY for index, it in enumerate(payloads) if it is None}
        return as_objects(values, faults)

    def decode_key(self, key: bytes) -> Any:
        return read_one(self._read_keys, key) if self._read_keys else key


def _reader(path: Path, message: str | None, prefix: str) -> ReadValues:
    try:
        if path.suffix.lower() not in _AVRO_SUFFIXES:
            path.stat()
            reader: ReadValues = load(PROTOBUF_READER).from_file(path, message, f"{prefix}message")
        elif message:
            raise UserError(f"{prefix}message is for Protobuf, and {path.name} is an Avro schema.")
        else:
            reader = load(AVRO_READER)(path.read_text(encoding="utf-8-sig").encode())
    except OSError as error:
        raise UserError(f"{prefix}schema: {path} cannot be read ({error.strerror}).") from None
    except (UnusableSchema, UnicodeError) as error:
        raise UserError(f"{prefix}schema: {path} cannot be used, because {error}.") from None
    return reader
