"""One odd row, or a burst of them, changes how no other row is read."""

import json
import warnings
import zoneinfo
from datetime import UTC, datetime, timedelta

import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamest import estimate
from streamest.errors import UserError
from streamest_connectors.batch import Request, TimeSpec, joined
from streamest_connectors.codecs.decoder import MessageDecoder
from streamest_connectors.parsing.frames import frame_batch
from streamest_connectors.parsing.series import to_series
from tests.files.reading import Read, X, read

SECOND = 10**9
HOUR = 3600 * SECOND
LEVEL = {"motion": "level", "drift": 1, "measure": {"x": 1}}


def as_messages(rows, request, size):
    """Decoded in batches, each by a decoder that resumes from the stored position."""
    result = Read()
    payloads = [json.dumps(row).encode() for row in rows]
    for start in range(0, len(rows), size):
        decoder = MessageDecoder(request, (), result.position and result.position["settled"])
        result.add(decoder.decode(payloads[start : start + size]))
    return result


@pytest.fixture(params=["file", "small blocks", "frame", "messages"])
def through(request, save):
    def through(rows, asked):
        if request.param == "messages":
            return as_messages(rows, asked, 7)
        if request.param == "frame":
            return Read().add(frame_batch(pl.DataFrame(rows), asked))
        path = save(pl.DataFrame(rows).write_csv())
        return read(path, asked, block=2**21 if request.param == "file" else 200)

    return through


def times_of(through, cells, keys=None, **spec):
    rows = [{"t": cell, "id": keys[n] if keys else "a"} for n, cell in enumerate(cells)]
    return [row[1] for row in through(rows, Request((), "id", TimeSpec(("t",), **spec))).rows]


def estimates(columns, **job):
    with warnings.catch_warnings(action="ignore"):  # of the rejected row
        return estimate(pd.DataFrame(columns), job | {"kalman": LEVEL})


@pytest.mark.parametrize("size", [1, 2, 100])
def test_a_json_number_is_never_read_as_text(save, size):
    rows = [{"x": x} for x in ["21,4"] * 30 + ["NA", 21.375, 10**30, "1.234"]]
    expected = [21.4] * 30 + [None, 21.375, 1e30, 1234]
    assert as_messages(rows, X, size).values == expected
    assert as_messages(rows, Request(("x",), keep=("x",)), size).values == expected
    assert read(save("".join(json.dumps(row) + "\n" for row in rows)), X).values == expected


def test_a_float_among_text_in_pandas_keeps_its_value():
    column = to_series(pd.Series(["21,4", "21,4", "NA", 21.375]), "x")
    found = estimate(column.to_frame(), {"kalman": LEVEL})
    assert found["x"].to_list() == estimates({"x": [21.4, 21.4, None, 21.375]})["x"].tolist()


@pytest.mark.parametrize("odd", [["21,4"], ["21,4"] * 8, ["1,234"], ["1.234,5"], ["12x"], ["true"]])
@pytest.mark.parametrize("place", [0, 1, 30])
def test_odd_cells_do_not_settle_a_columns_mark(through, odd, place):
    cells = ["21.375"] * place + odd + ["21.375"] * (60 - place)
    values = through([{"x": cell} for cell in cells], X).values
    assert set(values) <= {21.375, 21.4, 1234, 1234.5}
    assert values[-20:] == [21.375] * 20
    assert len(odd) > 1 or values.count(21.375) == 60


def test_one_columns_odd_cell_does_not_speak_for_another(through):
    rows = [{"y": "2,5" if n == 0 else "2", "x": "21.375"} for n in range(30)]
    assert set(through(rows, Request(("y", "x"))).values) == {21.375}


@given(
    cells=st.lists(st.sampled_from(["1,5", "1.5", "1,234", "1.234", 1.234, 7, "NA"]), max_size=40),
    size=st.integers(2, 40),
)
def test_after_the_first_batch_no_batch_size_changes_a_number(cells, size):
    rows = [{"x": cell} for cell in [0] * size + cells]
    assert as_messages(rows, X, size).values == as_messages(rows, X, 1).values


FEEDS = {
    "iso": lambda n: f"2024-03-14 09:00:{n:02}",
    "seconds": lambda n: str(1_710_406_800 + n),
    "month first": lambda n: f"03/14/2024 09:00:{n:02}",
    "clock": lambda n: f"09:00:{n:02}",
}
ODD_TIMES = ["2024-03-14T08:00Z", "1710406800000", "12", "01/02/2024", "13/02/2024", "08:00:00"]


@pytest.mark.parametrize("feed", FEEDS)
@pytest.mark.parametrize("odd", ODD_TIMES)
def test_a_first_time_in_another_format_costs_only_itself(through, feed, odd):
    cells = [FEEDS[feed](n) for n in range(30)]
    clean, found = times_of(through, cells), times_of(through, [odd, *cells])
    # A batch that holds both kinds gives all its times as the later kind.
    assert (len(clean), found[-30:]) == (30, clean)


