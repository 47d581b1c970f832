"""Runs the stream in a folder, and the Spark example of the docs if that is there too.

It has a process of its own, since a process can hold only one Spark session in its life.
"""

import os
import subprocess
import sys
from pathlib import Path

import polars as pl

from tests.spark.cluster import QUICK_START, session

SCHEMA = "id string, t double, x double"
FOLDER = b"file:///FOLDER"  # stands for the folder in Spark's list of the files that it has read


def launch(folder):
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, "-m", "tests.released.on_spark"]
    subprocess.run(command, cwd=folder, env=environment, check=True, timeout=600)


def move(folder, old, new):
    for path in folder.glob("checkpoint/sources/0/[0-9]*"):
        path.write_bytes(path.read_bytes().replace(old, new))


def written(folder):
    return pl.read_parquet(folder / "*.parquet").sort("id", "t")


def main():
    from streamest.spark import estimate

    settings = {"spark.master": "local[1]", "spark.log.level": "OFF"}
    with session(Path.cwd(), QUICK_START | settings) as spark:
        # Spark would pass over an unpacked file, whose date is long before those it has read.
        source = spark.readStream.schema(SCHEMA).option("maxFileAge", "99999d").parquet("logs")
        writer = estimate(source, "job.toml", buckets=4).writeStream.format("parquet")
        query = writer.trigger(availableNow=True).start("out", checkpointLocation="checkpoint")
        query.awaitTermination()
        if (example := Path("example.py")).exists():
            exec(example.read_text("utf-8"), {"spark": spark, "streaming_dataframe": source})
            for query in spark.streams.active:
                query.processAllAvailable()
                query.stop()


if __name__ == "__main__":
    main()
