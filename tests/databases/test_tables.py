"""What a job's tables hold, and which tables it may touch."""

import json
from datetime import UTC, date, datetime, time
from decimal import Decimal

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from tests.databases.server import PASSWORD, free_port
from tests.pipeline.jobs import TRACKING, readings, refusal, streamest, untidy_csv, write_job

LEVEL = {"motion": "level", "drift": 1.0, "measure": {"x": 1.0}}


@pytest.fixture
def job(store, tmp_path):
    (tmp_path / "in.csv").write_text(untidy_csv(300))
    return write_job(tmp_path, output=store.url())


def test_a_table_holds_what_a_file_would_and_gains_what_is_appended(store, job, tmp_path):
    assert "tracks_rejects" in streamest("run", job).stderr
    store.assert_like_a_replay(tmp_path)
    with (tmp_path / "in.csv").open("a") as file:
        file.write("s1,1000,100,2\n")
    streamest("run", job)
    streamest("run", job)
    store.assert_like_a_replay(tmp_path)
    assert streamest("state", job).stdout == streamest("state", tmp_path / "replay.toml").stdout


def test_an_empty_input_gives_an_empty_table_that_later_takes_any_times(store, tmp_path):
    (tmp_path / "in.csv").write_text("id,t,x,y\n")
    job = write_job(tmp_path, output=store.url())
    assert "No state is stored" in refusal("state", job)
    streamest("run", job)
    assert store.rows().columns[:3] == ["id", "t", "status"]
    (tmp_path / "in.csv").write_text("id,t,x,y\na,2024-05-06T07:08:09Z,1,2\n")
    streamest("run", job)
    assert str(store.rows()["t"][0]).startswith("2024-05-06 07:08:09")


@pytest.mark.parametrize(
    ("cells", "settings", "column"),
    [
        ("2024-07-01T14:00:00.25+02:00,", {}, "t"),
        (
            "01.07.2024 14:00:00.25,",
            {"timezone": "Europe/Berlin", "time_format": "%d.%m.%Y %H:%M:%S.%f"},
            "t",
        ),
        ("1719835200250,", {"time_unit": "ms"}, "t"),
        ("2024-07-01,12:00:00.25", {"time": ["t", "clock"]}, "timestamp"),
    ],
)
def test_timestamps_are_stored_as_such(postgres, sqlite, tmp_path, cells, settings, column):
    (tmp_path / "in.csv").write_text(f"id,t,clock,x,y\na,{cells},1,2\n")
    for store in (postgres, sqlite):
        streamest("run", write_job(tmp_path, output=store.url(), **settings))
    assert postgres.rows()[column][0] == datetime(2024, 7, 1, 12, 0, 0, 250_000, UTC)
    assert sqlite.query(f"SELECT strftime('%s %f', {column}) FROM tracks").item() == (
        "1719835200 00.250"
    )


def test_copied_columns_keep_their_types(postgres, sqlite, tmp_path):
    kept = {
        "whole": 2**62 + 1,
        "flag": True,
        "day": date(2024, 2, 29),
        "clock": time(1, 2, 3, 400),
        "price": Decimal("1.10"),
        "blob": b"\0\xff",
        "empty": "",
    }
    frame = readings(1).with_columns(pl.Series(name, [it]) for name, it in kept.items())
    frame.with_columns(nested=pl.Series([[1, 2]])).write_parquet(tmp_path / "in.parquet")
    settings = {"input": "in.parquet", "keep": [*kept, "nested"]}
    for store in (postgres, sqlite):
        streamest("run", write_job(tmp_path, output=store.url(), **settings))
    row = postgres.rows().row(0, named=True)
    assert {name: row[name] for name in kept} == kept
    assert (row["nested"], row["nis"], row["status"]) == ("[1,2]", None, "ok")
    assert sqlite.rows().select(*kept, "nis").row(0) == (
        (2**62 + 1, 1, "2024-02-29", "01:02:03.000400", "1.10", b"\0\xff", "", None)
    )


