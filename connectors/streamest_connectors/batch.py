"""What every source is asked for, and what it gives back."""

import bisect
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Protocol

import msgspec
import numpy as np
import polars as pl
from numpy.typing import NDArray

# Where to resume. Only the source that made it reads it; it survives a trip through JSON.
Position = dict[str, Any]


@dataclass(frozen=True)
class TimeSpec:
    """Where a row's time is, and how it is written."""

    columns: tuple[str, ...]
    unit: Literal["s", "ms", "us", "ns"] | None = None
    format: str | None = None
    timezone: str | None = None


class Degrees(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """How a column of plain numbers holds a latitude or a longitude."""

    scale: float = 1.0  # degrees per unit, such as 1e-7
    minutes: bool = False  # 4129.997 is 41 degrees and 29.997 minutes
    hemisphere: str | None = None  # the column that holds N, S, E or W


@dataclass(frozen=True)
class Request:
    """The columns that a job reads, under the job's own names for them."""

    numbers: tuple[str, ...]
    key: str | tuple[str, ...] | None = None
    time: TimeSpec | None = None
    keep: tuple[str, ...] = ()
    sparse: frozenset[str] = frozenset()  # numbers that are null only if absent, and NaN if bad
    degrees: Mapping[str, Degrees] = field(default_factory=dict)  # by name, among `numbers`

    @property
    def key_columns(self) -> tuple[str, ...]:
        return (self.key,) if isinstance(self.key, str) else self.key or ()

    @property
    def time_columns(self) -> tuple[str, ...]:
        return self.time.columns if self.time else ()


@dataclass(frozen=True)
class Reject:
    """A row that could not be used."""

    where: dict[str, Any]  # such as file and line, or topic, partition and offset
    reason: str
    text: str  # the row as it came

    def __str__(self) -> str:
        """
        >>> str(Reject({"file": "a.csv", "line": 3}, "no time", ""))
        'a.csv, line 3: no time'
        """
        places = (str(at) if kind == "file" else f"{kind} {at}" for kind, at in self.where.items())
        return f"{', '.join(places)}: {self.reason}"


class Origin(Protocol):
    """Traces the rows of a batch back to the input."""

    def reject(self, row: int, reason: str) -> Reject: ...


@dataclass(frozen=True)
class RowOrigin:
    """Traces rows that are a selection of the records which `origin` traces."""

    origin: Origin
    records: NDArray[np.int64]

    def reject(self, row: int, reason: str) -> Reject:
        return self.origin.reject(int(self.records[row]), reason)


@dataclass(frozen=True)
class Batch:
    """Readable rows in input order. Every frame and series has one entry per row."""

    numbers: pl.DataFrame  # Float64 columns of `Request.numbers`; null, NaN and ±inf are missing
    keys: pl.Series | None  # String, never null; several key columns give one text
    times: pl.Series | None  # Datetime for timestamps, Float64 for plain numbers; never null
    copied: pl.DataFrame  # the key, time and keep columns, as the output repeats them
    rejects: list[Reject]
    origin: Origin
    position: Position  # resumes after the last row or reject of this batch
    # The input's last line, which has no line end and may yet grow. Write its estimate, but keep
    # the state, position and output length from before it for the next run.
    provisional: bool = False

    @property
    def height(self) -> int:
        return self.numbers.height

    def rows(self, start: int, stop: int) -> "Batch":
        """Some of the rows, with all of the rejects and the same position."""
        return replace(
            self,
            numbers=self.numbers.slice(start, stop - start),
            keys=None if self.keys is None else self.keys[start:stop],
            times=None if self.times is None else self.times[start:stop],
            copied=self.copied.slice(start, stop - start),
            origin=RowOrigin(self.origin, np.arange(start, stop)),
        )


@dataclass(frozen=True)
class _JoinedOrigin:
    origins: Sequence[Origin]
    starts: Sequence[int]

    def reject(self, row: int, reason: str) -> Reject:
        index = bisect.bisect_right(self.starts, row) - 1
        return self.origins[index].reject(row - self.starts[index], reason)


def as_kind_of_time(times: pl.Series, dtype: pl.DataType) -> pl.Series:
    """Timestamps as seconds since 1970, or the reverse, for an input that began with both."""
    if times.dtype == dtype:
        return times
    if dtype.is_float():
        return times.dt.epoch("us") / 1e6
    if times.dtype.is_float():
        times = (times * 1e9).cast(pl.Int64, strict=False).fill_null(0).cast(pl.Datetime("ns"))
    return times.cast(dtype)


def joined(batches: list[Batch]) -> Batch:
    """One batch with the rows and rejects of all. It has no position to resume from."""
    rejects = [reject for batch in batches for reject in batch.rejects]
    batches = [batch for batch in batches if batch.height] or batches[:1]
    keys = [batch.keys for batch in batches if batch.keys is not None]
    times = [batch.times for batch in batches if batch.times is not None]
    starts = list(itertools.accumulate((batch.height for batch in batches), initial=0))
    return Batch(
        numbers=pl.concat(batch.numbers for batch in batches),
        keys=pl.concat(keys) if keys else None,
        times=pl.concat(as_kind_of_time(it, times[-1].dtype) for it in times) if times else None,
        copied=pl.concat((batch.copied for batch in batches), how="vertical_relaxed"),
        rejects=rejects,
        origin=_JoinedOrigin([batch.origin for batch in batches], starts),
        position={},
    )
