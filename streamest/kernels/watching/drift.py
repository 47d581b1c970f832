"""Runs the detectors for an estimator of one key, whose rows may have no report."""

from streamest.kernels.rows import NO_INPUT, PREDICTION
from streamest.kernels.runtime.memory import Floats, Routine
from streamest.kernels.runtime.plans import Plan
from streamest.kernels.watching.detectors import WatchPlan
from streamest.kernels.watching.log import EVENT_WIDTH, KIND, SHIFT


class DriftPlan(Plan):
    watch: WatchPlan
    detect: Routine[int, int]
    state: Floats
    fired: Floats  # whether the last row began a shift
    forecasts: Floats  # scratch: a report at the least detail


def after_row(own: DriftPlan, slot: int, index: int) -> int:
    plan, events = own.watch.batch.clock.model, own.watch.events
    own.fired[0], events.count = 0.0, 0
    if plan.status >= NO_INPUT:
        return 0
    out, detail = plan.out, plan.detail
    plan.out, plan.detail = own.forecasts, PREDICTION
    plan.report(own.state)
    own.detect(0, index)
    plan.out, plan.detail = out, detail
    for k in range(events.count):
        if events.entries[k * EVENT_WIDTH + KIND] == SHIFT:
            own.fired[0] = 1.0
    return 0
