"""A PostgreSQL database, through psycopg."""

import contextlib
import hashlib
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, Self

import polars as pl
import psycopg
from psycopg.conninfo import conninfo_to_dict, make_conninfo
from psycopg.copy import QueuedLibpqWriter

from streamest.errors import UserError
from streamest.pipeline.sinks.database.copy_formats import (
    as_binary,
    as_csv,
    has_binary_form,
    spelled,
)
from streamest.pipeline.sinks.database.dialect import Database, Description, quoted
from streamest.pipeline.sinks.database.sink import DatabaseOutput, split_table
from streamest_connectors.base import Connection, Outage

# A server that has vanished is noticed in about half a minute, and not in TCP's two hours.
_DEFAULTS = {
    "fallback_application_name": "streamest",
    "keepalives_idle": "15",
    "keepalives_interval": "5",
    "keepalives_count": "3",
    "tcp_user_timeout": "60000",
}
_CONNECT_SECONDS = "10"
_SESSION = """
    SET standard_conforming_strings = on;
    SET tcp_keepalives_idle = 15; SET tcp_keepalives_interval = 5; SET tcp_keepalives_count = 3;
    SELECT set_config('synchronous_commit', 'on', false)
    WHERE current_setting('synchronous_commit') = 'off'
"""
_LOCK_WAIT = "2s"  # the server takes a moment to notice that a killed process is gone
_LONGEST_NAME = 63  # in bytes
_SYSTEM_COLUMNS = ("tableoid", "xmin", "cmin", "xmax", "cmax", "ctid")
_FEWEST_BINARY_ROWS = 500


class Login(Connection, frozen=True):
    """A job's `[postgresql]` table, for a password that would need escaping in the address."""

    table: ClassVar[str] = "postgresql"
    username: str | None = None
    password: str | None = None

    def __repr__(self) -> str:
        return "Login(...)"  # never the secret


class PostgresqlOutput(DatabaseOutput):
    connection_type = Login
    connection: Login

    @property
    def _parameters(self) -> dict[str, Any]:
        """No error repeats the address, since it may hold a password."""
        # Otherwise a part of the password would pass for the host or the database, and be shown.
        if not re.fullmatch(r"\w+://([^@/?]*@)?[^@]*", self.options.path):
            raise UserError(
                "output: in the address, write @ as %40, / as %2F and ? as %3F wherever they are "
                "part of a name or a password. Or put the password under [postgresql]."
            )
        try:
            given = conninfo_to_dict(split_table(self.options.path)[0])
        except (psycopg.Error, UnicodeError):
            given = None
        if given is None or not re.fullmatch(r"[\d,]*", str(given.get("port", ""))):
            raise UserError(
                "output: a PostgreSQL address looks like postgresql://user@host:5432/db"
                "?table=tracks, with any of libpq's parameters after an &. Write % as %25."
            )
        login = {"user": self.connection.username, "password": self.connection.password}
        return given | {key: value for key, value in login.items() if value}

    @property
    def database_name(self) -> str:
        given = self._parameters
        port = f":{given['port']}" if "port" in given else ""
        return f"postgresql://{given.get('host', '')}{port}/{given.get('dbname', '')}"

    def checked(self, folder: Path) -> Self:
        self._parameters  # noqa: B018, as it refuses a bad address
        return super().checked(folder)

    def connect(self, *, writing: bool) -> Database:
        timeout = {"connect_timeout": os.environ.get("PGCONNECT_TIMEOUT", _CONNECT_SECONDS)}
        parameters = _DEFAULTS | timeout | self._parameters | {"client_encoding": "UTF8"}
        if writing:  # among several hosts, this finds the primary
            parameters.setdefault("target_session_attrs", "read-write")
        return Postgresql(make_conninfo(**parameters), self.database_name, self.table)


