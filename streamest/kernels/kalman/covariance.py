"""What features may ask of a block's covariance, without knowing how it is held."""

import math

import numpy as np

from streamest.kernels.kalman.diffuse import most_seen
from streamest.kernels.kalman.factor import add_outer, variance_of
from streamest.kernels.kalman.plan import MEAN, KalmanPlan, factor_of, triangle, unknowns_of
from streamest.kernels.runtime.compiler import inline, kernel
from streamest.kernels.runtime.memory import Floats
from streamest.kernels.runtime.simd import add_scaled, dot, fill


@kernel
def state_variance(plan: KalmanPlan, estimate: Floats, block: int, i: int) -> float:
    return variance_of(factor_of(plan, estimate, block), i, plan.size)


@kernel
def project(plan: KalmanPlan, estimate: Floats, block: int, h: Floats, root: Floats) -> float:
    """The mean of h·x, or NaN if that is unknown. Dot products of `root`s are covariances."""
    factor, size = factor_of(plan, estimate, block), plan.size
    for j in range(size):
        column = factor + triangle(j)
        root[j] = math.sqrt(column[j]) * (h[j] + dot(column, h, j))
    if most_seen(unknowns_of(plan, estimate, block), h, size) >= 0:
        return np.nan
    return dot(h, estimate + (MEAN + block * size), size)


@kernel
def covariance_with(
    plan: KalmanPlan, estimate: Floats, block: int, h: Floats, out: Floats
) -> float:
    """Fill `out` with P hᵀ, and return h P hᵀ. Unknowns count for nothing."""
    factor, size = factor_of(plan, estimate, block), plan.size
    fill(out, 0.0, size)
    for j in range(size):
        column = factor + triangle(j)
        out[j] = column[j] * (h[j] + dot(column, h, j))
        add_scaled(out, out[j], column, j)
    return dot(h, out, size)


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
