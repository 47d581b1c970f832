"""A link that publishes at QoS 1."""

from collections.abc import Iterator, Sequence
from typing import Any

from paho.mqtt.client import Client
from paho.mqtt.reasoncodes import ReasonCode

from streamest_connectors.base import Outage
from streamest_connectors.errors import UserError
from streamest_connectors.mqtt.link import Link
from streamest_connectors.mqtt.options import Address, MqttOptions

_USUAL_WINDOW = 20
_LARGEST_WINDOW = 1_000
_LARGEST_PACKET = 2**28 - 1
_HEADER_BYTES = 12

Outgoing = tuple[str, bytes, bool]  # topic, payload, and whether the broker should retain it


class Publisher(Link):
    def __init__(self, address: Address, options: MqttOptions) -> None:
        super().__init__(address, options, None)
        self._answers: list[ReasonCode] = []
        self._client.max_inflight_messages = 0  # `send` keeps to the broker's own limit
        self._client.on_publish = self._on_publish

    def takes(self, message: Outgoing) -> bool:
        """Whether it is within the broker's limit on size."""
        limit: int = getattr(self.limits, "MaximumPacketSize", _LARGEST_PACKET)
        return _HEADER_BYTES + len(message[0].encode()) + len(message[1]) <= limit

    def send(self, messages: Sequence[Outgoing]) -> Iterator[None]:
        """Yields once for each message, in order, as the broker takes charge of it."""
        window = min(getattr(self.limits, "ReceiveMaximum", _USUAL_WINDOW), _LARGEST_WINDOW)
        sent = done = 0
        while done < len(messages):
            for topic, payload, retain in messages[sent : done + window]:
                self._client.publish(topic, payload, 1, retain)
                sent += 1
            for answer in self._next_answers():
                if answer.is_failure:
                    kind = Outage if answer == "Quota exceeded" else UserError
                    raise kind(
                        f"The MQTT broker {self.address.broker} refused a message to "
                        f"{messages[done][0]!r}: {answer}."
                    )
                done += 1
                yield

    def _next_answers(self) -> list[ReasonCode]:
        with self.changed:
            self.changed.wait_for(lambda: self._answers or self.is_lost, self._options.timeout)
            answers, self._answers = self._answers, []
        if not answers:
            raise self.loss()
        return answers

    def _on_publish(self, _: Client, __: Any, ___: int, answer: ReasonCode, ____: Any) -> None:
        with self.changed:
            self._answers.append(answer)
            self.changed.notify_all()
