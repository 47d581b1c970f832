"""A finite DataFrame. Spark gives each task all the rows of some keys, and sorts them."""

from collections.abc import Iterable, Iterator
from functools import partial

import pyarrow as pa
from pyspark.sql import DataFrame, functions

from streamest.estimators.kalman.smoothing import smooth_keyed
from streamest.spark.selection import without_rows
from streamest.spark.task import Task, chunks, to_polars


def estimate(rows: DataFrame, task: Task) -> DataFrame:
    return arranged(rows, task).mapInArrow(partial(_filter, task), task.output_schema)


def smooth(rows: DataFrame, task: Task) -> DataFrame:
    # A model that cannot smooth says so now.
    nothing = without_rows(rows)
    task.apply(
        partial(smooth_keyed, task.prepared.new_bank()),
        nothing,
        task.read(nothing, task.converter()),
    )
    return arranged(rows, task, key_by_key=True).mapInArrow(
        partial(_smooth, task), task.output_schema
    )


def arranged(rows: DataFrame, task: Task, key_by_key: bool = False) -> DataFrame:
    """Keys are left interleaved where that will do, since Spark sorts by time much faster."""
    order = [functions.asc_nulls_last(name) for name in task.order]
    if not task.keys:
        return rows.repartition(1).sortWithinPartitions(*order)
    return rows.repartition(*task.keys).sortWithinPartitions(*task.keys * key_by_key, *order)


def _filter(task: Task, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    # Only in order of time does one key's clock show that another has expired.
    bank, converter = (
        task.prepared.new_bank(sweep=not task.prepared.job.settings.order_by),
        task.converter(),
    )
    for chunk in chunks(batches, task.chunk_rows):
        yield from task.apply(bank.filter, chunk, task.read(chunk, converter)).to_batches()


def _smooth(task: Task, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    bank, converter = task.prepared.new_bank(), task.converter()
    for table in _whole_keys(chunks(batches, task.chunk_rows), task.keys):
        smoothed = task.apply(partial(smooth_keyed, bank), table, task.read(table, converter))
        yield from smoothed.to_batches(task.chunk_rows)


def _whole_keys(tables: Iterable[pa.Table], columns: list[str]) -> Iterator[pa.Table]:
    """The same rows, cut only where a key begins."""
    held: list[pa.Table] = []
    for table in tables:
        start = 0
        if columns:
            keys = to_polars(table.select(columns)).to_struct()
            start = keys.eq_missing(keys[-1:]).arg_true()[0]
        if start:
            yield pa.concat_tables([*held, table[:start]])
            held = []
        held.append(table[start:])
    if held:
        yield pa.concat_tables(held)
