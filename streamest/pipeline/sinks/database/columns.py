"""Rows, rejects and events as frames of the few types that a database takes."""

import msgspec
import polars as pl

from streamest.pipeline.rows import Records, beside
from streamest_connectors.batch import Reject, Request

_KEPT = (pl.Float64, pl.Int64, pl.Boolean, pl.String, pl.Binary, pl.Date, pl.Time, pl.Decimal)


def typed(records: Records, request: Request) -> pl.DataFrame:
    """The table with its time as the job read it. A date and a time of day gain `timestamp`."""
    table, times, names = records.table, records.times, request.time_columns
    if times is not None and len(names) == 1:
        # The time's column is among the first, but has another name if an estimate took its own.
        place = list(dict.fromkeys([*request.key_columns, *names])).index(names[0])
        table = table.with_columns(times.alias(table.columns[place]))
    elif times is not None:
        table = beside(times.to_frame("timestamp"), table)
    return pl.DataFrame([storable(column) for column in table])


def rejects_table(rejects: list[Reject]) -> pl.DataFrame:
    columns = {
        "place": [msgspec.json.encode(reject.where).decode() for reject in rejects],
        "reason": [reject.reason for reject in rejects],
        "text": [reject.text for reject in rejects],
    }
    return pl.DataFrame([pl.Series(name, texts, pl.String) for name, texts in columns.items()])


def storable(column: pl.Series) -> pl.Series:
    """Timestamps come out in UTC, which is also assumed of those without a zone.

    >>> storable(pl.Series([[1, 2], None])).to_list()
    ['[1,2]', None]
    """
    kind = column.dtype
    if kind in _KEPT:
        return column
    if isinstance(kind, pl.Datetime):
        return column.dt.convert_time_zone("UTC").dt.cast_time_unit("us")
    if kind.is_float():
        return column.cast(pl.Float64)
    if kind.is_integer():
        is_wide = kind in (pl.UInt64, pl.Int128, pl.UInt128)
        return column.cast(pl.Decimal(38, 0) if is_wide else pl.Int64)
    if kind == pl.Duration:
        return column.dt.to_string("iso")
    if kind.is_nested():
        encoded = column.to_frame("v").select(pl.struct("v").struct.json_encode()).to_series()
        texts = encoded.str.strip_prefix('{"v":').str.strip_suffix("}")
        return texts.set(column.is_null(), None).alias(column.name)
    return column.cast(pl.String)
