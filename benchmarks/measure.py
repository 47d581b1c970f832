"""Timing and reporting that all benchmarks share."""

import time
from collections.abc import Callable, Mapping

import numpy as np


def best_times(
    contenders: Mapping[str, Callable[[], object]],
    repeats: int = 5,
    clock: Callable[[], float] = time.process_time,
) -> dict[str, float]:
    """The least seconds each takes. They run in turn, so a busy spell hits them alike."""
    best = dict.fromkeys(contenders, float("inf"))
    for _ in range(repeats):
        for name, work in contenders.items():
            time.sleep(0.05)  # JAX's threads spin on for a while, which the next must not pay for
            start = clock()
            work()
            best[name] = min(best[name], clock() - start)
    return best


def report(
    case: str,
    figure: float,
    unit: str = "x",
    *,
    at_least: float | None = None,
    at_most: float | None = None,
    note: str = "",
) -> None:
    """Print one figure, and whether it meets its target."""
    verdict = ""
    if at_least is not None:
        verdict = f"{'meets' if figure >= at_least else 'MISSES'} >= {at_least:g}"
    if at_most is not None:
        verdict = f"{'meets' if figure <= at_most else 'MISSES'} <= {at_most:g}"
    print(f"{case:<58}{figure:>9.2f} {unit:<6}{verdict:<15}{note}", flush=True)


def compare(case, contenders, rows, target, repeats=5, tolerance=1e-6):
    """Each contender returns an estimate. Reports our lead over the fastest of the others."""
    answers = {name: np.ravel(work()) for name, work in contenders.items()}
    for name, answer in answers.items():
        np.testing.assert_allclose(answer, answers["ours"], rtol=0, atol=tolerance, err_msg=name)
    times = best_times(contenders, repeats)
    ours, peer = times.pop("ours"), min(times, key=times.get)
    note = f"{ours / rows * 1e6:.3f} µs a row; {peer} {times[peer] / rows * 1e6:.3f}"
    report(case, times[peer] / ours, at_least=target, note=note)
