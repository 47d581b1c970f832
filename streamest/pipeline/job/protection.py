"""Keeps an output from replacing the job's input, or from becoming part of it."""

import contextlib
import glob
import os
import sys
from collections.abc import Iterable
from pathlib import Path

from streamest.errors import UserError
from streamest.pipeline.job.job import Job
from streamest_connectors.base import STANDARD_STREAM


def refuse_to_replace_input(job: Job, targets: Iterable[Path]) -> None:
    """Files are compared by identity, so links and other spellings of a path are seen through."""
    patterns = job.input.file_patterns if job.input else []
    found = [name for it in patterns for name in glob.glob(it, recursive=True)]  # noqa: PTH207
    protected = []
    for name in (job.path, *patterns, *found):
        with contextlib.suppress(OSError, ValueError):
            if name:
                piped = name == STANDARD_STREAM
                protected.append(os.fstat(sys.stdin.fileno()) if piped else Path(name).stat())
    for target in targets:
        if target.exists() and any(os.path.samestat(target.stat(), it) for it in protected):
            raise UserError(
                f"{target} is the job's input, which is never replaced. Choose another output."
            )
        for pattern in patterns:
            if not Path(pattern).exists() and _matches(target, Path(pattern)):
                raise UserError(
                    f"{target} would match the input {pattern}, and be read as data. "
                    "Choose another output."
                )


def _matches(path: Path, pattern: Path) -> bool:
    return any(char in str(pattern) for char in "*?[") and path.resolve().match(
        str(pattern.resolve())
    )
