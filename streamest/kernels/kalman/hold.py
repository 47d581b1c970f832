"""Lets a row that lacks an input use its key's last value of it."""

from streamest.kernels.kalman.plan import KalmanPlan
from streamest.kernels.rows import NO_INPUT
from streamest.kernels.runtime.compiler import inline
from streamest.kernels.runtime.memory import Floats, Ints, Routine
from streamest.kernels.runtime.plans import Plan
from streamest.kernels.runtime.simd import finite

# Of each held input, in a track.
VALUE, IS_SET, HELD_WIDTH = range(3)


class HoldPlan(Plan):
    filter: KalmanPlan
    count: int
    registers: Ints
    held_at: int
    advance: Routine[Floats]
    check_late: Routine[Floats]
    given: Floats  # scratch: the inputs as the row had them


def add_hold(plan: KalmanPlan, **fields: object) -> None:
    own = HoldPlan(filter=plan, advance=plan.step, check_late=plan.step_late, **fields)
    own.scratch(given=own.count)
    plan.set(step=Routine(step, own), step_late=Routine(step_late, own))
    plan.set(fill_held=Routine(fill_held, own))


@inline
def _fill(own: HoldPlan, state: Floats) -> None:
    row = own.filter.row
    for k in range(own.count):
        held, own.given[k] = state + (own.held_at + k * HELD_WIDTH), row[own.registers[k]]
        if held[IS_SET] and not finite(own.given[k]):
            row[own.registers[k]] = held[VALUE]


@inline
def _put_back(own: HoldPlan) -> None:
    """The clock and the history must see the row as it came."""
    for k in range(own.count):
        own.filter.row[own.registers[k]] = own.given[k]


def fill_held(own: HoldPlan, state: Floats) -> int:
    _fill(own, state)
    return 0


def step(own: HoldPlan, state: Floats) -> int:
    _fill(own, state)
    status = own.advance(state)
    for k in range(own.count if status < NO_INPUT else 0):
        held, value = state + (own.held_at + k * HELD_WIDTH), own.filter.row[own.registers[k]]
        if finite(value):
            held[VALUE], held[IS_SET] = value, 1.0
    _put_back(own)
    return status


def step_late(own: HoldPlan, state: Floats) -> int:
    _fill(own, state)
    status = own.check_late(state)
    _put_back(own)
    return status
