"""`init` finds the columns of logs in the shapes that tools export them."""

import tomllib
from datetime import datetime, timedelta

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streamest import estimate
from streamest.tuning.guesses import Gps
from streamest.tuning.guessing.columns import Wishes, guess_columns
from streamest.tuning.guessing.sample import Sample
from streamest.tuning.init import job_for_frame
from tests.pipeline.jobs import streamest
from tests.tuning.test_init import init_and_run

CALENDAR = ["Year", "Month", "Day", "Hour", "Minute", "Second"]
PLACE = ["lat", "lon"]
EXPORTS = {
    "annotated.csv": ("_time", "_field", ["_value"]),
    "comment-then-numbers.txt": ("column 1", None, ["column 2", "column 3"]),
    "dotted-clock.csv": (["Date", "Time"], None, ["S1", "S2", "T"]),
    "hemispheres.csv": (["DATE", "TIME"], None, PLACE),
    "letter-for-missing.txt": ("valid", None, ["tmpf", "drct", "sknt"]),
    "mixed-sensors.csv": ("last_changed", "entity_id", ["state"]),
    "one-cell-title.csv": ("Date Time, GMT+01:00", None, ["Temp, °C (S/N: 1)", "RH, % (S/N: 1)"]),
    "phone.csv": ("Time (s)", None, PLACE),
    "scaled-degrees.csv": ("time_utc_usec", None, PLACE),
    "time-in-six-columns.txt": (CALENDAR, None, ["Probes (C)", "column 8"]),
    "track.gpx": ("time", None, PLACE),
    "track.nmea": ("time", None, PLACE),
    "two-comment-lines.csv": (["Log Date", "Log Time"], None, PLACE),
}


@pytest.mark.parametrize("name", EXPORTS)
def test_exports(tmp_path, shared_data, name):
    time, key, readings = EXPORTS[name]
    job, _, estimates = init_and_run(tmp_path, shared_data / "exports" / name)
    assert (job["time"], job.get("key")) == (time, key)
    assert estimates.height in (240, 480) and "late" not in estimates["status"]
    if readings == PLACE:
        assert (estimates["lat"] + 41.5).abs().max() < 0.02
        assert (estimates["lon"] - 173.1).abs().max() < 0.02
    else:
        assert list(job["kalman"]["measure"]) == readings
        assert estimates.select(pl.min_horizontal(readings).min()).item() > -100


ROWS = 96
RANDOM = np.random.default_rng(0)
MOMENTS = [datetime(2025, 3, 17, 23, 50) + timedelta(seconds=n * 13) for n in range(ROWS)]
WALK = (20 + RANDOM.normal(size=ROWS).cumsum() + RANDOM.normal(size=ROWS)).round(2)
IS_LOST = np.arange(ROWS) % 17 == 5


def written(**formats):
    return {name: [it.strftime(format) for it in MOMENTS] for name, format in formats.items()}


