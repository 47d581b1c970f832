"""JSON messages at QoS 1 through Mosquitto. The broker, the job and the sender share a machine."""

import contextlib
import math
import socket
import struct
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from pathlib import Path

import psycopg

from benchmarks.measure import report
from benchmarks.processes import tracking_job
from streamest.pipeline.job.job import load_job
from streamest.pipeline.monitoring.tally import Tally
from streamest.pipeline.run.runner import run_job
from tests.databases.server import Postgres
from tests.mqtt.broker import Mosquitto
from tests.pipeline.jobs import readings, wait_for

RATE, SECONDS, KEYS = 5_000, 8, 1_000
MESSAGES = RATE * SECONDS


def run() -> None:
    with tempfile.TemporaryDirectory() as name, Postgres() as server:
        folder = Path(name)
        with Mosquitto() as broker:
            sending(broker, folder)
            backlog(broker, server, folder)
        with Mosquitto("max_queued_messages 1000") as broker:  # its default
            steady_feed(broker, server, folder)


def publish(broker: Mosquitto, rate: float) -> float:
    """Gives the time at which the last was due. Packets are made by hand, to leave the CPU free."""
    packets = []
    for number, line in enumerate(readings(MESSAGES, KEYS).write_ndjson().encode().splitlines()):
        body = b"\0\5fixes" + struct.pack(">H", number % 65_535 + 1) + line
        packets.append(bytes([0x32, len(body)]) + body)
    with socket.create_connection(("127.0.0.1", broker.port)) as link, link.makefile("rb") as back:
        link.sendall(b"\x10\x0c\0\4MQTT\4\2\0\0\0\0")
        answers = threading.Thread(target=back.read, args=(4 + 4 * MESSAGES,))
        answers.start()
        start = time.monotonic()
        for first in range(0, MESSAGES, 10):
            time.sleep(max(0, start + first / rate - time.monotonic()))
            link.sendall(b"".join(packets[first : first + 10]))
        answers.join()
    return start + MESSAGES / rate


@contextlib.contextmanager
def running(job: Path) -> Iterator[None]:
    command = [sys.executable, "-m", "streamest", "run", job]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            next(line for line in process.stderr if "Subscribed" in line)
            yield
        finally:
            process.terminate()
            process.communicate()


def last_time(connection: psycopg.Connection, table: str) -> float:
    """A row's `t` is its number."""
    with contextlib.suppress(psycopg.errors.UndefinedTable):
        return connection.execute(f"SELECT coalesce(max(t), -1) FROM {table}").fetchone()[0]
    return -1


def backlog(broker: Mosquitto, server: Postgres, folder: Path) -> None:
    job = tracking_job(folder / "job.toml", f"{broker.url}/fixes", f"{server.url}?table=backlog")
    with running(job):  # for the session
        pass
    publish(broker, rate=math.inf)
    with psycopg.connect(server.url, autocommit=True) as connection, running(job):
        start = time.monotonic()
        wait_for(lambda: last_time(connection, "backlog") == MESSAGES - 1)
        rate = MESSAGES / (time.monotonic() - start)
        assert connection.execute("SELECT count(*) FROM backlog").fetchone() == (MESSAGES,)
    report("MQTT to PostgreSQL: a backlog", rate, "msg/s", at_least=RATE)


def steady_feed(broker: Mosquitto, server: Postgres, folder: Path) -> None:
    job = tracking_job(folder / "job.toml", f"{broker.url}/fixes", f"{server.url}?table=steady")
    with psycopg.connect(server.url, autocommit=True) as connection, running(job):
        last_sent = publish(broker, RATE)
        with contextlib.suppress(AssertionError):  # which shows as a loss
            wait_for(lambda: last_time(connection, "steady") == MESSAGES - 1, seconds=5)
        delay = time.monotonic() - last_sent
        (count,) = connection.execute("SELECT count(*) FROM steady").fetchone()
    report(f"  {RATE:,} a second for {SECONDS} s: messages lost", MESSAGES - count, "", at_most=0)
    report("  the last row is in the table after", delay, "s", at_most=1)


def sending(broker: Mosquitto, folder: Path) -> None:
    job = load_job(tracking_job(folder / "job.toml", "in.csv", f"{broker.url}/tracks/{{id}}"))
    for rows in (10, MESSAGES):  # the first run compiles
        readings(rows, KEYS).write_csv(folder / "in.csv")
        start = time.monotonic()
        run_job(job, Tally(), restart=True)
    report("CSV to MQTT", MESSAGES / (time.monotonic() - start), "msg/s", at_least=RATE)
