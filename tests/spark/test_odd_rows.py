"""Wrong clocks and wild readings cost only themselves on Spark too."""

import polars as pl
import pytest

from streamest import UserError, estimate
from tests.pipeline.odd_rows import MODELS, START, clean_feed, others, with_odd_rows
from tests.spark.frames import KEYED, Stream, assert_same, collected, to_spark

JOB = KEYED | {"keep": "odd", "expire": "1h"} | MODELS["kalman"]


def expected(frame, job=JOB):
    return others(estimate(frame, job).fill_nan(None))


@pytest.fixture
def clean():
    """One of its clocks is two hours ahead."""
    return clean_feed(600, keys=4).with_columns(pl.col("t") + 7200 * (pl.col("id") == "s3"))


def test_in_a_batch(spark, on_spark, clean):
    frame = clean
    for kind in "2099", "ms", "1970", "2099 burst":
        frame = with_odd_rows(frame, kind, 300)
    found = collected(on_spark.estimate(to_spark(spark, frame), JOB))
    assert_same(others(found), expected(clean))


def test_in_a_stream_across_restarts(spark, tmp_path, clean):
    stream = Stream(spark, tmp_path)
    first = with_odd_rows(with_odd_rows(clean[:300], "2099", 100), "ms", 201)
    backlog = clean[200:290].with_columns(odd=True)
    huge = clean[-2:-1].with_columns(pl.col("t") + 4, x=1e308, odd=True)
    for part in first, clean[300:400], pl.concat([backlog, clean[400:], huge]):
        stream.add(part)
        found = stream.run(JOB, buckets=1)
    assert_same(others(found), expected(clean))
    statuses = found.filter("odd", pl.col("t") < START + 1e4)["status"]
    assert dict(statuses.value_counts().rows()) == {"late": 90, "outlier": 1}


def test_a_clock_that_restarts_keeps_its_fit(spark, on_spark):
    frame = clean_feed(400, keys=1).with_row_index("n").cast({"n": pl.Int64})
    frame = frame.with_columns(t=(pl.col("t") - START) % 300)
    job = KEYED | {"order_by": "n", "keep": ["n", "odd"]} | MODELS["rls"]
    found = collected(on_spark.estimate(to_spark(spark, frame), job))
    assert_same(found, expected(frame, job), by="n")
    assert (found["status"] == "late").sum() <= 3
    assert found.filter(status="reset")["y_coef_std"].item() < 0.05


def test_a_key_of_two_columns(spark, on_spark):
    frame = clean_feed(300).with_columns(site=pl.col("t").cast(pl.Int64) % 2)
    job = JOB | {"key": ["id", "site"]}
    found = collected(on_spark.estimate(to_spark(spark, frame), job))
    assert_same(found, expected(frame, job))
    assert len(collected(on_spark.smooth(to_spark(spark, frame), job))) == 300


@pytest.mark.parametrize("key", ["every", "silent_after", "events"])
def test_what_spark_cannot_offer_is_refused_by_name(spark, on_spark, key):
    with pytest.raises(UserError, match=f"'{key}'"):
        on_spark.estimate(spark.range(1), JOB | {key: "10s"})
