"""A keyed feed, and the odd rows that real fleets put into one."""

import numpy as np
import polars as pl

START, YEAR_2099 = 1.7e9, 4.07e9
MODELS = {
    "kalman": {"kalman": {"motion": "constant_velocity", "drift": 0.5, "measure": {"x": 3.0}}},
    "rls": {"rls": {"target": "x", "features": ["y"]}},
}


def clean_feed(rows, keys=3):
    random, order = np.random.default_rng(0), np.arange(rows)
    y = random.normal(0, 3, rows).round(3)
    x = (2 * y + random.normal(0, 1, rows)).round(3)
    ids = [f"s{number}" for number in order % keys]
    return pl.DataFrame({"id": ids, "t": START + order, "x": x, "y": y, "odd": False})


# Each is given the rows so far, and the next one.
KINDS = {
    "2099": lambda _, row: row.with_columns(t=YEAR_2099),
    "ms": lambda _, row: row.with_columns(pl.col("t") * 1000),
    "1970": lambda _, row: row.with_columns(t=0.0),
    "an hour ahead": lambda _, row: row.with_columns(pl.col("t") + 3600),
    "2099 burst": lambda _, row: row[[0] * 8].with_columns(t=YEAR_2099 + pl.int_range(8)),
    "backlog": lambda before, _: before.tail(25),
    "no key": lambda _, row: row.with_columns(id=pl.lit(None, pl.String)),
    "huge": lambda _, row: row.with_columns(x=1e308),
}


def with_odd_rows(frame, kind, place):
    odd = KINDS[kind](frame[:place], frame[min(place, frame.height - 1)])
    return pl.concat([frame[:place], odd.with_columns(odd=True), frame[place:]])


def others(output):
    return output.filter(~pl.col("odd")).cast({"status": pl.String})
