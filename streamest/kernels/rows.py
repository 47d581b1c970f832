"""What all estimators share: statuses, the clock, and the walk over a batch of rows."""

import numpy as np

from streamest.kernels.runtime.compiler import inline, kernel
from streamest.kernels.runtime.memory import (
    Floats,
    Ints,
    Plan,
    call,
    floats_at,
    pointer_cast,
    prefetch,
)
from streamest.kernels.runtime.simd import fill

# What a step returns. From NO_INPUT on, the row is rejected and the state is as it was.
OK, MISSING, OUTLIER, LATE, RESET, NO_INPUT, BAD_NOISE, NOT_FINITE = range(8)
# How much a report holds.
PREDICTION, STATE, STD, COVARIANCE = range(4)

# A row is its time and then its columns. One float cannot hold a timestamp to the nanosecond,
# so a time is two: whole seconds (or a plain number), and nanoseconds.
TIME, NANOS, COLUMNS = range(3)
# A state starts with the time of its last row, a flag and a count. All zeros is a new key.
STARTED, LATE_RUN, HEADER = range(2, 5)

MOST_LATE_ROWS = 20

# From this many outputs on, writing one row touches more memory than the cache holds, so the
# reports of a tile of rows are gathered in `out` and written together.
WIDE, TILE = 32, 16

# Keys are swept against the median time of a few rows, which no wild timestamp can move.
SWEEP_SAMPLES, LEAST_SWEEP_ROWS = 9, 256

# With many keys, waiting for a state to come from memory would cost more than its arithmetic.
_KEYS_IN_CACHE, _ROWS_AHEAD = 1000, 4


class RowPlan(Plan):
    """The part of every estimator's plan that the drivers use."""

    step: int  # routine (plan, state): takes in `row`, and returns its status
    report: int  # routine (plan, state): describes the last step in `out`
    evaluate: int  # the routine `program.evaluate`
    row: Floats  # the registers, which start with the row
    columns: int
    timed: bool
    width: int  # floats in one key's state
    detail: int
    status: int  # of the last step, for its report
    out: Floats
    outputs: int  # how many values `report` writes at this detail
    state: Floats  # of an estimator that has only one


class BatchPlan(Plan):
    """A batch of rows, held by column."""

    rows: int
    inputs: Ints  # the addresses of the two time columns and the others; 0 for one of zeros
    keyed: bool
    slots: Ints  # each row's key
    states: Floats
    keys: int
    changed: Ints  # for each key, set when its state changes
    statuses: Ints
    table: Floats  # [outputs, rows]
    expire: float  # 0 for never
    sweep: Floats  # rows left until the next sweep, then the times sampled for it


row_plan_at = pointer_cast(RowPlan)
batch_plan_at = pointer_cast(BatchPlan)


@inline
def elapsed(earlier: Floats, later: Floats) -> float:
    """The time from one row or state to another. Equal spans give equal bits."""
    whole, nanos = later[TIME] - earlier[TIME], later[NANOS] - earlier[NANOS]
    return whole if nanos == 0.0 else (whole * 1e9 + nanos) / 1e9


@inline
def stamp(state: Floats, row: Floats) -> None:
    """Note that `state` now stands at the time of `row`."""
    state[TIME], state[NANOS], state[STARTED], state[LATE_RUN] = row[TIME], row[NANOS], 1.0, 0.0


@inline
def load_row(plan: RowPlan, batch: BatchPlan, index: int) -> None:
    row, inputs = plan.row, batch.inputs
    for column in range(COLUMNS + plan.columns):
        row[column] = floats_at(inputs[column])[index] if inputs[column] else 0.0


@inline
def _report(plan: RowPlan, state: Floats) -> None:
    if plan.status >= NO_INPUT:
        fill(plan.out, np.nan, plan.outputs)
    elif plan.outputs:
        call(plan.report, plan, state)


@inline
def report_row(plan: RowPlan, batch: BatchPlan, state: Floats, index: int) -> None:
    _report(plan, state)
    out, cell, rows = plan.out, batch.table + index, batch.rows
    for column in range(plan.outputs):
        cell[column * rows] = out[column]


@kernel
def _sweep(batch: BatchPlan, width: int) -> None:
    """Clear the keys that have been idle for too long."""
    samples, now, alive = batch.sweep + 1, -np.inf, 0
    for i in range(SWEEP_SAMPLES):
        later = 0
        for j in range(SWEEP_SAMPLES):
            later += samples[j] >= samples[i]
        if 2 * later > SWEEP_SAMPLES:
            now = max(now, samples[i])
    for slot in range(batch.keys):
        state = batch.states + slot * width
        # The second added covers the nanoseconds, which are not compared.
        if state[STARTED] and now - state[TIME] > batch.expire + (state[NANOS] != 0.0):
            fill(state, 0.0, width)
            batch.changed[slot] = 1
        alive += state[STARTED] != 0.0
    batch.sweep[0] = max(LEAST_SWEEP_ROWS, alive // 4)


@inline
def step_row(plan: RowPlan, batch: BatchPlan, index: int) -> Floats:
    """Apply one row of the batch to its key, and return that key's state."""
    load_row(plan, batch, index)
    slot = batch.slots[index] if batch.keyed else 0
    state = batch.states + slot * plan.width
    if batch.expire:
        # Sweeps fall at fixed counts of rows, so that the size of a batch changes nothing.
        batch.sweep[0] -= 1.0
        if batch.sweep[0] < SWEEP_SAMPLES:
            batch.sweep[1 + int(batch.sweep[0])] = plan.row[TIME]
        if batch.sweep[0] == 0.0:
            _sweep(batch, plan.width)
        if state[STARTED] and elapsed(state, plan.row) > batch.expire:
            fill(state, 0.0, plan.width)
    plan.status = batch.statuses[index] = call(plan.step, plan, state)
    batch.changed[slot] = 1
    return state


def filter_rows(plan_address: int, batch_address: int) -> int:
    """Apply each row to its key and report on it."""
    plan, batch = row_plan_at(plan_address), batch_plan_at(batch_address)
    tile, outputs, rows = plan.out, plan.outputs, batch.rows
    for index in range(rows):
        if batch.keyed and batch.keys > _KEYS_IN_CACHE and index + _ROWS_AHEAD < batch.rows:
            slot = batch.slots[index + _ROWS_AHEAD]
            prefetch(batch.changed + slot)
            for offset in range(0, min(plan.width, 64) + 7, 8):
                prefetch(batch.states + (slot * plan.width + offset))
        place = index & (TILE - 1) if outputs >= WIDE else 0
        plan.out = tile + place * outputs  # before the step, which may write the report itself
        state = step_row(plan, batch, index)
        if outputs < WIDE:
            report_row(plan, batch, state, index)
            continue
        _report(plan, state)
        if place == TILE - 1 or index == rows - 1:
            for column in range(outputs):
                cells = batch.table + (column * rows + index - place)
                for row in range(place + 1):
                    cells[row] = tile[row * outputs + column]
    plan.out = tile
    return 0


def report_states(plan_address: int, batch_address: int) -> int:
    """Report on the key of each row as it stands. Only the columns about states are meaningful."""
    plan, batch = row_plan_at(plan_address), batch_plan_at(batch_address)
    plan.status = LATE
    for index in range(batch.rows):
        slot = batch.slots[index] if batch.keyed else 0
        report_row(plan, batch, batch.states + slot * plan.width, index)
    return 0


def step_one(plan_address: int) -> int:
    """Apply the row in the registers to the plan's own state."""
    plan: RowPlan = row_plan_at(plan_address)
    plan.status = call(plan.step, plan, plan.state)
    return plan.status
