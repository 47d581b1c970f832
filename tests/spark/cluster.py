"""A Spark cluster on loopback, with two executors in processes of their own."""

import contextlib
import os
import sys
from pathlib import Path
from unittest import mock

ENVIRONMENT = {
    "SPARK_LOCAL_IP": "127.0.0.1",
    "SPARK_LOCAL_HOSTNAME": "127.0.0.1",
    "SPARK_SCALA_VERSION": "2.13",
    "PYSPARK_PYTHON": sys.executable,
    "POLARS_MAX_THREADS": "1",
}
QUIET = {"spark.ui.enabled": "false", "spark.ui.showConsoleProgress": "false"}
# For runs too short to repay the optimising compiler.
QUICK_START = {
    f"spark.{role}.extraJavaOptions": "-XX:+UseSerialGC -XX:TieredStopAtLevel=1"
    for role in ("driver", "executor")
}


def environment():
    import pyspark

    return ENVIRONMENT | {"SPARK_HOME": str(Path(pyspark.__file__).parent)}


@contextlib.contextmanager
def session(folder, settings, megabytes=1024):
    from pyspark.sql import SparkSession

    usual = {
        "spark.master": f"local-cluster[2,1,{megabytes}]",
        "spark.cores.max": "2",
        "spark.executor.memory": f"{megabytes}m",
        "spark.scheduler.minRegisteredResourcesRatio": "1",
        "spark.scheduler.maxRegisteredResourcesWaitingTime": "300s",
        "spark.sql.shuffle.partitions": "2",
        "spark.sql.warehouse.dir": str(folder / "warehouse"),
        "spark.task.maxFailures": "1",
    }
    with mock.patch.dict(os.environ, environment()):
        spark = SparkSession.builder.config(map=QUIET | usual | settings).getOrCreate()
    try:
        yield spark
    finally:
        gateway = spark.sparkContext._gateway
        spark.stop()
        # The driver's JVM would otherwise live as long as this process.
        gateway.shutdown()
        gateway.proc.stdin.close()
        gateway.proc.wait()
