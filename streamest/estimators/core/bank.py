"""Many interleaved sensors under one model, each with a state of its own."""

import sys
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from streamest.errors import UserError
from streamest.estimators.core.batches import Estimates, Rows, named_columns
from streamest.estimators.core.states import States, StoredStates
from streamest.kernels import drivers, expiry
from streamest.kernels.rows import NANOS, ROWS, TIME
from streamest.kernels.runtime.memory import Routine
from streamest.kernels.runtime.plans import entry
from streamest.models.model import Model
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
    ) -> None:
        if expire is not None and (model.time is None or not expire > 0):
            raise UserError("expire must be a positive span of time, and needs `time`.")
        model.output_names(detail)
        self.model, self.detail, self.expire, self.restarts = model, detail, expire, restarts
        self.max_keys = max_keys or max(1, DEFAULT_MEMORY // (8 * model.width + _BYTES_PER_NAME))
        schema = model.schema.extended([Part("expiry", expiry.KEY_CELLS if expire else 0)])
        self._states = States(model, 0, schema=schema, expire=expire, restarts=restarts)
        self._feed = np.zeros(len(_FEED_CLOCK))
        self._expiry = expiry.ExpiryPlan(clock=self._states.clock, feed=self._feed, sweeps=sweep)
        self._expiry.set(at=schema.at("expiry"), stride=schema.width)
        if expire:
            self._states.batch.set(note_row=Routine(expiry.note_row, self._expiry))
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

    def forget(self, keys: pl.Series) -> None:
        slots = self._slots(keys.unique())
        self._states.forget(slots)
        self._states.changed[slots], self._live = 1, None

    def current(self, detail: str | None = None) -> pl.DataFrame:
        """The `key`, `time` and estimate of every key. A timestamp is given in epoch seconds."""
        slots, detail = np.flatnonzero(self._alive()), detail or self.detail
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

    def _prepare_expiry(self, rows: int) -> None:
        plan, states = self._expiry, self._states
        if self._live is None:
            self._live = np.flatnonzero(self._alive())
            plan.set(live_count=len(self._live))
        if len(self._live) < len(states.array):
            self._live = np.resize(self._live, len(states.array))
        plan.set(states=states.array, dirty=states.changed, live=self._live, expired_count=0)
        plan.set(votes=np.empty(self._used), expired=np.empty(self._used + rows, np.int64))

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
        self._names = pl.Series(dtype=pl.Categorical(pl.Categories.random()))
        self._states.clear()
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
