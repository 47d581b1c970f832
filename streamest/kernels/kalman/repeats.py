"""Allows for a tracker that repeats its last fix.

A log that is faster than its receiver repeats each fix a few times, and such a copy is left out.
A longer run says that the vehicle stands. That is applied, but it averages no noise away.
Neither that nor a speed held at zero shows the noise, so the likelihood passes over such rows.
"""

import numpy as np

from streamest.kernels.kalman.covariance import add_variance, state_variance
from streamest.kernels.kalman.plan import DEVIANCE, ESTIMATE, PRODUCT, KalmanPlan, counted
from streamest.kernels.rows import COLUMNS, NO_INPUT, OK
from streamest.kernels.runtime.compiler import kernel
from streamest.kernels.runtime.memory import Floats, Ints, Routine
from streamest.kernels.runtime.plans import Plan
from streamest.kernels.runtime.simd import fill, finite

# Of a key: its last fix, for how long that has stood, and how often it and two before came again.
LAT, LON, AGE, RUN, LAST_RUN, EARLIER_RUN, REPEATS_WIDTH = range(7)

_SLOWEST_RECEIVER = 5.0  # seconds between fixes


class RepeatPlan(Plan):
    filter: KalmanPlan
    advance: Routine[Floats]
    fix: int  # the index of the latitude reading
    speeds: Ints  # a count, then the index of each
    noise: Floats  # R as it is given
    memory_at: int
    vector: Floats  # scratch


def add_repeats(plan: KalmanPlan, speeds: list[int], **fields: object) -> None:
    own = RepeatPlan(filter=plan, advance=plan.step, speeds=counted(speeds), **fields)
    own.scratch(vector=plan.states)
    plan.set(step=Routine(step, own))


@kernel
def _keep_noise(own: RepeatPlan, state: Floats) -> None:
    """Leave the position no surer than one fix."""
    plan = own.filter
    noise = own.noise[own.fix * (plan.readings + 1)]
    for k in range(plan.estimates):
        estimate = state + (ESTIMATE + k * plan.estimate_width)
        for i in range(2):
            lacking = noise - state_variance(plan, estimate, 0, i)
            if lacking > 0.0:
                fill(own.vector, 0.0, plan.states)
                own.vector[i] = 1.0
                add_variance(plan, estimate, 0, lacking, own.vector)


def step(own: RepeatPlan, state: Floats) -> int:
    plan, memory, estimate = own.filter, state + own.memory_at, state + ESTIMATE
    fix = plan.row + (COLUMNS + own.fix)
    lat, lon, age = fix[0], fix[1], memory[AGE] + (plan.span if finite(plan.span) else 0.0)
    repeated = lat == memory[LAT] and lon == memory[LON] and (lat != 0.0 or lon != 0.0)
    usual_run = min(memory[LAST_RUN], memory[EARLIER_RUN])
    is_copy = repeated and memory[RUN] < 1.5 * usual_run and age < _SLOWEST_RECEIVER
    stands = repeated and not is_copy
    clamped = stands
    for k in range(own.speeds[0]):
        clamped |= plan.row[COLUMNS + own.speeds[1 + k]] == 0.0
    deviance, product = estimate[DEVIANCE], estimate[PRODUCT]

    fix[0] = np.nan if is_copy else lat
    status = own.advance(state)
    fix[0] = lat
    if status >= NO_INPUT:
        return status
    if stands and status == OK:
        _keep_noise(own, state)
    if clamped:
        estimate[DEVIANCE], estimate[PRODUCT] = deviance, product or 1.0
    memory[AGE] = age
    if repeated:
        memory[RUN] += 1.0
    elif finite(lat + lon):
        memory[EARLIER_RUN], memory[LAST_RUN] = memory[LAST_RUN], memory[RUN]
        memory[LAT], memory[LON], memory[AGE], memory[RUN] = lat, lon, 0.0, 0.0
    return status
