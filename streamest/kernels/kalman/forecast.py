"""Looks ahead from a state, on a second plan that leaves the filter's own undisturbed."""

import numpy as np

from streamest.kernels.kalman.plan import KalmanPlan
from streamest.kernels.kalman.report import ReportPlan, described_count
from streamest.kernels.rows import (
    COLUMNS,
    CONTINUES,
    FIRST,
    LATE,
    NANOS,
    NO_INPUT,
    PREDICTION,
    ROWS,
    TIME,
    elapsed,
)
from streamest.kernels.runtime.compiler import kernel
from streamest.kernels.runtime.memory import Floats, Routine
from streamest.kernels.runtime.plans import Plan
from streamest.kernels.runtime.simd import copy, fill, finite


class ForecastPlan(Plan):
    filter: KalmanPlan
    ahead: ReportPlan  # of the second plan
    widen: Routine[Floats, Floats]
    core_width: int
    horizon: float
    present: Floats  # the state that Python asks about
    future: Floats


@kernel
def _look_ahead(own: ForecastPlan, state: Floats, arrival: int, span: float, steps: int) -> int:
    """Step a copy of `state` to the row in the second plan's registers, without its readings."""
    ahead = own.ahead.filter
    copy(own.future, state, own.core_width)
    own.widen(state, own.future)
    fill(ahead.row + COLUMNS, np.nan, ahead.readings)
    for step in range(steps):
        ahead.arrival, ahead.span = CONTINUES if step else arrival, span
        ahead.status = ahead.step(own.future)
    return ahead.status


def peek(own: ForecastPlan, steps: int) -> int:
    """Forecast the present state, and report on the second plan. Returns a status."""
    ahead, state, span = own.ahead.filter, own.present, 1.0
    if not finite(ahead.row[TIME]):
        return NO_INPUT
    if ahead.timed:
        span = elapsed(state, ahead.row) if state[ROWS] else 0.0
    if span < 0.0:
        span, ahead.row[TIME], ahead.row[NANOS] = 0.0, state[TIME], state[NANOS]
    status = _look_ahead(own, state, CONTINUES if state[ROWS] else FIRST, span, steps)
    if status < NO_INPUT:
        ahead.report(own.future)
    return status


def report_on(own: ForecastPlan, future: bool, detail: int) -> int:
    """Report on the present state or on the last forecast, on the second plan."""
    ahead, state = own.ahead.filter, own.future if future else own.present
    if not future and own.widen(state, own.future):
        state = own.future
    ahead.detail = detail
    ahead.report(state)
    ahead.detail = PREDICTION
    return 0


def write_forecast(own: ForecastPlan, state: Floats, out: Floats) -> int:
    """The state `horizon` later, with the row's inputs held."""
    plan, ahead = own.filter, own.ahead.filter
    ahead.detail = plan.detail
    copy(ahead.row, plan.row, COLUMNS + plan.columns)
    ahead.row[TIME] += own.horizon if plan.timed else 0.0
    span, steps = (elapsed(plan.row, ahead.row), 1) if plan.timed else (1.0, int(own.horizon))
    fill(out, np.nan, described_count(own.ahead))
    if plan.status != LATE and _look_ahead(own, state, CONTINUES, span, steps) < NO_INPUT:
        own.ahead.describe(own.future, out)
    return described_count(own.ahead)
