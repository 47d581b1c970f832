"""The cache of compiled code, in awkward installs. A tiny kernel keeps this quick."""

import os
import subprocess
import sys

import pytest

PROGRAM = """
from streamest.kernels.runtime.compiler import on_compile
from streamest.kernels.runtime.plans import entry

def twice(value: int) -> int:
    return 2 * value

if __name__ == "__main__":
    on_compile(lambda: print("compiling"))
    print(entry(twice)(21))
"""


@pytest.fixture
def launch(tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    environment = os.environ | {"HOME": str(tmp_path / "home")}
    for name in ("NUMBA_CACHE_DIR", "XDG_CACHE_HOME"):
        environment.pop(name, None)

    def run(count=1):
        command = [sys.executable, tmp_path / "program.py"]
        options = {"env": environment, "stdout": subprocess.PIPE, "text": True}
        processes = [subprocess.Popen(command, **options) for _ in range(count)]
        return [process.communicate()[0].split() for process in processes]

    return run


def test_several_processes_may_start_at_once(launch):
    assert [words[-1] for words in launch(3)] == ["42"] * 3
    assert launch() == [["42"]]


def test_a_read_only_install_keeps_its_cache_at_home_or_does_without(launch, tmp_path):
    # A file in a folder's place stops even the root user.
    (tmp_path / "__pycache__").touch()
    (tmp_path / "home").touch()
    assert launch() == [["compiling", "42"]]
    (tmp_path / "home").unlink()
    assert launch() + launch() == [["compiling", "42"], ["42"]]


@pytest.mark.parametrize(("pattern", "kept"), [("*.nb?", 0), ("*.nbc", 100)])
def test_a_cache_that_a_power_cut_spoiled_is_made_again(launch, tmp_path, pattern, kept):
    launch()
    for path in (tmp_path / "__pycache__").glob(pattern):
        path.write_bytes(path.read_bytes()[:kept])
    assert launch() + launch() == [["compiling", "42"], ["42"]]
