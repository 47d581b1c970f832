"""One or more co-partitioned topics as a feed."""

import contextlib
import itertools
import time
from collections import Counter, defaultdict
from collections.abc import Generator, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import polars as pl

from streamest_connectors.base import Input, Outage, Pace, Part, Resume, Source
from streamest_connectors.batch import Position, Request
from streamest_connectors.codecs.decoder import SAMPLE_ROWS, message_fields
from streamest_connectors.errors import UserError
from streamest_connectors.feed_time import LOOKAHEAD
from streamest_connectors.kafka.backlog import Backlog
from streamest_connectors.kafka.client import Partition, Topic, connect
from streamest_connectors.kafka.decoding import PartitionDecoder
from streamest_connectors.kafka.feed import PartitionFeed
from streamest_connectors.kafka.guard import KeyGuard
from streamest_connectors.kafka.keys import MessageKeys, key_field_names
from streamest_connectors.kafka.options import (
    MESSAGE_KEY,
    MESSAGE_TIMESTAMP,
    Address,
    KafkaOptions,
    TopicOptions,
    parse_address,
)
from streamest_connectors.kafka.partitioners import fitting_partitioners, place_keys
from streamest_connectors.kafka.positions import (
    check_in_range,
    check_unchanged,
    make_position,
    offsets_of,
)
from streamest_connectors.kafka.topics import (
    describe_inputs,
    list_offsets,
    read_ranges,
    visible_config,
)
from streamest_connectors.parsing.names import as_hinted

_SAMPLE_MESSAGES = 200
_RECENT_MESSAGES = 10_000
_POLL_SECONDS = 0.2  # a poll returns as soon as a message comes
_HURRIED_POLL_SECONDS = 0.02
_REFRESH_SECONDS = 2.0
_FEWEST_ROWS = 500


class TopicInput(Input):
    options_type = TopicOptions
    connection_type = KafkaOptions
    takes_codec = True
    options: TopicOptions
    connection: KafkaOptions

    @property
    def address(self) -> Address:
        return parse_address(self.options.path)

    @property
    def name(self) -> str:
        return ", ".join(self.address.topics)

    def checked(self, folder: Path) -> Self:
        _ = self.address, self.options.start_query  # each refuses a bad value
        return self

    def identity(self) -> dict[str, Any]:
        return {"input": self.address.topics} | super().identity() | {"input.start": None}

    def partitions(self) -> Sequence[int]:
        with contextlib.closing(TopicSource(self, _FEWEST_ROWS)) as source:
            return source.partitions

    def open(self, pace: Pace) -> Source:
        if pace.speed:
            raise UserError("--speed paces a file or a pipe, not a Kafka topic.")
        return TopicSource(self, pace.most_rows)


