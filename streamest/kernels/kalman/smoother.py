"""Carries what later rows showed back to earlier ones (Rauch, Tung and Striebel 1965).

The next state is treated as a reading of this one, with H = F and R = Q. So the filter's own
updates do the work, and a singular covariance or an unknown state needs no inverse.
"""

import functools
from collections.abc import Callable

import numpy as np

from streamest.kernels.kalman import diffuse
from streamest.kernels.kalman.factor import observe, transform, transform_scratch, whiten
from streamest.kernels.kalman.plan import (
    AFRESH,
    ESTIMATE,
    MEAN,
    SPAN,
    KalmanPlan,
    factor_of,
    triangle,
    unknowns_of,
)
from streamest.kernels.kalman.recursion import move_mean, observe_any, unrolled_size
from streamest.kernels.runtime.compiler import inline, kernel
from streamest.kernels.runtime.memory import Floats, Routine
from streamest.kernels.runtime.plans import Plan
from streamest.kernels.runtime.simd import add_scaled, copy, dot, fill, stack


class SmootherPlan(Plan):
    filter: KalmanPlan
    smooth_back: Routine[Floats]  # takes `carried` back to a filtered state
    carried: Floats  # the smoothed state of the later row, whose inputs are in the registers
    choose: Routine[Floats, Floats, Floats]  # (filtered, carried, chosen): the gate's hindsight
    jumped_at: int  # with a gate: for each block, whether the row was a jump in it
    spares_parts: bool  # a jump breaks only the trend, and hindsight still reaches the other parts
    may_jump: Floats  # if so, 1 for each state of a trend
    reframe: Routine[Floats, Floats]
    only_by_dt: bool  # F and Q depend on nothing else
    whitened_dt: float  # the dt that `whitened` is for, or NaN
    whitened: Floats  # each row is one of F and then one of the identity
    # Scratch.
    state: Floats
    gains: Floats
    miss: Floats
    vectors: Floats
    rare_gain: Floats

    def __init__(self, filter: KalmanPlan, only_by_dt: bool) -> None:
        super().__init__(filter=filter, only_by_dt=only_by_dt, whitened_dt=np.nan)
        size = filter.size
        self.scratch(carried=filter.track_width, state=filter.track_width, whitened=2 * size**2)
        self.scratch(gains=size**2, miss=size, vectors=2 * size, rare_gain=size)
        if not filter.plain:
            self.set(smooth_back=smoother(unrolled_size(filter)))


@inline
def whiten_motion(own: SmootherPlan, block: int, size: int) -> None:
    """Turn the next state into readings whose noise is independent."""
    plan, dt, rows = own.filter, own.carried[SPAN], own.whitened
    if dt != own.whitened_dt:
        fill(rows, 0.0, 2 * size * size)
        for i in range(size):
            copy(rows + 2 * i * size, plan.F + (block * size + i) * size, size)
            rows[(2 * i + 1) * size + i] = 1.0
        whiten(rows, 2 * size, plan.noise_factor + block * triangle(size), size)
        own.whitened_dt = dt if own.only_by_dt and plan.blocks == 1 else np.nan


@inline
def gather_gain(gains: Floats, h: Floats, gain: Floats, news: Floats, size: int) -> None:
    """Add one such reading's gain. Then `news` gives its innovation from the next state."""
    copy(news, h + size, size)
    for j in range(size):
        add_scaled(news, -h[j], gains + j * size, size)
    for j in range(size):
        add_scaled(gains + j * size, gain[j], news, size)


@inline
def _condition_on_next(
    own: SmootherPlan, estimate: Floats, block: int, size: int, gains: Floats, vectors: Floats
) -> None:
    """Give a block its covariance were the next state known, and `gains` the gain from that."""
    plan, gain, news = own.filter, vectors, vectors + size
    noise, factor = plan.noise_factor + block * triangle(size), factor_of(plan, estimate, block)
    whiten_motion(own, block, size)
    fill(gains, 0.0, size * size)
    for i in range(size):
        if is_skipped(own, block, i):
            continue
        h, variance = own.whitened + 2 * i * size, plan.noise_scale[block] * noise[triangle(i) + i]
        if variance and not unknowns_of(plan, estimate, block)[0]:
            observe(factor, h, variance, gain, size)
        else:
            observe_any(plan, estimate, block, h, variance, own.rare_gain)
            copy(gain, own.rare_gain, size)
        gather_gain(gains, h, gain, news, size)


@kernel
def _inherit_unknowns(
    own: Floats, inherited: Floats, gains: Floats, size: int, work: Floats
) -> None:
    diffuse.move(inherited, gains, size, work, False)
    count = min(int(inherited[0]), size - int(own[0]))
    copy(own + (1 + int(own[0]) * size), inherited + 1, count * size)
    own[0] += count


@inline
def take_filtered(own: SmootherPlan, filtered: Floats) -> bool:
    """Put the earlier state in `own.state`, and prepare the motion. False if the track ends."""
    plan = own.filter
    if not own.choose(filtered, own.carried, own.state):
        copy(own.state, filtered, plan.track_width)
    if own.carried[SPAN] == AFRESH:
        return False
    own.reframe(own.carried, own.state)
    plan.use_learned_noise(own.state)
    plan.fill_held(own.state)
    plan.prepare_motion(own.carried[SPAN])
    return True


@inline
def is_jump(own: SmootherPlan, block: int) -> bool:
    """What follows a jump tells nothing of what came before it."""
    return own.jumped_at != 0 and own.carried[own.jumped_at + block] != 0.0


@inline
def is_skipped(own: SmootherPlan, block: int, i: int) -> bool:
    """Whether a jump has broken this state, in a block that goes on."""
    return is_jump(own, block) and own.may_jump[block * own.filter.size + i] != 0.0


@functools.cache
def smoother(unrolled: int) -> Callable[[SmootherPlan, Floats], int]:
    """A step back for blocks of one size, or of any size if that is 0."""
    scratch, square, pair = transform_scratch(unrolled), unrolled**2, 2 * unrolled

    def smooth_back(own: SmootherPlan, filtered: Floats) -> int:
        plan = own.filter
        size, estimate, later = unrolled or plan.size, own.state + ESTIMATE, own.carried + ESTIMATE
        if take_filtered(own, filtered):
            gains, miss = (stack(square), stack(unrolled)) if unrolled else (own.gains, own.miss)
            vectors = stack(pair) if unrolled else own.vectors
            work = stack(scratch) if unrolled else plan.work
            for block in range(plan.blocks):
                if is_jump(own, block) and not own.spares_parts:
                    continue
                first = MEAN + block * size
                move_mean(plan, estimate, block, size, miss)
                add_scaled(miss, -1.0, later + first, size)
                _condition_on_next(own, estimate, block, size, gains, vectors)
                for i in range(size):
                    estimate[first + i] -= dot(gains + i * size, miss, size)
                factor, smoothed = factor_of(plan, estimate, block), factor_of(plan, later, block)
                transform(smoothed, gains, factor, 1.0, size, work)
                copy(factor, smoothed, triangle(size))
                inherited = unknowns_of(plan, later, block)
                if inherited[0]:
                    copy(own.gains, gains, size * size)
                    unknowns = unknowns_of(plan, estimate, block)
                    _inherit_unknowns(unknowns, inherited, own.gains, size, plan.work)
            plan.recentre(own.state)
        copy(own.carried, own.state, plan.track_width)
        return 0

    return smooth_back
