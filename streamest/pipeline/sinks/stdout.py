"""Estimates on stdout and rejects on stderr, each batch as soon as it is ready."""

import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Self

import polars as pl

from streamest.pipeline.rows import OutputRows
from streamest.pipeline.sinks.base import Output, Sink, SinkRequest
from streamest.pipeline.sinks.encoding import encode_rejects, encode_table
from streamest_connectors.batch import Request


class StdoutOutput(Output):
    takes_smooth = True

    @property
    def name(self) -> str:
        return "stdout"

    def checked(self, folder: Path) -> Self:
        return self.with_format(["csv", "jsonl"])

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

    def write(self, batches: list[OutputRows]) -> None:
        for rows in batches:
            _print(encode_table(rows.table, self._format, first=not self._started))
            self._started = True
            if rows.rejects:
                print(encode_rejects(rows.rejects).decode(), end="", file=sys.stderr, flush=True)


def _print(data: bytes) -> None:
    sys.stdout.buffer.write(data)
    sys.stdout.buffer.flush()
