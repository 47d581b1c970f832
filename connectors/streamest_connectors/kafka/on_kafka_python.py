"""The client interface on kafka-python, with guards where that library loses data or stalls."""

import contextlib
import logging
import re
import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from operator import attrgetter
from typing import Any, TypeVar

from kafka import (
    ConsumerRebalanceListener,
    KafkaAdminClient,
    KafkaConsumer,
    KafkaProducer,
    OffsetAndMetadata,
    TopicPartition,
    errors,
)
from kafka.admin import ConfigResource
from kafka.protocol.consumer import IsolationLevel, OffsetSpec

from streamest_connectors.base import Outage
from streamest_connectors.errors import UserError
from streamest_connectors.kafka import client
from streamest_connectors.kafka.client import (
    REQUEST_SECONDS,
    Message,
    OffsetQuery,
    Outgoing,
    Partition,
    Topic,
)
from streamest_connectors.kafka.options import KafkaOptions

Result = TypeVar("Result")

_as_message = attrgetter("offset", "timestamp", "key", "value", "headers")


@contextlib.contextmanager
def _translated() -> Iterator[None]:
    try:
        yield
    except errors.KafkaError as error:
        # A producer that has failed wraps the cause in a general error, or only quotes it.
        text = " ".join(map(str, error.args)) if type(error) is errors.KafkaError else str(error)
        code = re.search(r"\[Error (\d+)\]", text)
        raise client.failure(int(code[1]) if code else None, text) from error


def _bounded(call: Callable[[], Result], seconds: float = REQUEST_SECONDS) -> Result:
    """For the calls that have no timeout of their own."""
    with _translated():
        return client.call_with_timeout(seconds, call)


def _quietly(call: Callable[[], object]) -> None:
    with contextlib.suppress(Outage, UserError):
        _bounded(call, 2)


def _check(code: int, topic: str) -> None:
    if code:
        raise client.failure(code, str(errors.for_code(code)(topic)))


def _filled(headers: Iterable[tuple[str, bytes | None]]) -> list[tuple[str, bytes]]:
    """The library cannot send a null header."""
    return [(name, value or b"") for name, value in headers]


class _ConnectionErrors(logging.Handler):
    """kafka-python reports every failure to connect as a timeout, and only logs the cause."""

    def __init__(self, logging_in: bool) -> None:
        super().__init__()
        self.causes: list[str] = []
        self._logging_in, self._greeted = logging_in, False

    def emit(self, record: logging.LogRecord) -> None:
        self._greeted |= "Broker version identified" in str(record.msg)
        for error in record.args or ():
            if isinstance(error, Exception) and not isinstance(error, errors.KafkaTimeoutError):
                self.causes.append(str(error))
                # It drops the broker's refusal if that arrives together with the hang-up.
                if self._logging_in and self._greeted and "socket disconnected" in str(error):
                    self.causes.append("Authentication failed: the broker hung up")

    @contextlib.contextmanager
    def listening(self) -> Iterator[None]:
        logger = logging.getLogger("kafka.net")
        level = logger.level
        logger.addHandler(self)
        logger.setLevel(logging.INFO)
        try:
            yield
        finally:
            logger.setLevel(level)
            logger.removeHandler(self)


