"""The same jobs on Apache Spark, for batch and streaming DataFrames."""

import os
import shutil

try:
    import pandas  # noqa: F401
    from pyspark import TaskContext
    from pyspark.sql import SparkSession
except ModuleNotFoundError as error:
    raise ImportError(
        f"streamest.spark needs the package {error.name}. "
        'Install the extra: pip install ".[spark]" in a checkout of streamest.'
    ) from error

# A running session or task has its Java already, and a client of Spark Connect needs none.
if not (
    shutil.which("java")
    or any(map(os.environ.get, ("JAVA_HOME", "SPARK_REMOTE")))
    or TaskContext.get()
    or SparkSession.getActiveSession()
):
    raise ImportError(
        "streamest.spark needs Java 17 or later. Put java on PATH, or set JAVA_HOME to its folder."
    )

from streamest.spark.jobs import estimate, smooth

__all__ = ["estimate", "smooth"]
