"""Where a topic is, and how to log in."""

import hashlib
import os
import re
from dataclasses import dataclass
from datetime import UTC, date, datetime
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

import msgspec

from streamest_connectors.base import Connection
from streamest_connectors.errors import UserError
from streamest_connectors.files.options import InputOptions

SCHEME = "kafka://"
# A job reads a message's own key and timestamp as fields with these names.
MESSAGE_KEY = "kafka.key"
MESSAGE_TIMESTAMP = "kafka.timestamp"
ARRIVAL_TIME = "arrival.time"  # the timestamp too, which a replay finds unchanged

_NAME = r"[A-Za-z0-9._-]{1,240}"
_SERVER = r"(?:[\w.-]+|\[[0-9A-Fa-f:]+\])(?::\d{1,5})?"
_URL = re.compile(rf"{SCHEME}({_SERVER}(?:,{_SERVER})*)/({_NAME}(?:,{_NAME})*)", re.ASCII)


class TopicOptions(InputOptions, frozen=True):
    """The `input` table of a job that reads topics, but for its codec's keys."""

    start: Any = None  # TOML gives a timestamp as text, a datetime or a date
    merge_partitions: bool = False

    @property
    def start_query(self) -> Literal["start", "stable"] | int:
        """Where a new job begins: at one end of the topic, or at a timestamp in ms.

        >>> TopicOptions("", start="1970-01-01T01:00:05+01:00").start_query
        5000
        """
        if self.start in (None, "earliest"):
            return "start"
        if self.start == "latest":
            return "stable"
        try:
            text = self.start.isoformat() if isinstance(self.start, date) else self.start
            moment = datetime.fromisoformat(text)
        except (TypeError, ValueError):
            raise UserError(
                'input.start: expected "earliest", "latest" or a timestamp such as '
                f'"2025-03-14T09:00:00Z", not {self.start!r:.60}.'
            ) from None
        return max(0, round(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() * 1000))


class KafkaOptions(Connection, frozen=True):
    """A job's `[kafka]` table."""

    table: ClassVar[str] = "kafka"
    client: Literal["kafka-python", "confluent"] = "kafka-python"
    group: Annotated[str, msgspec.Meta(pattern=rf"\A{_NAME}\Z")] | None = None
    timeout: Annotated[float, msgspec.Meta(ge=1, le=300)] = 10.0
    check_keys: bool = True
    allow_compacted: bool = False
    partitioner: Literal["murmur2", "crc32"] | None = None
    tls: bool | None = None
    ca_file: str | None = None
    cert_file: str | None = None
    key_file: str | None = None
    key_password: str | None = None
    sasl: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"] | None = None
    username: str | None = None
    password: str | None = None

    def __repr__(self) -> str:
        return f"KafkaOptions(client={self.client!r}, ...)"  # never the secrets

    @property
    def security_protocol(self) -> str:
        # A password travels in the clear only where the job says so.
        implied = self.tls is None and (self.sasl or self.ca_file or self.cert_file)
        transport = "SSL" if self.tls or implied else "PLAINTEXT"
        return f"SASL_{transport}" if self.sasl else transport

    def checked(self, folder: Path) -> Self:
        login = {"sasl": self.sasl, "username": self.username, "password": self.password}
        lacking = [key for key in login if not login[key]] if any(login.values()) else []
        problems = [f"A SASL login also needs 'kafka.{key}'." for key in lacking]
        named = {key: getattr(self, key) for key in ("ca_file", "cert_file", "key_file")}
        files = {key: str(folder / name) for key, name in named.items() if name}
        problems += [
            f"'kafka.{key}' names {path}, which is not a file."
            for key, path in files.items()
            if not os.path.isfile(path)  # noqa: PTH113, as Path raises on a long name
        ]
        if problems:
            raise UserError(*problems)
        return msgspec.structs.replace(self, **files)

    def redact(self, text: str) -> str:
        for secret in filter(None, (self.password, self.key_password)):
            text = text.replace(secret, "***")
        return text


@dataclass(frozen=True)
class Address:
    """One or more topics on a cluster."""

    servers: str
    topics: tuple[str, ...]

    def shares_a_server(self, other: "Address") -> bool:
        return not set(self.servers.split(",")).isdisjoint(other.servers.split(","))


def parse_address(url: str) -> Address:
    """
    >>> parse_address("kafka://a,b:9093/radar,gps")
    Address(servers='a:9092,b:9093', topics=('gps', 'radar'))
    """
    match = _URL.fullmatch(url)
    if not match:
        # The address is not repeated, since it may hold a password.
        raise UserError(
            "A Kafka address looks like kafka://host:9092/topic, with commas between several "
            "hosts or topics. A login goes under [kafka]."
        )
    servers = (s if re.search(r":\d+$", s) else f"{s}:9092" for s in match[1].split(","))
    return Address(",".join(servers), tuple(sorted(set(match[2].split(",")))))


def default_group(inputs: tuple[str, ...], output: str) -> str:
    """
    >>> default_group(("gps", "radar"), "tracks")
    'streamest-gps-radar-to-tracks'
    """
    name = "-".join(["streamest", *inputs, "to", output])
    if len(name) > 200:
        return f"{name[:180]}-{hashlib.sha256(name.encode()).hexdigest()[:16]}"
    return name