class KafkaPythonClient:
    def __init__(self, servers: str, options: KafkaOptions) -> None:
        self._timeout = options.timeout
        self._common = {
            "bootstrap_servers": servers,
            "client_id": "streamest",
            "security_protocol": options.security_protocol,
            "ssl_cafile": options.ca_file,
            "ssl_certfile": options.cert_file,
            "ssl_keyfile": options.key_file,
            "ssl_password": options.key_password,
            "sasl_mechanism": options.sasl,
            "sasl_plain_username": options.username,
            "sasl_plain_password": options.password,
            "reconnect_backoff_max_ms": 1000,
            "bootstrap_timeout_ms": int(REQUEST_SECONDS * 1000),
        }
        self._admin = self._log_in(servers, options)
        self._common |= {"metrics_enabled": False, "allow_auto_create_topics": False}

    def _log_in(self, servers: str, options: KafkaOptions) -> Any:
        def attempt(seconds: int) -> Any:
            with contextlib.suppress(errors.KafkaError):
                return KafkaAdminClient(**self._common | {"bootstrap_timeout_ms": seconds * 1000})
            return None

        logged = _ConnectionErrors(logging_in=bool(options.sasl))
        with logged.listening():
            return client.log_in(servers, options, attempt, logged.causes)

    def topic(self, name: str) -> Topic | None:
        (found,) = _bounded(lambda: self._admin.describe_topics([name]))
        if found["error_code"] == errors.UnknownTopicOrPartitionError.errno:
            return None
        _check(found["error_code"], name)
        identity = uuid.UUID(str(found.get("topic_id") or uuid.UUID(int=0)))
        return Topic(len(found["partitions"]), identity.hex)

    def topic_config(self, name: str) -> dict[str, str]:
        # `describe_configs` drops the error code, which tells a refusal from a topic that is new.
        request = self._admin._describe_configs_request([ConfigResource("topic", name)], False)
        manager = self._admin._manager

        async def describe() -> Any:
            return await manager.send(request)

        (found,) = _bounded(lambda: manager.run(describe)).results
        _check(found.error_code, name)
        return {entry.name: str(entry.value) for entry in found.configs}

    def create_topic(self, name: str, partitions: int, config: Mapping[str, str]) -> None:
        def create() -> None:
            with contextlib.suppress(errors.TopicAlreadyExistsError):
                self._admin.create_topics({name: {"num_partitions": partitions, "configs": config}})

        _bounded(create)

    def delete_topic(self, name: str) -> None:
        _bounded(lambda: self._admin.delete_topics([name]))

    def delete_group(self, name: str) -> bool:
        outcome = _bounded(lambda: self._admin.delete_groups([name]))[name]
        if outcome not in ("OK", "GroupIdNotFoundError", "NonEmptyGroupError"):
            raise client.failure(getattr(errors, outcome).errno, outcome)
        return bool(outcome != "NonEmptyGroupError")

    def offsets(self, partitions: Sequence[Partition], query: OffsetQuery) -> dict[Partition, int]:
        spec = OffsetSpec.EARLIEST if query == "start" else OffsetSpec.LATEST
        if isinstance(query, int):
            spec = query
        level = (
            IsolationLevel.READ_COMMITTED if query == "stable" else IsolationLevel.READ_UNCOMMITTED
        )
        wanted = {TopicPartition(*partition): spec for partition in partitions}
        found = _bounded(lambda: self._admin.list_partition_offsets(wanted, level))
        return {partition: found[partition].offset for partition in partitions}

    def reader(self, offsets: Mapping[Partition, int]) -> "KafkaPythonReader":
        return KafkaPythonReader(self._consumer(fetch_max_wait_ms=100), offsets)

    def member(self, group: str, topics: Sequence[str]) -> "KafkaPythonMember":
        consumer = self._consumer(
            group_id=group,
            session_timeout_ms=int(self._timeout * 1000),
            heartbeat_interval_ms=int(self._timeout * 100),
            max_poll_interval_ms=int(client.MAX_POLL_SECONDS * 1000),
        )
        return KafkaPythonMember(consumer, topics)

    def _consumer(self, **config: object) -> Any:
        with _translated():
            return KafkaConsumer(
                **self._common,
                **config,
                enable_auto_commit=False,
                auto_offset_reset="none",
                isolation_level="read_committed",
            )

    def writer(
        self, transactional_id: str, seconds: float, batch_bytes: int
    ) -> "KafkaPythonWriter":
        with _translated():
            producer = KafkaProducer(
                **self._common,
                transactional_id=transactional_id,
                transaction_timeout_ms=int(seconds * 1000),
                max_block_ms=int(REQUEST_SECONDS * 1000),
                batch_size=batch_bytes,
                linger_ms=50,  # a flush does not wait for it
                retry_backoff_ms=10,
            )
        return KafkaPythonWriter(producer, seconds)

    def close(self) -> None:
        _quietly(self._admin.close)


