"""Ticks as rows among a batch's others, and events as a table of their own."""

from dataclasses import replace

import numpy as np
import polars as pl

from streamest.estimators.core.batches import STATUSES
from streamest.estimators.core.watching import Noticed
from streamest.pipeline.rows import (
    OutputRows,
    Records,
    as_typed,
    beside,
    in_unit,
    integer_times,
    key_table,
)
from streamest_connectors.batch import Batch, Request, TimeSpec

_STATUS = pl.Enum([*STATUSES, "tick"])
_HAS_OFFSET = r"(Z|UTC|GMT|:\d\d(\.\d+)? ?[+-]\d\d(:?\d\d)?)$"
_MESSAGES = {
    "silent": "No row has come for {value:g}{unit}.",
    "silent_end": "Rows are coming again.",
    "stuck": "The reading {reading!r} is stuck at {value:g}.",
    "stuck_end": "The reading {reading!r} is changing again.",
    "shift": "The reading {reading!r} keeps {side} its forecast.",
    "shift_end": "The reading {reading!r} agrees with its forecast again.",
    "jump": "The readings have jumped, and the estimate has followed them.",
    "reset": "The key has started afresh.",
}


def with_ticks(
    rows: OutputRows, batch: Batch, noticed: Noticed | None, request: Request, typed: bool
) -> OutputRows:
    """`rows` are those of `batch`. Each tick goes before the row at which it fell due."""
    statuses = rows.table["status"].to_physical().cat.to(_STATUS)
    rows = replace(rows, table=rows.table.with_columns(statuses))
    if noticed is None or noticed.ticks.is_empty():
        return rows
    ticks = _as_batch(noticed.ticks, batch, request)
    status = pl.repeat("tick", ticks.height, dtype=_STATUS, eager=True).alias("status")
    copied = as_typed(ticks, request).copied if typed else ticks.copied
    table = beside(copied, noticed.estimates.insert_column(0, status))
    kept = np.arange(batch.height) if rows.kept is None else rows.kept
    order = np.argsort(np.append(noticed.ticks["row"], kept), kind="stable")

    def merged(first: pl.DataFrame, second: pl.DataFrame) -> pl.DataFrame:
        return pl.concat([first, second], how="vertical_relaxed")[order] if len(kept) else first

    def merged_series(first: pl.Series | None, second: pl.Series | None) -> pl.Series | None:
        if first is None or second is None:
            return None
        return merged(first.alias("").to_frame(), second.alias("").to_frame()).to_series()

    metadata = None
    if rows.metadata is not None:
        metadata = rows.metadata.clear(ticks.height)
        if ticks.keys is not None and "key" in metadata:
            metadata = metadata.with_columns(key=ticks.keys.cast(pl.Binary))
        metadata = merged(metadata, rows.metadata)
    return replace(
        rows,
        table=merged(table, rows.table),
        keys=merged_series(ticks.keys, rows.keys),
        times=merged_series(ticks.times, rows.times),
        numbers=merged(ticks.numbers, rows.numbers),
        metadata=metadata,
        integer_times=merged_series(integer_times(ticks, request), rows.integer_times),
        ticks=ticks.height,
    )


def event_records(rows: OutputRows, batch: Batch, noticed: Noticed, request: Request) -> Records:
    events = noticed.events
    labels = list(dict.fromkeys([*request.key_columns, *request.time_columns]))
    made = _as_batch(events, batch, request)
    copied = made.copied[:, labels]
    if batch.height and labels:  # all but a silence have a row, whose cells they repeat
        is_silence, own = events["event"] == "silent", batch.copied[events["row"]]
        copied = pl.DataFrame([cells.zip_with(is_silence, own[cells.name]) for cells in copied])
    unit = " s" if events["time"].dtype == pl.Datetime else ""
    messages = [
        _MESSAGES[event].format(
            reading=reading, value=value, unit=unit, side="above" if value > 0 else "below"
        )
        for event, reading, value in events.select("event", "reading", "value").iter_rows()
    ]
    said = pl.DataFrame({"event": events["event"], "message": pl.Series(messages, dtype=pl.String)})
    made = replace(made, copied=copied)
    table = beside(as_typed(made, request).copied, said)
    return Records(table, made.keys, made.times, None, rows.partition, integer_times(made, request))


