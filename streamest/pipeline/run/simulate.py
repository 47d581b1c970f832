"""A simulated feed, in the form that a job reads."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

import polars as pl

from streamest.errors import UserError
from streamest.estimators.core.simulation import simulate
from streamest.pipeline.job.endpoints import read_output
from streamest.pipeline.job.job import Job
from streamest.pipeline.job.protection import refuse_to_replace_input
from streamest_connectors.base import STANDARD_STREAM
from streamest_connectors.batch import Request, TimeSpec
from streamest_connectors.codecs.json import JsonCodec
from streamest_connectors.merging import MergedInput
from streamest_connectors.pacing import paced
from streamest_connectors.parsing.frames import frame_batch

_DEFAULT_KEYS = 10
_START_SECONDS = 1_704_067_200  # 2024-01-01, for jobs that expect dates or epochs


def draw_feed(
    job: Job, *, rows: int, keys: int | None, step: float, seed: int, speed: float | None = None
) -> Iterator[pl.DataFrame]:
    """Frames with the job's own names for the key and the time."""
    if job.settings.key is None and keys not in (None, 1):
        raise UserError("--keys needs a job with a 'key'.")
    prepared = job.prepare()
    keys = keys or (_DEFAULT_KEYS if job.settings.key else 1)
    frames = simulate(prepared.model, rows=rows, keys=keys, step=step, seed=seed)
    key = [pl.col("_key").alias(name) for name in job.key_columns]

    def named(frame: pl.DataFrame) -> pl.DataFrame:
        blanks = [pl.lit(None, pl.String).alias(n) for n in prepared.request.keep if n not in frame]
        rest = pl.exclude("_key", "_time", *job.time_columns)
        return frame.select(*key, *_time_columns(job), rest, *blanks)

    return map(named, _paced(frames, speed) if speed else frames)


def _paced(frames: Iterable[pl.DataFrame], speed: float) -> Iterator[pl.DataFrame]:
    clock = Request((), time=TimeSpec(("_time",)))
    batches = (replace(frame_batch(frame, clock), copied=frame) for frame in frames)
    return (piece.copied for piece in paced(batches, speed) if piece.height)


def _time_columns(job: Job) -> list[pl.Expr]:
    names, settings = job.time_columns, job.settings
    nanos = (pl.col("_time") * 1e9).round().cast(pl.Int64) + _START_SECONDS * 10**9
    if len(names) == 2 or settings.time_format or settings.timezone:
        moment = nanos.cast(pl.Datetime("ns", "UTC")).dt.convert_time_zone(
            settings.timezone or "UTC"
        )
        form = (settings.time_format or "%Y-%m-%d %H:%M:%S%.f").replace(".%f", "%.f")
        forms = form.split(" ", len(names) - 1)
        return [moment.dt.strftime(it).alias(name) for name, it in zip(names, forms, strict=False)]
    if settings.time_unit in ("ms", "us", "ns"):
        return [(nanos // {"ms": 10**6, "us": 10**3, "ns": 1}[settings.time_unit]).alias(names[0])]
    return [pl.col("_time").alias(name) for name in names]


def write_feed(
    job: Job,
    frames: Iterable[pl.DataFrame],
    output: str | None,
    *,
    restart: bool = False,
    partitions: int | None = None,
) -> str:
    """Write to `output`, or else to the job's input. Returns the place."""
    if output is None and isinstance(job.input, MergedInput):
        raise UserError("The job has several inputs, and simulate writes one. Give --output.")
    if output is None and job.input and job.input.codec not in (None, JsonCodec()):
        raise UserError(
            "simulate writes plain JSON messages, which this input does not take. Give --output."
        )
    place = output or (job.input.options.path if job.input else STANDARD_STREAM)
    target = read_output(place, Path(), job.endpoints.connections)
    if target.files and target.files[0].exists():
        refuse_to_replace_input(job, target.files[:1])
        if not restart:
            raise UserError(
                f"{target.name} exists. Use --restart to replace it, or choose another --output."
            )
    target.write_feed(frames, job.prepare().request, partitions)
    return target.name
