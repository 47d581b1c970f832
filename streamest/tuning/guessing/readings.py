"""Tells readings from counters, labels and constants, and finds those that are angles."""

import math
from collections.abc import Sequence
from typing import Literal

import numpy as np

from streamest.tuning.guessing import names
from streamest.tuning.guessing.names import suggests
from streamest.tuning.guessing.sample import Sample

COUNTER, TWO_VALUES = "a counter", "only two values"


def why_no_reading(sample: Sample, name: str, keys: Sequence[str] = ()) -> str | None:
    if name in sample.doubts:
        return "its decimal mark is unclear (--decimal)"
    if name not in sample.numbers:
        return "text" if sample.cells[name].count() else "empty"
    distinct = len(np.unique(sample.values(name)))
    steps = sample.steps(name, keys)
    steps = steps[~np.isnan(steps)]
    if distinct < 2 or not steps.any():
        return "constant"
    if suggests(names.OF_THE_CALENDAR, name):
        return "a part of the time"
    if suggests(names.NO_READING, name) or (suggests(names.KEY, name) and sample.is_whole(name)):
        return "named like a label or a count"
    if distinct == 2:
        return TWO_VALUES
    moves = steps[steps != 0]
    is_steady = np.isclose(moves, np.median(moves), rtol=1e-6, atol=0).mean() > 0.9
    if is_steady and len(moves) >= max(5, 0.2 * len(steps)):
        return COUNTER
    return None


def angle_unit(sample: Sample, name: str, keys: Sequence[str]) -> Literal["deg", "rad"] | None:
    """An angle leaves its range at one end and comes back at the other, by an ordinary step."""
    if name not in sample.numbers:
        return None
    values, steps = sample.values(name), np.abs(sample.steps(name, keys))
    least, most = np.quantile(values, [0.001, 0.999])
    units: dict[Literal["deg", "rad"], float] = {"deg": 360.0, "rad": 2 * math.pi}
    for unit, turn in units.items():
        margin = turn / 1000
        if not (least > -margin and most < turn + margin) and max(-least, most) > turn / 2 + margin:
            continue
        wraps, ordinary = (
            steps[(steps > 0.75 * turn) & (steps <= turn + margin)],
            steps[steps < 0.25 * turn],
        )
        halfway = np.count_nonzero(np.abs(steps - turn / 2) < turn / 8)
        may_wrap = most - least > 0.75 * turn and len(wraps) > halfway and len(ordinary) > 0
        if may_wrap and np.median(turn - wraps) <= 3 * np.quantile(ordinary, 0.9):
            return unit
        if unit == "deg" and suggests(names.ANGLE, name) and max(-least, most) > 7:
            return unit
    return None
