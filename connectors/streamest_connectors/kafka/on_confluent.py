"""The client interface on confluent-kafka."""

import contextlib
import logging
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from confluent_kafka import (
    Consumer,
    IsolationLevel,
    KafkaError,
    KafkaException,
    Producer,
    TopicCollection,
    TopicPartition,
)
from confluent_kafka.admin import AdminClient, ConfigResource, NewTopic, OffsetSpec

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

# librdkafka's own codes for what the protocol also has a code for.
_PROTOCOL_CODES = {
    KafkaError._AUTO_OFFSET_RESET: KafkaError.OFFSET_OUT_OF_RANGE,
    KafkaError._FENCED: KafkaError.PRODUCER_FENCED,
    KafkaError._AUTHENTICATION: KafkaError.SASL_AUTHENTICATION_FAILED,
}
_LOG = logging.getLogger("confluent_kafka")
_LOG.addHandler(logging.NullHandler())


@contextlib.contextmanager
def _translated(*harmless: int) -> Iterator[None]:
    try:
        yield
    except (KafkaException, SystemError) as raised:
        # The library wraps a fatal error in a SystemError if it has callbacks still to serve.
        error: BaseException | None = raised
        while isinstance(error, SystemError):
            error = error.__cause__
        if not isinstance(error, KafkaException):
            raise
        code = error.args[0].code()
        if code not in harmless:
            raise client.failure(_PROTOCOL_CODES.get(code, code), error.args[0].str()) from error


def _close(consumer: Any) -> None:
    with contextlib.suppress(KafkaException, Outage):
        client.call_with_timeout(2, consumer.close)


def _listed(partitions: Iterable[Partition]) -> list[Any]:
    return [TopicPartition(*partition) for partition in partitions]


