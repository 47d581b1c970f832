"""Estimates on stdout and rejects on stderr, each batch as soon as it is ready."""

import sys

from streamest.pipeline.job.job import PreparedJob
from streamest.pipeline.run.rows import OutputRows
from streamest.pipeline.sinks.base import Sink
from streamest.pipeline.sinks.encoding import encode_rejects, encode_table


class StdoutSink(Sink):
    def __init__(self, plan: PreparedJob, partitions: list[int]) -> None:
        super().__init__(partitions)
        self._format = plan.job.places.output.format
        self._started = False

    def write(self, batches: list[OutputRows]) -> None:
        for rows in batches:
            sys.stdout.buffer.write(encode_table(rows.table, self._format, not self._started))
            sys.stdout.buffer.flush()
            self._started = True
            if rows.rejects:
                print(encode_rejects(rows.rejects).decode(), end="", file=sys.stderr, flush=True)
