"""Chooses, fits and checks the model of a job that `init` writes, and gives its lines."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from streamest.errors import UserError
from streamest.kernels import rows
from streamest.models import build_model
from streamest.models.kalman.model import build
from streamest.models.kalman.motions.vehicle import VEHICLE
from streamest.tuning.forgetting import fit_forgetting
from streamest.tuning.guesses import Measured, job_line
from streamest.tuning.kalman import Search, share_of_jumps
from streamest.tuning.likelihood import Tracks
from streamest.tuning.parameters import completed, find_parameters, with_values
from streamest.tuning.periods import Spectrum
from streamest.tuning.result import span_text
from streamest.tuning.scoring import Check, check, is_held_out
from streamest.tuning.selection import GUARDS, Contest
from streamest.tuning.vehicle import vehicle_table
from streamest_connectors.batch import Batch

_REWIND = 32
_LEAPS = 0.05  # nothing that has a position leaps, so a surprise there is seldom real
_WORK = 100_000  # rows times their cost, for the last fit of all readings
_EPOCH_SECONDS = 3e8  # a time beyond this is taken to count seconds from 1970
_NO_BETTER, _WELL_COVERED = 1.1, 0.9


def kalman_table(measured: Measured, batch: Batch, motion: str | None = None) -> list[str]:
    """`batch` is a sample with each of `measured.columns`. `motion` is the user's own choice."""
    measure, time = _measure(measured), None if batch.times is None else ""
    level = build(completed({"motion": "level", "measure": measure}), time, batch.numbers.columns)
    tracks = Tracks.of(level, batch.numbers, batch.keys, batch.times)
    late = int(np.count_nonzero(tracks.run(level).statuses == rows.LATE))
    if motion == VEHICLE and not measured.gps:
        raise UserError("--motion vehicle needs a position. Name its columns with --position.")
    if measured.gps and motion in (None, VEHICLE):
        lines, found = vehicle_table(
            measured.gps, {it: measure[it] for it in measured.readings}, batch
        )
        checked = check_lines({"position": found}, "some of which were fitted")
        return [*lines, *_rewind_lines(late), *checked]
    early = tracks.take(np.flatnonzero(~is_held_out(tracks)))
    stamped = batch.times is not None and batch.times.dtype.is_temporal()
    by_calendar = stamped or bool(np.nanmedian(tracks.times) > _EPOCH_SECONDS)
    contest = Contest(measure, early, Spectrum.of(early, level.readings), by_calendar)
    winner = contest.winner(motion)

    searches, checks = {}, {}
    for name in measure:
        search = contest.search(winner, name)
        checks[name] = check(search.model_at(search.point, interval=GUARDS["interval"]), tracks)
        enough = max(len(search.tracks), int(_WORK / len(measure) / winner.cost))
        sample = tracks.sample(search.model.readings[0], enough, enough)
        searches[name] = replace(search, tracks=sample).finished()
    table = _joined(searches, stamped)
    if measured.gps:
        table["jumps"] = min(table["jumps"], _LEAPS)
    count = min(len(search.tracks) for search in searches.values())
    return [*_lines(table, count, not motion, late), *check_lines(checks)]


def regression_table(
    target: str, features: Sequence[str], batch: Batch, time: str | None
) -> list[str]:
    """`time` is the name by which a feature may use the time."""
    table = {"target": target, "features": list(features), **GUARDS}
    model = build_model("rls", table, time=time, columns=batch.numbers.columns)
    log = batch.numbers, batch.keys, batch.times
    fit = fit_forgetting("rls", table, model, *log)
    fitted = build_model("rls", fit.settings, time=time, columns=batch.numbers.columns)
    found = check(fitted, Tracks.of(fitted, *log))
    return [
        "[rls]",
        job_line("target", target),
        job_line("features", list(features)),
        job_line("forgetting", fit.settings["forgetting"], fit.learned["forgetting"].remark),
        *_guard_lines(table),
        *check_lines({target: found}, "each forecast before it was learned"),
    ]


