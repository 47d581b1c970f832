"""Writes a job for an unknown log, with comments that say what was guessed."""

import contextlib
import re
import shlex
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec
import polars as pl

from streamest.errors import UserError
from streamest.models import build_model
from streamest.tuning.guesses import job_line, quoted
from streamest.tuning.guessing.columns import Columns, Wishes, guess_columns
from streamest.tuning.guessing.sample import MOST_COLUMNS, Sample, first_rows, usable
from streamest.tuning.model_tables import kalman_table, regression_table
from streamest_connectors.base import Input, Pace
from streamest_connectors.batch import Batch, Request, TimeSpec, joined
from streamest_connectors.errors import NewestFirst
from streamest_connectors.files.batches import FileBatches
from streamest_connectors.files.options import InputOptions
from streamest_connectors.files.ordering import sorted_by_time
from streamest_connectors.files.source import FileInput
from streamest_connectors.parsing.names import as_hinted
from streamest_connectors.registry import scheme_of

_FEWEST_ROWS = 10
_PACE = Pace(most_rows=10_000, most_bytes=2**18)


def job_for_file(options: InputOptions, wishes: Wishes, rows: int) -> str:
    # The job may be saved anywhere, and its paths start from there.
    options = msgspec.structs.replace(options, path=str(Path(options.path).absolute()))
    options.check()
    options, delimiter, remarks = _as_laid_out(options)
    sample = _sample_of(FileInput(options), wishes, rows, remarks, delimiter)
    columns = guess_columns(sample, wishes)
    sort = columns.needs_sort or _has_newest_first(FileInput(options), columns)
    given = {name: it for name, it in msgspec.to_builtins(options).items() if it}
    stem = re.sub(r"[^\w-]", "", Path(options.path).name.partition(".")[0]) or "log"
    output = wishes.output or f"{stem}-estimates.csv"
    return _job(sample, columns, wishes, given | ({"sort": True} if sort else {}), output, remarks)


def job_for_input(input: Input, given: Mapping[str, Any], wishes: Wishes, rows: int) -> str:
    """For a topic, or any other input. `given` is its table, as the job is to repeat it."""
    remarks: list[str] = []
    sample = _sample_of(input, wishes, rows, remarks)
    return _job(sample, guess_columns(sample, wishes), wishes, given, wishes.output, remarks)


def job_for_frame(
    frame: pl.DataFrame, wishes: Wishes, rows: int = 30_000, missing: Sequence[str | float] = ()
) -> str:
    """The job has no output, and its input only says how values are read."""
    sample = Sample.of_frame(frame, rows, missing)
    given = {"missing": list(missing)} if missing else {}
    return _job(sample, guess_columns(sample, wishes), wishes, given, None, [])


def _as_laid_out(options: InputOptions) -> tuple[InputOptions, str | None, list[str]]:
    """With names for columns that lack them. Also gives the delimiter, and remarks."""
    with contextlib.closing(FileBatches(options)) as file:
        if not file.can_resume:
            raise UserError("init reads its input several times, so needs a file, not a pipe.")
        names = file.columns(until_end=True)
        layout = file.layout
    remarks = []
    if layout and layout.is_renamed:
        options = msgspec.structs.replace(options, columns=tuple(layout.names))
        remarks.append("Some columns had no name of their own. --columns names them.")
    if layout and names and _keys_start_like_comments(options, names[0]):
        options = msgspec.structs.replace(options, no_comments=True)
    return options, layout.delimiter if layout else None, remarks


def _keys_start_like_comments(options: InputOptions, first: str) -> bool:
    with contextlib.closing(FileInput(options).open(_PACE)) as source:
        batch = first_rows(source, Request((), first), 1000)
    doubtful = sum(reject.text.startswith("# ") for reject in batch.rejects)
    are_names = batch.keys is None or not batch.keys.str.contains(r"^[+-]?\d[\d\W]").any()
    return are_names and doubtful >= max(3, 0.02 * batch.height)


def _sample_of(
    input: Input, wishes: Wishes, rows: int, remarks: list[str], delimiter: str | None = None
) -> Sample:
    with contextlib.closing(input.open(_PACE)) as source:
        every = source.columns((), until_end=True)
        asked = [*wishes.measure, *wishes.features, *(wishes.key or ()), *(wishes.position or ())]
        asked += [*(wishes.time.columns if wishes.time else ()), wishes.target or ""]
        wanted = [
            it for it, hint in zip(every, as_hinted(every, asked), strict=True) if hint in asked
        ]
        names = list(dict.fromkeys([*usable(every), *wanted]))
        envelope = [
            it for it in every if it.startswith((f"{scheme_of(input.options.path)}.", "arrival."))
        ]
        # Partitions are read only with a key, and each message's own will do.
        own_keys = [it for it in envelope if it.endswith(".key") and len(source.partitions) > 1]
        batch = first_rows(source, Request((), next(iter(own_keys), None), keep=tuple(names)), rows)
    if len(batch.rejects) > batch.height:
        raise UserError(f"Most rows cannot be read. The first is {batch.rejects[0]}")
    if unseen := [name for name in every if name not in names]:
        remarks.append(f"Not looked at (in a list, or beyond {MOST_COLUMNS}): {quoted(unseen)}")

    def is_readable(request: Request) -> bool:
        with contextlib.closing(input.open(_PACE)) as source:
            try:
                return first_rows(source, request, 100).height > 0
            except UserError as error:
                return isinstance(error, NewestFirst)

    cells = batch.copied[[name for name in names if not batch.copied[name].dtype.is_nested()]]
    is_partial = source.is_live or batch.height + len(batch.rejects) >= rows
    return Sample(
        cells,
        is_partial,
        input.missing,
        getattr(input.options, "decimal", None),
        delimiter,
        envelope,
        is_readable,
    )


