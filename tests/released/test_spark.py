"""A release's Spark stream resumes from its checkpoint, and its docs' Spark example runs."""

import pytest

from tests.released import on_spark
from tests.released.samples import assert_same, stored, table


@stored("spark")
def test_it_resumes(sample):
    pytest.importorskip("streamest.spark", exc_type=ImportError)
    folder = sample / "stopped"
    on_spark.move(folder, on_spark.FOLDER, folder.as_uri().encode())
    on_spark.launch(folder)
    assert (sample / "expected/out.parquet").exists()
    for path in sample.glob("expected/*"):
        assert_same(on_spark.written(folder / path.stem), table(path))
