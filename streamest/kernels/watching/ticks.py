"""Ticks for keys that have had no row for a while, and the silence at which they end.

The feed's time follows the rows that lie near it. It leaps only once rows of most keys agree, so
no one key or burst can move it. A key's wait counts from the feed's time when it was last heard,
so its own clock may be ahead or behind.

Keys wait in a binary heap, by when they are due. A row leaves the heap alone, and an entry that
has become too early is put back when it reaches the top.
"""

import math

import numpy as np

from streamest.kernels.clock import HALF_A_YEAR
from streamest.kernels.drivers import BatchPlan
from streamest.kernels.rows import (
    COLUMNS,
    CONTINUES,
    LATE,
    NANOS,
    NO_INPUT,
    ROWS,
    TIME,
    USUAL_STEP,
    RowPlan,
    elapsed,
)
from streamest.kernels.runtime.compiler import inline, kernel
from streamest.kernels.runtime.memory import Floats, Ints
from streamest.kernels.runtime.plans import Plan
from streamest.kernels.runtime.simd import copy, fill, finite
from streamest.kernels.watching.log import CONTENT, SILENT, SILENT_END, Log, add_entry, add_event

# Of each key.
(
    HEARD_AT,  # the feed's time at its last row
    ORDER,  # the number of that row, which breaks ties; 0 before it
    TICKS,  # since then
    IS_SILENT,
    VOTED_IN,  # the number of the last leap that it took part in
    KEY_CELLS,
) = range(6)
# Of the feed.
(
    NOW,  # the feed's time, which never goes back
    OFFSET,  # from it to the times of the rows
    HEARD_ROWS,
    HEARD_KEYS,
    LEAP,  # the number of the present run of rows that are far from `NOW`
    LEAP_ROWS,
    LEAP_VOTES,
    LEAP_TIME,  # of its last row
    HAS_TIMESTAMPS,
    FEED_CELLS,
) = range(10)
# Of an entry in the heap.
DUE, TIE, KEY, HEAP_CELLS = range(4)

MOST_TICKS_IN_A_GAP = 10_000

_NEAR = 10.0  # usual steps
_MOST_VOTES, _ROWS_FOR_A_VOTE, _MOST_ROWS_TO_LEAP = 10.0, 30.0, 1000.0


class TickPlan(Plan):
    batch: BatchPlan
    model: RowPlan  # a second plan, so that a tick disturbs no row's registers
    moves: bool  # whether time alone changes an estimate
    at: int  # where a state has the key's cells
    feed: Floats
    every: float  # infinite for no ticks
    silent_after: float  # infinite for never
    slack: float  # so that rounding does not make a punctual key due
    heap: Floats
    heap_count: int
    is_queued: Ints  # for each slot
    has_advanced: bool  # the present row has moved the feed, and then the logs were full
    ticks: Log
    events: Log
    state: Floats  # scratch: the copy that a tick steps


@inline
def _precedes(heap: Floats, first: int, second: int) -> bool:
    a, b = heap + first * HEAP_CELLS, heap + second * HEAP_CELLS
    return a[DUE] < b[DUE] or (a[DUE] == b[DUE] and a[TIE] < b[TIE])


@inline
def _swap(heap: Floats, first: int, second: int) -> None:
    a, b = heap + first * HEAP_CELLS, heap + second * HEAP_CELLS
    for i in range(HEAP_CELLS):
        a[i], b[i] = b[i], a[i]


@kernel
def _sift_down(heap: Floats, count: int) -> None:
    place = 0
    while 2 * place + 1 < count:
        child = 2 * place + 1
        if child + 1 < count and _precedes(heap, child + 1, child):
            child += 1
        if not _precedes(heap, child, place):
            return
        _swap(heap, child, place)
        place = child


@inline
def _next_wait(plan: TickPlan, own: Floats) -> float:
    """From a key's last row to its next tick, or to its silence."""
    wait = (own[TICKS] + 1.0) * plan.every
    return wait if wait < plan.silent_after - plan.slack else plan.silent_after


