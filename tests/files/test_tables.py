"""Each form in which people save a table gives the clean file's rows."""

import bz2
import gzip
import lzma
import re
from datetime import datetime, timedelta, timezone

import openpyxl
import polars as pl
import pyarrow as pa
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamest.errors import UserError
from streamest_connectors.batch import Request, TimeSpec
from tests.files.reading import LOG, X, read, source_of

HEADER = ["key", "time", "x", "y"]
TABLE = [
    ["Zürich", "2024-03-14 09:00:00", "1.5", "-20.25"],
    ["007", "2024-03-14 09:00:01", "1234.5", "3"],
    ["7", "2024-03-14 09:00:02", "2.125", "0.5"],
    ["NA", "2024-03-14 09:00:03", "-3e-05", "4.75"],
]
START = 1_710_406_800
CLEAN = [
    (key, (START + second) * 10**9, float(x), float(y))
    for second, (key, _, x, y) in enumerate(TABLE)
]


def table_text(delimiter=",", decimal=".", quoted=False, above=(), below=(), header=HEADER,
               mark="", tail="", between=(), end="\n", last_end=True):  # fmt: skip
    def line(cells):
        cells = [f'"{cell}"' if quoted or delimiter in cell else cell for cell in cells]
        return delimiter.join(cells) + tail.replace(",", delimiter)

    rows = [
        line([key, time, *(n.replace(".", decimal) for n in rest)]) for key, time, *rest in TABLE
    ]
    middle = [
        mark + line(header) if extra == "header" else extra.replace(",", delimiter)
        for extra in between
    ]
    lines = [*above, mark + line(header), *map(line, below), *rows[:2], *middle, *rows[2:]]
    return end.join(lines) + end * last_end


FORMS = {
    "delimiter": [",", ";", "\t", " ", "|"],
    "decimal": [".", ","],
    "quoted": [False, True],
    "above": [
        (),
        ("Logger export", "Serial: 1234, firmware 2.1", ""),
        ("# the key, time, x and y of each fix", "#"),
        ("sep=;",),
        ('"TOA5","Station","CR1000","1234"',),
    ],
    "below": [
        (),
        (["id", "UTC", "°C", "m/s"],),
        (["id", "TS", "m", "1/s"], ["-", "-", "Avg", "Smp"]),
    ],
    "header": [HEADER, ["KEY", "Time", "X", "y"]],
    "mark": ["", "# ", "#"],
    "tail": ["", ",", ",,,"],
    "between": [(), ("", ""), (",,,",), ("header",), ("# paused, then resumed",), ("   ",)],
    "end": ["\n", "\r\n", "\r", "\r\r\n"],
    "last_end": [True, False],
}
ENCODINGS = {None: "utf-8-sig", "utf-8": "utf-8", "utf-16": "utf-16", "cp1252": "cp1252"}
PACKINGS = {
    "plain": bytes,
    "gzip": gzip.compress,
    "gzip in two members": lambda data: gzip.compress(data[:9]) + gzip.compress(data[9:]),
    "bzip2": lambda data: bz2.compress(data, 1),
    "zstd": lambda data: pa.compress(data, "zstd", asbytes=True),
    "xz": lambda data: lzma.compress(data, preset=0),
    "gzip, padded with zeros": lambda data: gzip.compress(data) + bytes(512),
    "zstd, after a skippable frame": lambda data: (
        b"\x50\x2a\x4d\x18\2\0\0\0hi" + pa.compress(data, "zstd", asbytes=True)
    ),
}


def assert_clean(path, **options):
    result = read(path, **options)
    assert (result.rows, result.rejects) == (CLEAN, [])


@pytest.mark.parametrize(("name", "value"), [(n, v) for n, values in FORMS.items() for v in values])
def test_one_form(save, name, value):
    assert_clean(save(table_text(**{name: value})))


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize("packing", PACKINGS)
def test_encodings_and_compression_whatever_the_extension(save, encoding, packing):
    assert_clean(
        save(PACKINGS[packing](table_text().encode(ENCODINGS[encoding])), "log.dat"),
        encoding=encoding,
    )


