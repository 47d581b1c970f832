"""One or more co-partitioned topics as a feed."""

import contextlib
import time
from collections.abc import Generator, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

from streamest_connectors.base import Input, Outage, Pace, Part, Resume, Source
from streamest_connectors.batch import Request
from streamest_connectors.errors import UserError
from streamest_connectors.files.options import InputOptions
from streamest_connectors.kafka.backlog import Backlog
from streamest_connectors.kafka.client import Edge, Partition, Topic, connect
from streamest_connectors.kafka.decoding import PartitionDecoder
from streamest_connectors.kafka.keys import KeyGuard
from streamest_connectors.kafka.lane import Lane
from streamest_connectors.kafka.options import (
    MESSAGE_KEY,
    MESSAGE_TIMESTAMP,
    Address,
    KafkaOptions,
    parse_address,
)
from streamest_connectors.kafka.topics import describe_inputs, patiently, read_ranges
from streamest_connectors.parsing.messages import object_fields
from streamest_connectors.parsing.names import as_hinted

_SAMPLE_MESSAGES = 200
_IDLE_SECONDS = 0.05
_SURVEY_SECONDS = 2.0
_FEWEST_ROWS = 500


class TopicInput(Input):
    options_type = InputOptions
    connection_type = KafkaOptions
    takes_codec = True
    connection: KafkaOptions

    @property
    def address(self) -> Address:
        return parse_address(self.options.path)

    @property
    def name(self) -> str:
        return ", ".join(self.address.topics)

    def checked(self, folder: Path) -> Self:
        parse_address(self.options.path)
        return self

    def identity(self) -> dict[str, Any]:
        return {"input": self.address.topics} | super().identity()

    def open(self, pace: Pace) -> Source:
        if pace.speed:
            raise UserError("--speed paces a file or a pipe, not a Kafka topic.")
        return TopicSource(self, pace.most_rows)


