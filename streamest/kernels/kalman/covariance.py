"""What features may ask of a block's covariance, without knowing how it is held."""

import math

import numpy as np

from streamest.kernels.kalman.diffuse import most_seen
from streamest.kernels.kalman.factor import add_outer, padded, variance_along, variance_of
from streamest.kernels.kalman.plain import banded
from streamest.kernels.kalman.plain.storage import (
    REACH,
    RIGHT_SIDE,
    covariance_of,
    row_of,
    vector_of,
)
from streamest.kernels.kalman.plan import MEAN, KalmanPlan, factor_of, triangle, unknowns_of
from streamest.kernels.runtime.compiler import inline, kernel
from streamest.kernels.runtime.memory import Floats
from streamest.kernels.runtime.simd import add_scaled, dot, fill, stack


@inline
def holds_mean(plan: KalmanPlan, estimate: Floats, block: int) -> bool:
    """Whether the mean's place holds the mean. During a plain start, it holds only a part of it."""
    R, partial = factor_of(plan, estimate, block), False
    for j in range(int(unknowns_of(plan, estimate, block)[0]) if plan.plain else 0):
        partial |= row_of(R, j, plan.size)[j] != 0.0
    return not partial


@kernel
def state_variance(plan: KalmanPlan, estimate: Floats, block: int, i: int) -> float:
    """Unknowns count for nothing."""
    if plan.plain:
        return max(covariance_of(plan, estimate, block)[i * padded(plan.size) + i], 0.0)
    return variance_of(factor_of(plan, estimate, block), i, plan.size)


@inline
def variance_of_sum(plan: KalmanPlan, estimate: Floats, block: int, h: Floats) -> float:
    """Of h·x, if that is determined."""
    if plan.plain:
        moments = stack(2)
        plan.project_plain(estimate, block, h, moments)
        return moments[0]
    return variance_along(factor_of(plan, estimate, block), h, plan.size)


@kernel
def project(plan: KalmanPlan, estimate: Floats, block: int, h: Floats, root: Floats) -> float:
    """The mean of h·x, or NaN if that is unknown. Its variance is root·root.

    Unless the covariance is plain, the dot product of two `root`s is their sums' covariance.
    """
    factor, size = factor_of(plan, estimate, block), plan.size
    if plan.plain:
        plan.project_plain(estimate, block, h, root)
        mean, root[0] = root[1], math.sqrt(root[0])
        fill(root + 1, 0.0, size - 1)
        return mean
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
        if plan.plain:
            add_scaled(out, h[j], covariance_of(plan, estimate, block) + j * padded(size), size)
        else:
            column = factor + triangle(j)
            out[j] = column[j] * (h[j] + dot(column, h, j))
            add_scaled(out, out[j], column, j)
    return dot(h, out, size)


@kernel
def add_variance(
    plan: KalmanPlan, estimate: Floats, block: int, weight: float, vector: Floats
) -> None:
    """P += weight · vector vectorᵀ. Spoils `vector`."""
    if plan.plain:
        banded.add_outer(covariance_of(plan, estimate, block), weight, vector, plan.size)
    else:
        add_outer(factor_of(plan, estimate, block), weight, vector, plan.size)


@kernel
def _rescale_plain(plan: KalmanPlan, estimate: Floats, block: int, scale: float) -> None:
    P, size = covariance_of(plan, estimate, block), plan.size
    for i in range(size * padded(size)):
        P[i] *= scale
    if unknowns_of(plan, estimate, block)[0]:
        R, inverse = factor_of(plan, estimate, block), 1.0 / math.sqrt(scale)
        for i in range(triangle(size)):
            R[i] *= inverse
        for i in range(size):
            vector_of(plan, estimate, block, RIGHT_SIDE)[i] *= inverse
            vector_of(plan, estimate, block, REACH)[i] *= inverse


@inline
def rescale(plan: KalmanPlan, estimate: Floats, block: int, scale: float) -> None:
    if plan.plain:
        _rescale_plain(plan, estimate, block, scale)
        return
    factor = factor_of(plan, estimate, block)
    for j in range(plan.size):
        factor[triangle(j) + j] *= scale
