"""What every estimator's kernels agree on: statuses, the row, and the start of a plan."""

from streamest.kernels.runtime.compiler import inline
from streamest.kernels.runtime.memory import Floats, Routine
from streamest.kernels.runtime.plans import Plan

# What a step returns. From NO_INPUT on, the row is rejected and the state is as it was.
OK, MISSING, OUTLIER, JUMP, LATE, RESET, NO_INPUT, BAD_NOISE, NOT_FINITE = range(9)

# How much a report holds.
PREDICTION, STATE, STD, COVARIANCE = range(4)

# A row is its time and then its columns. One float cannot hold a timestamp to the nanosecond,
# so a time is two: whole seconds (or a plain number), and nanoseconds.
TIME, NANOS, COLUMNS = range(3)

# A state starts with the key's clock, which only `clock` writes. All zeros is a new key.
(
    ROWS,  # how many have been applied. TIME and NANOS, before it, are those of the last.
    LATE_RUN,  # late rows since then
    USUAL_STEP,
    FIRST_TIME,
    OPENING,  # a checksum of the first few rows
    LAST_ROW,  # a checksum of the last
    DOUBT,  # the number of the key's record of doubt, or 0
    HEADER,
) = range(2, 10)

# How a row follows the one before.
CONTINUES, FIRST, RESTARTS = range(3)


class RowPlan(Plan):
    """The part of every estimator's plan that the clock and the drivers use."""

    step: Routine[Floats]  # applies `row` to a state, and returns its status
    step_late: Routine[Floats]  # the same for a row older than the state; usually gives LATE
    rewinds: bool  # whether it may put the row in its place instead
    report: Routine[Floats]  # describes the last step in `out`
    row: Floats  # the registers, which start with the row
    columns: int
    timed: bool
    width: int  # floats in one key's state
    arrival: int  # CONTINUES, FIRST, or RESTARTS if the time since the last row is unknown
    span: float  # that time: 1 without a time column, and else 0 in a FIRST row
    detail: int
    status: int  # of the last step, for its report
    confirmed_jump: bool  # with a gate: whether the last step bore out an earlier jump
    out: Floats
    outputs: int  # how many values `report` writes at this detail


@inline
def elapsed(earlier: Floats, later: Floats) -> float:
    """The time from one row or state to another. Equal spans give equal bits."""
    whole, nanos = later[TIME] - earlier[TIME], later[NANOS] - earlier[NANOS]
    return whole if nanos == 0.0 else (whole * 1e9 + nanos) / 1e9
