"""The spread of each reading's forecast, from before the row was seen."""

import math

import numpy as np

from streamest.kernels.calibration import REPEATS, VALUE_MEMORY, learn_widening
from streamest.kernels.kalman.covariance import variance_of_sum
from streamest.kernels.kalman.plan import KalmanPlan, is_used, noise_of
from streamest.kernels.rows import LATE
from streamest.kernels.runtime.compiler import inline
from streamest.kernels.runtime.memory import Floats, Ints, Routine
from streamest.kernels.runtime.plans import Plan

_LONGEST_HOLD = 10.0  # repeats of a value, after which it is no test of an interval


class IntervalPlan(Plan):
    filter: KalmanPlan
    coverage: float
    quantile: float  # the Gaussian interval's half width, in standard deviations
    is_alone: Ints  # for each reading, whether no other shares its block
    widening_at: int  # with `calibrate`, for each reading
    values_at: int
    fixes_in_degrees: Routine[Floats]
    # For each reading. The ends are measured from `centres`.
    foreseen: Floats
    centres: Floats
    variances: Floats
    lows: Floats
    highs: Floats
    errors: Floats

    def __init__(self, filter: KalmanPlan, **fields: object) -> None:
        super().__init__(filter=filter, **fields)
        names = ("foreseen", "centres", "variances", "lows", "highs", "errors")
        self.scratch(**dict.fromkeys(names, filter.readings))


@inline
def _update_gives_it(own: IntervalPlan, i: int) -> bool:
    return own.is_alone[i] != 0 and is_used(own.filter, i)


def foresee(own: IntervalPlan, estimate: Floats) -> int:
    plan = own.filter
    for i in range(plan.readings):
        if not _update_gives_it(own, i):
            variance = variance_of_sum(
                plan, estimate, plan.block_of_reading[i], plan.H + i * plan.size
            )
            own.foreseen[i] = variance + noise_of(plan, i)
    return 0


def note_forecast(own: IntervalPlan, state: Floats, chance: float) -> int:
    """Take the interval from the update just made. A `chance` below 1 adds a rival's to it."""
    plan = own.filter
    for i in range(plan.readings):
        variance = plan.variances[i] if _update_gives_it(own, i) else own.foreseen[i]
        reach = own.quantile * math.sqrt(variance)
        if own.widening_at:
            reach *= 1.0 + state[own.widening_at + i]
        if chance == 1.0:
            own.centres[i], own.variances[i] = plan.expected[i], variance + 0.0 * plan.expected[i]
            own.lows[i], own.highs[i], own.errors[i] = -reach, reach, plan.residuals[i]
        elif plan.expected[i] == plan.expected[i]:
            apart = plan.expected[i] - own.centres[i]
            own.variances[i] += chance * (variance + apart * apart - own.variances[i])
            if 2.0 * chance > 1.0 - own.coverage:
                own.lows[i] = min(own.lows[i], apart - reach * min(1.0, 4.0 * chance))
                own.highs[i] = max(own.highs[i], apart + reach * min(1.0, 4.0 * chance))
    return 0


def learn_coverage(own: IntervalPlan, state: Floats) -> int:
    for i in range(own.filter.readings):
        error, repeats = own.errors[i], state[own.values_at + i * VALUE_MEMORY + REPEATS]
        if error == error and own.variances[i] > 0.0 and repeats < _LONGEST_HOLD:
            missed, widening = not own.lows[i] <= error <= own.highs[i], state + own.widening_at
            widening[i] = learn_widening(widening[i], missed, own.coverage)
    return 0


def write_intervals(own: IntervalPlan, out: Floats) -> int:
    count, shown = own.filter.readings, 1.0 if own.filter.status != LATE else np.nan
    for i in range(count):
        out[i] = shown * math.sqrt(own.variances[i])
        out[count + i] = shown * (own.centres[i] + own.lows[i])
        out[2 * count + i] = shown * (own.centres[i] + own.highs[i])
    own.fixes_in_degrees(out + count)
    own.fixes_in_degrees(out + 2 * count)
    return 3 * count
