"""A source of batches from a file, a glob or a pipe."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace

import polars as pl

from streamest_connectors.batch import Batch, Position, Request
from streamest_connectors.errors import NewestFirst, NotText, UserError
from streamest_connectors.files.lines import BLOCK_BYTES
from streamest_connectors.files.options import InputOptions
from streamest_connectors.files.ordering import is_newest_first, opening_of, sorted_by_time
from streamest_connectors.files.readers.base import SAMPLE_ROWS
from streamest_connectors.files.readers.layout import Layout
from streamest_connectors.files.rotation import Walk
from streamest_connectors.pacing import without_skipped
from streamest_connectors.parsing.conversion import Converter
from streamest_connectors.parsing.names import as_hinted, locate, matches, requested_names
from streamest_connectors.parsing.settled import Settled

__all__ = ["FileBatches", "InputOptions"]

log = logging.getLogger(__name__)

_SORT = "Set input.sort = true to read the rows oldest first."


class FileBatches:
    """Reads tables, JSON Lines, Parquet and workbooks, telling them apart by their content."""

    def __init__(self, options: InputOptions, block_bytes: int = BLOCK_BYTES) -> None:
        options.check()
        self._options = options
        self._block_bytes = block_bytes
        self._walk = Walk(options, block_bytes)
        self._used = False
        if (stream := self._walk.reader.stream) and stream.notice:
            log.warning(stream.notice)

    @property
    def can_resume(self) -> bool:
        """A pipe is not: given a position, it reads whatever comes as new rows."""
        return not self._walk.is_pipe

    @property
    def layout(self) -> Layout | None:
        """Of a delimited table, once `columns` has been asked."""
        return self._walk.reader.layout

    def columns(self, hints: Sequence[str] = (), *, until_end: bool = False) -> list[str]:
        """The names of the columns, spelled as in `hints` where they match.

        The hints tell which line is the header. On a live input this waits for the first row.
        """
        try:
            while not self._has_columns(hints, self._options.follow and not until_end):
                pass
        except UserError as error:
            # A stored position may hold the layout that a rotated log lacks, or the encoding.
            # Without one, `batches` meets this same error.
            may_be_stored = self._options.follow or isinstance(error, NotText)
            if not (may_be_stored and hints and self.can_resume):
                raise
            return list(hints)
        reader = self._walk.reader
        columns = as_hinted([name for name in reader.columns() if name], hints)
        if not reader.has_fixed_columns:
            unseen = [hint for hint in dict.fromkeys(hints) if not matches(hint, columns)]
            columns += [hint for hint in unseen if self._may_appear(hint)]
        return columns

    def batches(
        self, request: Request, position: Position | None = None, *, until_end: bool = False
    ) -> Iterator[Batch]:
        """The rows after `position`. The first batch, and any while input is awaited, is empty."""
        if self._used and self.can_resume:
            self._walk.close()
            self._walk = Walk(self._options, self._block_bytes)
        self._used = True
        position = dict(position or {})
        skip = position.pop("skip", 0)
        if not self.can_resume:
            position, skip = {"settled": position.get("settled")}, 0
        if position.get("sorted" if not self._options.sort else "place"):
            raise UserError(
                "input.sort has changed since the last run. Start afresh with --restart."
            )
        if not self._options.sort:
            batches = self._in_file_order(request, position, self._options.follow and not until_end)
        elif request.time is None:
            raise UserError("input.sort orders rows by time, but the job names no time column.")
        else:
            batches = sorted_by_time(self._in_file_order(request, {}, live=False), position)
        return without_skipped(batches, skip)

    def progress(self) -> float | None:
        """The share of the input that has been read, if it has an end."""
        return None if self._options.follow else self._walk.progress()

    def close(self) -> None:
        self._walk.close()

    def _in_file_order(self, request: Request, position: Position, live: bool) -> Iterator[Batch]:
        converter = self._converter(request, position.get("settled"))
        idle = converter.nothing(position)
        if "place" in position:
            self._walk.resume(position)
        else:
            while not self._has_columns(requested_names(request), live):
                yield idle
            converter = self._settled_converter(request, converter)
            idle = converter.nothing(position)
        yield idle
        opening = position.get("opening")
        for step in self._walk.steps(request, live=live):
            if step is None:
                yield idle
                continue
            survey = (lambda: self._survey(request)) if self.can_resume else None
            batch = converter.convert(step.cells, step.position, survey)
            opening = self._check_file_order(batch, opening)
            after = idle.position if step.provisional else batch.position | {"opening": opening}
            idle = replace(idle, position=after)
            yield replace(batch, position=after, provisional=step.provisional)

    def _has_columns(self, hints: Sequence[str], live: bool) -> bool:
        found = self._walk.find_columns(hints, live=live)
        if not found and self._walk.has_ended(live=live):
            raise UserError(f"The input {self._walk.reader.name} is empty.")
        return found

    def _converter(self, request: Request, settled: Position | None) -> Converter:
        return Converter(request, self._options.missing, self._options.decimal, settled)

    def _settled_converter(self, request: Request, converter: Converter) -> Converter:
        """Learn from the first rows how values are written, and which way time runs."""
        reader = self._walk.reader
        names = requested_names(request)
        if not reader.has_fixed_columns:
            locate(names, self.columns(names), reader.name)
        sample = reader.sample(request)
        survey = (lambda: self._survey(request)) if self.can_resume else None
        has_end = not self._options.follow if self.can_resume else reader.at_end
        is_all = has_end and sample.frame.height < SAMPLE_ROWS
        delimiter = reader.layout.delimiter if reader.layout else None
        converter.settle(sample, delimiter, is_all=is_all, survey=survey)
        # Resolving a timezone needs the direction of time, so this trial takes the clock as it is.
        clock = Request((), request.key, request.time and replace(request.time, timezone="UTC"))
        settled = Settled.load(converter.settled)
        batch = self._converter(clock, converter.settled).convert(sample, {}, survey)
        if is_newest_first(batch):
            if not self._options.sort:
                raise NewestFirst(f"{reader.name} has its newest rows first. {_SORT}")
            settled.newest_first = True
        return self._converter(request, settled.stored())

    def _check_file_order(self, batch: Batch, opening: list[object] | None) -> list[object] | None:
        """Compare the first row of each file of a glob with that of the file before."""
        name = batch.position["file"]
        if not batch.height or self._options.sort or (opening and opening[0] == name):
            return opening
        key, seconds = opening_of(batch) or (None, 0.0)
        if opening and key is not None and key == opening[1] and seconds < float(str(opening[2])):
            raise NewestFirst(
                f"{name} comes after {opening[0]} by name, but before it in time. {_SORT}"
            )
        return [name, key, seconds]

    def _survey(self, request: Request) -> Iterator[pl.DataFrame]:
        """The cells of the whole input, in a pass of their own."""
        with closing(Walk(self._options, BLOCK_BYTES)) as walk:
            yield from (step.cells.frame for step in walk.steps(request, live=False) if step)

    def _may_appear(self, field: str) -> bool:
        """Whether a JSON field that the first lines lack has a value further on."""
        if self._options.follow or not self.can_resume:
            return True
        return any(cells[field].count() for cells in self._survey(Request((), keep=(field,))))
