"""Tracks a fleet from a Kafka topic into Parquet files on Spark, exactly once.

docs/scaling.md has the spark-submit command that runs it.
"""

import argparse

from pyspark.sql import SparkSession, functions

from streamest.spark import estimate

# Spark makes null of what does not fit. Readings stay text, so that a bad one is rejected and not
# taken for a missing one.
MESSAGE = "vehicle string, time double, x string, y string"

parser = argparse.ArgumentParser(description="Run a job on a Kafka topic, with Spark.")
parser.add_argument("job", help="a job file, whose own input and output play no part")
parser.add_argument("output", help="a folder for the Parquet files")
parser.add_argument("--servers", default="127.0.0.1:9092")
parser.add_argument("--topic", default="positions")
parser.add_argument("--batch-rows", type=int, default=1_000_000)
parser.add_argument("--until-end", action="store_true", help="stop at the topic's current end")
arguments = parser.parse_args()

spark = SparkSession.builder.appName("streamest").getOrCreate()
messages = (
    spark.readStream.format("kafka")
    .option("kafka.bootstrap.servers", arguments.servers)
    .option("kafka.isolation.level", "read_committed")
    .option("subscribe", arguments.topic)
    .option("startingOffsets", "earliest")
    .option("maxOffsetsPerTrigger", arguments.batch_rows)
    .load()
)
parsed = functions.from_json(messages["value"].cast("string"), MESSAGE)
readings = messages.select(parsed.alias("message")).select("message.*")

writer = estimate(readings, arguments.job, reasons=True).writeStream.format("parquet")
if arguments.until_end:
    writer = writer.trigger(availableNow=True)
writer.start(
    arguments.output, checkpointLocation=f"{arguments.output}.checkpoint"
).awaitTermination()