def test_names_and_cells_stay_text(store, tmp_path):
    table, column = 'Tank\'s "A"; -- 100%', 'say "hi"); -- 5%s $1 ?'
    keys = ["it's", 'a "b", c', "x\n\\.\ny", "\\N", "NULL", "nul\0", "温度"]
    lines = [{"id": key, "t": n, "x": 1, column: key} for n, key in enumerate(keys)]
    (tmp_path / "in.jsonl").write_text("\n".join(map(json.dumps, lines)))
    settings = {"input": "in.jsonl", "keep": [column], "kalman": LEVEL}
    job = write_job(tmp_path, output=store.url(table), **settings)
    for options in ([], [], ["--restart"]):
        streamest("run", job, *options)
        assert [it.replace("\\x00", "\0") for it in store.rows(table)[column]] == keys
    assert store.tables() == {table, f"{table}_rejects", f"{table}_state"}


def test_names_that_postgresql_cannot_take(postgres, tmp_path):
    long = "é" * 40
    (tmp_path / "in.csv").write_text(f"id,t,xmin,{long}\na,1,2,3\n")
    model = LEVEL | {"measure": {"xmin": 1.0, long: 1.0}}
    table = f"{postgres.schema}.tracks"
    streamest(
        "run", write_job(tmp_path, output=f"{postgres.server.url}?table={table}", kalman=model)
    )
    row = postgres.rows().row(0, named=True)
    assert row["xmin_"] == 2
    assert {3, 1} <= {value for name, value in row.items() if name.startswith("é")}


@pytest.mark.parametrize("first", ["s1,1000,10", "s1,1000,100,2", "s1,1000,100,2.5", "s"])
def test_an_unfinished_last_line_is_replaced(store, job, tmp_path, first):
    start = untidy_csv(300)
    for text in (start + first, start + first, start + "s1,1000,100,2.5\ns2,1001,100,1"):
        (tmp_path / "in.csv").write_text(text)
        streamest("run", job)
        store.assert_like_a_replay(tmp_path)


def test_restart_keeps_what_users_have_built_on_the_table(store, job, tmp_path):
    streamest("run", job)
    store.query("CREATE VIEW latest AS SELECT id, max(t) AS t FROM tracks GROUP BY id")
    (tmp_path / "in.csv").write_text(untidy_csv(100, keys=3))
    streamest("run", job, "--restart")
    store.assert_like_a_replay(tmp_path)
    assert store.count("tracks") == 98 and store.rows("latest").height == 3


def test_a_changed_job_needs_restart(store, job, tmp_path):
    streamest("run", job)
    write_job(tmp_path, output=store.url(), kalman=LEVEL)
    assert "model changed" in refusal("run", job)
    store.assert_like_a_replay(tmp_path)
    streamest("run", job, "--restart")
    assert store.rows()["y"].null_count() == store.count() == 294
    streamest("run", write_job(tmp_path, output=store.url(), kalman=LEVEL, keep="x"), "--restart")
    assert {"x_raw", "y"} & set(store.rows().columns) == {"x_raw"}


def test_a_refused_restart_leaves_the_old_rows(store, job, tmp_path):
    streamest("run", job)
    before = store.rows()
    (tmp_path / "in.csv").write_text("id,t,x,y\n" + "a,1,1,1\n" + "a,never,1,1\n" * 30)
    refusal("run", job, "--restart")
    assert_frame_equal(store.rows(), before)


@pytest.mark.parametrize("table", ["tracks", "tracks_rejects", "tracks_state"])
@pytest.mark.parametrize("ran_before", [False, True])
def test_a_users_table_is_never_dropped(store, job, table, ran_before):
    if ran_before:
        streamest("run", job)
        store.query(f"DROP TABLE {table}")
    store.query(f"CREATE TABLE {table} (note text)")
    store.query(f"INSERT INTO {table} VALUES ('mine')")
    assert repr(table) in refusal("run", job, "--restart")
    assert store.rows(table, "1").rows() == [("mine",)]


def test_an_empty_table_of_the_users_is_filled_as_it_is(store, tmp_path):
    (tmp_path / "in.csv").write_text("id,t,x\na,1,1.2345\na,2,1.3")
    job = write_job(tmp_path, output=store.url(), kalman=LEVEL, detail="state")
    store.query("CREATE TABLE tracks (site text DEFAULT 'north', id varchar(9), t numeric(9, 1))")
    lacking = refusal("run", job).split("yourself: ")[1].strip(".\n")
    assert store.tables() == {"tracks"}
    for definition in lacking.replace("double precision", "real").split(", "):
        store.query(f"ALTER TABLE tracks ADD {definition}")
    streamest("run", job)
    streamest("run", job)
    assert store.rows()["site"].to_list() == ["north", "north"]
    assert "not made by this job" in refusal("run", job, "--restart")


