"""Files or a pipe as a source with one partition."""

from collections.abc import Generator, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Self

import msgspec

from streamest_connectors.base import Input, Pace, Part, Resume, Source, local_path
from streamest_connectors.batch import Batch, Position, Request
from streamest_connectors.files.batches import FileBatches, InputOptions
from streamest_connectors.pacing import paced


class FileInput(Input):
    options_type = InputOptions

    @property
    def name(self) -> str:
        return "stdin" if self.options.path == "-" else Path(self.options.path).name

    @property
    def file_patterns(self) -> list[str]:
        return [self.options.path]

    def checked(self, folder: Path) -> Self:
        self.options.check()
        path = local_path(self.options.path, folder)
        return replace(self, options=msgspec.structs.replace(self.options, path=path))

    def open(self, pace: Pace) -> Source:
        return FileSource(self.options, pace.speed, pace.most_bytes)


class FileSource(Source):
    def __init__(self, options: InputOptions, speed: float | None, block_bytes: int) -> None:
        self._source, self._speed = FileBatches(options, block_bytes), speed
        # Threads pay off on a file. A pipe is after the least delay instead.
        self.can_resume = self.can_prefetch = self._source.can_resume
        self.is_live = options.follow or not self.can_resume
        # Only a checkpoint leads back to a log that has been rotated away.
        self._needs_first_commit = options.follow
        self._pipe: Iterator[Batch] | None = None
        self._last_piped: Batch | None = None

    def columns(self, hints: Sequence[str], *, until_end: bool = False) -> list[str]:
        return self._source.columns(hints, until_end=until_end)

    def polls(
        self,
        request: Request,
        start: Mapping[int, Resume | None],
        *,
        until_end: bool = False,
        at_most: int | None = None,
    ) -> Generator[list[Part]]:
        position = start[0].position if start[0] else None
        read = self._read if self.can_resume else self._read_pipe
        idle = None
        for batch in read(request, position, until_end):
            if at_most is not None:
                batch = batch.rows(0, min(batch.height, at_most))
                at_most -= batch.height + len(batch.rejects)
            if batch.height or batch.rejects or (position and position != batch.position):
                position = position if batch.provisional else batch.position
                yield [Part(0, batch)]
            else:
                idle = batch
                yield []
            if at_most is not None and at_most <= 0:
                return
        if position is None and idle:
            # Until there is a whole row, the layout is only a guess that must not be stored.
            yield [Part(0, replace(idle, position={}, provisional=False))]

    def _read(
        self, request: Request, position: Position | None, until_end: bool
    ) -> Iterator[Batch]:
        batches = self._source.batches(request, position, until_end=until_end)
        return paced(batches, self._speed) if self._speed else batches

    def _read_pipe(
        self, request: Request, position: Position | None, until_end: bool
    ) -> Iterator[Batch]:
        """A pipe cannot go back, so its last batch is kept in case that one's commit fails."""
        before = position or {}
        self._pipe = self._pipe or self._read(request, before, until_end)
        if self._last_piped and self._last_piped.position != position:
            before = self._last_piped.position
            yield self._last_piped
        for batch in self._pipe:
            if batch.height or batch.rejects:
                count = before.get("batches", 0) + 1
                before = before | {"batches": count, "settled": batch.position.get("settled")}
            batch = replace(batch, position=before, provisional=False)
            if batch.height or batch.rejects:
                self._last_piped = batch
            yield batch

    def progress(self) -> float | None:
        return self._source.progress()

    def wants_commit(self) -> bool:
        return self._needs_first_commit

    def committed(self, positions: Mapping[int, Position]) -> None:
        self._needs_first_commit = False

    def close(self) -> None:
        self._source.close()
