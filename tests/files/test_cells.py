"""Cells that are more than a number, and times that would be misread as counts."""

import pytest

from streamest.errors import UserError
from streamest_connectors.batch import Degrees, Request, TimeSpec
from tests.files.reading import X, read

SECOND = 10**9


def values(save, cells, request=X, **options):
    return read(save("n;x\n" + "".join(f"1;{cell}\n" for cell in cells)), request, **options)


@pytest.mark.parametrize("unit", [" °C", "%", "V", " W", " km/h", " µg/m³"])
def test_a_unit_after_the_number(save, unit):
    result = values(save, [f"21,5{unit}", f"-3{unit}", "7", "NA", f"1,25{unit}"])
    assert (result.values, result.rejects) == ([21.5, -3, 7, None, 1.25], [])


def test_another_unit_is_not_taken_for_the_columns_own(save):
    result = values(save, ["900 W", "950 W", "1.2 kW", "980 W"])
    assert (result.values, result.lines) == ([900, 950, 980], [4])
    assert "the other rows have W" in result.rejects[0].reason


def test_true_and_false(save):
    assert values(save, ["true", "FALSE", "True", ""]).values == [1, 0, 1, None]
    assert read(save('{"x": true}\n{"x": false}\n'), X).values == [1, 0]


@pytest.mark.parametrize(
    ("lat", "lon"),
    [
        ("41.5000S", "3.2500W"),
        ("S41.5", "W3.25"),
        ("41.5 S", "3.25 W"),
        ("-41.5", "3.25W"),
        ("41,5° S", "3,25° W"),
        ("4130.0000S", "00315.0000W"),
        ("41°30.0'S", "3°15.0'W"),
        ("41 30 00 S", "3 15 00 W"),
        ("-41°30′00″", "-3°15′00″"),  # noqa: RUF001
    ],
)
def test_degrees_as_text(save, lat, lon):
    assert read(save(f"lat;lon\n{lat};{lon}\n"), Request(("lat", "lon"))).rows == [(-41.5, -3.25)]


@pytest.mark.parametrize(
    ("row", "form"),
    [
        ("-415000000,", Degrees(scale=1e-7)),
        ("-4130.0,", Degrees(minutes=True)),
        ("4130.0,S", Degrees(minutes=True, hemisphere="ns")),
    ],
)
def test_degrees_as_the_job_says(save, row, form):
    assert read(save(f"x,ns\n{row}\n"), Request(("x",), degrees={"x": form})).values == [-41.5]


def times(save, cells, **spec):
    return [row[0] for row in values(save, cells, Request((), time=TimeSpec(("x",), **spec))).rows]


def test_a_clock_in_digits_names_time_format(save):
    cells = [f"{9 + n // 3600}{n // 60 % 60:02}{n % 60:02}" for n in range(3590, 3610)]
    with pytest.raises(UserError, match='time_format = "%H%M%S"'):
        times(save, cells)
    assert times(save, cells, format="%H%M%S") == [(32_400 + n) * SECOND for n in range(3590, 3610)]
    assert times(save, range(95_950, 96_050)) == list(range(95_950, 96_050))


def test_a_clock_in_digits_is_noticed_beyond_the_first_rows(save):
    cells = [f"1200{n / 100:05.2f}" for n in range(6000)] + ["120100.00"] * 2
    with pytest.raises(UserError, match=r'"%H%M%S\.%f"'):
        times(save, cells)


@pytest.mark.parametrize("start", [0, 3590, 4500])
def test_minutes_and_seconds_name_time_format(save, start):
    seconds = range(start, start + 20)
    cells = [f"{n // 60 % (60 if start < 3600 else 99):02}:{n % 60:02}" for n in seconds]
    with pytest.raises(UserError, match='time_format = "%M:%S"'):
        times(save, cells)
    assert times(save, cells, format="%M:%S") == [n * SECOND for n in seconds]


def test_hours_and_minutes_need_no_format(save):
    assert times(save, ["09:30", "09:31"]) == [34_200 * SECOND, 34_260 * SECOND]
    assert len(times(save, [f"{hour:02}:00" for hour in range(24)])) == 24


def test_a_formats_day_may_end_at_24(save):
    cells = ["1970 1 2300", "1970 1 2400", "1970 2 0100"]
    assert times(save, cells, format="%Y %j %H%M") == [h * 3600 * SECOND for h in (23, 24, 25)]


def test_seconds_with_nanoseconds(save):
    request = Request((), time=TimeSpec(("s", "ns"), "ns"))
    assert read(save("s,ns\n1700000000,5\n"), request).rows == [(1_700_000_000 * SECOND + 5,)]


def test_a_key_that_starts_like_a_comment_is_not_lost(save):
    path, request = save("key,x\n# a note, no more\n# 1,2\nb,3\n"), Request(("x",), "key")
    result = read(path, request)
    assert (result.rows, result.lines) == ([("b", 3)], [3])
    assert "input.no_comments" in result.rejects[0].reason
    assert read(path, request, no_comments=True).rows == [("# 1", 2), ("b", 3)]


def test_rows_may_leave_out_their_empty_last_cells(save):
    result = read(save("n,a,x\n1,2\n1,2,3\n1,2\n1,2\n1,2,4\n1,2,5\n1\n"), X)
    assert (result.values, result.lines) == ([None, 3, None, None, 4, 5], [8])
