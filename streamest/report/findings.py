"""All that a report shows, gathered in bounded memory.

Which keys are worst, and how to slice time, shows only at the end. So the rows wait in temporary
files for a second pass.
"""

import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

from streamest.errors import UserError, suggestion
from streamest.pipeline.job.job import Job, PreparedJob
from streamest.pipeline.monitoring.diagnosis import Diagnosis
from streamest.pipeline.monitoring.evidence import Evidence
from streamest.pipeline.monitoring.tally import Tally
from streamest.pipeline.monitoring.verdict import Verdict
from streamest.pipeline.rows import OutputRows, output_rows
from streamest.pipeline.run.runner import Runner
from streamest.report.replay import Replay, in_enough_detail
from streamest.report.scales import view_of
from streamest.report.subjects import Subjects
from streamest.report.thinning import Thinner
from streamest_connectors.parsing.frames import frame_batch
from streamest_connectors.parsing.names import as_hinted

COUNTED = ("missing", "outlier", "jump", "late", "reset")
KEYS_IN_DETAIL = 3
MOST_TRACKS = 100

_SLICES = 500
_FEW_READINGS = 10
_ROWS_PER_FILE = 100_000
_FIVE_YEARS = 1.6e8


@dataclass(frozen=True)
class Findings:
    job: Job
    subjects: Subjects
    tally: Tally
    is_dated: bool  # whether `time` counts from 1970
    keys: pl.DataFrame  # a summary of each, worst first
    details: dict[str, pl.DataFrame]  # the thinned rows of a few
    tracks: dict[str, pl.DataFrame]
    evidence: Evidence
    verdict: Verdict | None
    events: pl.DataFrame


def gather(job: Job, tally: Tally, chosen: Sequence[str] = (), rows: int | None = None) -> Findings:
    """`chosen` are the keys to draw, in place of the worst."""
    with Runner(in_enough_detail(job), tally, detects=True) as runner:
        return _gather(runner.prepared, runner.preview(rows), tally, chosen)


def gather_frame(job: Job, frame: pl.DataFrame, chosen: Sequence[str] = ()) -> Findings:
    job = in_enough_detail(job)
    prepared = job.prepare(as_hinted(frame.columns, job.prepare().input_columns))
    batch = frame_batch(frame, prepared.request, job.missing)
    rows = output_rows(batch, prepared.new_bank().filter(batch.numbers, batch.keys, batch.times))
    return _gather(prepared, [rows], Tally(), chosen)


def _gather(
    prepared: PreparedJob, batches: Iterable[OutputRows], tally: Tally, chosen: Sequence[str]
) -> Findings:
    job, replay = prepared.job, Replay(prepared.model)
    if chosen and job.settings.key is None:
        raise UserError("--key picks among a job's keys, but this job has no 'key'.")
    with tempfile.TemporaryDirectory(prefix="streamest-report-") as folder:
        store = _Store(Path(folder))
        for table in replay.tables(batches):
            store.add(table)
        store.flush()
        if not store.files:
            raise UserError("The input has no rows that can be used, so there is nothing to draw.")
        evidence, subjects = replay.evidence(), replay.subjects
        verdict = Diagnosis(prepared).verdict_on(evidence)
        judged = evidence.by_key.select(
            "key", "error_ratio", coverage=pl.col("covered") / pl.col("tests")
        )
        keys = _worst_first(store.keys.join(judged.fill_nan(None), "key", "left"))
        shown = _pick(keys, chosen) if chosen else keys
        drawn = [f"r{i}" for i in range(len(subjects.readings))] + list(subjects.estimates)
        details = Thinner(shown if chosen else keys.head(KEYS_IN_DETAIL), drawn, _SLICES)
        tracks = _track_thinner(shown.head(MOST_TRACKS), subjects)
        span = view_of(np.concatenate(store.times))
        for file in store.files:
            table = pl.read_ipc(file.read_bytes())
            for each in details, tracks:
                if each:
                    each.add(table)
    # Times of day, and milliseconds since a device started, are not dates.
    is_dated = replay.has_timestamps and max(map(abs, span)) > _FIVE_YEARS
    paths = tracks.by_key() if tracks else {}
    return Findings(
        job,
        subjects,
        tally,
        is_dated,
        keys,
        details.by_key(),
        paths,
        evidence,
        verdict,
        replay.events,
    )


class _Store:
    """Puts rows into files, and sums up each key on the way."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._waiting: list[pl.DataFrame] = []
        self._height = 0
        self.files: list[Path] = []
        self.times: list[np.ndarray] = []  # a sample
        self.keys = pl.DataFrame()

    def add(self, table: pl.DataFrame) -> None:
        self._waiting.append(table)
        self._height += table.height
        if self._height >= _ROWS_PER_FILE:
            self.flush()

    def flush(self) -> None:
        if not self._height:
            return
        table = pl.concat(self._waiting, rechunk=True)
        self._waiting, self._height = [], 0
        self.files.append(self._folder / str(len(self.files)))
        table.write_ipc(self.files[-1])
        self.times.append(table["time"].gather_every(1 + table.height // 5000).to_numpy())
        each_row = table.select(
            "key",
            "nis",
            pl.col("dof").cast(pl.Int64),
            *((pl.col("status") == name).cast(pl.Int64).alias(name) for name in COUNTED),
            rows=pl.lit(1, pl.Int64),
            **{f"{end}_{name}": name for end in ("first", "last") for name in ("row", "time")},
        )
        self.keys = (
            pl.concat([self.keys, each_row])
            .group_by("key")
            .agg(
                pl.col("nis", "dof", *COUNTED, "rows").sum(),
                pl.col("first_row", "first_time").min(),
                pl.col("last_row", "last_time").max(),
            )
            .select(each_row.columns)
        )


def _worst_first(keys: pl.DataFrame) -> pl.DataFrame:
    """By mean NIS per reading, which says little of a key that has had only a few."""
    keys = keys.with_columns(ratio=(pl.col("nis") / pl.col("dof")).fill_nan(None))
    order = [pl.col("dof") < _FEW_READINGS, -pl.col("ratio"), pl.col("key")]
    return keys.sort(order, nulls_last=True)


def _pick(keys: pl.DataFrame, chosen: Sequence[str]) -> pl.DataFrame:
    for key in chosen:
        if key not in keys["key"]:
            raise UserError(f"The input has no key {key!r}. {suggestion(key, keys['key'][:5000])}")
    return pl.DataFrame({"key": list(dict.fromkeys(chosen))}).join(
        keys, "key", maintain_order="left"
    )


def _track_thinner(keys: pl.DataFrame, subjects: Subjects) -> Thinner | None:
    if subjects.plane is None:
        return None
    states = subjects.plane.x, subjects.plane.y
    columns = [f"r{reading}" for state in states for reading in subjects.readings_of(state)]
    columns += [f"s{state}" for state in states]
    return Thinner(keys, columns, max(100, 2000 // keys.height))
