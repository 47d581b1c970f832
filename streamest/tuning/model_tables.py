"""Chooses and fits the model of a job that `init` writes, and gives the lines of its table."""

import re
from collections.abc import Sequence
from typing import Any

from streamest.estimators.core.bank import StateBank
from streamest.models import build_model
from streamest.models.kalman.motions.registry import MOTIONS
from streamest.tuning.forgetting import fit_forgetting
from streamest.tuning.guesses import Measured, job_line
from streamest.tuning.likelihood import WIDE_GATE
from streamest.tuning.motions import Choice, choose_motion
from streamest_connectors.batch import Batch

_REWIND = 32


def kalman_table(measured: Measured, batch: Batch, motion: str | None = None) -> list[str]:
    """`batch` is a sample with each of `measured.columns`. `motion` is the user's own choice."""
    gps, names = measured.gps, measured.readings
    measure: dict[str, Any] = {}
    if gps:
        measure["position"] = {"lat": gps.lat, "lon": gps.lon}
    for name in names:
        measure[name] = {"angle": measured.angles[name]} if name in measured.angles else {}
        if _clashes(name, [*names, *(("lat", "lon", "east", "north") if gps else ())]):
            measure[name]["of"] = re.sub(r"\W|^(?=\d)", "_", name) + "_estimate"
    motions = [motion] if motion else list(MOTIONS)
    choice = choose_motion(measure, batch.numbers, batch.keys, batch.times, motions)

    table = _fitted_table(choice)
    lines = ["[kalman]", job_line("motion", choice.motion, _rivals(choice))]
    lines.append(job_line("drift", table["drift"], f"fitted to {batch.height:,} rows"))
    lines += _guards(table, batch, sum(fit.outliers for fit in choice.fits.values()))
    lines += ["", "[kalman.measure]"]
    for name, fit in choice.fits.items():
        noise = next(it for place, it in fit.learned.items() if place.startswith("measure"))
        lines.append(job_line(name, table["measure"][name], f"fitted noise: {noise}"))
    return lines


def regression_table(
    target: str, features: Sequence[str], batch: Batch, time: str | None
) -> list[str]:
    """`time` is the name by which a feature may use the time."""
    table = {"target": target, "features": list(features)}
    model = build_model("rls", table, time=time, columns=batch.numbers.columns)
    fit = fit_forgetting("rls", table, model, batch.numbers, batch.keys, batch.times)
    return [
        "[rls]",
        job_line("target", target),
        job_line("features", list(features)),
        job_line("forgetting", fit.settings["forgetting"], fit.learned["forgetting"].remark),
    ]


def _clashes(name: str, states: Sequence[str]) -> bool:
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
        lines.append(
            job_line("gate", WIDE_GATE, "guessed: the log has wild values or sudden jumps")
        )
    if late := (found["status"] == "late").sum():
        lines.append(job_line("rewind", _REWIND, f"guessed: rows came late ({late:,} of them)"))
    return lines


def _rivals(choice: Choice) -> str:
    others = {name: it for name, it in choice.log_likelihoods.items() if name != choice.motion}
    listed = ", ".join(f"{name} {value:+,.0f}" for name, value in others.items())
    return listed and f"guessed by log-likelihood: {listed}"
