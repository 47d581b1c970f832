"""A finite DataFrame. Spark sorts it, so that each task gets whole keys, one after another."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial

import pyarrow as pa
from pyspark.sql import DataFrame, functions, types

from streamest.spark.selection import without_rows
from streamest.spark.task import Task, chunks, to_polars


def estimate(rows: DataFrame, task: Task) -> DataFrame:
    return arranged(rows, task).mapInArrow(partial(_filter, task), task.output_schema)


def smooth(rows: DataFrame, task: Task) -> DataFrame:
    # A model that cannot smooth says so now.
    nothing = without_rows(rows)
    task.apply(task.plan.new_bank().smooth, nothing, task.read(nothing, task.converter()))
    return arranged(rows, task).mapInArrow(partial(_smooth, task), task.output_schema)


def arranged(rows: DataFrame, task: Task) -> DataFrame:
    order = [functions.asc_nulls_last(name) for name in task.order]
    if task.key is None:
        return rows.repartition(1).sortWithinPartitions(*order)
    key = functions.col(task.key)
    if isinstance(task.schema[task.key].dataType, types.FractionalType):
        key = key.cast("string")  # to the bank, 0.0 and -0.0 are two keys
    return rows.repartition(key).sortWithinPartitions(key, *order)


def _filter(task: Task, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    bank, converter = task.plan.new_bank(sweep=False), task.converter()
    for chunk in chunks(batches, task.chunk_rows):
        batch = task.read(chunk, converter)
        yield from task.apply(bank.filter, chunk, batch).to_batches()
        if batch.keys is not None and batch.height:
            # Only the last key can have more rows, so the others give back their memory.
            held, bank = bank.snapshot(), task.plan.new_bank(sweep=False)
            last = (held.keys == batch.keys[-1]).to_numpy()
            bank.restore(replace(held, keys=held.keys.filter(last), states=held.states[last]))


def _smooth(task: Task, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    bank, converter = task.plan.new_bank(), task.converter()
    for table in _whole_keys(chunks(batches, task.chunk_rows), task.key):
        smoothed = task.apply(bank.smooth, table, task.read(table, converter))
        yield from smoothed.to_batches(task.chunk_rows)


def _whole_keys(tables: Iterable[pa.Table], key: str | None) -> Iterator[pa.Table]:
    """The same rows, cut only where a key begins."""
    held: list[pa.Table] = []
    for table in tables:
        start = 0
        if key is not None:
            keys = to_polars(table.select([key])).to_series()
            start = keys.eq_missing(keys[-1:]).arg_true()[0]
        if start:
            yield pa.concat_tables([*held, table[:start]])
            held = []
        held.append(table[start:])
    if held:
        yield pa.concat_tables(held)
