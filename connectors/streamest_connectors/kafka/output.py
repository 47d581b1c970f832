"""Writes messages to a topic, keyed and partitioned as Kafka's own producers would."""

import contextlib
import itertools
import time
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import polars as pl

from streamest_connectors.base import Outage
from streamest_connectors.kafka.client import NOW, Client, Headers, OffsetQuery, Outgoing, Partition
from streamest_connectors.kafka.decoding import unpack_headers
from streamest_connectors.kafka.partitioners import java_hash
from streamest_connectors.kafka.topics import (
    ensure_topic,
    list_offsets,
    retry_until,
    visible_config,
)

_MOST_BATCH_BYTES = 1 << 19
_CAUTIOUS_BATCH_BYTES = 1 << 16  # for a topic whose limit the login may not see
_HOUR_MS = 3_600_000
_ANY_AGE_MS = 2**62


def batch_bytes(config: Mapping[str, str]) -> int:
    """The size of a batch that a topic with these settings surely takes."""
    if "max.message.bytes" not in config:
        return _CAUTIOUS_BATCH_BYTES
    return max(1, min(_MOST_BATCH_BYTES, int(config["max.message.bytes"]) // 2))


class OutputTopic:
    def __init__(self, client: Client, name: str, partitions: int = -1) -> None:
        """Make the topic if need be. With -1 partitions, the broker chooses."""
        self._client, self.name = client, name
        self.partitions = ensure_topic(client, name, partitions).partitions
        self._mirrors_input = self.partitions == partitions
        config = visible_config(client, name)
        self.batch_bytes = batch_bytes(config)
        either_way = int(config.get("message.timestamp.difference.max.ms", _ANY_AGE_MS))
        before = int(config.get("message.timestamp.before.max.ms", _ANY_AGE_MS))
        after = int(config.get("message.timestamp.after.max.ms", _HOUR_MS))
        # A tenth is left for the time that sending takes, and for clocks that differ.
        self._most_behind, self._most_ahead = (
            min(limit, either_way, _ANY_AGE_MS) // 10 * 9 for limit in (before, after)
        )

    def has_messages(self, sources: Sequence[int]) -> bool:
        """Whether there are any where those of these input partitions go."""
        starts, ends = self._offsets("start"), self._offsets("stable")
        numbers = sources if self._mirrors_input else range(self.partitions)
        return any(starts[self.name, number] < ends[self.name, number] for number in numbers)

    def await_commits(self) -> None:
        """Readers see a transaction a moment after its commit has returned."""
        ends = self._offsets("end")

        def are_visible() -> bool | None:
            stable = self._offsets("stable")
            return all(end <= stable[at] for at, end in ends.items()) or None

        with contextlib.suppress(Outage):  # another producer's transaction may be open
            retry_until(are_visible, "end a transaction")

    def _offsets(self, query: OffsetQuery) -> dict[Partition, int]:
        partitions = [(self.name, number) for number in range(self.partitions)]
        return list_offsets(self._client, partitions, query)

    def messages(
        self,
        keys: Sequence[bytes | None],
        values: Sequence[bytes],
        source: int | None = None,
        metadata: pl.DataFrame | None = None,
    ) -> Iterable[Outgoing]:
        """Messages stay in their `source` partition's number if they can, or else go by key.

        They take the timestamp and the headers in `metadata`.
        """
        numbers: Iterable[int]
        if self._mirrors_input and source is not None:
            numbers = itertools.repeat(source)
        else:
            numbers = [java_hash(key) % self.partitions for key in keys]
        timestamps: Iterable[int] = itertools.repeat(NOW)
        headers: Iterable[Headers] = itertools.repeat(None)
        if metadata is not None and "timestamp" in metadata:
            timestamps = self._accepted(metadata["timestamp"])
        if metadata is not None and "headers" in metadata:
            headers = [unpack_headers(it) if it else None for it in metadata["headers"].to_list()]
        return zip(numbers, timestamps, keys, values, headers, strict=False)

    def _accepted(self, timestamps: pl.Series) -> list[int]:
        """The time of sending stands for one that is absent, or that the topic would refuse."""
        now, given = time.time_ns() // 10**6, timestamps.to_numpy()
        inside = (given >= max(0, now - self._most_behind)) & (given <= now + self._most_ahead)
        accepted: list[int] = np.where(inside, given, NOW).astype(np.int64).tolist()
        return accepted