def counted(scale, start=datetime(1970, 1, 1)):
    return [(it - start) // timedelta(seconds=1) * scale for it in MOMENTS]


TIMES = {
    "iso": written(time="%Y-%m-%dT%H:%M:%SZ"),
    "dotted": written(Date="%d/%m/%Y", Time="%H.%M.%S"),
    "digits": written(DATE="%y%m%d", TIME="%H%M%S"),
    "digits without zeros": written(date="%Y%m%d")
    | {"utc": [int(f"{it:%H%M%S}") for it in MOMENTS]},
    "clock in digits": written(time="%H%M%S"),
    "one number": written(stamp="%Y%m%d%H%M%S"),
    "six columns": written(yr="%Y", mo="%-m", day="%-d", hh="%-H", mm="%-M", ss="%-S"),
    "day of year": written(Year="%Y", DOY="%j", Hour="%H", Minute="%M", Second="%S"),
    "no year": written(when="%b %d %H:%M:%S"),
    "minutes and seconds": written(elapsed="%M:%S"),
    "epoch and uptime": {"boot_us": counted(10**6, MOMENTS[0]), "ts": counted(1000)},
    "coarse and fine": written(date="%Y-%m-%d %H:%M") | {"millis": counted(1000, MOMENTS[0])},
    "spreadsheet": {"Time": [f"{it / 86_400:.9f}" for it in counted(1, datetime(1899, 12, 30))]},
}
DRESSES = {
    "time": list(TIMES),
    "delimiter": [",", ";", "\t"],
    "above": [
        "",
        "# made by a logger, version 2\n",
        "Logger export\nSerial: 1234\n\n",
        "#datatype{types}\n",
    ],
    "units": [False, True],
    "unit": ["", " °C"],
    "lost": ["", "M", "unavailable", "-9999", "-7999"],
    "counter": [False, True],
    "tail": ["none", "empty", "omitted"],
    "newest_first": [False, True],
}


def dressed(time, delimiter, above, units, unit, lost, counter, tail, newest_first):
    readings = [lost if gap else f"{x}{unit}" for x, gap in zip(WALK, IS_LOST, strict=True)]
    readings = [it.replace(".", ",") for it in readings] if delimiter == ";" else readings
    columns = ({"No": range(ROWS)} if counter else {}) | TIMES[time] | {"level": readings}
    header = [*columns, *["note"] * (tail != "none")]
    rows = [
        [*map(str, row), *[""] * (tail == "empty")] for row in zip(*columns.values(), strict=True)
    ]
    lines = [header, *[["[unit]"] * len(header)] * units, *rows[:: -1 if newest_first else 1]]
    above = above.format(types=f"{delimiter}string" * (len(header) - 1))
    return above + "".join(delimiter.join(line) + "\n" for line in lines)


def estimates_of(folder, text):
    (folder / "log.csv").write_text(text, "utf-8")
    return init_and_run(folder, folder / "log.csv", "--motion", "level")[2]


PLAIN = {name: choices[0] for name, choices in DRESSES.items()}


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    return estimates_of(tmp_path_factory.mktemp("clean"), dressed(**PLAIN))


def assert_clean(folder, clean, dress):
    found = estimates_of(folder, dressed(**dress))
    for name in "level", "level_std":
        np.testing.assert_allclose(found[name], clean[name], rtol=1e-4)


@pytest.mark.parametrize("time", TIMES)
def test_each_way_to_write_the_time(tmp_path, clean, time):
    assert_clean(tmp_path, clean, PLAIN | {"time": time})


@settings(max_examples=25)
@given(st.fixed_dictionaries({name: st.sampled_from(it) for name, it in DRESSES.items()}))
def test_forms_in_combination_give_the_clean_estimates(tmp_path_factory, clean, dress):
    assert_clean(tmp_path_factory.mktemp("dressed"), clean, dress)


def guessed(columns, **wishes):
    return guess_columns(Sample.of_frame(pl.DataFrame(columns), 30_000, ()), Wishes(**wishes))


@pytest.mark.parametrize("name", ["column 1", "time"])
def test_a_whole_day_of_hours_and_minutes_is_not_minutes_and_seconds(name):
    clock = [100 * (minute // 60) + minute % 60 for minute in range(1, 1441)]
    assert guessed({name: clock, "x": np.resize(WALK, 1440)}).time.format == "%H%M"


def test_seconds_with_nanoseconds():
    ticks = 1_700_000_000 * 10**9 + np.arange(ROWS) * 330_000_007
    found = guessed({"sec": ticks // 10**9, "nanosec": ticks % 10**9, "x": WALK})
    assert (found.time.columns, found.time.unit) == (("sec", "nanosec"), "ns")
    assert found.measured.readings == ("x",)


def test_the_clock_that_makes_the_readings_smooth_wins():
    sampled = np.random.default_rng(1).uniform(0.2, 3, ROWS).cumsum()
    arrived = np.sort(sampled + np.random.default_rng(2).uniform(0, 6, ROWS))
    found = guessed({"time_a": arrived, "time_b": sampled, "x": np.sin(sampled / 5)})
    assert (found.time.columns, found.left_out) == (("time_b",), {"time_a": "another clock"})


def test_the_order_of_a_date_is_the_one_without_gaps():
    days = [datetime(2025, 3, 1) + timedelta(hours=2 * n) for n in range(ROWS)]
    for format in "%d/%m/%Y %H:%M", "%m/%d/%Y %H:%M":
        assert guessed({"t": [it.strftime(format) for it in days], "x": WALK}).time.format == format


def test_a_coarse_reading_is_no_key():
    found = guessed({"time": MOMENTS, "gas": (WALK / 2).round() * 10, "x": WALK})
    assert (found.key, found.measured.readings) == ((), ("gas", "x"))


def test_marks_on_repeated_rows_are_no_key():
    rows = np.sort([*range(ROWS), *range(0, ROWS, 5)])
    tags = np.where(np.diff(rows, prepend=-1) == 0, "C", "T")
    assert guessed({"time": rows, "tag": tags, "x": WALK[rows], "y": -WALK[rows]}).key == ()


def test_angles_are_found_by_how_they_wrap():
    turning = 25 * np.arange(ROWS) + WALK
    columns = {"a": turning % 360, "b": (np.radians(turning) + np.pi) % (2 * np.pi) - np.pi}
    load = np.where(np.arange(ROWS) % 20 < 5, 350, 2) + WALK / 100
    assert guessed(columns | {"load": load}).measured.angles == {"a": "deg", "b": "rad"}


@pytest.mark.parametrize(
    ("far", "is_marker"), [(-7999, True), (6553.5, True), (2000, False), (0, False)]
)
def test_a_far_repeated_value(far, is_marker):
    sample = Sample.of_frame(pl.DataFrame({"x": np.where(IS_LOST, far, 200 + WALK)}), ROWS, ())
    guess_columns(sample, Wishes())
    assert sample.markers_of(["x"]) == [far] * is_marker


@pytest.mark.parametrize("time", [{}, {"t": range(40)}])
def test_a_ramp_without_noise_is_a_reading(time):
    assert guessed(time | {"x": 5.0 + np.arange(40)}).measured.readings == ("x",)


COURSE = np.radians(90 + 50 * np.sin(np.arange(ROWS) / 20))
SPEED = 8 + np.sin(np.arange(ROWS) / 9)
LAT = -41.5 + (SPEED * np.cos(COURSE)).cumsum() / 111_195
LON = -73.1 + (SPEED * np.sin(COURSE)).cumsum() / 111_195 / np.cos(np.radians(41.5))


def packed(degrees):
    return np.abs(degrees) // 1 * 100 + np.abs(degrees) % 1 * 60


@pytest.mark.parametrize(
    "position",
    [
        {"Latitude": LAT, "Longitude": LON},
        {"y": [f"{-it:.7f}S" for it in LAT], "x": [f"{-it:.7f}W" for it in LON]},
        {"lat": packed(LAT), "ns": "S", "lon": packed(LON), "ew": "W"},
        {"latitudeE7": (LAT * 1e7).round(), "longitudeE7": (LON * 1e7).round()},
        {"lat": (LAT * 1e6).round(), "lng": (LON * 1e6).round()},
        {"lat_rad": np.radians(LAT), "lon_rad": np.radians(LON)},
    ],
    ids=["degrees", "letters", "minutes", "1e-7", "1e-6", "radians"],
)
def test_a_job_for_a_frame_reads_the_position(position):
    frame = pl.DataFrame({"t": range(ROWS)} | position)
    job = tomllib.loads(job_for_frame(frame, Wishes(motion="constant_velocity")))
    found = estimate(frame, job)
    np.testing.assert_allclose(found.select("lat", "lon"), np.c_[LAT, LON], rtol=0, atol=1e-5)


@pytest.mark.parametrize(
    ("unit", "factor"), [("m/s", 1), ("km/h", 3.6), ("knots", 1.944), ("mph", 2.237)]
)
def test_the_track_shows_the_unit_of_a_speed(unit, factor):
    columns = {"t": range(ROWS), "lat": LAT, "lon": LON, "wind_speed": SPEED}
    columns |= {"speed": factor * SPEED, "heading": 200 + WALK, "course": np.degrees(COURSE)}
    found = guessed(columns | {"vertical_accuracy": WALK, "accuracy": WALK / 5})
    assert found.measured.gps == Gps("lat", "lon", "accuracy", "speed", unit, "course")


def test_a_speed_that_the_track_does_not_bear_out_is_left_out():
    found = guessed({"t": range(ROWS), "lat": LAT, "lon": LON, "speed": 400 * SPEED})
    assert (found.measured.gps, list(found.left_out)) == (Gps("lat", "lon"), ["speed"])


def test_the_job_lists_what_it_left_out_and_its_close_calls(tmp_path):
    columns = TIMES["digits"] | {"DATE": "250317", "No": range(ROWS), "a\nb = 1": "x", "v": WALK}
    pl.DataFrame(columns)[:40].write_ndjson(tmp_path / "log.jsonl")
    text = streamest("init", tmp_path / "log.jsonl", "--motion", "level").stdout
    assert "--time DATE --time TIME --time-format '%d%m%y %H%M%S'" in text
    assert "# Left out, a counter: 'No'\n# Left out, text: 'a\\nb = 1'" in text


def test_keys_that_start_like_comments(tmp_path):
    columns = {"probe": [f"# {n % 2}" for n in range(ROWS)], "t": np.arange(ROWS) // 2, "v": WALK}
    pl.DataFrame(columns).write_csv(tmp_path / "log.csv")
    job, _, estimates = init_and_run(tmp_path, tmp_path / "log.csv", "--motion", "level")
    assert (job["key"], estimates.height) == ("probe", ROWS)


def test_dates_that_only_later_rows_prove_need_no_format(tmp_path):
    days = [datetime(2025, 3, 12) + timedelta(minutes=20 * n) for n in range(ROWS)]
    columns = {"t": [f"{it:%m/%d/%Y %H:%M}" for it in days], "v": WALK}
    pl.DataFrame(columns).write_csv(tmp_path / "log.csv")
    job, _, _ = init_and_run(tmp_path, tmp_path / "log.csv", "--rows", 40, "--motion", "level")
    assert (job["time"], job.get("time_format")) == ("t", None)
