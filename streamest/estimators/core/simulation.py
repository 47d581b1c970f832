"""Draws a feed with ground truth from a model."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from streamest.models.model import Model

_ROWS_PER_FRAME = 65_536


def simulate(
    model: Model, *, rows: int, keys: int = 1, step: float = 1.0, seed: int | None = 0
) -> Iterator[pl.DataFrame]:
    """Frames of `_key`, `_time`, the model's columns and `<state>_true`. The keys take turns."""
    keys = max(1, min(keys, rows))
    turns = max(1, min(_ROWS_PER_FRAME // keys, -(-rows // keys)))
    draw = model.simulator(np.random.default_rng(seed), keys)
    names = pl.Series("_key", np.tile(np.arange(keys), turns)).cast(pl.String)
    for first in range(0, rows, turns * keys):
        times = (first // keys + np.arange(turns)) * float(step)
        columns = {name: values.ravel() for name, values in draw(times).items()}
        frame = pl.DataFrame({"_key": names, "_time": np.repeat(times, keys), **columns})
        yield frame.head(rows - first)
