"""Where ticks and events wait for Python to collect them."""

from streamest.kernels.rows import NANOS, TIME
from streamest.kernels.runtime.compiler import inline
from streamest.kernels.runtime.memory import Floats
from streamest.kernels.runtime.plans import Plan

# An entry starts with its time, as a row does. A tick goes on with its report.
INDEX, SLOT, CONTENT = range(2, 5)
# An event goes on with these.
KIND, READING, VALUE, EVENT_WIDTH = range(CONTENT, CONTENT + 4)

SILENT, SILENT_END, STUCK, STUCK_END, SHIFT, SHIFT_END, JUMPED, RESTARTED = range(8)


class Log(Plan):
    entries: Floats
    width: int
    count: int
    room: int


@inline
def add_entry(log: Log, time: Floats, index: int, slot: int) -> Floats:
    """`index` is that of the row that it comes with, or before. The caller has seen to the room."""
    entry = log.entries + log.count * log.width
    log.count += 1
    entry[TIME], entry[NANOS], entry[INDEX], entry[SLOT] = time[TIME], time[NANOS], index, slot
    return entry


@inline
def add_event(
    log: Log, time: Floats, index: int, slot: int, kind: int, reading: int, value: float
) -> None:
    entry = add_entry(log, time, index, slot)
    entry[KIND], entry[READING], entry[VALUE] = kind, reading, value
