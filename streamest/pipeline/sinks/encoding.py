"""Rows and rejects as bytes."""

from pathlib import Path
from typing import IO

import msgspec
import polars as pl

from streamest.pipeline.rows import Records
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


def starts_with_columns(path: Path, format: str | None, columns: list[str]) -> bool:
    """Whether rows with these columns may be added to a CSV or JSON Lines file."""
    with path.open("rb") as file:
        if format != "csv":
            return list(msgspec.json.decode(file.readline())) == columns
        header = encode_csv(pl.DataFrame(schema=columns))
        return file.read(len(header)) == header


def encode_events(events: Records | None) -> bytes:
    return b"" if events is None else encode_jsonl(events.table)


def encode_rejects(rejects: list[Reject]) -> bytes:
    """
    >>> encode_rejects([Reject({"line": 7}, "no time", "a,,1")])
    b'{"line":7,"reason":"no time","text":"a,,1"}\\n'
    """
    lines = [reject.where | {"reason": reject.reason, "text": reject.text} for reject in rejects]
    return msgspec.json.Encoder().encode_lines(lines)
