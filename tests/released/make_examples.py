"""The jobs in configs/, and each TOML and Python example in the README and the docs."""

import os
import re
import shutil
from pathlib import Path

import numpy as np
import polars as pl

from tests.released.examples import ENVIRONMENT, run_config, run_on_log
from tests.released.readings import tidy


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.M | re.S)


def log():
    t, x, y, u, v = (pl.col(name) for name in "txyuv")
    same = {"timestamp": t, "time": t, "kafka.timestamp": t, "n": t, "kafka.key": pl.lit("a")}
    return tidy(12).with_columns(
        **same,
        vehicle="id",
        depth=u,
        lidar_x=x,
        lidar_y=y,
        accuracy=v,
        range=(x**2 + y**2).sqrt().round(2),
        bearing=pl.arctan2(y, x).round(3),
        Latitude="lat",
        Longitude="lon",
        knots=48 + u,
        altimeter=x,
        thrust=u / 10,
        reference=y,
        raw=u,
        temperature=v,
        signal=(2 * (2 * np.pi * 0.1 * t + 0.5).cos() + u / 100).round(3),
    )


def add_job(sample, text):
    sample.mkdir()
    (sample / "job.toml").write_text(text, "utf-8")
    (sample / "ca.pem").touch()
    log().write_csv(sample / "log.csv")
    copy = shutil.copytree(sample, Path(sample.name))
    run_on_log(copy / "job.toml", copy / "log.csv").write_csv(sample / "expected.csv")


def make(folder, checkout):
    os.environ.update(ENVIRONMENT)
    for job in checkout.glob("configs/*.toml"):
        if "kafka://" in (text := job.read_text("utf-8")):
            add_job(folder / f"toml-configs-{job.stem}", text)
            continue
        sample = folder / f"config-{job.stem}"
        (sample / "data").mkdir(parents=True)
        shutil.copy(job, sample)
        shutil.copy(job.parent / "data" / f"{job.stem}.csv", sample / "data")
        copy = shutil.copytree(sample, Path(sample.name))
        run_config(copy / job.name).write_csv(sample / "expected.csv")
    for page in checkout / "README.md", *checkout.glob("docs/*.md"):
        for number, text in enumerate(blocks(page, "toml"), 1):
            add_job(folder / f"toml-{page.stem}-{number}", text)
        # The one example without prompts is for Spark, and make_spark.py stores it.
        if text := "\n".join(it for it in blocks(page, "python") if it.startswith(">>>")):
            sample = folder / f"python-{page.stem}"
            sample.mkdir()
            (sample / "page.txt").write_text(text, "utf-8")
            for path in set(re.findall(r"configs/data/[\w.]+", text)):
                (sample / path).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(checkout / path, sample / path)
