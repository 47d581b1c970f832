"""One partition's messages as batches, merged by event time when there are several topics."""

import heapq
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import polars as pl

from streamest_connectors.base import Codec
from streamest_connectors.batch import Batch, Reject, Request, RowOrigin
from streamest_connectors.codecs.decoder import MessageDecoder
from streamest_connectors.kafka.client import Message
from streamest_connectors.kafka.options import MESSAGE_KEY, MESSAGE_TIMESTAMP
from streamest_connectors.parsing.names import requested_names

# Well under a broker's default limit of 1 MiB, since the output repeats parts of the message.
MAX_MESSAGE_BYTES = 256 * 1024
MAX_KEY_BYTES = 4 * 1024
SHOWN_BYTES = 10_000  # of a rejected row


@dataclass(frozen=True)
class _Origin:
    partition: int
    topics: Sequence[str]
    messages: Sequence[Message]
    refused: dict[int, str] = field(default_factory=dict)

    def reject(self, row: int, reason: str) -> Reject:
        offset, _, _, value = self.messages[row]
        where = {"topic": self.topics[row], "partition": self.partition, "offset": offset}
        text = (value or b"")[:SHOWN_BYTES].decode(errors="backslashreplace")
        return Reject(where, self.refused.get(row, reason), text)


class PartitionDecoder:
    def __init__(
        self,
        partition: int,
        request: Request,
        missing: Sequence[str | float],
        settled: dict[str, Any] | None,
        needs_keys: bool,
        codec: Codec,
    ) -> None:
        self._partition, self._needs_keys = partition, needs_keys
        self._names = requested_names(request)
        self._decoder = MessageDecoder(request, missing, settled, codec)
        self._clock = MessageDecoder(replace(request, numbers=(), keep=()), missing, settled, codec)

    def decode(
        self, topics: Sequence[str], messages: Sequence[Message]
    ) -> tuple[Batch, list[bytes | None]]:
        """A batch, and the message key of each of its rows."""
        batch, rows = self._decode(self._decoder, topics, messages)
        return batch, [messages[row][2] for row in rows]

    def times(self, topic: str, messages: Sequence[Message]) -> list[float]:
        """Each message's time. One that has none is due at once, to be rejected."""
        batch, rows = self._decode(self._clock, [topic] * len(messages), messages)
        assert batch.times is not None
        found = dict(zip(rows, batch.times.to_physical().to_list(), strict=True))
        return [found.get(row, -math.inf) for row in range(len(messages))]

    def _decode(
        self, decoder: MessageDecoder, topics: Sequence[str], messages: Sequence[Message]
    ) -> tuple[Batch, list[int]]:
        keys, values = [it[2] for it in messages], [it[3] for it in messages]
        refused = self._refusals(keys, values)
        for row in refused:
            values[row] = None
        extra = {}
        if MESSAGE_KEY in self._names:
            texts = [key.decode(errors="backslashreplace") if key else None for key in keys]
            extra[MESSAGE_KEY] = pl.Series(texts, dtype=pl.String)
        if MESSAGE_TIMESTAMP in self._names:
            stamps = pl.Series([it[1] if it[1] >= 0 else None for it in messages], dtype=pl.Int64)
            extra[MESSAGE_TIMESTAMP] = stamps.cast(pl.Datetime("ms", "UTC"))
        batch = decoder.decode(values, extra, _Origin(self._partition, topics, messages, refused))
        assert isinstance(batch.origin, RowOrigin)
        return batch, batch.origin.records.tolist()

    def _refusals(self, keys: list[bytes | None], values: list[bytes | None]) -> dict[int, str]:
        refused = {}
        if self._needs_keys and None in keys:
            reason = "it has no message key, which a topic with several partitions needs"
            refused = {row: reason for row, key in enumerate(keys) if key is None}
        for kind, items, limit in (
            ("key", keys, MAX_KEY_BYTES),
            ("value", values, MAX_MESSAGE_BYTES),
        ):
            if max(map(len, filter(None, items)), default=0) > limit:
                reason = f"its {kind} is over the limit of {limit:,} bytes"
                refused |= {row: reason for row, it in enumerate(items) if it and len(it) > limit}
        return refused


def merge_order(times: Sequence[Sequence[float]], lagging: Sequence[bool]) -> list[int]:
    """Which topic gives each next message: the earliest, with ties going to the first topic.

    It stops where a lagging topic runs out, since that topic's next message may be earlier.

    >>> merge_order([[1, 4], [1, 2, 9]], lagging=[False, False])
    [0, 1, 1, 0, 1]
    >>> merge_order([[1, 4], [1, 2, 9]], lagging=[True, False])
    [0, 1, 1, 0]
    """
    stop = (-math.inf, -1)
    queues = [
        itertools.chain(zip(queue, itertools.repeat(topic)), [stop] * lagging[topic])
        for topic, queue in enumerate(times)
    ]
    return [topic for _, topic in itertools.takewhile(stop.__ne__, heapq.merge(*queues))]
