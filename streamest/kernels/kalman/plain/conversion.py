"""Turns a plain covariance into a factor and back. A track begins as factors, like any other."""

import math

from streamest.kernels.kalman import factor as factors
from streamest.kernels.kalman.plain import augmented
from streamest.kernels.kalman.plain.storage import (
    HAS_PRIOR,
    covariance_of,
    record_of,
    record_width,
    row_of,
)
from streamest.kernels.kalman.plan import KalmanPlan, factor_of, triangle, unknowns_of
from streamest.kernels.runtime.compiler import kernel
from streamest.kernels.runtime.memory import Floats, Routine
from streamest.kernels.runtime.plans import Plan
from streamest.kernels.runtime.simd import copy, fill


class ConversionPlan(Plan):
    filter: KalmanPlan
    start_stationary: Routine[Floats, int]  # these two work on factors
    keep_coefficients: Routine[Floats]
    # Scratch.
    columns: Floats
    square: Floats

    def __init__(self, filter: KalmanPlan) -> None:
        super().__init__(filter=filter)
        self.scratch(columns=filter.size**2, square=filter.size**2)


@kernel
def factorise(factor: Floats, P: Floats, size: int, square: Floats) -> None:
    for j in range(size):
        copy(square + j * size, P + j * factors.padded(size), j + 1)
    factors.factorise(factor, square, size)


@kernel
def expand(P: Floats, factor: Floats, size: int, packed: Floats) -> None:
    height = factors.padded(size)
    factors.expand(packed, factor, size)
    for j in range(size):
        for i in range(j + 1):
            P[j * height + i] = P[i * height + j] = packed[triangle(j) + i]


def begin_block(own: ConversionPlan, estimate: Floats, block: int) -> int:
    """Take over a block whose states have just been made unknown, or all but some."""
    plan, factor = own.filter, factor_of(own.filter, estimate, block)
    fill(record_of(plan, estimate, block), 0.0, record_width(plan.size))
    own.start_stationary(estimate, block)
    expand(covariance_of(plan, estimate, block), factor, plan.size, own.square)
    fill(factor, 0.0, triangle(plan.size))
    return 0


def adopt_prior(own: ConversionPlan, estimate: Floats, block: int) -> int:
    """Take over a block that has just been given a factor, with A = U √D and R = I.

    A vague prior then costs no digits, as it would in P.
    """
    plan, size = own.filter, own.filter.size
    record, unknowns = record_of(plan, estimate, block), unknowns_of(plan, estimate, block)
    factor = factor_of(plan, estimate, block)
    fill(record, 0.0, record_width(size))
    fill(unknowns, 0.0, 1 + size * size)
    for j in range(size):
        column, direction = factor + triangle(j), unknowns + (1 + j * size)
        direction[j] = math.sqrt(column[j])
        for i in range(j):
            direction[i] = direction[j] * column[i]
    fill(factor, 0.0, triangle(size))
    for j in range(size):
        row_of(factor, j, size)[j] = 1.0
    record[HAS_PRIOR], unknowns[0] = 1.0, size
    return 0


def keep_coefficients(own: ConversionPlan, estimate: Floats) -> int:
    plan, size = own.filter, own.filter.size
    for block in range(plan.blocks):
        factor = factor_of(plan, estimate, block)
        augmented.separate(plan, estimate, block, own.columns)
        taken = augmented.take_pivots(plan, estimate, block, own.columns)
        factorise(factor, covariance_of(plan, estimate, block), size, own.square)
        for j in range(taken):
            factors.add_outer(factor, 1.0, own.columns + j * size, size)
    return own.keep_coefficients(estimate)
