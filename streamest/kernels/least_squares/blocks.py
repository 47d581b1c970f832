"""Steps for a block of rows whose noise has a full covariance, which the caller whitens."""

from streamest.kernels.least_squares.factor import rotate
from streamest.kernels.least_squares.plan import UNIT_NOISE, FitPlan
from streamest.kernels.least_squares.step import absorb, add_to_sums, pass_time, read_row
from streamest.kernels.rows import OK
from streamest.kernels.runtime.memory import Floats
from streamest.kernels.runtime.plans import Plan
from streamest.kernels.runtime.simd import copy


class BlockPlan(Plan):
    fit: FitPlan
    designs: Floats  # [rows, size]
    noise_rows: Floats  # the same: LᵀX for the covariance C = LLᵀ, unless the designs are white
    middle: Floats  # a design row near which the origins must be
    done: int  # rows


def read_design(fit: FitPlan, state: Floats) -> int:
    """A step that stops at the design row."""
    return read_row(fit)


def report_design(fit: FitPlan, state: Floats) -> int:
    """Report the design row about the state's origins."""
    fit.centre(state)
    copy(fit.out, fit.design, fit.size)
    return 0


def move_origins(plan: BlockPlan, state: Floats) -> int:
    copy(plan.fit.design, plan.middle, plan.fit.size)
    return plan.fit.follow(state)


def learn_design(plan: BlockPlan, state: Floats) -> int:
    """A step that learns the next design row in place of the row in the registers."""
    fit, place = plan.fit, plan.done * plan.fit.size
    pass_time(fit, state)
    add_to_sums(fit, state)
    copy(fit.design, plan.designs + place, fit.size)
    fit.weight = fit.variance = state[UNIT_NOISE] = 1.0
    absorb(fit, state, False)
    if not fit.whiten:
        rotate(fit, state + fit.second_at, plan.noise_rows + place, 1.0)
    plan.done += 1
    return OK
