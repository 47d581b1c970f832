"""The first rows of a log in memory. Every guess is tried on them, as the job would read them."""

import contextlib
import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from streamest.errors import UserError
from streamest_connectors.base import Source
from streamest_connectors.batch import Batch, Request, joined
from streamest_connectors.errors import AmbiguousNumbers
from streamest_connectors.parsing.frames import frame_batch, leaf_fields, pick
from streamest_connectors.parsing.numbers import MISSING_MARKERS, NumberReader
from streamest_connectors.parsing.settled import Settled

MOST_COLUMNS = 200
_MOST_WORDS = 5  # that may stand among a column's numbers
# What loggers write for "no reading": nines, the ends of an integer's range, and a few others.
_USUAL_MARKER = re.compile(
    r"-?99+(\.9+)?|-?3276[78]|65535|-?214748364[78]|4294967295|-(127|200|1000)"
)


@dataclass
class Sample:
    cells: pl.DataFrame
    is_partial: bool  # whether the log goes on
    missing: Sequence[str | float] = ()
    decimal: str | None = None
    delimiter: str | None = None
    envelope: Sequence[str] = ()  # the columns that a broker adds to each message
    # Whether a request can be read, given what the rest of the log shows.
    is_readable: Callable[[Request], bool] = lambda request: False
    numbers: pl.DataFrame = field(init=False)  # the columns that hold them
    markers: dict[str, list[str | float]] = field(init=False)  # found to mean "no reading"
    doubts: dict[str, AmbiguousNumbers] = field(init=False)  # by column

    def __post_init__(self) -> None:
        self.markers, self.doubts = {}, {}
        settled = Settled()
        reader = NumberReader(self.missing, self.decimal, settled)
        columns = [column for column in map(_plain, self.cells) if _may_hold_numbers(column)]
        with contextlib.suppress(AmbiguousNumbers):  # each column is asked again below
            reader.settle([column.head(1000) for column in columns], self.delimiter, 1)
        found = (self._as_numbers(column, reader) for column in columns)
        self.numbers = pl.DataFrame([column for column in found if column is not None])

    @classmethod
    def of_frame(cls, frame: pl.DataFrame, rows: int, missing: Sequence[str | float]) -> "Sample":
        paths = leaf_fields(frame.schema)
        leaves = pick(frame.head(rows), {name: paths[name] for name in usable(list(paths))})
        flat = [column for column in leaves if not column.dtype.is_nested()]
        return cls(pl.DataFrame(flat), frame.height > rows, missing)

    @property
    def names(self) -> list[str]:
        return self.cells.columns

    @property
    def height(self) -> int:
        return self.cells.height

    def read(self, request: Request, rows: int | None = None) -> Batch:
        """All the rows, or about so many from all over."""
        missing = [*self.missing, *self.markers_of(request.numbers)]
        cells = self.cells.gather_every(1 + self.height // rows) if rows else self.cells
        return frame_batch(cells, request, missing, self.decimal, self.delimiter)

    def markers_of(self, names: Sequence[str]) -> list[str | float]:
        return list(dict.fromkeys(it for name in names for it in self.markers.get(name, ())))

    def values(self, name: str) -> np.ndarray:
        """A column's numbers, without the missing ones."""
        return self.numbers[name].drop_nulls().to_numpy()

    def is_whole(self, name: str) -> bool:
        return name in self.numbers and bool((self.values(name) % 1 == 0).all())

    def steps(self, name: str, keys: Sequence[str]) -> np.ndarray:
        """From each number to the next of the same key."""
        column = self.numbers[name]
        steps = self.by_key(column, keys, pl.first().forward_fill().diff())
        return np.asarray(steps[column.is_not_null().to_numpy()])

    def by_key(
        self, values: pl.Series | np.ndarray, keys: Sequence[str], of_first: pl.Expr
    ) -> np.ndarray:
        """An expression of `pl.first()`, worked out for each key's values apart."""
        grouped = of_first.over([pl.lit(self.cells[key]) for key in keys]) if keys else of_first
        return pl.Series(values).to_frame().select(grouped.cast(pl.Float64)).to_series().to_numpy()

    def find_far_markers(self, spared: Sequence[str]) -> None:
        """A marker holds for every column, so none may be an ordinary value of another."""
        far = {name: _far_values(self.values(name)) for name in self.numbers.columns}
        others = {name: self.values(name) for name in far if not self._is_counter(name, spared)}
        for value in {value for name in far if name not in spared for value in far[name]}:
            holders = [name for name, values in others.items() if value in values]
            if all(value in far[name] or _is_apart(value, others[name]) for name in holders):
                for name in holders:
                    self.markers.setdefault(name, []).append(value)
                    cleared = self.numbers[name].replace(value, None)
                    self.numbers = self.numbers.with_columns(cleared)

    def _is_counter(self, name: str, spared: Sequence[str]) -> bool:
        return name not in spared and bool((np.diff(self.values(name)) == 1).all())

    def _as_numbers(self, column: pl.Series, reader: NumberReader) -> pl.Series | None:
        try:
            reader.copy().settle([column.head(1000)], self.delimiter, 1)
        except AmbiguousNumbers as doubt:
            self.doubts[column.name] = doubt
            return None
        if not reader.copy().read(column.unique(maintain_order=True).head(200))[0].count():
            return None
        values, faults = reader.read(column)
        unread = Counter(map(str.strip, column.gather(list(faults)))) if faults else Counter()
        words = [word for word, count in unread.items() if count > 1 and not re.search(r"\d", word)]
        if len(words) > _MOST_WORDS or (words and values.n_unique() <= 3):
            words = []
        if len(faults) - sum(unread[word] for word in words) > 0.25 * values.count():
            return None
        self.markers[column.name] = [word for word in words if word.lower() not in MISSING_MARKERS]
        return values.set(~values.is_finite().fill_null(True), None)


def first_rows(source: Source, request: Request, rows: int) -> Batch:
    share = -(-rows // len(source.partitions))
    polls = source.polls(request, dict.fromkeys(source.partitions), until_end=True, at_most=share)
    batches = [part.batch for parts in polls for part in parts]
    if not batches:
        raise UserError("The input has no rows yet.")
    return joined(batches)


def usable(names: Sequence[str]) -> list[str]:
    """A place in a list of objects, such as the first gateway to hear a message, is no sensor."""
    return [name for name in names if not re.search(r"\.\d+\.|^\^.*\$$", name)][:MOST_COLUMNS]


def _plain(column: pl.Series) -> pl.Series:
    return column.cast(pl.String) if column.dtype in (pl.Categorical, pl.Enum) else column


def _may_hold_numbers(column: pl.Series) -> bool:
    return column.dtype.is_numeric() or column.dtype in (pl.String, pl.Boolean)


def _far_values(values: np.ndarray) -> list[float]:
    """The least and the greatest, if they lie far from the rest and look like no reading."""
    distinct, counts = np.unique(values, return_counts=True)
    if len(distinct) < 4:
        return []
    suspects = []
    for value, count in (distinct[0], counts[0]), (distinct[-1], counts[-1]):
        # A load that is switched on, or a machine that is off, also repeats a far, round value.
        is_unreal = count > 2 and len(distinct) > 20 and (value < 0 or value % 50 != 0)
        if is_unreal or abs(value) > 1e30 or _USUAL_MARKER.fullmatch(f"{value:.12g}"):
            suspects.append(float(value))
    rest = distinct[~np.isin(distinct, suspects)]
    margins = {it: 1 if _USUAL_MARKER.fullmatch(f"{it:.12g}") else 3 for it in suspects}
    return [it for it in suspects if np.abs(rest - it).min() > margins[it] * np.ptp(rest)]


def _is_apart(value: float, values: np.ndarray) -> bool:
    rest = values[values != value]
    return not len(rest) or max(rest.min() - value, value - rest.max()) > 0.05 * np.ptp(rest)
