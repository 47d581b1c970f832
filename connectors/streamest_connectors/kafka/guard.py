"""Keeps each key's readings on one partition, since two partitions would mean two filters."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from streamest_connectors.errors import UserError

_MOST_KEYS = 2_000_000
_SURE = 3  # so many messages make a key's place certain
_MOST_TRUST = 100
_TRUST_PER_STRAY = 34  # so that at most three strays in a row are rejected on trust alone
_OTHER_KEYS = -1  # the trust of a partition whose message keys are not the job's own
_RECENT_ROWS = 2000
_FEWEST_STRAYS = 20  # that condemn a topic
_REMEDY = (
    "Have the producer key each message by its sensor. If it picks partitions by sensor itself, "
    "set check_keys = false under [kafka]. If it does not, set merge_partitions = true in 'input'."
)
NO_MESSAGE_KEY = f"it has no message key, which a topic with several partitions needs. {_REMEDY}"


@dataclass(slots=True)
class _Place:
    partition: int
    message_key: str | None  # None for a stored key that this run has not seen
    count: int


class KeyGuard:
    """Finds strays: messages that came under the wrong message key, or on the wrong partition.

    A message key may be coarser than the job's key, as a site is to a sensor, but no finer.
    A stray is a reject. Many strays are a fault of the topic.
    """

    def __init__(self) -> None:
        self._places: dict[str, _Place] = {}
        self._rows = self._strays = 0
        # For each partition, how surely its message keys spell the job's own. This finds a stray
        # whose key belongs to another worker, and it is stored, so a replay finds the same.
        self.trust: dict[int, int] = {}

    def resume(self, partition: int, keys: Iterable[str], trust: int) -> None:
        self.trust[partition] = trust
        for key in keys:
            # Of two states for one key, one was begun by a stray. New messages will show which.
            count = 0 if key in self._places else _SURE
            self._places[key] = _Place(partition, None, count)

    def strays(
        self, partition: int, keys: list[str], message_keys: list[str | None]
    ) -> dict[int, str]:
        """Why each stray is one, by its row."""
        if len(self._places) > _MOST_KEYS:  # keys that come and go must not fill the memory
            self._places.clear()
        conflicts: list[str] = []
        strays = {}
        if not self._all_in_place(partition, keys, message_keys):
            for row, (key, message_key) in enumerate(zip(keys, message_keys, strict=True)):
                conflict, is_stray = self._against_trust(partition, key, message_key), True
                if conflict is None:
                    conflict, is_stray = self._against_place(partition, key, message_key)
                if conflict:
                    conflicts.append(conflict)
                if conflict and is_stray:
                    strays[row] = conflict
        self._rows, self._strays = self._rows + len(keys), self._strays + len(conflicts)
        if conflicts and self._strays >= max(_FEWEST_STRAYS, self._rows / 4):
            raise UserError(
                f"The job's key does not follow the message key in {self._strays:,} of the last "
                f"{self._rows:,} messages, so its readings would be split between filters. "
                f"For example, {conflicts[-1]}. {_REMEDY}"
            )
        if self._rows > _RECENT_ROWS:
            self._rows, self._strays = self._rows // 2, self._strays // 2
        return strays

    def _all_in_place(
        self, partition: int, keys: list[str], message_keys: list[str | None]
    ) -> bool:
        """The usual case, which takes no step for each row."""
        trust, are_own = self.trust.get(partition, 0), keys == message_keys
        if not are_own and trust != _OTHER_KEYS:
            return False
        named = dict(zip(keys, message_keys, strict=True))
        if not are_own and list(map(named.get, keys)) != message_keys:
            return False
        unsure = []
        for key, message_key in named.items():
            place = self._places.get(key)
            if place and (place.partition != partition or place.message_key != message_key):
                return False
            if not place or place.count < _SURE:
                unsure.append(key)
        counts = Counter(keys if unsure else ())
        for key in unsure:
            place = self._places.setdefault(key, _Place(partition, named[key], 0))
            place.count = min(_SURE, place.count + counts[key])
        if trust != _OTHER_KEYS:
            self.trust[partition] = min(_MOST_TRUST, trust + len(keys))
        return True

    def _against_trust(self, partition: int, key: str, message_key: str | None) -> str | None:
        trust = self.trust.get(partition, 0)
        if trust == _OTHER_KEYS:
            return None
        if key == message_key:
            self.trust[partition] = min(_MOST_TRUST, trust + 1)
            return None
        if trust == 0:
            self.trust[partition] = _OTHER_KEYS
            return None
        self.trust[partition] = max(0, trust - _TRUST_PER_STRAY)
        return f"the key {key!r:.100} came under the message key {message_key!r:.100}"

    def _against_place(
        self, partition: int, key: str, message_key: str | None
    ) -> tuple[str | None, bool]:
        """How a message conflicts with its key's place, and whether the message is in the wrong."""
        place = self._places.setdefault(key, _Place(partition, message_key, 0))
        if place.partition != partition:
            conflict = f"the key {key!r:.100} is on partitions {place.partition} and {partition}"
        elif place.message_key in (None, message_key):
            place.message_key, place.count = message_key, min(_SURE, place.count + 1)
            return None, False
        else:
            conflict = (
                f"the key {key!r:.100} came under both {place.message_key!r:.100} and "
                f"{message_key!r:.100}"
            )
            place.count -= 1  # a message key that changes for good soon wins
        had_own_key = place.message_key == key or (
            place.message_key is None and self.trust.get(place.partition) != _OTHER_KEYS
        )
        if place.count <= 1 or (key == message_key and not had_own_key):
            self._places[key] = _Place(partition, message_key, 1)
            return conflict, False
        return conflict, True
