"""Turns readings with correlated noise into independent ones (Durbin and Koopman, 6.4.3)."""

from streamest.kernels.kalman.factor import factorise, whiten
from streamest.kernels.kalman.plan import KalmanPlan, packed_size, triangle
from streamest.kernels.runtime.compiler import kernel
from streamest.kernels.runtime.memory import Floats, Routine
from streamest.kernels.runtime.plans import Plan
from streamest.kernels.runtime.simd import copy


class CorrelationPlan(Plan):
    filter: KalmanPlan
    factor: Floats  # of R, for the readings that are present
    masked: Floats  # scratch

    def __init__(self, filter: KalmanPlan) -> None:
        super().__init__(filter=filter)
        self.scratch(factor=packed_size(filter.readings), masked=filter.readings**2)


def add_decorrelation(plan: KalmanPlan) -> None:
    plan.scratch(rows=plan.readings * plan.size, noise=plan.readings)
    plan.set(decorrelate=Routine(decorrelate, CorrelationPlan(plan)))


@kernel
def factorise_present(plan: CorrelationPlan, R: Floats, present: Floats) -> bool:
    """Factor the part of R for the readings whose entry in `present` is not NaN."""
    count = plan.filter.readings
    for i in range(count):
        for j in range(count):
            both = present[i] == present[i] and present[j] == present[j]
            plan.masked[i * count + j] = R[i * count + j] if both else 0.0
    return factorise(plan.factor, plan.masked, count)


def decorrelate(own: CorrelationPlan, estimate: Floats) -> int:
    plan, count = own.filter, own.filter.readings
    if not plan.steady:
        factorise_present(own, plan.R, plan.residuals)
        copy(plan.rows, plan.H, count * plan.size)
        whiten(plan.rows, plan.size, own.factor, count)
        for i in range(count):
            plan.noise[i] = own.factor[triangle(i) + i]
    copy(plan.innovations, plan.residuals, count)
    whiten(plan.innovations, 1, own.factor, count)
    return 0
