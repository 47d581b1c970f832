"""Replays a log at a multiple of real time."""

import logging
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

import numpy as np

from streamest_connectors.batch import Batch, Position
from streamest_connectors.errors import UserError
from streamest_connectors.feed_time import Stopwatch, as_seconds

log = logging.getLogger(__name__)

_LONGEST_SLEEP = 0.1  # so that the consumer can commit, or stop, during a long gap
_LONGEST_WAIT, _WAIT_WORTH_A_NOTICE = 86_400, 60  # in seconds of real time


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
    start, stopwatch, rows = None, Stopwatch(_LONGEST_WAIT * speed), 0
    before: Position = {}
    for batch in batches:
        if not batch.height:
            before = batch.position
            yield batch
            continue
        start = clock() if start is None else start
        times = (
            rows + np.arange(batch.height, dtype=float)
            if batch.times is None
            else as_seconds(batch.times)
        )
        due, given, announced = start + stopwatch.elapsed(times) / speed, 0, -1
        rows += batch.height
        while stopwatch.skipped:
            log.warning("Not waiting for a gap of %.3g in the times.", stopwatch.skipped.pop(0))
        while given < batch.height:
            wait = due[given] - clock()
            if wait > _WAIT_WORTH_A_NOTICE and announced < given:
                log.info("The next row is due in %s s.", f"{wait:,.0f}")
                announced = given
            sleep(min(max(wait, 0), _LONGEST_SLEEP))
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
