"""Notices a key whose readings are spread over partitions, which would split its filter."""

from collections.abc import Iterable, Sequence

from streamest_connectors.errors import UserError

_MOST_KEYS = 2_000_000
_REMEDY = (
    "Have the producer key each message by its sensor. If it picks partitions by sensor itself, "
    "set check_keys = false under [kafka]."
)


class KeyGuard:
    def __init__(self, job_key: str) -> None:
        self._job_key = job_key
        self._partitions: dict[str, int] = {}
        self._message_keys: dict[str, bytes | None] = {}

    def remember(self, partition: int, keys: Iterable[str]) -> None:
        for key in keys:
            first = self._partitions.setdefault(key, partition)
            if first != partition:
                raise UserError(
                    f"The key {key!r} is on partitions {first} and {partition}, so its readings "
                    f"would be split between two filters. {_REMEDY}"
                )

    def check(
        self, partition: int, keys: Sequence[str], message_keys: Sequence[bytes | None]
    ) -> None:
        """A message key may be coarser than the job's, as a site is to a sensor, but no finer."""
        if len(self._partitions) > _MOST_KEYS:  # keys that come and go must not fill the memory
            self._partitions.clear()
            self._message_keys.clear()
        pairs = dict.fromkeys(zip(keys, message_keys, strict=True))
        for key, message_key in pairs:
            first = self._message_keys.setdefault(key, message_key)
            if first != message_key:
                raise UserError(
                    f"The job's key {self._job_key!r} does not follow the message key: {key!r} "
                    f"came under both {_shown(first)} and {_shown(message_key)}, so its readings "
                    f"may be split between partitions. {_REMEDY}"
                )
        self.remember(partition, (key for key, _ in pairs))


def _shown(message_key: bytes | None) -> str:
    return repr((message_key or b"")[:100].decode(errors="replace"))
