"""One partition's messages as batches."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import msgspec
import numpy as np
import polars as pl

from streamest_connectors.base import Codec, Part, Resume
from streamest_connectors.batch import Batch, Reject, Request
from streamest_connectors.codecs.decoder import MessageDecoder, message_of_rows, without_rows
from streamest_connectors.feed_time import as_seconds
from streamest_connectors.kafka.client import Headers, Message, Partition
from streamest_connectors.kafka.guard import NO_MESSAGE_KEY, KeyGuard
from streamest_connectors.kafka.keys import MessageKeys, key_field
from streamest_connectors.kafka.options import (
    ARRIVAL_TIME,
    MESSAGE_KEY,
    MESSAGE_TIMESTAMP,
    TopicOptions,
)
from streamest_connectors.limits import MAX_LINE_BYTES
from streamest_connectors.parsing.names import requested_names

# Well under a broker's default limit of 1 MiB, since the output repeats parts of the message.
MAX_MESSAGE_BYTES = 256 * 1024
MAX_KEY_BYTES = 4 * 1024
MAX_HEADER_BYTES = 64 * 1024
MAX_COPIED_BYTES = 512 * 1024  # of one row, as JSON
SHOWN_BYTES = 10_000  # of a rejected row

_ESCAPED_BYTES = 6  # that JSON may need for one
# These say how the input's value is encoded, which would be false of an estimate.
_ENCODING_HEADERS = ("__value_schema_id", "apicurio.value.", "content-type", "__typeid__")


@dataclass(frozen=True)
class _KafkaOrigin:
    partitions: Sequence[Partition]
    messages: Sequence[Message]
    refused: dict[int, str]

    def reject(self, row: int, reason: str) -> Reject:
        (topic, number), (offset, _, _, value, _) = self.partitions[row], self.messages[row]
        where = {"topic": topic, "partition": number, "offset": offset}
        text = (value or b"")[:SHOWN_BYTES].decode(errors="backslashreplace")
        return Reject(where, self.refused.get(row, reason), text)


class PartitionDecoder:
    def __init__(
        self,
        number: int,
        request: Request,
        options: TopicOptions,
        codec: Codec,
        resume: Resume | None,
        guard: KeyGuard | None,
    ) -> None:
        self._number, self._guard, self._names = number, guard, requested_names(request)
        self._keys = MessageKeys(codec, resume)
        self._key_fields = [name for name in self._names if name.startswith(f"{MESSAGE_KEY}.")]
        self._most_bytes = MAX_LINE_BYTES if codec.rows else MAX_MESSAGE_BYTES
        settled = resume.position.get("settled") if resume else None
        times_only = replace(request, numbers=(), keep=(), degrees={})
        self._decoder, self._time_decoder = (
            MessageDecoder(wanted, options.missing, settled, codec, options.decimal)
            for wanted in (request, times_only)
        )
        if guard and resume:
            guard.resume(number, resume.keys.to_list(), resume.position.get("key_trust", 0))

    def decode(self, partitions: Sequence[Partition], messages: Sequence[Message]) -> Part:
        """`partitions` says where each message came from."""
        batch, metadata, key_texts = self._decode(self._decoder, partitions, messages)
        heirs = self._keys.heirs
        position = batch.position | {"heirs": heirs and dict(heirs)}
        if self._guard and batch.keys is not None:
            if not _has_a_row_for_each(batch, messages):
                key_texts = [key_texts[index] for index in message_of_rows(batch).tolist()]
            strays = self._guard.strays(self._number, batch.keys.to_list(), key_texts)
            batch = without_rows(batch, strays)
            position["key_trust"] = self._guard.trust.get(self._number, 0)
        if not _has_a_row_for_each(batch, messages):
            metadata = metadata[message_of_rows(batch)]
        return Part(self._number, replace(batch, position=position), metadata)

    def times(self, partition: Partition, messages: Sequence[Message]) -> np.ndarray:
        """The time of each message's first row. One that has none is due at once, as a reject."""
        batch, _, _ = self._decode(self._time_decoder, [partition] * len(messages), messages)
        assert batch.times is not None
        timed, first_rows = np.unique(message_of_rows(batch), return_index=True)
        times = np.full(len(messages), -math.inf)
        times[timed] = as_seconds(batch.times)[first_rows]
        return times

    def _decode(
        self, decoder: MessageDecoder, partitions: Sequence[Partition], messages: Sequence[Message]
    ) -> tuple[Batch, pl.DataFrame, list[str | None]]:
        """The batch, and for each message its metadata and the text of its key."""
        stamps, keys, values, headers = (_field(messages, place) for place in range(1, 5))
        timestamps = pl.Series("timestamp", stamps, pl.Int64)
        metadata = pl.DataFrame([pl.Series("key", keys, pl.Binary), timestamps])
        refused = _too_large("key", keys, MAX_KEY_BYTES)
        may_be_large = _ESCAPED_BYTES * _longest(values) > MAX_COPIED_BYTES
        if may_be_large:
            refused |= _too_large("value", values, self._most_bytes)
        if any(headers):
            packed = list(map(_pack_headers, headers))
            metadata = metadata.with_columns(pl.Series("headers", packed, pl.Binary))
            refused |= _too_large("list of headers", packed, MAX_HEADER_BYTES)
        key_texts, extra = self._read_keys(keys, refused)
        for name in {MESSAGE_TIMESTAMP, ARRIVAL_TIME}.intersection(self._names):
            extra[name] = timestamps.set(timestamps < 0, None).cast(pl.Datetime("ms", "UTC"))
        for row in refused:
            values[row] = None
        batch = decoder.decode(values, extra, _KafkaOrigin(partitions, messages, refused))
        if may_be_large:
            batch = without_rows(batch, _too_much_to_copy(batch.copied))
        return batch, metadata, key_texts

    def _read_keys(
        self, keys: list[bytes | None], refused: dict[int, str]
    ) -> tuple[list[str | None], dict[str, pl.Series]]:
        """Each key's text, and the columns made of them. Unusable keys are added to `refused`."""
        has_columns = self._key_fields or MESSAGE_KEY in self._names
        if not (self._guard or has_columns):
            return [], {}
        if self._guard and None in keys:
            refused |= {row: NO_MESSAGE_KEY for row, key in enumerate(keys) if key is None}
        values, faults = self._keys.decode(
            [key for row, key in enumerate(keys) if row not in refused] if refused else keys
        )
        if faults and has_columns:
            refused |= {row: faults[key] for row, key in enumerate(keys) if key in faults}
        texts = list(map(self._keys.texts(values).get, keys))
        columns = {name: key_field(name, keys, values) for name in self._key_fields}
        if MESSAGE_KEY in self._names:
            columns[MESSAGE_KEY] = pl.Series(texts, dtype=pl.String)
        return texts, columns


