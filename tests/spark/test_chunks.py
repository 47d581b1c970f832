import itertools

import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st


@given(keys=st.lists(st.integers(0, 5)), arriving=st.integers(1, 9), rows=st.integers(1, 9))
def test_rows_are_regrouped_without_loss_or_a_split_key(on_spark, keys, arriving, rows):
    table = pa.table({"key": pa.array(sorted(keys), pa.int64())})
    chunks = list(on_spark.task.chunks(table.to_batches(arriving), rows))
    assert all(0 < len(chunk) <= rows for chunk in chunks)
    parts = [part["key"].to_pylist() for part in on_spark.batch._whole_keys(chunks, ["key"])]
    assert list(itertools.chain(*parts)) == sorted(keys)
    assert all(before[-1] != after[0] for before, after in itertools.pairwise(parts))
