"""Notices a reading that has stuck, and errors that keep to one side, for any estimator."""

import math

from streamest.kernels.drivers import BatchPlan
from streamest.kernels.rows import COLUMNS, LATE, NO_INPUT, RESET
from streamest.kernels.runtime.compiler import inline
from streamest.kernels.runtime.memory import Floats, Ints, Routine
from streamest.kernels.runtime.plans import Plan
from streamest.kernels.runtime.simd import finite
from streamest.kernels.watching.log import (
    JUMPED,
    RESTARTED,
    SHIFT,
    SHIFT_END,
    STUCK,
    STUCK_END,
    Log,
    add_event,
)

# What a key keeps of each reading's values.
(
    IS_STUCK,
    VALUES,  # how many different ones have followed each other
    LAST_VALUE,
    LAST_CHANGE,
    RESOLUTION,  # the smallest change
    NOISINESS,  # the share of changes that turn back, by more than the resolution
    REPEATS,
    USUAL_REPEATS,
    STUCK_CELLS,
) = range(9)
# And of its errors.
(
    IS_SHIFTED,
    ERRORS,
    SCALE,  # their mean absolute size
    ABOVE,  # the two sums of Page's CUSUM (Biometrika 41, 1954)
    BELOW,
    RECENT_MEAN,
    EXCESS_VARIANCE,  # of that mean, over what independent errors would give, less one
    SHIFT_CELLS,
) = range(8)

_WARM_UP = 10.0

_FEWEST_REPEATS, _LOG_CHANCE, _NOISY, _VALUE_MEMORY = 20.0, math.log(1e-9), 0.15, 50.0

# In standard deviations. The clip makes it take at least five rows to reach the limit.
_ALLOWANCE, _LIMIT, _CLIP = 0.5, 10.0, 2.5
_STD_PER_MEAN_SIZE = math.sqrt(math.pi / 2)
_SCALE_MEMORY, _VARIANCE_MEMORY, _RECENT_RATE = 100.0, 300.0, 0.2


class WatchPlan(Plan):
    batch: BatchPlan
    events: Log
    before_ticks: Routine[int, int]
    after_ticks: Routine[int, int]
    readings: int  # 0 turns the detectors off
    columns: Ints  # where a row has each reading
    periods: Floats
    stuck_at: int
    shift_at: int


@inline
def _watch_value(own: Floats, value: float) -> int:
    """Returns an event, or -1. A sensor that only rounds coarsely is not noisy, so never stuck."""
    change, own[LAST_VALUE] = value - own[LAST_VALUE], value
    if not own[VALUES]:
        own[VALUES] = 1.0
        return -1
    if change == 0.0:
        own[REPEATS] += 1.0
        if own[IS_STUCK] or own[REPEATS] < _FEWEST_REPEATS or own[VALUES] <= _WARM_UP:
            return -1
        # Runs of repeats are geometric, with this chance of each next one.
        chance = max(own[USUAL_REPEATS] / (1.0 + own[USUAL_REPEATS]), 1e-3)
        if own[NOISINESS] > _NOISY and own[REPEATS] * math.log(chance) < _LOG_CHANCE:
            own[IS_STUCK] = 1.0
            return STUCK
        return -1
    was_stuck, rate = own[IS_STUCK], 1.0 / min(own[VALUES], _VALUE_MEMORY)
    own[RESOLUTION] = min(own[RESOLUTION] or abs(change), abs(change))
    turns = change * own[LAST_CHANGE] < 0.0 and abs(change) > 1.5 * own[RESOLUTION]
    own[NOISINESS] += rate * (turns - own[NOISINESS])
    if not was_stuck:
        own[USUAL_REPEATS] += rate * (own[REPEATS] - own[USUAL_REPEATS])
    own[VALUES], own[LAST_CHANGE], own[REPEATS], own[IS_STUCK] = own[VALUES] + 1.0, change, 0.0, 0.0
    return STUCK_END if was_stuck else -1


@inline
def watch_error(own: Floats, error: float, nis: float) -> int:
    """Returns an event, or -1.

    Errors are judged by the key's own past errors, with their size and their persistence, so that
    a model that is merely mistuned raises no alarm.
    """
    size, score = abs(error), 0.0
    if own[ERRORS] >= _WARM_UP and own[SCALE]:
        score = min(size / (_STD_PER_MEAN_SIZE * own[SCALE]), _CLIP)
        if score * score > 4.0 * nis:  # tiny beside the stated noise, as after a run of repeats
            score = 2.0 * math.sqrt(nis)
        score, size = math.copysign(score, error), min(size, 5.0 * own[SCALE])
    own[ERRORS] += 1.0
    own[SCALE] += (size - own[SCALE]) / min(own[ERRORS], _SCALE_MEMORY)
    own[RECENT_MEAN] += _RECENT_RATE * (score - own[RECENT_MEAN])

    variance = 1.0 + max(own[EXCESS_VARIANCE], 0.0)
    score /= math.sqrt(variance)
    own[ABOVE] = min(max(own[ABOVE] + score - _ALLOWANCE, 0.0), _LIMIT)
    own[BELOW] = min(max(own[BELOW] - score - _ALLOWANCE, 0.0), _LIMIT)
    highest = max(own[ABOVE], own[BELOW])
    if own[IS_SHIFTED]:
        own[IS_SHIFTED] = highest > 0.0
        return -1 if own[IS_SHIFTED] else SHIFT_END
    seen = min((2.0 / _RECENT_RATE - 1.0) * own[RECENT_MEAN] ** 2, 6.0 * variance)
    own[EXCESS_VARIANCE] += (seen - 1.0 - own[EXCESS_VARIANCE]) / _VARIANCE_MEMORY
    own[IS_SHIFTED] = highest >= _LIMIT
    return SHIFT if own[IS_SHIFTED] else -1


def before_row(plan: WatchPlan, slot: int, index: int) -> int:
    """Returns 1 if a log lacks room for this row."""
    if plan.before_ticks(slot, index):
        return 1
    return int(plan.events.count + 2 * plan.readings + 2 > plan.events.room)


def after_row(plan: WatchPlan, slot: int, index: int) -> int:
    """The row is in the registers, and its report starts with its NIS and its forecasts."""
    plan.after_ticks(slot, index)
    model, events = plan.batch.clock.model, plan.events
    state, row = plan.batch.states + slot * plan.batch.stride, model.row
    if not plan.readings or model.status == LATE or model.status >= NO_INPUT:
        return 0
    if model.status == RESET:
        add_event(events, row, index, slot, RESTARTED, 0, math.nan)
    if model.confirmed_jump:
        add_event(events, row, index, slot, JUMPED, 0, math.nan)
    for i in range(plan.readings):
        value, period = row[COLUMNS + plan.columns[i]], plan.periods[i]
        if not finite(value):
            continue
        values = state + (plan.stuck_at + i * STUCK_CELLS)
        kind = _watch_value(values, value)
        if kind >= 0:
            add_event(events, row, index, slot, kind, i, value)
        error = value - model.out[1 + i]
        if period:
            error = (error + 0.5 * period) % period - 0.5 * period
        if finite(error * error) and not values[IS_STUCK]:
            errors = state + (plan.shift_at + i * SHIFT_CELLS)
            kind = watch_error(errors, error, model.out[0])
            if kind >= 0:
                add_event(events, row, index, slot, kind, i, error)
    return 0
