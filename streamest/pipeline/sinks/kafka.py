"""A topic as a job's output."""

import contextlib
import uuid
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Self

import polars as pl

from streamest.errors import UserError
from streamest.pipeline.sinks.base import Output, Sink, SinkRequest
from streamest.pipeline.sinks.encoding import encode_messages
from streamest.pipeline.sinks.kafka_messages import TopicOutputOptions, with_registry
from streamest.pipeline.sinks.kafka_transactions import GroupSink, SoleSink, TopicSettings
from streamest.pipeline.state.progress import Stored
from streamest.pipeline.state.records import from_records
from streamest_connectors.batch import Request
from streamest_connectors.kafka.client import connect
from streamest_connectors.kafka.options import (
    ARRIVAL_TIME,
    MESSAGE_KEY,
    MESSAGE_TIMESTAMP,
    SCHEME,
    Address,
    KafkaOptions,
    default_group,
    parse_address,
)
from streamest_connectors.kafka.output import OutputTopic
from streamest_connectors.kafka.source import TopicInput
from streamest_connectors.kafka.state import StateTopic
from streamest_connectors.parsing.keys import read_keys

_FEED_TRANSACTION_SECONDS = 60


class TopicOutput(Output):
    options_type = TopicOutputOptions
    connection_type = KafkaOptions
    keeps_integers = True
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
        if inputs and not inputs.shares_a_server(output):
            raise UserError(
                "input and output must name the same Kafka broker, since one transaction covers "
                "both."
            )
        if inputs and output.topics[0] in inputs.topics:
            raise UserError(f"The output topic {output.topics[0]!r} is also the input.")
        options = self.with_format(["jsonl", "avro"]).options
        return replace(self, options=with_registry(options, self.input, folder))

    def with_events(self, place: str, folder: Path) -> Self:
        events = parse_address(place) if place.startswith(SCHEME) else None
        if not events or len(events.topics) > 1 or not events.shares_a_server(self.address):
            raise UserError(
                "events: with a topic as output, they go to one topic on the same Kafka broker, "
                "since one transaction covers both."
            )
        output, inputs = self.address.topics[0], self.input_topics
        taken = [
            output,
            f"{output}.rejects",
            f"{self.group}.state",
            *(inputs.topics if inputs else ()),
        ]
        if events.topics[0] in taken:
            raise UserError(f"events: the job already uses the topic {events.topics[0]!r}.")
        return replace(self, events=place)

    def open(self, request: SinkRequest) -> Sink:
        inputs = self.input_topics.topics if self.input_topics else ()
        events = parse_address(self.events).topics[0] if self.events else None
        settings = TopicSettings(
            self.address, self.options, self.connection, self.group, inputs, events
        )
        return (GroupSink if inputs else SoleSink)(settings, request)

    def read_state(self) -> Iterator[Stored]:
        with contextlib.closing(connect(self.address.servers, self.connection)) as client:
            state = StateTopic(client, self.group)
            topic = client.topic(state.name)
            tables = list(state.read(range(topic.partitions if topic else 0), "stable"))
        return filter(None, (from_records(*table, state.place) for table in tables))

    def write_feed(
        self, frames: Iterable[pl.DataFrame], request: Request, partitions: int | None
    ) -> None:
        """All messages go to the first topic. Any others are made, so that the job can start."""
        name = f"streamest-{uuid.uuid4()}"
        with contextlib.closing(connect(self.address.servers, self.connection)) as client:
            topic, *_ = [OutputTopic(client, it, partitions or -1) for it in self.address.topics]
            writer = client.writer(name, _FEED_TRANSACTION_SECONDS, topic.batch_bytes)
            with contextlib.closing(writer):
                for frame in frames:
                    texts, _ = read_keys(frame, request.key_columns)
                    keys = (
                        [None] * frame.height if texts is None else texts.cast(pl.Binary).to_list()
                    )
                    fields = frame.drop(MESSAGE_KEY, MESSAGE_TIMESTAMP, ARRIVAL_TIME, strict=False)
                    writer.begin()
                    writer.send(topic.name, topic.messages(keys, encode_messages(fields)))
                    writer.flush()
                    writer.commit()
            topic.await_commits()