@given(
    form=st.fixed_dictionaries({name: st.sampled_from(values) for name, values in FORMS.items()}),
    encoding=st.sampled_from(list(ENCODINGS)),
    packing=st.sampled_from(list(PACKINGS)),
    block=st.sampled_from([7, 64, 2**21]),
)
def test_forms_in_combination(tmp_path_factory, form, encoding, packing, block):
    path = tmp_path_factory.mktemp("forms") / "log.txt"
    path.write_bytes(PACKINGS[packing](table_text(**form).encode(ENCODINGS[encoding])))
    assert_clean(path, block=block, encoding=encoding)


def test_padded_cells(save):
    assert_clean(save(table_text().replace(",", " , ")))
    assert_clean(save(table_text(quoted=True).replace(",", ", ")))


def test_aligned_columns_with_a_space_inside_the_time(save):
    assert_clean(
        save("".join("  ".join(f"{c:>20}" for c in row) + "\n" for row in [HEADER, *TABLE]))
    )


@pytest.mark.parametrize("delimiter", ",;\t ")
@pytest.mark.parametrize("keep_header", [False, True])
def test_columns_names_the_fields(save, delimiter, keep_header):
    lines = table_text(delimiter, header=list("abcd")).splitlines(keepends=True)
    assert_clean(save("".join(lines[not keep_header :])), columns=tuple(HEADER))


def test_no_header_and_words_in_every_row(save):
    request, columns = Request(("x",), "key"), ("key", "x")
    assert read(save("a,1\nb,2\n"), request, columns=columns).rows == [("a", 1), ("b", 2)]
    assert read(save("a,one\nb,two\n"), request, columns=columns).lines == [1, 2]


def test_no_header_names_columns(save):
    with pytest.raises(UserError, match=r"no header.*input\.columns"):
        read(save(table_text().partition("\n")[2]))


def test_a_missing_column_is_named_with_the_nearest(save):
    with pytest.raises(UserError, match=r"no column 'tme'. Did you mean 'time'"):
        read(save(table_text()), Request(("x",), time=TimeSpec(("tme",))))


def test_a_column_named_twice_is_refused_only_if_used(save):
    assert read(save("x,z,z\n1,2,3\n"), X).values == [1]
    with pytest.raises(UserError, match="2 columns named 'x'"):
        read(save("x,x\n1,2\n"), X)


def test_an_exact_name_wins(save):
    assert read(save("X,x\n1,2\n"), X).values == [2]


def test_columns_are_spelled_as_hinted(save):
    source = source_of(save('Title\n TIME ;"Air\n(°C)"\n1;2\n'))
    assert source.columns(["time"]) == ["time", "Air (°C)"]


def test_columns_without_hints(save):
    assert source_of(save(table_text(";", ",", above=["My log", ""]))).columns() == HEADER


def test_missing_markers(save):
    cells = ["", "NA", "NAN", "null", " n/a ", "#N/A", "#DIV/0!", "-200", "-200.0", "ERR", "-2000"]
    result = read(
        save("n,x\n" + "".join(f"1,{cell}\n" for cell in cells)), X, missing=(-200, "err")
    )
    assert (result.values, result.rejects) == ([None] * 10 + [-2000], [])


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("n;x\n1;1.234,5\n2;1.234\n", [1234.5, 1234]),
        ('n,x\n1,"1,234"\n2,2.5\n', [1234, 2.5]),
        ("n;x\n1;1,234\n2;2,345\n", [1.234, 2.345]),
        ("n;x\n1;1.234\n2;2.345\n", [1.234, 2.345]),
        ("n;x\n1;1 234,5\n2;\u22122,5\n", [1234.5, -2.5]),
        ("n;x\n1;1'234.5\n2;+.5\n", [1234.5, 0.5]),
        ("x\n1,5\n2,5\n", [1.5, 2.5]),
    ],
)
def test_number_spellings(save, text, expected):
    assert read(save(text), X).values == expected


def test_a_comma_that_could_be_either_names_decimal(save):
    path = save('n,x\n1,"1,234"\n2,"2,345"\n')
    with pytest.raises(UserError, match=r"input\.decimal"):
        read(path, X)
    assert read(path, X, decimal=",").values == [1.234, 2.345]
    assert read(path, X, decimal=".").values == [1234, 2345]


def test_a_point_that_could_group_digits_names_decimal(save):
    path = save("n;x\n1;998\n2;1.002\n")
    with pytest.raises(UserError, match=r"input\.decimal"):
        read(path, X)
    assert read(path, X, decimal=",").values == [998, 1002]
    assert read(path, X, missing=(998,)).values == [None, 1.002]


