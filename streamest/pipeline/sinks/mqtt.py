"""Estimates as MQTT messages, with the state in a SQLite file.

MQTT has no transactions. So the messages are committed with the state, in an outbox, and published
afterwards. A crash can repeat some of them, byte for byte, but never contradicts or loses one.
"""

import contextlib
import hashlib
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Self

import msgspec
import polars as pl

from streamest.errors import UserError
from streamest.pipeline.rows import OutputRows, Records
from streamest.pipeline.sinks.base import Output, Sink, SinkRequest, commit
from streamest.pipeline.sinks.database.sqlite import Sqlite
from streamest.pipeline.sinks.database.state import StateTable, read_state
from streamest.pipeline.sinks.encoding import encode_messages, encode_rejects
from streamest.pipeline.state.progress import Checkpoint, Stored
from streamest_connectors.base import Outage, local_path
from streamest_connectors.batch import Reject, Request
from streamest_connectors.mqtt import topics
from streamest_connectors.mqtt.decoding import ARRIVAL, SHOWN_BYTES, TOPIC
from streamest_connectors.mqtt.options import Address, MqttOptions, parse_address
from streamest_connectors.mqtt.publisher import Outgoing, Publisher
from streamest_connectors.mqtt.source import MqttInput

_STATE = "state"


class PublicationOptions(msgspec.Struct, frozen=True):
    """The `output` table of a job that writes MQTT."""

    path: str
    retain: bool = False
    checkpoint: str | None = None


class MqttOutput(Output):
    """Its `events` is a topic."""

    options_type = PublicationOptions
    connection_type = MqttOptions
    most_input_bytes = 2**16  # which bounds what a crash repeats
    keeps_integers = True
    options: PublicationOptions
    connection: MqttOptions

    @property
    def address(self) -> Address:
        return parse_address(self.options.path, self.connection)

    @property
    def name(self) -> str:
        return str(self.address)

    @property
    def format(self) -> str:
        return "jsonl"

    @property
    def files(self) -> list[Path]:
        return [Path(self.options.checkpoint)] if self.options.checkpoint else []

    @property
    def rejects_topic(self) -> str:
        """Beside the estimates, where a wildcard for those does not reach."""
        return f"{self.address.topic.partition('{')[0].rstrip('/')}.rejects"

    def checked(self, folder: Path) -> Self:
        address = self.address
        if self.input:  # or else it may be the input's own filter, for a simulated feed
            for topic in (address.topic, self.rejects_topic):
                self._check_topic(topic, "output")
        # Distinct addresses may be spelled alike in a file's name.
        digest = hashlib.sha256(str(address).encode()).hexdigest()[:8]
        words = "-".join(re.findall(r"[A-Za-z0-9]+", address.topic))[:60]
        path = local_path(self.options.checkpoint or f"mqtt-{words}-{digest}.checkpoint", folder)
        return replace(self, options=msgspec.structs.replace(self.options, checkpoint=path))

    def _check_topic(self, topic: str, key: str) -> None:
        topics.check_template(topic, key)
        if not isinstance(self.input, MqttInput):
            return
        heard = self.input.address
        if heard.broker == self.address.broker and topics.may_match(heard.topic, topic):
            raise UserError(
                f"{key}: the input {heard.topic!r} covers {topic!r}, so the job would read its "
                "own messages."
            )

    def with_events(self, place: str, folder: Path) -> Self:
        address = parse_address(place, self.connection) if place.startswith("mqtt") else None
        if address is None or address.broker != self.address.broker:
            raise UserError("events: beside this output, they go to a topic of the same broker.")
        self._check_topic(address.topic, "events")
        return replace(self, events=address.topic)

    def open(self, request: SinkRequest) -> Sink:
        return MqttSink(self, request)

    def read_state(self) -> Iterator[Stored]:
        exists = self.files and self.files[0].exists()
        return read_state(Sqlite(self.files[0]), _STATE) if exists else iter(())

    def write_feed(
        self, frames: Iterable[pl.DataFrame], request: Request, partitions: int | None
    ) -> None:
        with contextlib.closing(Publisher(self.address, self.connection)) as link:
            link.open()
            for frame in frames:
                template = topics.feed_template(self.address.topic, frame.columns)
                fields = [it for it in frame.columns if not it.startswith((TOPIC, ARRIVAL))]
                payloads = encode_messages(frame[fields])
                pairs = zip(topics.filled(template, frame), payloads, strict=True)
                for _ in link.send([(topic, payload, False) for topic, payload in pairs]):
                    pass


