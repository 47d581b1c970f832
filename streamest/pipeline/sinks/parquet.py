"""A Parquet file can neither grow nor be cut back, so rows are staged and assembled at the end."""

import hashlib
import io
import itertools
from collections.abc import Iterable, Iterator
from pathlib import Path

import msgspec
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from streamest.pipeline.state.checkpoints import (
    AppendFile,
    Manifest,
    named_in_errors,
    sync_file,
    sync_folder,
)

_CELLS_PER_GROUP = 2**21
_LENGTH_BYTES = 8
_MARK = b"streamest.job"


def stage(parts: AppendFile, table: pl.DataFrame) -> None:
    """Add one part: its length, then an Arrow IPC stream."""
    if table.height or not parts.length:
        plain = table.with_columns(pl.col(pl.Enum).cast(pl.String)).fill_nan(None)
        stream = io.BytesIO()
        plain.write_ipc_stream(stream, compat_level=pl.CompatLevel.oldest())
        parts.append(stream.tell().to_bytes(_LENGTH_BYTES, "little"))
        parts.append(stream.getbuffer())


def holds(path: Path, manifest: Manifest) -> bool:
    """Whether the file is this job's, and has the rows that the manifest counts on."""
    if not path.exists():
        return not manifest.parquet_rows
    try:
        found = pq.read_metadata(path)
    except (pa.ArrowException, OSError):
        return False
    mark = (found.metadata or {}).get(_MARK)
    return bool(mark == mark_of(manifest) and found.num_rows >= manifest.parquet_rows)


def assemble(path: Path, parts: AppendFile, manifest: Manifest) -> int:
    """Replace the file by its committed rows and all parts. Returns how many are committed."""
    kept = committed = manifest.parquet_rows
    if kept and not parts.length and pq.read_metadata(path).num_rows == kept:
        return kept

    def staged() -> Iterator[pa.Table]:
        nonlocal committed
        for end, table in _read_parts(parts):
            committed += table.num_rows if end <= manifest.output.length else 0
            yield table

    draft = parts.path.with_name("assembled")
    with named_in_errors(draft), draft.open("wb") as file:
        write_tables(file, itertools.chain(_first_rows(path, kept), staged()), mark_of(manifest))
        file.flush()
        sync_file(file.fileno())
    draft.replace(path)
    sync_folder(path.parent)
    return committed


def mark_of(manifest: Manifest) -> bytes:
    if manifest.parquet_mark:
        return manifest.parquet_mark.encode()
    identity = msgspec.json.encode(manifest.identity, order="sorted")
    return hashlib.sha256(identity).hexdigest()[:16].encode()


def column_names(path: Path) -> list[str]:
    return list(pq.read_schema(path).names)


def _read_parts(parts: AppendFile) -> Iterator[tuple[int, pa.Table]]:
    if not parts.length:
        return
    with parts.path.open("rb") as file:
        while lead := file.read(_LENGTH_BYTES):
            stream = file.read(int.from_bytes(lead, "little"))
            yield file.tell(), pa.ipc.open_stream(stream).read_all()


def _first_rows(path: Path, count: int) -> Iterator[pa.Table]:
    if not count:
        return
    with pq.ParquetFile(path) as file:
        for group in range(file.num_row_groups):
            table = file.read_row_group(group).slice(0, count)
            count -= table.num_rows
            yield table


def write_tables(file: io.BufferedWriter, tables: Iterable[pa.Table], mark: bytes = b"") -> None:
    """Row groups have a fixed size, so that the bytes do not depend on where the parts end."""
    tables, held = iter(tables), pa.table({})
    for held in tables:  # an empty table may not have the real column types
        if held.num_rows:
            break
    schema = held.schema.with_metadata({_MARK: mark})
    size = max(1024, _CELLS_PER_GROUP // max(1, len(schema)))
    texts = [field.name for field in schema if pa.types.is_large_string(field.type)]
    with pq.ParquetWriter(file, schema, use_dictionary=texts, write_statistics=True) as writer:
        for table in itertools.chain(tables, [None]):
            if table is not None and table.num_rows:
                held = pa.concat_tables([held, table.cast(held.schema)])
            while held.num_rows >= (1 if table is None else size):
                writer.write_table(held.slice(0, size).combine_chunks(), size)
                held = held.slice(size)