def test_an_odd_first_time_is_rejected_from_a_frame():
    found = estimates({"t": ["12", *map(FEEDS["iso"], range(5))], "x": 1.0}, time="t")
    assert found["status"].tolist() == ["rejected"] + ["ok"] * 5


def test_batches_that_began_with_another_kind_of_time_can_be_joined():
    decoder = MessageDecoder(Request((), time=TimeSpec(("t",))))
    batches = [decoder.decode([payload]) for payload in (b'{"t": 1}', b'{"t": "1970-01-02"}')]
    assert joined(batches).times.dt.epoch("s").to_list() == [1, 86400]


def test_messages_that_cannot_be_told_name_the_key_to_set():
    for cell, key in ("01/02/2024", "time_format"), (1710406800000, 'time_unit = "ms"'):
        result = as_messages([{"t": cell}] * 30, Request((), time=TimeSpec(("t",))), 7)
        assert (result.rows, key in result.rejects[-1].reason) == ([], True)


def clock(seconds):
    return f"{datetime(2024, 1, 1) + timedelta(seconds=seconds):%H:%M:%S}"


@given(
    keys=st.sampled_from(["a", "ab", "abc"]),
    start=st.integers(0, 86_399),
    place=st.integers(45, 90),
    wrong=st.integers(0, 86_399),
    burst=st.integers(1, 20),
    pace=st.sampled_from([0, 1, 60]),
    size=st.integers(1, 120),
)
def test_no_burst_of_wrong_stamps_moves_the_day(keys, start, place, wrong, burst, pace, size):
    rows = [{"t": clock(start + 60 * n), "id": keys[n % len(keys)], "x": 1} for n in range(100)]
    rows[place:place] = [{"t": clock(wrong + pace * n), "id": "a", "x": 0} for n in range(burst)]
    found = as_messages(rows, Request(("x",), "id", TimeSpec(("t",))), size).rows
    assert [t for _, t, x in found if x] == [(start + 60 * n) * SECOND for n in range(100)]


def test_a_days_backlog_of_one_key_does_not_move_the_others(through):
    live = [15 * 3600 + n for n in range(40)]
    backlog = range(live[0] - 20 * 3600, live[0], 600)
    cells = list(map(clock, [*live[:20], *backlog, *live[20:]]))
    found = times_of(through, cells, "ab" * 10 + "a" * len(backlog) + "ba" * 10)
    assert found[:20] + found[-20:] == [seconds * SECOND for seconds in live]


def test_a_key_whose_clock_is_hours_off_keeps_its_own_pace(through):
    moments = range(12 * 3600, 72 * 3600, 1800)
    cells = [clock(seconds - off) for seconds in moments for off in (0, 9 * 3600)]
    found = times_of(through, cells, "ab" * len(moments))
    assert found == [(seconds - off) * SECOND for seconds in moments for off in (0, 9 * 3600)]


@pytest.mark.parametrize("keys", ["a", "abc"])
@pytest.mark.parametrize("hours", [[8, 21, 32, 45, 56], list(range(0, 72, 6)), [1, 2, 20, 21, 26]])
def test_sparse_times_of_day_still_run_on(through, keys, hours):
    cells = [clock(hour * 3600) for hour in hours for _ in keys]
    found = times_of(through, cells, keys * len(hours))
    assert found == [hour * HOUR for hour in hours for _ in keys]


def test_midnight_from_one_key_leaves_the_others_estimates():
    columns = {"t": [clock(54_300 + n) for n in range(20)], "id": ["a", "b"] * 10, "x": range(20)}
    clean = estimates(columns, key="id", time="t")
    columns["t"][10] = "00:00:00"
    found = estimates(columns, key="id", time="t")
    assert found[1::2]["x_std"].tolist() == clean[1::2]["x_std"].tolist()


def test_the_day_of_format_1_goes_on():
    decoder = MessageDecoder(
        Request((), time=TimeSpec(("t",))), (), {"kind": "clock", "clock": [23 * HOUR, 2]}
    )
    assert decoder.decode([b'{"t": "00:00:00"}']).times.to_physical()[0] == 72 * HOUR


@pytest.mark.parametrize("format", ["%b %d %H:%M:%S", "%j %H:%M"])
@pytest.mark.parametrize("start", ["2023-02-27", "2024-02-27", "2023-12-30", "2024-12-29"])
def test_times_without_a_year_stay_consecutive(through, format, start):
    moments = [datetime.fromisoformat(start) + timedelta(hours=5 * n) for n in range(20)]
    found = times_of(through, [moment.strftime(format) for moment in moments], format=format)
    assert found == [found[0] + 5 * HOUR * n for n in range(20)]


