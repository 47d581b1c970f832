"""Smooths a filter that has modes, by expectation correction (Barber 2006).

Each mode of the later row is smoothed back to each mode of this one. A pair is weighted by the
filter's chance of it, and by how well it would have forecast the later smoothed mean.
"""

import math

import numpy as np

from streamest.kernels.kalman.factor import whiten
from streamest.kernels.kalman.imm import (
    ModesPlan,
    blend_modes,
    chance_of_switch,
    least_known,
    merge,
    mode_of,
    normalise,
)
from streamest.kernels.kalman.plan import (
    ESTIMATE,
    MEAN,
    SPAN,
    count_unknowns,
    factor_of,
    triangle,
)
from streamest.kernels.kalman.smoother import SmootherPlan, is_jump, take_filtered
from streamest.kernels.runtime.compiler import kernel
from streamest.kernels.runtime.memory import Floats, Many
from streamest.kernels.runtime.plans import Plan
from streamest.kernels.runtime.simd import add_scaled, copy

_NEGLIGIBLE = -14.0  # the log weight of a pair that is not worth smoothing


class ModeSmootherPlan(Plan):
    smoother: SmootherPlan  # the blend's
    modes: ModesPlan
    each: Many[SmootherPlan]
    # Scratch.
    pair_weights: Floats  # [this mode, later mode]
    sources: Floats
    track: Floats
    results: Floats  # laid out as a blend and its modes

    def __init__(self, smoother: SmootherPlan, modes: ModesPlan, each: list[SmootherPlan]) -> None:
        super().__init__(smoother=smoother, modes=modes, each=each)
        width = smoother.filter.track_width
        self.scratch(pair_weights=len(each) ** 2, sources=len(each), track=width, results=width)


@kernel
def _log_density(own: ModeSmootherPlan, now: Floats, j: int, later: Floats) -> float:
    """Of the later mean, if mode j moves this estimate. What the mode fixes counts for nothing."""
    plan, forecast, total = own.smoother.filter, own.track + ESTIMATE, 0.0
    copy(forecast, now, plan.estimate_width)
    own.modes.modes[j].predict(forecast)
    miss, factor = forecast + MEAN, factor_of(plan, forecast, 0)
    add_scaled(miss, -1.0, later + MEAN, plan.states)
    whiten(miss, 1, factor, plan.states)
    for i in range(plan.states):
        variance = factor[triangle(i) + i]
        if variance > 0.0:
            total += math.log(variance) + miss[i] * miss[i] / variance
    return -0.5 * total


@kernel
def _weigh_pairs(own: ModeSmootherPlan, now: Floats, later: Floats) -> None:
    plan, weights_at = own.smoother.filter, own.modes.weights_at
    count, switch = plan.estimates - 1, chance_of_switch(own.modes)
    mixes = switch > 0.0 and least_known(plan, now) < 0  # as in the filter
    for j in range(count):
        for i in range(count):
            own.sources[i] = 0.0 if i == j else -np.inf
            if mixes:
                chance = 1.0 - switch * (count - 1) if i == j else switch
                density = _log_density(own, mode_of(plan, now, i), j, mode_of(plan, later, j))
                own.sources[i] = now[weights_at + i] + math.log(chance) + density
        normalise(own.sources, count)
        for i in range(count):
            own.pair_weights[i * count + j] = own.sources[i] + later[weights_at + j]


@kernel
def _smooth_mode(own: ModeSmootherPlan, estimate: Floats, weights: Floats, later: Floats) -> None:
    """Replace one mode's estimate by the blend of its pairs, whose log weights sum to one."""
    plan, results = own.smoother.filter, own.results
    count, width = plan.estimates - 1, plan.estimate_width
    copy(own.track + ESTIMATE, estimate, width)
    for j in range(count):
        one = own.each[j]
        copy(mode_of(plan, results, j), estimate, width)
        if weights[j] > _NEGLIGIBLE:
            one.carried[SPAN] = own.smoother.carried[SPAN]
            copy(one.carried + ESTIMATE, mode_of(plan, later, j), width)
            one.smooth_back(own.track)
            copy(mode_of(plan, results, j), one.carried + ESTIMATE, width)
            if count_unknowns(plan, one.carried + ESTIMATE):
                copy(estimate, one.carried + ESTIMATE, width)
                return
        else:
            weights[j] = -np.inf
    normalise(weights, count)
    merge(plan, estimate, results, weights)


def smooth_back(own: ModeSmootherPlan, filtered: Floats) -> int:
    smoother, plan = own.smoother, own.smoother.filter
    now, later, count = smoother.state + ESTIMATE, smoother.carried + ESTIMATE, plan.estimates - 1
    if take_filtered(smoother, filtered):
        if not is_jump(smoother, 0):
            _weigh_pairs(own, now, later)
            for i in range(count):
                weights = own.pair_weights + i * count
                now[own.modes.weights_at + i] = normalise(weights, count)
                _smooth_mode(own, mode_of(plan, now, i), weights, later)
            normalise(now + own.modes.weights_at, count)
            blend_modes(own.modes, now)
        plan.recentre(smoother.state)
    copy(smoother.carried, smoother.state, plan.track_width)
    return 0
