"""Messages that have been fetched but not yet used, and a reader that rides out an outage."""

import logging
import time
from collections.abc import Mapping

from streamest_connectors.base import Outage
from streamest_connectors.kafka.client import Client, Message, Partition, Reader

log = logging.getLogger(__name__)


class Backlog:
    def __init__(self, client: Client, offsets: Mapping[Partition, int]) -> None:
        self._client = client
        self._reader: Reader | None = None
        self._paused: set[Partition] = set()
        self.fetched = dict(offsets)  # the next offset that the broker will be asked for
        self.waiting: dict[Partition, list[Message]] = {partition: [] for partition in offsets}

    def position(self, partition: Partition) -> int:
        """The offset to resume from, were everything that waits lost."""
        waiting = self.waiting[partition]
        return waiting[0][0] if waiting else self.fetched[partition]

    def fetch(self, limit: int, seconds: float, ends: Mapping[Partition, int] | None) -> None:
        """Poll once, leaving alone each partition that is at its end or has plenty waiting."""
        if not self.fetched:  # a worker that has no partition waits for one
            return time.sleep(seconds)
        if self._reader is None:
            self._reader, self._paused = self._client.reader(self.fetched), set()
        plenty = limit // max(1, len(self.fetched)) + 1
        idle = {
            partition
            for partition, offset in self.fetched.items()
            if len(self.waiting[partition]) >= plenty or (ends and offset >= ends[partition])
        }
        if idle != self._paused:
            self._reader.pause(sorted(idle - self._paused))
            self._reader.resume(sorted(self._paused - idle))
            self._paused = idle
        for partition, messages in self._reader.poll(limit, seconds).items():
            if messages[0][0] < self.fetched[partition]:
                raise Outage(f"The client went back in {partition[0]!r}.")
            self.waiting[partition] += messages
            self.fetched[partition] = messages[-1][0] + 1
        for partition, offset in self.fetched.items():
            self.fetched[partition] = max(offset, self._reader.position(partition))
            if ends and self.fetched[partition] > ends[partition]:
                self.fetched[partition] = ends[partition]
                self.waiting[partition] = [
                    m for m in self.waiting[partition] if m[0] < ends[partition]
                ]

    def take(self, partition: Partition, count: int) -> list[Message]:
        waiting = self.waiting[partition]
        taken, self.waiting[partition] = waiting[:count], waiting[count:]
        return taken

    def start_over(self, outage: Outage) -> None:
        log.warning("Kafka: %s. Trying again.", str(outage).rstrip("."))
        self.close()
        time.sleep(0.5)

    def close(self) -> None:
        if self._reader:
            self._reader.close()
        self._reader = None
