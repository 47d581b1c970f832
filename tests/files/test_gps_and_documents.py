"""GPX, NMEA and JSON arrays give the rows that a table would."""

import gzip
import json
import sys
from datetime import UTC, datetime, timedelta
from functools import reduce
from operator import xor

import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamest.errors import UserError
from streamest_connectors.batch import Request, TimeSpec
from tests.files.reading import Read, X, read, source_of

FIXES = Request(("lat", "lon"), time=TimeSpec(("time",)))
MOMENTS = [datetime(2025, 3, 17, 23, 59, 58, tzinfo=UTC) + timedelta(seconds=n) for n in range(4)]
TRACK = [(int(it.timestamp()) * 10**9, -41.5, 173.25 + n) for n, it in enumerate(MOMENTS)]


def sentence(body):
    return f"${body}*{reduce(xor, body.encode()):02X}\r\n"


def gga(n, quality=1):
    place = f"4130.00,S,{173 + n}15.00,E"
    return sentence(f"GPGGA,{MOMENTS[n]:%H%M%S}.00,{place},{quality},09,1.1,31.5,M,17.0,M,,")


def rmc(n, status="A"):
    place, moment = f"4130.00,S,{173 + n}15.00,E", MOMENTS[n]
    return sentence(f"GNRMC,{moment:%H%M%S}.00,{status},{place},11.5,90.0,{moment:%d%m%y},,,A")


OTHERS = sentence("GPGSA,A,3,04,05,,,,,,,,,,,2.5,1.3,2.1") + sentence("PUBX,00,1")
NMEA = {
    "GGA first": lambda n: gga(n) + OTHERS + rmc(n),
    "RMC first": lambda n: rmc(n) + gga(n) + OTHERS,
    "RMC alone": rmc,
    "RMC now and then": lambda n: gga(n) + rmc(n) * (n == 0),
    "two talkers": lambda n: gga(n) + rmc(n) + gga(n) + rmc(n),
    "no checksums": lambda n: rmc(n)[:-5] + "\n",
    "a logger's stamps": lambda n: f"NMEA,{rmc(n).strip()},1742255998000\n",
}


@pytest.mark.parametrize("form", NMEA)
@pytest.mark.parametrize("block", [1, 2**21])
def test_nmea_across_midnight(save, form, block):
    result = read(save("".join(map(NMEA[form], range(4)))), FIXES, block=block)
    assert (result.rows, result.rejects) == (TRACK, [])


def test_the_sentences_of_a_moment_make_one_row(save):
    request = Request(("speed_knots", "course", "altitude", "hdop", "satellites"))
    assert read(save(gga(0) + rmc(0)), request).rows == [(11.5, 90, 31.5, 1.1, 9)]


def test_nmea_without_dates_has_times_of_day(save):
    rows = read(save("".join(map(gga, range(4)))), FIXES).rows
    assert [row[0] // 10**9 for row in rows] == [86_398, 86_399, 86_400, 86_401]


def test_bad_sentences_cost_only_themselves(save):
    cold_start = sentence("GNRMC,000012.00,V,,,,,,,060180,,,N")
    lines = [cold_start, rmc(0), rmc(1).replace(",S,", ",N,"), rmc(1)[:30] + "\n", rmc(2, "V")]
    result = read(save("".join([*lines, rmc(3)])), FIXES)
    assert (result.rows, result.lines) == ([TRACK[0], (TRACK[2][0], None, None), TRACK[3]], [3, 4])
    assert "checksum" in result.rejects[0].reason


@given(form=st.sampled_from(list(NMEA)), cut=st.integers(80, 600))
def test_an_nmea_log_may_grow_from_any_byte(tmp_path_factory, form, cut):
    path, result = tmp_path_factory.getbasetemp() / "growing.nmea", Read()
    content = "".join(map(NMEA[form], range(4))).encode()
    path.write_bytes(content[:cut])
    for batch in source_of(path).batches(FIXES):
        if not batch.provisional:
            result.add(batch)
    path.write_bytes(content)
    assert result.rows + read(path, FIXES, result.position).rows == TRACK


def test_columns_reads_sentences_as_a_table(save):
    columns = ("kind", "clock", "status", "x", *"abcdefghi")
    assert read(save(rmc(0) + rmc(1)), X, columns=columns).values == [4130, 4130]


def gpx(tag="trkpt", around="<trk><trkseg>{}</trkseg></trk>"):
    points = "".join(
        f'<{tag} lat="{lat}" lon="{lon}"><time>{moment:%FT%TZ}</time>'
        f'<extensions><a:more xmlns:a="urn:a"><a:hr>90</a:hr></a:more></extensions></{tag}>'
        for moment, (_, lat, lon) in zip(MOMENTS, TRACK, strict=True)
    )
    return f'<?xml version="1.0"?>\n<gpx version="1.1">{around.format(points)}</gpx>'.encode()


@pytest.mark.parametrize(
    "content",
    [
        gpx(),
        gzip.compress(gpx()),
        b"\xef\xbb\xbf" + gpx(),
        gpx("wpt", "{}"),
        gpx("rtept", "<rte>{}</rte>"),
    ],
    ids=["track", "gzip", "with a BOM", "waypoints", "route"],
)
def test_gpx(save, content):
    assert read(save(content), FIXES).rows == TRACK
    assert read(save(content), Request(("hr",), "track")).rows == [("1", 90)] * 4


@pytest.mark.parametrize(("library", "content"), [("gpxpy", gpx()), ("pynmea2", rmc(0))], ids="ab")
def test_a_missing_library_names_its_extra(save, monkeypatch, library, content):
    monkeypatch.setitem(sys.modules, library, None)
    with pytest.raises(UserError, match=r"\.\[gps\]"):
        read(save(content), FIXES)


ROWS = [
    {"time": f"{it:%FT%TZ}", "lat": lat, "lon": lon}
    for it, (_, lat, lon) in zip(MOMENTS, TRACK, strict=True)
]


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize(
    "document", [ROWS, {"about": [{"text": "a" * 999}], "data": {"rows": ROWS}}]
)
def test_a_json_array(save, document, indent):
    assert read(save(json.dumps(document, indent=indent)), FIXES).rows == TRACK


def test_a_json_array_may_grow_and_an_odd_item_is_one_reject(save):
    first = read(save(json.dumps([ROWS[0], 7, ROWS[1]])), FIXES)
    rest = read(save(json.dumps([ROWS[0], 7, *ROWS[1:]])), FIXES, first.position)
    assert (first.rows + rest.rows, first.lines) == (TRACK, [2])