@pytest.mark.parametrize("late", ["1.5", "1,5"])
def test_a_decimal_after_a_million_integers(save, late):
    source = source_of(save("n;x\n" + "1;2\n" * 10**6 + f"1;{late}\n"))
    assert list(source.batches(X))[-1].numbers["x"][-1] == 1.5


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le", "utf-16-be"])
def test_a_file_that_does_not_decode_names_encoding(save, encoding):
    path = save("x,T °C\r\n1,2\r\n3,4\r\n".encode(encoding))
    with pytest.raises(UserError, match=r"not text in the encoding UTF-8.*input\.encoding"):
        read(path, X)
    assert read(path, Request(("T °C",)), encoding=encoding).values == [2, 4]


@pytest.mark.parametrize("name", ["PAR1", "BZh1"])
def test_a_first_name_like_a_formats_signature(save, name):
    assert read(save(f"{name},x\n1,2\n"), X).values == [2]


def test_another_encoding_by_name(save):
    path = save("n,温度\n1,2\n".encode("shift_jis"))
    assert read(path, Request(("温度",)), encoding="shift_jis").values == [2]


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        (b"a,2024-03-14 09:00:01,1", "3 fields"),
        (b"a,2024-03-14 09:00:01,1,2,3", "5 fields"),
        (b'a,2024-03-14 09:00:01,"1,2', "stray quote"),
        (b'a,2024-03-14 09:00:01,"1"2,2', "stray quote"),
        (b"a\xff\xfe,2024-03-14 09:00:01,1,2", "not text"),
        (b"\0\0\0a,2024-03-14 09:00:01,1,2", "not text"),
        (b"a,2024-03-14 09:00:01,1.2.3,2", "'x' is not a number"),
        (b'a,2024-03-14 09:00:01,"1,5",2', "decimal mark"),
        (b"a,2024-02-30 09:00:01,1,2", "'time' is not a time"),
        (b"a,9999-03-14 09:00:01,1,2", "'time' is not a time"),
        (b"a,,1,2", "time 'time' is missing"),
        (b" ,2024-03-14 09:00:01,1,2", "key 'key' is missing"),
    ],
)
@pytest.mark.parametrize("block", [16, 2**21])
def test_a_garbled_line_costs_only_itself(save, line, reason, block):
    lines = table_text().encode().splitlines()
    result = read(save(b"\n".join([*lines[:2], b"", line, *lines[2:], b""])), block=block)
    assert (result.rows, result.lines) == (CLEAN, [4])
    assert reason in result.rejects[0].reason
    assert result.rejects[0].text == line.decode(errors="backslashreplace")


def test_two_stray_quotes_do_not_swallow_the_rows_between(save):
    result = read(save('x,note\n1,"a\n2,b\n3,c\n4,d"\n5,e\n'), X)
    assert (result.values, result.lines) == ([2, 3, 4, 5], [2])


def test_a_quoted_line_break_stays_in_its_cell(save):
    result = read(save('x,note\n1,"a\n\n# b, ""c"""\nbad,d\n'), Request(("x",), keep=("note",)))
    assert (result.copied, result.lines) == ([('a\n\n# b, "c"',)], [5])


def test_rows_above_the_header_do_not_vanish(save):
    result = read(save("1,2\n3,4\nn,x\n5,6\n"), X)
    assert (result.values, result.lines) == ([6], [1, 2])


@pytest.mark.parametrize("text", ["key,x\na,ERR\na,1\n", "x\nERR\n1\n", "n,x\nboot\n1,1\n"])
def test_a_bad_first_row_is_not_taken_for_units(save, text):
    result = read(save(text), X)
    assert (result.values, result.lines) == ([1], [2])


@pytest.mark.parametrize("cell", ["", "-"])
def test_a_first_row_without_its_reading_is_not_taken_for_units(save, cell):
    assert read(save(f"key,x\na,{cell}\nb,1\n"), X).values == [None, 1]


def test_a_new_header_with_other_columns_is_refused(save):
    with pytest.raises(UserError, match="line 3, is a new header"):
        read(save("x,y\n1,2\ny,x\n3,4\n"), Request(("x", "y")))


