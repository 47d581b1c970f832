"""The frame that a schema registry's serializers put on a message: a zero, and a schema's id."""

import re
from typing import Literal

FRAME_BYTES = 5

_BINARY = re.compile(rb"[\x00-\x08\x0e-\x1f\xc0\xc1\xf5-\xff]")  # none of these is in UTF-8 text
_LIST_OF_OBJECTS = re.compile(rb"\s*\[\s*\{")


def frame(schema_id: int) -> bytes:
    return b"\0" + schema_id.to_bytes(4, "big")


def framed_id(payload: bytes) -> int | None:
    """
    >>> framed_id(frame(7) + b"data"), framed_id(b"{}")
    (7, None)
    """
    if len(payload) < FRAME_BYTES or payload[0]:
        return None
    return int.from_bytes(payload[1:FRAME_BYTES], "big")


def advice_on(payload: bytes, expected: Literal["json", "schema"]) -> str:
    """For a message that could not be read: the key that its first bytes call for, if any."""
    if framed_id(payload):
        return "; it starts like a schema registry's frame, which input.registry reads"
    if expected == "schema":
        is_json = payload.lstrip().startswith(b'{"')
        return "; it starts like JSON, which is read without input.schema" if is_json else ""
    if _LIST_OF_OBJECTS.match(payload):
        return '; it starts like a list of rows, which input.rows = "." reads'
    if not payload.lstrip().startswith(b"{") and _BINARY.search(payload):
        return "; if it is Avro or Protobuf without a frame, set input.schema"
    return ""
