"""Avro, Protobuf or JSON, by the schema that each message's frame names in a registry."""

import functools
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import msgspec

from streamest_connectors.base import Codec, Decoded
from streamest_connectors.codecs.binary import (
    AVRO_READER,
    PROTOBUF_READER,
    ReadValues,
    UnusableSchema,
    as_objects,
    read_one,
)
from streamest_connectors.codecs.frames import FRAME_BYTES, framed_id
from streamest_connectors.codecs.json import JsonCodec
from streamest_connectors.codecs.schema_registry import RegistryOptions, Schema, SchemaRegistry
from streamest_connectors.errors import UserError
from streamest_connectors.registry import load

_RAW_KEY_BYTES = (8, 16)  # a long or a UUID has no frame, but may start with a zero too
_MOST_CACHED_KEYS = 1 << 16


class RegistryCodec(Codec, frozen=True, dict=True, kw_only=True):
    """A message without a frame is read as JSON, so a topic may change its format midway."""

    registry: str | RegistryOptions
    schema: str | None = None  # only to be refused by name

    def checked(self, folder: Path) -> Self:
        if self.schema:
            raise UserError(
                "input.registry is for messages with a registry's frame, and input.schema for "
                "those without. Give only one."
            )
        options = RegistryOptions.read(self.registry, folder, "input.registry")
        return msgspec.structs.replace(self, registry=options)

    @functools.cached_property
    def _readers(self) -> "_Readers":
        assert isinstance(self.registry, RegistryOptions)
        return _Readers(SchemaRegistry(self.registry))

    def decode(self, payloads: Sequence[bytes | None], keep_nan: bool = False) -> Decoded:
        by_frame: dict[bytes, list[int]] = defaultdict(list)
        for index, payload in enumerate(payloads):
            is_framed = payload and not payload[0] and len(payload) >= FRAME_BYTES
            by_frame[payload[:FRAME_BYTES] if payload and is_framed else b""].append(index)
        objects: list[dict[str, Any]] = [{}] * len(payloads)
        faults: dict[int, str] = {}
        for frame, indices in by_frame.items():
            bodies = [(payloads[index] or b"")[len(frame) :] for index in indices]
            decoded = self._decode_alike(framed_id(frame), bodies, keep_nan)
            for index, found in zip(indices, decoded.objects, strict=True):
                objects[index] = found
            faults |= {indices[place]: fault for place, fault in decoded.faults.items()}
        return Decoded(objects, faults)

    def _decode_alike(self, schema_id: int | None, bodies: list[bytes], keep_nan: bool) -> Decoded:
        try:
            read = _read_json if schema_id is None else self._readers.of(schema_id)
        except UnusableSchema as error:
            return Decoded([{} for _ in bodies], dict.fromkeys(range(len(bodies)), str(error)))
        if read is _read_json:
            return JsonCodec(self.rows).decode(bodies, keep_nan)
        return as_objects(*read(bodies))

    def decode_key(self, key: bytes) -> Any:
        return self._readers.read_key(key)


class _Readers:
    """A schema never changes under its id, so each is fetched once."""

    def __init__(self, registry: SchemaRegistry) -> None:
        self._registry = registry
        self._known: dict[int, ReadValues | str] = {}
        self.read_key = functools.lru_cache(_MOST_CACHED_KEYS)(self._read_key)

    def of(self, schema_id: int) -> ReadValues:
        if schema_id not in self._known:
            schema = self._registry.schema(schema_id) if 0 < schema_id < 2**31 else None
            if schema is None:  # not remembered, since it may yet be registered
                raise UnusableSchema(f"the registry has no schema with the id {schema_id}")
            try:
                self._known[schema_id] = self._reader(schema)
            except UnusableSchema as error:
                self._known[schema_id] = f"its schema {schema_id} cannot be used, because {error}"
        if isinstance(read := self._known[schema_id], str):
            raise UnusableSchema(read)
        return read

    def _reader(self, schema: Schema) -> ReadValues:
        kind = schema.schema_type or "AVRO"
        reader: ReadValues = _read_json
        if kind == "AVRO":
            references = self._registry.references(schema).values()
            reader = load(AVRO_READER)(schema.schema.encode(), [it.encode() for it in references])
        elif kind == "PROTOBUF":
            reader = load(PROTOBUF_READER).from_registry(
                schema.schema, self._registry.references(schema)
            )
        elif kind != "JSON":
            raise UnusableSchema(f"its type {kind!r} is none of Avro, Protobuf and JSON")
        return reader

    def _read_key(self, key: bytes) -> Any:
        if not (schema_id := framed_id(key)):
            return key
        try:
            return read_one(self.of(schema_id), key[FRAME_BYTES:])
        except UserError:
            raise
        except ValueError:
            if len(key) in _RAW_KEY_BYTES:
                return key
            raise


def _read_json(payloads: Sequence[bytes]) -> tuple[list[Any], dict[int, str]]:
    """Any JSON value, as a key may be."""
    objects, faults = JsonCodec().decode([b'{"value":%s}' % payload for payload in payloads])
    return [found.get("value") for found in objects], faults
