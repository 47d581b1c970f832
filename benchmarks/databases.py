"""A whole job, from a CSV log into a table, against the bare loading of its finished rows."""

import contextlib
import sqlite3
import tempfile
import time
from functools import partial
from pathlib import Path

import psycopg

from benchmarks.measure import best_times, report
from benchmarks.processes import tracking_job
from streamest.pipeline.job.job import load_job
from streamest.pipeline.monitoring.tally import Tally
from streamest.pipeline.run.runner import run_job
from tests.databases.server import Postgres
from tests.pipeline.jobs import readings

ROWS, KEYS = 300_000, 1_000


def run() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        readings(ROWS, KEYS).write_csv(folder / "in.csv")
        postgresql(folder)
        sqlite(folder)


def job_into(output: str, folder: Path):
    job = load_job(tracking_job(folder / "job.toml", "in.csv", output))
    run_job(job, Tally())  # compiles, and makes the table
    return lambda: run_job(job, Tally(), restart=True)


def compare(case: str, ours, bare, at_most: float | None = None) -> None:
    times = best_times({"ours": ours, "bare": bare}, repeats=3, clock=time.perf_counter)
    micros = {name: seconds / ROWS * 1e6 for name, seconds in times.items()}
    note = f"{micros['ours']:.2f} µs a row; bare {micros['bare']:.2f}"
    report(case, times["ours"] / times["bare"], at_most=at_most, note=note)


def bare_copy(connection: psycopg.Connection, form: str, data: bytes) -> None:
    with connection.transaction():
        cursor = connection.execute("TRUNCATE bare")
        with cursor.copy(f"COPY bare FROM STDIN (FORMAT {form})") as copy:
            copy.write(data)


def postgresql(folder: Path) -> None:
    with Postgres() as server, psycopg.connect(server.url, autocommit=True) as connection:
        ours, cursor = job_into(f"{server.url}?table=tracks", folder), connection.cursor()
        cursor.execute("CREATE TABLE bare (LIKE tracks)")
        for form, target in (("text", 1.5), ("binary", None)):
            with cursor.copy(f"COPY tracks TO STDOUT (FORMAT {form})") as copy:
                bare = partial(bare_copy, connection, form, b"".join(copy))
            compare(f"CSV to PostgreSQL: time against a bare COPY of {form}", ours, bare, target)
        for table in ("tracks", "bare"):
            assert cursor.execute(f"SELECT count(*) FROM {table}").fetchone() == (ROWS,)


def sqlite(folder: Path) -> None:
    ours = job_into("sqlite:///out.db?table=tracks", folder)
    with contextlib.closing(sqlite3.connect(folder / "out.db")) as connection:
        rows = connection.execute("SELECT * FROM tracks").fetchall()
        connection.execute("CREATE TABLE bare AS SELECT * FROM tracks LIMIT 0")
        marks = ", ".join("?" * len(rows[0]))

        def bare() -> None:
            with connection:
                connection.execute("DELETE FROM bare")
                connection.executemany(f"INSERT INTO bare VALUES ({marks})", rows)

        compare("CSV to SQLite: time against a bare executemany", ours, bare)
