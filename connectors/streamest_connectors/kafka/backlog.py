"""Messages that have been fetched but not yet used, and a reader that rides out an outage."""

import logging
import time
from collections.abc import Collection, Mapping

from streamest_connectors.base import Outage
from streamest_connectors.errors import UserError
from streamest_connectors.kafka.client import Client, Message, Partition, PartitionReader

log = logging.getLogger(__name__)


class Backlog:
    """`lookahead` is how many messages of each partition must wait beyond those that are taken.
    A gap in the offsets of a topic in `compacted` is refused."""

    def __init__(
        self,
        client: Client,
        offsets: Mapping[Partition, int],
        lookahead: int,
        compacted: Collection[str],
    ) -> None:
        self._client, self._lookahead, self._compacted = client, lookahead, compacted
        self._reader: PartitionReader | None = None
        self._paused: set[Partition] = set()
        self.fetched = dict(offsets)  # the next offset that the broker will be asked for
        self.waiting: dict[Partition, list[Message]] = {partition: [] for partition in offsets}

    def position(self, partition: Partition) -> int:
        """The offset to resume from, were everything that waits lost."""
        waiting = self.waiting[partition]
        return waiting[0][0] if waiting else self.fetched[partition]

    def fetch(
        self, limit: int, seconds: float, ends: Mapping[Partition, int], stop_at_ends: bool
    ) -> bool:
        """Poll once, and say whether any partition moved. `ends` are the latest that are known."""
        if not self.fetched:  # a worker that has no partition waits for one
            time.sleep(seconds)
            return False
        reader, before = self._open_reader(), dict(self.fetched)
        plenty = limit // len(before) + 1 + self._lookahead
        full = {partition for partition, held in self.waiting.items() if len(held) >= plenty}
        if stop_at_ends:
            full |= {partition for partition in before if before[partition] >= ends[partition]}
        if full != self._paused:
            reader.pause(sorted(full - self._paused))
            reader.resume(sorted(self._paused - full))
            self._paused = full
        for partition, messages in reader.poll(limit, seconds).items():
            if messages[0][0] < self.fetched[partition]:
                raise Outage(f"The client went back in {partition[0]!r}.")
            if stop_at_ends and messages[-1][0] >= ends[partition]:
                messages = [message for message in messages if message[0] < ends[partition]]
                self._advance(partition, ends[partition], messages)
            else:
                self._advance(partition, messages[-1][0] + 1, messages)
        # The marker that ends a transaction takes an offset, but comes as no message.
        for partition, offset in self.fetched.items():
            if offset < ends[partition]:
                reached = min(reader.position(partition), ends[partition])
                self._advance(partition, max(offset, reached), [])
        return self.fetched != before

    def _open_reader(self) -> PartitionReader:
        if self._reader is None:
            self._reader, self._paused = self._client.reader(self.fetched), set()
        return self._reader

    def _advance(self, partition: Partition, offset: int, messages: list[Message]) -> None:
        topic, number = partition
        absent = offset - self.fetched[partition] - len(messages)
        if absent and topic in self._compacted:
            raise UserError(
                f"The input topic {topic!r} is compacted, and partition {number} lacks {absent:,} "
                f"of the offsets from {self.fetched[partition]} to {offset - 1}. Compaction keeps "
                "only each key's last message, so readings may be lost. To read what is left, set "
                "allow_compacted = true under [kafka]."
            )
        self.waiting[partition] += messages
        self.fetched[partition] = offset

    def drop(self, partition: Partition, count: int) -> None:
        del self.waiting[partition][:count]

    def start_over(self, outage: Outage) -> None:
        log.warning("%s. Trying again.", str(outage).rstrip("."))
        self.close()
        time.sleep(0.5)

    def close(self) -> None:
        if self._reader:
            self._reader.close()
        self._reader = None
