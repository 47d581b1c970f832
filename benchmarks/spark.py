"""The tracking job on two Spark executors, against filterpy and against doing no work at all.

Times are CPU, summed over the driver, the executors and their Python workers.
"""

import os
import tempfile
import tomllib
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import psutil
import pyarrow as pa

from benchmarks.measure import best_times, report
from benchmarks.peers.tracker import STATES, Tracker
from benchmarks.processes import TRACKING_JOB
from streamest.pipeline.job.job import load_job
from streamest.spark import estimate
from streamest.spark.batch import arranged
from streamest.spark.selection import select
from tests.spark.cluster import session

JOB = tomllib.loads(TRACKING_JOB)
ROWS, KEYS = 10_000_000, 100_000
FILTERPY_SHARE = 50  # filterpy gets one key in so many, with all of its rows
STREAM_ROWS, STORED_KEYS = 3_000_000, 1_000_000


def cpu_seconds() -> float:
    processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
    return sum(sum(process.cpu_times()[:4]) for process in processes)


def log(rows: int, keys: int, start: float = 0) -> pl.DataFrame:
    """Each key reports once a second, and the keys come in no order."""
    random, times = np.random.default_rng(0), start + np.arange(rows) / keys
    frame = pl.DataFrame({"id": np.resize(random.permutation(keys), rows), "t": times})
    return frame.with_columns(
        id="vehicle-" + pl.col("id").cast(pl.String),
        x=0.1 * times + random.normal(0, 3, rows),
        y=random.normal(0, 3, rows),
    )


def on_filterpy(rows: pd.DataFrame) -> pd.DataFrame:
    tracker, rows = Tracker(), rows.sort_values("t")
    return pd.DataFrame(map(tracker.step, *(rows[name].tolist() for name in rows.columns)))


def pass_through(names: list[str], batches):
    for batch in batches:
        key, time, x, _ = batch.columns
        status = pa.repeat("ok", len(batch))
        yield pa.record_batch([key, time, status, *[x] * (len(names) - 3)], names)


def drain(dataframe) -> None:
    dataframe.write.format("noop").mode("overwrite").save()


def batches(spark, folder: Path) -> None:
    frame = log(ROWS, KEYS)
    frame.write_parquet(folder / "all.parquet", row_group_size=2**18)
    share = frame.filter(pl.col("id").is_in(frame["id"][: KEYS // FILTERPY_SHARE].implode()))
    share.write_parquet(folder / "share.parquet")
    whole, part = (spark.read.parquet(str(folder / f"{name}.parquet")) for name in ("all", "share"))

    id, *numbers = Tracker().step("", 0, 0, 0)
    schema = ", ".join([f"{id} string", *(f"{name} double" for name in numbers)])
    peer = part.groupBy("id").applyInPandas(on_filterpy, schema)
    # This also starts the workers, and loads the kernels. filterpy's vague prior fades in time.
    answers = (pl.DataFrame(each.where("t > 90").toArrow()) for each in (estimate(part, JOB), peer))
    np.testing.assert_allclose(*(each.sort("t")[STATES] for each in answers), atol=1e-6)

    rows, task = select(whole, load_job(JOB), reasons=False)
    idle = partial(pass_through, task.output_schema.names), task.output_schema
    contenders = {
        "ours": estimate(whole, JOB),
        "sorted": arranged(rows, task).mapInArrow(*idle),
        "unsorted": whole.repartition("id").mapInArrow(*idle),
        "filterpy": peer,
    }
    runs = {name: partial(drain, dataframe) for name, dataframe in contenders.items()}
    seconds = best_times(runs, repeats=2, clock=cpu_seconds)
    ours = seconds["ours"]
    report(f"batch, {ROWS:,} rows of {KEYS:,} keys", 1e6 * ours / ROWS, "µs/row")
    report(
        "  filterpy under applyInPandas, per row",
        seconds["filterpy"] * FILTERPY_SHARE / ours,
        at_least=10,
        note=f"on {len(share):,} of the rows",
    )
    report(
        "  of a pass-through with the same shuffle and sort", ours / seconds["sorted"], at_most=1.5
    )
    report("  of a pass-through with the shuffle alone", ours / seconds["unsorted"], at_most=1.5)


def stream(spark, folder: Path) -> None:
    """Micro-batches that differ in their rows, or in the keys that are stored."""
    arrivals = folder / "arrivals"
    arrivals.mkdir()
    source = spark.readStream.schema("id string, t double, x double, y double")
    writer = estimate(source.parquet(str(arrivals)), JOB).writeStream.format("noop")
    query = writer.start(checkpointLocation=str(folder / "checkpoint"))

    def cost(rows: int, keys: int) -> float:
        number = len(list(arrivals.iterdir()))
        log(rows, keys, start=1e4 * number).write_parquet(folder / "next", row_group_size=2**18)
        before = cpu_seconds()
        (folder / "next").rename(arrivals / f"{number}.parquet")
        query.processAllAvailable()
        return cpu_seconds() - before

    empty = min(cost(1000, 1000) for _ in range(6))
    busy = min(cost(STREAM_ROWS, 1000) for _ in range(2))
    cost(STORED_KEYS, STORED_KEYS)
    laden = min(cost(1000, 1000) for _ in range(3))
    query.stop()
    report("stream, a micro-batch with few rows and keys", empty, "s")
    report("  and for each row", 1e6 * (busy - empty) / STREAM_ROWS, "µs")
    report("  and for each stored key", 1e6 * (laden - empty) / STORED_KEYS, "µs")
    report("  the state of a key", 8 * load_job(JOB).prepare().model.width, "bytes")


def run() -> None:
    # The executors' Python imports this module.
    os.environ["PYTHONPATH"] = str(Path(__file__).parents[1])
    settings = {"spark.log.level": "ERROR"}
    with tempfile.TemporaryDirectory() as name, session(Path(name), settings, 3072) as spark:
        batches(spark, Path(name))
        stream(spark, Path(name))
