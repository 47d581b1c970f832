"""Both forms of COPY, as the server reads them."""

import math

import polars as pl
from hypothesis import given, settings
from hypothesis import strategies as st

from streamest.pipeline.sinks.database.columns import storable
from streamest.pipeline.sinks.database.copy_formats import as_binary, as_csv
from tests.databases.stores import PostgresStore

SCHEMA = {"a": pl.Float64, "b": pl.String, "c": pl.Int64, "d": pl.Datetime("us")}
CELLS = (st.floats(), st.text(max_size=9), st.integers(-(2**63), 2**63 - 1), st.datetimes())
ROWS = st.lists(st.tuples(*(st.none() | it for it in CELLS)), min_size=1, max_size=9)


def test_any_cells_come_back(postgres_server, monkeypatch):
    monkeypatch.setattr("streamest.pipeline.sinks.database.copy_formats._CELLS_PER_PIECE", 12)
    with PostgresStore(postgres_server).connect() as connection:
        cursor = connection.execute("CREATE TABLE t (a float8, b text, c bigint, d timestamptz)")

        @settings(max_examples=100)
        @given(ROWS)
        def check(rows):
            frame = pl.DataFrame(map(storable, pl.DataFrame(rows, SCHEMA, orient="row")))
            expected = [
                (None if a is None or math.isnan(a) else a, b and b.replace("\0", r"\x00"), c, d)
                for a, b, c, d in rows
            ]
            for form, encode in (("csv", as_csv), ("binary", as_binary)):
                with connection.transaction(force_rollback=True):
                    with cursor.copy(f"COPY t FROM STDIN (FORMAT {form})") as copy:
                        for piece in encode(frame):
                            copy.write(piece)
                    cursor.execute("SELECT a, b, c, d AT TIME ZONE 'UTC' FROM t ORDER BY ctid")
                    assert cursor.fetchall() == expected

        check()
