import contextlib
import os
import signal
import subprocess

import pytest

from tests.kafka.rig import CLIENTS, PAIRINGS, Rig
from tests.pipeline.jobs import STEPS, finish, kill_after, untidy_csv, wait_for

SLOWLY = {"pause": 0.03}


def is_a_start_of(outcome, expected):
    return all(rows == expected[0][key][: len(rows)] for key, rows in outcome[0].items())


def read_until(process, words):
    assert any(words in line for line in process.stderr), f"it never said {words!r}"


def terminate(process):
    process.terminate()
    return finish(process)


@pytest.mark.parametrize("pairing", PAIRINGS)
def test_a_kill_after_each_step_changes_nothing(rig, pairing):
    expected, counts = rig.prepare(pairing, rows=3000), []
    for step in STEPS:
        kill_after(step, rig.path)
        assert is_a_start_of(rig.outcome(), expected), step
        counts.append(rig.count())
    assert 0 < counts[0] < counts[-1] < 2900
    rig.run()
    assert rig.outcome() == expected


def test_workers_join_and_leave_under_load(rig):
    expected = rig.prepare("kafka-kafka", rows=30_000, partitions=4)
    first = rig.start(faults=SLOWLY)
    wait_for(rig.count)
    second = rig.start(faults=SLOWLY)
    read_until(second, "has the partitions")
    shared_from = rig.count()
    third = rig.start(faults=SLOWLY)
    read_until(third, "has the partitions")
    wait_for(lambda: rig.count() > shared_from + 1000)
    assert " ok" in terminate(first)
    second.kill()
    assert rig.count() < 29_000
    terminate(third)
    rig.run()
    assert rig.outcome() == expected
    assert rig.committed() == 30_000


@pytest.mark.parametrize("step", ["write", "flush", "write_position"])
def test_a_frozen_worker_wakes_to_find_its_work_done(rig, step):
    expected = rig.prepare("kafka-kafka", rows=1500)
    frozen = rig.start("--until-end", faults={"after": step, "commit": 3, "signal": "SIGSTOP"})
    os.waitpid(frozen.pid, os.WUNTRACED)
    assert " ok" in rig.run()
    frozen.send_signal(signal.SIGCONT)
    assert "Going back to the last commit" in finish(frozen)
    assert rig.outcome() == expected


def test_a_stale_assignment_cannot_commit_even_without_an_open_transaction(rig):
    expected = rig.prepare("kafka-kafka", rows=1500)
    frozen = rig.start("--until-end", faults={"after": "publish", "commit": 2, "signal": "SIGSTOP"})
    os.waitpid(frozen.pid, os.WUNTRACED)
    assert " ok" in rig.run()
    frozen.send_signal(signal.SIGCONT)
    finish(frozen)
    assert rig.outcome() == expected


def test_a_second_process_on_a_file_shuts_out_the_first(rig):
    expected = rig.prepare("file-kafka", rows=1500)
    first = rig.start(faults={"after": "flush", "commit": 3, "signal": "SIGSTOP"})
    os.waitpid(first.pid, os.WUNTRACED)
    rig.run()
    first.send_signal(signal.SIGCONT)
    assert "Another process has taken over" in finish(first, status=1)
    assert rig.outcome() == expected


def test_every_pairing_rides_out_a_broker_restart(mortal_cluster, tmp_path_factory):
    cluster = mortal_cluster
    with contextlib.ExitStack() as stack:
        cases = []
        for client in CLIENTS:
            for pairing in PAIRINGS:
                rig = stack.enter_context(
                    Rig(cluster.servers, tmp_path_factory.mktemp("job"), client)
                )
                expected = rig.prepare(pairing, rows=3000)
                faults = {"after": "write_state", "commit": 3, "signal": "SIGSTOP"}
                cases.append((rig, expected, rig.start("--until-end", faults=faults)))
        for _, _, process in cases:
            os.waitpid(process.pid, os.WUNTRACED)
        cluster.kill(0)
        for _, _, process in cases:
            process.send_signal(signal.SIGCONT)
        try:
            read_until(cases[2][2], "Going back to the last commit")
        finally:
            cluster.start(0)
        for rig, expected, process in cases:
            finish(process)
            assert rig.outcome() == expected


@pytest.mark.parametrize("step", ["write_position", "publish"])
def test_a_pipe_loses_no_line_when_a_commit_is_in_doubt(rig, step):
    expected = rig.prepare("file-kafka", rows=40)
    lines = untidy_csv(40, keys=20).splitlines(keepends=True)
    process = rig.start("--input", "-", stdin=subprocess.PIPE, faults={"after": step, "commit": 2})
    print(*lines[:20], sep="", end="", file=process.stdin, flush=True)
    wait_for(lambda: rig.count() == 19)
    print(*lines[20:], sep="", end="", file=process.stdin, flush=True)
    assert "Going back to the last commit" in finish(process)
    assert rig.outcome() == expected


def test_a_full_disk_loses_no_message(rig):
    expected = rig.prepare("kafka-file", rows=1500)
    assert "File too large" in finish(rig.start(faults={"file_limit": 200_000}), status=1)
    assert "1,500 rows" not in rig.run()
    assert rig.outcome() == expected


def test_an_unfinished_last_line_is_sent_once_unless_it_grows(rig):
    text, path = untidy_csv(30, keys=20), rig.folder / "in.csv"
    expected = rig.prepare("file-kafka", rows=30)
    end_of_line = text.index("\n", 200)
    for cut in (end_of_line, end_of_line, end_of_line + 1, len(text) - 1):
        path.write_text(text[:cut])
        rig.run()
    assert rig.outcome() == expected
    path.write_text(text[:-1] + "9\n")
    assert "has grown" in rig.run()
    last = rig.read(rig.target)[-1]
    assert last.value() == rig.undisturbed("file-kafka")[0][last.key().decode()][-1]


def test_a_backlog_too_long_for_one_transaction_still_gets_through(rig):
    expected = rig.prepare("kafka-kafka", rows=12_000)
    finish(rig.start("--until-end", faults={"seconds_per_row": 5e-4}))
    assert rig.outcome() == expected
