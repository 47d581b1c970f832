"""Rows and rejects as bytes."""

from typing import IO

import msgspec
import polars as pl

from streamest_connectors.batch import Reject
from streamest_connectors.files.writing import encode_csv, encode_jsonl, write_csv


def encode_table(table: pl.DataFrame, format: str | None, first: bool) -> bytes:
    return encode_csv(table, header=first) if format == "csv" else encode_jsonl(table)


def write_table(file: IO[bytes], table: pl.DataFrame, format: str | None, first: bool) -> None:
    write_csv(table, file, header=first) if format == "csv" else table.write_ndjson(file)


def encode_messages(table: pl.DataFrame, integers: pl.Series | None = None) -> list[bytes]:
    """Where `integers` has a value, that stands for the float in the column of its name.

    >>> encode_messages(pl.DataFrame({"t": [5.0, 5.5]}), pl.Series("t", [5, None]))
    [b'{"t":5}', b'{"t":5.5}']
    """
    if integers is None or not integers.count() or table.schema.get(integers.name) != pl.Float64:
        return encode_jsonl(table).split(b"\n")[:-1]
    messages = encode_messages(table.with_columns(integers))
    if integers.has_nulls():
        rows = integers.is_null().arg_true()
        for row, message in zip(rows, encode_messages(table[rows]), strict=True):
            messages[row] = message
    return messages


def encode_rejects(rejects: list[Reject]) -> bytes:
    """
    >>> encode_rejects([Reject({"line": 7}, "no time", "a,,1")])
    b'{"line":7,"reason":"no time","text":"a,,1"}\\n'
    """
    lines = [reject.where | {"reason": reject.reason, "text": reject.text} for reject in rejects]
    return msgspec.json.Encoder().encode_lines(lines)
