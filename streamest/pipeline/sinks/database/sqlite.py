"""A SQLite file."""

import contextlib
import hashlib
import re
import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar, Self
from urllib.parse import quote, unquote

import msgspec
import polars as pl
from filelock import FileLock, Timeout

from streamest.errors import UserError
from streamest.pipeline.sinks.database.dialect import Database, Description, quoted
from streamest.pipeline.sinks.database.sink import DatabaseOutput, split_table
from streamest_connectors.base import Outage, local_path

_PREFIX = "sqlite:///"
_BUSY_SECONDS = 5.0
_VALUES_PER_STATEMENT = 2_000
_STATEMENTS_PER_PIECE = 25
_PASSING = ("SQLITE_BUSY", "SQLITE_LOCKED")
_OF_THE_DISK = ("SQLITE_FULL", "SQLITE_IOERR")


class SqliteOutput(DatabaseOutput):
    @property
    def files(self) -> list[Path]:
        return [Path(self.database_name)]

    @property
    def database_name(self) -> str:
        return unquote(split_table(self.options.path)[0].removeprefix(_PREFIX))

    @property
    def address_of_state(self) -> str:
        return f"{self.files[0].resolve()}?table={self.table}"

    def checked(self, folder: Path) -> Self:
        address, table = split_table(self.options.path)
        is_file = self.database_name not in ("", ":memory:", "-") and "\0" not in self.database_name
        if not address.startswith(_PREFIX) or "?" in address or not is_file:
            raise UserError(
                "output: a SQLite address looks like sqlite:///tracks.db?table=tracks, with a "
                "fourth slash for an absolute path."
            )
        path = f"{_PREFIX}{quote(local_path(self.database_name, folder))}?table={quote(table)}"
        return replace(
            super().checked(folder), options=msgspec.structs.replace(self.options, path=path)
        )

    def connect(self, *, writing: bool) -> Database | None:
        return Sqlite(self.files[0]) if writing or self.files[0].exists() else None


class Sqlite(Database):
    # SQLite has no type for times. Its date functions read ISO 8601 text.
    types: ClassVar = {
        pl.Float64: "REAL",
        pl.Int64: "INTEGER",
        pl.Boolean: "BOOLEAN",
        pl.String: "TEXT",
        pl.Binary: "BLOB",
        pl.Datetime: "DATETIME",
        pl.Date: "DATE",
        pl.Time: "TIME",
        pl.Decimal: "TEXT",  # any other type would round it
    }
    blob_type = "BLOB"

    def __init__(self, path: Path) -> None:
        self.name, self._path = str(path), path
        self._lock: FileLock | None = None
        path.parent.mkdir(parents=True, exist_ok=True)
        with self._translated():
            self._connection = sqlite3.connect(
                path, _BUSY_SECONDS, isolation_level=None, check_same_thread=False
            )
            self._connection.execute("PRAGMA synchronous = FULL")

    def lock(self, table: str) -> bool:
        # SQLite's own lock covers the whole file, in which other jobs may have their tables.
        digest = hashlib.sha256(table.lower().encode()).hexdigest()[:8]
        self._lock = self._lock or FileLock(
            f"{self._path.resolve()}-{digest}.lock", thread_local=False
        )
        try:
            self._lock.acquire(blocking=False)
        except Timeout:
            return False
        # With a write-ahead log, readers and the job never wait for each other. The setting stays
        # with the file, so a user's own is left as it is.
        if not self.execute("SELECT 1 FROM sqlite_master LIMIT 1"):
            self.execute("PRAGMA journal_mode = WAL")
        return True

    def reconnect(self) -> None:
        with self._translated():
            self._connection.rollback()

    def begin(self, *, writing: bool) -> None:
        self.execute("BEGIN IMMEDIATE" if writing else "BEGIN")

    def execute(self, statement: str, values: Sequence[Any] = ()) -> list[tuple[Any, ...]]:
        with self._translated():
            return self._connection.execute(statement, values).fetchall()

    def parameter(self, number: int) -> str:
        return "?"

    def describe(self, table: str) -> Description | None:
        found = self.execute("SELECT sql FROM sqlite_master WHERE name = ? COLLATE NOCASE", [table])
        if not found:
            return None
        mark = re.search(r"\(\n  -- (.*)\n", found[0][0] or "")
        types = self.execute("SELECT name, type FROM pragma_table_info(?)", [table])
        return Description(dict(types), mark[1] if mark else None)

    def create(self, table: str, definitions: Sequence[str], mark: str) -> None:
        # SQLite keeps the statement as it is, with its comments.
        columns = ",\n  ".join(definitions)
        self.execute(f"CREATE TABLE {quoted(table)} (\n  -- {mark}\n  {columns}\n)")

    def insert(self, table: str, rows: pl.DataFrame) -> None:
        """Many rows to a statement, since each statement has to wait for Python's global lock."""
        names, width = ", ".join(map(quoted, rows.columns)), rows.width
        start, marks = f"INSERT INTO {quoted(table)} ({names}) VALUES", f"({','.join('?' * width)})"
        step = max(1, _VALUES_PER_STATEMENT // width)
        for piece in self.literals(rows).iter_slices(step * _STATEMENTS_PER_PIECE):
            values = [None] * (piece.height * width)
            for index, column in enumerate(piece):
                values[index::width] = column.to_list()
            for first in range(0, len(values), step * width):
                some = values[first : first + step * width]
                self.execute(f"{start} {','.join([marks] * (len(some) // width))}", some)

    def literals(self, rows: pl.DataFrame) -> pl.DataFrame:
        return rows.with_columns(
            pl.col(pl.Datetime("us", "UTC")).dt.to_string("%Y-%m-%d %H:%M:%S%.6f"),
            pl.col(pl.Date).cast(pl.String),
            pl.col(pl.Time).dt.to_string("%H:%M:%S%.6f"),
            pl.selectors.decimal().cast(pl.String),
        )

    def delete_one(self, table: str, row: Mapping[str, Any]) -> None:
        # As one row value, since a chain of ANDs has a limit on its depth.
        names, marks = ", ".join(map(quoted, row)), ", ".join("?" * len(row))
        self.execute(
            f"DELETE FROM {quoted(table)} WHERE _rowid_ = (SELECT _rowid_ FROM {quoted(table)} "
            f"WHERE ({names}) IS ({marks}) ORDER BY _rowid_ DESC LIMIT 1)",
            list(row.values()),
        )

    def close(self) -> None:
        self._connection.close()
        if self._lock:
            self._lock.release(force=True)

    @contextlib.contextmanager
    def _translated(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            code, message = getattr(error, "sqlite_errorname", ""), f"{self.name}: {error}."
            if code.startswith(_PASSING):
                raise Outage(message) from error
            raise (OSError if code.startswith(_OF_THE_DISK) else UserError)(message) from error
