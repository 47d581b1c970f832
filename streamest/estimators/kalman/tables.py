"""A filter's frames: whatever users pass in, and forecasts for many times."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import narwhals as nw
import numpy as np
import polars as pl

from streamest.errors import UserError
from streamest.estimators.core.containers import as_frame
from streamest.estimators.core.frames import column_names, floats, to_polars
from streamest.kernels import rows
from streamest.models.kalman.model import KalmanModel
from streamest_connectors.parsing.columns import as_times
from streamest_connectors.parsing.series import to_series
from streamest_connectors.parsing.spans import span_seconds

_ROWS_FOR_A_STEP = 1000
_MOST_STEPS = 10_000_000


def read_frame(model: KalmanModel, data: Any, readings: Any = None) -> Any:
    """`data`, and any separate `readings`, as one frame that has the time as a column."""
    timed = [] if model.time is None else [model.time]
    inputs = [name for name in model.columns if name not in model.readings]

    def array_columns(count: int) -> Sequence[str]:
        if readings is not None:
            return [*timed, *inputs]
        return model.columns if count == len(model.columns) else [*timed, *model.columns]

    frame = as_frame(_renamed(data, model) if readings is None else data, array_columns, model.time)
    if readings is None:
        return frame
    given = to_polars(as_frame(_renamed(readings, model), lambda _: model.readings))
    if len(given) != len(frame):
        raise UserError(f"There are {len(frame):,} rows, and readings for {len(given):,}.")
    if not set(given.columns).isdisjoint(model.readings):  # as in a sample, the rest are missing
        absent = [name for name in model.readings if name not in given.columns]
        given = given.with_columns(pl.lit(None, pl.Float64).alias(name) for name in absent)
    wanted = [name for name in column_names(frame) if name not in given.columns]
    return given.with_columns(to_polars(frame, wanted).get_columns())


def _renamed(data: Any, model: KalmanModel) -> Any:
    """A Series or a list holds the readings of a filter that has only one, whatever its name."""
    if (
        isinstance(data, list | tuple)
        and data
        and not isinstance(data[0], list | tuple | np.ndarray)
    ):
        return np.array(data, object)
    if not nw.dependencies.is_into_series(data):
        return data
    series = nw.from_native(data, series_only=True)
    if len(series) and isinstance(series[0], dict):  # river's form for several targets
        return pl.DataFrame(series.to_list(), infer_schema_length=None, strict=False)
    return series.alias(model.readings[0]).to_native() if len(model.readings) == 1 else data


@dataclass(frozen=True)
class FrameStyle:
    """What a filter's last frame was like, so that forecasts can be given alike."""

    is_pandas: bool = False
    time_is_index: bool = False
    has_timestamps: bool = False
    zone: str | None = None
    step: float | None = None

    @classmethod
    def of(cls, data: Any, times: pl.Series | None) -> "FrameStyle":
        is_pandas = hasattr(data, "iloc")
        if times is None:
            return cls(is_pandas)
        latest = as_times(times.tail(_ROWS_FOR_A_STEP))
        is_dated = latest.dtype == pl.Datetime
        steps = np.diff(floats(latest.dt.epoch("us") if is_dated else latest)) / (
            1e6 if is_dated else 1
        )
        step = float(np.median(steps[steps > 0])) if (steps > 0).any() else None
        is_index = is_pandas and times.name not in getattr(data, "columns", ())
        zone = getattr(latest.dtype, "time_zone", None)
        return cls(is_pandas, is_index, is_dated, zone, step)

    @classmethod
    def of_times(cls, times: Any, usual: "FrameStyle") -> "FrameStyle":
        """The style for forecasts at these times: pandas' own, for its Series or index."""
        is_index = hasattr(times, "get_loc")
        return cls(True, is_index) if is_index or hasattr(times, "iloc") else usual

    def times_after(self, whole: float, nanos: float, spans: np.ndarray) -> pl.Series:
        if not self.has_timestamps:
            return pl.Series(whole + nanos / 1e9 + spans)
        micros = int(whole) * 10**6 + int(nanos) // 1000 + np.rint(1e6 * spans).astype(np.int64)
        return pl.Series(micros).cast(pl.Datetime("us", self.zone))

    def shown(self, table: pl.DataFrame) -> Any:
        if not self.is_pandas:
            return table
        return (
            table.to_pandas().set_index(table.columns[0])
            if self.time_is_index
            else table.to_pandas()
        )


def future_rows(
    model: KalmanModel,
    state: np.ndarray,
    style: FrameStyle,
    steps: int | None,
    step: Any,
    times: Any,
    inputs: Any,
) -> tuple[pl.DataFrame, pl.Series | None]:
    """The inputs and the times that the arguments of `forecast_many` stand for."""
    known, when = pl.DataFrame(), None
    if inputs is not None:
        frame = as_frame(inputs, lambda _: model.inputs, model.time)
        wanted = [it for it in column_names(frame) if it in (model.time, *model.columns)]
        known = to_polars(frame, wanted)
        when = known[model.time] if model.time in known.columns else None
    if (times is not None or step is not None) and model.time is None:
        raise UserError("This filter has no `time`, so give only `steps`.")
    if times is not None:
        when = to_series(times if hasattr(times, "dtype") else np.array(list(times), object))
    counts = {len(it) for it in (inputs, when) if it is not None} | ({steps} - {None})
    if len(counts) != 1:
        raise UserError("Give `steps`, `times` or `inputs`, and let them agree on how many rows.")
    count = counts.pop()
    if not isinstance(count, int | np.integer) or not 0 <= count <= _MOST_STEPS:
        raise UserError(f"steps must be a whole number up to {_MOST_STEPS:,}, not {count!r}.")
    if model.time is not None and when is None:
        usual = style.step or float(f"{state[rows.USUAL_STEP]:.9g}")
        span = usual if step is None else span_seconds(step, "step")
        if not span > 0:
            raise UserError("The filter has no usual step yet. Give a positive `step`, or `times`.")
        when = style.times_after(
            state[rows.TIME], state[rows.NANOS], span * np.arange(1, count + 1)
        )
    if not known.width:
        known = pl.DataFrame({"": np.zeros(count)})
    return known, None if when is None else when.alias(model.time or "")
