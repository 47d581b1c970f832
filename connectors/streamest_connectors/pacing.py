"""Replays a log at a multiple of real time."""

import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

import numpy as np
import polars as pl
from numpy.typing import NDArray

from streamest_connectors.batch import Batch, Position
from streamest_connectors.errors import UserError

_LONGEST_SLEEP = 0.1  # so that the consumer can commit, or stop, during a long gap


def paced(
    batches: Iterable[Batch],
    speed: float,
    clock: Callable[[], float] = time.monotonic,
    sleep: Callable[[float], None] = time.sleep,
) -> Iterator[Batch]:
    """Give each row when it is due. Without times, rows are one second apart.

    The batches are those of a file source. Each comes in pieces that can be resumed from.
    """
    if not 0 < speed < float("inf"):
        raise UserError(f"The speed must be a positive number, not {speed}.")
    start, elapsed, previous = None, 0.0, None
    before: Position = {}
    for batch in batches:
        if not batch.height:
            before = batch.position
            yield batch
            continue
        start = clock() if start is None else start
        seconds = _seconds(batch, previous)
        # A step back takes no time, and the replay goes on from the latest time seen.
        latest = np.maximum.accumulate(
            np.append(seconds[0] if previous is None else previous, seconds)
        )
        offsets = elapsed + latest[1:] - latest[0]
        elapsed, previous = offsets[-1], latest[-1]
        due, given = start + offsets / speed, 0
        while given < batch.height:
            sleep(min(max(due[given] - clock(), 0), _LONGEST_SLEEP))
            ready = int(np.searchsorted(due, clock(), side="right"))
            piece = batch.rows(given, ready)
            if ready < batch.height:
                piece = replace(piece, rejects=[], position=skipping(before, ready))
            yield piece
            given = ready
        before = batch.position


def skipping(position: Position, rows: int) -> Position:
    """The position that lies `rows` rows further on."""
    return position | {"skip": position.get("skip", 0) + rows}


def without_skipped(batches: Iterable[Batch], rows: int) -> Iterator[Batch]:
    """Drop the rows that were given before a stop in the middle of a batch."""
    for batch in batches:
        if rows:
            dropped = min(rows, batch.height)
            rows -= dropped
            batch = replace(
                batch.rows(dropped, batch.height), position=skipping(batch.position, rows)
            )
        yield batch


def _seconds(batch: Batch, previous: float | None) -> NDArray[np.float64]:
    if batch.times is None:
        return np.arange(1.0, batch.height + 1) + (previous or 0.0)
    if batch.times.dtype == pl.Datetime:
        return (batch.times.dt.epoch("us") / 1e6).to_numpy()
    return batch.times.to_numpy()
