"""Keeps an output from replacing the job's input, or from becoming part of it."""

import contextlib
import glob
import os
import sys
from collections.abc import Iterable
from pathlib import Path

from streamest.errors import UserError
from streamest.pipeline.job.endpoints import STANDARD_STREAM
from streamest.pipeline.job.job import Job


def refuse_to_replace_input(job: Job, targets: Iterable[Path]) -> None:
    """Files are compared by identity, so links and other spellings of a path are seen through."""
    source = job.places.input
    pattern = source.path if source and not job.places.input_topics else None
    protected = []
    for name in (job.path, pattern, *glob.glob(pattern or "", recursive=True)):  # noqa: PTH207
        with contextlib.suppress(OSError, ValueError):
            if name:
                piped = name == STANDARD_STREAM
                protected.append(os.fstat(sys.stdin.fileno()) if piped else Path(name).stat())
    for target in targets:
        if target.exists() and any(os.path.samestat(target.stat(), it) for it in protected):
            raise UserError(
                f"{target} is the job's input, which is never replaced. Choose another output."
            )
        if pattern and not Path(pattern).exists() and _matches(target, Path(pattern)):
            raise UserError(
                f"{target} would match the input {pattern}, and be read as data. "
                "Choose another output."
            )


def _matches(path: Path, pattern: Path) -> bool:
    return any(char in str(pattern) for char in "*?[") and path.resolve().match(
        str(pattern.resolve())
    )
