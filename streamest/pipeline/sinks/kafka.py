"""Estimates, rejects, state and offsets in one Kafka transaction."""

import hashlib
import logging
import uuid
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial

import polars as pl

from streamest.errors import UserError
from streamest.pipeline.job.job import PreparedJob
from streamest.pipeline.run.rows import OutputRows
from streamest.pipeline.sinks.base import Checkpoint, Progress, Sink, commit
from streamest.pipeline.sinks.encoding import encode_messages, encode_rejects
from streamest.pipeline.state.records import from_records, to_records
from streamest_connectors.batch import Position
from streamest_connectors.kafka.client import (
    Fenced,
    Member,
    Partition,
    Reassigned,
    Writer,
    connect,
)
from streamest_connectors.kafka.decoding import SHOWN_BYTES
from streamest_connectors.kafka.output import OutputTopic
from streamest_connectors.kafka.state import StateTopic

log = logging.getLogger(__name__)


class _KafkaSink(Sink):
    commit_interval = 0.0

    def __init__(
        self, plan: PreparedJob, partitions: list[int], transactional_id: str, seconds: float
    ):
        super().__init__(partitions)
        self._places, self._identity = plan.job.places, plan.identity()
        self._columns = plan.input_columns
        address = self._places.output_topic
        assert address
        self._client = connect(address.servers, self._places.kafka)
        count = len(partitions) if self._places.input_topics else -1
        self._output = OutputTopic(self._client, address.topics[0], count)
        self._rejects = OutputTopic(self._client, f"{address.topics[0]}.rejects", count)
        self._state = StateTopic(self._client, self._places.group)
        self._new_writer = partial(self._client.writer, transactional_id, seconds)
        self._writer: Writer | None = None
        self._in_transaction = False
        self._claimed = partitions
        self.rejects_place = f"the topic {self._rejects.name}"

    def claim(self) -> list[int] | None:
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
            keys = [None] * len(estimates) if known is None else known.cast(pl.Binary).to_list()
            records = self._output.records(keys[-len(estimates) :], estimates, rows.partition)
            self._transaction().send(self._output.name, records)
        if rejects:
            records = self._rejects.records([None] * len(rejects), rejects, rows.partition)
            self._transaction().send(self._rejects.name, records)

    def write_state(self, checkpoint: Checkpoint) -> None:
        for part in checkpoint.parts:
            records = to_records(part, self._identity, self._columns)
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

    def __init__(self, plan: PreparedJob, partitions: list[int], *, restart: bool) -> None:
        places = plan.job.places
        super().__init__(plan, partitions, f"{places.group}.{uuid.uuid4()}", places.kafka.timeout)
        assert places.input_topics
        self._topics = places.input_topics.topics
        self._member: Member | None = None
        self._generation: object = None
        if restart:
            self._state.erase(places.kafka.timeout + 2)
        self._state.prepare(len(partitions))

    def roll_back(self, outage: Exception) -> None:
        self._drop_writer()
        self._leave()

    def claim(self) -> list[int] | None:
        super().claim()
        self._member = self._member or self._client.member(self._places.group, self._topics)
        if (assigned := self._member.join()) is None:
            self._client.topic(self._state.name)  # tells an outage from a slow rebalance
            return None
        # Should there be new partitions, the source refuses to go on before it reads any.
        self._claimed = [number for number in assigned if number in self.partitions]
        self._generation = self._member.generation()
        log.info("This worker has the partitions %s.", self._claimed)
        return self._claimed

    def stored(self) -> Iterator[Progress]:
        assert self._member
        for number, records in self._state.read(self._claimed):
            part = from_records(number, records, self._identity, self._state.name)
            committed = self._member.committed([(topic, number) for topic in self._topics])
            in_state = _offsets({number: part.position} if part else {})
            if part and not committed:
                log.warning("The group's offsets have expired. Resuming from those in its state.")
            elif not committed.items() <= in_state.items():
                # A worker that has fallen out of the group may be seeing its successor's commits.
                self._check_membership()
                raise UserError(
                    f"The offsets of the group {self._places.group!r} on partition {number} do not "
                    f"match the topic {self._state.name!r}: they were moved, or the state was "
                    "lost. Going on would skip or repeat readings. Use --restart to start afresh."
                )
            if part:
                yield part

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

    def __init__(
        self, plan: PreparedJob, partitions: list[int], *, restart: bool, can_resume: bool
    ):
        places = plan.job.places
        super().__init__(plan, partitions, places.group, max(60, places.kafka.timeout))
        self._may_find_state = can_resume
        self._unfinished: bytes | None = None
        if restart:
            super().claim()
            self._drop_writer()
            self._state.erase(0)
        self._state.prepare(1)

    def roll_back(self, outage: Exception) -> None:
        if isinstance(outage, Fenced):
            raise ConnectionAbortedError(
                "Another process has taken over this job, or this one stalled until Kafka gave up "
                "on it. Nothing is lost: unless the other is running, run the command again."
            ) from outage
        self._drop_writer()

    def stored(self) -> Iterator[Progress]:
        for number, records in self._state.read(self._claimed):
            self._unfinished = records.get(self._UNFINISHED)
            if part := from_records(number, records, self._identity, self._state.name):
                if not self._may_find_state:
                    raise UserError(
                        f"The job has state in the topic {self._state.name!r}, and a pipe cannot "
                        "be resumed. Use --restart to start afresh."
                    )
                yield part
        self._may_find_state = True  # from now on it is this run's own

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
