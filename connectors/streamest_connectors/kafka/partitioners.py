"""Which partition a key's messages come on."""

import functools
import logging
import zlib
from collections.abc import Callable, Mapping, Sequence

from kafka.partitioner.default import murmur2

from streamest_connectors.errors import UserError

log = logging.getLogger(__name__)

_SHARE_THAT_AGREES = 0.95  # a few messages may be strays


@functools.lru_cache(maxsize=1 << 18)
def java_hash(key: bytes | None) -> int:
    return 0 if key is None else int(murmur2(key)) & 0x7FFFFFFF


# Java's producer and kafka-python use the first, and librdkafka the second.
_HASHES: dict[str, Callable[[bytes], int]] = {"murmur2": java_hash, "crc32": zlib.crc32}


def place_keys(
    keys: Sequence[str], seen: Mapping[str, int], count: int, partitioner: str | None
) -> list[int]:
    """A key that has not been seen goes where the producer's hash of it would.

    >>> place_keys(["a", "b"], {"a": 1}, 4, "crc32")
    [1, 1]
    """
    unseen = [key for key in keys if key not in seen]
    if not unseen:
        return [seen[key] for key in keys]
    fitting = [partitioner] if partitioner else fitting_partitioners(seen, count)
    if not fitting:
        raise UserError(
            f"The input has no message of the key {unseen[0]!r}, and its other keys are not "
            "partitioned by a known hash, so there is no telling where this one will come. Wait "
            "for a message of each key, or set 'partitioner' under [kafka]."
        )
    if len(fitting) > 1:
        log.warning(
            "The input has no message yet of %s of the keys. They are placed as by Java's producer "
            'and kafka-python. For one built on librdkafka, set partitioner = "crc32" under '
            "[kafka].",
            f"{len(unseen):,}",
        )
    hash_of = _HASHES[fitting[0]]
    return [seen[key] if key in seen else hash_of(key.encode()) % count for key in keys]


def fitting_partitioners(seen: Mapping[str, int], count: int) -> list[str]:
    """Those whose hash of each key gives the partition that it was seen on."""
    return [
        name
        for name, hash_of in _HASHES.items()
        if sum(hash_of(key.encode()) % count == number for key, number in seen.items())
        >= _SHARE_THAT_AGREES * len(seen)
    ]
