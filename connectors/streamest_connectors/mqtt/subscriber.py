"""A link that receives messages, and acknowledges them when it is told to."""

import logging
import time
import zlib
from collections.abc import Iterable
from functools import lru_cache, partial
from typing import Any, NamedTuple

from paho.mqtt.client import Client, MQTTMessage, topic_matches_sub
from paho.mqtt.reasoncodes import ReasonCode
from paho.mqtt.subscribeoptions import SubscribeOptions

from streamest_connectors.errors import UserError
from streamest_connectors.mqtt.link import Link
from streamest_connectors.mqtt.options import Address, MqttOptions

log = logging.getLogger(__name__)

MAX_MESSAGE_BYTES = 256 * 1024
# Beyond this the link stops reading, so that a flood at QoS 0 cannot fill the memory.
_MOST_BYTES_WAITING = 32 * 2**20
_BYTES_OF_OVERHEAD = 300
# A broker with a small window falls silent until it has acknowledgements. So after a few messages,
# a short lull ends the batch.
_SMALLEST_WINDOW = 10
_LULL_SECONDS = 0.002
_LINGER_SECONDS = 0.05
_NO_SUBSCRIPTION = "streamest/never-subscribed"


class Message(NamedTuple):
    topic: str
    payload: bytes  # cut short once it is over the limit
    arrived: int  # nanoseconds since 1970
    packet: int  # its id, or 0 if it needs no acknowledgement
    is_resent: bool
    is_wanted: bool

    @property
    def checksum(self) -> int:
        return zlib.crc32(self.payload, zlib.crc32(self.topic.encode()))


class Subscriber(Link):
    """`retained` asks for the messages that the broker retains, if the session is a new one."""

    def __init__(
        self, address: Address, options: MqttOptions, client_id: str | None, retained: bool
    ) -> None:
        super().__init__(address, options, client_id)
        self._retained = retained
        self._matches = lru_cache(100_000)(partial(topic_matches_sub, address.topic))
        self._waiting: list[Message] = []
        self._bytes = 0
        self._granted: ReasonCode | None = None
        self.is_subscribed = False
        # Batches of acknowledgements that were sent, and that the broker is known to have read.
        self.acknowledged = self.confirmed = 0
        self._client.on_message, self._client.on_subscribe = self._on_message, self._on_subscribe
        self._client.on_unsubscribe = self._on_unsubscribe

    def open(self) -> None:
        super().open()
        if self.is_version_5:
            how = SubscribeOptions(qos=1, retainHandling=1 if self._retained else 2)
            self._client.subscribe(self.address.topic, options=how)
        else:
            self._client.subscribe(self.address.topic, qos=1)

    def take(self, most: int) -> list[Message]:
        """What arrives within a moment. Raises `Outage` once the link is lost and has no more."""
        with self.changed:
            self._check_subscription()
            self.changed.wait_for(lambda: self._waiting or self.is_lost, _LINGER_SECONDS)
            if self.is_lost and not self._waiting:
                raise self.loss()
        deadline = time.monotonic() + _LINGER_SECONDS
        while 0 < (count := len(self._waiting)) < most and time.monotonic() < deadline:
            time.sleep(_LULL_SECONDS)
            if len(self._waiting) == count >= _SMALLEST_WINDOW:
                break
        with self.changed:
            taken, self._waiting = self._waiting[:most], self._waiting[most:]
            self._bytes = sum(map(_size, self._waiting))
            self.changed.notify_all()
        return taken

    def _check_subscription(self) -> None:
        if self.is_subscribed or self._granted is None:
            return
        if self._granted.is_failure:
            raise UserError(f"The broker refused to subscribe to {self.address}: {self._granted}.")
        if self._granted.value == 0:
            log.warning("The broker grants only QoS 0, so a crash or an outage loses readings.")
        log.info("Subscribed to %s.", self.address)
        self.is_subscribed = True

    def acknowledge(self, packets: Iterable[int]) -> None:
        for packet in packets:
            self._client.ack(packet, 1)
        # MQTT has no answer to these. But a broker reads in order, so any later answer will do.
        self._client.unsubscribe(_NO_SUBSCRIPTION)
        self.acknowledged += 1

    def close(self) -> None:
        with self.changed:
            self.changed.wait_for(lambda: self.confirmed >= self.acknowledged or self.is_lost, 2)
        super().close()

    def _on_message(self, _: Client, __: Any, packet: MQTTMessage) -> None:
        # MQTT 3 sends the retained messages again at every subscription.
        is_stale = packet.retain and not packet.dup and not self.is_version_5
        is_stale = is_stale and (self.had_session or not self._retained)
        message = Message(
            topic := packet.topic,
            bytes(packet.payload[: MAX_MESSAGE_BYTES + 1]),
            time.time_ns(),
            packet.mid if packet.qos and self._client_id else 0,
            packet.dup,
            # A session with a given `client_id` may still have an earlier job's subscription.
            not is_stale and self._matches(topic),
        )
        with self.changed:
            self._waiting.append(message)
            self._bytes += _size(message)
            if len(self._waiting) == 1:
                self.changed.notify_all()
            while self._bytes > _MOST_BYTES_WAITING and not self.is_lost:
                self.changed.wait()

    def _on_subscribe(
        self, _: Client, __: Any, ___: int, answers: list[ReasonCode], ____: Any
    ) -> None:
        self._granted = answers[0]

    def _on_unsubscribe(self, *_: object) -> None:
        with self.changed:
            self.confirmed += 1
            self.changed.notify_all()


def _size(message: Message) -> int:
    return _BYTES_OF_OVERHEAD + len(message.topic) + len(message.payload)
