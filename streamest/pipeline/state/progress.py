"""What a commit stores, and what a later run finds."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from streamest.errors import UserError
from streamest.estimators.core.bank import Snapshot
from streamest_connectors.batch import Position

_FIXED = frozenset(["key", "time", "time_unit", "input", "input.sort", "output.format"])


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


class Stored(NamedTuple):
    """Committed state, and the job that made it. Whether that job is this one, the runner says."""

    identity: dict[str, str]
    columns: list[str]  # those of the input that the job read
    place: str  # as a message names it
    parts: Iterable[Progress]  # oldest first


def changed_settings(stored: Mapping[str, str], wanted: Mapping[str, str]) -> list[str]:
    return [key for key in {**wanted, **stored} if stored.get(key) != wanted.get(key)]


def check_identity(
    stored: Mapping[str, str], wanted: Mapping[str, str], place: object, remedy: str | None = None
) -> None:
    """Refuse state that another job made."""
    if changed := changed_settings(stored, wanted):
        names = " and ".join("model" if key == "model" else repr(key) for key in changed)
        first = "Run it with --keep-state to go on from its states. Or undo"
        remedy = remedy or (
            f"{first if can_carry(stored, wanted) else 'Undo'} the change, choose another output, "
            "or use --restart to start afresh."
        )
        raise UserError(
            f"The job's {names} changed since its state was stored in {place}. {remedy}"
        )


def can_carry(stored: Mapping[str, str], wanted: Mapping[str, str]) -> bool:
    """Whether the keys, the clocks and the position in the input still mean the same."""
    return _FIXED.isdisjoint(changed_settings(stored, wanted))
