import shutil
import signal
import subprocess
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from streamest.estimators.core.bank import Snapshot
from streamest.estimators.core.states import StoredStates
from streamest.models.state import DamagedState
from streamest.pipeline.job.job import load_job
from streamest.pipeline.run.stored import current_estimates
from streamest.pipeline.state.snapshots import decode_snapshot, encode_snapshot, seal
from tests.pipeline.jobs import (
    STEPS,
    TRACKING,
    finish,
    kill_after,
    readings,
    refusal,
    start,
    streamest,
    untidy_csv,
    wait_for,
    write_job,
)

SAMPLE = Path(__file__).with_name("sample")


def outputs(folder):
    return {path.name: path.read_bytes() for path in folder.glob("out.*") if path.is_file()}


def everything(folder):
    return {p: p.read_bytes() for p in folder.rglob("*") if p.is_file() and p.name != "lock"}


def undisturbed(job):
    """The outputs of one run over the whole input. They are then cleared away."""
    streamest("run", job, "--restart", "--until-end")
    result = outputs(job.parent)
    for path in job.parent.glob("out.*"):
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    return result


@pytest.fixture
def long_job(tmp_path):
    (tmp_path / "in.csv").write_text(untidy_csv(2000))
    return write_job(tmp_path)


@pytest.mark.parametrize("step", STEPS)
@pytest.mark.parametrize("output", ["out.csv", "out.parquet"])
def test_a_kill_after_any_step_changes_no_byte(long_job, tmp_path, step, output):
    expected = undisturbed(write_job(tmp_path, output=output))
    kill_after(step, long_job, commit=4)
    summary = streamest("run", long_job).stderr
    assert outputs(tmp_path) == expected
    assert "2,000 rows" not in summary


def test_a_kill_before_the_first_commit_needs_no_restart(long_job, tmp_path):
    expected = undisturbed(long_job)
    kill_after("write_position", long_job, commit=1)
    streamest("run", long_job)
    assert outputs(tmp_path) == expected


@pytest.mark.parametrize("output", ["out.csv", "out.jsonl", "out.parquet"])
def test_a_full_disk_loses_nothing(long_job, tmp_path, output):
    expected = undisturbed(write_job(tmp_path, output=output))
    message = finish(start("run", long_job, faults={"file_limit": 150_000}), status=1)
    assert output in message and "File too large" in message
    assert "2,000 rows" not in streamest("run", long_job).stderr
    assert outputs(tmp_path) == expected


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_commits_and_a_second_process_is_turned_away(long_job, tmp_path, number):
    expected = undisturbed(long_job)
    process = start("run", long_job, "--speed", 50)
    wait_for((tmp_path / "out.csv").exists)
    assert "Another process" in refusal("run", long_job, "--restart")
    process.send_signal(number)
    assert "Stopped on request" in finish(process)
    written = pl.read_csv(tmp_path / "out.csv")
    assert current_estimates(load_job(long_job))["t"].max() == written["t"].max()
    streamest("run", long_job)
    assert outputs(tmp_path) == expected


@pytest.mark.parametrize("output", ["out.csv", "out.jsonl", "out.parquet"])
@settings(max_examples=12)
@example(cuts=[10, 10])
@given(cuts=st.lists(st.integers(9, 1500), max_size=4).map(sorted))
def test_an_input_that_grows_even_in_mid_line_gives_the_same_bytes(tmp_path_factory, output, cuts):
    folder, text = tmp_path_factory.mktemp("growing"), untidy_csv(100)
    job = write_job(folder, output=output, check_start=False, expire=15)
    (folder / "in.csv").write_text(text)
    expected = undisturbed(job)
    for cut in [*cuts, len(text)]:
        (folder / "in.csv").write_text(text[:cut])
        streamest("run", job)
    assert outputs(folder) == expected


def test_a_finished_job_has_nothing_to_add(job, tmp_path):
    streamest("run", job)
    before = everything(tmp_path)
    assert "No new rows" in streamest("run", job).stderr
    assert everything(tmp_path) == before


def flip(path, place):
    data = bytearray(path.read_bytes())
    data[place % len(data)] ^= 0x10
    path.write_bytes(data)


UPSETS = {
    "model changed": lambda at: write_job(at, kalman=TRACKING | {"drift": 0.6}),
    "'detail' changed": lambda at: write_job(at, detail="std"),
    "'input.missing' changed": lambda at: write_job(at, input={"path": "in.csv", "missing": [0]}),
    "in.csv": lambda at: readings(200, seed=1).write_csv(at / "in.csv"),
    "out.csv has been changed": lambda at: (at / "out.csv").write_text("mine" * 50_000),
    "changed or removed": lambda at: (at / "out.csv").unlink(),
    "checksum": lambda at: flip(at / "out.csv.checkpoint/states-0", -1),
    "cut short": lambda at: (at / "out.csv.checkpoint/states-0").write_bytes(b""),
    "format 18": lambda at: flip(at / "out.csv.checkpoint/manifest", 9),
    "no checkpoint": lambda at: shutil.rmtree(at / "out.csv.checkpoint"),
}


