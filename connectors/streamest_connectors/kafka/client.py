"""The little that streamest asks of a Kafka library. Each library has one module behind it.

Every call gives up in bounded time. It raises `Outage` where trying afresh may help, and
`UserError` where it cannot.
"""

import importlib
import re
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Future
from typing import Literal, NamedTuple, Protocol, TypeVar

from streamest_connectors.base import Outage
from streamest_connectors.errors import UserError
from streamest_connectors.kafka.options import KafkaOptions

CONNECT_SECONDS = 9.0
REQUEST_SECONDS = 10.0

Result = TypeVar("Result")
Partition = tuple[str, int]
Edge = Literal["start", "stable", "end"]  # "stable" stops at the first open transaction

# Offset, timestamp in ms, key and value. A plain tuple is the cheapest thing to make per message.
Message = tuple[int, int, bytes | None, bytes | None]
# Partition number, key and value.
Record = tuple[int, bytes | None, bytes | None]

_FENCED = (47, 90)
# Error codes that no retry will mend.
_REMEDIES = {
    code: remedy
    for codes, remedy in {
        (1,): "The job's offset fell out of the topic's range, so readings were lost. "
        "Use --restart to start afresh.",
        (
            10,
            18,
        ): "A message is larger than the topic allows. Lower 'detail' or keep fewer columns.",
        (17, 37, 38, 40, 44): "Kafka would not create a topic. Create it by hand.",
        (26, 50): "The broker does not allow this 'kafka.timeout'.",
        (29, 30, 31, 53): "This Kafka login lacks a permission that the job needs.",
        (33, 58): "Kafka refused the login. Check 'sasl', 'username' and 'password' under [kafka].",
        (35, 76): "The broker or the client library lacks a feature that the job needs.",
        (73,): "The broker does not allow deleting topics. Set another 'kafka.group' instead.",
        (87,): "The topic's own rules refused a message.",
    }.items()
    for code in codes
}


class Fenced(Outage):
    """The broker no longer accepts this producer."""


class Topic(NamedTuple):
    partitions: int
    id: str  # differs once a topic has been deleted and made again


class Reader(Protocol):
    """Reads committed messages from given offsets. It is in no group."""

    def poll(self, limit: int, seconds: float) -> dict[Partition, list[Message]]:
        """Up to `limit` messages, waiting only while there are none."""

    def position(self, partition: Partition) -> int:
        """The next offset, past any transaction markers and aborted messages."""

    def pause(self, partitions: Sequence[Partition]) -> None: ...
    def resume(self, partitions: Sequence[Partition]) -> None: ...
    def close(self) -> None: ...


class Member(Protocol):
    """A place in a consumer group. It reads no messages."""

    def join(self) -> list[int] | None:
        """Wait a moment for an assignment, and return its partition numbers."""

    def revoked(self) -> bool:
        """Whether the last assignment has ended. Call it often, to stay in the group."""

    def generation(self) -> object:
        """Proof of the last assignment, which the broker checks at each commit."""

    def committed(self, partitions: Sequence[Partition]) -> dict[Partition, int]: ...
    def close(self) -> None: ...


class Writer(Protocol):
    """A transactional producer. After any error it is good only for closing."""

    def begin(self) -> None: ...
    def send(self, topic: str, records: Iterable[Record]) -> None: ...

    def flush(self) -> None:
        """Wait for every send, and raise unless all succeeded."""

    def send_offsets(self, offsets: Mapping[Partition, int], generation: object) -> None: ...
    def commit(self) -> None: ...

    def close(self) -> None:
        """Try briefly to abort an open transaction, and let go."""


class Client(Protocol):
    def topic(self, name: str) -> Topic | None: ...
    def cleanup_policy(self, name: str) -> str: ...

    def create_topic(self, name: str, partitions: int, config: Mapping[str, str]) -> None:
        """Do nothing if it exists. With -1 partitions, the broker chooses."""

    def delete_topic(self, name: str) -> None: ...

    def delete_group(self, name: str) -> bool:
        """False while the group has members."""

    def offsets(self, partitions: Sequence[Partition], edge: Edge) -> dict[Partition, int]: ...
    def reader(self, offsets: Mapping[Partition, int]) -> Reader: ...
    def member(self, group: str, topics: Sequence[str]) -> Member: ...
    def writer(self, transactional_id: str, seconds: float) -> Writer: ...
    def close(self) -> None: ...


def connect(servers: str, options: KafkaOptions) -> Client:
    """Reach the cluster and log in, or say why not."""
    module = "on_confluent" if options.client == "confluent" else "on_kafka_python"
    try:
        library = importlib.import_module(f"streamest_connectors.kafka.{module}")
    except ModuleNotFoundError as error:
        raise UserError(
            f"client = {options.client!r} needs the package {error.name}. "
            "The extra 'confluent' installs it."
        ) from error
    client: Client = library.Client(servers, options)
    return client


def within(seconds: float, call: Callable[[], Result]) -> Result:
    """Give up on a call that may never return. It is left to its thread."""
    outcome: Future[Result] = Future()

    def attempt() -> None:
        try:
            outcome.set_result(call())
        except Exception as error:
            outcome.set_exception(error)

    threading.Thread(target=attempt, daemon=True).start()
    try:
        return outcome.result(seconds)
    except TimeoutError:
        raise Outage(f"Kafka did not answer within {seconds:g} s.") from None


def failure(code: int | None, text: str) -> Exception:
    """The error to raise for one of the protocol's error codes."""
    if code in _REMEDIES:
        return UserError(f"{_REMEDIES[code]} ({text})")
    return Fenced(text) if code in _FENCED else Outage(text)


def connection_failure(servers: str, causes: Iterable[str]) -> Exception:
    """The error to raise when no connection came about. Libraries give causes only as text.

    All attempts count, since a broker hangs up on a refusal, and some see only that.
    """
    for cause in causes:
        if re.search(r"Authentication ?[Ff]ailed|SaslMechanism|SASL mech", cause):
            return UserError(
                f"Kafka at {servers} refused the login ({cause}). "
                "Check 'sasl', 'username' and 'password' under [kafka]."
            )
        if re.search(r"certificate|PEM|ssl\.\w+\.location", cause, re.IGNORECASE):
            return UserError(
                f"TLS with Kafka at {servers} failed ({cause}). "
                "Check 'ca_file', 'cert_file' and 'key_file' under [kafka]."
            )
    return Outage(
        f"No Kafka broker answered at {servers} ({cause}). Check the address, "
        "and whether the broker expects 'tls' or 'sasl' under [kafka]."
    )
