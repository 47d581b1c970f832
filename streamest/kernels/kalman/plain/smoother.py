"""The smoother's step back for a plain estimate, in O(d³).

Given δ it is the usual step, on a factor of P. During the start, the next state then serves as
further readings of δ. Those determine δ well, however vague the readings so far have left it.
"""

import math

from streamest.kernels.kalman import factor as factors
from streamest.kernels.kalman.plain import conversion
from streamest.kernels.kalman.plain.augmented import EXACT, directions_of, rotate
from streamest.kernels.kalman.plain.storage import (
    RIGHT_SIDE,
    covariance_of,
    record_of,
    record_width,
    row_of,
    vector_of,
)
from streamest.kernels.kalman.plan import (
    ESTIMATE,
    MEAN,
    factor_of,
    packed_size,
    triangle,
    unknowns_of,
)
from streamest.kernels.kalman.recursion import move_mean
from streamest.kernels.kalman.smoother import (
    SmootherPlan,
    gather_gain,
    is_skipped,
    take_filtered,
    whiten_motion,
)
from streamest.kernels.runtime.compiler import inline, kernel
from streamest.kernels.runtime.memory import Floats
from streamest.kernels.runtime.plans import Plan
from streamest.kernels.runtime.simd import add_scaled, copy, dot, fill


class PlainSmootherPlan(Plan):
    smoother: SmootherPlan
    # Scratch.
    factor: Floats  # of the covariance given the next state
    later_factor: Floats
    square: Floats
    moved: Floats  # F A
    # Equations R δ = z + Z m, for the next state less its forecast, m. A row is R, Z and then z.
    equations: Floats
    equation: Floats

    def __init__(self, smoother: SmootherPlan) -> None:
        super().__init__(smoother=smoother)
        size = smoother.filter.size
        self.scratch(factor=packed_size(size), later_factor=packed_size(size), square=size**2)
        self.scratch(moved=size**2, equations=size * (2 * size + 1), equation=2 * size + 1)


@kernel
def _multiply_columns(out: Floats, matrix: Floats, columns: Floats, count: int, size: int) -> None:
    for j in range(count):
        for i in range(size):
            out[j * size + i] = dot(matrix + i * size, columns + j * size, size)


@kernel
def _begin_equations(own: PlainSmootherPlan, estimate: Floats, block: int) -> None:
    plan = own.smoother.filter
    size, (A, count) = plan.size, directions_of(plan, estimate, block)
    R, z = factor_of(plan, estimate, block), vector_of(plan, estimate, block, RIGHT_SIDE)
    width = count + size + 1
    _multiply_columns(own.moved, plan.F + block * size * size, A, count, size)
    fill(own.equations, 0.0, count * width)
    for j in range(count):
        copy(own.equations + (j * width + j), row_of(R, j, size) + j, count - j)
        own.equations[j * width + width - 1] = z[j]


@kernel
def _add_equation(own: PlainSmootherPlan, news: Floats, variance: float, count: int) -> None:
    """news·(m - F A δ) has this variance, and a mean of zero."""
    size, x = own.smoother.filter.size, own.equation
    width, weight = count + size + 1, 1.0 / math.sqrt(max(variance, EXACT))
    fill(x, 0.0, width)
    add_scaled(x + count, weight, news, size)
    for j in range(count):
        x[j] = dot(x + count, own.moved + j * size, size)
    for j in range(count):
        if x[j]:
            rotate(own.equations + (j * width + j), x + j, width - j)


@kernel
def _condition_on_next(own: PlainSmootherPlan, block: int, count: int) -> None:
    """Given δ: the covariance were the next state known, and the gain from that."""
    smoother, plan, size = own.smoother, own.smoother.filter, own.smoother.filter.size
    gain, news = smoother.vectors, smoother.vectors + size
    noise = plan.noise_factor + block * triangle(size)
    whiten_motion(smoother, block, size)
    fill(smoother.gains, 0.0, size * size)
    for i in range(size):
        if is_skipped(smoother, block, i):
            continue
        h, variance = (
            smoother.whitened + 2 * i * size,
            plan.noise_scale[block] * noise[triangle(i) + i],
        )
        if variance:
            variance = factors.observe(own.factor, h, variance, gain, size)
        else:
            variance = factors.observe_exactly(own.factor, h, gain, size)
        gather_gain(smoother.gains, h, gain, news, size)
        if count:
            _add_equation(own, news, variance, count)


@kernel
def _allow_for_start(own: PlainSmootherPlan, estimate: Floats, block: int) -> int:
    """Put the solution for δ into the mean, the gain and the factor.

    Returns how many directions are still unknown. They are left at the front of A.
    """
    plan, gains = own.smoother.filter, own.smoother.gains
    size, (A, count) = plan.size, directions_of(plan, estimate, block)
    width, unknown = count + size + 1, 0
    _multiply_columns(own.square, gains, own.moved, count, size)
    add_scaled(A, -1.0, own.square, count * size)
    for j in range(count):
        row, column = own.equations + j * width, A + j * size
        if not row[j]:
            copy(A + unknown * size, column, size)
            unknown += 1
            continue
        for i in range(size):
            column[i] /= row[j]
            add_scaled(gains + i * size, column[i], row + count, size)
        for k in range(j + 1, count):
            add_scaled(A + k * size, -row[k], column, size)
        add_scaled(estimate + (MEAN + block * size), row[width - 1], column, size)
        factors.add_outer(own.factor, 1.0, column, size)
    return unknown


@inline
def _inherit_start(own: PlainSmootherPlan, estimate: Floats, block: int, unknown: int) -> None:
    """What all the rows leave vague in the later state, they leave vague in this one."""
    plan, later = own.smoother.filter, own.smoother.carried + ESTIMATE
    size, A = plan.size, directions_of(plan, estimate, block)[0]
    inherited, count = directions_of(plan, later, block)
    unknown = min(unknown, size - count)
    copy(own.square, A, unknown * size)
    _multiply_columns(A, own.smoother.gains, inherited, count, size)
    copy(A + count * size, own.square, unknown * size)
    unknowns_of(plan, estimate, block)[0] = count + unknown
    copy(factor_of(plan, estimate, block), factor_of(plan, later, block), triangle(size))
    copy(record_of(plan, estimate, block), record_of(plan, later, block), record_width(size))


def smooth_back(own: PlainSmootherPlan, filtered: Floats) -> int:
    smoother, plan, size = own.smoother, own.smoother.filter, own.smoother.filter.size
    estimate, later, miss = smoother.state + ESTIMATE, smoother.carried + ESTIMATE, smoother.miss
    for block in range(plan.blocks if take_filtered(smoother, filtered) else 0):
        first, count = MEAN + block * size, directions_of(plan, estimate, block)[1]
        P = covariance_of(plan, estimate, block)
        move_mean(plan, estimate, block, size, miss)
        add_scaled(miss, -1.0, later + first, size)
        conversion.factorise(own.factor, P, size, own.square)
        _begin_equations(own, estimate, block)
        _condition_on_next(own, block, count)
        unknown = _allow_for_start(own, estimate, block)
        for i in range(size):
            estimate[first + i] -= dot(smoother.gains + i * size, miss, size)
        conversion.factorise(own.later_factor, covariance_of(plan, later, block), size, own.square)
        factors.transform(own.later_factor, smoother.gains, own.factor, 1.0, size, plan.work)
        _inherit_start(own, estimate, block, unknown)
        conversion.expand(P, own.later_factor, size, own.square)
    copy(smoother.carried, smoother.state, plan.track_width)
    return 0
