"""Retuning a job, moving its states, and forgetting one."""

import shutil
import signal

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from streamest import Bank
from tests.pipeline.jobs import (
    STEPS,
    TRACKING,
    finish,
    readings,
    refusal,
    start,
    streamest,
    write_job,
)

READERS = {"csv": pl.read_csv, "jsonl": pl.read_ndjson, "parquet": pl.read_parquet}
MEAN = {"motion": "level", "drift": 0, "measure": {"x": 1}}
ROWS = readings(200)


def state_of(job):
    return pl.read_csv(streamest("state", job).stdout_bytes)


def files_in(folder):
    return {path.name: path.read_bytes() for path in folder.glob("out.*") if path.is_file()}


def test_a_retuned_job_goes_on_from_its_states(tmp_path):
    (tmp_path / "in.csv").write_text("id,t,x\na,1,2\na,2,4\n")
    streamest("run", write_job(tmp_path, kalman=MEAN))
    (tmp_path / "in.csv").write_text("id,t,x\na,1,2\na,2,4\na,3,12\n")
    job = write_job(tmp_path, kalman=MEAN | {"measure": {"x": 2}}, expire="1h")
    assert "in " + str(tmp_path) in (message := refusal("run", job))
    assert message.index("--keep-state") < message.index("--restart")
    assert "1 key. Carried: x." in streamest("run", job, "--keep-state").stderr
    # The weights are 1, 1 and 1/4.
    assert pl.read_csv(tmp_path / "out.csv")["x"].to_list() == pytest.approx([2, 3, 4])
    assert "No new rows" in streamest("run", job).stderr


def test_states_are_carried_by_name(job, tmp_path):
    streamest("run", job)
    before = state_of(job)
    edited = TRACKING | {"motion": "constant_acceleration", "measure": {"x": 3.0}}
    said = streamest("run", write_job(tmp_path, kalman=edited), "--keep-state").stderr
    assert "Carried: x, x_rate. New, and unknown at first: x_accel. Dropped: y, y_rate." in said
    same = ["id", "t", "x", "x_rate", "x_std", "x_rate_std", "cov_x_x_rate"]
    assert_frame_equal(state_of(job)[same], before[same])
    assert state_of(job)["x_accel"].count() == 0


def test_a_regression_is_retuned(tmp_path):
    ROWS.write_csv(tmp_path / "in.csv")
    rls = {"target": "x", "features": ["t"]}
    streamest("run", job := write_job(tmp_path, kalman=None, rls=rls))
    before = state_of(job)["t_coef"]
    streamest(
        "run", write_job(tmp_path, kalman=None, rls=rls | {"forgetting": 0.99}), "--keep-state"
    )
    assert state_of(job)["t_coef"].to_list() == pytest.approx(before.to_list())
    wider = write_job(tmp_path, kalman=None, rls=rls | {"features": ["t", "y"]})
    assert "New, and unknown at first: y_coef." in streamest("run", wider, "--keep-state").stderr


@pytest.mark.parametrize("format", READERS)
def test_new_columns_begin_a_new_file_and_others_do_not(tmp_path, format):
    output = f"out.{format}"
    for rows, edit in (50, {}), (100, {"expire": 1e6}), (150, {"detail": "std"}), (200, {}):
        ROWS[:rows].write_csv(tmp_path / "in.csv")
        streamest("run", write_job(tmp_path, output=output, **edit), "--keep-state")
    tables = [READERS[format](tmp_path / f"out{n}.{format}") for n in (".1", ".2", "")]
    assert [table.shape for table in tables] == [(100, 20), (50, 14), (50, 20)]
    whole = pl.read_csv(streamest("run", tmp_path / "job.toml", "--output", "-").stdout_bytes)
    assert pl.concat(table["x"] for table in tables).equals(whole["x"])


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        ({"key": "x"}, "'key' changed"),
        ({"kalman": TRACKING | {"measure": {"x": 3.0, "z": 3.0}}}, "no column 'z'"),
        ({"kalman": None, "rls": {"target": "x", "features": ["y"]}}, "cannot be used"),
    ],
)
def test_an_edit_that_cannot_be_carried_changes_nothing(job, tmp_path, edit, cause):
    streamest("run", job)
    before = state_of(job), files_in(tmp_path)
    assert cause in refusal("run", write_job(tmp_path, **edit), "--keep-state")
    assert state_of(write_job(tmp_path)).equals(before[0]) and files_in(tmp_path) == before[1]


