"""MQTT messages as batches, with their topics and their times of arrival as columns."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import msgspec
import polars as pl

from streamest_connectors.base import Codec
from streamest_connectors.batch import Batch, Reject, Request
from streamest_connectors.codecs.decoder import MessageDecoder
from streamest_connectors.codecs.json import JsonCodec
from streamest_connectors.mqtt.subscriber import MAX_MESSAGE_BYTES, Message
from streamest_connectors.parsing.names import requested_names

TOPIC = "mqtt.topic"
ARRIVAL = "arrival.time"
SHOWN_BYTES = 10_000  # of a rejected message

_LEVEL = re.compile(rf"{re.escape(TOPIC)}\.(-?\d{{1,5}})")
_NUMBER = re.compile(rb"[+-]?(?:(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d+)?|nan|inf|infinity)", re.I)
_JSON_NUMBER = re.compile(rb"-?(?:0|[1-9]\d*)(?:\.\d+)?")
_LONGEST_BARE_VALUE = 100


@dataclass(frozen=True)
class _Origin:
    first: int
    messages: Sequence[Message]

    def reject(self, row: int, reason: str) -> Reject:
        message = self.messages[row]
        if len(message.payload) > MAX_MESSAGE_BYTES:
            reason = f"it is over the limit of {MAX_MESSAGE_BYTES:,} bytes"
        text = message.payload[:SHOWN_BYTES].decode(errors="backslashreplace")
        return Reject({"topic": message.topic, "message": self.first + row}, reason, text)


class TopicDecoder:
    def __init__(
        self,
        request: Request,
        missing: Sequence[str | float],
        settled: dict[str, Any] | None,
        codec: Codec,
        decimal: str | None,
    ) -> None:
        self._names, self._missing, self._codec = requested_names(request), missing, codec
        self._decoder = MessageDecoder(request, missing, settled, codec, decimal)
        self._decimal = decimal

    @property
    def settled(self) -> dict[str, Any]:
        return self._decoder.settled

    def decode(self, messages: Sequence[Message], first: int) -> Batch:
        """`first` is the number of the first message."""
        topics = pl.Series([message.topic for message in messages], dtype=pl.String)
        extra = {}
        for name in self._names:
            if name == TOPIC:
                extra[name] = topics
            elif level := _LEVEL.fullmatch(name):
                extra[name] = topics.str.split("/").list.get(int(level[1]), null_on_oob=True)
            elif name == ARRIVAL:
                micros = pl.Series(
                    [message.arrived // 1000 for message in messages], dtype=pl.Int64
                )
                extra[name] = micros.cast(pl.Datetime("us", "UTC"))
        readable = payloads(messages, self._codec, self._missing, self._decimal)
        return self._decoder.decode(readable, extra, _Origin(first, messages))


def payloads(
    messages: Sequence[Message], codec: Codec, missing: Sequence[str | float], decimal: str | None
) -> list[bytes | None]:
    """None for one that is too long. Beside JSON, a bare number is an object with a `value`."""
    whole = [it.payload if len(it.payload) <= MAX_MESSAGE_BYTES else None for it in messages]
    if type(codec) is not JsonCodec or codec.rows:
        return whole
    markers = {b"null", *(marker.encode() for marker in missing if isinstance(marker, str))}
    return [
        it if not it or it.startswith(b"{") else _as_object(it, markers, decimal) for it in whole
    ]


def _as_object(payload: bytes, markers: set[bytes], decimal: str | None = None) -> bytes:
    """
    >>> [_as_object(text, {b"off"}) for text in (b"21.50", b" +.5e1 ", b"off", b"on")]
    [b'{"value":21.50}', b'{"value":5.0}', b'{"value":null}', b'on']
    """
    # Devices pad numbers, and C strings end in a NUL.
    text = payload.strip(b" \t\r\n\0")
    if len(text) > _LONGEST_BARE_VALUE:
        return payload
    if text in markers:
        return b'{"value":null}'
    if decimal == ",":
        text = text.replace(b",", b".")
    if not _JSON_NUMBER.fullmatch(text):
        if not _NUMBER.fullmatch(text):
            return payload
        text = msgspec.json.encode(float(text))  # which is null unless it is finite
    return b'{"value":%b}' % text


def topic_columns(messages: Sequence[Message]) -> list[str]:
    levels = max((message.topic.count("/") + 1 for message in messages), default=0)
    return [TOPIC, *(f"{TOPIC}.{level}" for level in range(min(levels, 100))), ARRIVAL]
