"""The named parts of a key's state, by which stored states are checked and restored."""

import functools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import msgspec
import numpy as np

from streamest.errors import UserError

MAX_STATE_BYTES = 2**28
_LARGEST_COUNT = 2.0**53


class DamagedState(UserError):
    """Stored state that cannot be used."""


@dataclass(frozen=True)
class Part:
    """Some consecutive floats of a state.

    Parameters
    ----------
    name
        What it is stored under. It must never change.
    size
        How many floats it has. A part of size 0 is left out.
    default
        Its value in a stored state that lacks it. In a new key, every part is zero.
    most
        Makes it a count, from 0 to `most`. A kernel may use only counts as sizes and indices.
    in_format_1
        Whether release 0.1.0 stored it, in this order among the other such parts.
    """

    name: str
    size: int = 1
    default: float = 0.0
    most: float | None = None
    in_format_1: bool = False


@dataclass(frozen=True)
class Ring:
    """The same parts, `length` times over."""

    name: str
    length: int
    parts: Sequence[Part]


def count(name: str, most: float = _LARGEST_COUNT, *, in_format_1: bool = False) -> Part:
    return Part(name, most=most, in_format_1=in_format_1)


# The header that `kernels.rows` describes.
CLOCK = (
    Part("time", 2, in_format_1=True),
    count("rows", in_format_1=True),
    count("late_run", in_format_1=True),
    Part("usual_step"),
    Part("first_time"),
    Part("opening"),
    Part("last_row"),
    Part("doubt"),
)


class Place(msgspec.Struct, frozen=True, array_like=True):
    """Where a part lies: `size` floats from `start`, `repeats` times, `stride` apart."""

    start: int
    size: int
    repeats: int = 1
    stride: int = 0

    def indices(self) -> np.ndarray | slice:
        if self.repeats == 1:
            return slice(self.start, self.start + self.size)
        starts = self.start + self.stride * np.arange(self.repeats)
        return (starts[:, None] + np.arange(self.size)).ravel()

    def lies_within(self, width: int) -> bool:
        end = self.start + (self.repeats - 1) * self.stride + self.size
        return min(self.start, self.stride, self.size, self.repeats - 1) >= 0 and end <= width


class Layout(msgspec.Struct, frozen=True):
    """What is stored beside states, so that any later release can read them."""

    width: int
    places: dict[str, Place]
    labels: dict[str, list[str]] = {}  # what the entries of parts stand for, such as the states


class Schema:
    """The parts of a state, in the order in which they lie in memory.

    >>> old, new = Schema([Part("a"), Part("b")]), Schema([Part("b"), Part("c", default=7)])
    >>> new.restore(np.array([[1.0, 2.0]]), old.layout)
    array([[2., 7.]])
    """

    def __init__(
        self, items: Iterable[Part | Ring], labels: Mapping[str, Sequence[str]] | None = None
    ) -> None:
        self.items, self.parts, self.width = tuple(items), dict[str, Part](), 0
        places = {}
        for item in self.items:
            for name, part, place in _placed(item, self.width):
                self.parts[name], places[name] = part, place
                self.width += place.size * place.repeats
        labelled = {name: list(names) for name, names in (labels or {}).items()}
        self.layout = Layout(self.width, places, labelled)

    def __contains__(self, name: str) -> bool:
        return name in self.parts

    def __getitem__(self, name: str) -> np.ndarray | slice:
        """The index of a part in a state."""
        return self.layout.places[name].indices()

    def at(self, name: str) -> int:
        """Where a part starts, or 0 if the state has none."""
        return self.layout.places[name].start if name in self.parts else 0

    def extended(self, items: Iterable[Part | Ring]) -> "Schema":
        return Schema([*self.items, *items], self.layout.labels)

    @functools.cached_property
    def format_1(self) -> Layout:
        """How release 0.1.0, which stored no layout, laid out this state."""
        items = (
            Ring(item.name, item.length, [part for part in item.parts if part.in_format_1])
            if isinstance(item, Ring)
            else item
            for item in self.items
        )
        kept = (item for item in items if isinstance(item, Ring) or item.in_format_1)
        return Schema(kept, self.layout.labels).layout

    def misfits(self, stored: Layout) -> list[str]:
        """The stored parts that have another shape here."""
        shapes = {name: (place.size, place.repeats) for name, place in self.layout.places.items()}
        return [
            name
            for name, place in stored.places.items()
            if shapes.get(name, (place.size, place.repeats)) != (place.size, place.repeats)
        ]

    def restore(self, states: np.ndarray, stored: Layout) -> np.ndarray:
        """A checked copy of stored [keys, width] states, with each part in its place here."""
        check_layout(states, stored)
        if misfits := self.misfits(stored):
            raise DamagedState(f"its part {misfits[0]!r} does not fit the model")
        restored = np.empty((len(states), self.width))
        if stored == self.layout:
            restored[:] = states
        for name, part in self.parts.items():
            if name not in stored.places:
                restored[:, self[name]] = part.default
            elif stored != self.layout:
                restored[:, self[name]] = states[:, stored.places[name].indices()]
            if part.most is not None:
                counts = restored[:, self[name]]
                if not ((counts >= 0) & (counts <= part.most) & (counts == np.rint(counts))).all():
                    raise DamagedState(f"it is damaged: its count {name!r} is impossible")
        return restored


def check_layout(states: np.ndarray, stored: Layout) -> None:
    if states.ndim != 2 or states.dtype.kind != "f" or states.shape[1] != stored.width:
        raise DamagedState("it is damaged, or was made by another model: its width is wrong")
    if not all(place.lies_within(stored.width) for place in stored.places.values()):
        raise DamagedState("it is damaged: a part lies outside the state")


def _placed(item: Part | Ring, start: int) -> Iterator[tuple[str, Part, Place]]:
    if isinstance(item, Part):
        if item.size:
            yield item.name, item, Place(start, item.size)
        return
    stride = sum(part.size for part in item.parts)
    for part in item.parts:
        if part.size and item.length:
            yield f"{item.name}.{part.name}", part, Place(start, part.size, item.length, stride)
        start += part.size
