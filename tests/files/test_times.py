from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from streamest.errors import UserError
from streamest_connectors.batch import Request, TimeSpec
from tests.files.reading import read

SECOND = 10**9
MOMENTS = [
    datetime(2024, 2, 1, 0, 5, 6),
    datetime(2024, 2, 2, 12, 0),
    datetime(2024, 2, 13, 21, 30),
]


def nanoseconds(moment):
    return round(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()) * SECOND


@pytest.fixture(params=[1, 2**21], ids=["row by row", "at once"])
def times(request, save):
    def times(cells, sort=False, **spec):
        path = save("time;x\n" + "".join(f"{cell};1\n" for cell in cells))
        asked = Request(("x",), time=TimeSpec(("time",), **spec))
        result = read(path, asked, block=request.param, sort=sort)
        assert sort or result.rejects or result.copied == [(str(cell),) for cell in cells]
        return [row[0] for row in result.rows]

    return times


@pytest.mark.parametrize(
    "format",
    [
        *("%Y-%m-%dT%H:%M:%S", "%Y-%m-%d %H:%M:%S.%f", "%Y-%m-%dT%H:%M:%SZ", "%Y/%m/%d %H:%M:%S"),
        *("%Y-%m-%d %H:%M:%S UTC", "%Y-%m-%d %H:%M:%S,000", "%Y-%m-%d %H:%M:%S +0000"),
        *("%d/%m/%Y %H:%M:%S", "%m/%d/%Y %H:%M:%S", "%d.%m.%Y %H:%M:%S", "%d-%m-%Y %H.%M.%S"),
        *("%d/%m/%y %H:%M:%S", "%m/%d/%y %H:%M:%S", "%y-%m-%d %H:%M:%S", "%y/%m/%d %H:%M:%S"),
        *("%-m/%-d/%Y %-I:%M:%S %p", "%-d/%-m/%Y, %-I:%M:%S\u202f%P", "%Y-%m-%d %I:%M:%S%p"),
        *("%d-%b-%Y %H:%M:%S", "%d %B %Y %H:%M:%S", "%b %-d, %Y %-I:%M:%S %p", "%d-%b-%y %T"),
        *("%a, %d %b %Y %H:%M:%S GMT", "%a %b %e %H:%M:%S %Y", "%Y%m%dT%H%M%SZ", "%Y%m%d_%H%M%S"),
        *("%Y-%m-%d_%H-%M-%S", "%d/%b/%Y:%H:%M:%S +0000", "%Y-%m-%d %H:%M:%S:000"),
        *("%F %T +0000 UTC", "%FT%T+00:00[Europe/London]", "%a %b %d %Y %T GMT+0000 (UTC)"),
    ],
)
def test_ways_to_write_a_date(times, format):
    assert times([moment.strftime(format) for moment in MOMENTS]) == list(map(nanoseconds, MOMENTS))


def test_offsets_and_precision_may_change(times):
    cells = [
        "1970-01-01",
        "1970-01-01T02:00:01+02:00",
        "1970-01-01 00:01",
        "1969-12-31T18:32:00.000000001-0530",
    ]
    assert times(cells) == [0, SECOND, 60 * SECOND, 120 * SECOND + 1]


def test_a_day_may_end_at_24(times):
    assert times(["1970-01-01 23:00", "1970-01-01 24:00"]) == [82800 * SECOND, 86400 * SECOND]
    assert times(["1970-01-01T24:00:00+01:00"]) == [82800 * SECOND]


def test_an_hour_is_not_taken_for_a_year(times):
    cells = ["Jan 15 10:00:00", "Jan 15 10:00:10"]
    assert times(cells) == []
    first, second = times(cells, format="%b %d %H:%M:%S")
    assert second - first == 10 * SECOND


def test_a_spreadsheets_count_of_days_names_time_format(times):
    cells = ["45323,0035416667", "45324,5", "45335,8958333333"]
    with pytest.raises(UserError, match='time_format = "spreadsheet"'):
        times(cells)
    assert times(cells, format="spreadsheet") == list(map(nanoseconds, MOMENTS))
    with pytest.raises(UserError, match='time_format = "spreadsheet"'):
        times([45323, 45324])
    assert times([45323.1, 45323.2]) == [45323.1, 45323.2]


def test_ambiguous_dates_name_time_format(times):
    cells = ["01/02/2024 00:00", "02/02/2024 00:00"]
    with pytest.raises(UserError, match=r"day or the month first.*time_format"):
        times(cells)
    first, second = times(cells, format="%m/%d/%Y %H:%M")
    assert second - first == 31 * 86400 * SECOND


def test_the_order_is_proved_by_a_date_far_down_the_file(save):
    path = save("time,x\n" + "01/02/2024,1\n" * 300_000 + "13/02/2024,1\n")
    rows = read(path, Request(("x",), time=TimeSpec(("time",)))).rows
    assert rows[0][0] == nanoseconds(datetime(2024, 2, 1))


def test_the_order_never_changes_within_an_input(times):
    cells = ["13/02/2024", "14/02/2024", "02/15/2024", "01/03/2024"]
    assert times(cells) == [nanoseconds(datetime(2024, *day)) for day in [(2, 13), (2, 14), (3, 1)]]