def test_old_rows_may_be_deleted_but_not_the_table_or_the_state(store, job):
    streamest("run", job)
    store.query("DELETE FROM tracks WHERE t < 100")
    streamest("run", job)
    store.query("ALTER TABLE tracks RENAME TO old")
    assert "has been removed" in refusal("run", job)
    store.query("ALTER TABLE old RENAME TO tracks")
    store.query("DELETE FROM tracks_state WHERE streamest_entry = 1")
    assert "have been deleted" in refusal("run", job)
    store.query("UPDATE tracks_state SET content = substr(content, 1, 40)")
    assert "damaged" in refusal("run", job)
    store.query("DROP TABLE tracks_state")
    assert "cannot add to" in refusal("run", job)
    streamest("run", job, "--restart")
    assert store.count() == 294


def test_smooth(store, job, tmp_path):
    streamest("smooth", job)
    streamest("smooth", job, "--output", tmp_path / "smooth.parquet")
    expected = pl.read_parquet(tmp_path / "smooth.parquet").fill_nan(None)
    expected = expected.cast({"status": pl.String})
    for command in ("smooth", "run"):
        assert "--restart" in refusal(command, job)
    streamest("run", job, "--restart")
    assert "--restart" in refusal("smooth", job)
    streamest("smooth", job, "--restart")
    assert_frame_equal(store.rows(), expected, check_exact=True, check_dtypes=False)
    assert "No state" in refusal("state", job)


def test_two_jobs_share_a_database(store, job, tmp_path):
    streamest("run", job)
    other = write_job(tmp_path, "other.toml", output=store.url("other"), kalman=TRACKING)
    streamest("run", other, "--restart")
    assert_frame_equal(store.rows("other"), store.rows())


def test_no_password_is_shown(postgres, tmp_path):
    readings(20).write_csv(tmp_path / "in.csv")
    good, port = postgres.url(), str(postgres.server.port)
    cases = [
        (good, 0, "20 rows"),
        (good.replace(PASSWORD, f"not-{PASSWORD}"), 2, "authentication failed"),
        (good.replace("/postgres?", "/absent?"), 2, "does not exist"),
        (good.replace(port, str(free_port())), 1, "refused"),
        (good.replace(PASSWORD, f"a@{PASSWORD}"), 2, "%40"),
        (good.replace(PASSWORD, f"{port}/{PASSWORD}"), 2, "%2F"),
        (good.replace(PASSWORD, f"a?{PASSWORD}"), 2, "%3F"),
        (good.replace(PASSWORD, f"{PASSWORD}%zz"), 2, "%25"),
        (
            good.replace("job:", "job@").replace(f"@{PASSWORD}", "") + f"&pasword={PASSWORD}",
            2,
            "looks like",
        ),
        (good.replace("&table=", "&tabel="), 2, "?table=tracks"),
    ]
    for url, status, words in cases:
        said = streamest("run", write_job(tmp_path, output=url), status=status).output
        assert words in said and PASSWORD not in said
    job = write_job(
        tmp_path,
        output=good.replace(f"job:{PASSWORD}@", ""),
        postgresql={"username": "job", "password": PASSWORD},
    )
    assert PASSWORD not in streamest("state", job).output + streamest("check", job).output


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"output": "sqlite:///out.db"}, "?table=tracks"),
        ({"output": "sqlite://out.db?table=a"}, "looks like"),
        ({"output": "sqlite:///:memory:?table=a"}, "looks like"),
        ({"output": "sqlite:///out.db?table=" + "a" * 56}, "55 bytes"),
        ({"output": "sqlite:///in.csv?table=a"}, "in.csv"),
        ({"output": "sqlite:///job.txt?table=a"}, "not a database"),
        ({"output": {"path": "sqlite:///out.db?table=a", "format": "csv"}}, "no format"),
        ({"output": "sqlite:///out.db?table=a", "events": "events.jsonl"}, "go to a table"),
        ({"output": "sqlite:///out.db?table=a", "events": "A_state"}, "of their own"),
        ({"output": "sqlite:///a.db?table=a", "events": "sqlite:///b.db?table=e"}, "output's"),
    ],
)
def test_refusals(tmp_path, settings, words):
    readings(20).write_csv(tmp_path / "in.csv")
    (tmp_path / "job.txt").write_text("Some notes, which are not a database.\n" * 10)
    assert words in refusal("run", write_job(tmp_path, **settings))