class ConfluentClient:
    def __init__(self, servers: str, options: KafkaOptions) -> None:
        self._timeout, self._group = options.timeout, options.group
        settings = {
            "bootstrap.servers": servers,
            "client.id": "streamest",
            "security.protocol": options.security_protocol,
            "ssl.ca.location": options.ca_file,
            "ssl.certificate.location": options.cert_file,
            "ssl.key.location": options.key_file,
            "ssl.key.password": options.key_password,
            "sasl.mechanism": options.sasl,
            "sasl.username": options.username,
            "sasl.password": options.password,
            "reconnect.backoff.max.ms": 1000,
            "socket.nagle.disable": True,
            "enable.metrics.push": False,
            "logger": _LOG,
        }
        self._common = {name: value for name, value in settings.items() if value is not None}
        self._admin = self._log_in(servers, options)

    def _log_in(self, servers: str, options: KafkaOptions) -> Any:
        causes: list[str] = []

        def note(error: Any) -> None:
            if error.code() != KafkaError._ALL_BROKERS_DOWN:
                causes.append(error.str())

        def attempt(seconds: int) -> Any:
            try:
                admin = AdminClient(self._common | {"error_cb": note})
            except KafkaException as error:
                return note(error.args[0])
            with contextlib.suppress(KafkaException):
                admin.describe_cluster(request_timeout=seconds).result()
                return admin
            admin.poll(0)
            return None

        return client.log_in(servers, options, attempt, causes)

    def _ask(self, request: str, subject: object, **settings: object) -> dict[Any, Any]:
        """The answer on each subject."""
        self._admin.poll(0)  # or its log would pile up
        futures = getattr(self._admin, request)(
            subject, request_timeout=REQUEST_SECONDS, **settings
        )
        try:
            return {asked: future.result() for asked, future in futures.items()}
        except KafkaException:
            # It would go on asking the controller and the leaders that it knew before an outage.
            self._admin = AdminClient(self._common)
            raise

    def topic(self, name: str) -> Topic | None:
        with _translated(KafkaError.UNKNOWN_TOPIC_OR_PART):
            found = self._ask("describe_topics", TopicCollection([name]))[name]
            halves = (
                found.topic_id.get_most_significant_bits(),
                found.topic_id.get_least_significant_bits(),
            )
            return Topic(len(found.partitions), "".join(f"{h % 2**64:016x}" for h in halves))
        return None

    def topic_config(self, name: str) -> dict[str, str]:
        with _translated():
            (found,) = self._ask("describe_configs", [ConfigResource("topic", name)]).values()
        return {key: str(entry.value) for key, entry in found.items()}

    def create_topic(self, name: str, partitions: int, config: Mapping[str, str]) -> None:
        with _translated(KafkaError.TOPIC_ALREADY_EXISTS):
            self._ask("create_topics", [NewTopic(name, partitions, config=dict(config))])

    def delete_topic(self, name: str) -> None:
        with _translated():
            self._ask("delete_topics", [name])

    def delete_group(self, name: str) -> bool:
        with _translated(KafkaError.NON_EMPTY_GROUP):
            try:
                self._ask("delete_consumer_groups", [name])
            except KafkaException as error:
                if error.args[0].code() != KafkaError.GROUP_ID_NOT_FOUND:
                    raise
            return True
        return False

    def offsets(self, partitions: Sequence[Partition], query: OffsetQuery) -> dict[Partition, int]:
        spec = OffsetSpec.earliest() if query == "start" else OffsetSpec.latest()
        if isinstance(query, int):
            spec = OffsetSpec.for_timestamp(query)
        level = (
            IsolationLevel.READ_COMMITTED if query == "stable" else IsolationLevel.READ_UNCOMMITTED
        )
        wanted = dict.fromkeys(_listed(partitions), spec)
        with _translated():
            found = self._ask("list_offsets", wanted, isolation_level=level)
        return {(at.topic, at.partition): it.offset for at, it in found.items()}

    def reader(self, offsets: Mapping[Partition, int]) -> "ConfluentReader":
        # librdkafka insists on a group's name. A reader never joins it or commits to it.
        group = self._group or "streamest"
        settings = {"group.id": group, "fetch.wait.max.ms": 100, "fetch.queue.backoff.ms": 10}
        return ConfluentReader(self._consumer(settings), offsets)

    def member(self, group: str, topics: Sequence[str]) -> "ConfluentMember":
        settings = {
            "group.id": group,
            "session.timeout.ms": int(self._timeout * 1000),
            "heartbeat.interval.ms": int(self._timeout * 100),
            "max.poll.interval.ms": int(client.MAX_POLL_SECONDS * 1000),
            "partition.assignment.strategy": "range",
        }
        return ConfluentMember(self._consumer(settings), topics)

    def _consumer(self, settings: dict[str, object]) -> Any:
        safe = {
            "enable.auto.commit": False,
            "auto.offset.reset": "error",
            "isolation.level": "read_committed",
            "check.crcs": True,
        }
        return Consumer(self._common | safe | settings)

    def writer(self, transactional_id: str, seconds: float, batch_bytes: int) -> "ConfluentWriter":
        settings = {
            "transactional.id": transactional_id,
            "transaction.timeout.ms": int(seconds * 1000),
            "batch.size": batch_bytes,
            "linger.ms": 50,  # a flush does not wait for it
            "retry.backoff.ms": 10,
            "delivery.report.only.error": True,
        }
        return ConfluentWriter(self._common | settings, seconds)

    def close(self) -> None:
        self._admin = None


class ConfluentReader:
    def __init__(self, consumer: Any, offsets: Mapping[Partition, int]) -> None:
        self._consumer = consumer
        consumer.assign([TopicPartition(*partition, at) for partition, at in offsets.items()])

    def poll(self, limit: int, seconds: float) -> dict[Partition, list[Message]]:
        found: dict[Partition, list[Message]] = defaultdict(list)
        with _translated():
            # Asked for many, `consume` waits until it has them all.
            messages = self._consumer.consume(1, seconds)
            if messages and limit > 1:
                messages += self._consumer.consume(limit - 1, 0)
            for it in messages:
                if error := it.error():
                    # The library looks for its group's coordinator, which a reader does not need.
                    if error.code() == KafkaError.GROUP_AUTHORIZATION_FAILED:
                        continue
                    raise KafkaException(error)
                message = (it.offset(), it.timestamp()[1], it.key(), it.value(), it.headers())
                found[it.topic(), it.partition()].append(message)
        return found

    def position(self, partition: Partition) -> int:
        with _translated():
            return max(0, int(self._consumer.position(_listed([partition]))[0].offset))

    def pause(self, partitions: Sequence[Partition]) -> None:
        self._consumer.pause(_listed(partitions))

    def resume(self, partitions: Sequence[Partition]) -> None:
        self._consumer.resume(_listed(partitions))

    def close(self) -> None:
        _close(self._consumer)


