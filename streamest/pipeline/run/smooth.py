"""A job whose every estimate uses all the data."""

from contextlib import closing
from dataclasses import replace

from streamest.errors import UserError
from streamest.estimators.kalman.smoothing import smooth_keyed
from streamest.pipeline.job.job import Job
from streamest.pipeline.monitoring.diagnosis import Diagnosis
from streamest.pipeline.monitoring.tally import StartCheck, Tally
from streamest.pipeline.run.rows import as_written, output_rows
from streamest.pipeline.run.sources import from_the_start, open_feed, plan_for
from streamest.pipeline.sinks import open_sink
from streamest_connectors.batch import joined

_ROWS_PER_WRITE = 100_000


def smooth_job(job: Job, tally: Tally, *, restart: bool = False) -> None:
    """Holds the whole input in memory, and writes no checkpoint."""
    if job.places.output_topic:
        raise UserError("smooth writes to a file or to stdout. Choose one with --output.")
    with closing(open_feed(job)) as feed:
        plan = plan_for(job, feed)
        with closing(open_sink(plan, feed.partitions, restart=restart, can_resume=False)) as sink:
            tally.begin(sink.rejects_place)
            tally.diagnosis = Diagnosis(plan)
            polls = from_the_start(feed, plan)
            batch = as_written(joined([part.batch for parts in polls for part in parts]), plan)
            rows = output_rows(
                batch, smooth_keyed(plan.new_bank(), batch.numbers, batch.keys, batch.times)
            )
            check = StartCheck(plan.model.readings, job.settings.check_start)
            check.saw_rows(rows)
            check.judge()
            for first in range(0, max(1, rows.table.height), _ROWS_PER_WRITE):
                table = rows.table.slice(first, _ROWS_PER_WRITE)
                sink.write([replace(rows, table=table, rejects=[] if first else rows.rejects)])
            sink.finish()
    tally.saw_rows(rows)
    tally.keys = min(1, batch.height) if batch.keys is None else batch.keys.n_unique()
