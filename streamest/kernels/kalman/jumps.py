"""Lets the state jump to a reading, by making it as uncertain as the surprise was large."""

from streamest.kernels.kalman.covariance import add_variance, state_variance
from streamest.kernels.kalman.plan import ESTIMATE, KalmanPlan
from streamest.kernels.runtime.compiler import kernel
from streamest.kernels.runtime.memory import Floats
from streamest.kernels.runtime.plans import Plan
from streamest.kernels.runtime.simd import copy, dot, fill, finite


class JumpPlan(Plan):
    filter: KalmanPlan
    may_jump: Floats  # for each state: 1 for a trend, and 0 for a season or a coefficient
    # Scratch.
    direction: Floats
    reach: Floats
    vector: Floats

    def __init__(self, filter: KalmanPlan, **fields: object) -> None:
        super().__init__(filter=filter, **fields)
        self.scratch(direction=filter.size, reach=filter.size, vector=filter.size)


@kernel
def _find_direction(own: JumpPlan, estimate: Floats, block: int, h: Floats) -> None:
    """The change of state that moves the reading by one, shared among the states that it reads."""
    size, direction, may_jump = (
        own.filter.size,
        own.direction,
        own.may_jump + block * own.filter.size,
    )
    for attempt in range(3):
        for j in range(size):
            weight = state_variance(own.filter, estimate, block, j) if attempt == 0 else 1.0
            direction[j] = h[j] * weight * (may_jump[j] if attempt < 2 else 1.0)
        seen = dot(direction, h, size)
        if seen > 0.0:
            for j in range(size):
                direction[j] /= seen
            return


@kernel
def allow_jump(own: JumpPlan, state: Floats, reading: int, leap: float, push: float) -> None:
    """Let a predicted state move the reading by about `leap`.

    The rates that drive it may change by what would move it `push` in one step. They become
    uncertain, but learn nothing from this reading, so that no slope is taken from a step.
    """
    plan, size, reach = own.filter, own.filter.size, own.reach
    block = plan.block_of_reading[reading]
    F = plan.F + block * size * size
    _find_direction(own, state + ESTIMATE, block, plan.H + reading * size)
    for k in range(size):
        reach[k] = abs(push * own.direction[k])
        if not reach[k] and own.may_jump[block * size + k]:
            for j in range(k):
                if reach[j] and F[j * size + k] and not reach[k]:
                    reach[k] = reach[j] / abs(F[j * size + k])
    for number in range(plan.estimates):
        estimate = state + (ESTIMATE + number * plan.estimate_width)
        copy(own.vector, own.direction, size)
        add_variance(plan, estimate, block, leap * leap, own.vector)
        for k in range(size):
            if not own.direction[k] and finite(reach[k] * reach[k]):
                fill(own.vector, 0.0, size)
                own.vector[k] = 1.0
                add_variance(plan, estimate, block, reach[k] * reach[k], own.vector)