@kernel
def _enqueue(plan: TickPlan, slot: int, own: Floats) -> None:
    place, heap = plan.heap_count, plan.heap
    entry = heap + place * HEAP_CELLS
    entry[DUE], entry[TIE], entry[KEY] = own[HEARD_AT] + _next_wait(plan, own), own[ORDER], slot
    plan.heap_count += 1
    plan.is_queued[slot] = 1
    while place and _precedes(heap, place, (place - 1) // 2):
        _swap(heap, place, (place - 1) // 2)
        place = (place - 1) // 2


@kernel
def _give_next(plan: TickPlan, slot: int, index: int) -> bool:
    """Log a key's next tick, or its silence. False if there is no room."""
    if plan.ticks.count == plan.ticks.room or plan.events.count == plan.events.room:
        return False
    state, model = plan.batch.states + slot * plan.batch.stride, plan.model
    own, row = state + plan.at, model.row
    wait = _next_wait(plan, own)
    row[TIME], row[NANOS] = state[TIME] + wait, 0.0
    if plan.feed[HAS_TIMESTAMPS]:
        nanos = state[NANOS] + np.rint(1e9 * (wait % 1.0))
        row[TIME], row[NANOS] = state[TIME] + np.floor(wait) + nanos // 1e9, nanos % 1e9
    plan.batch.dirty[slot] = 1
    if wait == plan.silent_after:
        own[IS_SILENT] = 1.0
        add_event(plan.events, row, index, slot, SILENT, 0, wait)
        return True
    own[TICKS] += 1.0
    model.out = add_entry(plan.ticks, row, index, slot) + CONTENT
    copy(plan.state, state, model.width)
    fill(row + COLUMNS, np.nan, model.columns)
    model.arrival, model.span = CONTINUES, elapsed(state, row)
    model.status = model.step(plan.state) if plan.moves else LATE
    if model.status < NO_INPUT:
        model.report(plan.state)
    else:
        fill(model.out, np.nan, model.outputs)
    return True


@kernel
def _give_due(plan: TickPlan, index: int) -> bool:
    """Log all that is due before the feed's time. False if there is no room."""
    top, feed = plan.heap, plan.feed
    while plan.heap_count and top[DUE] + plan.slack < feed[NOW]:
        slot = int(top[KEY])
        state = plan.batch.states + slot * plan.batch.stride
        own = state + plan.at
        is_current = top[TIE] == own[ORDER] and top[DUE] == own[HEARD_AT] + _next_wait(plan, own)
        if is_current and not own[IS_SILENT]:
            time = state[TIME] + 1e-9 * state[NANOS] - feed[OFFSET]
            if own[HEARD_AT] + plan.slack < time <= feed[NOW]:  # it was heard during a leap
                own[HEARD_AT], plan.batch.dirty[slot] = time, 1
            elif not _give_next(plan, slot, index):
                return False
        if own[IS_SILENT] or not state[ROWS]:
            plan.heap_count -= 1
            plan.is_queued[slot] = 0
            _swap(top, 0, plan.heap_count)
        else:
            top[DUE], top[TIE] = own[HEARD_AT] + _next_wait(plan, own), own[ORDER]
        _sift_down(top, plan.heap_count)
    return True


@inline
def _is_beyond_belief(plan: TickPlan, gap: float) -> bool:
    too_many = min(gap, plan.silent_after) > MOST_TICKS_IN_A_GAP * plan.every
    return too_many or gap > max(HALF_A_YEAR, 10.0 * min(plan.every, plan.silent_after))


@kernel
def _advance(plan: TickPlan, state: Floats, row: Floats) -> None:
    """Move the feed's time by a row that is not late."""
    feed, own = plan.feed, state + plan.at
    time = row[TIME] + 1e-9 * row[NANOS] - feed[OFFSET]
    near = max(min(plan.every, plan.silent_after), _NEAR * state[USUAL_STEP])
    if not feed[HEARD_KEYS]:
        feed[NOW] = time
    if abs(time - feed[NOW]) <= near:
        feed[NOW], feed[LEAP_ROWS] = max(feed[NOW], time), 0.0
        return
    last = feed[LEAP_TIME]
    if not feed[LEAP_ROWS] or time < last - near or (time > feed[NOW]) != (last > feed[NOW]):
        feed[LEAP], feed[LEAP_ROWS], feed[LEAP_VOTES] = feed[LEAP] + 1.0, 0.0, 0.0
    feed[LEAP_ROWS], feed[LEAP_TIME] = feed[LEAP_ROWS] + 1.0, time
    if own[VOTED_IN] != feed[LEAP]:
        own[VOTED_IN], feed[LEAP_VOTES] = feed[LEAP], feed[LEAP_VOTES] + 1.0
    keys = feed[HEARD_KEYS]
    agreed = feed[LEAP_VOTES] >= min(_MOST_VOTES, keys // 2.0 + 1.0) and feed[LEAP_ROWS] > 1.0
    # The keys that would have to agree may all have died.
    if agreed or feed[LEAP_ROWS] >= min(_MOST_ROWS_TO_LEAP, _ROWS_FOR_A_VOTE * keys):
        gap = (time if time <= last + near else last) - feed[NOW]
        if gap < 0.0 or _is_beyond_belief(plan, gap):
            feed[OFFSET] += gap
        else:
            feed[NOW] += gap
        feed[LEAP_ROWS] = 0.0


def before_row(plan: TickPlan, slot: int, index: int) -> int:
    """Log what comes before the row in the registers. Returns 1 if there is no room."""
    batch = plan.batch
    state, row = batch.states + slot * batch.stride, batch.clock.model.row
    own, gap = state + plan.at, elapsed(state, row) if state[ROWS] else 0.0
    if not (finite(row[TIME]) and gap >= 0.0):
        return 0
    if not plan.has_advanced:
        plan.has_advanced, plan.feed[HAS_TIMESTAMPS] = True, batch.time_parts == 2
        _advance(plan, state, row)
    if not _give_due(plan, index):
        return 1
    # The row may end a gap that no other key has shown.
    if not _is_beyond_belief(plan, gap):
        while not own[IS_SILENT] and _next_wait(plan, own) + plan.slack < gap:
            if not _give_next(plan, slot, index):
                return 1
    return 0


def after_row(plan: TickPlan, slot: int, index: int) -> int:
    """A row that was applied starts its key's wait anew."""
    model, feed = plan.batch.clock.model, plan.feed
    own = plan.batch.states + (slot * plan.batch.stride + plan.at)
    plan.has_advanced = False
    if model.status == LATE or model.status >= NO_INPUT:
        return 0
    if own[IS_SILENT]:
        add_event(plan.events, model.row, index, slot, SILENT_END, 0, math.nan)
    feed[HEARD_KEYS] += own[ORDER] == 0.0
    feed[HEARD_ROWS] += 1.0
    own[HEARD_AT], own[ORDER], own[TICKS], own[IS_SILENT] = feed[NOW], feed[HEARD_ROWS], 0.0, 0.0
    if not plan.is_queued[slot]:
        _enqueue(plan, slot, own)
    return 0


def enqueue_all(plan: TickPlan) -> int:
    """Fill an empty heap from the states."""
    for slot in range(plan.batch.keys):
        state = plan.batch.states + slot * plan.batch.stride
        if state[ROWS] and finite(state[TIME]) and not state[plan.at + IS_SILENT]:
            _enqueue(plan, slot, state + plan.at)
    return 0


def give_due(plan: TickPlan) -> int:
    """For a feed whose time has moved on without a row. Returns 1 if there is no room."""
    return 0 if _give_due(plan, 0) else 1