class KafkaPythonReader:
    def __init__(self, consumer: Any, offsets: Mapping[Partition, int]) -> None:
        self._consumer = consumer
        consumer.assign([TopicPartition(*partition) for partition in offsets])
        for partition, offset in offsets.items():
            consumer.seek(TopicPartition(*partition), offset)

    def poll(self, limit: int, seconds: float) -> dict[Partition, list[Message]]:
        with _translated():
            found = self._consumer.poll(timeout_ms=seconds * 1000, max_records=limit)
        return {partition: list(map(_as_message, records)) for partition, records in found.items()}

    def position(self, partition: Partition) -> int:
        with _translated():
            return int(self._consumer.position(TopicPartition(*partition), timeout_ms=100) or 0)

    def pause(self, partitions: Sequence[Partition]) -> None:
        self._consumer.pause(*(TopicPartition(*partition) for partition in partitions))

    def resume(self, partitions: Sequence[Partition]) -> None:
        self._consumer.resume(*(TopicPartition(*partition) for partition in partitions))

    def close(self) -> None:
        _quietly(self._consumer.close)


class KafkaPythonMember(ConsumerRebalanceListener):  # type: ignore[misc]
    def __init__(self, consumer: Any, topics: Sequence[str]) -> None:
        self._consumer = consumer
        self._topic = topics[0]
        self._assigned: list[int] | None = None
        self._generation: object = None
        consumer.subscribe(topics, listener=self)
        # Or it may share out the partitions before it has heard of any.
        _bounded(lambda: [consumer.partitions_for_topic(topic) for topic in topics])

    # The listeners run on the I/O thread, where they may only pause and mark.
    def on_partitions_assigned(self, assigned: Iterable[Any]) -> None:
        for partition in assigned:
            self._consumer.pause(partition)
            self._consumer.seek(partition, 0)
        self._generation = self._consumer.group_metadata()
        self._assigned = sorted(number for topic, number in assigned if topic == self._topic)

    def on_partitions_revoked(self, revoked: Iterable[Any]) -> None:
        self._assigned = None

    on_partitions_lost = on_partitions_revoked

    def join(self) -> list[int] | None:
        # A join that completes between two polls is discarded, so poll back to back. If new
        # metadata prompted that join, the library would never try again unless told to.
        deadline = time.monotonic() + 1
        with _translated():
            while self._assigned is None and time.monotonic() < deadline:
                self._consumer._coordinator.request_rejoin()
                self._consumer.poll(timeout_ms=100)
        return self._assigned

    def revoked(self) -> bool:
        before = self._generation
        with _translated():
            self._consumer.poll(timeout_ms=0)
        return self.join() is None or self._generation is not before

    def generation(self) -> object:
        return self._generation

    def committed(self, partitions: Sequence[Partition]) -> dict[Partition, int]:
        with _translated():
            found = {
                partition: self._consumer.committed(
                    TopicPartition(*partition), timeout_ms=REQUEST_SECONDS * 1000
                )
                for partition in partitions
            }
        return {partition: offset for partition, offset in found.items() if offset is not None}

    def close(self) -> None:
        _quietly(lambda: self._consumer.close(autocommit=False, timeout_ms=1500))


class KafkaPythonWriter:
    def __init__(self, producer: Any, seconds: float) -> None:
        self._producer = producer
        self._seconds, self._patience = seconds, min(seconds, REQUEST_SECONDS)
        self._sends: list[Any] = []
        self._open = False
        try:
            _bounded(producer.init_transactions)
        except BaseException:
            self.close()
            raise

    def begin(self) -> None:
        with _translated():
            self._producer.begin_transaction()
        self._open = True

    def send(self, topic: str, messages: Iterable[Outgoing]) -> None:
        send, now = self._producer.send, int(time.time() * 1000)
        with _translated():
            self._sends += [
                send(topic, value, key, headers and _filled(headers), partition, timestamp or now)
                for partition, timestamp, key, value, headers in messages
            ]

    def flush(self) -> None:
        # A commit succeeds even after a send has failed, so each one must be looked at.
        sends, self._sends = self._sends, []
        with _translated():
            self._producer.flush(self._seconds)
            for sent in sends:
                if not sent.succeeded():
                    sent.get(timeout=1)

    def send_offsets(self, offsets: Mapping[Partition, int], generation: object) -> None:
        marks = {TopicPartition(*at): OffsetAndMetadata(offset) for at, offset in offsets.items()}
        _bounded(
            lambda: self._producer.send_offsets_to_transaction(marks, generation), self._patience
        )

    def commit(self) -> None:
        _bounded(self._producer.commit_transaction, self._patience)
        self._open = False

    def close(self) -> None:
        if self._open:
            _quietly(self._producer.abort_transaction)
        _quietly(lambda: self._producer.close(timeout=0.5))
