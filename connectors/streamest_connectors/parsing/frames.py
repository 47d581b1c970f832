"""Tables whose columns are already typed: frames in memory, and parts of a Parquet file."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import msgspec
import numpy as np
import polars as pl

from streamest_connectors.batch import Batch, Reject, Request
from streamest_connectors.parsing.conversion import Cells, Converter, frame_of
from streamest_connectors.parsing.names import locate, requested_names


@dataclass(frozen=True)
class FrameOrigin:
    frame: pl.DataFrame
    first_row: int = 0
    where: dict[str, Any] = field(default_factory=dict)

    def reject(self, row: int, reason: str) -> Reject:
        text = msgspec.json.encode(self.frame.row(row, named=True), enc_hook=str).decode()
        return Reject(self.where | {"row": self.first_row + row}, reason, text)


def frame_batch(
    frame: pl.DataFrame,
    request: Request,
    missing: Sequence[str | float] = (),
    decimal: str | None = None,
    delimiter: str | None = None,
) -> Batch:
    """The whole frame as one batch. A reject's `row` is its index in the frame.

    `decimal` and `delimiter` are for a frame of text that came from a file.

    >>> batch = frame_batch(pl.DataFrame({"x": ["1.5", "NA", "oops"]}), Request(numbers=("x",)))
    >>> batch.numbers["x"].to_list(), batch.rejects[0].where
    ([1.5, None], {'row': 2})
    """
    chosen = named_fields(frame, requested_names(request))
    cells = Cells(chosen, np.arange(frame.height), FrameOrigin(chosen))
    converter = Converter(request, missing, decimal)
    converter.settle(
        cells.head(1000), delimiter, is_all=frame.height <= 1000, survey=lambda: [chosen]
    )
    return converter.convert(cells, {}, lambda: [chosen])


def named_fields(frame: pl.DataFrame, names: Sequence[str]) -> pl.DataFrame:
    """The columns or nested fields that match these names, under these names."""
    fields = leaf_fields(frame.schema)
    places, paths = locate(list(names), list(fields), "The frame"), list(fields.values())
    return pick(frame, {name: paths[place] for name, place in places.items()})


def leaf_fields(schema: Mapping[str, Any]) -> dict[str, tuple[str, ...]]:
    """The path to every column and nested field, by its dotted name."""
    fields: dict[str, tuple[str, ...]] = {}
    for name, kind in schema.items():
        fields[name] = (name,)
        if isinstance(kind, pl.Struct):
            for inner, path in leaf_fields(kind.to_schema()).items():
                fields.setdefault(f"{name}.{inner}", (name, *path))
    return fields


def pick(frame: pl.DataFrame, paths: Mapping[str, tuple[str, ...]]) -> pl.DataFrame:
    """The fields at `paths`, each under the name given."""
    columns = []
    for name, (outer, *inner) in paths.items():
        column = frame[outer]
        for step in inner:
            column = column.struct.field(step)
        columns.append(column.alias(name))
    return frame_of(columns, frame.height)
