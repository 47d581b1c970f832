"""What each kind of database provides."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import polars as pl


class Description(NamedTuple):
    """A table as the database has it."""

    types: dict[str, str]  # by column
    mark: str | None  # that it was made with


def quoted(name: str) -> str:
    """
    >>> print(quoted('a "raw" speed'))
    "a ""raw"" speed"
    """
    return '"' + name.replace('"', '""') + '"'


class Database(ABC):
    """A connection. Its methods raise `Outage` where another try may work, or else `UserError`.

    Tables and columns are given by their plain names, and quoted here.
    """

    # The column type for each type of `columns.storable`.
    types: ClassVar[Mapping[type[pl.DataType], str]]
    blob_type: ClassVar[str]
    name: str  # for messages. It holds no secret.

    @abstractmethod
    def lock(self, table: str) -> bool:
        """Become the table's only writer until `close`, unless another process is."""

    @abstractmethod
    def reconnect(self) -> None:
        """Drop whatever is uncommitted, after an outage. The lock must be taken again."""

    @abstractmethod
    def begin(self, *, writing: bool) -> None:
        """Start a transaction. One that only reads sees a single moment."""

    @abstractmethod
    def execute(self, statement: str, values: Sequence[Any] = ()) -> list[tuple[Any, ...]]:
        """Run one statement, and give its rows."""

    @abstractmethod
    def parameter(self, number: int) -> str:
        """What stands in a statement for one of its values, counted from 1."""

    def table_sql(self, table: str) -> str:
        return quoted(table)

    def column_name(self, name: str) -> str:
        """What a column is called in this database."""
        return name

    @abstractmethod
    def describe(self, table: str) -> Description | None: ...

    @abstractmethod
    def create(self, table: str, definitions: Sequence[str], mark: str) -> None:
        """Make a table that keeps `mark`, a line of text, for as long as it exists."""

    def empty(self, table: str) -> None:
        self.execute(f"DELETE FROM {self.table_sql(table)}")

    @abstractmethod
    def insert(self, table: str, rows: pl.DataFrame) -> None: ...

    @abstractmethod
    def literals(self, rows: pl.DataFrame) -> pl.DataFrame:
        """The rows as plain numbers and text, which `delete_one` can find them by."""

    @abstractmethod
    def delete_one(self, table: str, row: Mapping[str, Any]) -> None:
        """Delete the latest row that has these values, if there is one."""

    @abstractmethod
    def close(self) -> None:
        """Let go, and drop whatever is uncommitted."""
