"""Finds which readings of a surprising row are to blame, and applies the rest."""

import numpy as np

from streamest.kernels.kalman.plan import ESTIMATE, KalmanPlan, copy_track, is_used
from streamest.kernels.kalman.track import predict_row
from streamest.kernels.runtime.compiler import inline, kernel
from streamest.kernels.runtime.memory import Floats, Ints
from streamest.kernels.runtime.plans import Plan
from streamest.kernels.runtime.simd import copy, fill


class SievePlan(Plan):
    filter: KalmanPlan
    limits: Floats  # on the NIS, by degrees of freedom
    widths: Ints  # for each reading, how many stand or fall with it: 2 for a position
    gated_out: Floats  # for each reading, whether it was set aside
    # Scratch.
    predicted: Floats
    offered: Floats

    def __init__(self, filter: KalmanPlan, limits: np.ndarray, widths: list[int]) -> None:
        super().__init__(filter=filter, limits=limits, widths=np.array(widths, np.int64))
        self.scratch(gated_out=filter.readings, offered=filter.readings)
        self.scratch(predicted=filter.track_width)


@inline
def is_surprise(own: SievePlan) -> bool:
    """Whether the update just made was beyond the gate."""
    return own.filter.gated_nis > own.limits[own.filter.dof]


@inline
def _try(own: SievePlan, state: Floats) -> None:
    copy_track(own.filter, state, own.predicted)
    own.filter.update(state + ESTIMATE)


@kernel
def update_without(own: SievePlan, state: Floats, left_out: Floats) -> None:
    """Update a predicted state with all readings but the marked ones."""
    plan = own.filter
    copy(own.offered, plan.observed, plan.readings)
    for i in range(plan.readings):
        plan.observed[i] = np.nan if left_out[i] else plan.observed[i]
    plan.update(state + ESTIMATE)
    copy(plan.observed, own.offered, plan.readings)


@kernel
def sift(own: SievePlan, state: Floats) -> None:
    """Filter a row that has just failed the gate, from the state before it.

    Readings are tested again one at a time. One is kept if it and those kept so far pass.
    """
    plan, gated_out = own.filter, own.gated_out
    count, observed, offered = plan.readings, plan.observed, own.offered
    for i in range(count):
        gated_out[i] = is_used(plan, i)
    predict_row(plan, state)
    copy_track(plan, own.predicted, state)
    copy(offered, observed, count)
    fill(observed, np.nan, count)
    i, kept = 0, False
    while i < count:
        width = own.widths[i]
        if gated_out[i]:
            copy(observed + i, offered + i, width)
            _try(own, state)
            if is_surprise(own):
                fill(observed + i, np.nan, width)
            else:
                fill(gated_out + i, 0.0, width)
                kept = True
        i += width
    if kept:
        _try(own, state)
    copy(observed, offered, count)
    if not kept:
        _try(own, state)  # only so that the innovations can be shown
        copy_track(plan, state, own.predicted)
        plan.used = 0