def _as_batch(places: pl.DataFrame, batch: Batch, request: Request) -> Batch:
    """Rows that have only a key and a time, with the types of `batch`."""
    cells = {column.name: column for column in batch.copied.clear(places.height)}
    for column in key_table(places["key"], request.key_columns):
        cells[column.name] = column.cast(cells[column.name].dtype, strict=False)
    times = None
    if request.time:
        times, names = places["time"], request.time.columns
        like = batch.copied[:, names]
        like = like[places["row"]] if batch.height else like.clear(places.height)
        cells |= {column.name: column for column in _time_cells(times, request.time, like)}
        if batch.height and batch.times is not None:
            times = times.cast(batch.times.dtype)
    keys = places["key"] if request.key_columns else None
    numbers, copied = batch.numbers.clear(places.height), pl.DataFrame(list(cells.values()))
    return replace(batch, numbers=numbers, keys=keys, times=times, copied=copied, rejects=[])


def _time_cells(times: pl.Series, spec: TimeSpec, like: pl.DataFrame) -> list[pl.Series]:
    """Times as the input writes them. `like` has the cells of a nearby row for each."""
    first = like.to_series()
    if times.dtype != pl.Datetime or (spec.unit and not first.dtype.is_temporal()):
        return [_number_cells(times, spec, first.dtype).alias(first.name), *like[:, 1:]]
    utc = times.dt.replace_time_zone("UTC")
    local = utc.dt.convert_time_zone(spec.timezone or "UTC")
    if like.width > 1:
        forms = (spec.format or "").replace(".%f", "%.f").split(" ", like.width - 1)
        forms = forms if len(forms) == like.width else ["%Y-%m-%d", "%H:%M:%S%.f"]
        return [_cell(local, form, cells) for form, cells in zip(forms, like, strict=False)]
    if "%" in (spec.format or "") or first.dtype != pl.String:
        return [_cell(local, (spec.format or "").replace(".%f", "%.f"), first)]
    sample = pl.lit(first.fill_null("2000-01-01T00:00:00Z"))
    text = (
        pl.when(sample.str.contains(_HAS_OFFSET))
        .then(pl.lit(utc.dt.strftime("%Y-%m-%dT%H:%M:%S%.fZ")))
        .otherwise(pl.lit(local.dt.strftime("%Y-%m-%dT%H:%M:%S%.f")))
    )
    styled = (
        pl.when(sample.str.contains(r"^\d+:\d"))
        .then(text.str.slice(len("2000-01-01T")))
        .when(sample.str.contains(r"\d \d"))
        .then(text.str.replace("T", " "))
        .otherwise(text)
    )
    return [pl.select(styled).to_series().alias(first.name)]


def _cell(local: pl.Series, form: str, like: pl.Series) -> pl.Series:
    if isinstance(like.dtype, pl.Datetime) and like.dtype.time_zone:
        cells = local.dt.convert_time_zone(like.dtype.time_zone)
    elif like.dtype == pl.Duration:
        cells = local.dt.epoch("ns").cast(pl.Duration("ns"))
    elif like.dtype.is_temporal():
        cells = local.dt.replace_time_zone(None)
    else:
        cells = local.dt.strftime(form)
    return cells.cast(like.dtype, strict=False).alias(like.name)


def _number_cells(times: pl.Series, spec: TimeSpec, kind: pl.DataType) -> pl.Series:
    if times.dtype == pl.Datetime:
        times = in_unit(times, spec.unit or "s")
    if kind == pl.String:
        return times.cast(pl.String).str.strip_suffix(".0")
    return times.cast(kind, strict=False)
