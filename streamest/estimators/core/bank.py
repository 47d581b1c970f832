"""Many interleaved sensors under one model, each with a state of its own."""

import contextlib
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from streamest.errors import UserError
from streamest.estimators.core.batches import Estimates, Rows, named_columns
from streamest.estimators.core.states import States, StoredStates
from streamest.estimators.core.watching import Watch, Watcher
from streamest.kernels import drivers, expiry
from streamest.kernels.rows import NANOS, ROWS, TIME
from streamest.kernels.runtime.memory import Routine
from streamest.kernels.runtime.plans import entry
from streamest.models.model import Model, detail_level
from streamest.models.state import DamagedState, Part

# Unless a job says otherwise, it may have as many keys as fit in this many bytes.
DEFAULT_MEMORY = 4 * 2**30
_BYTES_PER_NAME = 100
_FEED_CLOCK = ("rows_to_sweep", "sweeps", "last_median", "feed_time")  # as in `expiry`


@dataclass(frozen=True)
class Snapshot:
    """A bank's state, or what has changed in it."""

    header: dict[str, float]  # what belongs to no key
    keys: pl.Series
    stored: StoredStates
    removed: pl.Series

    def take(self, chosen: np.ndarray) -> "Snapshot":
        """The keys for which a mask is true."""
        return replace(self, keys=self.keys.filter(chosen), stored=self.stored.take(chosen))


