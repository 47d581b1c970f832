"""Carries what later rows showed back to earlier ones (Rauch, Tung and Striebel).

The next state is treated as a reading of this one, with H = F and R = Q. So the filter's own
updates do the work, and a singular covariance or an unknown state needs no inverse.
"""

import functools

import numpy as np

from streamest.kernels.kalman import diffuse
from streamest.kernels.kalman.factor import observe, transform, transform_scratch, whiten
from streamest.kernels.kalman.geodesy import ANCHOR_WIDTH
from streamest.kernels.kalman.plan import (
    AFRESH,
    ESTIMATE,
    MEAN,
    SPAN,
    KalmanPlan,
    factor_of,
    kalman_plan_at,
    triangle,
    unknowns_of,
)
from streamest.kernels.kalman.recursion import Routine, move_mean, observe_any
from streamest.kernels.kalman.track import prepare
from streamest.kernels.rows import (
    LATE,
    NO_INPUT,
    PREDICTION,
    batch_plan_at,
    load_row,
    report_row,
    step_row,
)
from streamest.kernels.runtime.compiler import inline, kernel
from streamest.kernels.runtime.memory import Floats, call, stack
from streamest.kernels.runtime.simd import add_scaled, copy, dot, fill


@inline
def _condition_on_next(
    plan: KalmanPlan, estimate: Floats, block: int, size: int, gains: Floats, work: Floats
) -> None:
    """Give a block its covariance were the next state known, and `gains` the gain from that."""
    noise, factor = plan.noise_factor + block * triangle(size), factor_of(plan, estimate, block)
    gain, news, rows = work, work + size, plan.whitened
    # Each row is one of F and then one of the identity, whitened. They last as long as F and Q.
    if plan.blocks > 1 or plan.linearise_motion or plan.whitened_dt != plan.factored_dt:
        fill(rows, 0.0, 2 * size * size)
        for i in range(size):
            copy(rows + 2 * i * size, plan.F + (block * size + i) * size, size)
            rows[(2 * i + 1) * size + i] = 1.0
        whiten(rows, 2 * size, noise, size)
        plan.whitened_dt = plan.factored_dt
    fill(gains, 0.0, size * size)
    for i in range(size):
        h, variance = rows + 2 * i * size, noise[triangle(i) + i]
        if variance and not unknowns_of(plan, estimate, block)[0]:
            observe(factor, h, variance, gain, size)
        else:
            observe_any(plan, estimate, block, h, variance, plan.spare + size * size)
            copy(gain, plan.spare + size * size, size)
        copy(news, h + size, size)
        for j in range(size):
            add_scaled(news, -h[j], gains + j * size, size)
        for j in range(size):
            add_scaled(gains + j * size, gain[j], news, size)


@kernel
def _inherit_unknowns(
    own: Floats, inherited: Floats, gains: Floats, size: int, work: Floats
) -> None:
    diffuse.move(inherited, gains, size, work, False)
    count = min(int(inherited[0]), size - int(own[0]))
    copy(own + (1 + int(own[0]) * size), inherited + 1, count * size)
    own[0] += count


@functools.cache
def smoother(unrolled: int) -> Routine:
    """A step back for blocks of one size, or of any size if that is 0."""
    scratch, square, pair = transform_scratch(unrolled), unrolled**2, 2 * unrolled

    def smooth_back(plan: KalmanPlan, filtered: Floats) -> int:
        """Take `carried` back to `filtered`. The registers hold the later of the two rows."""
        size, state = unrolled or plan.size, plan.before
        estimate, later = state + ESTIMATE, plan.carried + ESTIMATE
        copy(state, filtered, plan.core_width)
        if plan.carried[SPAN] != AFRESH:
            if plan.reframe:
                call(plan.reframe, plan, plan.carried)
                copy(state + plan.anchor_at, plan.carried + plan.anchor_at, ANCHOR_WIDTH)
            prepare(plan, state, plan.carried[SPAN])
            gains, miss = (stack(square), stack(unrolled)) if unrolled else (plan.spare, plan.moved)
            vectors = stack(pair) if unrolled else plan.spare + size * size
            work = stack(scratch) if unrolled else plan.work
            for block in range(plan.blocks):
                first = MEAN + block * size
                move_mean(plan, estimate, block, size, miss)
                add_scaled(miss, -1.0, later + first, size)
                _condition_on_next(plan, estimate, block, size, gains, vectors)
                for i in range(size):
                    estimate[first + i] -= dot(gains + i * size, miss, size)
                factor, smoothed = factor_of(plan, estimate, block), factor_of(plan, later, block)
                transform(smoothed, gains, factor, size, work)
                copy(factor, smoothed, triangle(size))
                own, inherited = unknowns_of(plan, estimate, block), unknowns_of(plan, later, block)
                if inherited[0]:
                    copy(plan.spare, gains, size * size)
                    _inherit_unknowns(own, inherited, plan.spare, size, plan.work)
            if plan.recentre:
                call(plan.recentre, plan, state)
        copy(plan.carried, state, plan.core_width)
        return 0

    return smooth_back


def smooth_rows(plan_address: int, batch_address: int) -> int:
    """Filter a batch whose rows are grouped by key, and then smooth it from its end."""
    plan: KalmanPlan = kalman_plan_at(plan_address)
    batch, width, start = batch_plan_at(batch_address), plan.width, 0
    detail, outputs = plan.detail, plan.outputs
    for end in range(1, batch.rows + 1):
        if end < batch.rows and batch.slots[end] == batch.slots[start]:
            continue
        fill(batch.states, 0.0, width)
        plan.detail, plan.outputs = PREDICTION, 1 + plan.readings
        for index in range(start, end):
            report_row(plan, batch, step_row(plan, batch, index), index)
            copy(plan.filtered + (index - start) * width, batch.states, width)
        copy(plan.carried, batch.states, width)
        plan.detail, plan.outputs = detail, outputs
        for index in range(end - 1, start - 1, -1):
            plan.status, status = LATE, batch.statuses[index]
            if status < NO_INPUT:
                call(plan.report, plan, plan.carried)
            for column in range(1 + plan.readings, outputs):
                value = plan.out[column] if status < NO_INPUT else np.nan
                batch.table[column * batch.rows + index] = value
            if index > start and status < NO_INPUT and status != LATE:
                load_row(plan, batch, index)
                call(plan.smooth_back, plan, plan.filtered + (index - 1 - start) * width)
        start = end
    return 0
