"""Interacting multiple models (Blom and Bar-Shalom): one filter for each mode of motion.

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
    kalman_plan_at,
    triangle,
)
from streamest.kernels.kalman.track import prepare
from streamest.kernels.rows import OK
from streamest.kernels.runtime.compiler import inline, kernel
from streamest.kernels.runtime.memory import Floats, call
from streamest.kernels.runtime.simd import add_scaled, copy, fill

_SWITCH_PER_ROW = 0.05  # without `dwell`


@inline
def _mode(plan: KalmanPlan, blend: Floats, k: int) -> Floats:
    return blend + (k + 1) * plan.estimate_width


@kernel
def _normalise(logs: Floats, count: int) -> float:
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
def _merge(plan: KalmanPlan, target: Floats, blend: Floats, logs: Floats) -> None:
    """Give `target` the mean and covariance of the modes under these log weights."""
    size, count, vector = plan.states, plan.estimates - 1, plan.work
    fill(target + MEAN, 0.0, plan.estimate_width - MEAN)
    for k in range(count):
        add_scaled(target + MEAN, math.exp(logs[k]), _mode(plan, blend, k) + MEAN, size)
    for k in range(count):
        mode, weight = _mode(plan, blend, k), math.exp(logs[k])
        for j in range(size):
            column = factor_of(plan, mode, 0) + triangle(j)
            copy(vector, column, j)
            vector[j] = 1.0
            add_outer(factor_of(plan, target, 0), weight * column[j], vector, j + 1)
        for i in range(size):
            vector[i] = mode[MEAN + i] - target[MEAN + i]
        add_outer(factor_of(plan, target, 0), weight, vector, size)


@kernel
def _least_known(plan: KalmanPlan, blend: Floats) -> int:
    """The mode with the most unknowns, or -1 once none has any."""
    found, most = -1, 0.0
    for k in range(plan.estimates - 1):
        if count_unknowns(plan, _mode(plan, blend, k)) > most:
            found, most = k, count_unknowns(plan, _mode(plan, blend, k))
    return found


@kernel
def _blend(plan: KalmanPlan, blend: Floats) -> None:
    k = _least_known(plan, blend)
    if k < 0:
        _merge(plan, blend, blend, blend + (plan.weights_at - ESTIMATE))
    else:
        copy(blend + MEAN, _mode(plan, blend, k) + MEAN, plan.estimate_width - MEAN)


def prepare_modes(plan: KalmanPlan, state: Floats) -> int:
    for k in range(plan.estimates - 1):
        status = prepare(kalman_plan_at(plan.modes[k]), state, plan.dt[0])
        if status != OK:
            return status
    return OK


def predict_modes(plan: KalmanPlan, blend: Floats) -> int:
    count, width = plan.estimates - 1, plan.estimate_width
    logs = blend + (plan.weights_at - ESTIMATE)
    _normalise(logs, count)
    switch = _SWITCH_PER_ROW / (count - 1)
    if plan.dwell:  # the chance of being in one given other mode after dt, for a Markov chain
        switch = -math.expm1(-plan.dt[0] / plan.dwell * count / (count - 1)) / count
    if switch and _least_known(plan, blend) < 0:
        sources, arrivals, mixed = plan.spare, plan.spare + count, plan.spare + 2 * count
        stay, leave = math.log1p(-switch * (count - 1)), math.log(switch)
        for k in range(count):
            for j in range(count):
                sources[j] = logs[j] + (stay if j == k else leave)
            arrivals[k] = _normalise(sources, count)
            _merge(plan, mixed + k * width, blend, sources)
        copy(logs, arrivals, count)
        copy(_mode(plan, blend, 0), mixed, count * width)
    for k in range(count):
        mode = kalman_plan_at(plan.modes[k])
        call(mode.predict, mode, _mode(plan, blend, k))
    _blend(plan, blend)
    return 0


def update_modes(plan: KalmanPlan, blend: Floats) -> int:
    count, logs = plan.estimates - 1, blend + (plan.weights_at - ESTIMATE)
    comparable, least = _least_known(plan, blend) < 0, np.inf
    for k in range(count):
        mode, estimate = kalman_plan_at(plan.modes[k]), _mode(plan, blend, k)
        estimate[DEVIANCE], estimate[PRODUCT] = 0.0, 1.0
        call(mode.update, mode, estimate)
        least = min(least, mode.nis if mode.freedom else 0.0)
        if comparable:
            logs[k] -= 0.5 * (estimate[DEVIANCE] + math.log(estimate[PRODUCT]))
    # Updating the blended forecast serves only to report its innovation and NIS.
    deviance = blend[DEVIANCE]
    call(mode.update, plan, blend)
    blend[DEVIANCE], blend[PRODUCT] = deviance - 2.0 * _normalise(logs, count), 1.0
    plan.gated = least  # the start of a manoeuvre is no outlier if any mode expects it
    _blend(plan, blend)
    return 0
