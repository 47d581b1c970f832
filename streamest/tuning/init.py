"""Writes a job for an unknown log, with comments that say what was guessed."""

import re
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec
import polars as pl

from streamest.errors import UserError
from streamest.models import build_model
from streamest.tuning.column_guessing import Survey
from streamest.tuning.guesses import Gps, Measured, job_line, quoted
from streamest.tuning.model_tables import kalman_table, regression_table
from streamest_connectors.batch import Batch, Request, TimeSpec
from streamest_connectors.files.options import InputOptions

_MOST_READINGS, _MOST_FEATURES, _FEWEST_ROWS = 8, 32, 10


@dataclass(frozen=True)
class Wishes:
    """What the user has settled. Whatever is empty is guessed, and None means there is none."""

    time: TimeSpec | None
    key: str | None = ""
    position: tuple[str, str] | None = None
    measure: tuple[str, ...] = ()
    motion: str | None = None
    target: str | None = None
    features: tuple[str, ...] = ()
    output: str | None = None


def draft_job(input: InputOptions, wishes: Wishes, rows: int) -> str:
    if wishes.target and (wishes.position or wishes.measure or wishes.motion):
        raise UserError(
            "--target makes a regression, which takes no --measure, --position or --motion."
        )
    if wishes.features and not wishes.target:
        raise UserError("--feature needs --target.")
    # The job may be saved anywhere, and its paths start from there.
    survey = Survey(msgspec.structs.replace(input, path=str(Path(input.path).absolute())), rows)
    time = survey.time(wishes.time) if wishes.time else None
    key = survey.key(time) if wishes.key == "" else wishes.key
    request = Request((), key, time)
    model = (_regression if wishes.target else _kalman)(survey, wishes, request)

    stem = re.sub(r"[^\w-]", "", Path(input.path).name.partition(".")[0]) or "log"
    reading = {name: it for name, it in msgspec.structs.asdict(survey.input).items() if it}
    guessed = "guessed: the markers for no reading" if survey.markers else ""
    lines = [
        job_line("input", reading if len(reading) > 1 else survey.input.path, guessed),
        job_line("output", wishes.output or f"{stem}-estimates.csv"),
        *_time_lines(time, wishes),
    ]
    if key:
        lines.append(
            job_line("key", key, "" if wishes.key else "guessed; --key or --no-key to change")
        )
    elif wishes.key == "":
        lines.append("# No key was found, so all rows are one sensor's. --key names one.")
    return "\n".join([*lines, "", *model, ""])


def _time_lines(time: TimeSpec | None, wishes: Wishes) -> list[str]:
    if not (time and wishes.time):
        return ["# No time was found, so each row is one step. --time names one."] * bool(
            wishes.time
        )
    names = list(time.columns)
    remark = "" if wishes.time.columns else "guessed; --time or --no-time to change"
    lines = [job_line("time", names if len(names) > 1 else names[0], remark)]
    if time.unit:
        lines.append(
            job_line("time_unit", time.unit, "" if wishes.time.unit else "guessed from its size")
        )
    others = {"time_format": time.format, "timezone": time.timezone}
    return lines + [job_line(name, value) for name, value in others.items() if value]


def _kalman(survey: Survey, wishes: Wishes, request: Request) -> list[str]:
    found = survey.readings(_taken(request))
    position = wishes.position or (None if wishes.measure else survey.position())
    names = list(dict.fromkeys(wishes.measure or (() if position else found[:_MOST_READINGS])))
    if not names and not position:
        raise UserError(
            f"No column looks like a reading. Name one of {quoted(survey.names)} with --measure."
        )
    angles = [name for name in names if survey.is_degrees(name)]
    measured = Measured(tuple(names), dict.fromkeys(angles, "deg"), position and Gps(*position))
    batch = _sample(survey, replace(request, numbers=tuple(measured.columns)))
    lines = kalman_table(measured, batch, wishes.motion)
    if not (wishes.measure or wishes.position):
        others = [name for name in found if name not in measured.columns]
        lines.append(f"# Guessed; --measure or --position to change.{_left_out(others)}")
    return lines


def _regression(survey: Survey, wishes: Wishes, request: Request) -> list[str]:
    assert wishes.target
    same = [name for name in survey.names if name.casefold() == wishes.target.casefold()]
    found = survey.readings([*_taken(request), *same], flags=True)
    # A row that lacks a feature is not learned, so a sparse column would cost most of the log.
    full = [it for it in found if survey.numbers[it].null_count() < 0.2 * survey.numbers.height]
    features = list(wishes.features or full[:_MOST_FEATURES])
    table = {"target": wishes.target, "features": features}
    time = " ".join(request.time.columns) if request.time else None
    model = build_model("rls", table, time=time, columns=[*survey.names, wishes.target])
    batch = _sample(survey, replace(request, numbers=model.columns))
    lines = regression_table(wishes.target, features, batch, time)
    if not wishes.features:
        others = [name for name in found if name not in features]
        lines.append(f"# Guessed; --feature to change.{_left_out(others)}")
    return lines


def _sample(survey: Survey, request: Request) -> Batch:
    batch = survey.read(request, survey.rows)
    if len(batch.rejects) > batch.height:
        raise UserError(f"Most rows cannot be read. The first is {batch.rejects[0]}")
    counts = batch.numbers.select(pl.all().is_finite().sum()).row(0, named=True)
    if sparse := [name for name, count in counts.items() if count < _FEWEST_ROWS]:
        raise UserError(f"It takes {_FEWEST_ROWS} numbers in {quoted(sparse)} to fit a model.")
    return batch


def _taken(request: Request) -> list[str]:
    return [request.key or "", *(request.time.columns if request.time else ())]


def _left_out(names: list[str]) -> str:
    return f" Left out: {quoted(names)}" if names else ""
