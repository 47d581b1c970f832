"""Interacting multiple models (Blom and Bar-Shalom 1988): one filter for each mode of motion.

These routines take the place of predict and update. The estimate they are given is the blend
of the modes, whose own estimates follow it. Probabilities are held as logarithms, so that a mode
that has long been unlikely can come back.
"""

import math

import numpy as np

from streamest.kernels.kalman.factor import add_outer
from streamest.kernels.kalman.plan import (
    DEVIANCE,
    ESTIMATE,
    MEAN,
    PRODUCT,
    KalmanPlan,
    count_unknowns,
    factor_of,
    triangle,
)
from streamest.kernels.rows import OK
from streamest.kernels.runtime.compiler import inline, kernel
from streamest.kernels.runtime.memory import Floats, Many, Routine
from streamest.kernels.runtime.plans import Plan
from streamest.kernels.runtime.simd import add_scaled, copy, fill

_SWITCH_PER_ROW = 0.05  # without `dwell`


class ModesPlan(Plan):
    filter: KalmanPlan  # the blend's
    modes: Many[KalmanPlan]
    weights_at: int  # in the blend's estimate: each mode's log probability
    dwell: float
    dt: float
    judges_start: bool  # whether a mode's errors count against it while another has unknowns
    update_blend: Routine[Floats]
    # Scratch.
    sources: Floats
    arrivals: Floats
    mixed: Floats


def add_modes(
    plan: KalmanPlan, modes: list[KalmanPlan], weights_at: int, dwell: float
) -> ModesPlan:
    own = ModesPlan(filter=plan, modes=modes, weights_at=weights_at - ESTIMATE, dwell=dwell)
    own.set(update_blend=plan.update)
    own.scratch(sources=len(modes), arrivals=len(modes), mixed=len(modes) * plan.estimate_width)
    plan.set(prepare_motion=Routine(prepare_modes, own), predict=Routine(predict_modes, own))
    plan.set(update=Routine(update_modes, own))
    return own


@inline
def mode_of(plan: KalmanPlan, blend: Floats, k: int) -> Floats:
    return blend + (k + 1) * plan.estimate_width


@kernel
def normalise(logs: Floats, count: int) -> float:
    """Make log weights sum to one. Returns the log of what they summed to."""
    largest, total = -np.inf, 0.0
    for k in range(count):
        largest = max(largest, logs[k])
    if largest == -np.inf:  # a reading that is impossible under every mode favours none
        fill(logs, -math.log(count), count)
        return largest
    for k in range(count):
        total += math.exp(logs[k] - largest)
    for k in range(count):
        logs[k] = logs[k] - largest - math.log(total)
    return largest + math.log(total)


@kernel
def merge(plan: KalmanPlan, target: Floats, blend: Floats, logs: Floats) -> None:
    """Give `target` the mean and covariance of the modes under these log weights."""
    size, count, vector = plan.states, plan.estimates - 1, plan.work
    fill(target + MEAN, 0.0, plan.estimate_width - MEAN)
    for k in range(count):
        add_scaled(target + MEAN, math.exp(logs[k]), mode_of(plan, blend, k) + MEAN, size)
    for k in range(count):
        mode, weight = mode_of(plan, blend, k), math.exp(logs[k])
        for j in range(size):
            column = factor_of(plan, mode, 0) + triangle(j)
            copy(vector, column, j)
            vector[j] = 1.0
            add_outer(factor_of(plan, target, 0), weight * column[j], vector, j + 1)
        for i in range(size):
            vector[i] = mode[MEAN + i] - target[MEAN + i]
        add_outer(factor_of(plan, target, 0), weight, vector, size)


@kernel
def least_known(plan: KalmanPlan, blend: Floats) -> int:
    """The mode with the most unknowns, or -1 once none has any."""
    found, most = -1, 0.0
    for k in range(plan.estimates - 1):
        if count_unknowns(plan, mode_of(plan, blend, k)) > most:
            found, most = k, count_unknowns(plan, mode_of(plan, blend, k))
    return found


@kernel
def blend_modes(own: ModesPlan, blend: Floats) -> None:
    plan = own.filter
    k = least_known(plan, blend)
    if k < 0:
        merge(plan, blend, blend, blend + own.weights_at)
    else:
        copy(blend + MEAN, mode_of(plan, blend, k) + MEAN, plan.estimate_width - MEAN)


def prepare_modes(own: ModesPlan, dt: float) -> int:
    own.dt = dt
    for k in range(own.filter.estimates - 1):
        status = own.modes[k].prepare_motion(dt)
        if status != OK:
            return status
    return OK


@inline
def chance_of_switch(own: ModesPlan) -> float:
    """The chance of being in one given other mode after dt, for a Markov chain."""
    count = own.filter.estimates - 1
    if not own.dwell:
        return _SWITCH_PER_ROW / (count - 1)
    return -math.expm1(-own.dt / own.dwell * count / (count - 1)) / count


def predict_modes(own: ModesPlan, blend: Floats) -> int:
    plan, logs = own.filter, blend + own.weights_at
    count, width = plan.estimates - 1, plan.estimate_width
    normalise(logs, count)
    switch = chance_of_switch(own)
    if switch and least_known(plan, blend) < 0:
        stay, leave = math.log1p(-switch * (count - 1)), math.log(switch)
        for k in range(count):
            for j in range(count):
                own.sources[j] = logs[j] + (stay if j == k else leave)
            own.arrivals[k] = normalise(own.sources, count)
            merge(plan, own.mixed + k * width, blend, own.sources)
        copy(logs, own.arrivals, count)
        copy(mode_of(plan, blend, 0), own.mixed, count * width)
    for k in range(count):
        own.modes[k].predict(mode_of(plan, blend, k))
    blend_modes(own, blend)
    return 0


def update_modes(own: ModesPlan, blend: Floats) -> int:
    plan, logs = own.filter, blend + own.weights_at
    count, comparable, least = plan.estimates - 1, least_known(plan, blend) < 0, np.inf
    for k in range(count):
        mode, estimate = own.modes[k], mode_of(plan, blend, k)
        estimate[DEVIANCE], estimate[PRODUCT] = 0.0, 1.0
        mode.update(estimate)
        least = min(least, mode.nis if mode.dof else 0.0)
        if comparable:
            logs[k] -= 0.5 * (estimate[DEVIANCE] + math.log(estimate[PRODUCT]))
        elif own.judges_start and mode.dof:
            logs[k] -= 0.5 * max(mode.nis - mode.dof, 0.0)
    # Updating the blended forecast serves only to report its innovation and NIS.
    deviance = blend[DEVIANCE]
    own.update_blend(blend)
    blend[DEVIANCE], blend[PRODUCT] = deviance - 2.0 * normalise(logs, count), 1.0
    plan.gated_nis = least  # the start of a manoeuvre is no outlier if any mode expects it
    blend_modes(own, blend)
    return 0


def write_probabilities(own: ModesPlan, state: Floats, out: Floats) -> int:
    for k in range(own.filter.estimates - 1):
        out[k] = math.exp(state[ESTIMATE + own.weights_at + k])
    return own.filter.estimates - 1
