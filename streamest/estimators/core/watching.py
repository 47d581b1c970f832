"""Ticks and events, beside the states that they watch over."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl

from streamest.errors import UserError
from streamest.estimators.core.batches import named_columns
from streamest.estimators.core.states import States
from streamest.kernels.rows import NANOS, ROWS, TIME
from streamest.kernels.runtime.memory import Routine
from streamest.kernels.runtime.plans import entry
from streamest.kernels.watching import detectors, log, ticks
from streamest.models.model import Model, detail_level
from streamest.models.state import Part

# Both are in the order of the kernels' numbers.
EVENTS = ("silent", "silent_end", "stuck", "stuck_end", "shift", "shift_end", "jump", "reset")
_FEED = "now offset rows keys leap leap_rows leap_votes leap_time has_timestamps"
_FEED_NAMES = [f"ticks.{name}" for name in _FEED.split()]

CONDITIONS = ("silent", "stuck", "shift")
_MOST_LOG_BYTES = 2**30

Namer = Callable[[np.ndarray], pl.Series]  # the keys in some slots


@dataclass(frozen=True)
class Watch:
    """What to watch for.

    Parameters
    ----------
    every
        The time after which a key without a row gets a tick.
    silent_after
        The time after which it is silent, and gets no more.
    detects
        Whether to look for stuck readings, shifts, jumps and resets.
    moves
        Whether time alone changes the model's estimate, so that a tick is a forecast.
    """

    every: float | None = None
    silent_after: float | None = None
    detects: bool = False
    moves: bool = True

    @property
    def keeps_time(self) -> bool:
        return bool(self.every or self.silent_after)

    def parts(self, model: Model) -> list[Part]:
        """A reading's parts bear its name, so that they are carried to an edited job."""
        readings = model.readings if self.detects else ()
        return [
            Part("ticks", ticks.KEY_CELLS if self.keeps_time else 0),
            *(Part(f"stuck.{name}", detectors.STUCK_CELLS) for name in readings),
            *(Part(f"shift.{name}", detectors.SHIFT_CELLS) for name in readings),
        ]


class Noticed(NamedTuple):
    """Both tables start with `row`, the index of the row that each came with or before, `key`
    and `time`."""

    ticks: pl.DataFrame
    estimates: pl.DataFrame  # of the ticks, without a status
    events: pl.DataFrame  # then `event`, `reading` and `value`


