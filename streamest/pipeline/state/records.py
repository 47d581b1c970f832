"""A partition's state as the records of a compacted topic: one for each key, and a head."""

import contextlib
from collections.abc import Iterable, Iterator, Mapping

import msgspec

from streamest.errors import UserError
from streamest.pipeline.state.progress import Progress, check_identity
from streamest.pipeline.state.snapshots import (
    DamagedState,
    build_snapshot,
    seal,
    state_bytes,
    unseal,
)
from streamest_connectors.batch import Position
from streamest_connectors.kafka.client import Record

_HEAD = b"head"
_KEY = b"key:"


class Head(msgspec.Struct):
    identity: dict[str, str]
    columns: list[str]  # those of the input that the job reads
    position: Position
    header: bytes
    width: int


def to_records(part: Progress, identity: dict[str, str], columns: list[str]) -> Iterator[Record]:
    number, position, snapshot = part
    for key in snapshot.removed.to_list():
        yield number, _KEY + key.encode(), None
    states, width = state_bytes(snapshot).tobytes(), snapshot.states.shape[1]
    for row, key in enumerate(snapshot.keys.to_list()):
        yield number, _KEY + key.encode(), states[8 * width * row : 8 * width * (row + 1)]
    yield number, _HEAD, bytes(seal(Head(identity, columns, position, snapshot.header, width)))


def stored_columns(partitions: Iterable[Mapping[bytes, bytes]]) -> list[str]:
    for records in partitions:
        with contextlib.suppress(DamagedState):  # which `from_records` explains
            return unseal(records.get(_HEAD, b""), Head).columns
    return []


def from_records(
    number: int, records: Mapping[bytes, bytes], identity: dict[str, str], topic: str
) -> Progress | None:
    states = {key[len(_KEY) :]: value for key, value in records.items() if key.startswith(_KEY)}
    if not states and _HEAD not in records:
        return None
    try:
        head = unseal(records.get(_HEAD, b""), Head)
        check_identity(head.identity, identity, f"the topic {topic!r}")
        keys = [key.decode(errors="replace") for key in states]
        snapshot = build_snapshot(head.header, keys, head.width, b"".join(states.values()), [])
    except DamagedState as error:
        raise UserError(
            f"Partition {number} of the state topic {topic!r} cannot be used, because {error}. "
            "Use --restart to start afresh."
        ) from error
    return Progress(number, head.position, snapshot)
