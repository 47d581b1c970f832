"""The messages under a topic filter as a feed."""

import contextlib
import hashlib
import logging
import math
import socket
import time
from collections.abc import Generator, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, Self

import msgspec

from streamest_connectors.base import Input, Outage, Pace, Part, Resume, Source
from streamest_connectors.batch import Position, Request
from streamest_connectors.codecs.decoder import message_fields
from streamest_connectors.errors import UserError
from streamest_connectors.mqtt.decoding import ARRIVAL, TopicDecoder, payloads, topic_columns
from streamest_connectors.mqtt.ledger import Ledger
from streamest_connectors.mqtt.options import Address, MqttOptions, check_filter, parse_address
from streamest_connectors.mqtt.subscriber import Message, Subscriber
from streamest_connectors.parsing.spans import span_seconds

log = logging.getLogger(__name__)

_RETRY_SECONDS = 0.5
_QUIET_SECONDS = 1.0  # after which the backlog of a lasting session counts as read
_SAMPLE_MESSAGES = 200


class SubscriptionOptions(msgspec.Struct, frozen=True):
    """The `input` table of a job that reads MQTT."""

    path: str
    missing: tuple[str | float, ...] = ()
    decimal: Literal[".", ","] | None = None
    retained: bool = True
    listen: float | str = "10s"  # for a command that does not follow the feed


class MqttInput(Input):
    options_type = SubscriptionOptions
    connection_type = MqttOptions
    takes_codec = True
    options: SubscriptionOptions
    connection: MqttOptions

    @property
    def address(self) -> Address:
        return parse_address(self.options.path, self.connection)

    @property
    def name(self) -> str:
        return str(self.address)

    @property
    def listen_seconds(self) -> float:
        return span_seconds(self.options.listen, "input.listen")

    def checked(self, folder: Path) -> Self:
        check_filter(self.address.topic)
        if self.listen_seconds <= 0:
            raise UserError("input.listen must be more than 0.")
        return self

    def identity(self) -> dict[str, Any]:
        harmless = {"input.retained": None, "input.listen": None}
        return {"input": f"mqtt:{self.address.topic}"} | super().identity() | harmless

    def open(self, pace: Pace) -> Source:
        if pace.speed:
            raise UserError("--speed paces a file or a pipe, not an MQTT topic.")
        return MqttSource(self, pace.most_rows)


