"""What a connector provides: the settings of an input or output, and a source of batches."""

from abc import ABC, abstractmethod
from collections.abc import Generator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self

import msgspec
import numpy as np
import polars as pl

from streamest_connectors.batch import Batch, Degrees, Position, Request
from streamest_connectors.parsing.frames import frame_batch
from streamest_connectors.parsing.names import requested_names

STANDARD_STREAM = "-"


class Outage(ConnectionError):
    """A request to a server failed or timed out, and whether it took effect is unknown."""


class Reassigned(Exception):
    """The partitions are being shared out anew among a job's workers."""


class Part(NamedTuple):
    """The next batch of one partition. An input is partitions side by side; a file has one."""

    partition: int
    batch: Batch
    # For each row, what the output may repeat of its message. The column `key` is its key.
    metadata: pl.DataFrame | None = None


class Resume(NamedTuple):
    """Where a partition was left, and the keys that it had shown by then."""

    position: Position
    keys: pl.Series


class Pace(NamedTuple):
    """How much a source should give at a time, and how fast."""

    most_rows: int  # for a source that counts messages
    most_bytes: int  # for one that reads blocks
    speed: float | None = None  # as a multiple of real time


def empty_batch(request: Request) -> Batch:
    return frame_batch(
        pl.DataFrame(schema=dict.fromkeys(requested_names(request), pl.String)), request
    )


class Source(ABC):
    """An open input. The defaults suit a source with one partition."""

    partitions: Sequence[int] = (0,)
    is_live = False  # it waits for new rows, unless it is told to stop at the present end
    is_broker = False  # anyone may have sent a row, so a few bad ones do not condemn the job
    can_prefetch = False  # `polls` may run ahead, in a thread of its own
    in_outage = False  # its last poll was empty because the input could not be reached

    @abstractmethod
    def columns(self, hints: Sequence[str], *, until_end: bool = False) -> list[str]:
        """The names of the columns, spelled as in `hints` where they match."""

    @abstractmethod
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
        gives at least one batch by its end, if only an empty one. After an outage of the output
        this is called again, and must give once more all that lies after `start`.
        """

    def begin_run(self, job: str | None) -> None:  # noqa: B027
        """Called before a run's polls, and never for a preview.

        `job` tells the job from others on every run, and is None if its output stores no state.
        """

    def wants_commit(self) -> bool:
        """Whether to commit now, ahead of the output's own interval."""
        return False

    def committed(self, positions: Mapping[int, Position]) -> None:  # noqa: B027
        """All up to these positions is safe in the output. A preview never calls this."""

    def first_position(self, partition: int) -> Position:
        """Where a new job begins, for states that are stored before any row is read."""
        return {}

    def partitions_of(self, keys: pl.Series, request: Request) -> np.ndarray:
        """The partition that each key's rows come on."""
        return np.zeros(len(keys), np.int64)

    def progress(self) -> float | None:
        """The share of a finite input that has been read."""
        return None

    def lag(self) -> int | None:
        """How many messages wait to be read."""
        return None

    @abstractmethod
    def close(self) -> None: ...


class Connection(msgspec.Struct, frozen=True):
    """A connector's own top-level table, which its input and its output share."""

    table: ClassVar[str]  # its name, which is the connector's scheme

    def checked(self, folder: Path) -> Self:
        """With its paths taken from `folder`. Raises a `UserError` that lists every problem."""
        return self


@dataclass(frozen=True, repr=False)
class Endpoint:
    """A job's input or output, as plain data. The fields of `options_type` are its keys."""

    options_type: ClassVar[type[msgspec.Struct]]
    connection_type: ClassVar[type[Connection] | None] = None
    options: Any
    connection: Any = None

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r})"

    @property
    def name(self) -> str:
        """What messages call it. It holds no secret."""
        return str(self.options.path)

    def checked(self, folder: Path) -> Self:
        """With its paths taken from `folder`. Raises a `UserError` that lists every problem."""
        return self


class Decoded(NamedTuple):
    objects: list[dict[str, Any]]  # one for each payload; empty where it has a fault
    faults: dict[int, str]  # why a payload cannot be used, by its index


class Codec(msgspec.Struct, frozen=True):
    """Turns the payloads of messages into objects. Its fields are keys of the `input` table."""

    rows: str | None = None  # the field that holds a message's row, or its list of rows

    def decode(self, payloads: Sequence[bytes | None], keep_nan: bool = False) -> Decoded:
        """Objects hold what JSON could. It may raise `Outage`.

        With `keep_nan`, a value that is not a number must be told from one that is absent.
        """
        raise NotImplementedError

    def decode_key(self, key: bytes) -> Any:
        """What a message's key holds, or else its bytes. A `ValueError` says why it is unusable."""
        return key

    def checked(self, folder: Path) -> Self:
        """With its paths taken from `folder`. Raises a `UserError` that lists every problem."""
        return self


@dataclass(frozen=True, repr=False)
class Input(Endpoint, ABC):
    """Its options have at least `path` and `missing`."""

    takes_codec: ClassVar[bool] = False  # its rows come as messages
    codec: Codec | None = None

    @property
    def missing(self) -> tuple[str | float, ...]:
        """The job's own markers for "no reading"."""
        return tuple(self.options.missing)

    @property
    def degrees(self) -> Mapping[str, Degrees]:
        """The columns that hold a latitude or a longitude in another form than degrees."""
        return getattr(self.options, "degrees", None) or {}

    @property
    def file_patterns(self) -> list[str]:
        """What it reads on this machine, which no output may replace."""
        return []

    def identity(self) -> dict[str, Any]:
        """The settings that stored state depends on. Those that are empty or false do not count."""
        given = msgspec.structs.asdict(self.options)
        given["rows"] = self.codec.rows if self.codec else None
        return {f"input.{key}": given[key] for key in given if key not in ("path", "follow")}

    def partitions(self) -> Sequence[int]:
        """As its source would give them, for a command that reads no rows."""
        return (0,)

    @abstractmethod
    def open(self, pace: Pace) -> Source: ...


def local_path(path: str, folder: Path) -> str:
    """A job's path, taken from the job's folder."""
    if path == STANDARD_STREAM:
        return path
    return str(folder / (Path(path).expanduser() if path.startswith("~/") else path))
