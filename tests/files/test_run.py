"""Logs as people save them, through `streamest run`."""

import gzip
import json
import signal

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.files.test_tables import ENCODINGS, FORMS, PACKINGS, TABLE, table_text
from tests.pipeline.jobs import finish, refusal, start, streamest, wait_for, write_job


def level(*names, **more):
    """Without drift, each estimate is the mean of its key's readings so far."""
    return {"motion": "level", "drift": 0, "measure": dict.fromkeys(names, 1.0)} | more


def job_for(folder, **settings):
    return write_job(folder, **({"time": None, "key": None, "kalman": level("x")} | settings))


def run(folder, **settings):
    """The output as text, and the rejects."""
    streamest("run", job_for(folder, **settings))
    rejects = folder / "out.csv.rejects.jsonl"
    lines = rejects.read_text().splitlines() if rejects.exists() else []
    return pl.read_csv(folder / "out.csv", infer_schema=False), list(map(json.loads, lines))


def floats(column):
    return column.cast(float).to_list()


@given(
    form=st.fixed_dictionaries({name: st.sampled_from(values) for name, values in FORMS.items()}),
    encoding=st.sampled_from(list(ENCODINGS)),
    packing=st.sampled_from(list(PACKINGS)),
)
def test_every_form_of_a_table_gives_the_clean_estimates(tmp_path_factory, form, encoding, packing):
    folder = tmp_path_factory.mktemp("run")
    (folder / "in.csv").write_bytes(
        PACKINGS[packing](table_text(**form).encode(ENCODINGS[encoding]))
    )
    input = {"path": "in.csv"} | ({"encoding": encoding} if encoding else {})
    table, rejects = run(folder, input=input, key="key", time="time", kalman=level("x", "y"))
    estimates = table.select("key", "time", pl.col("x", "y").cast(float)).rows()
    assert (estimates, rejects) == ([(k, t, float(x), float(y)) for k, t, x, y in TABLE], [])


@pytest.mark.parametrize("role", ["key", "time", "reading"])
def test_a_star_is_just_a_name(save, tmp_path, role):
    names = {"key": "k", "time": "t", "reading": "x"} | {role: "*"}
    save(",".join(names.values()) + '\na,1,"1,5"\na,never,2\n,2,NA\na,3,"2,5"\n', "in.csv")
    kalman = level(measure={names["reading"]: {"of": "s", "std": 1}})
    table, rejects = run(tmp_path, key=names["key"], time=names["time"], kalman=kalman)
    assert (floats(table["s"]), len(rejects)) == (pytest.approx([1.5, 2]), 2)


def test_a_name_that_reads_as_a_pattern_is_refused(save, tmp_path):
    save("^(a$,x\na,1\n", "in.csv")
    assert "Rename the column" in refusal("run", job_for(tmp_path, key="^(a$"))


def test_copied_text_is_no_formula(save, tmp_path):
    save("key,x,note\n=1+1,1,@A1\n-1,2,+cmd\n", "in.csv")
    table, _ = run(tmp_path, key="key", keep="note")
    assert table.select("key", "note").rows() == [("'=1+1", "'@A1"), ("-1", "'+cmd")]


@pytest.mark.parametrize(
    ("header", "cells", "settings", "step"),
    [
        ("t", ["2024-03-31T01:59:00+01:00", "2024-03-31T03:01:00+02:00"], {}, 120),
        ("t", ["2024-10-27 02:59", "2024-10-27 02:01"], {"timezone": "Europe/Paris"}, 120),
        ("t", ["01/02/24", "02/02/24"], {"time_format": "%d/%m/%y"}, 86400),
        ("t", [17 * 10**17 + 1, 17 * 10**17 + 4], {"time_unit": "ns"}, 3e-9),
        ("d,t", ["1/13/24,11:59 PM", "1/14/24,12:01 AM"], {"time": ["d", "t"]}, 120),
    ],
)
def test_the_step_between_two_times(save, tmp_path, header, cells, settings, step):
    save(f"{header},x\n{cells[0]},0\n{cells[1]},\n", "in.csv")
    exact = level(drift=1.0, measure={"x": 0.0})  # so that the forecast's variance is the step
    table, _ = run(tmp_path, **({"time": "t", "kalman": exact} | settings))
    assert floats(table["x_std"])[1] ** 2 == pytest.approx(step, rel=1e-6, abs=0)


