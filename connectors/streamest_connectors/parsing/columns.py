"""Single columns of a frame as numbers or times, read by the same rules as a file's."""

import polars as pl

from streamest_connectors.batch import Batch, Request, TimeSpec
from streamest_connectors.errors import UserError
from streamest_connectors.parsing.frames import frame_batch


def as_numbers(column: pl.Series) -> pl.Series:
    """The column as Float64, with null for a missing reading. Anything else is refused.

    >>> as_numbers(pl.Series("x", ["1.5", "NA"])).to_list()
    [1.5, None]
    """
    kind = column.dtype
    if kind == pl.Float64:
        return column
    if kind.is_numeric() or kind == pl.Boolean:
        return column.cast(pl.Float64)
    name = column.name or "value"
    batch = frame_batch(column.to_frame(name), Request((name,)))
    return _without_rejects(batch).numbers.to_series()


def as_times(column: pl.Series) -> pl.Series:
    """The column as Datetime for timestamps and durations, or as Float64 for plain numbers.

    A missing time stays null, and text that is no time is refused.

    >>> as_times(pl.Series("t", ["2024-03-14 09:00", None])).to_list()
    [datetime.datetime(2024, 3, 14, 9, 0), None]
    """
    if column.dtype == pl.Datetime:
        return column
    if column.dtype.is_numeric() or column.dtype == pl.Null:
        return as_numbers(column)
    name, present = column.name or "time", column.is_not_null()
    batch = frame_batch(column.filter(present).to_frame(name), Request((), time=TimeSpec((name,))))
    times = _without_rejects(batch, present.arg_true()).times
    assert times is not None
    return times.clear(column.len()).scatter(present.arg_true(), times)


def _without_rejects(batch: Batch, rows: pl.Series | None = None) -> Batch:
    if batch.rejects:
        first = batch.rejects[0]
        row = first.where["row"] if rows is None else rows[first.where["row"]]
        raise UserError(f"In row {row}, {first.reason}.")
    return batch
