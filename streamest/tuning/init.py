"""Writes a job for an unknown log, with comments that say what was guessed."""

import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import msgspec
import polars as pl

from streamest.errors import UserError
from streamest.estimators.core.bank import StateBank
from streamest.jobfile import as_toml
from streamest.models import build_model
from streamest.models.kalman.motion import ORDERS
from streamest.tuning.column_guessing import Survey
from streamest.tuning.forgetting import fit_forgetting
from streamest.tuning.likelihood import WIDE_GATE
from streamest.tuning.motions import Choice, choose_motion
from streamest_connectors.batch import Batch, Request, TimeSpec
from streamest_connectors.files.options import InputOptions

_MOST_READINGS, _MOST_FEATURES, _FEWEST_ROWS = 8, 32, 10
_REWIND = 32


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
        _line("input", reading if len(reading) > 1 else survey.input.path, guessed),
        _line("output", wishes.output or f"{stem}-estimates.csv"),
        *_time_lines(time, wishes),
    ]
    if key:
        lines.append(
            _line("key", key, "" if wishes.key else "guessed; --key or --no-key to change")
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
    lines = [_line("time", names if len(names) > 1 else names[0], remark)]
    if time.unit:
        lines.append(
            _line("time_unit", time.unit, "" if wishes.time.unit else "guessed from its size")
        )
    others = {"time_format": time.format, "timezone": time.timezone}
    return lines + [_line(name, value) for name, value in others.items() if value]


def _kalman(survey: Survey, wishes: Wishes, request: Request) -> list[str]:
    found = survey.readings(_taken(request))
    position = wishes.position or (None if wishes.measure else survey.position())
    names = list(dict.fromkeys(wishes.measure or (() if position else found[:_MOST_READINGS])))
    if not names and not position:
        raise UserError(
            f"No column looks like a reading. Name one of {_few(survey.names)} with --measure."
        )
    measure: dict[str, Any] = {}
    if position:
        measure["position"] = {"lat": position[0], "lon": position[1]}
    for name in names:
        measure[name] = {"angle": "deg"} if survey.is_degrees(name) else {}
        if _clashes(name, [*names, *(("lat", "lon", "east", "north") if position else ())]):
            measure[name]["of"] = re.sub(r"\W|^(?=\d)", "_", name) + "_estimate"
    columns = (*(position or ()), *names)
    batch = _sample(survey, replace(request, numbers=columns))
    motions = [wishes.motion] if wishes.motion else list(ORDERS)
    choice = choose_motion(measure, batch.numbers, batch.keys, batch.times, motions)

    table = _fitted_table(choice)
    lines = ["[kalman]", _line("motion", choice.motion, _rivals(choice))]
    lines.append(_line("drift", table["drift"], f"fitted to {batch.height:,} rows"))
    lines += _guards(table, batch, sum(fit.outliers for fit in choice.fits.values()))
    lines += ["", "[kalman.measure]"]
    if not (wishes.measure or wishes.position):
        others = [name for name in found if name not in columns]
        lines.append(f"# Guessed; --measure or --position to change.{_left_out(others)}")
    for name, fit in choice.fits.items():
        noise = next(it for place, it in fit.learned.items() if place.startswith("measure"))
        lines.append(_line(name, table["measure"][name], f"fitted noise: {noise}"))
    return lines


def _clashes(name: str, states: list[str]) -> bool:
    """Whether a state of this name would be taken for another, or for a column of the output."""
    stem = re.sub(r"(_rate|_accel)?(_std|_pred)?$", "", name, count=1)
    return name in ("dt", "status", "nis") or (stem != name and stem in states)


def _fitted_table(choice: Choice) -> dict[str, Any]:
    """Three digits are more than a log can tell."""
    drift, measure = {}, {}
    for name, fit in choice.fits.items():
        entry = fit.settings["measure"][name]
        drift[entry.get("of", name)], std = (
            float(f"{it:.3g}") for it in (fit.settings["drift"], entry["std"])
        )
        measure[name] = entry | {"std": std} if len(entry) > 1 else std
    only = next(iter(drift.values()))
    return {"motion": choice.motion, "drift": drift if len(drift) > 1 else only, "measure": measure}


def _guards(table: dict[str, Any], batch: Batch, outliers: int) -> list[str]:
    """A gate and a history, if the sample shows a need for them."""
    time = None if batch.times is None else ""
    model = build_model("kalman", table, time=time, columns=batch.numbers.columns)
    found = StateBank(model, "prediction").filter(batch.numbers, batch.keys, batch.times).table
    by_chance = (1 - WIDE_GATE) * batch.height * len(table["measure"])
    lines = []
    if (
        outliers > 3 * by_chance + 3
        or (found["nis"].to_numpy() > 50 + 2 * len(model.readings)).any()
    ):
        lines.append(_line("gate", WIDE_GATE, "guessed: the log has wild values or sudden jumps"))
    if late := (found["status"] == "late").sum():
        lines.append(_line("rewind", _REWIND, f"guessed: rows came late ({late:,} of them)"))
    return lines


def _rivals(choice: Choice) -> str:
    others = {name: it for name, it in choice.log_likelihoods.items() if name != choice.motion}
    listed = ", ".join(f"{name} {value:+,.0f}" for name, value in others.items())
    return listed and f"guessed by log-likelihood: {listed}"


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
    fit = fit_forgetting("rls", table, model, batch.numbers, batch.keys, batch.times)
    guessed = (
        f"guessed; --feature to change.{_left_out([it for it in found if it not in features])}"
    )
    return [
        "[rls]",
        _line("target", wishes.target),
        _line("features", features, "" if wishes.features else guessed),
        _line("forgetting", fit.settings["forgetting"], fit.learned["forgetting"].remark),
    ]


def _sample(survey: Survey, request: Request) -> Batch:
    batch = survey.read(request, survey.rows)
    if len(batch.rejects) > batch.height:
        raise UserError(f"Most rows cannot be read. The first is {batch.rejects[0]}")
    counts = batch.numbers.select(pl.all().is_finite().sum()).row(0, named=True)
    if sparse := [name for name, count in counts.items() if count < _FEWEST_ROWS]:
        raise UserError(f"It takes {_FEWEST_ROWS} numbers in {_few(sparse)} to fit a model.")
    return batch


def _taken(request: Request) -> list[str]:
    return [request.key or "", *(request.time.columns if request.time else ())]


def _left_out(names: list[str]) -> str:
    return f" Left out: {_few(names)}" if names else ""


def _few(names: list[str]) -> str:
    """Quoted, so that no name can end a comment and become a setting."""
    return ", ".join(map(repr, names[:8])) + (", ..." if len(names) > 8 else "")


def _line(key: str, value: Any, remark: str = "") -> str:
    return as_toml({key: value})[2:-2] + (remark and f"  # {remark}")
