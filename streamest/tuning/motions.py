"""Chooses among the named motions by likelihood."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import polars as pl

from streamest.models.kalman.model import build
from streamest.models.kalman.motions.registry import MOTIONS
from streamest.tuning.kalman import Search
from streamest.tuning.likelihood import WIDE_GATE, Tracks
from streamest.tuning.parameters import completed
from streamest.tuning.result import Fit

# The deviance by which a motion must beat a simpler one.
_MARGIN = 4.0
# A real log has quiet spells and lively ones. Were all beyond the gate left out, the fit would
# suit only the quiet ones, so it leaves out just what lies several times as far.
_SLACK = 16.0


@dataclass(frozen=True)
class Choice:
    motion: str
    fits: dict[str, Fit]  # by entry of `measure`
    log_likelihoods: dict[str, float]  # of each motion, relative to the one chosen


def choose_motion(
    measure: dict[str, Any],
    numbers: pl.DataFrame,
    keys: pl.Series | None,
    times: pl.Series | None,
    motions: Sequence[str] = tuple(MOTIONS),
) -> Choice:
    """Each entry of `measure` is a filter of its own, so each is fitted alone, with a gate."""

    def search(name: str, motion: str) -> Search:
        table = completed({"motion": motion, "measure": {name: measure[name]}, "gate": WIDE_GATE})
        model = build(table, None if times is None else "", numbers.columns)
        tracks = Tracks.of(model, numbers, keys, times)
        return replace(Search.begin(table, model, tracks), slack=_SLACK)

    deviances, middle = dict.fromkeys(motions, 0.0), motions[len(motions) // 2]
    solved = {name: search(name, middle).solved() for name in measure}
    for name in measure if len(motions) > 1 else ():
        # All are judged on the same rows: those that are no outliers to the middle one, and
        # that even the one with the most states can forecast.
        clean = solved[name].clean
        openings = clean.openings(search(name, motions[-1]).model)
        for motion in motions:
            best = solved[name]
            if motion != middle:
                best = replace(search(name, motion), clean=clean).started().improved(roughly=True)
            deviances[motion] += best.deviance - replace(best, clean=openings).deviance
    chosen = min(
        motions, key=lambda motion: deviances[motion] + _MARGIN * len(MOTIONS[motion].suffixes)
    )
    if chosen != middle:
        solved = {name: search(name, chosen).solved() for name in measure}
    return Choice(
        chosen,
        {name: solved[name].result() for name in measure},
        {motion: (deviances[chosen] - deviances[motion]) / 2 for motion in motions},
    )
