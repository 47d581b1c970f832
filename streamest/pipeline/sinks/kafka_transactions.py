"""Estimates, rejects, events, state and offsets in one Kafka transaction."""

import hashlib
import logging
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from streamest.errors import UserError
from streamest.pipeline.rows import OutputRows, Records
from streamest.pipeline.sinks.base import Sink, SinkRequest, commit
from streamest.pipeline.sinks.encoding import encode_messages, encode_rejects
from streamest.pipeline.sinks.kafka_messages import MessageEncoder, TopicOutputOptions
from streamest.pipeline.state.progress import Checkpoint, Stored
from streamest.pipeline.state.records import from_records, to_records
from streamest_connectors.base import Outage, Reassigned
from streamest_connectors.batch import Position
from streamest_connectors.kafka.client import (
    Fenced,
    GroupMember,
    Partition,
    Record,
    TransactionWriter,
    connect,
)
from streamest_connectors.kafka.decoding import SHOWN_BYTES
from streamest_connectors.kafka.options import Address, KafkaOptions
from streamest_connectors.kafka.output import OutputTopic
from streamest_connectors.kafka.positions import offsets_of
from streamest_connectors.kafka.state import StateTopic

log = logging.getLogger(__name__)


class TopicSettings(NamedTuple):
    address: Address
    options: TopicOutputOptions
    connection: KafkaOptions
    group: str
    input_topics: tuple[str, ...]  # none if the input is no topic
    events: str | None  # the topic for them


class _KafkaSink(Sink):
    commit_interval = 0.0

    def __init__(
        self, output: TopicSettings, request: SinkRequest, transactional_id: str, seconds: float
    ):
        super().__init__(request)
        self._group, address, partitions = output.group, output.address, request.partitions
        self._client = connect(address.servers, output.connection)
        count = len(partitions) if output.input_topics else -1
        self._output = OutputTopic(self._client, address.topics[0], count)
        self._rejects = OutputTopic(self._client, f"{address.topics[0]}.rejects", count)
        self._state = StateTopic(self._client, self._group)
        self._events = None
        if output.events:
            self._events = OutputTopic(self._client, output.events, count)
        self._encoder = MessageEncoder(output.options, request.request)
        self._new_writer = partial(self._client.writer, transactional_id, seconds)
        self._writer: TransactionWriter | None = None
        self._in_transaction = False
        self._claimed = partitions
        self.rejects_place = f"the topic {self._rejects.name}"

    def holds_rows(self) -> bool:
        return self._output.has_messages(self._claimed)

    def claim(self) -> Sequence[int] | None:
        # By taking the same id, a new producer settles its predecessor's transaction one way or
        # the other, before the state is read.
        if self._writer is None:
            topics = (self._output, self._rejects, self._state, self._events)
            self._writer = self._new_writer(min(topic.batch_bytes for topic in topics if topic))
        return self._claimed

    def _transaction(self) -> TransactionWriter:
        assert self._writer
        if not self._in_transaction:
            self._in_transaction = True
            self._writer.begin()
        return self._writer

    def write(self, batches: list[OutputRows]) -> None:
        for rows in batches:
            # A garbled line can be longer than a message may be.
            rejects = [replace(it, text=it.text[:SHOWN_BYTES]) for it in rows.rejects]
            estimates = self._encoder.encode(rows, self._output.name)
            self._send(rows, estimates, encode_rejects(rejects).splitlines())
            # The next run gives the events of a provisional row again.
            if self._events and rows.events and not rows.provisional:
                events = encode_messages(rows.events.table, rows.events.integer_times)
                self._send_to(self._events, rows.events, events, rows.partition)

    def _send(self, rows: OutputRows, estimates: list[bytes], rejects: list[bytes]) -> None:
        self._send_to(self._output, rows, estimates, rows.partition)
        self._send_to(self._rejects, None, rejects, rows.partition)

    def _send_to(
        self, topic: OutputTopic, rows: Records | None, values: list[bytes], partition: int
    ) -> None:
        """The values stand for the last so many of the rows."""
        if not values:
            return
        known, metadata = (rows.message_keys, rows.metadata) if rows else (None, None)
        keys = [None] * len(values) if known is None else known.tail(len(values)).to_list()
        metadata = None if metadata is None else metadata.tail(len(values))
        self._transaction().send(topic.name, topic.messages(keys, values, partition, metadata))

    def write_state(self, checkpoint: Checkpoint) -> None:
        for part in checkpoint.parts:
            self._send_state(to_records(part, self.request.identity, self.request.columns))

    def _send_state(self, records: Iterable[Record]) -> None:
        self._transaction().send(self._state.name, self._state.messages(records))

    def flush(self) -> None:
        self._transaction().flush()

    def publish(self) -> None:
        self._transaction().commit()
        self._in_transaction = False

    def _drop_writer(self) -> None:
        if self._writer:
            self._writer.close()
        self._writer, self._in_transaction = None, False

    def close(self) -> None:
        self._drop_writer()
        self._client.close()


