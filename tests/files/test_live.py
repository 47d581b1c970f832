import gzip
import os
import select
import shutil
import subprocess
import sys
import time

import polars as pl
import pytest

from streamest.errors import UserError
from tests.files.reading import Read, X, read, source_of
from tests.pipeline.jobs import refusal, streamest, write_job


class Follower:
    def __init__(self, path, position=None, **options):
        self.batches = source_of(path, **options).batches(X, position)
        self.result = Read()

    def news(self):
        """The values that come before the source has twice found nothing."""
        seen, idle = len(self.result.rows), 0
        for batch in self.batches:
            self.result.add(batch)
            idle = 0 if batch.height else idle + 1
            if idle == 2:
                break
        return self.result.values[seen:]


def append(path, text):
    with path.open("a") as file:
        file.write(text)


def test_a_half_written_line_waits_for_its_end(save):
    path = save("")
    follower = Follower(path, follow=True)
    for text, expected in [
        ("n,", []),
        ("x\n1,1", []),
        ("2\n2,", [12]),
        ("3\r", [3]),
        ("\nbad\n", []),
    ]:
        append(path, text)
        assert follower.news() == expected
    assert follower.result.lines == [4]


def test_rotation_by_renaming(save):
    path = save("n,x\n1,1\n")
    follower = Follower(path, follow=True)
    assert follower.news() == [1]
    old = path.rename(f"{path}.1")
    assert follower.news() == []
    save("")
    append(old, "2,2\n")
    assert follower.news() == [2]
    append(old, "3,3")
    append(path, "4,4\n")
    assert follower.news() == [3, 4]


@pytest.mark.parametrize(
    "after", ["n,x\n5,5\n", "5,5\n", "x,padding to outgrow the old file\n5,0\n"]
)
@pytest.mark.parametrize("copied", [False, True])
def test_truncation(save, after, copied):
    path = save("n,x\n1,1\n2,2\n")
    follower = Follower(path, follow=True)
    assert follower.news() == [1, 2]
    if copied:
        append(path, "3,3\n")
        shutil.copy(path, f"{path}.1")
    save(after)
    assert follower.news() == [3] * copied + [5]


def test_rotations_while_stopped_lose_nothing(save):
    path = save("n,x\n1,1\n")
    position = read(path, X, follow=True).position
    save("n,x\n0,0\n", "log.csv.3")
    save(gzip.compress(b"n,x\n1,1\n2,2\n"), "log.csv.2.gz")
    save("n,x\n3,3\n", "log.csv.1")
    save("n,x\n4,4\n")
    assert read(path, X, position, follow=True).values == [2, 3, 4]


def test_a_numbered_neighbour_is_not_taken_for_a_rotated_copy(save):
    path = save("n,x\n1,1\n")
    position = read(path, X, follow=True).position
    path.rename(f"{path}.1")
    save("n,x\n9,9\n", "log_2.csv")
    save("n,x\n2,2\n")
    assert read(path, X, position, follow=True).values == [2]


def test_a_log_that_was_lost_while_stopped_is_refused(save):
    position = read(save("n,x\n1,1\n"), X, follow=True).position
    with pytest.raises(UserError, match="replaced"):
        read(save("n,x\n2,2\n"), X, position, follow=True)


def test_following_a_glob(save, tmp_path):
    first = save("n,x\n1,1\n", "day1.csv")
    follower = Follower(tmp_path / "day*.csv", follow=True)
    assert follower.news() == [1]
    append(first, "2,2\n")
    save("n,x\n3,3\n", "day2.csv")
    assert follower.news() == [2, 3]


@pytest.fixture
def pipe(monkeypatch):
    reading, writing = os.pipe()
    with os.fdopen(reading) as stdin, os.fdopen(writing, "wb", buffering=0) as writer:
        monkeypatch.setattr("sys.stdin", stdin)
        yield writer