def test_a_key_may_start_with_a_hash(save):
    assert read(save("key,x\n#1,2\n#3,4\n"), Request(("x",), "key")).rows == [("#1", 2), ("#3", 4)]


def test_a_row_traces_back_to_its_line(save):
    batch = list(source_of(save("x\n\n1\nbad\n2\n")).batches(X))[-1]
    reject = batch.origin.reject(1, "why")
    assert (reject.where["line"], reject.text) == (5, "2")


def test_a_workbook(tmp_path, caplog):
    book = openpyxl.Workbook()
    book.active.append(["Notes"])
    sheet = book.create_sheet("Data")
    for row in [["My log"], [], HEADER]:
        sheet.append(row)
    for key, time, x, y in TABLE:
        sheet.append([key, datetime.fromisoformat(time), float(x), float(y)])
    book.save(tmp_path / "log.xlsx")
    assert_clean(tmp_path / "log.xlsx", sheet="Data")
    with pytest.raises(UserError, match="no column"):
        read(tmp_path / "log.xlsx")
    assert "['Sheet', 'Data']. input.sheet" in caplog.text
    with pytest.raises(UserError, match="Its sheets are"):
        read(tmp_path / "log.xlsx", sheet="data 2")


def test_parquet(tmp_path):
    frame = pl.read_csv(table_text().encode(), try_parse_dates=True)
    nested = frame.select("key", pl.col("time").dt.cast_time_unit("ns"), fix=pl.struct("x", "y"))
    nested.write_parquet(tmp_path / "log.parquet")
    request = Request(("fix.x", "fix.y"), LOG.key, LOG.time)
    assert_clean(tmp_path / "log.parquet", request=request, block=64)


def test_parquet_with_an_offset_and_uuids(tmp_path):
    moment = datetime(1970, 1, 1, 5, 30, 1, tzinfo=timezone(timedelta(hours=5, minutes=30)))
    columns = {"key": pa.array([bytes(16)], pa.uuid()), "time": [moment], "x": [1], "y": [2]}
    pyarrow.parquet.write_table(pa.table(columns), tmp_path / "log.parquet")
    key = "00000000-0000-0000-0000-000000000000"
    assert read(tmp_path / "log.parquet").rows == [(key, 10**6, 1, 2)]


def test_a_parquet_page_must_match_its_checksum(tmp_path):
    path, table = tmp_path / "log.parquet", pa.table({"x": [0x1122334455]})
    pyarrow.parquet.write_table(table, path, compression="none", write_page_checksum=True)
    path.write_bytes(path.read_bytes().replace(b"\x55\x44\x33", b"\x55\x45\x33", 1))
    with pytest.raises(UserError, match="damaged"):
        read(path, X)


def test_a_workbooks_stopwatch_passes_24_hours(tmp_path):
    book, hours = openpyxl.Workbook(), [23, 24, 49.5]
    for row in [["t", "x"], *([timedelta(hours=hour), 1] for hour in hours)]:
        book.active.append(row)
    book.save(tmp_path / "log.xlsx")
    rows = read(tmp_path / "log.xlsx", Request((), time=TimeSpec(("t",)))).rows
    assert rows == [(hour * 3600 * 10**9,) for hour in hours]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        (b"\n \n", "is empty"),
        (gzip.compress(b"x\n" + bytes(range(48, 58)) * 999)[:-12], "cut short"),
        (b"PAR1\x15 and no more", "no valid Parquet"),
        (b"PK\3\4 and no more", "not a readable .xlsx"),
        (b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1\n", ".xls"),
        (b'[\n  {"x": 1}\n', "not valid JSON"),
        (b"[[1, 2], [3, 4]]", "no array with an object for each row"),
        (b"SQLite format 3\0", "an SQLite database"),
        (b"\x0e\x10\0\0\0\0\0\0.FIT", "a FIT file"),
        (b'<?xml version="1.0"?>\n<kml xmlns="a">\n', "is KML"),
        (b'<gpx version="1.1"><trk>', "not valid GPX"),
        (b'<!DOCTYPE gpx [<!ENTITY a "b">]><gpx version="1.1"/>', "entities"),
    ],
)
def test_an_unusable_file_names_the_cause(save, content, cause):
    with pytest.raises(UserError, match=re.escape(cause)):
        read(save(content), X)


def test_a_header_alone_has_no_rows(save):
    assert read(save("key,time,x,y")).rows == []
