"""The walks over a batch of rows, or one row, that every estimator shares."""

import numpy as np

from streamest.kernels.clock import ClockPlan, take_row
from streamest.kernels.rows import COLUMNS, LATE, NANOS, NO_INPUT, ROWS, TIME, RowPlan
from streamest.kernels.runtime.compiler import inline
from streamest.kernels.runtime.memory import Floats, Ints, Many, Routine
from streamest.kernels.runtime.plans import Plan
from streamest.kernels.runtime.simd import fill, prefetch

# From this many outputs on, writing one row touches more memory than the cache holds, so the
# reports of a tile of rows are gathered in `out` and written together.
WIDE, TILE = 32, 16
# With many keys, waiting for a state to come from memory would cost more than its arithmetic.
_KEYS_IN_CACHE, _ROWS_AHEAD = 1000, 4


class BatchPlan(Plan):
    """The states of some keys, and a batch of rows for them, held by column."""

    clock: ClockPlan
    states: Floats
    stride: int  # from one state to the next
    keys: int
    dirty: Ints  # for each key, set when its state changes
    before_row: Routine[int, int]  # (slot, index), once it is loaded; true if it must wait
    after_row: Routine[int, int]  # (slot, index), after its report
    note_row: Routine[int, int]  # (slot, whether its key is new), after that
    rows: int
    time_parts: int  # how many of `times` there are: 0, 1, or 2 with nanoseconds
    times: Many[Floats]
    inputs: Many[Floats]
    keyed: bool
    slots: Ints  # each row's key
    statuses: Ints
    table: Floats  # [outputs, rows]


@inline
def load_row(plan: RowPlan, batch: BatchPlan, index: int) -> None:
    row, inputs = plan.row, batch.inputs
    row[TIME] = batch.times[TIME][index] if batch.time_parts else 0.0
    row[NANOS] = batch.times[NANOS][index] if batch.time_parts == 2 else 0.0
    for column in range(plan.columns):
        row[COLUMNS + column] = inputs[column][index]


@inline
def _report(plan: RowPlan, state: Floats) -> None:
    if plan.status >= NO_INPUT:
        fill(plan.out, np.nan, plan.outputs)
    elif plan.outputs:
        plan.report(state)


@inline
def _write(plan: RowPlan, batch: BatchPlan, index: int) -> None:
    out, cell, rows = plan.out, batch.table + index, batch.rows
    for column in range(plan.outputs):
        cell[column * rows] = out[column]


@inline
def report_row(plan: RowPlan, batch: BatchPlan, state: Floats, index: int) -> None:
    _report(plan, state)
    _write(plan, batch, index)


def filter_rows(batch: BatchPlan, start: int) -> int:
    """Apply each row from `start` on to its key, and report on it.

    Returns how far it got: it stops early when records of doubt, or a hook's room, may run out.
    """
    clock, plan = batch.clock, batch.clock.model
    tile, outputs, rows, stride = plan.out, plan.outputs, batch.rows, batch.stride
    for index in range(start, rows):
        slot = 0
        if batch.keyed:
            slot = batch.slots[index]
            if index & (TILE - 1) == 0 and clock.free_count < TILE:
                plan.out = tile
                return index
            if batch.keys > _KEYS_IN_CACHE and index + _ROWS_AHEAD < rows:
                coming = batch.slots[index + _ROWS_AHEAD]
                prefetch(batch.dirty + coming)
                for offset in range(0, min(stride, 64) + 7, 8):
                    prefetch(batch.states + (coming * stride + offset))
        state, place = batch.states + slot * stride, index & (TILE - 1) if outputs >= WIDE else 0
        is_new = state[ROWS] == 0.0
        plan.out = tile + place * outputs  # before the step, which may write the report itself
        load_row(plan, batch, index)
        if batch.before_row(slot, index):
            plan.out = tile
            return index
        plan.status = batch.statuses[index] = take_row(clock, state)
        batch.dirty[slot] = 1
        _report(plan, state)
        batch.after_row(slot, index)
        batch.note_row(slot, is_new)
        if outputs < WIDE:
            _write(plan, batch, index)
        elif place == TILE - 1 or index == rows - 1:
            for column in range(outputs):
                cells = batch.table + (column * rows + index - place)
                for row in range(place + 1):
                    cells[row] = tile[row * outputs + column]
    plan.out = tile
    return rows


def inspect_rows(batch: BatchPlan, start: int) -> int:
    """Run the plan's step on each row without the clock, for a step that changes no state."""
    plan = batch.clock.model
    for index in range(start, batch.rows):
        state = batch.states + (batch.slots[index] if batch.keyed else 0) * batch.stride
        load_row(plan, batch, index)
        plan.status = batch.statuses[index] = plan.step(state)
        report_row(plan, batch, state, index)
    return batch.rows


def report_states(batch: BatchPlan, start: int) -> int:
    """Report on the key of each row as it stands. Only the columns about states are meaningful."""
    plan = batch.clock.model
    plan.status = LATE
    for index in range(start, batch.rows):
        slot = batch.slots[index] if batch.keyed else 0
        report_row(plan, batch, batch.states + slot * batch.stride, index)
    return batch.rows


def filter_one(batch: BatchPlan, slot: int) -> int:
    """Apply the row in the registers to a key, and report on it.

    Returns its status, or -1 if it first needs a free record of doubt.
    """
    plan, state = batch.clock.model, batch.states + slot * batch.stride
    if not batch.clock.free_count:
        return -1
    is_new = state[ROWS] == 0.0
    plan.status = take_row(batch.clock, state)
    batch.dirty[slot] = 1
    _report(plan, state)
    batch.note_row(slot, is_new)
    return plan.status


def step_one(batch: BatchPlan) -> int:
    """Apply the row in the registers to the first key."""
    plan = batch.clock.model
    plan.status = take_row(batch.clock, batch.states)
    batch.after_row(0, 0)
    return plan.status
