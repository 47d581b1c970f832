"""Where a topic is, and how to log in."""

import os
import re
from pathlib import Path
from typing import Annotated, ClassVar, Literal, NamedTuple, Self

import msgspec

from streamest_connectors.base import Connection
from streamest_connectors.errors import UserError
from streamest_connectors.parsing.spans import span_seconds

_URL = re.compile(r"mqtt(s?)://([\w.-]{1,253}|\[[0-9A-Fa-f:]+\])(?::(\d{1,5}))?/(.{1,1000})", re.A)
_LEVEL = r"(?:\+|[^/+#]*)"
_FILTER = re.compile(rf"(?:{_LEVEL}/)*(?:#|{_LEVEL})")
_NEVER_EXPIRES = 2**32 - 1


class MqttOptions(Connection, frozen=True):
    """A job's `[mqtt]` table."""

    table: ClassVar[str] = "mqtt"
    version: Literal["5", "3.1.1"] = "5"
    client_id: Annotated[str, msgspec.Meta(min_length=1, max_length=200)] | None = None
    session_expiry: float | str = "4w"
    timeout: Annotated[float, msgspec.Meta(ge=1, le=300)] = 10.0
    tls: bool | None = None
    ca_file: str | None = None
    cert_file: str | None = None
    key_file: str | None = None
    key_password: str | None = None
    username: str | None = None
    password: str | None = None

    def __repr__(self) -> str:
        return f"MqttOptions(version={self.version!r}, ...)"  # never the secrets

    @property
    def expiry_seconds(self) -> int:
        seconds = span_seconds(self.session_expiry, "mqtt.session_expiry")
        if seconds < 1:
            raise UserError("mqtt.session_expiry must be at least a second.")
        return int(min(seconds, _NEVER_EXPIRES))

    def checked(self, folder: Path) -> Self:
        named = {key: getattr(self, key) for key in ("ca_file", "cert_file", "key_file")}
        files = {key: str(folder / name) for key, name in named.items() if name}
        problems = [
            f"'mqtt.{key}' names {path}, which is not a file."
            for key, path in files.items()
            if not os.path.isfile(path)  # noqa: PTH113, as Path raises on a long name
        ]
        if self.password and not self.username:
            problems.append("A login also needs 'mqtt.username'.")
        if self.key_file and not self.cert_file:
            problems.append("'mqtt.key_file' also needs 'mqtt.cert_file'.")
        if problems:
            raise UserError(*problems)
        return msgspec.structs.replace(self, session_expiry=self.expiry_seconds, **files)


class Address(NamedTuple):
    host: str
    port: int
    tls: bool
    topic: str  # or a filter

    @property
    def broker(self) -> str:
        return f"{self.host}:{self.port}"

    def __str__(self) -> str:
        return f"mqtt://{self.broker}/{self.topic}"


def parse_address(url: str, options: MqttOptions) -> Address:
    """
    >>> parse_address("mqtt://host/sensors/#", MqttOptions())
    Address(host='host', port=1883, tls=False, topic='sensors/#')
    >>> parse_address("mqtt://host/sensors/#", MqttOptions(username="job"))
    Address(host='host', port=8883, tls=True, topic='sensors/#')
    """
    match = _URL.fullmatch(url)
    if not match or not 0 < int(match[3] or 1) < 2**16 or not match[4].isprintable():
        # The address is not repeated, since it may hold a password.
        raise UserError(
            "An MQTT address looks like mqtt://host:1883/topic. A login goes under [mqtt]."
        )
    secure, host, port, topic = match.groups()
    if secure and options.tls is False:
        raise UserError("mqtts:// asks for TLS, and 'mqtt.tls' is false. Drop one of them.")
    # A password travels in the clear only where the job says so.
    implied = secure or port == "8883" or options.username or options.ca_file or options.cert_file
    tls = bool(implied) if options.tls is None else options.tls
    return Address(host, int(port or (8883 if tls else 1883)), tls, topic)


def check_filter(topic: str) -> None:
    if not _FILTER.fullmatch(topic):
        raise UserError(
            f"input: in the topic {topic!r}, + and # must each be a whole level, and # the last."
        )
    if topic.startswith(("$share/", "$queue/")):
        raise UserError(
            "input: a shared subscription would split one sensor's readings between processes. "
            "Give each job topics of its own."
        )
