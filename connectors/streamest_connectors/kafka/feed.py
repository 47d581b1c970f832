"""The Kafka partitions behind one of a job's partitions, merged by time into one run of batches."""

import heapq
import itertools
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from streamest_connectors.base import Part
from streamest_connectors.batch import Position
from streamest_connectors.codecs.decoder import SAMPLE_ROWS
from streamest_connectors.feed_time import LOOKAHEAD, due_times
from streamest_connectors.kafka.backlog import Backlog
from streamest_connectors.kafka.client import Message, Partition, Topic
from streamest_connectors.kafka.decoding import PartitionDecoder
from streamest_connectors.kafka.positions import make_position


class PartitionFeed:
    def __init__(
        self,
        number: int,
        partitions: Sequence[Partition],
        topics: Mapping[str, Topic],
        decoder: PartitionDecoder,
        backlog: Backlog,
        start: Position,
    ) -> None:
        self.number, self._partitions, self._topics = number, partitions, topics
        self._decoder, self._backlog = decoder, backlog
        self._times = [np.empty(0) for _ in partitions]  # of the messages that wait
        self._clocks: list[float | None] = list(start.get("clocks") or [None] * len(partitions))
        self._given = self._offsets()
        self.has_position = bool(start)

    def next_part(
        self, ends: Mapping[Partition, int], earlier_ends: Mapping[Partition, int]
    ) -> Part | None:
        """`earlier_ends` are from before the last fetch. After an `Outage`, all still waits."""
        waiting = [self._backlog.waiting[partition] for partition in self._partitions]
        if not any(waiting):
            return None if self._offsets() == self._given else self.empty_part()
        if len(waiting) == 1:
            has_more = (
                self._backlog.fetched[self._partitions[0]] < earlier_ends[self._partitions[0]]
            )
            if has_more and not self.has_position and len(waiting[0]) < SAMPLE_ROWS:
                return None
            part = self._decoder.decode([self._partitions[0]] * len(waiting[0]), waiting[0][:])
            self._backlog.drop(self._partitions[0], len(waiting[0]))
            return self._with_position(part)
        return self._merged_part(waiting, ends, earlier_ends)

    def empty_part(self) -> Part:
        return self._with_position(self._decoder.decode([], []))

    def _merged_part(
        self,
        waiting: list[list[Message]],
        ends: Mapping[Partition, int],
        earlier_ends: Mapping[Partition, int],
    ) -> Part | None:
        due, clocks, has_more = [], [], []
        for index, partition in enumerate(self._partitions):
            if untimed := waiting[index][len(self._times[index]) :]:
                times = self._decoder.times(partition, untimed)
                self._times[index] = np.append(self._times[index], times)
            fetched = self._backlog.fetched[partition]
            # Only the messages behind a time show whether it is wrong, so a backlog waits for them.
            withheld = LOOKAHEAD if fetched < earlier_ends[partition] else 0
            count = max(0, len(waiting[index]) - withheld)
            due_at, after = due_times(self._times[index], count, self._clocks[index])
            due.append(due_at.tolist())
            clocks.append(after)
            has_more.append(fetched < ends[partition])
        if not (order := merge_order(due, has_more)):
            return None
        queues = [iter(messages) for messages in waiting]
        part = self._decoder.decode(
            [self._partitions[index] for index in order], [next(queues[index]) for index in order]
        )
        for index, count in Counter(order).items():
            self._backlog.drop(self._partitions[index], count)
            self._times[index] = self._times[index][count:]
            # Nothing has confirmed the time of a partition's last message, so it sets no clock.
            clock = float(clocks[index][count - 1])
            self._clocks[index] = clock if waiting[index] and math.isfinite(clock) else None
        return self._with_position(part)

    def _offsets(self) -> dict[Partition, int]:
        return {partition: self._backlog.position(partition) for partition in self._partitions}

    def _with_position(self, part: Part) -> Part:
        self._given, self.has_position = self._offsets(), True
        position = part.batch.position | make_position(self.number, self._given, self._topics)
        if len(self._partitions) > 1:
            position["clocks"] = self._clocks[:]
        return part._replace(batch=replace(part.batch, position=position))


def merge_order(times: Sequence[Sequence[float]], has_more: Sequence[bool]) -> list[int]:
    """Which queue gives each next message: the earliest, with ties going to the first queue.

    It stops where a queue that has more runs out, since that queue's next message may be earlier.

    >>> merge_order([[1, 4], [1, 2, 9]], has_more=[False, False])
    [0, 1, 1, 0, 1]
    >>> merge_order([[1, 4], [1, 2, 9]], has_more=[True, False])
    [0, 1, 1, 0]
    """
    stop = (-math.inf, -1)
    queues = [
        itertools.chain(zip(queue, itertools.repeat(index)), [stop] if has_more[index] else [])
        for index, queue in enumerate(times)
    ]
    return [index for _, index in itertools.takewhile(stop.__ne__, heapq.merge(*queues))]
