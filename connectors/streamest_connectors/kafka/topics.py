"""Finding, making and reading whole topics."""

import contextlib
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TypeVar

from streamest_connectors.base import Outage
from streamest_connectors.errors import UserError
from streamest_connectors.kafka.client import (
    REQUEST_SECONDS,
    Client,
    Forbidden,
    Message,
    OffsetQuery,
    Partition,
    Topic,
)

Result = TypeVar("Result")

_STALL_SECONDS = 30


def retry_until(request: Callable[[], Result | None], waiting_for: str) -> Result:
    """Repeat a request until it has an answer. News of a topic reaches each broker in turn."""
    deadline = time.monotonic() + REQUEST_SECONDS
    while time.monotonic() < deadline:
        with contextlib.suppress(Outage):
            if (answer := request()) is not None:
                return answer
        time.sleep(0.05)
    raise Outage(f"Kafka did not {waiting_for} within {REQUEST_SECONDS:g} s.")


def describe_inputs(client: Client, names: Sequence[str]) -> dict[str, Topic]:
    topics = {}
    for name in names:
        if (topic := client.topic(name)) is None:
            raise UserError(f"The input topic {name!r} does not exist.")
        topics[name] = topic
    if len({topic.partitions for topic in topics.values()}) > 1:
        counts = ", ".join(f"{name!r} has {topic.partitions}" for name, topic in topics.items())
        raise UserError(
            f"The input topics need the same number of partitions, but {counts}. "
            "Otherwise one key's readings could not reach one filter."
        )
    return topics


def list_offsets(
    client: Client, partitions: Sequence[Partition], query: OffsetQuery
) -> dict[Partition, int]:
    if not partitions:
        return {}
    return retry_until(lambda: client.offsets(partitions, query), "list offsets")


def visible_config(client: Client, name: str) -> dict[str, str]:
    """A topic's settings, or none if the login may not see them."""
    try:
        return retry_until(lambda: client.topic_config(name), f"describe {name!r}")
    except Forbidden:
        return {}


def ensure_topic(
    client: Client, name: str, partitions: int, config: Mapping[str, str] | None = None
) -> Topic:
    """The topic as it is, or else newly made."""
    if topic := client.topic(name):
        return topic
    client.create_topic(name, partitions, config or {})
    return retry_until(lambda: client.topic(name), f"create the topic {name!r}")


def read_ranges(
    client: Client,
    starts: Mapping[Partition, int],
    ends: Mapping[Partition, int],
    on_poll: Callable[[], None] = lambda: None,
) -> Iterator[tuple[Partition, Message]]:
    """The committed messages in these ranges. It waits for any transaction that is open there."""
    reached = {partition: start for partition, start in starts.items() if start < ends[partition]}
    if not reached:
        return
    with contextlib.closing(client.reader(reached)) as reader:
        moved_at = time.monotonic()
        while any(offset < ends[partition] for partition, offset in reached.items()):
            on_poll()
            for partition, messages in reader.poll(10_000, 0.05).items():
                yield from ((partition, it) for it in messages if it[0] < ends[partition])
            now = {at: max(offset, reader.position(at)) for at, offset in reached.items()}
            reader.pause([at for at, offset in now.items() if reached[at] < ends[at] <= offset])
            if now != reached:
                reached, moved_at = now, time.monotonic()
            elif time.monotonic() - moved_at > _STALL_SECONDS:
                raise Outage(
                    f"Reading {next(iter(starts))[0]!r} stalled for {_STALL_SECONDS} s. If this "
                    "goes on, `kafka-transactions.sh find-hanging` may show the cause."
                )