@pytest.mark.parametrize("cause", UPSETS)
def test_what_cannot_resume_is_refused_and_nothing_is_overwritten(job, tmp_path, cause):
    streamest("run", job)
    UPSETS[cause](tmp_path)
    before = everything(tmp_path)
    message = refusal("run", job)
    assert cause in message and "--restart" in message
    assert everything(tmp_path) == before
    streamest("run", job, "--restart")


def test_a_pipe_goes_on_with_its_state_and_appends(job, tmp_path):
    expected = streamest("run", job, "--output", "-").stdout
    for piece in readings(100).iter_slices(60):
        process = start("run", job, "--input", "-", stdin=subprocess.PIPE)
        process.stdin.write(piece.write_csv())
        finish(process)
    assert (tmp_path / "out.csv").read_text() == expected


def test_a_checkpoint_costs_only_the_keys_that_changed(job, tmp_path):
    readings(20_000, keys=5000).write_csv(tmp_path / "in.csv")
    streamest("run", job)
    log = tmp_path / "out.csv.checkpoint/states-0"
    whole = log.stat().st_size
    with (tmp_path / "in.csv").open("a") as file:
        file.write("s1,30000,1,1\n")
    streamest("run", job)
    assert 0 < log.stat().st_size - whole < whole / 100


def test_the_log_of_states_is_cut_short_now_and_then(long_job, tmp_path):
    finish(start("run", long_job, faults={}))
    (log,) = (tmp_path / "out.csv.checkpoint").glob("states-*")
    assert log.name != "states-0"
    assert len(current_estimates(load_job(long_job))) == 7


def test_the_stored_sample_still_resumes(tmp_path):
    """If this fails, old checkpoints no longer work: see make_sample.py."""
    shutil.copytree(SAMPLE, tmp_path, dirs_exist_ok=True)
    with (tmp_path / "in.csv").open("a") as file:
        file.write("s0,100,9.5,1\ns1,101,10.5,-1\n")
    assert "2 rows: 2 ok" in streamest("run", tmp_path / "job.toml").stderr
    resumed = pl.read_csv(tmp_path / "out.csv")[-2:]
    fresh = pl.read_csv(streamest("run", tmp_path / "job.toml", "--output", "-").stdout_bytes)[-2:]
    np.testing.assert_allclose(resumed[:, 3:], fresh[:, 3:], rtol=1e-9, atol=1e-12)


@settings(max_examples=150)
@given(
    name=st.sampled_from(["manifest", "states-0"]), place=st.integers(0, 4000), cut=st.booleans()
)
def test_any_damage_to_a_checkpoint_is_noticed(tmp_path_factory, name, place, cut):
    folder = tmp_path_factory.getbasetemp() / "damaged"
    shutil.copytree(SAMPLE, folder, dirs_exist_ok=True)
    path = folder / "out.csv.checkpoint" / name
    path.write_bytes(path.read_bytes()[: place % path.stat().st_size]) if cut else flip(path, place)
    assert "cannot be used" in refusal("run", folder / "job.toml")


def test_a_snapshot_keeps_every_bit():
    states = np.array([[np.nan, -0.0, np.inf], [5e-324, 1 / 3, -np.inf]])
    snapshot = Snapshot(
        {"a": 1.5}, pl.Series(["", "é\n"]), StoredStates.of_format_1(states), pl.Series(["gone"])
    )
    back = decode_snapshot(bytes(encode_snapshot(snapshot)))
    assert back.stored.states.tobytes() == states.tobytes()
    assert (back.header, list(back.keys), list(back.removed)) == ({"a": 1.5}, ["", "é\n"], ["gone"])


anything = st.none() | st.integers(-(2**63), 2**63) | st.binary(max_size=16) | st.lists(st.text())


@settings(max_examples=300)
@given(st.sampled_from(["header", "keys", "removed", "width", "states"]), anything)
def test_a_well_sealed_but_wrong_snapshot_gives_no_traceback(field, value):
    content = {"header": b"", "keys": ["a"], "removed": [], "width": 1, "states": bytes(8)}
    try:
        snapshot = decode_snapshot(seal(content | {field: value}))
    except DamagedState as error:
        assert "damaged" in str(error)
    else:
        assert snapshot.stored.states.shape == (1, 1)
