"""Filters each key of a batch to its end, and then smooths it back to its start."""

import numpy as np

from streamest.kernels.clock import close_doubt, take_row
from streamest.kernels.drivers import BatchPlan, load_row, report_row
from streamest.kernels.kalman.smoother import SmootherPlan
from streamest.kernels.rows import LATE, NO_INPUT, PREDICTION, RESET
from streamest.kernels.runtime.compiler import inline
from streamest.kernels.runtime.memory import Floats, Ints
from streamest.kernels.runtime.plans import Plan
from streamest.kernels.runtime.simd import copy, fill


class SmoothingPlan(Plan):
    smoother: SmootherPlan
    slots: Ints  # each row's key
    forecasts: int  # the columns that come from the filter, and not from the smoother
    verdict_at: int  # with a gate: the row's status, as hindsight has it
    # A state ends with the number of its last row, so that this follows it through clock events.
    filtered: Floats  # the state after each row of a key
    parents: Ints  # for each row of a key, the number of the row that its state came from


@inline
def _write(own: SmoothingPlan, batch: BatchPlan, state: Floats, index: int) -> None:
    plan = own.smoother.filter
    plan.status = LATE
    plan.report(state)
    for column in range(own.forecasts, plan.outputs):
        batch.table[column * batch.rows + index] = plan.out[column]


def smooth_rows(own: SmoothingPlan, batch: BatchPlan) -> int:
    """The rows of the batch must be grouped by key."""
    plan, carried, state = own.smoother.filter, own.smoother.carried, batch.states
    width, detail, outputs, start = plan.width, plan.detail, plan.outputs, 0
    for end in range(1, batch.rows + 1):
        if end < batch.rows and own.slots[end] == own.slots[start]:
            continue
        close_doubt(batch.clock, state)
        fill(state, 0.0, width)
        plan.detail, plan.outputs = PREDICTION, own.forecasts
        for index in range(start, end):
            load_row(plan, batch, index)
            plan.status = batch.statuses[index] = take_row(batch.clock, state)
            report_row(plan, batch, state, index)
            if plan.status != LATE and plan.status < NO_INPUT:
                own.parents[index - start] = int(state[width - 1])
                state[width - 1] = index - start + 1
            copy(own.filtered + (index - start) * width, state, width)

        plan.detail, plan.outputs, wanted = detail, outputs, 0
        for index in range(end - 1, start - 1, -1):
            status, filtered = batch.statuses[index], own.filtered + (index - start) * width
            if not wanted:  # a track ends here
                copy(carried, filtered, plan.track_width)
                wanted = int(filtered[width - 1])
            if status >= NO_INPUT:
                for column in range(own.forecasts, outputs):
                    batch.table[column * batch.rows + index] = np.nan
            elif status == LATE:
                _write(own, batch, carried, index)
            elif index - start + 1 != wanted:  # its time turned out to be wrong
                _write(own, batch, filtered, index)
            else:
                _write(own, batch, carried, index)
                if own.verdict_at and carried[own.verdict_at] and status != RESET:
                    batch.statuses[index] = int(carried[own.verdict_at])
                wanted = own.parents[index - start]
                if wanted:
                    load_row(plan, batch, index)
                    own.smoother.smooth_back(own.filtered + (wanted - 1) * width)
        start = end
    return 0
