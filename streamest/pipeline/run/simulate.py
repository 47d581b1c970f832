"""A simulated feed, in the form that a job reads."""

import sys
import uuid
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import polars as pl

from streamest.errors import UserError
from streamest.estimators.core.simulation import simulate
from streamest.pipeline.job.endpoints import STANDARD_STREAM, OutputOptions, topics_at, with_format
from streamest.pipeline.job.job import Job
from streamest.pipeline.job.protection import refuse_to_replace_input
from streamest.pipeline.sinks.encoding import encode_messages, encode_table
from streamest.pipeline.sinks.parquet import write_tables
from streamest_connectors.batch import Request, TimeSpec
from streamest_connectors.kafka.client import connect
from streamest_connectors.kafka.options import MESSAGE_KEY, MESSAGE_TIMESTAMP, Address
from streamest_connectors.pacing import paced
from streamest_connectors.parsing.frames import frame_batch

_DEFAULT_KEYS = 10
_START_SECONDS = 1_704_067_200  # 2024-01-01, for jobs that expect dates or epochs
_TRANSACTION_SECONDS = 60


def draw_feed(
    job: Job, *, rows: int, keys: int | None, step: float, seed: int, speed: float | None = None
) -> Iterator[pl.DataFrame]:
    """Frames with the job's own names for the key and the time."""
    if job.settings.key is None and keys not in (None, 1):
        raise UserError("--keys needs a job with a 'key'.")
    plan = job.plan()
    keys = keys or (_DEFAULT_KEYS if job.settings.key else 1)
    frames = simulate(plan.model, rows=rows, keys=keys, step=step, seed=seed)
    key = [pl.col("_key").alias(job.settings.key)] if job.settings.key else []

    def named(frame: pl.DataFrame) -> pl.DataFrame:
        blanks = [pl.lit(None, pl.String).alias(n) for n in plan.request.keep if n not in frame]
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
    place = output or (job.places.input.path if job.places.input else STANDARD_STREAM)
    if address := topics_at(place):
        _produce(job, frames, address, partitions or -1)
        return place
    format = with_format(OutputOptions(place)).format
    chunks = (encode_table(frame, format, not index) for index, frame in enumerate(frames))
    if place == STANDARD_STREAM:
        for chunk in chunks:
            sys.stdout.buffer.write(chunk)
            sys.stdout.buffer.flush()
        return "stdout"
    path = Path(place)
    if path.exists():
        refuse_to_replace_input(job, [path])
        if not restart:
            raise UserError(
                f"{path} exists. Use --restart to replace it, or choose another --output."
            )
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        if format == "parquet":
            write_tables(file, (frame.to_arrow() for frame in frames))
        for chunk in chunks:
            file.write(chunk)
            file.flush()
    return place


def _produce(job: Job, frames: Iterable[pl.DataFrame], address: Address, partitions: int) -> None:
    """All messages go to the first topic. Any others are made, so that the job can start."""
    from streamest_connectors.kafka.output import OutputTopic

    key = job.settings.key
    with closing(connect(address.servers, job.places.kafka)) as client:
        topic, *_ = [OutputTopic(client, name, partitions) for name in address.topics]
        with closing(client.writer(f"streamest-{uuid.uuid4()}", _TRANSACTION_SECONDS)) as writer:
            for frame in frames:
                keys = frame[key].cast(pl.Binary).to_list() if key else [None] * frame.height
                values = encode_messages(frame.drop(MESSAGE_KEY, MESSAGE_TIMESTAMP, strict=False))
                writer.begin()
                writer.send(topic.name, topic.records(keys, values))
                writer.flush()
                writer.commit()