@pytest.mark.parametrize("date", ["13.02.2024", "2024-02-13", "2024-02-13 00:00:00"])
def test_date_and_time_in_two_columns(save, date):
    path = save(f"Date,Time,x\n{date},9:30:00 PM,1\n{date},,2\n")
    result = read(path, Request(("x",), time=TimeSpec(("Date", "Time"))))
    assert (result.rows, result.lines) == ([(nanoseconds(MOMENTS[2]), 1)], [3])
    assert result.copied == [(date, "9:30:00 PM")]


@pytest.mark.parametrize(
    ("unit", "cell", "expected"),
    [
        ("ns", "1700000000123456789", 1700000000123456789),
        ("us", "1700000000123456.789", 1700000000123456789),
        ("ms", "1700000000123", 1700000000123000000),
        ("ms", "1.700000000123e12", 1700000000123000000),
        ("s", "1700000000.123456789", 1700000000123456789),
        ("s", "1700000000,5", 1700000000500000000),
    ],
)
def test_epochs_lose_nothing(times, unit, cell, expected):
    assert times([cell, "1e30", "9" * 19, "soon"], unit=unit) == [expected]


@pytest.mark.parametrize(("unit", "zeros"), [("ms", 3), ("us", 6), ("ns", 9)])
def test_an_epoch_without_its_unit_names_time_unit(times, unit, zeros):
    with pytest.raises(UserError, match=f'time_unit = "{unit}"'):
        times([1700000000 * 10**zeros])


def test_a_date_as_digits_names_time_format(times):
    with pytest.raises(UserError, match='time_format = "%Y%m%d%H%M%S"'):
        times(["20240213213000"])
    assert times(["20240213213000"], format="%Y%m%d%H%M%S") == [nanoseconds(MOMENTS[2])]


def test_plain_numbers_stay_as_they_are(times):
    assert times(["0", "0,5", "nan", "inf", "1700000000"]) == [0, 0.5, 1.7e9]


@pytest.mark.parametrize(
    ("format", "cell"),
    [
        ("%d/%m/%Y %H:%M:%S.%f", "01/01/1970 00:00:01.5"),
        ("%M:%S.%f", "00:01.5"),
        ("%Y-%j %T,%f", "1970-001 00:00:01,5"),
    ],
)
def test_formats_as_python_spells_them(times, format, cell):
    assert times([cell], format=format) == [1.5 * SECOND]


def test_times_of_day_run_on_past_midnight(times):
    cells = ["23:59:58", "12:00:00.5 AM", "23:59:59", "00:00:01"]
    assert times(cells) == [seconds * SECOND for seconds in (86398, 86400.5, 86399, 86401)]


def across_the_change(minutes):
    start = datetime(2024, 10, 26, 22, tzinfo=UTC)
    moments = [start + timedelta(minutes=step) for step in range(0, 300, minutes)]
    return moments, [f"{moment.astimezone(ZoneInfo('Europe/Paris')):%F %T}" for moment in moments]


@pytest.mark.parametrize("minutes", [7, 30, 60])
def test_the_hour_that_comes_twice(times, minutes):
    moments, cells = across_the_change(minutes)
    expected = list(map(nanoseconds, moments))
    assert times(cells, timezone="Europe/Paris") == expected
    assert times(cells[::-1], timezone="Europe/Paris", sort=True) == expected


@pytest.mark.parametrize("interleaved", [True, False])
@pytest.mark.parametrize("minutes", [20, 60])
def test_each_key_passes_the_hour_twice(save, interleaved, minutes):
    rows = [(key, *pair) for key in "ab" for pair in zip(*across_the_change(minutes), strict=True)]
    rows = sorted(rows, key=lambda row: row[1]) if interleaved else rows
    path = save("key,time,x\n" + "".join(f"{key},{cell},1\n" for key, _, cell in rows))
    result = read(path, Request(("x",), "key", TimeSpec(("time",), timezone="Europe/Paris")))
    assert result.rows == [(key, nanoseconds(moment), 1) for key, moment, _ in rows]


def test_the_hour_that_never_was_is_rejected_and_an_offset_wins(times):
    cells = ["2024-03-31 01:59", "2024-03-31 02:30", "2024-03-31 03:00", "2024-03-31 01:01Z"]
    first, *others = times(cells, timezone="Europe/Paris")
    assert [time - first for time in others] == [60 * SECOND, 120 * SECOND]


def test_an_unknown_timezone(times):
    with pytest.raises(UserError, match="timezone 'Paris' is unknown"):
        times(["2024-01-01"], timezone="Paris")


def test_newest_first_names_sort_which_then_works(save):
    path = save("time,x\n3,5\n2,4\nbad,0\n2,3\n1,2\n0,1\n")
    request = Request(("x",), time=TimeSpec(("time",)))
    with pytest.raises(UserError, match=r"newest rows first.*input\.sort"):
        read(path, request)
    result = read(path, request, sort=True, block=8)
    assert (result.values, result.lines) == ([1, 2, 3, 4, 5], [4])
    again = read(path, request, result.position, sort=True)
    assert (again.rows, again.rejects) == ([], [])
    path.write_text(path.read_text() + "-1,0\n")
    with pytest.raises(UserError, match="changed since it was sorted"):
        read(path, request, result.position, sort=True)
