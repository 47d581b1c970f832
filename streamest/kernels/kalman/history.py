"""The last few rows of a key, kept to place late ones and to smooth with a fixed lag.

After the core of the state comes the count of rows so far, then a ring of `kept` entries.
Each is a row, followed by the state that it led to.
"""

from streamest.kernels.kalman.plan import KalmanPlan
from streamest.kernels.rows import COLUMNS, LATE, LATE_RUN, NO_INPUT, STARTED, elapsed
from streamest.kernels.runtime.compiler import inline, kernel
from streamest.kernels.runtime.memory import Floats, call
from streamest.kernels.runtime.simd import copy, fill


@inline
def _entry(plan: KalmanPlan, state: Floats, number: int) -> Floats:
    width = COLUMNS + plan.columns + plan.core_width
    return state + (plan.core_width + 1 + number % plan.kept * width)


@inline
def _remember(plan: KalmanPlan, state: Floats, number: int) -> None:
    entry, row_width = _entry(plan, state, number), COLUMNS + plan.columns
    copy(entry, plan.row, row_width)
    copy(entry + row_width, state, plan.core_width)


@kernel
def _place(plan: KalmanPlan, state: Floats) -> int:
    """The number that the late row would have had in order, or -1 if that is too far back."""
    count = int(state[plan.core_width])
    for number in range(count - 1, max(count - plan.rewind, 0) - 1, -1):
        if number == 0 or elapsed(_entry(plan, state, number - 1), plan.row) >= 0.0:
            return number
    return -1


@kernel
def _rewind(plan: KalmanPlan, state: Floats, number: int) -> int:
    count, row_width = int(state[plan.core_width]), COLUMNS + plan.columns
    run, waiting = state[LATE_RUN], plan.carried
    copy(waiting, state, plan.core_width)
    if number:
        copy(state, _entry(plan, state, number - 1) + row_width, plan.core_width)
    else:
        fill(state, 0.0, plan.core_width)
    status = call(plan.advance, plan, state)
    if status >= NO_INPUT:
        copy(state, waiting, plan.core_width)
        return status
    plan.status, plan.rewound = status, True
    if plan.outputs:
        call(plan.report, plan, state)
    plan.reported = True
    for later in range(number, count):
        copy(waiting, _entry(plan, state, later), row_width)
        _remember(plan, state, later)
        copy(plan.row, waiting, row_width)
        call(plan.advance, plan, state)
    _remember(plan, state, count)
    state[plan.core_width], state[LATE_RUN] = count + 1, run + 1.0
    return status


def step(plan: KalmanPlan, state: Floats) -> int:
    plan.reported = plan.rewound = False
    late = state[STARTED] != 0.0 and elapsed(state, plan.row) < 0.0
    if late and state[LATE_RUN] < plan.most_late:
        number = _place(plan, state)
        if number >= 0:
            return _rewind(plan, state, number)
    status = call(plan.advance, plan, state)
    if status != LATE and status < NO_INPUT:
        number = 0 if late else int(state[plan.core_width])
        _remember(plan, state, number)
        state[plan.core_width] = number + 1
    return status


def smooth_lagged(plan: KalmanPlan, state: Floats) -> int:
    """Leave in `carried` the estimate of `lag` rows ago, if there is one."""
    newest, row_width = int(state[plan.core_width]) - 1, COLUMNS + plan.columns
    if newest < plan.lag:
        return False
    copy(plan.carried, state, plan.core_width)
    for number in range(newest, newest - plan.lag, -1):
        copy(plan.row, _entry(plan, state, number), row_width)
        call(plan.smooth_back, plan, _entry(plan, state, number - 1) + row_width)
    return True
