"""Estimates, rejects, state and offsets in one Kafka transaction."""

import contextlib
import hashlib
import logging
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Self

import polars as pl

from streamest.errors import UserError
from streamest.pipeline.rows import OutputRows
from streamest.pipeline.sinks.base import Output, Sink, SinkRequest, commit
from streamest.pipeline.sinks.encoding import encode_messages, encode_rejects
from streamest.pipeline.state.progress import Checkpoint, Stored
from streamest.pipeline.state.records import from_records, to_records
from streamest_connectors.base import Outage, Reassigned
from streamest_connectors.batch import Position, Request
from streamest_connectors.kafka.client import (
    Fenced,
    Member,
    Partition,
    Writer,
    connect,
)
from streamest_connectors.kafka.decoding import SHOWN_BYTES
from streamest_connectors.kafka.options import (
    MESSAGE_KEY,
    MESSAGE_TIMESTAMP,
    Address,
    KafkaOptions,
    default_group,
    parse_address,
)
from streamest_connectors.kafka.output import OutputTopic
from streamest_connectors.kafka.source import TopicInput
from streamest_connectors.kafka.state import StateTopic

log = logging.getLogger(__name__)


_FEED_TRANSACTION_SECONDS = 60


class TopicOutput(Output):
    connection_type = KafkaOptions
    most_input_bytes = 2**18  # so that a slow link can send a transaction's estimates in time
    connection: KafkaOptions

    @property
    def address(self) -> Address:
        return parse_address(self.options.path)

    @property
    def input_topics(self) -> Address | None:
        return self.input.address if isinstance(self.input, TopicInput) else None

    @property
    def group(self) -> str:
        """Names the consumer group and the state topic."""
        inputs = self.input_topics.topics if self.input_topics else ()
        return self.connection.group or default_group(inputs, self.address.topics[0])

    def checked(self, folder: Path) -> Self:
        inputs, output = self.input_topics, self.address
        if self.input and len(output.topics) > 1:
            raise UserError("output: a job writes to one topic.")
        if inputs and set(inputs.servers.split(",")).isdisjoint(output.servers.split(",")):
            raise UserError(
                "input and output must name the same Kafka broker, since one transaction covers "
                "both."
            )
        if inputs and output.topics[0] in inputs.topics:
            raise UserError(f"The output topic {output.topics[0]!r} is also the input.")
        return self.with_format(["jsonl"])

    def open(self, request: SinkRequest) -> Sink:
        return (GroupSink if self.input_topics else SoleSink)(self, request)

    def read_state(self) -> Iterator[Stored]:
        with contextlib.closing(connect(self.address.servers, self.connection)) as client:
            state = StateTopic(client, self.group)
            topic = client.topic(state.name)
            tables = list(state.read(range(topic.partitions if topic else 0), "stable"))
        return filter(None, (_stored(*table, state.name) for table in tables))

    def write_feed(
        self, frames: Iterable[pl.DataFrame], request: Request, partitions: int | None
    ) -> None:
        """All messages go to the first topic. Any others are made, so that the job can start."""
        key, name = request.key, f"streamest-{uuid.uuid4()}"
        with contextlib.closing(connect(self.address.servers, self.connection)) as client:
            topic, *_ = [OutputTopic(client, it, partitions or -1) for it in self.address.topics]
            with contextlib.closing(client.writer(name, _FEED_TRANSACTION_SECONDS)) as writer:
                for frame in frames:
                    keys = frame[key].cast(pl.Binary).to_list() if key else [None] * frame.height
                    fields = frame.drop(MESSAGE_KEY, MESSAGE_TIMESTAMP, strict=False)
                    writer.begin()
                    writer.send(topic.name, topic.records(keys, encode_messages(fields)))
                    writer.flush()
                    writer.commit()


def _stored(number: int, records: Mapping[bytes, bytes], topic: str) -> Stored | None:
    return from_records(number, records, f"the topic {topic!r}")