class Postgresql(Database):
    """A table's name may begin with its schema and a dot. The default is that of `main_table`."""

    types: ClassVar = {
        pl.Float64: "double precision",
        pl.Int64: "bigint",
        pl.Boolean: "boolean",
        pl.String: "text",
        pl.Binary: "bytea",
        pl.Datetime: "timestamp with time zone",
        pl.Date: "date",
        pl.Time: "time without time zone",
        pl.Decimal: "numeric",
    }
    blob_type = "bytea"

    def __init__(self, conninfo: str, name: str, main_table: str) -> None:
        self.name, self._conninfo = name, conninfo
        try:
            self._connect()
        except Outage as outage:
            # A server that takes connections, but not this one, will not change its mind.
            if psycopg.pq.PGconn.ping(conninfo.encode()) == psycopg.pq.Ping.OK:
                raise UserError(str(outage)) from None
            raise
        ((schema, encoding),) = self.execute(
            "SELECT coalesce((SELECT nspname FROM pg_namespace JOIN pg_class "
            "ON relnamespace = pg_namespace.oid WHERE pg_class.oid = to_regclass($1)), "
            "current_schema(), 'public'), current_setting('server_encoding')",
            [quoted(main_table)],
        )
        self._schema = main_table.partition(".")[0] if "." in main_table else schema
        if encoding not in ("UTF8", "SQL_ASCII"):  # or one odd key would stop the job for good
            self.close()
            raise UserError(f"{name} has the encoding {encoding}. The job needs UTF8.")

    def _connect(self) -> None:
        with self._translated():
            # Raw cursors leave a % in a name alone, and nothing is prepared, for poolers' sake.
            self._connection = psycopg.connect(
                self._conninfo,
                autocommit=True,
                prepare_threshold=None,
                cursor_factory=psycopg.RawCursor,
            )
            self._connection.execute(_SESSION)

    def lock(self, table: str) -> bool:
        digest = hashlib.sha256(f"streamest {self.table_sql(table)}".encode()).digest()
        self.execute(f"BEGIN; SET LOCAL lock_timeout = '{_LOCK_WAIT}'")
        with self._translated():
            try:
                key = int.from_bytes(digest[:7])
                self._connection.execute(f"SELECT pg_advisory_lock({key})")
            except psycopg.errors.LockNotAvailable:
                return False
        (self._holder,) = self.execute(
            "SELECT pid, backend_start FROM pg_stat_activity WHERE pid = pg_backend_pid()"
        )
        self.execute("COMMIT")
        return True

    def reconnect(self) -> None:
        self._connection.close()
        self._connect()
        # If only the network failed, the server still keeps the lock for the old connection.
        self.execute(
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity "
            "WHERE pid = $1 AND backend_start = $2",
            self._holder,
        )

    def begin(self, *, writing: bool) -> None:
        level = "READ COMMITTED" if writing else "REPEATABLE READ READ ONLY"
        self.execute(f"BEGIN ISOLATION LEVEL {level}")

    def execute(self, statement: str, values: Sequence[Any] = ()) -> list[tuple[Any, ...]]:
        with self._translated():
            cursor = self._connection.execute(statement, values or None)
            return cursor.fetchall() if cursor.description else []

    def parameter(self, number: int) -> str:
        return f"${number}"

    def table_sql(self, table: str) -> str:
        schema, name = table.split(".", 1) if "." in table else (self._schema, table)
        return f"{quoted(schema)}.{quoted(name)}"

    def column_name(self, name: str) -> str:
        if name in _SYSTEM_COLUMNS:
            return f"{name}_"
        if len(encoded := name.encode()) <= _LONGEST_NAME:
            return name
        # The server would cut it short, and two names might then be the same.
        start = encoded[: _LONGEST_NAME - 9].decode(errors="ignore")
        return f"{start}_{hashlib.sha256(encoded).hexdigest()[:8]}"

    def describe(self, table: str) -> Description | None:
        columns = self.execute(
            "SELECT attname, format_type(atttypid, atttypmod), "
            "obj_description(attrelid, 'pg_class') FROM pg_attribute "
            "WHERE attrelid = to_regclass($1) AND attnum > 0 AND NOT attisdropped ORDER BY attnum",
            [self.table_sql(table)],
        )
        types = {name: kind for name, kind, _ in columns}
        return Description(types, columns[0][2]) if columns else None

    def create(self, table: str, definitions: Sequence[str], mark: str) -> None:
        name, comment = self.table_sql(table), mark.replace("'", "''")
        self.execute(f"CREATE TABLE {name} ({', '.join(definitions)})")
        self.execute(f"COMMENT ON TABLE {name} IS '{comment}'")
        if f"content {self.blob_type}" in definitions:  # states are slow to compress, for no gain
            self.execute(f"ALTER TABLE {name} ALTER content SET STORAGE EXTERNAL")

    def empty(self, table: str) -> None:
        self.execute(f"TRUNCATE {self.table_sql(table)}")

    def insert(self, table: str, rows: pl.DataFrame) -> None:
        is_binary = rows.height >= _FEWEST_BINARY_ROWS and self._takes_binary(table, rows)
        form, encode = ("binary", as_binary) if is_binary else ("csv", as_csv)
        names = ", ".join(map(quoted, rows.columns))
        statement = f"COPY {self.table_sql(table)} ({names}) FROM STDIN (FORMAT {form})"
        # The writer has a thread, so the server reads one piece while the next is encoded.
        with (
            self._translated(),
            self._connection.cursor() as cursor,
            cursor.copy(statement, writer=QueuedLibpqWriter(cursor)) as copy,
        ):
            for piece in encode(rows):
                copy.write(piece)

    def _takes_binary(self, table: str, rows: pl.DataFrame) -> bool:
        types = found.types if (found := self.describe(table)) else {}
        return all(
            types.get(column.name) == self.types[column.dtype.base_type()]
            and has_binary_form(column)
            for column in rows
        )

    def literals(self, rows: pl.DataFrame) -> pl.DataFrame:
        times = pl.col(pl.Time).dt.to_string("%H:%M:%S%.9f")
        return spelled(rows).with_columns(times).cast(pl.String)

    def delete_one(self, table: str, row: Mapping[str, Any]) -> None:
        if (found := self.describe(table)) is None:
            return
        # Each value is cast as it was on its way in, and so is rounded alike.
        columns = [column for column in row if column in found.types]
        matches = " AND ".join(
            f"{quoted(column)}::text IS NOT DISTINCT FROM ${number}::{found.types[column]}::text"
            for number, column in enumerate(columns, 1)
        )
        name = self.table_sql(table)
        self.execute(
            f"DELETE FROM {name} WHERE (tableoid, ctid) = "
            f"(SELECT tableoid, ctid FROM {name} WHERE {matches} ORDER BY ctid DESC LIMIT 1)",
            [row[column] for column in columns],
        )

    def close(self) -> None:
        self._connection.close()

    @contextlib.contextmanager
    def _translated(self) -> Iterator[None]:
        try:
            yield
        except psycopg.Error as error:
            state = error.sqlstate or ""
            # Class 54 is for limits, such as a row's size. 25 comes with a failover, or with a
            # session that the server has ended.
            is_passing = isinstance(error, psycopg.OperationalError) or state.startswith("25")
            kind = Outage if is_passing and not state.startswith("54") else UserError
            raise kind(f"{self.name}: {' '.join(str(error).split())}") from None
