"""What an output provides, and the one order in which it commits."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

import msgspec
import polars as pl

from streamest.errors import UserError
from streamest.pipeline.rows import OutputRows
from streamest.pipeline.state.progress import Checkpoint, Stored
from streamest_connectors.base import Endpoint, Input, Outage, local_path
from streamest_connectors.batch import Request
from streamest_connectors.registry import scheme_of


@dataclass(frozen=True)
class SinkRequest:
    """What a sink is opened for."""

    identity: dict[str, str]  # of the job. Store it with the state, and `columns` too.
    columns: list[str]  # those of the input that the job reads
    request: Request  # which of them are the key and the time
    output_columns: list[str]
    partitions: Sequence[int]  # the input's
    restart: bool = False  # drop what earlier runs have left
    keep_state: bool = False  # the job may have been edited, so the output's columns may be new
    may_append: bool = True  # `smooth` never adds to an earlier output


class Sink:
    """An open output. By default it keeps nothing, and has nothing to commit.

    Any method may raise `Outage` or `Reassigned`. The runner then drops what is in memory, and
    starts again from `claim`.
    """

    commit_interval: float | None = None  # in seconds; None if a row is safe once it is written
    keeps_a_log = False  # of changes, which a complete checkpoint now and then cuts short
    rejects_place = ""

    def __init__(self, request: SinkRequest) -> None:
        self.request = request

    def claim(self) -> Sequence[int] | None:
        """The partitions to work on, once they are known."""
        return self.request.partitions

    def roll_back(self, outage: Outage) -> None:
        """Drop whatever is uncommitted, ready for another `claim`."""
        raise outage

    def stored(self) -> Iterator[Stored]:
        """What was committed for the claimed partitions."""
        return iter(())

    def holds_rows(self) -> bool:
        """Whether the output has rows already. It is asked of a job that finds no state."""
        return False

    def write(self, batches: list[OutputRows]) -> None:
        """Take rows, rejects and events. It is called after every poll, even an idle one."""

    def write_state(self, checkpoint: Checkpoint) -> None:
        """Store the states, where they do not count yet."""

    def flush(self) -> None:
        """Return only once the rows and the states are safely stored."""

    def write_position(self, checkpoint: Checkpoint) -> None:
        """Store how far the input has been read, where it does not count yet."""

    def publish(self) -> None:
        """Make all of it count, in one atomic step."""

    def finish(self) -> None:
        """Leave a complete output, after the last commit.

        A provisional row may have been written since. The next run will write it again.
        """

    def close(self) -> None:
        """Let go, whether or not the run succeeded."""


def commit(sink: Sink, checkpoint: Checkpoint) -> None:
    """Make output, state and position durable together.

    A crash before the last step leaves the previous commit in force, and the next run repeats
    the rows since then. The flush comes before the position so that a position can never count
    without its rows.
    """
    sink.write_state(checkpoint)
    sink.flush()
    sink.write_position(checkpoint)
    sink.publish()


class OutputOptions(msgspec.Struct, frozen=True):
    path: str
    format: Literal["csv", "jsonl", "parquet"] | None = None


@dataclass(frozen=True, repr=False)
class Output(Endpoint, ABC):
    """A job's `output`, as plain data."""

    options_type: ClassVar[type[msgspec.Struct]] = OutputOptions
    most_input_bytes: ClassVar[int | None] = None  # of a file, behind one commit
    takes_smooth: ClassVar[bool] = False  # it can take a whole output without a commit
    keeps_integers: ClassVar[bool] = False  # it wants `Records.integer_times`
    input: Input | None = None  # the job's, which `checked` may find unfit for this output
    events: str | None = None  # where they go, as `with_events` accepted it

    @property
    def format(self) -> str | None:
        """With any but "csv", copied text that the job reads as a number is written as one."""
        return getattr(self.options, "format", None)

    @property
    def files(self) -> list[Path]:
        """What it writes on this machine, with the rows' own file first."""
        return []

    @property
    def address_of_state(self) -> str:
        """Tells this job from others on the machine, from whatever folder it is run."""
        return str(self.files[0].resolve()) if self.files else self.name

    def identity(self) -> dict[str, Any]:
        """The settings that stored state depends on. Those that are empty or false do not count."""
        return {"output.format": self.format}

    def with_format(self, allowed: Sequence[str]) -> Self:
        """With the job's format, which must be allowed, or else with the first that is."""
        if self.format not in (None, *allowed):
            raise UserError(f"output.format: this output can only be {' or '.join(allowed)}.")
        chosen = self.format or allowed[0]
        return replace(self, options=msgspec.structs.replace(self.options, format=chosen))

    def with_events(self, place: str, folder: Path) -> Self:
        """With a place for events, which must be one that can be committed with the rows."""
        raise UserError("events: this output cannot take them.")

    def with_events_file(self, place: str, folder: Path) -> Self:
        """`with_events`, for an output that keeps them in a file."""
        if scheme_of(place) or Path(place).suffix.lower() not in (".jsonl", ".ndjson"):
            raise UserError(
                "events: they are committed with the rows, so beside this output they go to a "
                "file. End its name in .jsonl."
            )
        path = local_path(place, folder)
        if Path(path).resolve() in [file.resolve() for file in self.files]:
            raise UserError("events: they need a file of their own.")
        return replace(self, events=path)

    @abstractmethod
    def open(self, request: SinkRequest) -> Sink: ...

    def read_state(self) -> Iterator[Stored]:
        """What is committed, even while the job runs. It locks and changes nothing."""
        raise UserError(f"A job that writes to {self.name} stores no state.")

    def write_feed(
        self, frames: Iterable[pl.DataFrame], request: Request, partitions: int | None
    ) -> None:
        """Write simulated rows, for a job to read. `partitions` is for a topic that is made."""
        raise UserError(f"simulate cannot write to {self.name}.")
