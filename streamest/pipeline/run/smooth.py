"""A job whose every estimate uses all the data."""

from contextlib import closing
from dataclasses import replace

from streamest.errors import UserError
from streamest.estimators.kalman.smoothing import smooth_keyed
from streamest.pipeline.job.job import Job
from streamest.pipeline.monitoring.tally import Tally
from streamest.pipeline.rows import OutputRows, as_typed, output_rows
from streamest.pipeline.run.runner import Runner
from streamest_connectors.batch import joined

_ROWS_PER_WRITE = 100_000


def smooth_job(job: Job, tally: Tally, *, restart: bool = False) -> None:
    """Holds the whole input in memory, and writes no checkpoint, ticks or events."""
    if not job.output.takes_smooth:
        raise UserError("smooth cannot write to this output. Choose a file with --output.")
    job = replace(job, endpoints=replace(job.endpoints, output=replace(job.output, events=None)))
    with (
        Runner(job, tally) as runner,
        closing(runner.open_sink(restart=restart, may_append=False)) as sink,
    ):
        batch = joined(list(runner.batches()))
        if job.output.format != "csv":
            batch = as_typed(batch, runner.prepared.request)
        bank = runner.prepared.new_bank()
        rows = output_rows(batch, smooth_keyed(bank, batch.numbers, batch.keys, batch.times))
        check = runner.start_check()
        check.saw_rows(rows)
        check.judge()
        sink.claim()
        for first in range(0, max(1, rows.table.height), _ROWS_PER_WRITE):
            piece = slice(first, first + _ROWS_PER_WRITE)
            keys, times = (None if it is None else it[piece] for it in (rows.keys, rows.times))
            rejects = [] if first else rows.rejects
            sink.write([OutputRows(rows.table[piece], keys, times, rejects=rejects)])
        sink.finish()
    tally.saw_rows(rows)
    tally.keys = min(1, batch.height) if batch.keys is None else batch.keys.n_unique()
