"""Opens the stored samples, and compares today's results with those of a release."""

import shutil
import tarfile
from pathlib import Path

import polars as pl
import pytest
from click.testing import CliRunner
from polars.testing import assert_frame_equal

from streamest.cli import main

HERE = Path(__file__).parent
# Bits may differ between processors.
ROUNDING = {"rel_tol": 1e-6, "abs_tol": 1e-9}


def stored(kind, prefix=""):
    """Parametrize a test's `sample` with each one of this kind, from every release."""
    found = []
    for archive in sorted(HERE.glob(f"*/{kind}.tar.xz")):
        with tarfile.open(archive) as tar:
            names = sorted(
                {path.split("/")[0] for path in tar.getnames() if path.startswith(prefix)}
            )
        found += [pytest.param((archive, it), id=f"{archive.parent.name}-{it}") for it in names]
    assert found, f"there are no samples of {kind}"
    return pytest.mark.parametrize("sample", found, indirect=True)


def unpack(archive, name, folder):
    with tarfile.open(archive) as tar:
        members = [member for member in tar if member.name.split("/")[0] == name]
        tar.extractall(folder, members, filter="data")
    return folder / name


def streamest(*arguments):
    """Run a command in this process, and return its stdout."""
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout_bytes


def append_rest(sample, folder):
    """Let the input grow: each file in `rest` goes at the end of the one with its name."""
    for path in sample.glob("rest/*"):
        with path.open("rb") as rest, (folder / path.name).open("ab") as file:
            shutil.copyfileobj(rest, file)


def table(path):
    if path.suffix == ".parquet":
        return pl.read_parquet(path)
    read = pl.read_ndjson if path.suffix == ".jsonl" else pl.read_csv
    return read(path, infer_schema_length=None)


def assert_same(found, expected):
    assert len(expected)
    assert_frame_equal(found, expected, **ROUNDING)
