"""Sets aside readings that are too surprising, and starts afresh if that keeps happening."""

import numpy as np

from streamest.kernels.kalman.plan import ESTIMATE, KalmanPlan
from streamest.kernels.kalman.track import filter_row, predict_row
from streamest.kernels.rows import OK, OUTLIER, RESET
from streamest.kernels.runtime.compiler import inline, kernel
from streamest.kernels.runtime.memory import Floats, call
from streamest.kernels.runtime.simd import copy, fill


@inline
def _fails(plan: KalmanPlan) -> bool:
    return plan.gated > plan.limits[plan.freedom]


@kernel
def _try(plan: KalmanPlan, state: Floats) -> None:
    copy(state, plan.predicted, plan.core_width)
    call(plan.update, plan, state + ESTIMATE)


@kernel
def _sift(plan: KalmanPlan, state: Floats) -> None:
    """Redo the row with each reading that passes beside those before it, and mark the rest."""
    count, observed, offered, nis = plan.readings, plan.observed, plan.offered, plan.nis
    copy(state, plan.before, plan.core_width)
    predict_row(plan, state)
    copy(plan.predicted, state, plan.core_width)
    copy(offered, observed, count)
    for i in range(count):
        plan.aside[i], observed[i] = plan.residuals[i] == plan.residuals[i], np.nan
    i, kept = 0, False
    while i < count:
        width = plan.widths[i]
        if plan.aside[i]:
            copy(observed + i, offered + i, width)
            _try(plan, state)
            if _fails(plan):
                fill(observed + i, np.nan, width)
            else:
                fill(plan.aside + i, 0.0, width)
                kept = True
        i += width
    if kept:
        _try(plan, state)
    copy(observed, offered, count)
    if not kept:
        _try(plan, state)  # only so that the innovations can be shown
        copy(state, plan.predicted, plan.core_width)
        plan.used = 0
    plan.nis = nis


@inline
def _count_runs(plan: KalmanPlan, runs: Floats) -> bool:
    """Whether some reading has now been set aside too many times in a row.

    A run ends only when a reading of the same thing is applied. So a dead sensor cannot unseat
    its healthy twin, and a sensor of something else cannot hide a lock-out.
    """
    applied, too_long = plan.offered, False
    fill(applied, 0.0, plan.readings)
    for i in range(plan.readings):
        if plan.residuals[i] == plan.residuals[i] and not plan.aside[i]:
            applied[plan.twins[i]] = 1.0
    for i in range(plan.readings):
        runs[i] = 0.0 if applied[plan.twins[i]] else runs[i] + plan.aside[i]
        too_long |= runs[i] >= plan.reset_after
    return too_long


def gate(plan: KalmanPlan, state: Floats) -> int:
    """Judge the update that has just been made from the state in `before`."""
    runs, failed = state + plan.runs_at, _fails(plan)
    if failed:
        plan.steady, plan.steady_dt = False, np.nan
        _sift(plan, state)
    else:
        fill(plan.aside, 0.0, plan.readings)
    if not _count_runs(plan, runs):
        return OUTLIER if failed else OK
    if plan.scales_at:
        # Rows that are set aside teach nothing, so a noise learned too low would stay so.
        for i in range(plan.readings):
            if runs[i] >= plan.reset_after:
                state[plan.scales_at + i] = max(4.0 * plan.scales[i], 1.0)
        call(plan.prepare_sensors, plan, state)
    # The prior told where the track began, which is no guide to where it is now.
    plan.from_prior = plan.has_prior and not plan.self_starting
    call(plan.begin, plan, state)
    copy(plan.before, state, plan.core_width)
    filter_row(plan, state)
    if _fails(plan) and not plan.from_prior:
        _sift(plan, state)
    return RESET
