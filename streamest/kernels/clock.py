"""The one rule for a key's clock, for every estimator.

| The row's time is                      | It is taken for | And                                  |
|----------------------------------------|-----------------|--------------------------------------|
| Far ahead                              | A real gap      | The state from before it is held     |
| Back where that held state left off    | The true time   | The two states change places         |
| Back at zero or far in the past, thrice| A restart       | The state from before it is held     |
| Otherwise behind                       | A late row      | The state is left alone              |

So a key in doubt has two timelines, and each row goes to the one that it continues. The held
one lives in a pool of records, so that a key with a steady clock pays for none.
"""

import math

import numpy as np

from streamest.kernels.rows import (
    COLUMNS,
    CONTINUES,
    DOUBT,
    FIRST,
    FIRST_TIME,
    LAST_ROW,
    LATE,
    LATE_RUN,
    NANOS,
    NO_INPUT,
    OPENING,
    RESET,
    RESTARTS,
    ROWS,
    TIME,
    USUAL_STEP,
    RowPlan,
    elapsed,
)
from streamest.kernels.runtime.compiler import inline, kernel
from streamest.kernels.runtime.memory import Floats, Ints, Routine
from streamest.kernels.runtime.plans import Plan
from streamest.kernels.runtime.simd import copy, fill, finite

# A record of doubt. The held state follows, and is all zeros if there is none.
(
    ROWS_LEFT,  # ordinary rows until the doubt ends
    CONFIRMED,  # ordinary rows since it began
    FORK_TIME,  # of the row that began it
    LEAP,  # how far ahead that row was, or 0
    CANDIDATES,  # late rows in a row that may follow a restart; -1 if they are a replay
    CANDIDATE_TIME,
    CANDIDATE_OPENING,
    HELD,
) = range(8)

_FAR = 10.0  # usual steps
_VERY_FAR = 1000.0
_FEWEST_TO_CONFIRM, _MOST_TO_CONFIRM = 10.0, 1000.0
_ROWS_TO_RESTART = 3.0
_LONGEST_BACKLOG = 10_000.0  # rows, from before the key was first heard
# Before a key has a usual step, only the size of the numbers is a guide. These are in seconds.
_TWO_DAYS, HALF_A_YEAR = 2 * 86400.0, 182 * 86400.0


class ClockPlan(Plan):
    model: RowPlan
    take_unusual: Routine[Floats]
    expire: float  # infinite for never
    restarts: bool  # whether a clock may restart
    expired: bool  # set when a row finds its key expired
    records: Floats
    free: Ints  # the numbers of the records that are not in use
    free_count: int
    before: Floats  # scratch: the state before a row that may yet be rejected
    late_row: Floats  # scratch: a row whose registers a rewind will overwrite

    def __init__(self, model: RowPlan, expire: float | None, restarts: bool) -> None:
        """It starts with one record, which is all that one key needs."""
        super().__init__(model=model, expire=expire or math.inf, restarts=restarts)
        self.set(take_unusual=take_unusual if model.timed else None)
        self.set(records=np.zeros((1, HELD + model.width)), free=np.ones(1, np.int64), free_count=1)
        self.scratch(before=model.width, late_row=COLUMNS + model.columns)


@inline
def _checksum(plan: RowPlan) -> float:
    """Of the row's values, and not of its time."""
    total = 0.0
    for i in range(plan.columns):
        value = plan.row[COLUMNS + i]
        total += (i + math.pi) * (value if abs(value) < 1e200 else math.e)
    return total


@inline
def _apply(plan: RowPlan, state: Floats, arrival: int, span: float) -> int:
    """Step the state to the row, and move its clock there."""
    plan.arrival, plan.span = arrival, span
    status = plan.step(state)
    if status < NO_INPUT and not plan.timed:
        state[ROWS] += 1.0
    elif status < NO_INPUT:
        state[LAST_ROW] = _checksum(plan)
        if state[ROWS] < _ROWS_TO_RESTART:
            state[OPENING] += state[LAST_ROW] + plan.row[TIME]
        if arrival == FIRST:
            state[FIRST_TIME] = plan.row[TIME]
        elif span > 0.0:
            usual = state[USUAL_STEP] or span
            state[USUAL_STEP] = usual + 0.125 * (min(span, _FAR * usual) - usual)
        state[TIME], state[NANOS], state[LATE_RUN] = plan.row[TIME], plan.row[NANOS], 0.0
        state[ROWS] += 1.0
    return status


@inline
def _is_far(state: Floats, span: float) -> bool:
    if state[USUAL_STEP]:
        return span > _FAR * state[USUAL_STEP]
    return span > _TWO_DAYS or 0.0 < 100.0 * state[TIME] < span


