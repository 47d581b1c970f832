"""An input as numbered partitions that are read side by side. A file has only one."""

from collections.abc import Generator, Mapping, Sequence
from typing import NamedTuple, Protocol

import polars as pl

from streamest_connectors.batch import Batch, Position, Request
from streamest_connectors.parsing.frames import frame_batch
from streamest_connectors.parsing.names import requested_names


class Part(NamedTuple):
    """The next batch of one partition."""

    partition: int
    batch: Batch
    message_keys: pl.Series | None = None  # Binary, for each row that came in a Kafka message


class Resume(NamedTuple):
    """Where a partition was left, and the keys that it had shown by then."""

    position: Position
    keys: pl.Series


def empty_batch(request: Request) -> Batch:
    return frame_batch(
        pl.DataFrame(schema=dict.fromkeys(requested_names(request), pl.String)), request
    )


class Source(Protocol):
    partitions: list[int]
    can_resume: bool  # a pipe cannot be read again
    in_outage: bool  # its last poll was empty because the input could not be reached

    def columns(self, hints: Sequence[str], *, until_end: bool = False) -> list[str]: ...

    def polls(
        self,
        request: Request,
        start: Mapping[int, Resume | None],
        *,
        until_end: bool = False,
        at_most: int | None = None,
    ) -> Generator[list[Part]]:
        """Read the partitions in `start`, giving an empty list now and then while they are idle.

        `at_most` says that so many rows of each partition will do. A partition that starts afresh
        gives at least one batch by its end, if only an empty one.
        """

    def progress(self) -> float | None:
        """The share of a finite input that has been read."""

    def lag(self) -> int | None:
        """How many messages wait to be read."""

    def close(self) -> None: ...
