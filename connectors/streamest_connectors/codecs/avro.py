"""Avro's binary encoding, one value in each message, on fastavro."""

import io
import re
from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from functools import partial
from typing import Any

import fastavro
import fastavro._read_py
import msgspec
import polars as pl

from streamest_connectors.codecs.binary import UnusableSchema
from streamest_connectors.limits import MAX_JSON_DEPTH

_EPOCH = datetime(1970, 1, 1)


def _from_nanoseconds(count: int, *_: object, zone: str) -> str:
    seconds, nanos = divmod(count, 10**9)
    return f"{(_EPOCH + timedelta(seconds=seconds)).isoformat()}.{nanos:09}{zone}"


def _from_decimal(data: bytes, schema: dict[str, Any], *_: object) -> int | float:
    digits, scale = str(int.from_bytes(data, signed=True)), schema.get("scale", 0)
    return float(f"{digits}e{-scale}") if scale else int(digits)


# Logical types that fastavro does not read, or not into a type of JSON's. They get names of this
# module's own, so that other users of fastavro in the process see no change.
_OWN_READERS: dict[tuple[str, str], Any] = {
    ("long", "timestamp-nanos"): partial(_from_nanoseconds, zone="Z"),
    ("long", "local-timestamp-nanos"): partial(_from_nanoseconds, zone=""),
    ("bytes", "decimal"): _from_decimal,
    ("fixed", "decimal"): _from_decimal,
}
fastavro.read.LOGICAL_READERS.update(
    {f"{kind}-streamest-{name}": read for (kind, name), read in _OWN_READERS.items()}
)


class AvroReader:
    """`references` are the schemas that `schema` names, each after those that it names."""

    def __init__(self, schema: bytes, references: Sequence[bytes] = ()) -> None:
        named: dict[str, Any] = {}
        try:
            for text in (*references, schema):
                tree = msgspec.json.decode(text)
                for node in _nodes(tree):
                    if (node.get("type"), node.get("logicalType")) in list(_OWN_READERS):
                        node["logicalType"] = f"streamest-{node['logicalType']}"
                self._schema = fastavro.parse_schema(tree, named)
            is_recursive = _is_recursive(self._schema, named, (), set())
        except Exception as error:  # fastavro has no one class for them
            raise UnusableSchema(f"it is not a valid Avro schema ({error!r:.200})") from None
        if named and not (isinstance(self._schema, dict) and "__named_schemas" in self._schema):
            # fastavro keeps the named types only with a record, so anything else is put in one.
            field = {"name": "value", "type": self._schema}
            self._schema = {"type": "record", "name": "", "fields": [field]}
            self._schema |= {"__fastavro_parsed": True, "__named_schemas": named}
        self._is_wrapped = isinstance(self._schema, dict) and self._schema.get("name") == ""
        # The compiled reader has no limit on depth, so a garbled message could overflow its stack.
        self._read: Any = (fastavro._read_py if is_recursive else fastavro).schemaless_reader
        self._is_recursive = is_recursive

    def __call__(self, payloads: Sequence[bytes]) -> tuple[list[Any], dict[int, str]]:
        read, schema, values, faults = self._read, self._schema, [], {}
        for index, payload in enumerate(payloads):
            stream = io.BytesIO(payload)
            try:
                value = read(stream, schema)
                if stream.tell() != len(payload):
                    raise ValueError("bytes are left over")
                if self._is_recursive and _is_deeper(value, MAX_JSON_DEPTH):
                    raise RecursionError
            except Exception as error:  # garbled bytes can raise nearly anything
                value, faults[index] = None, f"not valid Avro for its schema ({_cause(error)})"
            values.append(value)
        if self._is_wrapped:
            values = [value and value["value"] for value in values]
        return msgspec.to_builtins(values), faults


def _cause(error: Exception) -> str:
    if isinstance(error, RecursionError):
        return f"it is nested deeper than the limit of {MAX_JSON_DEPTH} levels"
    return "it ends too soon" if isinstance(error, EOFError) else f"{error!s:.100}"


def _nodes(tree: Any) -> Iterator[dict[str, Any]]:
    if isinstance(tree, dict):
        yield tree
    if isinstance(tree, dict | list):
        for inner in tree.values() if isinstance(tree, dict) else tree:
            yield from _nodes(inner)


def _is_recursive(kind: Any, named: dict[str, Any], path: tuple[str, ...], done: set[str]) -> bool:
    if isinstance(kind, str):
        return kind in named and _is_recursive(named[kind], named, path, done)
    if isinstance(kind, list):
        return any(_is_recursive(branch, named, path, done) for branch in kind)
    if "fields" not in kind:
        return _is_recursive(kind.get("items") or kind.get("values") or [], named, path, done)
    if kind["name"] in done:
        return kind["name"] in path
    done.add(kind["name"])
    inner = [field["type"] for field in kind["fields"]]
    return _is_recursive(inner, named, (*path, kind["name"]), done)


def _is_deeper(value: Any, levels: int) -> bool:
    if not isinstance(value, dict | list):
        return False
    inner = value.values() if isinstance(value, dict) else value
    return levels == 0 or any(_is_deeper(each, levels - 1) for each in inner)


class AvroWriter:
    """Encodes the rows of tables that have the columns of `like`."""

    def __init__(self, like: pl.DataFrame, record: str) -> None:
        self._names = _field_names(like.columns)
        fields = [
            {"name": name, "type": ["null", _avro_type(column.dtype)], "default": None}
            for name, column in zip(self._names, like.get_columns(), strict=True)
        ]
        schema = {"type": "record", "name": record, "namespace": "streamest", "fields": fields}
        self.schema = msgspec.json.encode(schema).decode()
        self._parsed = fastavro.parse_schema(schema)

    def encode(self, table: pl.DataFrame, frame: bytes) -> list[bytes]:
        columns = [_avro_values(column).to_list() for column in table.get_columns()]
        messages = []
        for row in zip(*columns, strict=True):
            stream = io.BytesIO()
            fastavro.schemaless_writer(
                stream, self._parsed, dict(zip(self._names, row, strict=True))
            )
            messages.append(frame + stream.getvalue())
        return messages


def _field_names(columns: Sequence[str]) -> list[str]:
    """Avro allows only ASCII letters, digits and underscores.

    >>> _field_names(["probe.depth", "probe_depth", "2m"])
    ['probe_depth_', 'probe_depth', '_2m']
    """
    names, taken = [], set(columns)
    for column in columns:
        name = re.sub(r"^(?=\d)|\W", "_", column, flags=re.ASCII)
        while name != column and name in taken:
            name += "_"
        taken.add(name)
        names.append(name)
    return names


def _avro_type(dtype: pl.DataType) -> Any:
    if isinstance(dtype, pl.Datetime):
        kind = "timestamp-micros" if dtype.time_zone else "local-timestamp-micros"
        return {"type": "long", "logicalType": kind}
    if dtype.is_numeric():
        return "long" if dtype.is_integer() else "double"
    return "boolean" if dtype == pl.Boolean else "bytes" if dtype == pl.Binary else "string"


def _avro_values(column: pl.Series) -> pl.Series:
    kind = _avro_type(column.dtype)
    if isinstance(kind, dict):
        return column.dt.epoch("us")
    if kind == "double":
        return column.cast(pl.Float64).fill_nan(None)
    if column.dtype.is_nested() or column.dtype == pl.Duration:
        texts = [
            None if it is None else msgspec.json.encode(it).decode() for it in column.to_list()
        ]
        return pl.Series(texts, dtype=pl.String)
    return column.cast(pl.String) if kind == "string" else column
