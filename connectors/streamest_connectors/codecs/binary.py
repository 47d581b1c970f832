"""What the binary formats share."""

from collections.abc import Callable, Sequence
from typing import Any

from streamest_connectors.base import Decoded
from streamest_connectors.codecs.rows import WHOLE_MESSAGE

# Gives each payload's value, in the types of JSON, and each fault by its index.
ReadValues = Callable[[Sequence[bytes]], tuple[list[Any], dict[int, str]]]

AVRO_READER = "streamest_connectors.codecs.avro:AvroReader:avro"
PROTOBUF_READER = "streamest_connectors.codecs.protobuf:ProtobufReader:protobuf"
EMPTY = "the message is empty"


class UnusableSchema(ValueError):
    """Its text says why, as a clause."""


def as_objects(values: list[Any], faults: dict[int, str]) -> Decoded:
    """
    >>> as_objects([{"x": 1}, 2.5, None], {2: "garbled"}).objects
    [{'x': 1}, {'value': 2.5}, {}]
    """
    if set(map(type, values)) != {dict}:
        values = [it if isinstance(it, dict) else {_name_of(it): it} for it in values]
    for index in faults:
        values[index] = {}
    return Decoded(values, faults)


def _name_of(value: Any) -> str:
    return WHOLE_MESSAGE if isinstance(value, list) else "value"


def read_one(read: ReadValues, payload: bytes) -> Any:
    values, faults = read([payload])
    if faults:
        raise ValueError(faults[0])
    return values[0]
