"""Many interleaved sensors under one model, each with a state of its own."""

import sys
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from streamest.errors import UserError
from streamest.estimators.core.batches import Estimates, Rows, estimate_rows, named_columns, walk
from streamest.kernels import rows
from streamest.kernels.rows import BatchPlan
from streamest.models.model import Model

# Unless a job says otherwise, it may have as many keys as fit in this many bytes.
DEFAULT_MEMORY = 4 * 2**30
_BYTES_PER_NAME = 100


@dataclass(frozen=True)
class Snapshot:
    """A bank's state, or what has changed in it."""

    header: bytes  # what belongs to no key
    keys: pl.Series
    states: np.ndarray  # [keys, width]
    removed: pl.Series


class StateBank:
    """States in one array, with no Python work for any row or key.

    A key that has had no row for `expire` units of time is forgotten, and starts afresh if it
    returns. Rows without keys all belong to the key "". Without `sweep`, an idle key keeps its
    memory until then, so that the rows of different keys need not come in order of time.
    """

    _used: int  # how many slots have a key
    _slots_since_tidy: int

    def __init__(
        self,
        model: Model,
        detail: str = "covariance",
        *,
        expire: float | None = None,
        max_keys: int | None = None,
        sweep: bool = True,
    ) -> None:
        if expire is not None and (model.time is None or not expire > 0):
            raise UserError("expire must be a positive span of time, and needs `time`.")
        model.output_names(detail)
        self.model, self.detail, self.expire = model, detail, expire
        self.max_keys = max_keys or max(1, DEFAULT_MEMORY // (8 * model.width + _BYTES_PER_NAME))
        self.plan = model.plan()
        self._sweep = np.zeros(1 + rows.SWEEP_SAMPLES)
        self._sweep[0] = rows.LEAST_SWEEP_ROWS if sweep else np.inf
        self._removed: pl.Series | None = None  # tracked once there is a snapshot to differ from
        self._clear()

    def __len__(self) -> int:
        return int(np.count_nonzero(self._alive()))

    def filter(
        self, numbers: pl.DataFrame, keys: pl.Series | None, times: pl.Series | None
    ) -> Estimates:
        """Apply each row to its key, in order."""
        given = Rows(self.model, numbers, times)
        fields = self._batch_fields(keys)
        return estimate_rows(rows.filter_rows, self.model, self.plan, given, self.detail, **fields)

    def keys(self) -> pl.Series:
        return self._keys(np.flatnonzero(self._alive()))

    def current(self, detail: str | None = None) -> pl.DataFrame:
        """The `key`, `time` and estimate of every key. A timestamp is given in epoch seconds."""
        slots = np.flatnonzero(self._alive())
        detail = detail or self.detail
        names = self.model.output_names(detail)[1:]
        batch = BatchPlan(rows=len(slots), keyed=True, slots=slots, states=self._states)
        _, table = walk(rows.report_states, self.plan, batch, detail, len(names))
        times = self._states[slots, rows.TIME] + self._states[slots, rows.NANOS] / 1e9
        first = 1 + len(self.model.readings)
        estimates = named_columns(names[first:], table[first:])
        return pl.DataFrame([self._keys(slots), pl.Series("time", times), *estimates])

    def snapshot(self, changed_only: bool = False) -> Snapshot:
        """A copy of all states, or of those that changed since the last snapshot."""
        return next(self.snapshots(changed_only, sys.maxsize))

    def snapshots(self, changed_only: bool, most_keys: int) -> Iterator[Snapshot]:
        """The same in one or more pieces. The bank must get no row until the last is taken."""
        changed = np.flatnonzero(self._changed[: self._used])
        self._changed[changed] = 0
        alive = self._states[changed, rows.STARTED] != 0
        slots = changed[alive] if changed_only else np.flatnonzero(self._alive())
        removed = self._keys(changed[~alive])
        if self._removed is not None and len(self._removed):
            returned = self._removed.is_in(self._keys(slots).implode())
            removed.append(self._removed.filter(~returned))
        self._removed = removed.clear()
        header = self._sweep.astype("<f8").tobytes()
        for piece in np.split(slots, range(most_keys, len(slots), most_keys)):
            yield Snapshot(header, self._keys(piece), self._states[piece], removed)
            removed = removed.clear()

    def restore(self, snapshot: Snapshot) -> None:
        """Apply a snapshot on top of what the bank holds."""
        if len(snapshot.keys) and snapshot.states.shape[1] != self.model.width:
            raise UserError("The stored state was made by another model.")
        if snapshot.header:
            self._sweep[:] = np.frombuffer(snapshot.header, "<f8")
        self._tidy()
        if self._removed is None:
            self._removed = pl.Series("key", dtype=pl.String)
        for keys, states in (snapshot.removed, 0.0), (snapshot.keys, snapshot.states):
            if len(keys):
                slots = self._slots(keys)
                self._states[slots] = states

    def _batch_fields(self, keys: pl.Series | None) -> dict[str, Any]:
        if self.expire:
            self._tidy()
        slots = self._slots(pl.Series([""]) if keys is None else keys)
        return {
            "keyed": keys is not None,
            "slots": slots,
            "states": self._states,
            "keys": self._used,
            "changed": self._changed,
            "expire": self.expire or 0.0,
            "sweep": self._sweep,
        }

    def _slots(self, keys: pl.Series) -> np.ndarray:
        """Each key's place among the states, making room for new ones."""
        slots = keys.cast(pl.String).cast(self._names.dtype).to_physical().to_numpy().astype(int)
        used = max(self._used, int(slots.max(initial=-1)) + 1)
        if used > self.max_keys and len(self) + used - self._used > self.max_keys:
            raise UserError(
                f"There are more than {self.max_keys:,} keys. Check that `key` names the right "
                "column, set `expire` to forget idle keys, or raise `max_keys`."
            )
        if used > len(self._states):
            # In place, since a copy would briefly double the memory.
            room = max(used, len(self._states) * 9 // 8)
            self._states.resize((room, self.model.width), refcheck=False)
            self._changed.resize(room, refcheck=False)
        self._used, self._slots_since_tidy = used, self._slots_since_tidy + len(slots)
        return slots

    def _keys(self, slots: np.ndarray) -> pl.Series:
        return pl.Series("key", slots, pl.UInt32).cat.to(self._names.dtype).cast(pl.String)

    def _alive(self) -> np.ndarray:
        alive: np.ndarray = self._states[: self._used, rows.STARTED] != 0
        return alive

    def _clear(self) -> None:
        # polars numbers the keys, and remembers them for as long as a series of this type lives.
        self._names = pl.Series(dtype=pl.Categorical(pl.Categories.random()))
        self._states = np.zeros((0, self.model.width))
        self._changed = np.zeros(0, np.int64)
        self._used = self._slots_since_tidy = 0

    def _tidy(self) -> None:
        """Give back the memory of expired keys, once they outnumber the others."""
        if 4 * self._slots_since_tidy <= self._used:
            return
        self._slots_since_tidy = 0
        alive = self._alive()
        if 2 * np.count_nonzero(alive) >= self._used:
            return
        if self._removed is not None:
            gone = ~alive & (self._changed[: self._used] != 0)
            self._removed.append(self._keys(np.flatnonzero(gone)))
        kept = np.flatnonzero(alive)
        keys, states, changed = self._keys(kept), self._states[kept], self._changed[kept]
        self._clear()
        slots = self._slots(keys)
        self._states[slots], self._changed[slots] = states, changed