def check_lines(
    checks: Mapping[str, Check | None], how: str = "with a fit to the rows before them"
) -> list[str]:
    """Comments on how a job did, by reading."""
    found = {name: it for name, it in checks.items() if it}
    if not found:
        return ["# Not checked: the log is too short to hold rows out of the fit."]
    lines = [f"# Checked on the last {max(it.rows for it in found.values()):,} rows, {how}:"]
    for name, it in found.items():
        error = f"{it.error_ratio:.2f} times the last value's error"
        facts = "it never changed" if math.isnan(it.error_ratio) else error
        facts += f"; the interval covered {it.coverage:.0%}."
        if it.error_ratio > _NO_BETTER:
            facts += " Do not trust its forecasts."
        if it.coverage < _WELL_COVERED - 1 / math.sqrt(it.rows):
            facts += " Do not trust its interval."
        lines.append(f"#   {name!r}: {facts}")
    return lines


def _measure(measured: Measured) -> dict[str, dict[str, Any]]:
    gps, names = measured.gps, measured.readings
    measure: dict[str, dict[str, Any]] = {}
    if gps:
        measure["position"] = {"lat": gps.lat, "lon": gps.lon}
    for name in names:
        measure[name] = {"angle": measured.angles[name]} if name in measured.angles else {}
        if _clashes(name, [*names, *(("lat", "lon", "east", "north") if gps else ())]):
            measure[name]["of"] = re.sub(r"\W|^(?=\d)", "_", name) + "_estimate"
    return measure


def _clashes(name: str, states: Sequence[str]) -> bool:
    """Whether a state of this name would be taken for another, or for a column of the output."""
    ends = r"(_rate|_accel|_trend|_wander|_season_\w+)?(_pred)?(_std|_low|_high)?$"
    stem = re.sub(ends, "", name, count=1)
    return name in ("dt", "status", "nis") or (stem != name and stem in states)


def _joined(searches: Mapping[str, Search], stamped: bool) -> dict[str, Any]:
    """One table for all entries of `measure`. Three digits are more than a log can tell."""
    measure, by_path = {}, dict[Any, dict[str, Any]]()
    for name, search in searches.items():
        table = search.table_at(search.point)
        entry = table["measure"][name]
        for parameter in find_parameters(table):
            value: float | str = float(f"{parameter.start:.3g}")
            if parameter.path[0] == "measure":
                measure[name] = entry | {"std": value} if len(entry) > 1 else value
                continue
            if parameter.is_duration and stamped:
                value = span_text(parameter.start)
            by_path.setdefault(parameter.path, {})[entry.get("of", name)] = value
    values = {at: it if len(it) > 1 else next(iter(it.values())) for at, it in by_path.items()}
    for number, season in enumerate(table.get("seasons", ())):
        period = season["period"]
        values["seasons", number, "period"] = span_text(period, 6) if stamped else _tidy(period)
    counts = [it.run().surprises() for it in searches.values()]
    jumps = share_of_jumps(*np.sum(counts, axis=0).tolist())
    return with_values(table, values) | {"measure": measure, "jumps": jumps}


def _tidy(number: float) -> float:
    return round(number) if number % 1 == 0 else float(f"{number:.6g}")


def _lines(table: Mapping[str, Any], count: int, guessed: bool, late: int) -> list[str]:
    lines = ["[kalman]", job_line("motion", table["motion"], "guessed by its forecasts" * guessed)]
    lines.append(job_line("drift", table["drift"], f"fitted to {count:,} rows"))
    lines += [job_line(key, table[key]) for key in ("damping", "seasons", "wander") if key in table]
    lines += _guard_lines(table)
    lines += _rewind_lines(late)
    if len(table["measure"]) == 1:
        return [*lines, job_line("measure", table["measure"])]
    return [*lines, "", "[kalman.measure]", *(job_line(*it) for it in table["measure"].items())]


def _rewind_lines(late: int) -> list[str]:
    remark = f"guessed: rows came late ({late:,} of them)"
    return [job_line("rewind", _REWIND, remark)] if late else []


def _guard_lines(table: Mapping[str, Any]) -> list[str]:
    remarks = {
        "gate": "a reading beyond this is either wild or a real change",
        "jumps": "the share of those that are real",
        "calibrate": "each key learns its own noise",
        "interval": "",
    }
    return [job_line(key, table[key], remark) for key, remark in remarks.items() if key in table]
