"""A compacted topic that holds a job's state, partition by partition. Its values are opaque."""

import hashlib
import time
from collections.abc import Callable, Iterable, Iterator, Sequence

from streamest_connectors.errors import UserError
from streamest_connectors.kafka.client import NOW, Client, OffsetQuery, Outgoing, Record
from streamest_connectors.kafka.output import batch_bytes
from streamest_connectors.kafka.topics import (
    ensure_topic,
    list_offsets,
    read_ranges,
    retry_until,
    visible_config,
)

# Small segments are compacted sooner, which keeps a restore short. Hosted clusters commonly allow
# none under 50 MiB.
_CONFIG = {"cleanup.policy": "compact", "segment.bytes": str(64 << 20)}
_MOST_PIECE_BYTES = 1 << 16
_IN_PIECES = b"streamest: in pieces: "  # and their count, in place of a value that is too large


def _piece_key(key: bytes, index: int) -> bytes:
    return b"piece:%d:%s" % (index, key)


def _digest(piece: bytes) -> bytes:
    return hashlib.sha256(piece).digest()


class StateTopic:
    """A value of any size can be stored, since a large one is cut into pieces."""

    def __init__(self, client: Client, group: str) -> None:
        self._client = client
        self._group = group
        self.name = f"{group}.state"
        self.place = f"the topic {self.name!r}"
        self.batch_bytes = _MOST_PIECE_BYTES
        self._pieces: dict[tuple[int, bytes], list[bytes]] = {}  # the digests of those stored

    def prepare(self, partitions: int) -> None:
        """Make the topic, or check that the one there is safe to use."""
        found = ensure_topic(self._client, self.name, partitions, _CONFIG).partitions
        # A job that now merges its input's partitions may find spare ones from its first try.
        spare = [(self.name, number) for number in range(partitions, found)]
        if found < partitions or any(list_offsets(self._client, spare, "end").values()):
            raise UserError(
                f"The input's partition count changed from {found} to {partitions} since "
                f"{self.name!r} was made, so keys have moved away from their states. "
                "Use --restart to start afresh."
            )
        config = visible_config(self._client, self.name)
        if "cleanup.policy" not in config:
            raise UserError(f"This Kafka login may not describe the settings of {self.name!r}.")
        if (policy := config["cleanup.policy"]) != "compact":
            raise UserError(
                f"The state topic {self.name!r} has cleanup.policy={policy}, so Kafka would delete "
                "the states of idle keys. Set it to compact alone."
            )
        self.batch_bytes = batch_bytes(config)

    def messages(self, records: Iterable[Record]) -> Iterator[Outgoing]:
        """What to send for these records. After a rollback, `read` must come first."""
        size = min(_MOST_PIECE_BYTES, self.batch_bytes)
        for number, key, value in records:
            if (value and len(value) > size) or (number, key) in self._pieces:
                yield from self._in_pieces(number, key or b"", value, size)
            else:
                yield number, NOW, key, value, None

    def _in_pieces(
        self, number: int, key: bytes, value: bytes | None, size: int
    ) -> Iterator[Outgoing]:
        pieces = []
        if value and len(value) > size:
            pieces = [value[start : start + size] for start in range(0, len(value), size)]
            value = b"%s%d" % (_IN_PIECES, len(pieces))
        before, digests = self._pieces.pop((number, key), []), list(map(_digest, pieces))
        for index, piece in enumerate(pieces):
            if index >= len(before) or before[index] != digests[index]:
                yield number, NOW, _piece_key(key, index), piece, None
        for index in range(len(pieces), len(before)):
            yield number, NOW, _piece_key(key, index), None, None
        if pieces:
            self._pieces[number, key] = digests
        yield number, NOW, key, value, None

    def read(
        self,
        partitions: Sequence[int],
        until: OffsetQuery = "end",
        on_poll: Callable[[], None] = lambda: None,
    ) -> Iterator[tuple[int, dict[bytes, bytes]]]:
        """The latest committed value of each key.

        A worker needs the very end, since a transaction that is open now may yet commit. An
        onlooker needs the stable one, which is never in the middle of a transaction.
        """
        wanted = [(self.name, number) for number in partitions]
        tables: dict[int, dict[bytes, bytes]] = {number: {} for number in partitions}
        self._pieces.clear()
        if wanted:
            ends = self._client.offsets(wanted, until)
            starts = self._client.offsets(wanted, "start")
            for (_, number), message in read_ranges(self._client, starts, ends, on_poll):
                _, _, key, value, _ = message
                if value is None:
                    tables[number].pop(key or b"", None)
                else:
                    tables[number][key or b""] = value
        while tables:
            on_poll()
            number, table = tables.popitem()
            self._join_pieces(number, table)
            yield number, table

    def _join_pieces(self, number: int, table: dict[bytes, bytes]) -> None:
        for key in [key for key, value in table.items() if value.startswith(_IN_PIECES)]:
            count = table[key].removeprefix(_IN_PIECES)
            indices = range(min(int(count), len(table) + 1) if count.isdigit() else 1)
            pieces = [table.pop(_piece_key(key, index), b"") for index in indices]
            if not all(pieces):
                raise UserError(
                    f"Partition {number} of the state topic {self.name!r} cannot be used, because "
                    "a part of a record is gone. Use --restart to start afresh."
                )
            table[key], self._pieces[number, key] = b"".join(pieces), list(map(_digest, pieces))

    def erase(self, seconds: float) -> None:
        """Forget the state and the group's offsets. A killed member takes a while to be missed."""
        deadline = time.monotonic() + seconds
        while not retry_until(lambda: self._client.delete_group(self._group), "delete the group"):
            if time.monotonic() > deadline:
                raise UserError(
                    f"Workers of the group {self._group!r} are running. Stop them before --restart."
                )
            time.sleep(0.2)
        if self._client.topic(self.name):
            self._client.delete_topic(self.name)
            retry_until(lambda: not self._client.topic(self.name) or None, f"delete {self.name!r}")
