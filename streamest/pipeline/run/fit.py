"""Completes a job from the first rows of its input."""

import re
import shutil
import tempfile
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import polars as pl
import tomlkit

from streamest import jobfile
from streamest.errors import UserError
from streamest.models.kalman.model import KalmanModel
from streamest.pipeline.job.job import load_job
from streamest.pipeline.rows import OutputRows
from streamest.pipeline.run.runner import Runner
from streamest.tuning.forgetting import fit_forgetting
from streamest.tuning.kalman import fit_kalman
from streamest.tuning.likelihood import Tracks
from streamest.tuning.parameters import starting_table
from streamest.tuning.result import Fit

# The comments of `init` that tell of the numbers which it found, and which new ones would outdate.
_FITTED = re.compile(
    r"""(?<=  # )(fitted( to| noise:)|one-step RMS error|forgetting does not) [^"'\r\n]*(?=\r?$)""",
    re.MULTILINE,
)
_CHECKED = re.compile(r"^# Checked on .*\n?(#   .*\n?)*", re.MULTILINE)


def fit_job(path: Path, input: str | None, rows: int, fixed: Collection[str]) -> tuple[Fit, str]:
    """What was learned, and the job's text with that in its place."""
    given: dict[str, Any] = {}

    def with_starts(table: dict[str, Any]) -> dict[str, Any]:
        if not isinstance(table.get("kalman"), dict):
            return table
        given.update(table["kalman"])
        return table | {"kalman": starting_table(given, fixed)}

    job = load_job(path, input=input, amend=with_starts)
    with Runner(job) as runner:
        batches = list(runner.preview(rows))
    batches = [batch for batch in batches if batch.table.height] or batches[:1]
    model, log = runner.prepared.model, _joined(batches)
    if isinstance(model, KalmanModel):
        fit = fit_kalman(given, model, Tracks.of(model, *log), fixed)
    elif fixed:
        raise UserError("--fix is for a Kalman filter. Least squares has only its forgetting.")
    else:
        fit = fit_forgetting(job.kind, job.model_table, model, *log)
    document = tomlkit.parse(jobfile.read_text(path))
    _update(document, job.kind, fit.settings)
    text = tomlkit.dumps(document)
    if fit.settings != job.model_table:
        text = _FITTED.sub(f"fitted to {fit.rows:,} rows", _CHECKED.sub("", text))
    return fit, text if text.endswith("\n") else text + "\n"


def replace_text(path: Path, text: str) -> None:
    """In one step, so that a crash or a full disk leaves the old job whole."""
    path = path.resolve()
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        draft = Path(folder, path.name)
        draft.write_bytes(text.encode())
        shutil.copymode(path, draft)
        draft.replace(path)


def _joined(batches: list[OutputRows]) -> tuple[pl.DataFrame, pl.Series | None, pl.Series | None]:
    keys = [batch.keys for batch in batches if batch.keys is not None]
    times = [batch.times for batch in batches if batch.times is not None]
    numbers = pl.concat(batch.numbers for batch in batches)
    return numbers, pl.concat(keys) if keys else None, pl.concat(times) if times else None


def _update(parent: Any, at: str | int, new: Any) -> None:
    """Change only the numbers that differ, so that comments, layout and `${NAME}` stay."""
    old = parent[at] if isinstance(at, int) or at in parent else None
    if isinstance(old, Mapping) and isinstance(new, Mapping):
        for key, value in new.items():
            _update(old, key, value)
    elif isinstance(old, list) and isinstance(new, list):
        for index, value in enumerate(new):
            _update(old, index, value)
    elif isinstance(new, Mapping):
        parent[at] = tomlkit.value(jobfile.as_toml(new))
    elif old != new and not (isinstance(old, str) and "${" in old):
        parent[at] = new
