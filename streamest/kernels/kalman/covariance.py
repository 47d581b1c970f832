"""What features may ask of a block's covariance, without knowing how it is held."""

from streamest.kernels.kalman.factor import add_outer, variance_of
from streamest.kernels.kalman.plan import KalmanPlan, factor_of, triangle
from streamest.kernels.runtime.compiler import inline, kernel
from streamest.kernels.runtime.memory import Floats


@kernel
def state_variance(plan: KalmanPlan, estimate: Floats, block: int, i: int) -> float:
    return variance_of(factor_of(plan, estimate, block), i, plan.size)


@kernel
def add_variance(
    plan: KalmanPlan, estimate: Floats, block: int, weight: float, vector: Floats
) -> None:
    """P += weight · vector vectorᵀ. Spoils `vector`."""
    add_outer(factor_of(plan, estimate, block), weight, vector, plan.size)


@inline
def rescale(plan: KalmanPlan, estimate: Floats, block: int, scale: float) -> None:
    factor = factor_of(plan, estimate, block)
    for j in range(plan.size):
        factor[triangle(j) + j] *= scale
