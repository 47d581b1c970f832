"""Estimates as the values of messages: JSON, or Avro with its schema in a registry."""

from pathlib import Path
from typing import Any, Literal

import msgspec
import polars as pl

from streamest.errors import UserError
from streamest.pipeline.rows import Records
from streamest.pipeline.sinks.encoding import encode_messages
from streamest.settings import read_settings
from streamest_connectors.base import Input
from streamest_connectors.batch import Request
from streamest_connectors.codecs.frames import frame
from streamest_connectors.registry import load

_AVRO_WRITER = "streamest_connectors.codecs.avro:AvroWriter:avro"
_REGISTRY = "streamest_connectors.codecs.schema_registry:SchemaRegistry:avro"
_REGISTRY_OPTIONS = "streamest_connectors.codecs.schema_registry:RegistryOptions:avro"


class TopicOutputOptions(msgspec.Struct, frozen=True):
    path: str
    format: Literal["csv", "jsonl", "parquet", "avro"] | None = None
    registry: Any = None  # an address or a table, and `RegistryOptions` once it is checked


def with_registry(
    options: TopicOutputOptions, input: Input | None, folder: Path
) -> TopicOutputOptions:
    """Avro needs a registry, which is the input's unless the output has its own."""
    given = options.registry
    if options.format != "avro":
        if given:
            raise UserError('output.registry needs output.format = "avro".')
        return options
    load(_AVRO_WRITER)
    if given:
        kind = load(_REGISTRY_OPTIONS)
        if not isinstance(given, str | dict):
            raise UserError("output.registry: expected an address or a table.")
        given = given if isinstance(given, str) else read_settings(kind, given, "output.registry.")
        registry = kind.read(given, folder, "output.registry")
    elif not (registry := getattr(input and input.codec, "registry", None)):
        raise UserError('output.format = "avro" needs output.registry, for its schema.')
    return msgspec.structs.replace(options, registry=registry)


class MessageEncoder:
    def __init__(self, options: TopicOutputOptions, request: Request) -> None:
        self._registry = load(_REGISTRY)(options.registry) if options.registry else None
        self._time_columns = request.time_columns
        self._writers: dict[str, tuple[Any, bytes]] = {}  # with their frames, by a table's types

    def encode(self, rows: Records, topic: str) -> list[bytes]:
        if not rows.table.height:
            return []
        if self._registry is None:
            return encode_messages(rows.table, rows.integer_times)
        table = self._with_timestamps(rows)
        if (types := str(table.schema)) not in self._writers:
            writer = load(_AVRO_WRITER)(table, "Estimate")
            schema_id = self._registry.register(f"{topic}-value", writer.schema)
            self._writers[types] = writer, frame(schema_id)
        writer, header = self._writers[types]
        messages: list[bytes] = writer.encode(table, header)
        return messages

    def _with_timestamps(self, rows: Records) -> pl.DataFrame:
        """Avro has a type for timestamps, so they are not copied as text or as counts."""
        if len(self._time_columns) != 1 or rows.times is None or rows.times.dtype != pl.Datetime:
            return rows.table
        return rows.table.with_columns(
            rows.times.dt.replace_time_zone("UTC").alias(self._time_columns[0])
        )
