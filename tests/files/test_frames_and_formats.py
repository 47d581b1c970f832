import csv
import io
import json
from datetime import date, datetime, time, timedelta

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamest.errors import UserError
from streamest_connectors.batch import Request, TimeSpec
from streamest_connectors.files.writing import encode_csv, encode_jsonl, format_of
from streamest_connectors.parsing.frames import frame_batch
from tests.files.reading import LOG, Read, X


def test_a_frame_keeps_its_types_and_rejects_rows_without_key_or_time():
    frame = pl.DataFrame(
        {"key": [1, None, 2, 3], "time": [0.0, 1, float("nan"), 3], "x": [1, 2, 3, None], "y": True}
    )
    batch = frame_batch(frame, LOG)
    assert Read().add(batch).rows == [("1", 0, 1, 1), ("3", 3, None, 1)]
    assert batch.copied.schema == frame.select("key", "time").schema
    assert [reject.where for reject in batch.rejects] == [{"row": 1}, {"row": 2}]


@pytest.mark.parametrize(
    ("columns", "spec"),
    [
        ([[datetime(1970, 1, 1, 2)]], {}),
        ([[datetime(1970, 1, 1, 3)]], {"timezone": "Europe/Paris"}),
        ([pl.Series([datetime(1970, 1, 1, 11)]).dt.replace_time_zone("Asia/Tokyo")], {}),
        ([[date(1970, 1, 1)], [time(2)]], {}),
        ([[time(2)]], {}),
        ([[timedelta(hours=2)]], {}),
        ([[7_200_000]], {"unit": "ms"}),
        ([pl.Series([7200], dtype=pl.Int16)], {"unit": "s"}),
        ([[7200.0]], {"unit": "s"}),
        ([pl.Series(["1970-01-01 02:00"], dtype=pl.Categorical)], {}),
    ],
)
def test_typed_times(columns, spec):
    frame = pl.DataFrame({"x": [1], **dict(zip("ab", columns, strict=False))})
    batch = frame_batch(frame, Request(("x",), time=TimeSpec(tuple(frame.columns[1:]), **spec)))
    assert batch.times.to_list() == [datetime(1970, 1, 1, 2)]


def test_a_column_of_dates_is_not_numbers():
    with pytest.raises(UserError, match="'x' holds Date"):
        frame_batch(pl.DataFrame({"x": [date(2024, 1, 1)]}), X)


def test_a_missing_marker_in_single_precision():
    frame = pl.DataFrame({"x": [-999.9, 1]}, {"x": pl.Float32})
    assert frame_batch(frame, X, [-999.9]).numbers["x"].to_list() == [None, 1]


@given(st.lists(st.floats(allow_infinity=False) | st.just(float("nan")), min_size=1))
def test_floats_read_back_exactly(values):
    frame = pl.DataFrame({"n": 0, "x": values})
    expected = [value.hex() if value == value else None for value in values]
    cells = [row["x"] for row in csv.DictReader(io.StringIO(encode_csv(frame).decode()))]
    assert [float(cell).hex() if cell else None for cell in cells] == expected
    fields = [json.loads(line)["x"] for line in encode_jsonl(frame).splitlines()]
    assert [None if field is None else float(field).hex() for field in fields] == expected


@pytest.mark.parametrize("kind", [pl.String, pl.Categorical])
def test_text_never_becomes_a_formula(kind):
    risky, safe = ["=1+1", "@A1", "+A1", "-1+1", "\t=1", "\r=1"], ["-1", "+2.5e3", "-1,5", "a=b"]
    written = encode_csv(pl.DataFrame({"=name": risky + safe}, {"=name": kind})).decode()
    cells = [row[0] for row in csv.reader(io.StringIO(written, newline=""))]
    assert cells == [f"'{text}" for text in ["=name", *risky]] + safe


def test_nested_columns_are_written_as_json():
    assert encode_csv(pl.DataFrame({"a": [[1, 2]]}), header=False) == b'"[1,2]"\n'


def test_the_format_of_an_output():
    assert list(map(format_of, ["-", "a.CSV", "a.ndjson", "a.parquet"])) == [
        "csv",
        "csv",
        "jsonl",
        "parquet",
    ]
    with pytest.raises(UserError, match=r"\.csv, \.jsonl or \.parquet"):
        format_of("a.xlsx")