@pytest.mark.parametrize("step", STEPS[1:])
@pytest.mark.parametrize("option", ["--keep-state", "--load"])
def test_a_kill_leaves_the_old_state_or_the_new(job, tmp_path, step, option):
    streamest("run", job)
    old, options = state_of(job), [option]
    if option == "--load":
        streamest("state", job, "--export", tmp_path / "states")
        options.append(tmp_path / "states")
    edit = {"detail": "std", "kalman": TRACKING | {"drift": 2}}
    edit |= {"output": "out.new.csv", "input": "new.csv"} if option == "--load" else {}
    ROWS[100:].write_csv(tmp_path / "new.csv")
    with (tmp_path / "in.csv").open("a") as log:
        log.write(ROWS[100:].write_csv(include_header=False))
    edited = write_job(tmp_path, "edited.toml", **edit)
    shutil.copytree(tmp_path, calm := tmp_path / "calm", ignore=shutil.ignore_patterns("calm"))
    streamest("run", calm / "edited.toml", *options)

    faults = {"after": step, "commit": 1, "signal": "SIGKILL"}
    finish(start("run", edited, *options, faults=faults), status=-signal.SIGKILL)
    assert state_of(edited if step == "publish" else job)["x"].equals(old["x"])
    streamest("run", edited, *options)
    assert files_in(tmp_path) == files_in(calm)


def test_a_crash_before_the_old_file_is_moved_is_made_good(job, tmp_path, monkeypatch):
    streamest("run", job)
    old = (tmp_path / "out.csv").read_bytes()
    with monkeypatch.context() as patch:
        patch.setattr("pathlib.Path.rename", lambda *_: open(tmp_path))  # noqa: SIM115, PTH123
        streamest("run", write_job(tmp_path, detail="std"), "--keep-state", status=1)
    with (tmp_path / "in.csv").open("a") as log:
        log.write("s1,100,1,1\n")
    streamest("run", job)
    assert (tmp_path / "out.1.csv").read_bytes() == old
    assert pl.read_csv(tmp_path / "out.csv").shape == (1, 14)


@pytest.mark.parametrize("output", ["live.csv", "-"])
def test_a_backfill_seeds_a_job_on_another_input(tmp_path, output):
    ROWS.write_csv(tmp_path / "all.csv")
    ROWS[:120].write_csv(tmp_path / "in.csv")
    ROWS[120:].write_ndjson(tmp_path / "live.jsonl")
    job, states = write_job(tmp_path), tmp_path / "states"
    streamest("run", job)
    assert "7 keys" in streamest("state", job, "--export", states).stderr
    live = write_job(tmp_path, "live.toml", input="live.jsonl", output=output)
    result = streamest("run", live, "--load", states)
    found = pl.read_csv(result.stdout_bytes if output == "-" else tmp_path / output)
    whole = streamest("run", job, "--input", tmp_path / "all.csv", "--output", "-").stdout_bytes
    assert_frame_equal(found, pl.read_csv(whole)[120:], check_exact=True)
    assert "Loaded 7 keys" in result.stderr
    assert Bank(job, states)["s1"] == state_of(job).drop("id").row(1, named=True)


def test_loading_never_replaces_a_jobs_own_states(job, tmp_path):
    Bank(job).save(states := tmp_path / "states")
    streamest("run", job)
    assert "has a state already" in streamest("run", job, "--load", states).stderr
    assert state_of(job).height == 7


def test_what_is_no_export_is_neither_loaded_nor_replaced(job, tmp_path):
    streamest("run", job)
    assert "holds no exported states" in refusal("state", job, "--export", tmp_path / "in.csv")
    assert "is not a file from" in refusal("run", job, "--restart", "--load", tmp_path / "in.csv")
    streamest("state", job, "--export", states := tmp_path / "states")
    whole = states.read_bytes()
    for damaged in whole[:-8], whole[:200], whole[:-99] + b"x" + whole[-98:]:
        states.write_bytes(damaged)
        assert "cannot be used" in refusal("run", job, "--restart", "--load", states)
    assert state_of(job).height == 7


@pytest.mark.parametrize("format", READERS)
def test_a_key_that_is_reset_starts_afresh(tmp_path, format):
    (tmp_path / "in.csv").write_text("id,t,x\na,1,2\nb,1,2\n")
    job = write_job(tmp_path, kalman=MEAN, output=f"out.{format}")
    streamest("run", job)
    assert "Did you mean 'a'?" in refusal("state", job, "--reset", "A")
    streamest("state", job, "--reset", "a")
    assert state_of(job)["id"].to_list() == ["b"]
    (tmp_path / "in.csv").write_text("id,t,x\na,1,2\nb,1,2\na,2,4\nb,2,4\n")
    streamest("run", job)
    assert READERS[format](tmp_path / f"out.{format}")["x"].to_list() == pytest.approx([2, 2, 4, 3])
