"""Made-up readings. Those before `STOP` are untidy, and the rest are well behaved."""

import numpy as np
import polars as pl

STOP, ROWS = 80, 104


def tidy(rows=ROWS):
    random, n = np.random.default_rng(0), np.arange(rows)
    noise = random.uniform(-0.5, 0.5, (4, rows))  # bounded, so that no reading fails a gate
    u, v = random.uniform(1, 4, (2, rows))
    columns = {
        "t": n.astype(float),
        "x": 10 + 0.3 * n + noise[0],
        "y": 1 + 2 * u - v + 0.2 * noise[1],
        "z": 5 * np.exp(-u / 2) + 0.1 * noise[2],
        "u": u,
        "v": v,
    }
    frame = pl.DataFrame(columns).select(pl.all().round(2))
    return frame.select(
        pl.Series("id", ["a", "b"] * (rows // 2)),
        pl.all(),
        lat=pl.Series(10 + 1e-4 * n + 1e-5 * noise[3]).round(6),
        lon=pl.Series(20 - 2e-4 * n + 1e-5 * noise[0]).round(6),
    )


def untidy():
    frame = tidy()
    for row in 1, 3:  # a clock that then restarts
        frame[row, "t"] += 500
    for row in 20, 22, 24, 26, 28, 30, STOP - 2:  # a run that resets a gated key, and a last one
        frame[row, "x"] += 40
    for row in 60, STOP - 1:  # late
        frame[row, "t"] -= 5
    for row in 50, STOP + 6:
        frame[row, "x"] = frame[row, "y"] = frame[row, "z"] = None
    for row in 10, 12, STOP + 10, STOP + 12:  # a key that is idle for long
        frame[row, "id"] = "idle"
    for row in STOP + 15, STOP + 17:
        frame[row, "id"] = "new"
    frame[40, "id"] = None
    return frame


def with_idle_key():
    """Long enough for a sweep to remove the idle key, 256 rows in. It returns at the end."""
    frame = tidy(300).select("id", "t", "x")
    for row in 0, 2, 294, 296:
        frame[row, "id"] = "idle"
    return frame
