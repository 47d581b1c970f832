"""The last few rows of a key, kept to place late ones and to smooth with a fixed lag.

After the core of the state comes the count of rows so far, then a ring of `kept` entries.
Each is a row, followed by the core of the state that it led to.
"""

import numpy as np

from streamest.kernels.clock import HALF_A_YEAR
from streamest.kernels.kalman.plan import KalmanPlan
from streamest.kernels.kalman.report import ReportPlan, described_count
from streamest.kernels.kalman.smoother import SmootherPlan
from streamest.kernels.rows import (
    COLUMNS,
    CONTINUES,
    FIRST,
    HEADER,
    LATE,
    NO_INPUT,
    USUAL_STEP,
    elapsed,
)
from streamest.kernels.runtime.compiler import inline, kernel
from streamest.kernels.runtime.memory import Floats, Routine
from streamest.kernels.runtime.plans import Plan
from streamest.kernels.runtime.simd import copy, fill


class HistoryPlan(Plan):
    filter: KalmanPlan
    reporter: ReportPlan
    smoother: SmootherPlan  # only with `lag`
    advance: Routine[Floats]  # the step without history
    check_late: Routine[Floats]
    core_width: int
    kept: int
    rewind: int
    lag: int
    rewound: bool  # whether the last row was put in its place
    # Scratch.
    waiting_state: Floats
    waiting_row: Floats


def add_history(reporter: ReportPlan, core_width: int, rewind: int, lag: int) -> HistoryPlan:
    plan = reporter.filter
    own = HistoryPlan(filter=plan, reporter=reporter, advance=plan.step, check_late=plan.step_late)
    own.set(core_width=core_width, kept=max(rewind, lag) + 1, rewind=rewind, lag=lag)
    own.scratch(waiting_state=core_width, waiting_row=COLUMNS + plan.columns)
    plan.set(step=Routine(step, own))
    if rewind:
        plan.set(step_late=Routine(step_late, own), rewinds=True)
    return own


@inline
def _row(own: HistoryPlan, state: Floats, number: int) -> Floats:
    width = COLUMNS + own.filter.columns + own.core_width
    return state + (own.core_width + 1 + number % own.kept * width)


@inline
def _state_after(own: HistoryPlan, state: Floats, number: int) -> Floats:
    return _row(own, state, number) + (COLUMNS + own.filter.columns)


@inline
def _remember(own: HistoryPlan, state: Floats, number: int) -> None:
    copy(_row(own, state, number), own.filter.row, COLUMNS + own.filter.columns)
    copy(_state_after(own, state, number), state, own.core_width)


@inline
def _is_sent_again(plan: KalmanPlan, earlier: Floats) -> bool:
    for i in range(COLUMNS + plan.columns):
        a, b = earlier[i], plan.row[i]
        if a != b and (a == a or b == b):
            return False
    return True


@kernel
def _place(own: HistoryPlan, state: Floats) -> int:
    """The number that the late row would have had in order, or -1 if it has no place."""
    plan, count, place = own.filter, int(state[own.core_width]), -1
    for number in range(count - 1, max(count - own.kept, 0) - 1, -1):
        span = elapsed(_row(own, state, number), plan.row)
        if _is_sent_again(plan, _row(own, state, number)):
            return -1
        if span >= 0.0 and place < 0:
            place = number + 1
        if span > 0.0:
            break
        if place < 0 and number == 0 and -span < max(HALF_A_YEAR, 1000.0 * state[USUAL_STEP]):
            place = 0
    return place if count - own.rewind <= place < count else -1


@kernel
def _advance(own: HistoryPlan, state: Floats, number: int) -> int:
    """Apply the row in the registers as the one of this number."""
    plan = own.filter
    plan.arrival = CONTINUES if number else FIRST
    plan.span = elapsed(_row(own, state, number - 1), plan.row) if number else 0.0
    return own.advance(state)


def step_late(own: HistoryPlan, state: Floats) -> int:
    """Put a late row in its place, and apply the later ones again. The clock is left alone."""
    plan, number = own.filter, _place(own, state)
    own.rewound = own.reporter.done = False
    if number < 0:
        return own.check_late(state)
    count, row_width = int(state[own.core_width]), COLUMNS + plan.columns
    copy(own.waiting_state, state, own.core_width)
    if number:
        copy(state + HEADER, _state_after(own, state, number - 1) + HEADER, own.core_width - HEADER)
    else:
        fill(state + HEADER, 0.0, own.core_width - HEADER)
    status = _advance(own, state, number)
    if status >= NO_INPUT:
        copy(state, own.waiting_state, own.core_width)
        return status
    plan.status, own.rewound = status, True
    if plan.outputs:
        plan.report(state)
    own.reporter.done = True
    for later in range(number, count):
        copy(own.waiting_row, _row(own, state, later), row_width)
        _remember(own, state, later)
        copy(plan.row, own.waiting_row, row_width)
        _advance(own, state, later + 1)
    _remember(own, state, count)
    state[own.core_width] = count + 1
    return status


def step(own: HistoryPlan, state: Floats) -> int:
    own.rewound = own.reporter.done = False
    status = own.advance(state)
    if status < NO_INPUT:
        number = int(state[own.core_width]) if own.filter.arrival == CONTINUES else 0
        _remember(own, state, number)
        state[own.core_width] = number + 1
    return status


def write_lagged(own: HistoryPlan, state: Floats, out: Floats) -> int:
    """How long ago the row `lag` back was, and its estimate given all rows since."""
    plan, newest = own.filter, int(state[own.core_width]) - 1
    count, row_width = 1 + described_count(own.reporter), COLUMNS + plan.columns
    fill(out, np.nan, count)
    if plan.status == LATE or own.rewound or newest < own.lag:
        return count
    copy(own.smoother.carried, state, plan.track_width)
    for number in range(newest, newest - own.lag, -1):
        copy(plan.row, _row(own, state, number), row_width)
        own.smoother.smooth_back(_state_after(own, state, number - 1))
    copy(plan.row, _row(own, state, newest), row_width)
    out[0] = elapsed(_row(own, state, newest - own.lag), plan.row) if plan.timed else own.lag
    own.reporter.describe(own.smoother.carried, out + 1)
    return count
