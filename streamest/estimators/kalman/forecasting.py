"""Forecasts a filter's readings at many times."""

import numpy as np
import polars as pl

from streamest.errors import UserError
from streamest.estimators.core.batches import Rows
from streamest.estimators.core.frames import split_times
from streamest.estimators.core.single import Single
from streamest.kernels import rows
from streamest.models.kalman.model import KalmanModel
from streamest.models.kalman.planning import Plans


class Forecaster:
    """A bare filter with intervals, which steps a copy of a state through rows without readings."""

    def __init__(self, model: KalmanModel, coverage: float) -> None:
        plans = Plans(model, model.layout)
        plans.add_intervals(coverage)
        self._model, self._single = model, Single(model, plan=plans.filter)
        self._single.clock.set(restarts=False)

    def table(
        self, state: np.ndarray, inputs: pl.DataFrame, times: pl.Series | None
    ) -> pl.DataFrame:
        """`inputs` has a row for each forecast, with whichever of the model's inputs are known."""
        model, single, count = self._model, self._single, len(self._model.readings)
        absent = [it for it in model.columns if it in model.readings or it not in inputs.columns]
        given = Rows(model, inputs.with_columns(pl.lit(np.nan).alias(it) for it in absent), times)
        order = np.arange(given.count)
        if times is not None:
            order = np.lexsort([part for part in split_times(times)[::-1] if part is not None])
        single.clear(1)
        single.array[0] = state
        single.array[0, [rows.DOUBT, rows.LATE_RUN]] = 0.0
        statuses, values = single.walk(given.take(order), outputs=1 + 4 * count)
        if (failed := np.flatnonzero((statuses >= rows.NO_INPUT) | (statuses == rows.LATE))).size:
            row, status = order[failed[0]], statuses[failed[0]]
            cells = {name: given.columns[name][row] for name in model.inputs}
            reason = (
                "its time is before the filter's"
                if status == rows.LATE
                else model.rejection(status, cells)
            )
            raise UserError(f"Row {row:,} cannot be forecast: {reason}.")
        by_end = values[1:, np.argsort(order)].reshape(4, count, -1)
        return pl.DataFrame(
            {
                f"{name}_{end}": by_end[k, i]
                for i, name in enumerate(model.readings)
                for k, end in enumerate(("pred", "pred_std", "low", "high"))
            }
        )
