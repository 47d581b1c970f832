"""Each kind of database, as its users reach it, and the fixtures that give one."""

import contextlib
import itertools
import json
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote

import polars as pl
import psycopg
import pytest
from polars.testing import assert_frame_equal

from streamest.pipeline.job.job import load_job
from streamest.pipeline.monitoring.tally import Tally
from streamest.pipeline.run.runner import run_job
from tests.databases.server import Postgres, postgresql_programs
from tests.pipeline.jobs import streamest, write_job

_numbers = itertools.count()


class Store:
    def rows(self, table="tracks", order="t"):
        name = table.replace('"', '""')
        return self.query(f'SELECT * FROM "{name}" ORDER BY {order}')

    def query(self, statement):
        with contextlib.closing(self.connect()) as connection:
            cursor = connection.execute(statement)
            names = [column[0] for column in cursor.description or ()]
            rows = cursor.fetchall() if names else []
        return pl.DataFrame(rows, names, orient="row", infer_schema_length=None)

    def count(self, table="tracks"):
        return self.query(f"SELECT count(*) FROM {table}").item() if table in self.tables() else 0

    def assert_like_a_replay(self, folder, **settings):
        """The rows and the rejects are those that the same job writes to a file."""
        expected, rejects = replay(folder, **settings)
        assert_frame_equal(self.rows(), expected.sort("t"), check_exact=True, check_dtypes=False)
        found = self.rows("tracks_rejects", "1").iter_rows()
        found = [json.loads(place) | {"reason": why, "text": text} for place, why, text in found]
        assert sorted(found, key=lambda it: it["line"]) == rejects


def replay(folder, **settings):
    """The rows and the rejects of the usual job, from in.csv to a file."""
    job = write_job(folder, "replay.toml", output="replay.jsonl", **settings)
    streamest("run", job, "--restart")
    rejects = folder / "replay.jsonl.rejects.jsonl"
    lines = rejects.read_text().splitlines() if rejects.exists() else []
    rows = pl.read_ndjson(folder / "replay.jsonl", infer_schema_length=None)
    return rows, list(map(json.loads, lines))


@contextlib.contextmanager
def running(job):
    """A live job in a thread, until the block ends. Gives its tally."""
    tally, stop = Tally(), threading.Event()
    with ThreadPoolExecutor(1) as pool:
        outcome = pool.submit(run_job, load_job(job), tally, stop=stop)
        try:
            yield tally
        finally:
            stop.set()
            outcome.result()


class SqliteStore(Store):
    def __init__(self, folder):
        self.path = folder / "out.db"

    def url(self, table="tracks"):
        return f"sqlite:///out.db?table={quote(table)}"

    def connect(self):
        return sqlite3.connect(self.path, 60, isolation_level=None)

    def tables(self):
        if not self.path.exists():
            return set()
        return set(self.query("SELECT name FROM sqlite_master WHERE type = 'table'")["name"])


class PostgresStore(Store):
    """A schema of its own, which is much quicker to make than a database."""

    def __init__(self, server):
        self.server, self.schema = server, f"test_{next(_numbers)}"
        self.address = f"{server.url}?options=-csearch_path%3D{self.schema}"
        self.query(f"CREATE SCHEMA {self.schema}")

    def url(self, table="tracks"):
        return f"{self.address}&table={quote(table)}"

    def connect(self):
        return psycopg.connect(self.address, autocommit=True)

    def tables(self):
        found = self.query("SELECT tablename FROM pg_tables WHERE schemaname = current_schema()")
        return set(found["tablename"])


@pytest.fixture(scope="session")
def postgres_server():
    if not postgresql_programs():
        pytest.skip("a real PostgreSQL server needs initdb and postgres")
    with Postgres("fsync=off") as server:  # the tests crash servers, but not the machine
        yield server


@pytest.fixture
def postgres(postgres_server):
    return PostgresStore(postgres_server)


@pytest.fixture
def sqlite(tmp_path):
    return SqliteStore(tmp_path)


@pytest.fixture(params=["sqlite", "postgres"])
def store(request):
    return request.getfixturevalue(request.param)
