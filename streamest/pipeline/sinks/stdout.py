"""Estimates on stdout and rejects on stderr, each batch as soon as it is ready."""

import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Self

import polars as pl

from streamest.pipeline.rows import OutputRows
from streamest.pipeline.sinks.base import Output, Sink, SinkRequest
from streamest.pipeline.sinks.encoding import encode_events, encode_rejects, encode_table
from streamest.pipeline.state.checkpoints import AppendFile
from streamest_connectors.batch import Request


class StdoutOutput(Output):
    takes_smooth = True

    @property
    def name(self) -> str:
        return "stdout"

    def checked(self, folder: Path) -> Self:
        return self.with_format(["csv", "jsonl"])

    @property
    def files(self) -> list[Path]:
        return [Path(self.events)] if self.events else []

    def with_events(self, place: str, folder: Path) -> Self:
        return self.with_events_file(place, folder)

    def open(self, request: SinkRequest) -> Sink:
        return StdoutSink(self, request)

    def write_feed(
        self, frames: Iterable[pl.DataFrame], request: Request, partitions: int | None
    ) -> None:
        for index, frame in enumerate(frames):
            _print(encode_table(frame, self.format, first=not index))


class StdoutSink(Sink):
    def __init__(self, output: Output, request: SinkRequest) -> None:
        super().__init__(request)
        self._format = output.format
        self._started = False
        self._events = AppendFile(Path(output.events or ""))
        if output.events:
            self._events.path.parent.mkdir(parents=True, exist_ok=True)
            if request.restart:
                self._events.cut_to(0)

    def write(self, batches: list[OutputRows]) -> None:
        for rows in batches:
            _print(encode_table(rows.table, self._format, first=not self._started))
            self._started = True
            self._events.append(encode_events(rows.events))
            if rows.rejects:
                print(encode_rejects(rows.rejects).decode(), end="", file=sys.stderr, flush=True)

    def close(self) -> None:
        self._events.close()


def _print(data: bytes) -> None:
    sys.stdout.buffer.write(data)
    sys.stdout.buffer.flush()
