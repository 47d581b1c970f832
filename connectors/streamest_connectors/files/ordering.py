"""The order of rows in time: noticing that it runs backwards, and sorting it."""

import itertools
from collections.abc import Iterable, Iterator

import numpy as np
import polars as pl

from streamest_connectors.batch import (
    Batch,
    Position,
    RowOrigin,
    joined,
)
from streamest_connectors.errors import UserError
from streamest_connectors.files.paths import natural_order
from streamest_connectors.parsing.settled import Settled

_ROWS_PER_BATCH = 2**16


def is_newest_first(batch: Batch) -> bool:
    """Whether nearly every step of each key goes back in time."""
    if batch.times is None or batch.height < 3:
        return False
    frame = pl.DataFrame(
        {"time": batch.times.to_physical(), "key": "" if batch.keys is None else batch.keys}
    )
    steps = frame.select(pl.col("time").diff().over("key")).to_series()
    if steps.count() < 2:
        steps = frame["time"].diff() if frame.height > 20 else steps
    back, forward = (steps < 0).sum(), (steps > 0).sum()
    return back >= 2 and back >= 4 * forward


def opening_of(batch: Batch) -> tuple[str, float] | None:
    """The first row's key and time, unless the time could be a counter that restarts."""
    if batch.times is None:
        return None
    seconds = (
        batch.times[:1].dt.epoch("us")[0] / 1e6
        if batch.times.dtype == pl.Datetime
        else batch.times[0]
    )
    return ("" if batch.keys is None else batch.keys[0], seconds) if seconds > 1e9 else None


def sorted_by_time(batches: Iterable[Batch], position: Position | None) -> Iterator[Batch]:
    """Hold the whole input, and give it oldest first. Rows of equal time keep the log's order."""
    everything = list(batches)
    last = everything[-1].position
    reached = natural_order(last.get("file", ""))
    done = {
        name: size for name, size in last.get("done", {}).items() if natural_order(name) < reached
    }
    identity = [
        done if "done" in last else None,
        last.get("place", {}).get("checksum"),
        sum(batch.height for batch in everything),
    ]
    if position and position.get("sorted") not in (None, identity):
        raise UserError(
            "The input has changed since it was sorted, so new rows may belong among those "
            "already written. Start afresh with --restart."
        )
    start = position.get("given", 0) if position else 0
    whole = joined(everything)
    del everything
    assert whole.times is not None
    rejects = [] if position and position.get("rejected") else whole.rejects
    # Gathering from one chunk is much quicker than from many.
    numbers, copied, times = whole.numbers.rechunk(), whole.copied.rechunk(), whole.times.rechunk()
    key, origin = None if whole.keys is None else whole.keys.rechunk(), whole.origin
    del whole
    rows = np.arange(times.len())[:: -1 if Settled.load(last["settled"]).newest_first else 1]
    rows = rows[np.argsort(times.to_physical().to_numpy()[rows], kind="stable")]
    # As from any source, the first batch has no rows and holds the position at the start.
    edges = [start, *range(start, len(rows), _ROWS_PER_BATCH), len(rows)]
    for begin, end in itertools.pairwise(edges):
        chosen = rows[begin:end]
        after = {"sorted": identity, "given": end, "rejected": True}
        yield Batch(
            numbers[chosen],
            None if key is None else key[chosen],
            times[chosen],
            copied[chosen],
            rejects,
            RowOrigin(origin, chosen),
            after,
        )
        rejects = []
