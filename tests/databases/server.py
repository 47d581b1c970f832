"""A real PostgreSQL server on loopback, and what any test server needs."""

import contextlib
import os
import pwd
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from pathlib import Path

import psycopg

PASSWORD = "s3cret-word"


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class Server:
    """A program with a port and a folder of its own. Servers do not like to run as root."""

    stop_signal = signal.SIGTERM

    def __init__(self):
        self.port, self.process, self.user = free_port(), None, {}
        self.folder = Path(tempfile.mkdtemp(prefix="streamest-"))
        if os.geteuid() == 0:
            nobody = pwd.getpwnam("nobody")
            self.user = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
            os.chown(self.folder, nobody.pw_uid, nobody.pw_gid)

    def put(self, name, text):
        """A file that the server can read, whatever the umask."""
        (path := self.folder / name).write_text(text)
        path.chmod(0o644)
        return path

    def start(self):
        log = self.folder / "log"
        with log.open("ab") as file:
            self.process = subprocess.Popen(
                self.command, cwd=self.folder, stdout=file, stderr=file, **self.user
            )
        deadline = time.monotonic() + 60
        while not self.is_ready():
            assert self.process.poll() is None and time.monotonic() < deadline, log.read_text()
            time.sleep(0.02)

    def stop(self, signal_number=None):
        if self.process:
            self.process.send_signal(signal_number or self.stop_signal)
            self.process.wait(60)
        self.process = None

    @contextlib.contextmanager
    def stopped(self, signal_number=None):
        self.stop(signal_number)
        try:
            yield
        finally:
            self.start()

    def __enter__(self):
        try:
            self.prepare()
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self.folder)


def postgresql_programs():
    """Their folder, which Debian keeps off the PATH."""
    found = shutil.which("initdb") or max(
        Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None
    )
    return found and Path(found).resolve().parent


class Postgres(Server):
    stop_signal = signal.SIGINT  # without waiting for clients

    def __init__(self, *settings):
        super().__init__()
        self.url = f"postgresql://job:{PASSWORD}@127.0.0.1:{self.port}/postgres"
        settings = ("listen_addresses=127.0.0.1", "unix_socket_directories=", *settings)
        self.command = [postgresql_programs() / "postgres", "-D", "data", "-p", str(self.port)]
        self.command += [f"--{setting}" for setting in settings]

    def prepare(self):
        command = [postgresql_programs() / "initdb", "-Ddata", "-Ujob", "--no-sync"]
        command += ["--auth=scram-sha-256", "--encoding=UTF8", "--locale=C"]
        command += ["--pwfile", self.put("password", PASSWORD)]
        subprocess.run(command, cwd=self.folder, check=True, capture_output=True, **self.user)

    def is_ready(self):
        return psycopg.pq.PGconn.ping(self.url.encode()) == psycopg.pq.Ping.OK