class MqttSink(Sink):
    commit_interval = 0.0
    keeps_a_log = True

    def __init__(self, output: MqttOutput, request: SinkRequest) -> None:
        super().__init__(request)
        self._output, self._topic = output, output.address.topic
        self.rejects_place = f"the topic {output.rejects_topic}"
        topics.check_fields(self._topic, request.output_columns)
        keys_and_times = [*request.request.key_columns, *request.request.time_columns]
        topics.check_fields(output.events or "", [*keys_and_times, "event"])
        self._held: list[Outgoing] = []
        self._delivered = 0  # of the messages in the outbox
        with contextlib.ExitStack() as undo:
            self._link = undo.enter_context(contextlib.closing(self._connect()))
            self._database = undo.enter_context(contextlib.closing(Sqlite(output.files[0])))
            if not self._database.lock(_STATE):
                raise UserError(f"Another process is already writing {output.name}.")
            self._state = StateTable(self._database, _STATE)
            self._database.execute("CREATE TABLE IF NOT EXISTS outbox (messages BLOB)")
            undo.pop_all()

    def _connect(self) -> Publisher:
        link = Publisher(self._output.address, self._output.connection)
        link.open()
        return link

    def claim(self) -> Sequence[int]:
        if self._link.is_lost:
            self._link = self._connect()
        self._state.load(restart=self.request.restart)
        if self._state.head:
            self._empty_outbox()
        return self.request.partitions

    def roll_back(self, outage: Outage) -> None:
        self._held.clear()
        self._link.close()
        self._database.reconnect()

    def stored(self) -> Iterator[Stored]:
        return self._state.stored()

    def write(self, batches: list[OutputRows]) -> None:
        for rows in batches:
            messages = self._messages(rows)
            head = self._state.head
            if not rows.provisional and not (messages and head and head.unfinished):
                self._held += messages
                continue
            # A last line without its line end is read again, and sent again only if it has grown.
            head = self._state.begin(self.request)
            sent = list(head.unfinished)
            for message in messages:
                if message[:2] in sent:
                    sent.remove(message[:2])
                else:
                    self._held.append(message)
            head.unfinished = [message[:2] for message in messages] if rows.provisional else []

    def _messages(self, rows: OutputRows) -> list[Outgoing]:
        output, messages = self._output, []
        tables: list[tuple[str, Records, bool]] = [(self._topic, rows, output.options.retain)]
        if output.events and rows.events:
            tables.append((output.events, rows.events, False))
        for template, records, retain in tables:
            payloads = encode_messages(records.table, records.integer_times)
            pairs = zip(topics.filled(template, records.table), payloads, strict=True)
            messages += [(topic, payload, retain) for topic, payload in pairs]
        rejects = [replace(it, text=it.text[:SHOWN_BYTES]) for it in rows.rejects]
        return messages + [self._as_message(reject) for reject in rejects]

    def _as_message(self, reject: Reject) -> Outgoing:
        return self._output.rejects_topic, encode_rejects([reject]).rstrip(), False

    def write_state(self, checkpoint: Checkpoint) -> None:
        self._state.append(checkpoint, self.request)

    def flush(self) -> None:
        self._database.execute("DELETE FROM outbox")  # of the job before a --restart
        if self._held:
            encoded = msgspec.msgpack.encode(self._held)
            self._database.execute("INSERT INTO outbox VALUES (?)", [encoded])
            self._held = []

    def write_position(self, checkpoint: Checkpoint) -> None:
        self._state.write_head(checkpoint.positions, self.request)

    def publish(self) -> None:
        self._state.commit()
        self._empty_outbox()

    def _empty_outbox(self) -> None:
        for (encoded,) in self._database.execute("SELECT messages FROM outbox"):
            messages = msgspec.msgpack.decode(encoded, type=list[Outgoing])
            for _ in self._link.send(list(map(self._sendable, messages[self._delivered :]))):
                self._delivered += 1
            self._database.execute("DELETE FROM outbox")
            self._delivered = 0

    def _sendable(self, message: Outgoing) -> Outgoing:
        """One that is too long for the broker would otherwise block the outbox for good."""
        if self._link.takes(message):
            return message
        reason = "the broker takes no message as long as this output"
        start = message[1][:100].decode(errors="ignore")
        return self._as_message(Reject({"topic": message[0]}, reason, start))

    def finish(self) -> None:
        if self._held or self._state.in_transaction:
            commit(self, Checkpoint({}))

    def close(self) -> None:
        self._link.close()
        self._database.close()
