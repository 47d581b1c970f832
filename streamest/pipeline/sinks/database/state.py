"""A job's state in a table: a head, and a log of snapshots."""

import contextlib
import uuid
from collections.abc import Iterator
from typing import Any

import msgspec

from streamest.errors import UserError
from streamest.pipeline.sinks.base import SinkRequest
from streamest.pipeline.sinks.database.dialect import Database
from streamest.pipeline.state.progress import Checkpoint, Progress, Stored
from streamest.pipeline.state.snapshots import (
    DamagedState,
    decode_snapshot,
    encode_snapshot,
    seal,
    unseal,
)
from streamest_connectors.batch import Position

_COLUMNS = ("streamest_entry", "input_partition", "content")
_ENTRIES_PER_READ = 16


class Head(msgspec.Struct):
    """Entry 0. The snapshots are the entries from 1 to `entries`."""

    run: str  # the one that began this state
    identity: dict[str, str]
    columns: list[str]  # those of the input that the job reads
    positions: dict[int, Position] = {}
    entries: int = 0
    has_table: bool = False  # of rows
    # What was written for a last line without its line end, and where to.
    unfinished: list[tuple[str, Any]] = []


class StateTable:
    """Changes go into one transaction, which `begin` starts and `commit` ends."""

    def __init__(self, database: Database, table: str) -> None:
        self._database, self._table = database, table
        self._name = database.table_sql(table)
        self.place = f"the table {table!r} in {database.name}"
        self.head: Head | None = None
        self.in_transaction = False
        self._sealed: bytes | None = None  # the head as it is committed
        self._run = uuid.uuid4().hex

    def load(self, *, restart: bool = False) -> None:
        """With `restart`, only what this run has committed counts. `begin` erases the rest."""
        self.head, self._sealed, self.in_transaction = None, None, False
        if (found := self._database.describe(self._table)) is None:
            return
        if tuple(found.types) != _COLUMNS:
            raise UserError(
                f"The job needs {self.place} for its state, but that table holds something else. "
                "Choose another name for the output's table."
            )
        self._sealed = self._stored_head()
        with contextlib.suppress(DamagedState) if restart else self._explained():
            if self._sealed is not None:
                head = unseal(self._sealed, Head)
                self.head = None if restart and head.run != self._run else head

    def stored(self) -> Iterator[Stored]:
        if (head := self.head) and head.positions:
            yield Stored(head.identity, head.columns, self.place, self._parts(head))

    def _parts(self, head: Head) -> Iterator[Progress]:
        with self._explained():
            for first in range(1, head.entries + 1, _ENTRIES_PER_READ):
                last = min(head.entries, first + _ENTRIES_PER_READ - 1)
                entries = self._database.execute(
                    f"SELECT input_partition, content FROM {self._name} "
                    f"WHERE streamest_entry BETWEEN {first} AND {last} ORDER BY streamest_entry"
                )
                if len(entries) != last - first + 1:
                    raise DamagedState("some of its rows have been deleted")
                for partition, content in entries:
                    yield Progress(partition, head.positions[partition], decode_snapshot(content))

    def begin(self, request: SinkRequest) -> Head:
        """Start the transaction unless it is open, and give the head that it will commit."""
        database = self._database
        if not self.in_transaction:
            database.begin(writing=True)
            self.in_transaction = True
        if self.head is None:
            if database.describe(self._table) is None:
                kinds = ("bigint PRIMARY KEY", "integer", database.blob_type)
                definitions = [" ".join(pair) for pair in zip(_COLUMNS, kinds, strict=True)]
                database.create(self._table, definitions, "The state of a streamest job.")
            self._erase_log()
            self.head = Head(self._run, request.identity, request.columns)
        return self.head

    def append(self, checkpoint: Checkpoint, request: SinkRequest) -> None:
        head = self.begin(request)
        if checkpoint.complete:
            head.entries = 0
            self._erase_log()
        for partition, _, snapshot in checkpoint.parts:
            head.entries += 1
            self._insert(head.entries, partition, encode_snapshot(snapshot))

    def write_head(self, positions: dict[int, Position], request: SinkRequest) -> None:
        head = self.begin(request)
        head.identity, head.columns = request.identity, request.columns
        head.positions |= positions
        # The lock should rule this out, but a pooler of connections does not keep locks apart.
        before = self._database.execute(
            f"DELETE FROM {self._name} WHERE streamest_entry = 0 RETURNING content"
        )
        if (before[0][0] if before else None) != self._sealed:
            raise UserError(f"Another process has changed {self.place}, so this one stops.")
        self._sealed = bytes(seal(head))
        self._insert(0, None, self._sealed)

    def commit(self) -> None:
        self._database.execute("COMMIT")
        self.in_transaction = False

    def _stored_head(self) -> bytes | None:
        found = self._database.execute(
            f"SELECT content FROM {self._name} WHERE streamest_entry = 0"
        )
        return found[0][0] if found else None

    def _insert(self, entry: int, partition: int | None, content: bytes | bytearray) -> None:
        marks = ", ".join(map(self._database.parameter, (1, 2, 3)))
        self._database.execute(
            f"INSERT INTO {self._name} VALUES ({marks})", (entry, partition, content)
        )

    def _erase_log(self) -> None:
        self._database.execute(f"DELETE FROM {self._name} WHERE streamest_entry > 0")

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except DamagedState as error:
            raise UserError(
                f"The state in {self.place} cannot be used, because {error}. "
                "Use --restart to start afresh."
            ) from error


def read_state(database: Database, table: str) -> Iterator[Stored]:
    """What is committed at one moment. This closes the database."""
    with contextlib.closing(database):
        database.begin(writing=False)
        state = StateTable(database, table)
        state.load()
        yield from state.stored()
