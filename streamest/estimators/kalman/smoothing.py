"""Fixed-interval smoothing: every row's estimate from all the rows of its key."""

import numpy as np
import polars as pl

from streamest.errors import UserError
from streamest.estimators.core.bank import StateBank
from streamest.estimators.core.batches import Estimates, Rows, named_estimates
from streamest.estimators.core.states import States
from streamest.kernels import rows
from streamest.kernels.kalman.smoothing_pass import SmoothingPlan, smooth_rows
from streamest.models.kalman.model import KalmanModel
from streamest.models.model import Model
from streamest.models.state import Part


def smooth_keyed(
    bank: StateBank, numbers: pl.DataFrame, keys: pl.Series | None, times: pl.Series | None
) -> Estimates:
    """What `bank.filter` takes and gives, with hindsight. The bank's own states play no part."""
    given = Rows(bank.model, numbers, times)
    return smooth(bank.model, given, keys, bank.detail, bank.expire, bank.restarts)


def smooth(
    model: Model,
    given: Rows,
    keys: pl.Series | None,
    detail: str,
    expire: float | None = None,
    restarts: bool = True,
) -> Estimates:
    if not isinstance(model, KalmanModel):
        raise UserError(
            "Only a Kalman filter can smooth. Least squares has no motion to go back by."
        )
    slots = np.zeros(given.count, np.int64)
    if keys is not None:
        slots = keys.rank("dense").to_numpy().astype(np.int64) - 1
    order = None if keys is None else np.argsort(slots, kind="stable")
    if model.settings.rewind:
        ungated = model.replace(gate=None, jumps=None)  # so that only a clock makes a reset
        count = int(slots.max(initial=0)) + 1
        order = _as_rewound(States(ungated, count, expire=expire, restarts=restarts), given, slots)
    if order is not None:
        given, slots = given.take(order), slots[order]

    plain = model.replace(rewind=0, lag=0, forecast=0.0)
    plans, schema = plain.plans(), plain.schema.extended([Part("row_number")])
    plans.filter.set(width=schema.width)
    plans.reporter.set(widen=None)  # hindsight has settled what the gate doubted
    longest = int(np.bincount(slots).max(initial=0))
    own = SmoothingPlan(smoother=plans.smoother(), slots=slots)
    own.set(
        forecasts=len(plain.output_names("prediction")) - 1, verdict_at=schema.at("gate.lineage")
    )
    own.set(filtered=np.empty(longest * schema.width), parents=np.empty(longest, np.int64))
    state = States(plain, plan=plans.filter, schema=schema, expire=expire, restarts=restarts)
    results = state.load(given, None, detail)
    state.run(smooth_rows, own)
    smoothed = named_estimates(plain, given, detail, *results)
    if order is None:
        return smoothed
    back = np.empty_like(order)
    back[order] = np.arange(len(order))
    rejected = {int(order[row]): reason for row, reason in smoothed.rejected.items()}
    return Estimates(smoothed.table[back], dict(sorted(rejected.items())))


def _as_rewound(states: States, given: Rows, slots: np.ndarray) -> np.ndarray:
    """The order in which the filter ends up having applied the rows, key by key."""
    statuses, _ = states.walk(given, slots, outputs=0)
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
