"""The one way from cells, whatever their source, to a batch."""

import contextlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from streamest_connectors.batch import (
    Batch,
    Origin,
    Position,
    Reject,
    Request,
    RowOrigin,
)
from streamest_connectors.errors import AmbiguousNumbers, AmbiguousTimes, UserError
from streamest_connectors.parsing.keys import read_keys
from streamest_connectors.parsing.names import copied_names, requested_names
from streamest_connectors.parsing.numbers import NumberReader
from streamest_connectors.parsing.screening import surely_lacks
from streamest_connectors.parsing.settled import FINAL_LEAD, QUORUM, Settled
from streamest_connectors.parsing.times import Survey, TimeReader
from streamest_connectors.parsing.units import in_degrees


@dataclass(frozen=True)
class Cells:
    """The requested columns of some records (lines, messages or rows), not yet interpreted."""

    frame: pl.DataFrame  # under the job's names
    records: NDArray[np.int64]  # the record that each row came from
    origin: Origin  # by record
    faults: dict[int, str] = field(default_factory=dict)  # by record, for those that are no row
    is_header_line: Callable[[int], bool] | None = None  # tells a repeat from a bad row
    # For columns that are both copied and read, where `frame` has lost the types of the values.
    readings: Mapping[str, pl.Series] = field(default_factory=dict)

    def head(self, rows: int) -> "Cells":
        readings = {name: column.head(rows) for name, column in self.readings.items()}
        return replace(
            self, frame=self.frame.head(rows), records=self.records[:rows], readings=readings
        )


def frame_of(columns: Sequence[pl.Series], height: int) -> pl.DataFrame:
    """A frame that has its height even without columns."""
    return pl.DataFrame(columns) if columns else pl.DataFrame(height=height)


class _Nowhere:
    def reject(self, row: int, reason: str) -> Reject:
        raise IndexError(row)


def _is_filled(column: pl.Series) -> pl.Series:
    if column.dtype == pl.String:
        return column.str.strip_chars().fill_null("") != ""
    return column.is_not_null()


class Converter:
    """Interprets cells. `settled` is the stored form of a `Settled`, to pass back on resuming."""

    def __init__(
        self,
        request: Request,
        missing: Sequence[str | float] = (),
        decimal: str | None = None,
        settled: Mapping[str, Any] | None = None,
    ) -> None:
        for name in requested_names(request):
            if name.startswith("^") and name.endswith("$"):  # polars takes it for a pattern
                raise UserError(
                    f"The column name {name!r} starts with ^ and ends with $, which no name may. "
                    "Rename the column."
                )
        self._request = request
        self._settled = Settled.load(settled)
        self._numbers = NumberReader(missing, decimal, self._settled)
        self._times = request.time and TimeReader(request.time, self._numbers, self._settled)

    @property
    def settled(self) -> dict[str, Any]:
        return self._settled.stored()

    def settle(
        self,
        sample: Cells,
        delimiter: str | None = None,
        *,
        is_all: bool = True,
        survey: Survey | None = None,
    ) -> None:
        """Learn from the first rows how numbers and times are written.

        Unless the sample `is_all` that there is, a single row decides nothing.
        """
        frame, quorum = self._stripped(sample.frame), 1 if is_all else QUORUM
        is_short = not is_all and frame.height < FINAL_LEAD
        is_first = not (self._settled.marks or self._settled.kind)
        # A few messages may all be odd, so they are rejected one by one and stop nothing.
        harmless = (AmbiguousNumbers, AmbiguousTimes) if is_short and not delimiter else ()
        with contextlib.suppress(*harmless):
            if frame.height or delimiter:
                self._numbers.settle(self._readings(frame, sample), delimiter, quorum)
            if self._times and not self._settled.kind:
                self._times.settle(frame, quorum, survey)
        if is_short and is_first:
            self._settled.reopen()

    def convert(self, cells: Cells, position: Position, survey: Survey | None = None) -> Batch:
        """Rows that cannot be used become rejects. The position gains what is settled so far.

        `survey` reads an input that has an end from its start.
        """
        frame = self._stripped(cells.frame)
        keys, faults = read_keys(frame, self._request.key_columns)
        times = None
        if self._times:
            times, unread = self._times.read(frame, keys, survey)
            faults = unread | faults
        columns = []
        readings = self._readings(frame, cells)
        if self._settled.semicolons is None and frame.height and not self._settled.unordered:
            self._numbers.settle_units([column.head(1000) for column in readings])
        for name, column in zip(self._request.numbers, readings, strict=True):
            values, unread = self._numbers.read(column)
            if form := self._request.degrees.get(name):
                letters = frame[form.hemisphere] if form.hemisphere else None
                values = in_degrees(values, form, letters)
            if name in self._request.sparse:
                values = values.set(values.is_null() & _is_filled(frame[name]), np.nan)
            columns.append(values)
            faults = unread | faults
        numbers = frame_of(columns, frame.height)
        copied = frame_of([frame[name] for name in copied_names(self._request)], frame.height)
        records = cells.records
        by_record = cells.faults | {int(records[row]): reason for row, reason in faults.items()}
        if faults:
            good = np.ones(frame.height, bool)
            good[list(faults)] = False
            mask = pl.Series(good)
            numbers, copied, records = numbers.filter(mask), copied.filter(mask), records[good]
            keys, times = (None if part is None else part.filter(mask) for part in (keys, times))
        rejects = [
            cells.origin.reject(record, reason)
            for record, reason in sorted(by_record.items())
            if not (cells.is_header_line and cells.is_header_line(record))
        ]
        origin = RowOrigin(cells.origin, records)
        return Batch(
            numbers, keys, times, copied, rejects, origin, position | {"settled": self.settled}
        )

    def nothing(self, position: Position) -> Batch:
        """A batch without rows, as a source gives while it waits."""
        frame = pl.DataFrame(schema=dict.fromkeys(requested_names(self._request), pl.String))
        return self.convert(Cells(frame, np.arange(0), _Nowhere()), position)

    def _readings(self, frame: pl.DataFrame, cells: Cells) -> list[pl.Series]:
        typed = cells.readings
        return [typed[it] if it in typed else frame[it] for it in self._request.numbers]

    def _stripped(self, frame: pl.DataFrame) -> pl.DataFrame:
        """The frame with no spaces around its key and time, and no categories to interpret."""
        times = self._request.time_columns
        columns = []
        for column in frame.get_columns():
            name = column.name
            if column.dtype in (pl.Categorical, pl.Enum) and name in times + self._request.numbers:
                column = column.cast(pl.String)
            is_label = column.dtype == pl.String and name in times + self._request.key_columns
            if is_label and not surely_lacks(column, r"^\s|\s$"):
                column = column.str.strip_chars()
            columns.append(column)
        return frame_of(columns, frame.height)
