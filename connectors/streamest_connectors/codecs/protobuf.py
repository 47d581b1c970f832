"""Protobuf, one message in each, on Google's library."""

import base64
from collections.abc import Callable, Mapping, Sequence
from operator import attrgetter, methodcaller
from pathlib import Path
from typing import Any, Self

from google.protobuf import json_format, message_factory
from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.message import DecodeError

from streamest_connectors.codecs.descriptors import file_from_registry, message_in_file

Convert = Callable[[Any], Any]


class ProtobufReader:
    """Reads one type of message, or without one, the type that each message's frame gives."""

    def __init__(self, file: Any, message: Any = None) -> None:
        self._file, self._converters = file, dict[str, Convert]()
        self._fixed = message and self._parser(message)
        self._by_path: dict[bytes, tuple[Any, Convert]] = {}

    @classmethod
    def from_file(cls, path: Path, message: str | None, key: str) -> Self:
        found = message_in_file(path, message, key)
        return cls(found.file, found)

    @classmethod
    def from_registry(cls, schema: str, references: Mapping[str, str]) -> Self:
        return cls(file_from_registry(schema, references))

    def __call__(self, payloads: Sequence[bytes]) -> tuple[list[Any], dict[int, str]]:
        values, faults, fixed = [], {}, self._fixed
        for index, payload in enumerate(payloads):
            try:
                if fixed:
                    parse, convert = fixed
                else:
                    parse, convert, payload = self._after_path(payload)
                values.append(convert(parse(payload)))
            except (DecodeError, ValueError, TypeError, OverflowError, RecursionError) as error:
                values.append(None)
                faults[index] = f"not valid Protobuf for its schema ({error!s:.150})"
        return values, faults

    def _after_path(self, payload: bytes) -> tuple[Any, Convert, bytes]:
        """A frame ends with a count, and then the type's index at each level of nesting."""
        if known := self._by_path.get(payload[:1]):
            return known[0], known[1], payload[1:]
        count, end = _varint(payload, 0)
        types, message = self._file.message_types_by_name.values(), None
        for _ in range(max(count, 1)):
            index, end = _varint(payload, end) if count else (0, end)
            if not 0 <= index < len(types):
                raise ValueError("its frame names a type that the schema lacks")
            message = list(types)[index]
            types = message.nested_types
        if payload[:end] not in self._by_path:
            self._by_path[payload[:end]] = self._parser(message)
        return *self._by_path[payload[:end]], payload[end:]

    def _parser(self, message: Any) -> tuple[Any, Convert]:
        return message_factory.GetMessageClass(message).FromString, self._converter(message)

    def _converter(self, message: Any) -> Convert:
        """Like json_format.MessageToDict, but faster, and numbers stay numbers."""
        name = message.full_name
        if special := _special_converter(message):
            return special
        if name in self._converters:
            return self._converters[name]
        always: list[str] = []  # without presence, a zero is a reading
        others: list[tuple[str, bool, Convert | None]] = []

        def convert(value: Any) -> dict[str, Any]:
            found = {field: getattr(value, field) for field in always}
            for field, may_be_absent, change in others:
                if may_be_absent and not value.HasField(field):
                    found[field] = None
                else:
                    held = getattr(value, field)
                    found[field] = change(held) if change else held
            return found

        self._converters[name] = convert  # before its fields', since a type may hold itself
        for field in message.fields:
            change = self._field_converter(field)
            if change or field.has_presence:
                others.append((field.name, field.has_presence, change))
            else:
                always.append(field.name)
        return convert

    def _field_converter(self, field: Any) -> Convert | None:
        if field.message_type and field.message_type.GetOptions().map_entry:
            entry = self._value_converter(field.message_type.fields_by_name["value"])
            return lambda held: {
                str(key): entry(held[key]) if entry else held[key] for key in sorted(held)
            }
        each = self._value_converter(field)
        if field.is_repeated:
            return (lambda held: list(map(each, held))) if each else list
        return each

    def _value_converter(self, field: Any) -> Convert | None:
        if field.message_type:
            return self._converter(field.message_type)
        if field.enum_type:
            names = {value.number: value.name for value in field.enum_type.values}
            return lambda number: names.get(number, number)
        if field.type == FieldDescriptor.TYPE_BYTES:
            return lambda held: base64.b64encode(held).decode()
        return None


def _special_converter(message: Any) -> Convert | None:
    name = message.full_name
    if name == "google.protobuf.Timestamp":
        return methodcaller("ToJsonString")
    if name == "google.protobuf.Duration":
        return lambda held: held.seconds + held.nanos / 1e9
    if name == "confluent.type.Decimal":
        return lambda held: float(f"{int.from_bytes(held.value, signed=True)}e{-held.scale}")
    if name == "google.type.Decimal":
        return lambda held: float(held.value or 0)
    if message.file.name == "google/protobuf/struct.proto" or name == "google.protobuf.BytesValue":
        return json_format.MessageToDict
    return attrgetter("value") if message.file.name == "google/protobuf/wrappers.proto" else None


def _varint(payload: bytes, start: int) -> tuple[int, int]:
    """A zigzag varint, and where it ends."""
    number = 0
    for place, byte in enumerate(payload[start : start + 5]):
        number |= (byte & 0x7F) << (7 * place)
        if byte < 0x80:
            return (number >> 1) ^ -(number & 1), start + place + 1
    raise ValueError("its frame is cut short")