class TopicSource(Source):
    is_live = is_broker = True

    def __init__(self, input: TopicInput, batch_rows: int) -> None:
        assert input.codec is not None
        address, options, self._codec = input.address, input.connection, input.codec
        self._client = connect(address.servers, options)
        self._missing, self._check_keys = input.missing, options.check_keys
        self._topics = describe_inputs(self._client, address.topics)
        self.partitions = list(range(self._topics[address.topics[0]].partitions))
        self._most_rows, self._batch_seconds = batch_rows, options.timeout / 4
        self._first_ends = self._offsets(self.partitions, "stable")
        self._ends = dict(self._first_ends)
        self._backlog: Backlog | None = None

    def fields(self) -> list[str]:
        """The names in the first few messages. Later ones may hold others."""
        starts = self._offsets(self.partitions[:4], "start")
        ends = {
            at: min(start + _SAMPLE_MESSAGES, self._first_ends[at]) for at, start in starts.items()
        }
        values = [message[3] for _, message in read_ranges(self._client, starts, ends)]
        return [*object_fields(self._codec.decode(values).objects), MESSAGE_KEY, MESSAGE_TIMESTAMP]

    def columns(self, hints: Sequence[str], *, until_end: bool = False) -> list[str]:
        return list(dict.fromkeys([*as_hinted(self.fields(), hints), *hints]))

    def polls(
        self,
        request: Request,
        start: Mapping[int, Resume | None],
        *,
        until_end: bool = False,
        at_most: int | None = None,
    ) -> Generator[list[Part]]:
        self._refuse_unsafe(request)
        self._survey()
        offsets = self._starting_offsets(start)
        ends = {at: max(self._first_ends[at], offsets[at]) for at in offsets} if until_end else None
        if ends and at_most:
            ends = {at: min(end, offsets[at] + at_most) for at, end in ends.items()}
        guarded = len(self.partitions) > 1 and self._check_keys
        guard = KeyGuard(request.key) if guarded and request.key else None
        self._backlog = backlog = Backlog(self._client, offsets)
        lanes = []
        for number, resume in start.items():
            settled = resume.position.get("settled") if resume else None
            decoder = PartitionDecoder(
                number, request, self._missing, settled, guarded, self._codec
            )
            lanes.append(Lane(number, self._topics, decoder, backlog, guard))
            if guard and resume:
                guard.remember(number, resume.keys.to_list())
        with contextlib.closing(backlog):
            yield from self._follow(backlog, lanes, ends)
        yield [lane.part([], []) for lane in lanes if not lane.moved and not start[lane.number]]

    def _follow(
        self, backlog: Backlog, lanes: list[Lane], ends: dict[Partition, int] | None
    ) -> Generator[list[Part]]:
        surveyed_at, rows = time.monotonic(), self._resized(0, 0)
        while ends is None or any(backlog.position(at) < end for at, end in ends.items()):
            try:
                backlog.fetch(rows, _IDLE_SECONDS, ends)
                if time.monotonic() - surveyed_at > _SURVEY_SECONDS:
                    self._survey()
                    surveyed_at = time.monotonic()
                elif len(self._topics) > 1 and not ends and any(backlog.waiting.values()):
                    self._ends |= self._client.offsets(list(backlog.waiting), "stable")
            except Outage as outage:
                self.in_outage = True
                backlog.start_over(outage)
                yield []
            else:
                self.in_outage, started = False, time.monotonic()
                parts = [part for lane in lanes if (part := lane.next_part(ends or self._ends))]
                yield parts
                if 2 * sum(part.batch.height for part in parts) >= rows:
                    rows = self._resized(rows, time.monotonic() - started)

    def _resized(self, rows: int, seconds: float) -> int:
        """The next batch's size. One that outlasted its transaction would be retried for ever."""
        fitting = int(rows * min(4, self._batch_seconds / max(seconds, 1e-6)))
        return min(self._most_rows, max(_FEWEST_ROWS, fitting))

    def _refuse_unsafe(self, request: Request) -> None:
        if len(self.partitions) > 1 and request.key is None:
            raise UserError(
                f"The input has {len(self.partitions)} partitions and the job has no 'key', so one "
                f'filter would be split between them. Set key, for example to "{MESSAGE_KEY}", '
                "or use a topic with one partition."
            )
        if len(self._topics) > 1 and request.time is None:
            raise UserError(
                f'Topics are merged by time. Set time, for example to "{MESSAGE_TIMESTAMP}".'
            )

    def _survey(self) -> None:
        for name, known in self._topics.items():
            _check_unchanged(name, known, self._client.topic(name))
        self._ends |= self._client.offsets(list(self._ends), "stable")

    def _offsets(self, numbers: Sequence[int], edge: Edge) -> dict[Partition, int]:
        wanted = [(name, number) for number in numbers for name in self._topics]
        return patiently(
            lambda: self._client.offsets(wanted, edge) if wanted else {}, "list offsets"
        )

    def _starting_offsets(self, start: Mapping[int, Resume | None]) -> dict[Partition, int]:
        offsets, ends = self._offsets(list(start), "start"), self._offsets(list(start), "end")
        for (name, number), first in offsets.items():
            if resume := start[number]:
                _check_unchanged(name, Topic(*resume.position["topics"][name]), self._topics[name])
                offset = offsets[name, number] = resume.position["offsets"][name]
                if not first <= offset <= ends[name, number]:
                    raise UserError(
                        f"The job stopped at offset {offset} of partition {number} of {name!r}, "
                        f"which is out of range: Kafka now holds {first} to {ends[name, number]}. "
                        "Readings were lost. Use --restart to start afresh."
                    )
        return offsets

    def lag(self) -> int | None:
        if (backlog := self._backlog) is None:
            return None
        return sum(max(0, self._ends[at] - backlog.position(at)) for at in backlog.waiting)

    def close(self) -> None:
        self._client.close()


def _check_unchanged(name: str, before: Topic, now: Topic | None) -> None:
    if now is None or now.id != before.id:
        raise UserError(
            f"The input topic {name!r} has been deleted or replaced. Use --restart to start afresh."
        )
    if now.partitions != before.partitions:
        raise UserError(
            f"The partition count of {name!r} changed from {before.partitions} to "
            f"{now.partitions}, so keys have moved away from their states. "
            "Use --restart to start afresh."
        )
