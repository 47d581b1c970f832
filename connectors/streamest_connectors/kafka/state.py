"""A compacted topic that holds a job's state, partition by partition. Its values are opaque."""

import time
from collections.abc import Iterator, Sequence

from streamest_connectors.errors import UserError
from streamest_connectors.kafka.client import Client, Edge
from streamest_connectors.kafka.topics import ensure_topic, patiently, read_ranges

# Small segments are compacted sooner, which keeps a restore short.
_CONFIG = {"cleanup.policy": "compact", "segment.bytes": str(16 << 20)}


class StateTopic:
    def __init__(self, client: Client, group: str) -> None:
        self._client = client
        self._group = group
        self.name = f"{group}.state"

    def prepare(self, partitions: int) -> None:
        """Make the topic, or check that the one there is safe to use."""
        found = ensure_topic(self._client, self.name, partitions, _CONFIG).partitions
        if found != partitions:
            raise UserError(
                f"The input's partition count changed from {found} to {partitions} since "
                f"{self.name!r} was made, so keys have moved away from their states. "
                "Use --restart to start afresh."
            )
        policy = patiently(
            lambda: self._client.cleanup_policy(self.name), f"describe {self.name!r}"
        )
        if policy != "compact":
            raise UserError(
                f"The state topic {self.name!r} has cleanup.policy={policy}, so Kafka would delete "
                "the states of idle keys. Set it to compact alone."
            )

    def read(
        self, partitions: Sequence[int], edge: Edge = "end"
    ) -> Iterator[tuple[int, dict[bytes, bytes]]]:
        """The latest committed value of each key.

        A worker needs the very end, since a transaction that is open now may yet commit. An
        onlooker needs the stable one, which is never in the middle of a transaction.
        """
        wanted = [(self.name, number) for number in partitions]
        tables: dict[int, dict[bytes, bytes]] = {number: {} for number in partitions}
        if wanted:
            ends = self._client.offsets(wanted, edge)
            starts = self._client.offsets(wanted, "start")
            for (_, number), (_, _, key, value) in read_ranges(self._client, starts, ends):
                if value is None:
                    tables[number].pop(key or b"", None)
                else:
                    tables[number][key or b""] = value
        while tables:
            yield tables.popitem()

    def erase(self, patience: float) -> None:
        """Forget the state and the group's offsets. A killed member takes a while to be missed."""
        deadline = time.monotonic() + patience
        while not patiently(lambda: self._client.delete_group(self._group), "delete the group"):
            if time.monotonic() > deadline:
                raise UserError(
                    f"Workers of the group {self._group!r} are running. Stop them before --restart."
                )
            time.sleep(0.2)
        if self._client.topic(self.name):
            self._client.delete_topic(self.name)
            patiently(lambda: not self._client.topic(self.name) or None, f"delete {self.name!r}")
