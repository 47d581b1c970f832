"""Brings the residual of an angle within half a turn."""

import numpy as np

from streamest.kernels.kalman.diffuse import is_never_read
from streamest.kernels.kalman.factor import variance_along
from streamest.kernels.kalman.plan import KalmanPlan, factor_of, is_used, noise_of, unknowns_of
from streamest.kernels.runtime.compiler import inline
from streamest.kernels.runtime.memory import Floats, Ints
from streamest.kernels.runtime.plans import Plan


class AnglePlan(Plan):
    filter: KalmanPlan
    periods: Floats  # a full turn for a reading that is an angle, and else 0
    same_quantity_as: Ints  # for each reading, the first that measures the same thing


@inline
def wrap(angle: float, period: float) -> float:
    return angle - period * float(np.rint(angle / period))


def wrap_residuals(own: AnglePlan, estimate: Floats) -> int:
    plan, quantity = own.filter, own.same_quantity_as
    size, residuals = plan.size, plan.residuals
    for i in range(plan.readings):
        if not own.periods[i] or not is_used(plan, i):
            continue
        h, block, first = plan.H + i * size, plan.block_of_reading[i], quantity[i]
        while quantity[first] != quantity[i] or not is_used(plan, first):
            first += 1
        if first < i:
            # The short way is from where the row's first reading of this angle will move it.
            centre = residuals[first]
            if plan.expected[i] == plan.expected[i]:
                variance = variance_along(factor_of(plan, estimate, block), h, size)
                centre *= variance / (variance + noise_of(plan, first)) if variance else 0.0
            residuals[i] = centre + wrap(residuals[i] - centre, own.periods[i])
        # A first reading is taken as it is written, such as 350 and not -10.
        elif not is_never_read(unknowns_of(plan, estimate, block), h, size):
            residuals[i] = wrap(residuals[i], own.periods[i])
    return 0
