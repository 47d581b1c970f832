"""Writes messages to a topic, keyed and partitioned as Kafka's own producers would."""

import functools
import itertools
from collections.abc import Iterable, Sequence

from kafka.partitioner.default import murmur2

from streamest_connectors.kafka.client import Client, Record
from streamest_connectors.kafka.topics import ensure_topic


@functools.lru_cache(maxsize=1 << 18)
def _hash(key: bytes | None) -> int:
    return 0 if key is None else int(murmur2(key)) & 0x7FFFFFFF


class OutputTopic:
    def __init__(self, client: Client, name: str, partitions: int = -1) -> None:
        """Make the topic if need be. With -1 partitions, the broker chooses."""
        self.name = name
        self.partitions = ensure_topic(client, name, partitions).partitions
        self._mirrors_input = self.partitions == partitions

    def records(
        self, keys: Sequence[bytes | None], values: Sequence[bytes], source: int | None = None
    ) -> Iterable[Record]:
        """Messages stay in their `source` partition's number if they can, or else go by key."""
        numbers: Iterable[int]
        if self._mirrors_input and source is not None:
            numbers = itertools.repeat(source, len(keys))
        else:
            numbers = [_hash(key) % self.partitions for key in keys]
        return zip(numbers, keys, values, strict=True)
