"""Tries a job on its first rows, without writing anything."""

from collections import defaultdict
from dataclasses import replace

import msgspec

from streamest.errors import UserError
from streamest.pipeline.job.endpoints import noted_in
from streamest.pipeline.job.job import Job
from streamest.pipeline.job.protection import refuse_to_replace_input
from streamest.pipeline.monitoring.soundness import StartCheck
from streamest.pipeline.monitoring.tally import counted
from streamest.pipeline.run.runner import Runner
from streamest_connectors.batch import Reject

_MOST_REASONS = 20


def check_job(job: Job, rows: int) -> list[str]:
    """Lines that describe a sound job. Otherwise one error lists every problem."""
    if job.input is None:
        return ["The settings are sound. Give --input to try them on some rows."]
    # A poor start must not hide the other problems, so it is judged apart.
    unchecked = replace(job, settings=msgspec.structs.replace(job.settings, check_start=False))
    with Runner(unchecked) as runner:
        batches = list(runner.preview(rows))
    tally, model = runner.tally, runner.prepared.model
    rejects = [reject for batch in batches for reject in batch.rejects]
    problems: list[str] = []
    with noted_in(problems):
        refuse_to_replace_input(job, job.output.files)
    with noted_in(problems):
        start = StartCheck(model.readings, job.settings.check_start)
        for batch in batches:
            start.saw_rows(batch)
        start.judge()
    if tally.rows > len(rejects):
        problems += [
            f"{name!r} holds no number in the first {counted(tally.rows, 'row')}."
            for name in model.columns
            if not any(batch.numbers[name].is_finite().any() for batch in batches)
        ]
    if problems := [*problems, *_by_reason(rejects)]:
        raise UserError(*problems)
    return [
        f"The job is sound. Tried {counted(tally.rows, 'row')} with "
        f"{counted(tally.keys, 'key')}: {tally.by_status() or 'the input is empty'}.",
        f"Output columns: {', '.join(runner.prepared.output_columns)}",
    ]


def _by_reason(rejects: list[Reject]) -> list[str]:
    alike = defaultdict(list)
    for reject in rejects:
        alike[reject.reason].append(reject)
    lines = [
        str(first) + (f" (and {len(others):,} more like it)" if others else "")
        for first, *others in alike.values()
    ]
    if hidden := sum(map(len, list(alike.values())[_MOST_REASONS:])):
        lines[_MOST_REASONS:] = [f"{counted(hidden, 'more row')} would be rejected."]
    return lines