class GroupSink(_KafkaSink):
    """For topics as input. Workers share the partitions, and the broker refuses a commit from
    one whose assignment has ended."""

    def __init__(self, output: TopicSettings, request: SinkRequest) -> None:
        timeout = output.connection.timeout
        super().__init__(output, request, f"{output.group}.{uuid.uuid4()}", timeout)
        self._topics = output.input_topics
        self._member: GroupMember | None = None
        self._generation: object = None
        if request.restart:
            self._state.erase(timeout + 2)
        self._state.prepare(len(request.partitions))

    def roll_back(self, outage: Outage) -> None:
        self._drop_writer()
        self._leave()

    def claim(self) -> Sequence[int] | None:
        super().claim()
        self._member = self._member or self._client.member(self._group, self._topics)
        if (assigned := self._member.join()) is None:
            self._client.topic(self._state.name)  # tells an outage from a slow rebalance
            return None
        # Should there be new partitions, the source refuses to go on before it reads any.
        self._claimed = [number for number in assigned if number in self.request.partitions]
        self._generation = self._member.generation()
        log.info("This worker has the partitions %s.", self._claimed)
        return self._claimed

    def stored(self) -> Iterator[Stored]:
        assert self._member
        # However long the state takes to read, the group must hear from this worker.
        for number, records in self._state.read(self._claimed, on_poll=self._check_membership):
            stored = from_records(number, records, self._state.place)
            committed = self._member.committed([(topic, number) for topic in self._topics])
            in_state = _offsets(
                {it.partition: it.position for it in stored.parts} if stored else {}
            )
            if stored and not committed:
                log.warning("The group's offsets have expired. Resuming from those in its state.")
            elif not committed.items() <= in_state.items():
                # A worker that has fallen out of the group may be seeing its successor's commits.
                self._check_membership()
                raise UserError(
                    f"The offsets of the group {self._group!r} on partition {number} do not "
                    f"match the topic {self._state.name!r}: they were moved, or the state was "
                    "lost. Going on would skip or repeat readings. Use --restart to start afresh."
                )
            if stored:
                yield stored

    def _check_membership(self) -> None:
        if not self._member or self._member.revoked():
            raise Reassigned

    def write(self, batches: list[OutputRows]) -> None:
        self._check_membership()
        super().write(batches)

    def write_position(self, checkpoint: Checkpoint) -> None:
        self._transaction().send_offsets(_offsets(checkpoint.positions), self._generation)

    def _leave(self) -> None:
        if self._member:
            self._member.close()
        self._member = None

    def close(self) -> None:
        self._drop_writer()
        self._leave()
        super().close()


def _offsets(positions: Mapping[int, Position]) -> dict[Partition, int]:
    return {
        partition: offset
        for number, position in positions.items()
        for partition, offset in offsets_of(number, position).items()
    }


class SoleSink(_KafkaSink):
    """For a file as input. The position is stored with the state, and since every process of the
    job has the same transactional id, a new one shuts out the old."""

    # The next run reads a last line without its line end again. This record holds the digest of
    # each message that was sent for it: any ticks that it brought on, and its own.
    _UNFINISHED = b"unfinished"

    def __init__(self, output: TopicSettings, request: SinkRequest) -> None:
        super().__init__(output, request, output.group, max(60, output.connection.timeout))
        self._unfinished = b""
        if request.restart:
            super().claim()
            self._drop_writer()
            self._state.erase(0)
        self._state.prepare(1)

    def roll_back(self, outage: Outage) -> None:
        if isinstance(outage, Fenced):
            raise ConnectionAbortedError(
                "Another process has taken over this job, or this one stalled until Kafka gave up "
                "on it. Nothing is lost: unless the other is running, run the command again."
            ) from outage
        self._drop_writer()

    def stored(self) -> Iterator[Stored]:
        for number, records in self._state.read(self._claimed):
            self._unfinished = records.get(self._UNFINISHED, b"")
            if stored := from_records(number, records, self._state.place):
                yield stored

    def _send(self, rows: OutputRows, estimates: list[bytes], rejects: list[bytes]) -> None:
        if not estimates and not rejects:
            return
        before = self._unfinished
        marks = b"".join(map(_digest, estimates + rejects)) if rows.provisional else b""
        estimates, rejects = self._unsent(estimates), self._unsent(rejects)
        if self._unfinished and (estimates or rejects):
            log.warning("The input's last line has grown. A second message follows its first.")
            self._unfinished = b""
        super()._send(rows, estimates, rejects)
        self._unfinished = marks or self._unfinished
        if self._unfinished != before:
            self._send_state([(0, self._UNFINISHED, self._unfinished or None)])

    def _unsent(self, messages: list[bytes]) -> list[bytes]:
        """Without those at the start that an earlier run sent, whose marks are then used up."""
        count = end = 0
        for message in messages if self._unfinished else ():
            if not self._unfinished.startswith(digest := _digest(message), end):
                break
            count, end = count + 1, end + len(digest)
        self._unfinished = self._unfinished[end:]
        return messages[count:]

    def finish(self) -> None:
        if self._in_transaction:
            commit(self, Checkpoint({}))


def _digest(message: bytes) -> bytes:
    return hashlib.sha256(message).digest()
