"""A JSON array of objects, alone or inside an object. A reject's `line` is its place in it."""

import json
import re
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

from streamest_connectors.errors import UserError
from streamest_connectors.files.options import InputOptions
from streamest_connectors.files.readers.base import Reader
from streamest_connectors.files.readers.documents import read_document, reader_of
from streamest_connectors.files.streams import FileStream
from streamest_connectors.limits import MAX_LINE_BYTES


def try_open(path: Path, start: bytes, options: InputOptions, block_bytes: int) -> Reader | None:
    if not _is_document(path, start.decode(options.encoding or "utf-8", "replace"), options):
        return None
    try:
        document = json.loads(read_document(path, options))
        rows = max(_arrays(document), key=len, default=None)
        lines = "".join(json.dumps(row) + "\n" for row in rows or ())
    except (json.JSONDecodeError, RecursionError) as error:
        raise UserError(f"{path} is not valid JSON: {error}.") from None
    if rows is None:
        raise UserError(f"{path} is JSON, but holds no array with an object for each row.")
    return reader_of(lines.encode(), path, options, block_bytes)


def _is_document(path: Path, start: str, options: InputOptions) -> bool:
    """An array, an object over several lines, or a file that is one long object with an array."""
    if re.match(r"\ufeff?\s*(\[\s*(\{|\[\s*[-\d\"])|\{ *\r?\n\s*\")", start):
        return True
    if options.follow or not re.fullmatch(r"(?=.{1000})\ufeff?\{.*?\[\s*\{.*\s*", start):
        return False
    with closing(FileStream(path)) as stream:
        return b"\n" not in stream.read(MAX_LINE_BYTES).strip()


def _arrays(value: Any) -> Iterator[list[Any]]:
    if isinstance(value, dict):
        for inner in value.values():
            yield from _arrays(inner)
    elif isinstance(value, list) and any(isinstance(item, dict) for item in value):
        yield value
