"""The rows that a nonlinear fit keeps, so that it can linearise them again."""

import numpy as np

from streamest.kernels.least_squares.drift import window_row
from streamest.kernels.least_squares.nonlinear.plan import (
    DISCOUNT,
    CurvePlan,
    kept_row,
)
from streamest.kernels.least_squares.plan import COUNT, MASS
from streamest.kernels.least_squares.step import read_row
from streamest.kernels.rows import OK
from streamest.kernels.runtime.compiler import inline, kernel
from streamest.kernels.runtime.memory import Floats
from streamest.kernels.runtime.simd import copy


@kernel
def uniform(seed: int) -> float:
    """A number in [0, 1) that looks random but follows from `seed`: SplitMix64."""
    bits = np.uint64(np.int64(seed)) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return float((bits ^ (bits >> np.uint64(31))) >> np.uint64(11)) * 2.0**-53


@inline
def sample_size(plan: CurvePlan, state: Floats) -> int:
    return min(int(state[COUNT]), plan.buffer)


@inline
def rows_in_fit(plan: CurvePlan, state: Floats) -> float:
    """How many rows the sample stands for."""
    return max(0.0 if plan.window else state[MASS], float(sample_size(plan, state)))


@inline
def is_young(plan: CurvePlan, state: Floats) -> bool:
    """Whether the sample is all the rows, and forgetting has taken little of them."""
    return state[COUNT] <= min(plan.buffer, 4.0 * state[MASS])


@inline
def keep(plan: CurvePlan, state: Floats, surely: bool) -> None:
    """Give the row just learned its chance of a place. All that count have an equal one."""
    count = int(state[COUNT])
    if count <= plan.buffer or plan.window:
        slot = (count - 1) % plan.buffer
    else:
        slot = int(uniform(count) * (plan.buffer if surely else rows_in_fit(plan, state)))
        if not 0 <= slot < plan.buffer:
            return
    row = kept_row(plan, state, slot)
    copy(row, plan.row, plan.registers)
    row[plan.registers] = state[plan.schedule_at + DISCOUNT]
    if not plan.window:  # which has stored it
        design = window_row(plan, state, slot)
        copy(design, plan.design, plan.size)
        design[plan.size] = plan.weight


@kernel
def recall(plan: CurvePlan, state: Floats, slot: int) -> float:
    """Linearise a kept row at the parameters in the registers.

    Returns what forgetting has left of its weight, or NaN if the formula is not finite there.
    """
    row = kept_row(plan, state, slot)
    copy(plan.row, row, plan.registers)
    if read_row(plan) != OK:
        return np.nan
    discount = state[plan.schedule_at + DISCOUNT] - row[plan.registers]
    return np.exp(max(discount, -100.0)) if discount else 1.0
