"""Lets one stage of a run work ahead of the next."""

from collections import deque
from collections.abc import Generator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from typing import TypeVar

Item = TypeVar("Item")


def ahead(items: Generator[Item], depth: int = 1) -> Generator[Item]:
    """The same items and errors, made in another thread up to `depth` ahead. None ends them.

    >>> list(ahead(n * n for n in range(4)))
    [0, 1, 4, 9]
    """
    with closing(items), ThreadPoolExecutor(1) as worker:
        coming = deque(worker.submit(next, items, None) for _ in range(depth))
        while (item := coming.popleft().result()) is not None:
            coming.append(worker.submit(next, items, None))
            yield item
