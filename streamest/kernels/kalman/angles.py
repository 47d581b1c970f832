"""Brings the residual of an angle within half a turn."""

import numpy as np

from streamest.kernels.kalman.diffuse import is_never_read
from streamest.kernels.kalman.factor import variance_along
from streamest.kernels.kalman.plan import KalmanPlan, factor_of, unknowns_of
from streamest.kernels.runtime.compiler import inline
from streamest.kernels.runtime.memory import Floats


@inline
def wrap(angle: float, period: float) -> float:
    return angle - period * float(np.rint(angle / period))


def wrap_residuals(plan: KalmanPlan, estimate: Floats) -> int:
    size, residuals = plan.size, plan.residuals
    for i in range(plan.readings):
        if not plan.periods[i] or residuals[i] != residuals[i]:
            continue
        h, block, twin = plan.H + i * size, plan.homes[i], plan.twins[i]
        while plan.twins[twin] != plan.twins[i] or residuals[twin] != residuals[twin]:
            twin += 1
        if twin < i:
            # The short way is from where the row's first reading of this angle will move it.
            centre = residuals[twin]
            if plan.expected[i] == plan.expected[i]:
                variance = variance_along(factor_of(plan, estimate, block), h, size)
                centre *= variance and variance / (variance + plan.R[twin * (plan.readings + 1)])
            residuals[i] = centre + wrap(residuals[i] - centre, plan.periods[i])
        # A first reading is taken as it is written, such as 350 and not -10.
        elif not is_never_read(unknowns_of(plan, estimate, block), h, size):
            residuals[i] = wrap(residuals[i], plan.periods[i])
    return 0
