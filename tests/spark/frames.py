"""Jobs and data, and ways to get their results from Spark and from the command line."""

import numpy as np
import polars as pl
from polars.testing import assert_frame_equal

from tests.pipeline.jobs import TRACKING, readings, streamest, write_job

KEYED = {"key": "id", "time": "t"}
MEAN = {"motion": "level", "drift": 0, "measure": {"x": 1}}
RADAR = {
    "motion": "constant_velocity",
    "quantities": ["east"],
    "drift": 0.5,
    "x0": [1, 0],
    "P0": [[100, 0], [0, 1]],
    "measure": {"x": {"of": "hypot(east, 5 + y * y)", "std": 3.0}},
}
JOBS = {
    "kalman": KEYED | {"kalman": TRACKING, "expire": 60},
    "expressions": KEYED | {"kalman": RADAR},
    "rls": KEYED | {"rls": {"target": "x", "features": ["y", "t"], "forgetting": 0.99}},
}


def gappy(rows, keys=20):
    """Readings in order of time, of which one in eleven lacks x."""
    return readings(rows, keys).with_columns(x=pl.when(pl.col("t") % 11 != 5).then("x"))


def shuffled(frame):
    return frame[np.random.default_rng(0).permutation(len(frame))]


def to_spark(spark, frame):
    return spark.createDataFrame(shuffled(frame).to_arrow()).repartition(2)


def collected(dataframe):
    return pl.DataFrame(dataframe.toArrow())


def by_command(command, frame, job, folder):
    """The output for rows in this order. It goes through JSON or CSV, where NaN is empty."""
    frame.write_parquet(folder / "in.parquet")
    unset = {"key": None, "time": None, "kalman": None}
    streamest(command, write_job(folder, **unset | job, input="in.parquet"))
    return pl.read_csv(folder / "out.csv", infer_schema_length=None)


def assert_same(found, expected, by="t"):
    assert_frame_equal(found.sort(by), expected.sort(by), check_exact=True, check_dtypes=False)


class Stream:
    """Parquet files in, and Parquet files out. Each run resumes from the checkpoint."""

    def __init__(self, spark, folder):
        self.spark, self.folder, self.files = spark, folder, 0
        (folder / "arrivals").mkdir()

    def add(self, frame):
        self.files += 1
        path = self.folder / "arrivals" / f"{self.files}.parquet"
        shuffled(frame).write_parquet(path)
        self.schema = self.spark.read.parquet(str(path)).schema

    def source(self):
        return self.spark.readStream.schema(self.schema).parquet(str(self.folder / "arrivals"))

    def run(self, job, **options):
        from streamest.spark import estimate

        output, checkpoint = str(self.folder / "estimates"), str(self.folder / "checkpoint")
        writer = estimate(self.source(), job, **{"buckets": 4} | options).writeStream
        writer = writer.format("parquet").trigger(availableNow=True)
        writer.start(output, checkpointLocation=checkpoint).awaitTermination()
        return collected(self.spark.read.parquet(output))