@inline
def take_row(clock: ClockPlan, state: Floats) -> int:
    """Apply the row in the registers to a key's state. Returns its status."""
    plan, arrival, span = clock.model, CONTINUES if state[ROWS] else FIRST, 1.0
    if plan.timed:
        span = elapsed(state, plan.row) if state[ROWS] else plan.row[TIME] - plan.row[TIME]
        ordinary = 0.0 <= span <= clock.expire and not _is_far(state, span)
        if not ordinary or state[LATE_RUN] or state[DOUBT]:
            return clock.take_unusual(state)
    return _apply(plan, state, arrival, span)


@inline
def _record(clock: ClockPlan, state: Floats) -> Floats:
    return clock.records + (int(state[DOUBT]) - 1) * (HELD + clock.model.width)


@kernel
def _open_doubt(clock: ClockPlan, state: Floats) -> Floats:
    if not state[DOUBT]:
        clock.free_count -= 1
        state[DOUBT] = clock.free[clock.free_count]
        fill(_record(clock, state), 0.0, HELD + clock.model.width)
    return _record(clock, state)


@inline
def close_doubt(clock: ClockPlan, state: Floats) -> None:
    if state[DOUBT]:
        clock.free[clock.free_count], state[DOUBT] = int(state[DOUBT]), 0.0
        clock.free_count += 1


@kernel
def _step(plan: RowPlan, state: Floats, arrival: int, span: float) -> int:
    return _apply(plan, state, arrival, span)


@kernel
def _fork(clock: ClockPlan, state: Floats, arrival: int, span: float) -> int:
    """Apply the row, and hold the state from before it. A FIRST row meets an empty state."""
    plan, before = clock.model, clock.before
    copy(before, state, plan.width)
    if arrival == FIRST:
        fill(state, 0.0, plan.width)
        state[DOUBT] = before[DOUBT]
    status = _step(plan, state, arrival, span)
    if status >= NO_INPUT:
        copy(state, before, plan.width)
        return status
    record, leap = _open_doubt(clock, state), elapsed(before, plan.row)
    record[CANDIDATES] = 0.0
    # In a burst of wrong stamps each may be far from the last, and the first leap is the doubt.
    in_a_burst = leap > 0.0 and (leap <= 2.0 * record[LEAP] or record[LEAP] > HALF_A_YEAR)
    if record[CONFIRMED] >= _ROWS_TO_RESTART or not in_a_burst:
        copy(record + HELD, before, plan.width)
        steps = leap / before[USUAL_STEP] if leap > 0.0 and before[USUAL_STEP] else 0.0
        record[ROWS_LEFT] = min(max(steps, _FEWEST_TO_CONFIRM), _MOST_TO_CONFIRM)
        if arrival == RESTARTS and before[USUAL_STEP]:
            record[ROWS_LEFT] = min(-0.5 * leap / before[USUAL_STEP], _MOST_TO_CONFIRM)
        record[CONFIRMED], record[FORK_TIME], record[LEAP] = 0.0, plan.row[TIME], max(leap, 0.0)
    return status


@inline
def _continues_held(clock: ClockPlan, state: Floats, span: float) -> bool:
    """Whether a row that is late or far for the key's state is nearer to the held one."""
    record, row = _record(clock, state), clock.model.row
    held_span = elapsed(record + HELD, row)
    if not (record[HELD + ROWS] and 0.0 < held_span <= clock.expire):
        return False
    return held_span < (span if span > 0.0 else record[FORK_TIME] - row[TIME])


@kernel
def _change_timeline(clock: ClockPlan, state: Floats, span: float) -> int:
    plan, record = clock.model, _record(clock, state)
    held = record + HELD
    # With `rewind` the row may simply be out of order, so both timelines get it. The one that
    # the key is left on comes last, so that the report is of it.
    may_stay = plan.rewinds and -_VERY_FAR * held[USUAL_STEP] < span < 0.0
    if plan.rewinds and span < 0.0 and not may_stay:
        copy(clock.late_row, plan.row, COLUMNS + plan.columns)
        plan.step_late(state)
        copy(plan.row, clock.late_row, COLUMNS + plan.columns)
    status = _step(plan, held, CONTINUES, elapsed(held, plan.row))
    if status >= NO_INPUT or (may_stay and plan.step_late(state) < LATE):
        return status
    held[DOUBT] = state[DOUBT]
    for i in range(plan.width):
        state[i], held[i] = held[i], state[i]
    record[LEAP], record[FORK_TIME] = max(span, 0.0), plan.row[TIME]
    record[CONFIRMED] = record[CANDIDATES] = 0.0
    record[ROWS_LEFT] = _MOST_TO_CONFIRM if span > 0.0 else _FEWEST_TO_CONFIRM
    return status