def _has_a_row_for_each(batch: Batch, messages: Sequence[Message]) -> bool:
    return np.array_equal(message_of_rows(batch), np.arange(len(messages)))


def _field(messages: Sequence[Message], place: int) -> list[Any]:
    return [message[place] for message in messages]


def _longest(items: Sequence[bytes | None]) -> int:
    return max(map(len, filter(None, items)), default=0)


def _too_large(what: str, items: Sequence[bytes | None], limit: int) -> dict[int, str]:
    if _longest(items) <= limit:
        return {}
    reason = f"its {what} is over the limit of {limit:,} bytes"
    return {row: reason for row, item in enumerate(items) if item and len(item) > limit}


def _too_much_to_copy(copied: pl.DataFrame) -> dict[int, str]:
    """A row whose estimate would not fit in a message would stop the job for good."""
    texts = [column for column in copied.get_columns() if column.dtype == pl.String]
    sizes = np.sum([column.str.len_bytes().fill_null(0).to_numpy() for column in texts], axis=0)
    reason = f"the columns that the output repeats are over the limit of {MAX_COPIED_BYTES:,} bytes"
    return {
        row: reason
        for row in np.flatnonzero(_ESCAPED_BYTES * sizes > MAX_COPIED_BYTES).tolist()
        if len(copied[row].write_ndjson().encode()) > MAX_COPIED_BYTES
    }


def _pack_headers(headers: Headers) -> bytes | None:
    kept = [it for it in headers or () if not it[0].lower().startswith(_ENCODING_HEADERS)]
    return msgspec.msgpack.encode(kept) if kept else None


unpack_headers = msgspec.msgpack.Decoder(list[tuple[str, bytes | None]]).decode
