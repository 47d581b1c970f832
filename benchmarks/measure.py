"""Timing and reporting that all benchmarks share."""

import time
from collections.abc import Callable, Mapping


def best_times(
    contenders: Mapping[str, Callable[[], object]],
    repeats: int = 5,
    clock: Callable[[], float] = time.process_time,
) -> dict[str, float]:
    """The least seconds each takes. They run in turn, so a busy spell hits them alike."""
    best = dict.fromkeys(contenders, float("inf"))
    for _ in range(repeats):
        for name, work in contenders.items():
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