@inline
def _may_have_restarted(state: Floats, time: float) -> bool:
    """Whether a time is too far back for a backlog, or is where a counter starts."""
    back, usual, first = state[TIME] - time, state[USUAL_STEP], state[FIRST_TIME]
    if state[ROWS] < _ROWS_TO_RESTART:  # so few rows are outvoted
        return True
    if back > max(HALF_A_YEAR, usual * (2.0 * state[ROWS] + _LONGEST_BACKLOG)):
        return True
    near_the_start = time <= first + max(3.0 * usual, 0.01 * (state[TIME] - first))
    return near_the_start and back > max(0.5 * abs(state[TIME]), _ROWS_TO_RESTART * usual)


@kernel
def _confirms_restart(clock: ClockPlan, state: Floats) -> bool:
    """Count a late row towards a restart. The key's own first rows again are a replay."""
    row = clock.model.row
    time = row[TIME] + 1e-9 * row[NANOS]
    counting, trusted = False, state
    if state[DOUBT]:
        record = _record(clock, state)
        counting = record[CANDIDATES] > 0.0
        if record[LEAP] > 0.0 and record[HELD + ROWS]:  # any row looks old beside a wrong stamp
            trusted = record + HELD
    if not (counting or _may_have_restarted(trusted, time)):
        return False
    record = _open_doubt(clock, state)
    if record[CANDIDATES] < 0.0:
        return False
    advance = time - record[CANDIDATE_TIME]
    if not (counting and 0.0 <= advance < 0.25 * (trusted[TIME] - time)):
        record[CANDIDATES] = record[CANDIDATE_OPENING] = advance = 0.0
        if not _may_have_restarted(trusted, time):
            return False
    if advance or not record[CANDIDATES]:
        record[CANDIDATES] += 1.0
    record[CANDIDATE_TIME] = time
    record[CANDIDATE_OPENING] += _checksum(clock.model) + row[TIME]
    if abs(record[CANDIDATE_OPENING] - state[OPENING]) < 1e-14 * abs(state[OPENING]):
        record[CANDIDATES] = -1.0
    return record[CANDIDATES] >= _ROWS_TO_RESTART


@kernel
def _take_late(clock: ClockPlan, state: Floats, span: float) -> int:
    plan, time = clock.model, clock.model.row[TIME]
    wild = -span > HALF_A_YEAR or 0.0 < 100.0 * time < -span
    if clock.restarts and wild and state[ROWS] == 1.0 and not state[DOUBT]:
        return _fork(clock, state, FIRST, 0.0)  # one row against one: the first may be wrong
    status = plan.step_late(state)
    if status != LATE:
        return status
    state[LATE_RUN] += 1.0
    if not (clock.restarts and _confirms_restart(clock, state)):
        return LATE
    opening = _record(clock, state)[CANDIDATE_OPENING]
    status = _fork(clock, state, RESTARTS, _ROWS_TO_RESTART * state[USUAL_STEP])
    if status >= NO_INPUT:
        return status
    state[FIRST_TIME], state[OPENING] = time, opening
    state[ROWS] = max(state[ROWS], _ROWS_TO_RESTART)
    return RESET


def take_unusual(clock: ClockPlan, state: Floats) -> int:
    """`take_row` for a row that is late or far ahead, or a key that is in doubt."""
    plan = clock.model
    span = elapsed(state, plan.row)
    if not finite(plan.row[TIME]):
        return NO_INPUT
    # A backlog that was sent again ends with the very row that the state stands at.
    sent_again = span == 0.0 and state[LATE_RUN] != 0.0 and _checksum(plan) == state[LAST_ROW]
    late = span < 0.0 or sent_again
    far = span > clock.expire or _is_far(state, span)
    if (late or far) and state[DOUBT] and _continues_held(clock, state, span):
        return _change_timeline(clock, state, span)
    if late:
        return _take_late(clock, state, span)
    if span > clock.expire:
        status = _fork(clock, state, FIRST, 0.0)
        clock.expired = status < NO_INPUT
        return status
    if far:
        return _fork(clock, state, CONTINUES, span)
    status = _step(plan, state, CONTINUES, span)
    if state[DOUBT] and status < NO_INPUT:
        record = _record(clock, state)
        record[CONFIRMED], record[CANDIDATES] = record[CONFIRMED] + 1.0, 0.0
        record[ROWS_LEFT] -= 1.0
        if record[ROWS_LEFT] <= 0.0:
            close_doubt(clock, state)
    return status