class Watcher:
    """Hooks a `Watch` into states whose schema has its parts."""

    def __init__(self, watch: Watch, states: States, detail: str, namer: Namer) -> None:
        model, schema = states.model, states.schema
        self._watch, self._states, self._namer = watch, states, namer
        self._names = model.output_names(detail)[1:]
        self._ticks = _new_log(log.CONTENT + len(self._names))
        self._events = _new_log(log.EVENT_WIDTH)
        self._feed = np.zeros(ticks.FEED_CELLS)
        self._is_stale = True  # the heap
        self._now_at_last_rows: float | None = None
        plan = detectors.WatchPlan(batch=states.batch, events=self._events)
        if watch.detects:
            columns = np.array([model.columns.index(name) for name in model.readings], np.int64)
            plan.set(readings=len(columns), columns=columns, periods=np.array(model.periods, float))
            first = model.readings[0]
            plan.set(stuck_at=schema.at(f"stuck.{first}"), shift_at=schema.at(f"shift.{first}"))
        if watch.keeps_time:
            self._plan = self._tick_plan(detail)
            plan.set(before_ticks=Routine(ticks.before_row, self._plan))
            plan.set(after_ticks=Routine(ticks.after_row, self._plan))
        states.batch.set(before_row=Routine(detectors.before_row, plan))
        states.batch.set(after_row=Routine(detectors.after_row, plan))
        states.make_room = self._make_room

    @property
    def header(self) -> dict[str, float]:
        """What belongs to no key."""
        named = dict(zip(_FEED_NAMES, self._feed.tolist(), strict=True))
        return named if self._watch.keeps_time else {}

    def restore(self, header: Mapping[str, float]) -> None:
        self._feed[:] = [header.get(name, 0.0) for name in _FEED_NAMES]
        self.note_new_slots()

    def note_new_slots(self) -> None:
        """States have been put in, or have changed places."""
        self._is_stale = True

    def prepare(self, has_rows: bool) -> None:
        """Call it before each batch, once its keys have slots."""
        if has_rows:
            self._now_at_last_rows = None
        if not self._watch.keeps_time:
            return
        plan, slots = self._plan, len(self._states.array)
        if self._is_stale:
            plan.set(heap=np.empty(0), heap_count=0, is_queued=np.zeros(0, np.int64))
        if more := slots - len(plan.array("is_queued")):
            plan.set(is_queued=np.pad(plan.array("is_queued"), (0, more)))
            plan.set(heap=np.pad(plan.array("heap"), (0, more * ticks.HEAP_CELLS)))
        if self._is_stale:
            self._adopt_unheard_keys()
            entry(ticks.enqueue_all, plan)()
        self._is_stale = False

    def wait(self, seconds: float) -> None:
        """Move the feed's time to so long after the last batch that had rows."""
        self.prepare(has_rows=False)
        if self._now_at_last_rows is None:
            self._now_at_last_rows = self._feed[ticks.NOW]
        self._feed[ticks.NOW] = max(self._feed[ticks.NOW], self._now_at_last_rows + seconds)
        while entry(ticks.give_due, self._plan)():
            self._make_room()

    def collect(self, timestamps: bool | None = None) -> Noticed | None:
        """All since the last call. `timestamps` says what kind of time the rows had, if any."""
        if not (self._ticks.read("count") or self._events.read("count")):
            return None
        if timestamps is None:
            timestamps = bool(self._feed[ticks.HAS_TIMESTAMPS])
        ticked, found = _emptied(self._ticks), _emptied(self._events)
        events = self._places(found, timestamps).with_columns(
            event=pl.Series(EVENTS)[found[log.KIND].astype(int)],
            reading=pl.Series(self._states.model.readings)[found[log.READING].astype(int)],
            value=found[log.VALUE],
        )
        estimates = pl.DataFrame(named_columns(self._names, ticked[log.CONTENT :]))
        return Noticed(self._places(ticked, timestamps), estimates, events)

    def conditions(self) -> dict[str, int]:
        """How many keys are in each condition that is watched for."""
        schema, model = self._states.schema, self._states.model
        flags = (
            {"silent": [schema.at("ticks") + ticks.IS_SILENT]} if self._watch.silent_after else {}
        )
        if self._watch.detects:
            for name, flag in ("stuck", detectors.IS_STUCK), ("shift", detectors.IS_SHIFTED):
                flags[name] = [schema.at(f"{name}.{each}") + flag for each in model.readings]
        return {name: int(self._states.array[:, at].any(1).sum()) for name, at in flags.items()}

    def _tick_plan(self, detail: str) -> ticks.TickPlan:
        watch, states = self._watch, self._states
        every, silent_after = watch.every or math.inf, watch.silent_after or math.inf
        model = states.model.plan()
        model.set(detail=detail_level(detail), outputs=len(self._names))
        plan = ticks.TickPlan(batch=states.batch, model=model, moves=watch.moves, feed=self._feed)
        plan.set(every=every, silent_after=silent_after, slack=1e-3 * min(every, silent_after))
        plan.set(at=states.schema.at("ticks"), ticks=self._ticks, events=self._events)
        plan.scratch(state=states.model.width)
        return plan

    def _adopt_unheard_keys(self) -> None:
        """Keys from a job that had no ticks start to wait now."""
        array, feed = self._states.array, self._feed
        own = array[:, self._states.schema["ticks"]]
        has_had_a_row = (array[:, ROWS] != 0) & np.isfinite(array[:, TIME])
        slots = np.flatnonzero(has_had_a_row & (own[:, ticks.ORDER] == 0))
        if len(slots) and not feed[ticks.HEARD_KEYS]:
            feed[ticks.NOW] = np.median(array[slots, TIME])
        slots = slots[self._namer(slots).arg_sort().to_numpy()]
        own[slots, ticks.HEARD_AT] = feed[ticks.NOW]
        own[slots, ticks.ORDER] = feed[ticks.HEARD_ROWS] + 1 + np.arange(len(slots))
        feed[[ticks.HEARD_KEYS, ticks.HEARD_ROWS]] += len(slots)
        self._states.changed[slots] = 1
        # Exported states may come from several partitions, each with a time of its own.
        np.minimum(own[:, ticks.HEARD_AT], feed[ticks.NOW], out=own[:, ticks.HEARD_AT])

    def _make_room(self) -> None:
        spare = 2 * len(self._states.model.readings) + 2
        for full in self._ticks, self._events:
            if full.read("count") + spare <= full.room:
                continue
            if 8 * full.room * full.width > _MOST_LOG_BYTES:
                raise UserError(
                    f"Over {full.room:,} ticks are due within one batch of rows. "
                    "Raise 'every', or set 'silent_after' to end them."
                )
            room = 2 * full.room + spare
            full.set(entries=np.resize(full.array("entries"), room * full.width), room=room)

    def _places(self, entries: np.ndarray, timestamps: bool) -> pl.DataFrame:
        times = pl.Series(entries[TIME])
        if timestamps:
            nanos = entries[TIME].astype(np.int64) * 10**9 + entries[NANOS].astype(np.int64)
            times = pl.Series(nanos).cast(pl.Datetime("ns"))
        keys = self._namer(entries[log.SLOT].astype(np.int64))
        return pl.DataFrame(
            {"row": entries[log.INDEX].astype(np.int64), "key": keys, "time": times}
        )


def _new_log(width: int) -> log.Log:
    return log.Log(entries=np.empty(0), width=width)


def _emptied(full: log.Log) -> np.ndarray:
    """Its [width, count] entries."""
    count = full.read("count")
    full.set(count=0)
    return full.array("entries")[: count * full.width].reshape(count, full.width).T.copy()