@pytest.mark.parametrize(
    ("lines", "options"),
    [
        ([b"booting\nn,x\n1,1\n", b"2,2\r\n", b"3,3"], {}),
        ([b"1\n", b"2\n", b"3"], {"columns": ("x",)}),
        ([b'{"x": 1}\n', b'{"x": 2}\n', b'{"x": 3}'], {}),
        ([b'": 0}\n{"x": 1}\n', b'{"x": 2}\n', b'{"x": 3}'], {}),
    ],
)
def test_each_line_of_stdin_comes_as_it_arrives(pipe, lines, options):
    follower = Follower("-", **options)
    for line, expected in zip(lines, [[1], [2], []], strict=True):
        pipe.write(line)
        assert follower.news() == expected
    pipe.close()
    assert follower.news() == [3]
    assert next(follower.batches, None) is None


def test_a_stray_quote_holds_up_a_pipe_only_until_the_next_row(pipe):
    follower = Follower("-")
    pipe.write(b'n,x\n1,1\n2,"2\n')
    assert follower.news() == [1]
    pipe.write(b"3,3\n")
    assert (follower.news(), follower.result.lines) == ([3], [3])


def test_a_pipe_where_select_takes_only_sockets(pipe, monkeypatch):
    def refuse(*_):
        raise OSError("not a socket")

    monkeypatch.setattr("select.select", refuse)
    pipe.write(b"n,x\n1,1\n2,2")
    pipe.close()
    assert read("-", X).values == [1, 2]


def test_a_file_where_there_is_no_pread(save, monkeypatch):
    monkeypatch.delattr("os.pread")
    assert read(save("x\n1\n2\n"), X, block=2).values == [1, 2]


def test_a_serial_port_is_raw_and_may_be_unplugged(caplog):
    device, port = os.openpty()
    follower = Follower(os.ttyname(port))
    os.write(device, b"n,x\r\n1,1\r\n2,123\x7f.5\r\n\x04\x03\r\n3,3\r\n4,12")
    while len(follower.result.rows) < 2:
        follower.news()
    assert not select.select([device], [], [], 0)[0], "the input was echoed"
    os.close(device)
    os.close(port)
    for batch in follower.batches:
        follower.result.add(batch)
    assert (follower.result.values, follower.result.lines) == ([1, 3], [3, 4, 6])
    assert "disconnected" in caplog.text


def test_a_serial_port_does_not_become_the_controlling_terminal():
    device, port = os.openpty()
    script = (
        "import pathlib, sys; from streamest_connectors.files.pipes import PipeStream;"
        "port = PipeStream(pathlib.Path(sys.argv[1])); open('/dev/tty')"
    )
    command = [sys.executable, "-c", script, os.ttyname(port)]
    result = subprocess.run(command, start_new_session=True, capture_output=True, text=True)
    os.close(device)
    os.close(port)
    assert "No such device or address: '/dev/tty'" in result.stderr


@pytest.mark.parametrize("rows_before", [[], [1]])
def test_a_stop_when_the_log_is_only_a_header_loses_nothing(save, rows_before):
    path = save("n,x\n" + "1,1\n" * len(rows_before))
    first = read(path, X, follow=True)
    path.rename(f"{path}.2")
    position = read(save("n,x\n"), X, first.position, follow=True).position
    time.sleep(0.05)  # file times are coarse
    append(path, "2,2\n")
    path.rename(f"{path}.1")
    save("n,x\n3,3\n")
    assert first.values + read(path, X, position, follow=True).values == [*rows_before, 2, 3]


def test_a_log_may_stay_empty_after_it_is_copied_and_truncated(save):
    path = save("n,x\n1,1\n")
    follower = Follower(path, follow=True)
    assert follower.news() == [1]
    shutil.copy(path, f"{path}.1")
    save("")
    assert follower.news() == []
    append(path, "2,2\n")
    assert follower.news() == [2]


def test_a_job_resumes_on_a_truncated_log_without_its_header(tmp_path):
    job, log = write_job(tmp_path, input={"path": "in.csv", "follow": True}), tmp_path / "in.csv"
    log.write_text("a,0,1,1\n")
    assert "no header" in refusal("run", job, "--until-end")
    log.write_text("id,t,x,y\na,0,1,1\n")
    streamest("run", job, "--until-end")
    shutil.copy(log, f"{log}.1")
    for text in "", "a,1,2,2\n", "a,1,2,2\na,2,3,3\n":
        log.write_text(text)
        streamest("run", job, "--until-end")
    assert pl.read_csv(tmp_path / "out.csv")["t"].to_list() == [0, 1, 2]