class MqttSource(Source):
    """A preview has a passing session, so it takes no message away from the job."""

    is_live = is_broker = True

    def __init__(self, input: MqttInput, most_rows: int) -> None:
        assert input.codec is not None
        self._input, self._codec, self._most_rows = input, input.codec, most_rows
        self._client_id: str | None = None
        self._link: Subscriber | None = None
        self._ledger: Ledger | None = None
        self._wants_retained = input.options.retained
        self._is_run = self._has_connected = self._expects_session = False

    def begin_run(self, job: str | None) -> None:
        # The id is then kept with the position, so the session follows a job that moves.
        mark = f"{socket.gethostname()} {job} {self._input.address.topic}"
        own = f"streamest{hashlib.sha256(mark.encode(errors='replace')).hexdigest()[:14]}"
        self._client_id = self._input.connection.client_id or (own if job else None)
        self._is_run = True

    def columns(self, hints: Sequence[str], *, until_end: bool = False) -> list[str]:
        """A job gets the names that it asks for, whatever happens to arrive as it starts."""
        if hints:
            return list(hints)
        sample: list[Message] = []
        deadline = time.monotonic() + self._input.listen_seconds
        with contextlib.closing(self._subscriber(None)) as link:
            while len(sample) < _SAMPLE_MESSAGES and time.monotonic() < deadline:
                sample += [it for it in link.take(_SAMPLE_MESSAGES) if it.is_wanted]
        readable = payloads(sample, self._codec, self._input.missing, self._input.options.decimal)
        fields = message_fields(self._codec, readable)
        return [*fields, *topic_columns(sample)]

    def polls(
        self,
        request: Request,
        start: Mapping[int, Resume | None],
        *,
        until_end: bool = False,
        at_most: int | None = None,
    ) -> Generator[list[Part]]:
        position = resume.position if (resume := start[0]) else {}
        ledger = self._resumed(request, position)
        options, settled = self._input.options, position.get("settled")
        decoder = TopicDecoder(request, options.missing, settled, self._codec, options.decimal)
        given, is_new = ledger.committed, resume is None
        started = heard_at = time.monotonic()
        most_messages = given + at_most if at_most else math.inf
        while True:
            parts, is_quiet = [], False
            try:
                is_quiet = given == ledger.count and not self._receive(ledger)
                if given < ledger.count or (is_new and self._is_subscribed):
                    messages = ledger.uncommitted[given - ledger.committed :]
                    batch = decoder.decode(messages, first=given + 1)
                    batch.position.update(ledger.position(), client_id=self._client_id)
                    parts, given, is_new = [Part(0, batch)], ledger.count, False
                self.in_outage = False
            except Outage as outage:  # of the broker, or of a schema registry
                self._wait_out(outage)
            yield parts
            if not self._is_run:  # nothing will be committed, or asked for again
                ledger.commit(given)
            now = time.monotonic()
            heard_at = heard_at if is_quiet else now
            is_drained = self._is_run and now - heard_at > _QUIET_SECONDS
            is_enough = now - started > self._input.listen_seconds or given >= most_messages
            if until_end and not (is_new or self.in_outage) and (is_drained or is_enough):
                return

    def _resumed(self, request: Request, position: Position) -> Ledger:
        """After an outage of the output, the ledger still has all that was not committed."""
        if self._ledger is None or not self._is_run:
            self.close()
            timed = bool(request.time) and ARRIVAL not in request.time_columns
            self._ledger = Ledger(position, timed)
            self._wants_retained = self._input.options.retained and not position
            if self._is_run and not self._input.connection.client_id:
                self._client_id = position.get("client_id") or self._client_id
            self._expects_session = "count" in position
        self._ledger.commit(position.get("count", 0))
        return self._ledger

    @property
    def _is_subscribed(self) -> bool:
        return self._link is not None and self._link.is_subscribed

    def _subscriber(self, client_id: str | None) -> Subscriber:
        input = self._input
        link = Subscriber(input.address, input.connection, client_id, self._wants_retained)
        try:
            link.open()
        except Outage as outage:
            if self._has_connected:
                raise
            raise ConnectionError(str(outage)) from outage  # the address is more likely wrong
        self._has_connected = True
        return link

    def _receive(self, ledger: Ledger) -> bool:
        """Whether there is any sign that more is to come."""
        if self._link is None:
            self._link = self._subscriber(self._client_id)
            ledger.use(self._link)
            if self._expects_session and not self._link.had_session:
                log.warning(
                    "The MQTT broker has no session for this job, so any readings that were "
                    "published while the job was away are lost."
                )
            self._expects_session, self._wants_retained = True, False
        try:
            messages = self._link.take(self._most_rows)
        except Outage:
            self.close()
            raise
        ledger.enter(messages)
        return bool(messages) or not self._link.is_subscribed

    def _wait_out(self, outage: Outage) -> None:
        if not self.in_outage:
            log.warning("%s. Trying again until it works.", str(outage).rstrip("."))
        self.in_outage = True
        time.sleep(_RETRY_SECONDS)

    def wants_commit(self) -> bool:
        """The broker sends only so many messages before it has their acknowledgements."""
        return True

    def committed(self, positions: Mapping[int, Position]) -> None:
        if self._ledger:
            self._ledger.commit(positions.get(0, {}).get("count", 0))

    def close(self) -> None:
        if self._link:
            self._link.close()
        self._link = None
