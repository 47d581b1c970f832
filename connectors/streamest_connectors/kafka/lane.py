"""The partitions that share a number, one from each topic, as one run of batches."""

from collections.abc import Mapping
from dataclasses import replace

import polars as pl

from streamest_connectors.base import Part
from streamest_connectors.kafka.backlog import Backlog
from streamest_connectors.kafka.client import Message, Partition, Topic
from streamest_connectors.kafka.decoding import PartitionDecoder, merge_order
from streamest_connectors.kafka.keys import KeyGuard


class Lane:
    def __init__(
        self,
        number: int,
        topics: Mapping[str, Topic],
        decoder: PartitionDecoder,
        backlog: Backlog,
        guard: KeyGuard | None,
    ) -> None:
        self.number, self._topics, self._decoder = number, topics, decoder
        self._backlog, self._guard = backlog, guard
        self._partitions = [(name, number) for name in topics]
        self._times: list[list[float]] = [[] for _ in topics]  # of the messages that wait
        self._given = self._offsets()
        self.moved = False

    def next_part(self, ends: Mapping[Partition, int]) -> Part | None:
        topics, messages = self._take(ends)
        return None if self._offsets() == self._given else self.part(topics, messages)

    def part(self, topics: list[str], messages: list[Message]) -> Part:
        self._given, self.moved = self._offsets(), True
        batch, message_keys = self._decoder.decode(topics, messages)
        if self._guard and batch.keys is not None:
            self._guard.check(self.number, batch.keys.to_list(), message_keys)
        position = batch.position | {"offsets": self._given, "topics": dict(self._topics)}
        metadata = pl.Series("key", message_keys, pl.Binary).to_frame()
        return Part(self.number, replace(batch, position=position), metadata)

    def _offsets(self) -> dict[str, int]:
        return {at[0]: self._backlog.position(at) for at in self._partitions}

    def _take(self, ends: Mapping[Partition, int]) -> tuple[list[str], list[Message]]:
        backlog, partitions = self._backlog, self._partitions
        if len(partitions) == 1:
            messages = backlog.take(partitions[0], len(backlog.waiting[partitions[0]]))
            return [partitions[0][0]] * len(messages), messages
        for at, times in zip(partitions, self._times, strict=True):
            if untimed := backlog.waiting[at][len(times) :]:
                times += self._decoder.times(at[0], untimed)
        order = merge_order(self._times, [backlog.fetched[at] < ends[at] for at in partitions])
        queues = []
        for index, at in enumerate(partitions):
            queues.append(iter(backlog.take(at, order.count(index))))
            del self._times[index][: order.count(index)]
        return [partitions[index][0] for index in order], [next(queues[index]) for index in order]
