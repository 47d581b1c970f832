"""Edits, moves, ticks and events, with a table as the output."""

import json

import polars as pl
from polars.testing import assert_frame_equal

from tests.databases.server import PASSWORD
from tests.pipeline.jobs import TRACKING, readings, streamest, write_job

ROWS = readings(200)


def in_both(store, folder, *arguments, **settings):
    """Run a command for a table, and for a file."""
    for name, output in (("job.toml", store.url()), ("file.toml", "out.jsonl")):
        streamest(arguments[0], write_job(folder, name, output=output, **settings), *arguments[1:])


def test_keep_state_adds_columns_and_keeps_the_old_ones(store, tmp_path):
    edited = {"kalman": TRACKING | {"drift": 2.0}, "keep": "x", "detail": "state"}
    ROWS[:100].write_csv(tmp_path / "in.csv")
    streamest("run", write_job(tmp_path, output=store.url()))
    streamest("run", write_job(tmp_path, "file.toml", output="out.jsonl"))
    before = store.rows()
    ROWS.write_csv(tmp_path / "in.csv")
    in_both(store, tmp_path, "run", "--keep-state", **edited)
    in_both(store, tmp_path, "run", **edited)
    after = store.rows()
    assert_frame_equal(after[:100].select(before.columns), before)
    assert after["x_raw"].to_list() == [None] * 100 + ROWS["x"][100:].to_list()
    assert after[before.columns[-1]][100:].is_null().all()
    states = [streamest("state", tmp_path / it).stdout for it in ("job.toml", "file.toml")]
    assert states[0] == states[1]


def test_states_move_to_another_table_and_a_key_is_forgotten(store, tmp_path):
    ROWS.write_csv(tmp_path / "in.csv")
    streamest("run", whole := write_job(tmp_path, "whole.toml", output=store.url("whole")))
    ROWS[:100].write_csv(tmp_path / "old.csv")
    streamest(
        "run", old := write_job(tmp_path, "old.toml", input="old.csv", output=store.url("old"))
    )
    streamest("state", old, "--export", tmp_path / "states")
    ROWS[100:].write_csv(tmp_path / "new.csv")
    new = write_job(tmp_path, input="new.csv", output=store.url())
    streamest("run", new, "--load", tmp_path / "states")
    assert_frame_equal(store.rows(), store.rows("whole")[100:], check_exact=True)
    streamest("state", whole, "--reset", "s1")
    assert "s1," not in streamest("state", whole).stdout and store.count("whole") == 200


def test_ticks_and_events_are_those_of_a_file(store, tmp_path):
    frame = ROWS.filter((pl.col("id") != "s1") | ~pl.col("t").is_between(40, 160))
    frame.with_columns(pl.col("t") + 1.7e9).write_csv(tmp_path / "in.csv")
    settings = {"every": "30s", "silent_after": "70s", "time_unit": "s"}
    file = write_job(tmp_path, "file.toml", output="out.csv", events="events.jsonl", **settings)
    streamest("run", file)
    events = list(map(json.loads, (tmp_path / "events.jsonl").read_text().splitlines()))
    for place in ("alerts", store.url("alerts")):
        streamest(
            "run", write_job(tmp_path, output=store.url(), events=place, **settings), "--restart"
        )
        found = store.rows("alerts")
        assert found.drop("t").to_dicts() == pl.DataFrame(events).drop("t").to_dicts()
        assert str(found["t"][0]).startswith("2023-11-14 22:")
    expected = pl.read_csv(tmp_path / "out.csv").sort("t", "id")
    assert "tick" in expected["status"] and "silent" in found["event"]
    assert_frame_equal(store.rows(order="t, id").drop("t"), expected.drop("t"), check_exact=True)


def test_no_log_or_report_shows_the_password(postgres, tmp_path):
    ROWS.write_csv(tmp_path / "in.csv")
    job, page = write_job(tmp_path, output=postgres.url()), tmp_path / "report.html"
    said = streamest("run", job, "--json-logs").output
    said += streamest("report", job, "--output", page).output + page.read_text()
    said += streamest("simulate", job, "--output", postgres.url(), status=2).output
    assert PASSWORD not in said
