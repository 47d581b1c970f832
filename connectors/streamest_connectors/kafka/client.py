"""The little that streamest asks of a Kafka library. Each library has one module behind it.

Every call gives up in bounded time. It raises `Outage` where trying afresh may help, and
`UserError` where it cannot.
"""

import re
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Future
from typing import Literal, NamedTuple, Protocol, TypeVar

from streamest_connectors.base import Outage
from streamest_connectors.errors import UserError
from streamest_connectors.kafka.options import KafkaOptions
from streamest_connectors.registry import load

REQUEST_SECONDS = 10.0
MAX_POLL_SECONDS = 300.0  # a member that is not polled for so long is put out of its group

_LOGIN_SECONDS = (2, 7)  # a short try comes first, so that a refusal is not repeated for long
_LIBRARIES = {
    "kafka-python": "streamest_connectors.kafka.on_kafka_python:KafkaPythonClient",
    "confluent": "streamest_connectors.kafka.on_confluent:ConfluentClient:confluent",
}

Result = TypeVar("Result")
Partition = tuple[str, int]
# "stable" stops at the first open transaction. A number is a timestamp in ms.
OffsetQuery = Literal["start", "stable", "end"] | int
Headers = list[tuple[str, bytes | None]] | None

# Plain tuples are the cheapest thing to make for each message.
Message = tuple[int, int, bytes | None, bytes | None, Headers]  # offset, timestamp, key, value
Outgoing = tuple[int, int, bytes | None, bytes | None, Headers]  # partition, and so on
Record = tuple[int, bytes | None, bytes | None]  # of a state topic: partition, key and value

NOW = 0  # as a timestamp to send

_FENCED = (47, 90)
_FORBIDDEN = (29, 30, 31, 53)
# The protocol's error codes that no retry will mend.
_REMEDIES = {
    (1,): "The job's offset fell out of the topic's range, so readings were lost. "
    "Use --restart to start afresh.",
    (10, 18): "A message is larger than the topic allows. Raise the topic's max.message.bytes, "
    "or lower 'detail' or keep fewer columns.",
    (17, 37, 38, 40, 44): "Kafka would not create a topic. Create it by hand.",
    (26, 50): "The broker does not allow this 'kafka.timeout'.",
    (32,): "The output topic refuses the input's timestamps. Let this login describe the topic's "
    "settings, or set its message.timestamp.type to LogAppendTime.",
    (33, 58): "Kafka refused the login. Check 'sasl', 'username' and 'password' under [kafka].",
    (35, 76): "The broker or the client library lacks a feature that the job needs.",
    (73,): "The broker does not allow deleting topics. Set another 'kafka.group' instead.",
    (87,): "The topic's own rules refused a message.",
}


class Forbidden(UserError):
    """The login lacks a permission."""


class Fenced(Outage):
    """The broker no longer accepts this producer."""


class Topic(NamedTuple):
    partitions: int
    id: str  # differs once a topic has been deleted and made again


class PartitionReader(Protocol):
    """Reads committed messages from given offsets. It is in no group."""

    def poll(self, limit: int, seconds: float) -> dict[Partition, list[Message]]:
        """Up to `limit` messages, waiting only while there are none."""

    def position(self, partition: Partition) -> int:
        """The next offset, past any transaction markers and aborted messages."""

    def pause(self, partitions: Sequence[Partition]) -> None: ...
    def resume(self, partitions: Sequence[Partition]) -> None: ...
    def close(self) -> None: ...


class GroupMember(Protocol):
    """A place in a consumer group. It reads no messages."""

    def join(self) -> list[int] | None:
        """Wait a moment for an assignment, and return its partition numbers."""

    def revoked(self) -> bool:
        """Whether the last assignment has ended. Call it often, to stay in the group."""

    def generation(self) -> object:
        """Proof of the last assignment, which the broker checks at each commit."""

    def committed(self, partitions: Sequence[Partition]) -> dict[Partition, int]: ...
    def close(self) -> None: ...


class TransactionWriter(Protocol):
    """A transactional producer. After any error it is good only for closing."""

    def begin(self) -> None: ...
    def send(self, topic: str, messages: Iterable[Outgoing]) -> None: ...

    def flush(self) -> None:
        """Wait for every send, and raise unless all succeeded."""

    def send_offsets(self, offsets: Mapping[Partition, int], generation: object) -> None: ...
    def commit(self) -> None: ...

    def close(self) -> None:
        """Try briefly to abort an open transaction, and let go."""


class Client(Protocol):
    def topic(self, name: str) -> Topic | None: ...
    def topic_config(self, name: str) -> dict[str, str]: ...

    def create_topic(self, name: str, partitions: int, config: Mapping[str, str]) -> None:
        """Do nothing if it exists. With -1 partitions, the broker chooses."""

    def delete_topic(self, name: str) -> None: ...

    def delete_group(self, name: str) -> bool:
        """False while the group has members."""

    def offsets(self, partitions: Sequence[Partition], query: OffsetQuery) -> dict[Partition, int]:
        """For a timestamp, the first offset at or after it, or -1 if there is none."""

    def reader(self, offsets: Mapping[Partition, int]) -> PartitionReader: ...
    def member(self, group: str, topics: Sequence[str]) -> GroupMember: ...
    def writer(
        self, transactional_id: str, seconds: float, batch_bytes: int
    ) -> TransactionWriter: ...
    def close(self) -> None: ...


def connect(servers: str, options: KafkaOptions) -> Client:
    """Reach the cluster and log in, or say why not."""
    client: Client = load(_LIBRARIES[options.client])(servers, options)
    return client


def log_in(
    servers: str, options: KafkaOptions, attempt: Callable[[int], Result | None], causes: list[str]
) -> Result:
    """`attempt` tries for so many seconds. If it fails, it gives None and adds to `causes`."""
    for seconds in _LOGIN_SECONDS:
        if (connection := attempt(seconds)) is not None:
            return connection
        problem = _connection_failure(servers, [options.redact(cause) for cause in causes])
        if isinstance(problem, UserError):
            break
    raise problem


def call_with_timeout(seconds: float, call: Callable[[], Result]) -> Result:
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
    if code in _FORBIDDEN:
        return Forbidden(f"This Kafka login lacks a permission that the job needs. ({text})")
    for codes, remedy in _REMEDIES.items():
        if code in codes:
            return UserError(f"{remedy} ({text})")
    return Fenced(text) if code in _FENCED else Outage(text)


def _connection_failure(servers: str, causes: Sequence[str]) -> Exception:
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
    last = causes[-1] if causes else "timed out"
    return Outage(
        f"No Kafka broker answered at {servers} ({last}). Check the address, "
        "and whether the broker expects 'tls' or 'sasl' under [kafka]."
    )
