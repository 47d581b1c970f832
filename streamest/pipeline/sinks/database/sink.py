"""Rows, rejects, events, state and position in one transaction."""

import re
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Self
from urllib.parse import unquote

import polars as pl

from streamest.errors import UserError
from streamest.pipeline.rows import OutputRows
from streamest.pipeline.sinks.base import Output, Sink, SinkRequest, commit
from streamest.pipeline.sinks.database.columns import rejects_table, typed
from streamest.pipeline.sinks.database.dialect import Database
from streamest.pipeline.sinks.database.state import Head, StateTable, read_state
from streamest.pipeline.sinks.database.tables import Tables
from streamest.pipeline.state.progress import Checkpoint, Stored
from streamest_connectors.base import Outage

_REJECTS, _STATE = "_rejects", "_state"
_LONGEST_NAME = 55  # in bytes. With its ending, it must fit PostgreSQL's 63.
# So many rows may wait in memory for the commit, so that a slow feed holds no transaction open.
_MOST_ROWS_HELD = 5_000


def split_table(url: str, key: str = "output") -> tuple[str, str]:
    """The address without its table, and the table.

    >>> split_table("postgresql://host/db?table=my%20tracks&sslmode=require")
    ('postgresql://host/db?sslmode=require', 'my tracks')
    """
    start, _, query = url.partition("?")
    pairs = [pair for pair in query.split("&") if pair]
    tables = [unquote(pair.removeprefix("table=")) for pair in pairs if pair.startswith("table=")]
    if len(tables) != 1:
        raise UserError(f"{key}: name one table at the end of the address, as in ?table=tracks.")
    others = "&".join(pair for pair in pairs if not pair.startswith("table="))
    return (f"{start}?{others}" if others else start), tables[0]


def _check_name(table: str, key: str) -> None:
    if not 0 < len(table.encode()) <= _LONGEST_NAME or not table.isprintable():
        raise UserError(f"{key}: a table's name is printable text of 1 to {_LONGEST_NAME} bytes.")


class DatabaseOutput(Output):
    """Its `events` is the name of a table."""

    takes_smooth = True

    @property
    def table(self) -> str:
        return split_table(self.options.path)[1]

    @property
    @abstractmethod
    def database_name(self) -> str:
        """It holds no secret."""

    @abstractmethod
    def connect(self, *, writing: bool) -> Database | None:
        """None if there is nothing to read."""

    @property
    def name(self) -> str:
        return f"the table {self.table!r} in {self.database_name}"

    def checked(self, folder: Path) -> Self:
        if self.format:
            raise UserError("output.format: a table has no format.")
        _check_name(self.table, "output")
        return self

    def with_events(self, place: str, folder: Path) -> Self:
        if "://" in place:
            other = replace(self, options=type(self.options)(place))
            is_same_kind = place.partition(":")[0] == self.options.path.partition(":")[0]
            if not is_same_kind or other.checked(folder).database_name != self.database_name:
                raise UserError("events: they must go to a table in the output's database.")
            place = other.table
        elif re.search(r"[/\\]|\.(jsonl|ndjson|json|csv|parquet)$", place):
            raise UserError(
                "events: they are committed with the rows, so beside this output they go to a "
                'table. Give its name, such as "events".'
            )
        _check_name(place, "events")
        if place.lower() in [self.table.lower() + ending for ending in ("", _REJECTS, _STATE)]:
            raise UserError("events: they need a table of their own.")
        return replace(self, events=place)

    def open(self, request: SinkRequest) -> Sink:
        database = self.connect(writing=True)
        assert database
        return DatabaseSink(database, self.table, self.events, request)

    def read_state(self) -> Iterator[Stored]:
        database = self.connect(writing=False)
        return read_state(database, self.table + _STATE) if database else iter(())


