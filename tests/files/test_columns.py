"""Columns of frames: as numbers, times and keys, whichever library made them."""

import uuid
from datetime import UTC, date, datetime, timedelta, timezone

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamest.errors import UserError
from streamest_connectors.batch import Request
from streamest_connectors.parsing.columns import as_numbers, as_times
from streamest_connectors.parsing.frames import frame_batch
from streamest_connectors.parsing.keys import joined_key
from streamest_connectors.parsing.series import to_series
from streamest_connectors.parsing.spans import span_seconds

INDIA = timezone(timedelta(hours=5, minutes=30))
NOON = datetime(2024, 3, 14, 12, tzinfo=INDIA)


@pytest.mark.parametrize(
    "values",
    [[{"value": 1, "quality": 99}], [{}], [[1.0]], [date(2024, 1, 1)], [b"1"], ["1", "ERR"]],
)
def test_what_is_no_number_is_refused(values):
    with pytest.raises(UserError, match="'x'"):
        as_numbers(pl.Series("x", values))


def test_numbers_of_any_type():
    for kind in pl.Int8, pl.Float32, pl.Decimal(5, 2), pl.String:
        assert as_numbers(pl.Series("", [1, None]).cast(kind)).to_list() == [1, None]


def test_times_of_any_type():
    midnight = datetime(1970, 1, 2)
    for value in midnight, midnight.date(), timedelta(days=1), "1970-01-02":
        assert as_times(pl.Series("t", [None, value])).to_list() == [None, midnight]
    with pytest.raises(UserError, match="row 2, 't' is not a time"):
        as_times(pl.Series("t", ["1970-01-02", None, "soon"]))


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (pd.Series([NOON, None]), [NOON.astimezone(UTC), None]),
        (pa.array([{"at": NOON}, None]), [{"at": NOON.astimezone(UTC)}, None]),
        (pd.Series([uuid.UUID(int=1), None]), [str(uuid.UUID(int=1)), None]),
        (pa.array([bytes(16), None], pa.uuid()), [str(uuid.UUID(int=0)), None]),
        (pd.Series(np.array([1, 2], ">i4")), [1, 2]),
        (pd.Series(np.array([1, np.nan], ">f8")), [1, None]),
        (pd.Series([1.5, None], dtype="Sparse[float]"), [1.5, None]),
        (pd.Series([1.5, "ERR", None]), ["1.5", "ERR", None]),
        (pd.Index(["a", "b"], dtype="category"), ["a", "b"]),
    ],
)
def test_columns_that_polars_would_refuse(values, expected):
    assert to_series(values).to_list() == expected


@given(st.lists(st.tuples(*[st.text("a|\\", min_size=1, max_size=3)] * 2), unique=True, min_size=1))
def test_several_key_columns_never_collide(pairs):
    frame = pl.DataFrame(pairs, ["site", "metric"], orient="row")
    keys = frame_batch(frame, Request((), ("site", "metric"))).keys
    assert keys.to_list() == list(map(joined_key, pairs))
    assert keys.n_unique() == len(pairs)


def test_a_row_needs_every_part_of_its_key():
    frame = pl.DataFrame({"site": ["a", "a"], "metric": [None, 7]})
    batch = frame_batch(frame, Request((), ("site", "metric")))
    assert batch.keys.to_list() == ["a|7"]
    assert batch.rejects[0].reason == "the key 'metric' is missing"


def test_distinct_bytes_are_distinct_keys():
    frame = pl.DataFrame({"id": [b"a", b"\xff", b"\xfe", b"\\xff", b"\t", b" "]})
    keys = frame_batch(frame, Request((), "id")).keys
    assert (keys[0], keys.n_unique()) == ("a", 6)


def test_spans():
    spans = [2, "500ms", "10 s", "5m", "2h", "1d", "1w", np.timedelta64(3, "m"), pd.Timedelta("1s")]
    assert list(map(span_seconds, spans)) == [2, 0.5, 10, 300, 7200, 86400, 604800, 180, 1]
    for span in "5", "5M", "-1s", True, None, float("nan"):
        with pytest.raises(UserError, match="expire must be a number"):
            span_seconds(span, "expire")