class ConfluentMember:
    def __init__(self, consumer: Any, topics: Sequence[str]) -> None:
        self._consumer = consumer
        self._topic = topics[0]
        self._assigned: list[int] | None = None
        self._generation: object = None
        consumer.subscribe(list(topics), on_assign=self._on_assign, on_revoke=self._on_revoke)

    def _on_assign(self, consumer: Any, assigned: list[Any]) -> None:
        consumer.assign([])  # a reader fetches the messages
        self._generation = consumer.consumer_group_metadata()
        self._assigned = sorted(at.partition for at in assigned if at.topic == self._topic)

    def _on_revoke(self, consumer: Any, revoked: list[Any]) -> None:
        self._assigned = None

    def _poll(self, seconds: float) -> None:
        with _translated():
            if event := self._consumer.poll(seconds):
                raise KafkaException(event.error())

    def join(self) -> list[int] | None:
        deadline = time.monotonic() + 1
        while self._assigned is None and time.monotonic() < deadline:
            self._poll(0.02)
        return self._assigned

    def revoked(self) -> bool:
        before = self._generation
        self._poll(0)
        return self._assigned is None or self._generation is not before

    def generation(self) -> object:
        return self._generation

    def committed(self, partitions: Sequence[Partition]) -> dict[Partition, int]:
        with _translated():
            found = self._consumer.committed(_listed(partitions), timeout=REQUEST_SECONDS)
            for at in found:
                if at.error:
                    raise KafkaException(at.error)
        return {(at.topic, at.partition): at.offset for at in found if at.offset >= 0}

    def close(self) -> None:
        _close(self._consumer)


class ConfluentWriter:
    def __init__(self, settings: dict[str, Any], seconds: float) -> None:
        self._failures: list[Any] = []
        failures = self._failures
        self._producer: Any = Producer(settings | {"on_delivery": lambda e, _: failures.append(e)})
        self._seconds = seconds
        self._open = False
        self._bounded(self._producer.init_transactions, REQUEST_SECONDS)

    @staticmethod
    def _bounded(call: Callable[[float], object], seconds: float) -> None:
        """A call that waits for a coordinator which has died can overstay its timeout for ever."""
        with _translated():
            client.call_with_timeout(seconds + 1, lambda: call(seconds))

    def begin(self) -> None:
        with _translated():
            self._producer.begin_transaction()
        self._open = True

    def send(self, topic: str, messages: Iterable[Outgoing]) -> None:
        produce = self._producer.produce
        with _translated():
            for partition, timestamp, key, value, headers in messages:
                try:
                    produce(topic, value, key, partition, None, None, timestamp, headers)
                except BufferError:
                    self.flush()
                    produce(topic, value, key, partition, None, None, timestamp, headers)

    def flush(self) -> None:
        with _translated():
            unsent = self._producer.flush(self._seconds)
            if self._failures:
                raise KafkaException(self._failures[0])
        if unsent:
            raise Outage(f"Kafka did not answer within {self._seconds:g} s.")

    def send_offsets(self, offsets: Mapping[Partition, int], generation: object) -> None:
        marks = [TopicPartition(*partition, at) for partition, at in offsets.items()]
        send = partial(self._producer.send_offsets_to_transaction, marks, generation)
        self._bounded(send, self._seconds)

    def commit(self) -> None:
        self._bounded(self._producer.commit_transaction, self._seconds)
        self._open = False

    def close(self) -> None:
        with contextlib.suppress(Outage, UserError):
            if self._open:
                self._bounded(self._producer.abort_transaction, 2)
        self._producer.purge()
        self._producer = None
