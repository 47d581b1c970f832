"""What a sink does, and the one order in which it commits."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from streamest.errors import UserError
from streamest.estimators.core.bank import Snapshot
from streamest.pipeline.run.rows import OutputRows
from streamest_connectors.batch import Position


class Progress(NamedTuple):
    """A partition's state, or the changes to it, at a position in the input."""

    partition: int
    position: Position
    snapshot: Snapshot


@dataclass(frozen=True)
class Checkpoint:
    positions: dict[int, Position]
    parts: Iterable[Progress] = ()  # copied from the banks as they are taken, to spare memory
    complete: bool = False  # it holds every key, so it replaces all earlier ones


class Sink:
    """By default a sink stores no state and has nothing to commit."""

    commit_interval: float | None = None  # in seconds
    keeps_a_log = False  # of changes, which a complete checkpoint now and then cuts short
    rejects_place = ""

    def __init__(self, partitions: list[int]) -> None:
        self.partitions = partitions

    def claim(self) -> list[int] | None:
        """The partitions to work on, once they are known."""
        return self.partitions

    def roll_back(self, outage: Exception) -> None:
        """Drop whatever is uncommitted, ready for another `claim`."""
        raise outage

    def stored(self) -> Iterator[Progress]:
        """What was committed for the claimed partitions, oldest first."""
        return iter(())

    def write(self, batches: list[OutputRows]) -> None:
        """Called after every poll, even an idle one."""
        raise NotImplementedError

    def write_state(self, checkpoint: Checkpoint) -> None:
        """Store the states, where they do not count yet."""

    def flush(self) -> None:
        """Return only once the rows and the states are safely stored."""

    def write_position(self, checkpoint: Checkpoint) -> None:
        """Store how far the input has been read, where it does not count yet."""

    def publish(self) -> None:
        """Make all of it count, in one atomic step."""

    def finish(self) -> None:
        """Leave a complete output, after the last commit."""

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


def check_identity(
    stored: Mapping[str, str],
    wanted: Mapping[str, str],
    place: object,
    remedy: str = "Undo the change, choose another output, or use --restart to start afresh.",
) -> None:
    """Refuse state that another job made."""
    changed = [key for key in {**wanted, **stored} if stored.get(key) != wanted.get(key)]
    if changed:
        names = " and ".join("model" if key == "model" else repr(key) for key in changed)
        raise UserError(
            f"The job's {names} changed since its state was stored in {place}. {remedy}"
        )
