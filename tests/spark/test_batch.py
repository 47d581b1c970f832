from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import polars as pl
import pytest

from streamest import UserError, estimate
from tests.pipeline.jobs import TRACKING
from tests.spark.frames import (
    JOBS,
    KEYED,
    MEAN,
    assert_same,
    by_command,
    collected,
    gappy,
    to_spark,
)


@pytest.fixture
def run(spark, on_spark):
    return lambda frame, job, **how: collected(
        on_spark.estimate(to_spark(spark, frame), job, **how)
    )


def test_there_are_two_executors(spark):
    assert len(spark.sparkContext._jsc.sc().statusTracker().getExecutorInfos()) == 1 + 2


@pytest.mark.parametrize("name", JOBS)
def test_it_equals_run(run, name, tmp_path):
    frame = gappy(3000)
    assert_same(run(frame, JOBS[name]), by_command("run", frame, JOBS[name], tmp_path))


@pytest.mark.parametrize("key", ["id", None])
@pytest.mark.parametrize(("function", "command"), [("estimate", "run"), ("smooth", "smooth")])
def test_keys_span_chunks(spark, on_spark, function, command, key, tmp_path, monkeypatch):
    monkeypatch.setattr("streamest.spark.task._CELLS_PER_CHUNK", 0)
    frame = gappy(7000, 40).with_columns(id=pl.when(pl.col("t") % 2 == 0).then(0).otherwise("id"))
    job = JOBS["kalman"] | {"key": key}
    found = getattr(on_spark, function)(to_spark(spark, frame), job)
    assert_same(collected(found), by_command(command, frame, job, tmp_path))


@pytest.mark.parametrize("order_by", [None, "count"])
def test_a_key_does_not_expire_by_the_clock_of_another(run, order_by):
    frame = pl.DataFrame({"id": range(1000), "x": 1.0})
    frame = frame.join(pl.DataFrame({"count": range(4)}), how="cross")
    frame = frame.with_columns(t=pl.col("count") + 1000 * pl.col("id"))
    found = run(frame, KEYED | {"kalman": MEAN, "expire": 10, "order_by": order_by}).sort("t")
    assert found["x_std"].to_list() == pytest.approx([n**-0.5 for n in (1, 2, 3, 4)] * 1000)


def test_no_row_vanishes(run):
    rows = [
        ("a", 1.0, "2", "fine"),
        (None, 2.0, "3", "no key"),
        (" ", 3.0, "3", "blank key"),
        ("a", None, "3", "no time"),
        ("a", float("nan"), "3", "NaN time"),
        ("a", 4.0, "oops", "no number"),
        ("a", 5.0, None, "no reading"),
        ("\u2003a\t", 6.0, "4", "padded key"),
    ]
    frame = pl.DataFrame(rows, ["id", "t", "x", "note"], orient="row")
    job = KEYED | {"kalman": MEAN, "keep": "note", "check_start": False}
    found = run(frame, job, reasons=True)
    assert {note: rest for note, *rest in found["note", "status", "x", "reason"].rows()} == {
        "fine": ["ok", 2, None],
        "no key": ["rejected", None, "the key 'id' is missing"],
        "blank key": ["rejected", None, "the key 'id' is missing"],
        "no time": ["rejected", None, "the time 't' is missing"],
        "NaN time": [
            "rejected",
            None,
            "'t' is not a time: 'NaN' (time_format says how it is written)",
        ],
        "no number": ["rejected", None, "'x' is not a number: 'oops'"],
        "no reading": ["missing", 2, None],
        "padded key": ["ok", 3, None],
    }


def test_ties_go_by_the_readings(run):
    frame = pl.DataFrame({"t": 1, "x": [9.0, None, 1.0, 2.0]})
    found = run(frame, {"time": "t", "keep": "x", "kalman": MEAN})
    assert found["x_raw"].to_list() == [1, 2, 9, None]
    assert found["x"].to_list() == pytest.approx([1, 1.5, 4, 4])


def test_order_by(run):
    frame = pl.DataFrame({"file": [1, 2, 2, 2], "line": [7, 1, 2, None], "x": [5.0, 3, 1, 0]})
    found = run(frame, {"order_by": ["file", "line"], "kalman": MEAN}, reasons=True)
    assert found["x"].to_list() == [5, 4, pytest.approx(3), None]
    assert found["reason"][3] == "'line', which orders the rows, is missing"


@pytest.mark.parametrize(
    "keys",
    [
        [2**60, 2**60 + 1],
        [0.0, -0.0],
        [Decimal("1.5"), Decimal("2.5")],
        [date(2024, 1, 1), date(2024, 1, 2)],
        [datetime(2024, 11, 3, hour, 30, tzinfo=UTC) for hour in (5, 6)],  # both 1:30 in New York
    ],
)
def test_keys_that_are_not_text(run, keys):
    frame = pl.DataFrame({"id": [*keys, *keys, None], "t": range(5), "x": [1.0, 10, 3, 30, 0]})
    found = run(frame, KEYED | {"kalman": MEAN}).sort("t")
    assert found["x"].to_list() == [1, 10, 2, 20, None]
    assert found["id"].to_list() == frame["id"].to_list()


