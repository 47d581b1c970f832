"""Where a partition was left, and whether its topics are still the ones that it was read from."""

from collections.abc import Mapping

from streamest_connectors.batch import Position
from streamest_connectors.errors import UserError
from streamest_connectors.kafka.client import Partition, Topic

_NO_ID = "0" * 32  # from a broker that is too old to give topics an id


def make_position(
    number: int, offsets: Mapping[Partition, int], topics: Mapping[str, Topic]
) -> Position:
    """
    >>> make_position(0, {("gps", 0): 7, ("gps", 1): 9}, {})["offsets"]
    {'gps': 7, 'gps:1': 9}
    """
    named = {
        topic if partition == number else f"{topic}:{partition}": offset
        for (topic, partition), offset in offsets.items()
    }
    return {"offsets": named, "topics": dict(topics)}


def offsets_of(number: int, position: Position) -> dict[Partition, int]:
    offsets = {}
    for name, offset in position["offsets"].items():
        topic, _, partition = name.partition(":")
        offsets[topic, int(partition) if partition else number] = offset
    return offsets


def check_unchanged(name: str, before: Topic, now: Topic | None) -> Topic:
    if now is None or (now.id != before.id and _NO_ID not in (now.id, before.id)):
        raise UserError(
            f"The input topic {name!r} has been deleted or replaced. Use --restart to start afresh."
        )
    if now.partitions != before.partitions:
        raise UserError(
            f"The partition count of {name!r} changed from {before.partitions} to "
            f"{now.partitions}, so keys have moved away from their states. "
            "Use --restart to start afresh."
        )
    return now


def check_in_range(partition: Partition, offset: int, first: int, end: int) -> None:
    if not first <= offset <= end:
        raise UserError(
            f"The job stopped at offset {offset} of partition {partition[1]} of {partition[0]!r}, "
            f"which is out of range: Kafka now holds {first} to {end}. "
            "Readings were lost. Use --restart to start afresh."
        )