class DatabaseSink(Sink):
    """Nothing in the database changes before the first commit, so a refused run leaves no trace."""

    commit_interval = 0.5
    keeps_a_log = True

    def __init__(
        self, database: Database, table: str, events: str | None, request: SinkRequest
    ) -> None:
        super().__init__(request)
        self._database, self._table, self._events = database, table, events
        self._written = [table, table + _REJECTS, *([events] if events else [])]
        self.rejects_place = f"the table {table + _REJECTS!r}"
        self._tables = Tables(database, table)
        self._held: dict[str, list[pl.DataFrame]] = defaultdict(list)
        self._blank: pl.DataFrame | None = None  # for the table of an input that ends empty
        self._is_lost = self._is_prepared = False
        try:
            self._state = StateTable(database, table + _STATE)
            self._take_over()
        except BaseException:
            database.close()
            raise

    def _take_over(self) -> None:
        place = f"the table {self._table!r} in {self._database.name}"
        if not self._database.lock(self._table):
            raise UserError(f"Another process is already writing {place}.")
        self._state.load(restart=self.request.restart)
        if (head := self._state.head) is None or not head.positions:
            for table in filter(self._tables.has_rows, self._written):
                self._refuse_rows_in(table)
        elif not self.request.may_append:
            self._refuse_rows_in(self._table)
        elif head.has_table and self._database.describe(self._table) is None:
            raise UserError(
                f"Since the last run, {place} has been removed, so the job cannot resume. "
                "Put it back, or use --restart to start afresh."
            )

    def _refuse_rows_in(self, table: str) -> None:
        place = f"The table {table!r} in {self._database.name}"
        if not self._tables.is_own(table):
            raise UserError(
                f"{place} holds rows, and was not made by this job, so even --restart leaves it "
                "alone. Empty it, or choose another table."
            )
        if not self.request.restart:
            raise UserError(
                f"{place} holds rows that this run cannot add to. Use --restart to replace them, "
                "or choose another table."
            )

    def claim(self) -> Sequence[int]:
        if self._is_lost:
            self._database.reconnect()
            self._take_over()
            self._is_lost = False
        return self.request.partitions

    def roll_back(self, outage: Outage) -> None:
        self._held.clear()
        self._tables.refit()
        self._is_lost, self._is_prepared = True, False

    def stored(self) -> Iterator[Stored]:
        return self._state.stored()

    def _begin(self) -> Head:
        head = self._state.begin(self.request)
        if self._is_prepared:
            return head
        if self.request.restart and not head.positions:
            # Emptied and not dropped, so that indexes, grants and views stay.
            for table in filter(self._tables.is_own, self._written):
                self._database.empty(table)
        for table, row in head.unfinished:  # the line is about to be read again
            self._database.delete_one(table, row)
        head.unfinished = []
        self._tables.append(self._table + _REJECTS, rejects_table([]))
        self._is_prepared = True
        return head

    def write(self, batches: list[OutputRows]) -> None:
        for rows in batches:
            if rows.provisional:
                self._write_unfinished(rows)
                continue
            for table, frame in self._frames(rows).items():
                self._held[table].append(frame)
        if sum(frame.height for held in self._held.values() for frame in held) > _MOST_ROWS_HELD:
            self._write_held()

    def _frames(self, rows: OutputRows) -> dict[str, pl.DataFrame]:
        frames, table = {}, typed(rows, self.request.request)
        # A batch without rows makes the table too, unless it is unknown what the times will be.
        if table.height or rows.times is None or rows.times.dtype == pl.Datetime:
            frames[self._table] = table
        elif not (self._state.head and self._state.head.has_table):
            self._blank = table
        if rows.rejects:
            frames[self._table + _REJECTS] = rejects_table(rows.rejects)
        if self._events and rows.events and rows.events.table.height:
            frames[self._events] = typed(rows.events, self.request.request)
        return frames

    def _write_held(self) -> None:
        for table, held in self._held.items():
            self._begin().has_table |= table == self._table
            filled = [frame for frame in held if frame.height] or held[-1:]
            self._tables.append(table, pl.concat(filled, how="vertical_relaxed"))
        self._held.clear()

    def _write_unfinished(self, rows: OutputRows) -> None:
        self._write_held()
        head = self._begin()
        for table, frame in self._frames(rows).items():
            values = self._database.literals(self._tables.append(table, frame))
            head.unfinished += [(table, row) for row in values.iter_rows(named=True)]

    def write_state(self, checkpoint: Checkpoint) -> None:
        self._begin()
        self._state.append(checkpoint, self.request)

    def flush(self) -> None:
        self._write_held()

    def write_position(self, checkpoint: Checkpoint) -> None:
        self._state.write_head(checkpoint.positions, self.request)

    def publish(self) -> None:
        self._state.commit()

    def finish(self) -> None:
        if self._blank is not None:
            self._held[self._table].append(self._blank)
        if self._held or self._state.in_transaction:
            commit(self, Checkpoint({}))

    def close(self) -> None:
        self._database.close()
