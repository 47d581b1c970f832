"""Cuts the rows of some keys down to those that decide the picture."""

from collections.abc import Sequence

import polars as pl


class Thinner:
    """Slices each key's span, and keeps the highest and lowest row of every column in each slice.

    Each status is thinned apart from the others, so a lone outlier is never lost among good rows.
    """

    def __init__(self, keys: pl.DataFrame, columns: Sequence[str], slices: int) -> None:
        self._keys = keys.select("key", "rows", "first_row", "last_row", "first_time", "last_time")
        self._columns, self._slices = [*columns, "nis", "row", "step"], slices
        self._kept: list[pl.DataFrame] = []
        self._latest = pl.DataFrame(schema={"key": pl.String, "latest": pl.Float64})

    def add(self, table: pl.DataFrame) -> None:
        """Takes the rows in order. Each gains `step`, the time since its key's state before."""
        table = table.join(self._keys, "key", maintain_order="left")
        table = table.join(self._latest, "key", "left", maintain_order="left")
        applied = pl.when(pl.col("status") != "late").then("time")
        before = applied.forward_fill().shift().over("key").fill_null(pl.col("latest"))
        latest = table.group_by("key").agg(latest=applied.drop_nulls().last()).drop_nulls()
        self._latest = pl.concat([self._latest, latest]).unique("key", keep="last")
        self._kept.append(self._thinned(table.with_columns(step=applied - before).drop("latest")))
        if len(self._kept) > 50:
            self._kept = [self._thinned(pl.concat(self._kept))]

    def by_key(self) -> dict[str, pl.DataFrame]:
        tables = self._thinned(pl.concat(self._kept)).partition_by("key", as_dict=True)
        return {key: tables[key,] for key in self._keys["key"]}

    def _thinned(self, table: pl.DataFrame) -> pl.DataFrame:
        def slice_of(name: str) -> pl.Expr:
            first, last = pl.col(f"first_{name}"), pl.col(f"last_{name}")
            share = ((pl.col(name) - first) / (last - first)).fill_nan(0)
            return (share * self._slices).cast(pl.Int32, strict=False).alias(f"{name}_slice")

        # Slices of rows keep the detail of a log whose span one wild time has stretched.
        groups = "key", "status", slice_of("time"), slice_of("row")
        index = pl.col("index")
        ends = [
            index.get(end)
            for column in map(pl.col, self._columns)
            for end in (column.arg_min(), column.arg_max())
        ]
        extremes = (
            table.with_row_index()
            .group_by(groups)
            .agg(each.alias(f"end{number}") for number, each in enumerate(ends))
        )
        chosen = pl.concat(extremes.get_columns()[len(groups) :])
        few = (table["rows"] <= 4 * self._slices).arg_true()
        return table[pl.concat([chosen, few]).drop_nulls().unique().sort()]
