"""Fixed-interval smoothing: every row's estimate from all the rows of its key."""

import numpy as np
import polars as pl

from streamest.errors import UserError
from streamest.estimators.core.bank import StateBank
from streamest.estimators.core.batches import Estimates, Rows, estimate_rows, walk
from streamest.kernels import rows
from streamest.kernels.kalman.smoother import smooth_rows
from streamest.models.kalman.model import KalmanModel
from streamest.models.kalman.planning import allow_smoothing
from streamest.models.model import Model


def smooth_keyed(
    bank: StateBank, numbers: pl.DataFrame, keys: pl.Series | None, times: pl.Series | None
) -> Estimates:
    """What `bank.filter` takes and gives, with hindsight. The bank's own states play no part."""
    return smooth(bank.model, Rows(bank.model, numbers, times), keys, bank.detail, bank.expire)


def smooth(
    model: Model, given: Rows, keys: pl.Series | None, detail: str, expire: float | None = None
) -> Estimates:
    if not isinstance(model, KalmanModel):
        raise UserError(
            "Only a Kalman filter can smooth. Least squares has no motion to go back by."
        )
    slots = np.zeros(given.count, np.int64)
    if keys is not None:
        slots = keys.rank("dense").to_numpy().astype(np.int64) - 1
    # Sweeps free memory across keys, which is not needed when they come one after another.
    fields = {"expire": expire or 0.0, "sweep": np.full(1, np.inf)}
    order = None if keys is None else np.argsort(slots, kind="stable")
    if model.settings.rewind:
        order = _as_rewound(model, given, slots, fields)
    if order is not None:
        given, slots = given.take(order), slots[order]

    plain = model.replace(rewind=0, lag=0, forecast=0.0)
    plan, longest = plain.plan(), int(np.bincount(slots).max(initial=0))
    allow_smoothing(plain, plan)
    plan.set(filtered=np.empty(longest * plain.width), most_late=model.layout.most_late)
    fields |= {"slots": slots, "states": np.zeros(plain.width), "changed": np.zeros(1, np.int64)}
    smoothed = estimate_rows(smooth_rows, plain, plan, given, detail, **fields)
    if order is None:
        return smoothed
    back = np.empty_like(order)
    back[order] = np.arange(len(order))
    rejected = {int(order[row]): reason for row, reason in smoothed.rejected.items()}
    return Estimates(smoothed.table[back], dict(sorted(rejected.items())))


def _as_rewound(
    model: KalmanModel, given: Rows, slots: np.ndarray, fields: dict[str, object]
) -> np.ndarray:
    """The order in which the filter ends up having applied the rows, key by key."""
    count = int(slots.max(initial=0)) + 1
    states, changed = np.zeros((count, model.width)), np.zeros(count, np.int64)
    batch = given.plan(keyed=True, slots=slots, states=states, changed=changed, **fields)
    # Without the gate, only a clock that went back makes a reset.
    plan = model.plan()
    plan.set(runs_at=0)
    statuses, _ = walk(rows.filter_rows, plan, batch)
    whole, nanos = given.times
    frame = pl.DataFrame({"slot": slots, "status": statuses, "whole": whole})
    frame = frame.with_columns(nanos=0.0 if nanos is None else nanos).with_row_index()
    status, track = pl.col("status"), ["slot", "track"]
    applied = (status != rows.LATE) & (status < rows.NO_INPUT)
    place = pl.struct("whole", "nanos").rank("dense").cast(pl.Int64)
    frame = frame.with_columns(track=(status == rows.RESET).cum_sum().over("slot"), place=place)
    # A row that was not applied stays behind the newest that had been.
    newest = pl.when(applied).then("place").otherwise(0).cum_max().over(track)
    frame = frame.sort(*track, pl.when(applied).then("place").otherwise(newest), "index")
    return frame["index"].to_numpy().astype(np.int64)