def _has_newest_first(input: Input, columns: Columns) -> bool:
    """The reader's own judgement, which a job must agree with."""
    with contextlib.closing(input.open(_PACE)) as source:
        try:
            first_rows(source, columns.request([]), 100)
        except NewestFirst:
            return True
    return False


def _job(
    sample: Sample,
    columns: Columns,
    wishes: Wishes,
    input: Mapping[str, Any],
    output: str | None,
    remarks: Sequence[str],
) -> str:
    batch, model = _model_lines(sample, columns, wishes)
    if len(batch.rejects) > 0.01 * batch.height:
        first = batch.rejects[0].reason
        remarks = [*remarks, f"{len(batch.rejects):,} rows will be rejected. The first: {first}"]
    input = dict(input)
    if markers := sample.markers_of(batch.numbers.columns):
        input["missing"] = [*input.get("missing", ()), *markers]
    if columns.degrees:
        input["degrees"] = msgspec.to_builtins(columns.degrees)
    guessed = [name for name, it in (("missing", markers), ("degrees", columns.degrees)) if it]
    remark = f"guessed: {' and '.join(guessed)}" if guessed else ""
    lines = [job_line("input", input["path"] if list(input) == ["path"] else input, remark)]
    lines = lines * bool(input) + ([job_line("output", output)] if output else [])
    lines += [*_time_lines(columns.time, wishes), *_key_lines(columns.key, wishes)]
    if columns.needs_sort and not input.get("sort"):
        remarks = [*remarks, "The rows are not in the order of their times, as they must be."]
    comments = [*remarks, *_left_out(columns.left_out)]
    wrapped = (
        textwrap.fill(
            it,
            100,
            initial_indent="# ",
            subsequent_indent="#   ",
            break_long_words=False,
            break_on_hyphens=False,
        )
        for it in comments
    )
    return "\n".join([*lines, *_close_calls(columns), *wrapped, "", *model, ""])


def _model_lines(sample: Sample, columns: Columns, wishes: Wishes) -> tuple[Batch, list[str]]:
    """The rows that the model was fitted to, and its table."""
    if wishes.target and (wishes.position or wishes.measure or wishes.motion):
        raise UserError(
            "--target makes a regression, which takes no --measure, --position or --motion."
        )
    if wishes.features and not wishes.target:
        raise UserError("--feature needs --target.")
    if not wishes.target:
        batch = _fitting_batch(sample, columns, columns.measured.columns)
        return batch, kalman_table(columns.measured, batch, wishes.motion)
    table = {"target": wishes.target, "features": list(columns.features)}
    time = " ".join(columns.time.columns) if columns.time else None
    model = build_model("rls", table, time=time, columns=[*sample.names, wishes.target])
    batch = _fitting_batch(sample, columns, list(model.columns))
    for name in model.columns:  # a formula may use a column
        columns.left_out.pop(name, None)
    return batch, regression_table(wishes.target, columns.features, batch, time)


def _fitting_batch(sample: Sample, columns: Columns, numbers: list[str]) -> Batch:
    batch = sample.read(replace(columns.request(numbers), time=columns.time_in_sample))
    if len(batch.rejects) > batch.height:
        raise UserError(f"Most rows cannot be read. The first: {batch.rejects[0].reason}")
    counts = batch.numbers.select(pl.all().is_finite().sum()).row(0, named=True)
    if sparse := [name for name, count in counts.items() if count < _FEWEST_ROWS]:
        raise UserError(f"It takes {_FEWEST_ROWS} numbers in {quoted(sparse)} to fit a model.")
    return joined(list(sorted_by_time([batch], None))) if columns.needs_sort else batch


def _time_lines(time: TimeSpec | None, wishes: Wishes) -> list[str]:
    if not wishes.time:
        return []
    if not time:
        return ["# No time was found, so each row is one step. --time names one."]
    remark = "" if wishes.time.columns else "guessed; --time or --no-time to change"
    lines = [job_line("time", _one_or_list(time.columns), remark)]
    if time.unit:
        lines.append(job_line("time_unit", time.unit, "" if wishes.time.unit else "guessed"))
    if time.format:
        lines.append(job_line("time_format", time.format, "" if wishes.time.format else "guessed"))
    return [*lines, job_line("timezone", time.timezone)] if time.timezone else lines


def _key_lines(key: tuple[str, ...], wishes: Wishes) -> list[str]:
    if key:
        remark = "" if wishes.key else "guessed; --key or --no-key to change"
        return [job_line("key", _one_or_list(key), remark)]
    if wishes.key is None:
        return []
    return ["# No key was found, so all rows are one sensor's. --key names one."]


def _close_calls(columns: Columns) -> list[str]:
    return [
        f"# A close call on {what}. For the other: {shlex.join(repr(it)[1:-1] for it in flags)}"
        for what, flags in columns.close_calls
    ]


def _left_out(reasons: Mapping[str, str]) -> list[str]:
    groups: dict[str, list[str]] = {}
    for name, reason in reasons.items():
        groups.setdefault(reason, []).append(name)
    return [f"Left out, {why}: {quoted(names, len(names))}" for why, names in groups.items()]


def _one_or_list(names: Sequence[str]) -> str | list[str]:
    return names[0] if len(names) == 1 else list(names)
