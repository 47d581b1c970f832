"""Lets one stage of a run work ahead of the next."""

from collections.abc import Callable, Generator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from typing import TypeVar

Item = TypeVar("Item")


def prefetch(
    items: Generator[Item], needs_quiet: Callable[[Item], object] = lambda _: False
) -> Generator[Item]:
    """The same items and errors, each made in another thread while the last is in use.

    Nothing is made while an item that `needs_quiet` is in use. None ends the items.

    >>> list(prefetch(n * n for n in range(4)))
    [0, 1, 4, 9]
    """
    with closing(items), ThreadPoolExecutor(1) as worker:
        coming = None
        while (item := (coming or worker.submit(next, items, None)).result()) is not None:
            coming = None if needs_quiet(item) else worker.submit(next, items, None)
            yield item
