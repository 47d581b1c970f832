"""One connection to a broker, from its opening to its loss."""

import socket
import ssl
import threading
from typing import Any

from paho.mqtt.client import Client, ConnectFlags, MQTTv5, MQTTv311
from paho.mqtt.enums import CallbackAPIVersion
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from paho.mqtt.reasoncodes import ReasonCode

from streamest_connectors.base import Outage
from streamest_connectors.errors import UserError
from streamest_connectors.mqtt.options import Address, MqttOptions

# How many unacknowledged messages the broker may send: enough that a stall of the job does not
# overflow its queue, and few enough that two windows never share one of the 65,535 packet ids.
WINDOW = 20_000
_KEEPALIVE_SECONDS = 30
_PASSING = ("Server unavailable", "Server busy", "Quota exceeded", "Connection rate exceeded")
_HINTS = {
    "Unsupported protocol version": 'Set version = "3.1.1" under [mqtt].',
    "Not authorized": "Check the login under [mqtt].",
    "Bad user name or password": "Check the login under [mqtt].",
}


class Link:
    """A thread runs the callbacks. `changed` guards what they share, and tells of each change.

    With a `client_id`, the broker keeps the session when the link ends.
    """

    def __init__(self, address: Address, options: MqttOptions, client_id: str | None) -> None:
        self.address, self._options, self._client_id = address, options, client_id
        self.changed = threading.Condition()
        self.is_lost = self.had_session = False
        self.limits: Properties | None = None  # the broker's, under MQTT 5
        self._answer: ReasonCode | None = None
        self._farewell = ""
        self.is_version_5 = options.version == "5"
        self._client = client = Client(
            CallbackAPIVersion.VERSION2,
            client_id or "",
            clean_session=None if self.is_version_5 else not client_id,
            protocol=MQTTv5 if self.is_version_5 else MQTTv311,
            reconnect_on_failure=False,
            manual_ack=bool(client_id),
        )
        client.connect_timeout = options.timeout
        client.on_connect, client.on_disconnect = self._on_connect, self._on_disconnect
        client.on_socket_open = _send_at_once
        if options.username:
            client.username_pw_set(options.username, options.password)
        if address.tls:
            client.tls_set_context(_tls_context(options))

    def open(self) -> None:
        """Raises `Outage` where another try may work, or else `UserError`."""
        self._dial()
        self._client.loop_start()
        with self.changed:
            self.changed.wait_for(
                lambda: self._answer is not None or self.is_lost, self._options.timeout
            )
        if self._answer is not None and not self._answer.is_failure:
            return
        self.close()
        broker, reason = f"The MQTT broker {self.address.broker}", str(self._answer)
        if self._answer is None:
            needs = "a client certificate" if self.address.tls else "tls = true"
            raise Outage(
                f"{broker} did not answer the request to connect. Under [mqtt], it may need "
                f'{needs} or version = "3.1.1".'
            )
        kind = Outage if reason in _PASSING else UserError
        raise kind(f"{broker} refused the connection: {reason}. {_HINTS.get(reason, '')}".strip())

    def _dial(self) -> None:
        address = self.address
        version_5: dict[str, Any] = {}
        if self.is_version_5:
            asked = Properties(PacketTypes.CONNECT)  # type: ignore[no-untyped-call]
            asked.ReceiveMaximum = WINDOW
            asked.SessionExpiryInterval = self._options.expiry_seconds if self._client_id else 0
            version_5 = {"clean_start": not self._client_id, "properties": asked}
        try:
            self._client.connect(
                address.host.strip("[]"), address.port, _KEEPALIVE_SECONDS, **version_5
            )
        except ssl.SSLCertVerificationError as error:
            raise UserError(
                f"The certificate of the MQTT broker {address.broker} is not trusted: "
                f"{error.verify_message.rstrip('.')}. 'mqtt.ca_file' names who may sign it."
            ) from error
        except (OSError, UnicodeError) as error:
            hint = ""
            if address.tls and self._options.tls is None:
                hint = " The job uses TLS. For a broker without it, set tls = false under [mqtt]."
            cause = getattr(error, "strerror", None) or error
            raise Outage(
                f"The MQTT broker {address.broker} cannot be reached: {cause}.{hint}"
            ) from error

    def loss(self) -> Exception:
        """What to raise for a link that is lost."""
        if "taken over" in self._farewell:  # to reconnect would split the readings between the two
            return UserError(
                f"Another client has connected to {self.address.broker} with this job's id, "
                f"{self._client_id!r}. Give each job its own 'mqtt.client_id'."
            )
        lost = f"The connection to the MQTT broker {self.address.broker} was lost{self._farewell}."
        if self._client_id and not self._farewell:  # not every broker tells of a takeover
            lost += f" If this keeps happening, another client may have the id {self._client_id!r}."
        return Outage(lost)

    def _on_connect(
        self, _: Client, __: Any, flags: ConnectFlags, answer: ReasonCode, limits: Properties | None
    ) -> None:
        with self.changed:
            self._answer, self.had_session, self.limits = answer, flags.session_present, limits
            self.changed.notify_all()

    def _on_disconnect(self, _: Client, __: Any, flags: Any, reason: ReasonCode, ___: Any) -> None:
        with self.changed:
            self.is_lost = True
            self._farewell = f": {reason}" if flags.is_disconnect_packet_from_server else ""
            self.changed.notify_all()

    def close(self) -> None:
        with self.changed:
            self.is_lost = True
            self.changed.notify_all()
        self._client.disconnect()
        self._client.loop_stop()


def _send_at_once(_: Client, __: Any, connection: Any) -> None:
    # Each side waits for the other's small packets, which Nagle's algorithm would hold back.
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)


def _tls_context(options: MqttOptions) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=options.ca_file)
        if options.cert_file:
            context.load_cert_chain(options.cert_file, options.key_file, options.key_password or "")
    except ssl.SSLError as error:
        raise UserError(
            f"The certificates under [mqtt] cannot be used: {error.strerror}. They must be PEM "
            "files, and an encrypted key needs 'mqtt.key_password'."
        ) from error
    return context
