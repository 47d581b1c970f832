"""The tables that a job writes: which are its own, and how they come to fit its rows."""

import json

import polars as pl

from streamest.errors import UserError
from streamest.pipeline.sinks.database.dialect import Database, quoted


class Tables:
    """A table that the job did not make is only ever added to."""

    def __init__(self, database: Database, main_table: str) -> None:
        self._database = database
        # It is kept with the table itself, so a user's table that takes the name later lacks it.
        self.mark = f"Made by streamest for the output {json.dumps(main_table)}."
        self._fitted: dict[str, pl.Schema] = {}

    def is_own(self, table: str) -> bool:
        found = self._database.describe(table)
        return found is not None and found.mark == self.mark

    def has_rows(self, table: str) -> bool:
        database = self._database
        if database.describe(table) is None:
            return False
        return bool(database.execute(f"SELECT 1 FROM {database.table_sql(table)} LIMIT 1"))

    def append(self, table: str, rows: pl.DataFrame) -> pl.DataFrame:
        """Returns the rows under the names that the table has for their columns."""
        rows = rows.rename(self._database.column_name)
        # Without rows the types are a guess, which must not alter a table that exists.
        if rows.height and self._fitted.get(table) != rows.schema:
            self._fit(table, rows.schema)
            self._fitted[table] = rows.schema
        if rows.height:
            self._database.insert(table, rows)
        elif table not in self._fitted and self._database.describe(table) is None:
            self._fit(table, rows.schema)
        return rows

    def _fit(self, table: str, schema: pl.Schema) -> None:
        database, name = self._database, self._database.table_sql(table)
        wanted = {column: database.types[kind.base_type()] for column, kind in schema.items()}
        found = database.describe(table)
        is_own = found is not None and found.mark == self.mark
        if found and is_own and not _has_types(found.types, wanted) and not self.has_rows(table):
            database.execute(f"DROP TABLE {name}")
            found = None
        definitions = {column: f"{quoted(column)} {kind}" for column, kind in wanted.items()}
        if found is None:
            database.create(table, list(definitions.values()), self.mark)
            return
        lacking = [definitions[column] for column in wanted if column not in found.types]
        if lacking and not is_own:
            raise UserError(
                f"The table {table!r} in {database.name} lacks columns that the job writes. It "
                f"was not made by this job, so add them yourself: {', '.join(lacking)}."
            )
        for definition in lacking:
            database.execute(f"ALTER TABLE {name} ADD COLUMN {definition}")

    def refit(self) -> None:
        """Forget what is known of the tables, since a transaction that changed them was lost."""
        self._fitted.clear()


def _has_types(types: dict[str, str], wanted: dict[str, str]) -> bool:
    return wanted.items() <= types.items()
