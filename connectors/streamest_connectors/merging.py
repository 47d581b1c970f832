"""Several files as one input, merged by time. Each may have columns that the others lack."""

import math
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from streamest_connectors.base import Input, Pace, Part, Resume, Source, empty_batch
from streamest_connectors.batch import Batch, Degrees, Position, Reject, Request, RowOrigin, joined
from streamest_connectors.errors import UserError
from streamest_connectors.feed_time import LOOKAHEAD, as_seconds, due_times
from streamest_connectors.files.batches import FileBatches
from streamest_connectors.pacing import paced, skipping, without_skipped
from streamest_connectors.parsing.conversion import frame_of
from streamest_connectors.parsing.names import copied_names, locate, requested_names


@dataclass(frozen=True, repr=False)
class MergedInput(Input):
    """It has no options of its own."""

    inputs: tuple[Input, ...] = ()

    def __post_init__(self) -> None:
        for input in self.inputs:
            if not input.file_patterns or input.options.path == "-" or input.options.follow:
                raise UserError(
                    "input: a list merges files that have an end, so it takes no pipe, address or "
                    "'follow'. For several topics, put commas between their names."
                )

    @property
    def name(self) -> str:
        return ", ".join(input.name for input in self.inputs)

    @property
    def missing(self) -> tuple[str | float, ...]:
        return tuple(dict.fromkeys(marker for input in self.inputs for marker in input.missing))

    @property
    def degrees(self) -> Mapping[str, Degrees]:
        return {name: form for input in self.inputs for name, form in input.degrees.items()}

    @property
    def file_patterns(self) -> list[str]:
        return [pattern for input in self.inputs for pattern in input.file_patterns]

    def identity(self) -> dict[str, Any]:
        return {"input": len(self.inputs)} | {
            f"{key} of file {number}": value
            for number, input in enumerate(self.inputs, 1)
            for key, value in input.identity().items()
        }

    def open(self, pace: Pace) -> Source:
        return MergedSource(self.inputs, pace.speed, pace.most_bytes // len(self.inputs) + 1)


class MergedSource(Source):
    """The order of the rows depends on neither the size of a block nor where a run stopped."""

    can_prefetch = True

    def __init__(self, inputs: Sequence[Input], speed: float | None, block_bytes: int) -> None:
        self._inputs, self._speed, self._columns = inputs, speed, list[list[str]]()
        with ExitStack() as opened:
            self._files = [
                opened.enter_context(closing(FileBatches(each.options, block_bytes)))
                for each in inputs
            ]
            if not all(file.can_resume for file in self._files):
                raise UserError("input: a list merges files, and takes no pipe.")
            self._opened = opened.pop_all()

    def columns(self, hints: Sequence[str] = (), *, until_end: bool = False) -> list[str]:
        self._columns = [file.columns(hints, until_end=True) for file in self._files]
        return list(dict.fromkeys(name for columns in self._columns for name in columns))

    def polls(
        self,
        request: Request,
        start: Mapping[int, Resume | None],
        *,
        until_end: bool = False,
        at_most: int | None = None,
    ) -> Generator[list[Part]]:
        position = start[0].position if start[0] else {}
        batches = without_skipped(self._merge(request, position), position.get("skip", 0))
        left = math.inf if at_most is None else at_most
        for batch in paced(batches, self._speed) if self._speed else batches:
            yield [Part(0, batch.rows(0, int(left)) if batch.height > left else batch)]
            if (left := left - batch.height - len(batch.rejects)) <= 0:
                return

    def close(self) -> None:
        self._opened.close()

    def _lanes(self, request: Request, position: Position) -> list["_Lane"]:
        if request.time is None:
            raise UserError("Several input files are merged by time, so the job needs 'time'.")
        names = requested_names(request)
        locate(names, self.columns(names), "The input")
        places = position.get("files") or [{}] * len(self._files)
        return [
            _Lane(file, request, _own_request(request, input, columns), place)
            for file, input, columns, place in zip(
                self._files, self._inputs, self._columns, places, strict=True
            )
        ]

    def progress(self) -> float | None:
        shares = [file.progress() for file in self._files]
        return None if None in shares else sum(filter(None, shares)) / len(shares)

    def _merge(self, request: Request, start: Position) -> Iterator[Batch]:
        lanes = self._lanes(request, start)

        def position() -> Position:
            return {"files": [lane.position for lane in lanes]}

        nothing = empty_batch(request)
        yield replace(nothing, position=position())
        while True:
            due = [lane.fill() for lane in lanes]
            _check_same_kind_of_time(lanes, self._inputs)
            # A row's rank is the latest due time up to it, so that each file keeps its order.
            ranks = np.concatenate([np.maximum.accumulate(times) for times in due])
            files = np.repeat(np.arange(len(lanes)), [len(times) for times in due])
            order = np.argsort(ranks, kind="stable")
            # Once a file that has more rows runs out, its next row may be the earliest.
            for number in (number for number, lane in enumerate(lanes) if not lane.has_ended):
                if len(places := np.flatnonzero(files[order] == number)) == len(due[number]):
                    order = order[: places[-1] + 1]
            counts = np.bincount(files[order], minlength=len(lanes)).tolist()
            pieces = [
                piece for lane, n in zip(lanes, counts, strict=True) for piece in lane.take(n)
            ]
            if not pieces:
                break
            yield replace(_picked(joined(pieces), order.argsort().argsort()), position=position())
        if unfinished := [reject for lane in lanes for reject in lane.unfinished]:
            yield replace(nothing, rejects=unfinished, position=position(), provisional=True)


class _Lane:
    """One file's batches that wait to be merged, with the columns of the whole input."""

    def __init__(self, file: FileBatches, request: Request, own: Request, place: Position) -> None:
        self._request, self._clock = request, place.get("clock")
        self._place: Position = place.get("place", {})
        self._batches = file.batches(own, self._place or None, until_end=True)
        self._waiting: list[Batch] = []
        self._clocks = np.empty(0)
        self.has_ended = False
        self.has_timestamps: bool | None = None
        self.unfinished: list[Reject] = []  # from a last line that may yet grow

    @property
    def position(self) -> Position:
        return {"place": self._place, "clock": self._clock}

    def fill(self) -> np.ndarray:
        """Read on, and give the due times of the rows whose successors have been seen."""
        while not self.has_ended and sum(batch.height for batch in self._waiting) <= 2 * LOOKAHEAD:
            if (batch := next(self._batches, None)) is None:
                self.has_ended = True
            elif batch.provisional and not batch.height:
                self.unfinished += batch.rejects
            else:
                self._waiting.append(_widened(batch, self._request))
        given = [it.times for it in self._waiting if it.height and it.times is not None]
        if given:
            self.has_timestamps = given[0].dtype == pl.Datetime
        times = np.concatenate([np.empty(0), *map(as_seconds, given)])
        count = len(times) - (0 if self.has_ended else LOOKAHEAD)
        due, self._clocks = due_times(times, count, self._clock)
        return due

    def take(self, count: int) -> list[Batch]:
        """A batch's rejects go with its last row."""
        if count:
            self._clock = max(float(self._clocks[count - 1]), math.nextafter(-math.inf, 0))
        taken = []
        while self._waiting and self._waiting[0].height <= count:
            taken.append(batch := self._waiting.pop(0))
            count -= batch.height
            self._place = (
                skipping(self._place, batch.height) if batch.provisional else batch.position
            )
        if count:
            batch = self._waiting[0]
            taken.append(replace(batch.rows(0, count), rejects=[]))
            self._waiting[0] = batch.rows(count, batch.height)
            self._place = skipping(self._place, count)
        return taken


def _own_request(request: Request, input: Input, columns: list[str]) -> Request:
    """The key and the time, and whichever other columns this file has."""
    numbers = tuple(name for name in request.numbers if name in columns)
    keep = tuple(name for name in request.keep if name in columns)
    return replace(request, numbers=numbers, keep=keep, degrees=input.degrees)


def _widened(batch: Batch, request: Request) -> Batch:
    """Copied columns become text, since the files may give one column different types."""

    def columns(frame: pl.DataFrame, names: Sequence[str], kind: pl.DataType) -> pl.DataFrame:
        absent = pl.repeat(None, batch.height, dtype=kind, eager=True)
        found = [frame.get_column(name, default=absent).cast(kind).alias(name) for name in names]
        return frame_of(found, batch.height)

    times = batch.times
    if times is not None and times.dtype == pl.Datetime:
        times = times.cast(pl.Datetime("ns"))
    numbers = columns(batch.numbers, request.numbers, pl.Float64())
    copied = columns(batch.copied, copied_names(request), pl.String())
    return replace(batch, numbers=numbers, copied=copied, times=times)


def _picked(batch: Batch, rows: np.ndarray) -> Batch:
    keys, times = (None if each is None else each[rows] for each in (batch.keys, batch.times))
    origin = RowOrigin(batch.origin, rows)
    return Batch(batch.numbers[rows], keys, times, batch.copied[rows], batch.rejects, origin, {})


def _check_same_kind_of_time(lanes: list[_Lane], inputs: Sequence[Input]) -> None:
    paths = {lane.has_timestamps: each.name for lane, each in zip(lanes, inputs, strict=True)}
    if True in paths and False in paths:
        raise UserError(
            f"{paths[True]} has timestamps and {paths[False]} has plain numbers for its time, so "
            "they cannot be merged. Write the time alike in both."
        )
