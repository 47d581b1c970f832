"""Runs a command to its end, and says what it cost."""

import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

TRACKING_JOB = """
time = "t"
key = "id"

[kalman]
motion = "constant_velocity"
drift = 0.5
measure = { x = 3.0, y = 3.0 }
"""

# A child starts with its parent's peak memory, so a small process in between does the measuring.
_MEASURE = """
import os, sys, time
start = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ), 0)
print(time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss)
sys.exit(os.waitstatus_to_exitcode(status))
"""


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    peak_bytes: float


def cost_of(*command: object, status: int = 0) -> Cost:
    result = subprocess.run(
        [sys.executable, "-c", _MEASURE, *map(str, command)], capture_output=True, text=True
    )
    if result.returncode != status:
        raise RuntimeError(result.stderr)
    seconds, cpu_seconds, peak = map(float, result.stdout.splitlines()[-1].split())
    return Cost(seconds, cpu_seconds, peak * (1 if sys.platform == "darwin" else 1024))


def streamest(*arguments: object, status: int = 0) -> Cost:
    return cost_of(sys.executable, "-m", "streamest", *arguments, status=status)


def tracking_job(path: Path, input: str, output: str, tables: str = "") -> Path:
    """Four states for each key, with the full covariance in the output."""
    path.write_text(f'input = "{input}"\noutput = "{output}"\n{TRACKING_JOB}\n{tables}')
    return path
