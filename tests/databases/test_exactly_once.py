"""Kills, outages and second processes."""

import contextlib
import signal

import pytest

from streamest.errors import UserError
from streamest.pipeline.job.job import load_job
from streamest.pipeline.run import banks, runner
from streamest.pipeline.sinks.base import commit
from streamest.pipeline.sinks.database import sink
from streamest.pipeline.sinks.database.postgresql import Postgresql
from streamest.pipeline.sinks.database.sqlite import Sqlite
from streamest.pipeline.state.progress import Checkpoint
from streamest_connectors.base import Outage
from tests.databases.stores import running
from tests.pipeline.jobs import (
    STEPS,
    kill_after,
    refusal,
    streamest,
    untidy_csv,
    wait_for,
    write_job,
)

LINES = untidy_csv(3000).splitlines(keepends=True)


def grow(folder, lines):
    with (folder / "in.csv").open("a") as file:
        file.writelines(lines)


def test_sigkill_after_each_step(store, tmp_path):
    grow(tmp_path, LINES)
    job = write_job(tmp_path, output=store.url())
    for step in STEPS:
        before = store.count()
        kill_after(step, job)
        assert before < store.count() < 2940
    streamest("run", job)
    store.assert_like_a_replay(tmp_path)


@pytest.mark.parametrize("step", STEPS)
@pytest.mark.parametrize("at_commit", [1, 9])
def test_an_outage_after_each_step_of_a_restart(store, tmp_path, monkeypatch, step, at_commit):
    """After `publish`, the commit has counted, but the job does not know it."""
    grow(tmp_path, LINES[:1000])
    job = write_job(tmp_path, output=store.url())
    streamest("run", job)
    real, calls = getattr(sink.DatabaseSink, step), []

    def failing(*arguments):
        real(*arguments)
        calls.append(step)
        if len(calls) == at_commit:
            raise Outage("A test cut the connection")

    monkeypatch.setattr(sink.DatabaseSink, step, failing)
    monkeypatch.setattr(sink.DatabaseSink, "commit_interval", 0)
    monkeypatch.setattr(sink, "_MOST_ROWS_HELD", 0)
    monkeypatch.setattr(runner, "_MOST_BYTES_PER_BLOCK", 2048)
    monkeypatch.setattr(runner, "_RETRY_SECONDS", 0)
    monkeypatch.setattr(banks, "_SMALL_LOG", 20)
    assert "Going back" in streamest("run", job, "--restart").stderr
    assert store.count("tracks_state") < 6
    store.assert_like_a_replay(tmp_path)


@pytest.fixture
def live_job(tmp_path):
    def make(store):
        grow(tmp_path, LINES[:1001])
        return write_job(tmp_path, input={"path": "in.csv", "follow": True}, output=store.url())

    return make


def test_a_second_process_is_turned_away_but_may_read_the_state(store, live_job, monkeypatch):
    monkeypatch.setattr("streamest.pipeline.sinks.database.postgresql._LOCK_WAIT", "10ms")
    with running(job := live_job(store)):
        wait_for(lambda: store.count() == 980)
        assert "Another process" in refusal("run", job, "--until-end", "--restart")
        assert len(streamest("state", job).stdout.splitlines()) == 8
    assert store.count() == 980


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGQUIT], ids=["shutdown", "crash"])
def test_a_restart_of_the_server_is_ridden_out(postgres, live_job, tmp_path, how):
    with running(live_job(postgres)) as tally:
        wait_for(postgres.count)
        with postgres.server.stopped(how):
            grow(tmp_path, LINES[1001:])
            wait_for(lambda: tally.in_outage)
        wait_for(lambda: postgres.count() >= 2940)
    postgres.assert_like_a_replay(tmp_path)


def test_a_busy_sqlite_file_is_waited_for(sqlite, live_job, tmp_path, monkeypatch):
    monkeypatch.setattr("streamest.pipeline.sinks.database.sqlite._BUSY_SECONDS", 0.05)
    with running(live_job(sqlite)) as tally:
        wait_for(lambda: tally.rows == 1000 and sqlite.count())
        with contextlib.closing(sqlite.connect()) as other:
            other.execute("BEGIN IMMEDIATE")
            grow(tmp_path, LINES[1001:])
            wait_for(lambda: tally.in_outage)
        wait_for(lambda: sqlite.count() >= 2940)
    sqlite.assert_like_a_replay(tmp_path)


def test_the_lock_of_a_connection_that_the_network_dropped_is_taken_back(postgres):
    with contextlib.closing(Postgresql(postgres.address, "db", "tracks")) as database:
        assert database.lock("tracks")
        with contextlib.closing(database._connection):  # which the server still takes for alive
            database._connection = postgres.connect()
            database.reconnect()
            assert database.lock("tracks")


def test_a_writer_that_lost_its_lock_cannot_commit_over_another(store, tmp_path, monkeypatch):
    for kind in (Postgresql, Sqlite):
        monkeypatch.setattr(kind, "lock", lambda *_: True)
    grow(tmp_path, LINES[:100])
    job = write_job(tmp_path, output=store.url())
    streamest("run", job)
    with runner.Runner(load_job(job)) as late, contextlib.closing(late.open_sink()) as stale:
        grow(tmp_path, LINES[100:200])
        streamest("run", job)
        with pytest.raises(UserError, match="Another process"):
            commit(stale, Checkpoint({0: {}}))
    store.assert_like_a_replay(tmp_path)
