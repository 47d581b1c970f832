"""The checkpoint folder of a Spark stream after one micro-batch, and the docs' example."""

import shutil
from pathlib import Path

from tests.pipeline.jobs import write_job
from tests.released import on_spark
from tests.released.make_checkpoints import MODELS
from tests.released.make_examples import blocks
from tests.released.readings import STOP, tidy, untidy


def make(folder, checkout):
    sample, live = folder / "stream", Path("live").resolve()
    (live / "logs").mkdir(parents=True)
    write_job(live, expire=60, **MODELS["motion"])
    # Spark sorts each micro-batch, so a wrong clock would make all the later rows late.
    rows = untidy().select("id", tidy()["t"], "x")
    rows[:STOP].write_parquet(live / "logs/1.parquet")
    on_spark.launch(live)
    shutil.rmtree(live / "out")
    # Hadoop's hidden checksum files are optional, and would not match the changed paths.
    stopped = shutil.copytree(live, sample / "stopped", ignore=shutil.ignore_patterns(".*"))
    on_spark.move(stopped, live.as_uri().encode(), on_spark.FOLDER)

    [example] = blocks(checkout / "docs/scaling.md", "python")
    for place in live, stopped:
        rows[STOP:].write_parquet(place / "logs/2.parquet")
        (place / "example.py").write_text(example, "utf-8")
    on_spark.launch(live)
    (sample / "expected").mkdir()
    for name in "out", "tracks", "smoothed", "live":
        on_spark.written(live / name).write_parquet(sample / "expected" / f"{name}.parquet")
