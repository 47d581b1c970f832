"""What a nonlinear model adds to the least-squares plan and state."""

from streamest.kernels.least_squares.plan import FitPlan
from streamest.kernels.runtime.compiler import inline
from streamest.kernels.runtime.memory import Floats, Routine
from streamest.kernels.runtime.simd import copy

# The single values at `schedule_at` in a state.
(
    DISCOUNT,  # the logarithm of all decays so far, multiplied together
    NEXT_REVIEW,  # as a count of rows
    NEXT_SEARCH,
    USUAL_MISFIT,  # the mean squared residual of late
    SCHEDULE,
) = range(5)

# What `weigh` reports on a row.
WEIGHING = ("weight", "discount", "count")


class CurvePlan(FitPlan):
    """The design row holds the formula's slopes and its residual, and the offset its value.

    The block at `estimate_at` has three points: the parameters, the origin from which the factor
    measures them, and an anchor that lags them. A state also keeps a sample of `buffer` rows. The
    block at `sample_at` has the registers and the DISCOUNT of each, and the window's block has the
    design row that it was learned by.
    """

    parameters: Floats  # their registers
    start: Floats
    lower: Floats
    upper: Floats
    frozen: bool  # keeps the parameters at `start`

    schedule_at: int
    sample_at: int
    buffer: int
    registers: int  # how many hold a row, with its time and weight

    # Routines. `search` is not set unless a parameter has two finite bounds.
    review: Routine[Floats]
    linearise: Routine[Floats]
    descend: Routine[Floats, int]  # (state, the most steps)
    search: Routine[Floats]

    least: float  # the misfit of `best`

    # Scratch: a row, three factors, and then `size` values each.
    saved: Floats
    accepted: Floats
    attempted: Floats
    pinned: Floats
    scales: Floats
    proposal: Floats
    candidate: Floats
    heat_winner: Floats
    best: Floats
    unit_row: Floats
    slopes: Floats  # the design row as it was first linearised
    travelled: Floats  # from the origin to the parameters
    gradient: Floats  # of the misfit that stale linearisations cause


@inline
def settle(plan: CurvePlan, state: Floats, point: Floats) -> None:
    """Put the parameters, their origin and their anchor at one point."""
    for part in range(3):
        copy(state + (plan.estimate_at + part * plan.terms), point, plan.terms)


@inline
def kept_row(plan: CurvePlan, state: Floats, slot: int) -> Floats:
    return state + (plan.sample_at + slot * (plan.registers + 1))