class StateBank:
    """States in one array, with no Python work for any row or key.

    Parameters
    ----------
    model, detail
        What each key runs, and how much it reports. Rows without keys all have the key "".
    expire
        A key that has had no row for so long starts afresh.
    max_keys
        More keys than this are refused.
    sweep
        Whether expired keys are cleared as rows come. Otherwise `sweep()` clears them.
    restarts
        Whether a key's clock may restart. Otherwise all its older rows are late.
    watch
        The ticks and events that `watcher` is to collect.
    """

    _used: int  # how many slots have a key
    _slots_since_tidy: int
    _live: np.ndarray | None  # the list that `expiry` keeps, unless it is stale

    def __init__(
        self,
        model: Model,
        detail: str = "covariance",
        *,
        expire: float | None = None,
        max_keys: int | None = None,
        sweep: bool = True,
        restarts: bool = True,
        watch: Watch | None = None,
    ) -> None:
        if expire is not None and (model.time is None or not expire > 0):
            raise UserError("expire must be a positive span of time, and needs `time`.")
        model.output_names(detail)
        self.model, self.detail, self.expire, self.restarts = model, detail, expire, restarts
        parts = [Part("expiry", expiry.KEY_CELLS if expire else 0)]
        schema = model.schema.extended(parts + (watch.parts(model) if watch else []))
        self.max_keys = max_keys or max(1, DEFAULT_MEMORY // (8 * schema.width + _BYTES_PER_NAME))
        self._states = States(model, 0, schema=schema, expire=expire, restarts=restarts)
        self._feed = np.zeros(len(_FEED_CLOCK))
        self._expiry = expiry.ExpiryPlan(clock=self._states.clock, feed=self._feed, sweeps=sweep)
        self._expiry.set(at=schema.at("expiry"), stride=schema.width)
        if expire:
            self._states.batch.set(note_row=Routine(expiry.note_row, self._expiry))
        self.watcher = Watcher(watch, self._states, detail, self._keys) if watch else None
        self.generation = 0  # changes whenever keys change their slots
        self._removed: pl.Series | None = None  # tracked once there is a snapshot to differ from
        self._clear()

    def __len__(self) -> int:
        return int(np.count_nonzero(self._alive()))

    def filter(
        self, numbers: pl.DataFrame, keys: pl.Series | None, times: pl.Series | None
    ) -> Estimates:
        """Apply each row to its key, in order."""
        given = Rows(self.model, numbers, times)
        if self.expire:
            self._tidy()
        slots = self._slots(pl.Series([""]) if keys is None else keys)
        if self.watcher:
            self.watcher.prepare(has_rows=given.count > 0)
        if not self.expire:
            return self._states.filter(given, self.detail, None if keys is None else slots)
        self._prepare_expiry(given.count)
        estimates = self._states.filter(given, self.detail, None if keys is None else slots)
        return replace(estimates, expired=self._expired())

    def sweep(self) -> pl.Series:
        """Clear the keys that the feed has left behind, and return them."""
        if not self.expire:
            return pl.Series("key", dtype=pl.String)
        self._prepare_expiry(0)
        entry(expiry.sweep, self._expiry)()
        return self._expired()

    def keys(self) -> pl.Series:
        return self._keys(np.flatnonzero(self._alive()))

    def holds(self, keys: pl.Series) -> bool:
        return len(self._known_slots(keys)) == len(keys)

    def forget(self, keys: pl.Series) -> int:
        """Returns how many of them had a state."""
        slots = self._known_slots(keys.unique())
        self._states.forget(slots)
        self._states.changed[slots], self._live = 1, None
        return len(slots)

    def edit(self, key: str, change: Callable[[np.ndarray], None]) -> None:
        """Let `change` write a key's state, which is all zeros if the key is new."""
        slot = self.slot_of(key)
        state = self._states.array[slot]
        is_new = not state[ROWS]
        change(state[: self.model.width])
        if self.expire and is_new:  # it has not been idle, since its first row is yet to come
            state[self._expiry.at + expiry.HEARD_AT] = np.inf
        self._states.changed[slot], self._live = 1, None

    def current(self, detail: str | None = None, keys: pl.Series | None = None) -> pl.DataFrame:
        """The `key`, `time` and estimate of each key. A timestamp is given in epoch seconds."""
        slots = np.flatnonzero(self._alive()) if keys is None else self._known_slots(keys)
        detail = detail or self.detail
        given = Rows.blank(self.model, len(slots))
        _, table = self._states.walk(given, slots, detail=detail, driver=drivers.report_states)
        times = self._states.array[slots, TIME] + self._states.array[slots, NANOS] / 1e9
        first = len(self.model.output_names("prediction"))
        estimates = named_columns(self.model.output_names(detail)[first:], table[first - 1 :])
        return pl.DataFrame([self._keys(slots), pl.Series("time", times), *estimates])

    def snapshot(self, changed_only: bool = False) -> Snapshot:
        """A copy of all states, or of those that changed since the last snapshot."""
        return next(self.snapshots(changed_only, sys.maxsize))

    def snapshots(self, changed_only: bool, most_keys: int) -> Iterator[Snapshot]:
        """The same in one or more pieces. The bank must get no row until the last is taken."""
        changed = np.flatnonzero(self._states.changed[: self._used])
        self._states.changed[changed] = 0
        alive = self._states.array[changed, ROWS] != 0
        slots = changed[alive] if changed_only else np.flatnonzero(self._alive())
        removed = self._keys(changed[~alive])
        if self._removed is not None and len(self._removed):
            returned = self._removed.is_in(self._keys(slots).implode())
            removed.append(self._removed.filter(~returned))
        self._removed = removed.clear()
        header = dict(zip(_FEED_CLOCK, self._feed.tolist(), strict=True)) if self.expire else {}
        header |= self.watcher.header if self.watcher else {}
        for piece in np.split(slots, range(most_keys, len(slots), most_keys)):
            yield Snapshot(header, self._keys(piece), self._states.stored(piece), removed)
            removed = removed.clear()

    def restore(self, snapshot: Snapshot, carry: bool = False) -> None:
        """Apply a snapshot on top of what the bank holds. With `carry`, one of a changed model.

        Keys that had another layout count as changed, so that no store ever holds two layouts.
        """
        try:
            checked = self._states.checked(snapshot.stored, carry) if len(snapshot.keys) else None
            if checked and snapshot.keys.n_unique() != len(checked.states):
                raise DamagedState("it is damaged: its states do not match its keys")
        except DamagedState as error:
            raise UserError(
                f"The stored state cannot be used, because {error}. Use --restart to start afresh."
            ) from error
        self._feed[:] = [snapshot.header.get(name, 0.0) for name in _FEED_CLOCK]
        if self.watcher:
            self.watcher.restore(snapshot.header)
        self._tidy()
        if self._removed is None:
            self._removed = pl.Series("key", dtype=pl.String)
        if len(snapshot.removed):
            self._states.forget(self._slots(snapshot.removed.unique()))
        if checked:
            slots = self._slots(snapshot.keys)
            self._states.put(slots, checked)
            self._states.changed[slots] = carry or checked.layout != snapshot.stored.layout
        self._live = None

    def slot_of(self, key: str) -> int:
        """A key's place for `one_by_one`, which holds until `generation` changes."""
        if self.expire:
            self._tidy()
        slot = int(self._slots(pl.Series([key]))[0])
        if self.expire:
            self._prepare_expiry(0)
        return slot

    def find_slot(self, key: str) -> int:
        """The same for a key that has had a place made. Any other is a `KeyError`."""
        slot: int = self._numbering[key]  # type: ignore[assignment]
        if slot >= self._used:
            raise KeyError(key)
        return slot

    def one_by_one(self, out: np.ndarray) -> tuple[np.ndarray, Callable[[int], int]]:
        """The registers, and `drivers.filter_one` for a slot, which reports in `out`.

        Call it again after any method but `slot_of`, and whenever the driver gives -1.
        """
        states = self._states
        if len(out) != len(self.model.output_names(self.detail)) - 1:
            raise ValueError("There must be room for exactly one report.")
        states.plan.set(detail=detail_level(self.detail), outputs=len(out), out=out)
        states.free_records(drivers.TILE)
        if self.expire:
            self._prepare_expiry(0)
        return states.plan.array("row"), entry(drivers.filter_one, states.batch)

    def _known_slots(self, keys: pl.Series) -> np.ndarray:
        """The places of those keys that have a state. It makes none."""
        slots = []
        for key in keys:
            with contextlib.suppress(KeyError):
                slots.append(self.find_slot(key))
        known = np.array(slots, np.int64)
        return np.asarray(known[self._states.array[known, ROWS] != 0])

    def _prepare_expiry(self, rows: int) -> None:
        plan, states = self._expiry, self._states
        if self._live is None:
            self._live = np.flatnonzero(self._alive())
            plan.set(live_count=len(self._live))
        if len(self._live) < len(states.array):
            self._live = np.resize(self._live, len(states.array))
        plan.set(states=states.array, dirty=states.changed, live=self._live, expired_count=0)
        plan.set(votes=np.empty(self._used), expired=np.empty(self._used + rows, np.int64))
        plan.set(expired_room=self._used + rows)

    def _expired(self) -> pl.Series:
        return self._keys(self._expiry.array("expired")[: self._expiry.read("expired_count")])

    def _slots(self, keys: pl.Series) -> np.ndarray:
        """Each key's place among the states, making room for new ones."""
        slots = keys.cast(pl.String).cast(self._names.dtype).to_physical().to_numpy().astype(int)
        used = max(self._used, int(slots.max(initial=-1)) + 1)
        if used > self.max_keys and len(self) + used - self._used > self.max_keys:
            raise UserError(
                f"There are more than {self.max_keys:,} keys. Check that `key` names the right "
                "column, set `expire` to forget idle keys, or raise `max_keys`."
            )
        if used > len(self._states.array):
            self._states.resize(max(used, len(self._states.array) * 9 // 8))
        self._used, self._slots_since_tidy = used, self._slots_since_tidy + len(slots)
        return slots

    def _keys(self, slots: np.ndarray) -> pl.Series:
        return pl.Series("key", slots, pl.UInt32).cat.to(self._names.dtype).cast(pl.String)

    def _alive(self) -> np.ndarray:
        return np.asarray(self._states.array[: self._used, ROWS] != 0)

    def _clear(self) -> None:
        # polars numbers the keys, and remembers them for as long as a series of this type lives.
        self._numbering = pl.Categories.random()
        self._names = pl.Series(dtype=pl.Categorical(self._numbering))
        self._states.clear()
        self.generation += 1
        if self.watcher:
            self.watcher.note_new_slots()
        self._live = None
        self._used = self._slots_since_tidy = 0

    def _tidy(self) -> None:
        """Give back the memory of expired keys, once they outnumber the others."""
        if 4 * self._slots_since_tidy <= self._used:
            return
        self._slots_since_tidy = 0
        alive, changed = self._alive(), self._states.changed[: self._used]
        if 2 * np.count_nonzero(alive) >= self._used:
            return
        if self._removed is not None:
            self._removed.append(self._keys(np.flatnonzero(~alive & (changed != 0))))
        kept = np.flatnonzero(alive)
        keys, stored, changed = self._keys(kept), self._states.stored(kept), changed[kept]
        self._clear()
        slots = self._slots(keys)
        self._states.put(slots, stored)
        self._states.changed[slots] = changed