def test_a_wrong_stamp_does_not_move_the_year(through):
    cells = [f"Aug 14 09:00:{n:02}" for n in range(20)]
    clean = times_of(through, cells, format="%b %d %H:%M:%S")
    found = times_of(through, [*cells[:12], "Jan 01 00:00:00", *cells[12:]], format="%b %d %T")
    assert found[:12] + found[13:] == clean


@pytest.mark.parametrize("last", ["Feb 28 23:00:00", "Dec 31 23:00:00"])
def test_estimates_across_a_month_without_its_year(last):
    cells = [last, "Mar 01 00:00:00" if "Feb" in last else "Jan 01 00:00:00"]
    found = estimates({"t": cells, "x": [1, 2]}, time="t", time_format="%b %d %H:%M:%S")
    assert found["x"].tolist() == estimates({"t": [0, 3600], "x": [1, 2]}, time="t")["x"].tolist()


@pytest.mark.parametrize(
    ("cell", "format"),
    [
        ("2024-03-14 09:00:00:500", "%Y-%m-%d %H:%M:%S:%f"),
        ("20240314090000123", "%Y%m%d%H%M%S%f"),
        ("14 Mar 2024 09:00:00 25 +01:00", "%d %b %Y %H:%M:%S %f %z"),
        ("2024-03-14 09:00:00Z", "%Y-%m-%d %H:%M:%S%z"),
        ("2024-03-14 09:00:00 GMT", "%Y-%m-%d %H:%M:%S %Z"),
        ("2024-03-14 09", "%Y-%m-%d %H"),
        ("2024-03-14T09:00-05", None),
        ("2024-03-14 09:00-05:30", None),
    ],
)
def test_formats_give_what_python_gives(through, cell, format):
    moment = datetime.strptime(cell, format) if format else datetime.fromisoformat(cell)
    expected = moment.replace(tzinfo=moment.tzinfo or UTC) - datetime(1970, 1, 1, tzinfo=UTC)
    assert times_of(through, [cell], format=format) == [expected // timedelta.resolution * 1000]


def test_a_zones_abbreviation_is_not_ignored(through):
    cells = [f"1970-01-01 02:00 {name}" for name in ("UTC", "CET", "EST")]
    assert times_of(through, cells, format="%F %R %Z") == [2 * HOUR]
    assert times_of(through, cells, format="%F %R %Z", timezone="Europe/Paris") == [2 * HOUR, HOUR]


@pytest.mark.parametrize(
    "zone", ["America/Vancouver", "America/Santiago", "America/Havana", "Australia/Lord_Howe"]
)
def test_zones_follow_the_systems_table(zone):
    start, local = datetime(2026, 1, 1, tzinfo=UTC), zoneinfo.ZoneInfo(zone)
    moments = [start + timedelta(minutes=15 * n) for n in range(4 * 24 * 400)]
    frame = pl.DataFrame({"t": [it.astimezone(local).replace(tzinfo=None) for it in moments]})
    found = frame_batch(frame, Request((), time=TimeSpec(("t",), timezone=zone))).times
    assert found.dt.epoch("s").to_list() == [it.timestamp() for it in moments]


def paris(minutes):
    moment = datetime(2024, 10, 27, tzinfo=UTC) + timedelta(minutes=minutes)
    return f"{moment.astimezone(zoneinfo.ZoneInfo('Europe/Paris')):%F %T}"


@pytest.mark.parametrize("step", [20, 60])
def test_many_keys_in_the_repeated_hour_leave_a_small_position(step):
    minutes = [minute for minute in range(-60, 180, step) for _ in range(2000)]
    rows = [{"t": paris(minute), "id": f"{n % 2000:0200}"} for n, minute in enumerate(minutes)]
    result = as_messages(rows, Request((), "id", TimeSpec(("t",), timezone="Europe/Paris")), 1500)
    assert [(t - result.rows[0][1]) // (60 * SECOND) - 60 for _, t in result.rows] == minutes
    assert len(json.dumps(result.position)) < 20_000


def test_a_late_row_in_the_repeated_hour_is_not_the_change(through):
    minutes = [*range(30), 15, *range(30, 120)]
    found = times_of(through, list(map(paris, minutes)), timezone="Europe/Paris")
    assert [(time - found[0]) // (60 * SECOND) for time in found] == minutes


def test_a_repeated_hour_without_a_zone_gets_a_hint(through, caplog):
    cells = list(map(paris, range(50, 70)))
    times_of(through, cells, timezone="Europe/Paris")
    assert not caplog.text
    times_of(through, cells)
    assert caplog.text.count("set timezone") == 1


def test_a_damaged_position_is_refused():
    with pytest.raises(UserError, match="damaged"):
        MessageDecoder(X, (), {"kind": "sundial"})
