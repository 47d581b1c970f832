"""Gives back the memory of idle keys, by the feed's own time.

What a key that returns meets is settled by its own clock alone. A sweep only clears those that
have not returned. Each key that was heard since the last sweep has one vote, the earliest time
that it sent, and the feed's time is the lower of the last two medians. So no one key or burst
can move it, and a log that is sorted by key does not run ahead of the keys still to come.
"""

from streamest.kernels.clock import HALF_A_YEAR, ClockPlan, close_doubt
from streamest.kernels.rows import NANOS, ROWS, TIME
from streamest.kernels.runtime.compiler import kernel
from streamest.kernels.runtime.memory import Floats, Ints
from streamest.kernels.runtime.plans import Plan
from streamest.kernels.runtime.simd import fill

# Of each key, at `at` in its state.
HAS_VOTE, VOTE, HEARD_AT, KEY_CELLS = range(4)
# Of the feed. Sweeps fall at fixed counts of rows, so that the size of a batch changes nothing.
ROWS_TO_SWEEP, SWEEPS, LAST_MEDIAN, FEED_TIME = range(4)

_FEWEST_ROWS_PER_SWEEP = 32


class ExpiryPlan(Plan):
    clock: ClockPlan
    feed: Floats
    sweeps: bool  # whether rows bring about sweeps
    at: int
    states: Floats
    stride: int
    dirty: Ints
    live: Ints  # the slots that have a state
    live_count: int
    expired: Ints  # the slots that expired during this batch
    expired_count: int
    expired_room: int
    votes: Floats  # scratch, for each slot


@kernel
def _select(values: Floats, count: int, rank: int) -> float:
    """The value of this rank, counted from 0, by Hoare's method. Reorders `values`."""
    low, high = 0, count - 1
    while low < high:
        pivot, i, j = values[rank], low, high
        while i <= j:
            while values[i] < pivot:
                i += 1
            while pivot < values[j]:
                j -= 1
            if i <= j:
                values[i], values[j] = values[j], values[i]
                i, j = i + 1, j - 1
        low, high = (i if j < rank else low), (j if rank < i else high)
    return values[rank]


@kernel
def _note_expired(plan: ExpiryPlan, slot: int) -> None:
    if plan.expired_count < plan.expired_room:
        plan.expired[plan.expired_count] = slot
        plan.expired_count += 1


@kernel
def _sweep(plan: ExpiryPlan) -> None:
    feed, voters = plan.feed, 0
    feed[ROWS_TO_SWEEP] = max(_FEWEST_ROWS_PER_SWEEP, plan.live_count // 8)
    for k in range(plan.live_count):
        own = plan.states + (plan.live[k] * plan.stride + plan.at)
        if own[HAS_VOTE]:
            plan.votes[voters] = own[VOTE]
            voters += 1
    if voters < 2:
        return
    median = _select(plan.votes, voters, (voters - 1) // 2)
    now = min(median, feed[LAST_MEDIAN]) if feed[SWEEPS] else median
    if feed[SWEEPS] and 0.0 < feed[FEED_TIME] - now < HALF_A_YEAR:
        now = feed[FEED_TIME]
    heard_at, kept = max(now, _select(plan.votes, voters, voters // 2)), 0
    for k in range(plan.live_count):
        slot = plan.live[k]
        state = plan.states + slot * plan.stride
        own = state + plan.at
        if own[HAS_VOTE]:
            own[HAS_VOTE], own[HEARD_AT], plan.dirty[slot] = 0.0, heard_at, 1
        # A key whose clock is behind is judged by when it was heard, and one that is ahead by
        # its own time, unless that is absurd.
        last = own[HEARD_AT]
        if state[TIME] < now + HALF_A_YEAR:
            last = max(last, state[TIME] + 1e-9 * state[NANOS])
        if feed[SWEEPS] and now - last > plan.clock.expire:
            close_doubt(plan.clock, state)
            fill(state, 0.0, plan.stride)
            plan.dirty[slot] = 1
            _note_expired(plan, slot)
        else:
            plan.live[kept] = slot
            kept += 1
    plan.live_count = kept
    feed[SWEEPS], feed[LAST_MEDIAN], feed[FEED_TIME] = feed[SWEEPS] + 1.0, median, now


def sweep(plan: ExpiryPlan) -> int:
    _sweep(plan)
    return 0


def note_row(plan: ExpiryPlan, slot: int, is_new: int) -> int:
    """Count a row that a key has just taken."""
    state = plan.states + slot * plan.stride
    own = state + plan.at
    if not state[ROWS]:
        return 0
    if is_new:
        plan.live[plan.live_count] = slot
        plan.live_count += 1
    if plan.clock.expired:
        plan.clock.expired = False
        _note_expired(plan, slot)
    own[HAS_VOTE], own[VOTE] = 1.0, min(own[VOTE], state[TIME]) if own[HAS_VOTE] else state[TIME]
    plan.feed[ROWS_TO_SWEEP] -= 1.0
    if plan.sweeps and plan.feed[ROWS_TO_SWEEP] <= 0.0:
        _sweep(plan)
    return 0
