"""A partition's state as records: one for each key, and a head."""

from collections.abc import Iterator, Mapping

import msgspec

from streamest.errors import UserError
from streamest.models.state import DamagedState, Layout
from streamest.pipeline.state.progress import Progress, Stored
from streamest.pipeline.state.snapshots import as_bytes, build_snapshot, seal, unseal
from streamest_connectors.batch import Position

_HEAD = b"head"
_KEY = b"key:"


class Head(msgspec.Struct):
    identity: dict[str, str]
    columns: list[str]  # those of the input that the job reads
    position: Position
    width: int
    header: dict[str, float] | bytes
    layout: Layout | None = None


def to_records(
    part: Progress, identity: dict[str, str], columns: list[str]
) -> Iterator[tuple[int, bytes, bytes | None]]:
    """A key's record is its state, and then its record of doubt if it has one."""
    number, position, snapshot = part
    for key in snapshot.removed.to_list():
        yield number, _KEY + key.encode(), None
    stored = snapshot.stored
    states, width, doubts = (
        bytes(as_bytes(stored.states)),
        stored.states.shape[1],
        iter(stored.doubts),
    )
    pairs = zip(snapshot.keys.to_list(), stored.in_doubt.tolist(), strict=True)
    for row, (key, in_doubt) in enumerate(pairs):
        state = states[8 * width * row : 8 * width * (row + 1)]
        yield number, _KEY + key.encode(), state + as_bytes(next(doubts)) if in_doubt else state
    head = Head(identity, columns, position, width, snapshot.header, stored.layout)
    yield number, _HEAD, bytes(seal(head))


def from_records(number: int, records: Mapping[bytes, bytes], place: str) -> Stored | None:
    """`place` says where the records are, such as "the topic 'a.state'"."""
    values = {key[len(_KEY) :]: value for key, value in records.items() if key.startswith(_KEY)}
    if not values and _HEAD not in records:
        return None
    try:
        head = unseal(records.get(_HEAD, b""), Head)
        keys, size = [key.decode(errors="replace") for key in values], 8 * head.width
        states = b"".join(value[:size] for value in values.values())
        doubts = b"".join(value[size:] for value in values.values())
        snapshot = build_snapshot(head.header, keys, [], head.width, head.layout, states, doubts)
    except DamagedState as error:
        raise UserError(
            f"Partition {number} of the state in {place} cannot be used, because {error}. "
            "Use --restart to start afresh."
        ) from error
    return Stored(head.identity, head.columns, place, [Progress(number, head.position, snapshot)])
