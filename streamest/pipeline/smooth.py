"""A job whose every estimate uses all the data."""

import bisect
import itertools
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, replace

import polars as pl

from streamest.errors import UserError
from streamest.pipeline.diagnosis import Diagnosis
from streamest.pipeline.feeds import open_feed, plan_for
from streamest.pipeline.job import Job
from streamest.pipeline.rows import as_written, output_rows
from streamest.pipeline.sinks import open_sink
from streamest.pipeline.tally import StartCheck, Tally
from streamest_connectors.batch import Batch, Origin, Reject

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
            polls = feed.polls(plan.request, dict.fromkeys(feed.partitions), until_end=True)
            batch = as_written(_joined([part.batch for parts in polls for part in parts]), plan)
            rows = output_rows(
                batch, plan.new_bank().smooth(batch.numbers, batch.keys, batch.times)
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


@dataclass(frozen=True)
class _JoinedOrigin:
    origins: Sequence[Origin]
    starts: Sequence[int]

    def reject(self, row: int, reason: str) -> Reject:
        index = bisect.bisect_right(self.starts, row) - 1
        return self.origins[index].reject(row - self.starts[index], reason)


def _joined(batches: list[Batch]) -> Batch:
    rejects = [reject for batch in batches for reject in batch.rejects]
    batches = [batch for batch in batches if batch.height] or batches[:1]
    keys = [batch.keys for batch in batches if batch.keys is not None]
    times = [batch.times for batch in batches if batch.times is not None]
    starts = list(itertools.accumulate((batch.height for batch in batches), initial=0))
    return Batch(
        numbers=pl.concat(batch.numbers for batch in batches),
        keys=pl.concat(keys) if keys else None,
        times=pl.concat(times) if times else None,
        copied=pl.concat((batch.copied for batch in batches), how="vertical_relaxed"),
        rejects=rejects,
        origin=_JoinedOrigin([batch.origin for batch in batches], starts),
        position={},
    )