TIMES = pl.Series([datetime(2024, 11, 3, 3) + timedelta(hours=n * n / 4) for n in range(60)])


@pytest.mark.parametrize(
    ("columns", "settings"),
    [
        ({"t": TIMES.dt.replace_time_zone("UTC")}, {}),
        ({"t": TIMES.dt.epoch("ns") + 1}, {"time_unit": "ns"}),
        ({"t": TIMES.dt.to_string("%d/%m/%Y %H:%M")}, {"timezone": "Europe/Paris"}),
        ({"t": TIMES.dt.to_string("%H%M %d%m%Y")}, {"time_format": "%H%M %d%m%Y"}),
        ({"t": TIMES.dt.date(), "at": TIMES.dt.to_string("%H:%M")}, {"time": ["t", "at"]}),
        ({"t": [f"{n * 1.5 - 20}".replace(".", ",") for n in range(60)]}, {}),
    ],
)
def test_times_sort_by_their_meaning(run, columns, settings):
    frame = gappy(60, 2).with_columns(pl.DataFrame(columns)).with_columns(n=pl.int_range(60))
    job = KEYED | {"kalman": TRACKING, "keep": "n"} | settings
    expected = estimate(frame, job).fill_nan(None).cast({"status": pl.String})
    assert set(expected["status"]) == {"ok"}
    assert_same(run(frame, job), expected, by="n")


def test_a_repeated_local_hour_is_rejected(spark, on_spark):
    rows = [(datetime(2024, 10, 27, hour, 30), 1.0) for hour in (1, 2, 3)]
    frame = spark.createDataFrame(rows, "t timestamp_ntz, x double")
    job = {"time": "t", "timezone": "Europe/Paris", "kalman": MEAN | {"drift": 1}}
    found = collected(on_spark.estimate(frame, job, reasons=True))
    assert found["status"].to_list() == ["ok", "rejected", "ok"]
    assert "just once" in found["reason"][1]
    assert found["x_std"][2] ** 2 == pytest.approx(1 - 1 / (3 * 3600 + 2))


def test_odd_names_and_kept_types(spark, on_spark):
    rows = [("a", n, (float(n),), 0.0, 1.0, {"k": n}) for n in range(3)]
    schema = (
        "`unit.id` string collate utf8_lcase, `Time Stamp` int, gps struct<`a b`: double>, "
        "`X``` double, `x``` double, tags map<string, int>"
    )
    frame = spark.createDataFrame([*rows, ("A", 3, None, 0.0, 7.0, None)], schema)
    model = MEAN | {"measure": {"gps.a b": 1, "x`": 1}}
    job = {"key": "unit.id", "time": "time_stamp", "keep": "tags", "kalman": model}
    found = on_spark.estimate(frame, job | {"detail": "state"})
    assert found.columns[:4] == ["unit.id", "time_stamp", "tags", "status"]
    found = sorted(found.collect(), key=lambda row: row["time_stamp"])
    assert [(row["tags"], row["gps.a b"], row["x`"]) for row in found] == [
        *(({"k": n}, n / 2, 1) for n in range(3)),
        (None, None, 7),
    ]


def test_no_rows(spark, on_spark):
    frame = spark.createDataFrame([], "id string, t string, x double, y double")
    assert on_spark.smooth(frame, JOBS["kalman"]).count() == 0


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"time": None}, "needs 'time' or 'order_by'"),
        ({"order_by": "lines"}, "no column 'lines'. Did you mean 'line'"),
        ({"key": "tags"}, "'tags' holds array<bigint>"),
        ({"kalman": MEAN | {"measure": {"tags": 1}}}, "'tags' holds List.*not numbers"),
        ({"time": "clock"}, "need a date"),
        ({"time": "day"}, "day or the month first"),
        ({"time": "id"}, "'id' is not a time"),
        ({"timezone": "Mars"}, "'Mars' is unknown"),
    ],
)
def test_refusals_come_before_any_action(spark, on_spark, settings, message):
    row = {"id": "a", "t": 1, "x": 1.0, "line": 1, "tags": [1], "clock": "12:00", "day": "1/2/2024"}
    job = {key: it for key, it in (KEYED | {"kalman": MEAN} | settings).items() if it}
    with pytest.raises(UserError, match=message):
        on_spark.estimate(to_spark(spark, pl.DataFrame([row])), job)


def test_other_refusals(spark, on_spark, run):
    frame = gappy(10)
    with pytest.raises(UserError, match="Expected a Spark DataFrame, not polars"):
        on_spark.estimate(frame, JOBS["kalman"])
    with pytest.raises(UserError, match="buckets is 0"):
        run(frame, JOBS["kalman"], buckets=0)
    with pytest.raises(UserError, match="Only a Kalman filter can smooth"):
        on_spark.smooth(to_spark(spark, frame), JOBS["rls"])
    with pytest.raises(Exception, match='Set time_unit = "ms"'):
        run(frame.with_columns(pl.col("t") + 1.7e12), JOBS["kalman"])
