"""A streaming DataFrame. Keys hash into buckets, and Spark stores one snapshot for each.

Spark's stateful step pays for every group, and speaks pandas, which has no exact form for a
nullable integer or a NaN beside a null. So rows pass through it by the bucket, packed as Arrow.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import msgspec
import numpy as np
import pandas as pd
import pyarrow as pa
from pyspark.sql import DataFrame, functions
from pyspark.sql.streaming.state import GroupState, GroupStateTimeout

from streamest.errors import UserError
from streamest.pipeline.state.progress import check_identity
from streamest.pipeline.state.snapshots import decode_snapshot, encode_snapshot
from streamest.spark.task import SAMPLE_ROWS, Task, chunks

# With another bucket count, a key may land where no state is to contradict it. So every
# micro-batch also visits this bucket, which holds no key.
_WITNESS = -1

_MOST_STATE_BYTES = 2**30
# Spark holds a task's output until it has many rows. Empty ones make it count bytes instead.
_BYTES_PER_ROW = 2048


def estimate(rows: DataFrame, task: Task, buckets: int) -> DataFrame:
    identity = task.prepared.identity() | {"buckets": str(buckets)}
    identity["order_by"] = str(task.prepared.job.settings.order_by)
    bucket = functions.lit(0)
    if task.keys:
        bucket = functions.pmod(functions.xxhash64(*task.keys), functions.lit(buckets))
        identity["key type"] = " ".join(
            task.schema[key].dataType.simpleString() for key in task.keys
        )
    return (
        rows.withColumn("bucket", bucket)
        .mapInArrow(partial(_pack, 4 * task.chunk_rows), "bucket long, rows binary")
        .groupBy("bucket")
        .applyInPandasWithState(
            partial(_advance, task, identity),
            outputStructType="rows binary",
            stateStructType="identity binary, snapshot binary",
            outputMode="append",
            timeoutConf=GroupStateTimeout.NoTimeout,
        )
        .dropna()
        .mapInArrow(_unpack, task.output_schema)
    )


def _pack(at_once: int, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    for number, table in enumerate(chunks(batches, at_once)):
        parts = {} if number else {_WITNESS: _encode(table[:SAMPLE_ROWS].drop_columns("bucket"))}
        table = table.sort_by("bucket")
        buckets, starts = np.unique(table["bucket"], return_index=True)
        table = table.drop_columns("bucket")
        for bucket, start, end in zip(buckets, starts, [*starts[1:], len(table)], strict=True):
            parts[int(bucket)] = _encode(table[start:end])
        yield pa.record_batch({"bucket": list(parts), "rows": list(parts.values())})


def _advance(
    task: Task,
    identity: dict[str, str],
    group: tuple[Any, ...],
    frames: Iterable[pd.DataFrame],
    state: GroupState,
) -> Iterator[pd.DataFrame]:
    """Apply a micro-batch's rows to their bucket."""
    table = pa.concat_tables(_decode(packed) for frame in frames for packed in frame["rows"])
    if state.exists:
        remedy = "Undo the change, or choose another checkpointLocation to start afresh."
        check_identity(msgspec.json.decode(state.get[0]), identity, "Spark's checkpoint", remedy)
    if group[0] == _WITNESS:
        if not state.exists:
            task.check_start(table[:SAMPLE_ROWS], more_to_come=True)
            state.update((msgspec.json.encode(identity), None))
        return

    bank = task.prepared.new_bank(sweep=False)
    if state.exists:
        bank.restore(decode_snapshot(state.get[1]))
    # The witness has judged whether plain numbers are times, so no later one can stop the query.
    converter = replace(task, settled={"kind": "number"} | task.settled).converter()
    for chunk in chunks(task.sorted(table).to_batches(), task.chunk_rows):
        packed = _encode(task.apply(bank.filter, chunk, task.read(chunk, converter)))
        yield pd.DataFrame({"rows": [packed] + [None] * (len(packed) // _BYTES_PER_ROW)})
    bank.sweep()
    snapshot = encode_snapshot(bank.snapshot())
    if len(snapshot) > _MOST_STATE_BYTES:
        raise UserError("A bucket's state is over 1 GiB. Start afresh with more buckets.")
    state.update((msgspec.json.encode(identity), snapshot))


def _unpack(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    for batch in batches:
        for packed in batch["rows"]:
            yield from _decode(packed.as_buffer()).to_batches()


def _encode(table: pa.Table) -> bytes:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    return bytes(sink.getvalue())


def _decode(packed: bytes) -> pa.Table:
    return pa.ipc.open_stream(packed).read_all()