class TopicSource(Source):
    """Each of its partitions reads those of Kafka's that have its number, or else all of them."""

    is_live = is_broker = True

    def __init__(self, input: TopicInput, most_rows: int) -> None:
        assert input.codec is not None
        self._options, self._connection, self._codec = input.options, input.connection, input.codec
        self._client = connect(input.address.servers, input.connection)
        self._topics = describe_inputs(self._client, input.address.topics)
        self._count = self._topics[input.address.topics[0]].partitions
        self.partitions = [0] if self._options.merge_partitions else list(range(self._count))
        self._most_rows = most_rows
        self._first_ends = list_offsets(self._client, self._behind(self.partitions), "stable")
        self._ends = dict(self._first_ends)
        self._backlog: Backlog | None = None

    def _behind(self, numbers: Sequence[int]) -> list[Partition]:
        if numbers and self._options.merge_partitions:
            numbers = range(self._count)
        return [(name, number) for number in numbers for name in self._topics]

    def columns(self, hints: Sequence[str], *, until_end: bool = False) -> list[str]:
        """The names in the first few messages, and the hints, since later ones may hold others."""
        starts = list_offsets(self._client, self._behind(self.partitions[:4]), "start")
        ends = {
            at: min(start + _SAMPLE_MESSAGES, self._first_ends[at]) for at, start in starts.items()
        }
        messages = [message for _, message in read_ranges(self._client, starts, ends)]
        keys, _ = MessageKeys(self._codec).decode(key for _, _, key, _, _ in messages)
        names = message_fields(self._codec, [value for _, _, _, value, _ in messages])
        names += [MESSAGE_KEY, MESSAGE_TIMESTAMP, *key_field_names(keys)]
        return list(dict.fromkeys([*as_hinted(names, hints), *hints]))

    def polls(
        self,
        request: Request,
        start: Mapping[int, Resume | None],
        *,
        until_end: bool = False,
        at_most: int | None = None,
    ) -> Generator[list[Part]]:
        self._refuse_unsafe(request)
        self._refresh()
        offsets = self._starting_offsets(start, at_most)
        ends = {at: max(self._first_ends[at], offsets[at]) for at in offsets} if until_end else None
        if ends and at_most:
            ends = {at: min(end, offsets[at] + at_most) for at, end in ends.items()}
        lookahead = LOOKAHEAD if self._merges else SAMPLE_ROWS
        self._backlog = backlog = Backlog(self._client, offsets, lookahead, self._compacted())
        guard = KeyGuard() if len(self.partitions) > 1 and self._connection.check_keys else None
        feeds = []
        for number, resume in start.items():
            decoder = PartitionDecoder(number, request, self._options, self._codec, resume, guard)
            partitions, position = self._behind([number]), resume.position if resume else {}
            feeds.append(
                PartitionFeed(number, partitions, self._topics, decoder, backlog, position)
            )
        with contextlib.closing(backlog):
            if self._options.start_query != "start":
                # Committed at once, or the next run would skip what came in between.
                yield _first_parts(feeds)
            yield from self._follow(backlog, feeds, ends)
        yield _first_parts(feeds)

    @property
    def _merges(self) -> bool:
        return len(self._behind([0])) > 1

    def _follow(
        self, backlog: Backlog, feeds: list[PartitionFeed], ends: dict[Partition, int] | None
    ) -> Generator[list[Part]]:
        refreshed_at, limit = time.monotonic(), min(self._most_rows, _FEWEST_ROWS)
        if self._codec.rows:  # there is no telling yet how many rows a message holds
            limit = 1
        while ends is None or any(backlog.position(at) < end for at, end in ends.items()):
            parts, earlier_ends = [], ends or dict(self._ends)
            seconds = _HURRIED_POLL_SECONDS if ends or self.lag() else _POLL_SECONDS
            try:
                moved = backlog.fetch(limit, seconds, earlier_ends, stop_at_ends=ends is not None)
                waiting = any(backlog.waiting.values())
                if time.monotonic() - refreshed_at > _REFRESH_SECONDS:
                    self._refresh()
                    refreshed_at = time.monotonic()
                elif waiting and self._merges and not ends:
                    self._ends |= self._client.offsets(list(backlog.waiting), "stable")
                started = time.monotonic()
                for feed in feeds if moved or waiting else ():
                    if part := feed.next_part(ends or self._ends, earlier_ends):
                        parts.append(part)
            except Outage as outage:
                self.in_outage = True
                backlog.start_over(outage)
                yield parts
            else:
                self.in_outage = False
                yield parts
                limit = self._next_limit(limit, parts, time.monotonic() - started)

    def _next_limit(self, messages: int, parts: list[Part], seconds: float) -> int:
        """How many messages to ask for next, given what asking for so many brought.

        A batch that outlasted its transaction would be retried for ever.
        """
        rows = sum(part.batch.height for part in parts)
        if 2 * rows < messages:
            return messages
        growth = min(4, self._connection.timeout / 4 / max(seconds, 1e-6))
        next_rows = min(self._most_rows, max(_FEWEST_ROWS, int(rows * growth)))
        rows_per_message = max(1, rows / messages)
        return max(1, int(next_rows / rows_per_message))

    def _refuse_unsafe(self, request: Request) -> None:
        if len(self.partitions) > 1 and not request.key_columns:
            raise UserError(
                f"The input has {len(self.partitions)} partitions and the job has no 'key', so one "
                f'filter would be split between them. Set key, for example to "{MESSAGE_KEY}", '
                "or set merge_partitions = true in 'input'."
            )
        if self._merges and request.time is None:
            raise UserError(
                "Topics and partitions are merged by time. "
                f'Set time, for example to "{MESSAGE_TIMESTAMP}".'
            )

    def _refresh(self) -> None:
        for name, known in self._topics.items():
            self._topics[name] = check_unchanged(name, known, self._client.topic(name))
        self._ends |= self._client.offsets(list(self._ends), "stable")

    def _compacted(self) -> list[str]:
        """The input topics that may have lost messages, unless the job accepts that."""
        if self._connection.allow_compacted:
            return []
        configs = {name: visible_config(self._client, name) for name in self._topics}
        return [name for name in configs if "compact" in configs[name].get("cleanup.policy", "")]

    def _starting_offsets(
        self, start: Mapping[int, Resume | None], sample: int | None
    ) -> dict[Partition, int]:
        partitions = self._behind(list(start))
        firsts = list_offsets(self._client, partitions, "start")
        ends = list_offsets(self._client, partitions, "end")
        offsets = self._new_offsets(self._behind([it for it in start if not start[it]]))
        if sample:  # a trial needs messages, even where the job would wait for new ones
            offsets = {
                at: max(firsts[at], min(offset, self._first_ends[at] - sample))
                for at, offset in offsets.items()
            }
        for number, resume in start.items():
            if resume:
                for name, now in self._topics.items():
                    check_unchanged(name, Topic(*resume.position["topics"][name]), now)
                for at, offset in offsets_of(number, resume.position).items():
                    check_in_range(at, offset, firsts[at], ends[at])
                    offsets[at] = offset
        return offsets

    def _new_offsets(self, partitions: Sequence[Partition]) -> dict[Partition, int]:
        """Where a new job begins."""
        if (query := self._options.start_query) == "stable":
            return {at: self._first_ends[at] for at in partitions}
        found = list_offsets(self._client, partitions, query)
        return {at: self._first_ends[at] if offset < 0 else offset for at, offset in found.items()}

    def first_position(self, partition: int) -> Position:
        offsets = self._new_offsets(self._behind([partition]))
        return make_position(partition, offsets, self._topics) | {"heirs": None}

    def partitions_of(self, keys: pl.Series, request: Request) -> np.ndarray:
        """By the recent messages if they tell, and else by all."""
        self._refuse_unsafe(request)
        if len(self.partitions) == 1:
            return np.zeros(len(keys), np.int64)
        wanted, chosen = keys.to_list(), self._connection.partitioner
        firsts = list_offsets(self._client, list(self._first_ends), "start")
        recent = {at: max(firsts[at], self._first_ends[at] - _RECENT_MESSAGES) for at in firsts}
        seen = self._keys_from(recent, request)
        can_hash = chosen or len(fitting_partitioners(seen, self._count)) == 1
        if recent != firsts and not can_hash and not seen.keys() >= set(wanted):
            seen = self._keys_from(firsts, request)
        return np.array(place_keys(wanted, seen, self._count, chosen), np.int64)

    def _keys_from(self, starts: Mapping[Partition, int], request: Request) -> dict[str, int]:
        """The partition that holds most of each key's messages."""
        keys_only = replace(request, numbers=(), keep=(), time=None, degrees={})
        decoder = PartitionDecoder(0, keys_only, self._options, self._codec, None, None)
        counts: dict[str, Counter[int]] = defaultdict(Counter)
        found = read_ranges(self._client, starts, self._first_ends)
        for partition, run in itertools.groupby(found, key=lambda item: item[0]):
            while messages := [message for _, message in itertools.islice(run, _RECENT_MESSAGES)]:
                keys = decoder.decode([partition] * len(messages), messages).batch.keys
                assert keys is not None
                for key, count in Counter(keys.to_list()).items():
                    counts[key][partition[1]] += count
        return {key: counted.most_common(1)[0][0] for key, counted in counts.items()}

    def lag(self) -> int | None:
        if (backlog := self._backlog) is None:
            return None
        return sum(max(0, self._ends[at] - backlog.position(at)) for at in backlog.waiting)

    def close(self) -> None:
        self._client.close()


def _first_parts(feeds: Iterable[PartitionFeed]) -> list[Part]:
    return [feed.empty_part() for feed in feeds if not feed.has_position]