def test_a_newest_first_file_names_sort_which_then_works(save, tmp_path):
    save("t,x\n3,8\n2,3\n1,1\n", "in.csv")
    assert "input.sort" in refusal("run", job_for(tmp_path, time="t"))
    table, _ = run(tmp_path, time="t", input={"path": "in.csv", "sort": True})
    assert floats(table["x"]) == pytest.approx([1, 2, 4])


def test_rotated_json_lines_in_natural_order(save, tmp_path):
    save(gzip.compress(b'{"air": {"t": 1}}\n{"battery": 3}\n'), "log9.gz")
    save('{"air": {"t": "3"}}\n{"air": \n{"air": {"t": 8.0}}\n', "log10.jsonl")
    table, (reject,) = run(tmp_path, input="log*", kalman=level("air.t"))
    assert floats(table["air.t"]) == pytest.approx([1, 1, 2, 4])
    assert (reject["file"], reject["line"]) == (str(tmp_path / "log10.jsonl"), 2)


def test_a_followed_log_is_rotated_and_its_job_killed(save, tmp_path):
    log, output = save("x\n1\n2\n3\n4", "in.csv"), tmp_path / "out.csv"
    job = job_for(tmp_path, input={"path": "in.csv", "follow": True}, keep="x")

    def has_rows(count):
        return lambda: output.exists() and output.read_text().count("\n") == 1 + count

    process = start("run", job)
    try:
        wait_for(has_rows(3))
        with log.open("a") as file:
            file.write("0\n")
        log.rename(tmp_path / "in.csv.1")
        save("x\n5\n", "in.csv")
        wait_for(has_rows(5))
    finally:
        process.kill()
    finish(process, -signal.SIGKILL)
    save("x\n5\n6\n", "in.csv")
    streamest("run", job, "--until-end")
    table = pl.read_csv(output)
    assert table["x_raw"].to_list() == [1, 2, 3, 40, 5, 6]
    assert table["x"][-1] == pytest.approx(57 / 6)


def test_too_many_states_are_refused(save, tmp_path):
    save("x\n1\n", "in.csv")
    kalman = level("x", quantities=["x", *(f"q{number}" for number in range(1000))])
    assert "1000 states" in refusal("run", job_for(tmp_path, kalman=kalman))


FIX = {"gps": {"lat": "Latitude_degrees", "lon": "Longitude_degrees", "std": 10.0}}
REAL_LOGS = {
    "ships.csv": (
        {"key": "MMSI", "time": "Time"},
        {"motion": "constant_velocity", "drift": 0.2, "measure": FIX},
        {"ok": 18_623},
    ),
    "motes.csv": (
        {"key": "mote_id", "time": "reading"},
        level("temperature", "humidity", drift=0.05),
        {"ok": 18_760},
    ),
    "machine-temperature.csv": (
        {"time": "timestamp"},
        level("value", drift=0.05),
        {"ok": 22_684, "late": 11},
    ),
    "lorawan.ndjson.gz": (
        {"key": "deviceName", "time": "_timestamp", "time_unit": "ms"},
        level("object.temperature", drift=0.05),
        {"ok": 6_138, "missing": 3_648},
    ),
}


@pytest.mark.parametrize("name", REAL_LOGS)
def test_a_real_log_runs_unedited_and_loses_no_row(tmp_path, shared_data, name):
    settings, kalman, statuses = REAL_LOGS[name]
    path = shared_data / "logs" / name
    table, rejects = run(tmp_path, input=path, kalman=kalman, **settings)
    with (gzip.open if name.endswith(".gz") else open)(path, "rb") as file:
        rows = sum(bool(line.strip()) for line in file) - name.endswith(".csv")
    assert (table.height, rejects) == (rows, [])
    assert dict(table["status"].value_counts().rows()) == statuses
