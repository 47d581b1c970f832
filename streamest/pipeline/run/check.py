"""Tries a job on its first rows, without writing anything."""

from collections import defaultdict

from streamest.errors import UserError
from streamest.pipeline.job.job import Job
from streamest.pipeline.job.protection import refuse_to_replace_input
from streamest.pipeline.monitoring.tally import StartCheck, Tally, counted
from streamest.pipeline.run.sources import first_rows
from streamest.pipeline.state.banks import Banks
from streamest_connectors.base import Part
from streamest_connectors.batch import Reject

_MOST_REASONS = 20


def check_job(job: Job, rows: int) -> list[str]:
    """Lines that str a sound job. Otherwise one error lists every problem."""
    if job.places.input is None:
        return ["The settings are sound. Give --input to try them on some rows."]
    plan, parts = first_rows(job, rows)
    banks, tally, rejects = Banks(plan), Tally(), []
    start = StartCheck(plan.model.readings, job.settings.check_start)
    problems: list[str] = []
    estimated = [banks.filter(part) for part in parts]
    for batch in estimated:
        tally.saw_rows(batch)
        rejects += batch.rejects
    try:
        refuse_to_replace_input(job, job.places.output_files)
    except UserError as error:
        problems += error.problems
    try:
        for batch in estimated:
            start.saw_rows(batch)
        start.judge()
    except UserError as error:
        problems += error.problems
    if tally.rows > len(rejects):
        problems += [
            f"{name!r} holds no number in the first {counted(tally.rows, 'row')}."
            for name in plan.model.columns
            if not _has_a_number(parts, name)
        ]
    if problems := [*problems, *_by_reason(rejects)]:
        raise UserError(*problems)
    return [
        f"The job is sound. Tried {counted(tally.rows, 'row')} with "
        f"{counted(len(banks), 'key')}: {tally.by_status() or 'the input is empty'}.",
        f"Output columns: {', '.join(estimated[0].table.columns)}",
    ]


def _has_a_number(parts: list[Part], column: str) -> bool:
    return any(part.batch.numbers[column].is_finite().any() for part in parts)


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
