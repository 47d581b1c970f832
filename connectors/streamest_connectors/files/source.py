"""Files or a pipe as a feed with one partition."""

from collections.abc import Generator, Iterator, Mapping, Sequence
from dataclasses import replace

from streamest_connectors.base import Part, Resume
from streamest_connectors.batch import Batch, Position, Request
from streamest_connectors.files.batches import FileBatches, InputOptions
from streamest_connectors.pacing import paced


class FileSource:
    in_outage = False

    def __init__(self, options: InputOptions, speed: float | None, block_bytes: int) -> None:
        self.partitions = [0]
        self._source, self._speed = FileBatches(options, block_bytes), speed
        self.can_resume = self._source.can_resume
        self._pipe: Iterator[Batch] | None = None
        self._last_piped: Batch | None = None
        self._piped = 0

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
        self._pipe = self._pipe or self._read(request, None, until_end)
        if self._last_piped and self._last_piped.position != position:
            yield self._last_piped
        for batch in self._pipe:
            if batch.height or batch.rejects:
                self._piped += 1
            batch = replace(batch, position={"batches": self._piped}, provisional=False)
            if batch.height or batch.rejects:
                self._last_piped = batch
            yield batch

    def progress(self) -> float | None:
        return self._source.progress()

    def lag(self) -> int | None:
        return None

    def close(self) -> None:
        self._source.close()