class _KafkaSink(Sink):
    commit_interval = 0.0

    def __init__(
        self, output: TopicOutput, request: SinkRequest, transactional_id: str, seconds: float
    ):
        super().__init__(request)
        self._group, address, partitions = output.group, output.address, request.partitions
        self._client = connect(address.servers, output.connection)
        count = len(partitions) if output.input_topics else -1
        self._output = OutputTopic(self._client, address.topics[0], count)
        self._rejects = OutputTopic(self._client, f"{address.topics[0]}.rejects", count)
        self._state = StateTopic(self._client, self._group)
        self._new_writer = partial(self._client.writer, transactional_id, seconds)
        self._writer: Writer | None = None
        self._in_transaction = False
        self._claimed = partitions
        self.rejects_place = f"the topic {self._rejects.name}"

    def claim(self) -> Sequence[int] | None:
        # By taking the same id, a new producer settles its predecessor's transaction one way or
        # the other, before the state is read.
        self._writer = self._writer or self._new_writer()
        return self._claimed

    def _transaction(self) -> Writer:
        assert self._writer
        if not self._in_transaction:
            self._in_transaction = True
            self._writer.begin()
        return self._writer

    def write(self, batches: list[OutputRows]) -> None:
        for rows in batches:
            # A garbled line can be longer than a message may be.
            rejects = [replace(it, text=it.text[:SHOWN_BYTES]) for it in rows.rejects]
            self._send(rows, encode_messages(rows.table), encode_rejects(rejects).splitlines())

    def _send(self, rows: OutputRows, estimates: list[bytes], rejects: list[bytes]) -> None:
        """Send the last so many of the rows."""
        if estimates:
            known = rows.message_keys
            keys = [None] * len(estimates) if known is None else known.to_list()
            records = self._output.records(keys[-len(estimates) :], estimates, rows.partition)
            self._transaction().send(self._output.name, records)
        if rejects:
            records = self._rejects.records([None] * len(rejects), rejects, rows.partition)
            self._transaction().send(self._rejects.name, records)

    def write_state(self, checkpoint: Checkpoint) -> None:
        for part in checkpoint.parts:
            records = to_records(part, self.request.identity, self.request.columns)
            self._transaction().send(self._state.name, records)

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

    def __init__(self, output: TopicOutput, request: SinkRequest) -> None:
        timeout = output.connection.timeout
        super().__init__(output, request, f"{output.group}.{uuid.uuid4()}", timeout)
        assert output.input_topics
        self._topics = output.input_topics.topics
        self._member: Member | None = None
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
        for number, records in self._state.read(self._claimed):
            stored = _stored(number, records, self._state.name)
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
        (topic, number): offset
        for number, position in positions.items()
        for topic, offset in position["offsets"].items()
    }


class SoleSink(_KafkaSink):
    """For a file as input. The position is stored with the state, and since every process of the
    job has the same transactional id, a new one shuts out the old."""

    # Marks the message for a last line without its line end, which the next run reads again.
    _UNFINISHED = b"unfinished"

    def __init__(self, output: TopicOutput, request: SinkRequest) -> None:
        super().__init__(output, request, output.group, max(60, output.connection.timeout))
        self._unfinished: bytes | None = None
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
            self._unfinished = records.get(self._UNFINISHED)
            if stored := _stored(number, records, self._state.name):
                yield stored

    def _send(self, rows: OutputRows, estimates: list[bytes], rejects: list[bytes]) -> None:
        if not estimates and not rejects:
            return
        mark = _digest((estimates or rejects)[-1]) if rows.provisional else None
        if sent := self._unfinished:
            for messages in (estimates, rejects):
                if messages and _digest(messages[0]) == sent:
                    del messages[0]
                    break
            else:
                log.warning("The input's last line has grown. A second message follows its first.")
        super()._send(rows, estimates, rejects)
        if mark != sent:
            self._transaction().send(self._state.name, [(0, self._UNFINISHED, mark)])
            self._unfinished = mark

    def finish(self) -> None:
        if self._in_transaction:
            commit(self, Checkpoint({}))


def _digest(message: bytes) -> bytes:
    return hashlib.sha256(message).digest()
