import polars as pl
import pytest

from streamest.errors import UserError
from streamest_connectors.batch import Request, TimeSpec
from streamest_connectors.codecs.decoder import MessageDecoder
from streamest_connectors.parsing.messages import object_fields
from tests.files.reading import Read, X, read


def test_nested_absent_and_retyped_fields(save):
    lines = [
        '{"id": 7, "a": {"b": 1}}',
        '{"id": "7", "a": {"b": "2.5"}}',
        '{"id": "007", "a.b": 3}',
        '{"ID": "NA", "A": {"B": 4}}',
        "",
        '{"id": 7, "a": null}',
        '{"id": 7, "a": "off"}',
        '{"id": "NaN", "a": {"b": NaN}}',
        '{"id": 7, "a": {"b": "N/A"}}',
        '{"id": 7, "a": {"b": 100000000000000000000000000000000000000000}}',
    ]
    result = read(save("\r\n".join(lines), "log.txt"), Request(("a.b",), "id"))
    assert result.rejects == []
    assert [row[0] for row in result.rows] == ["7", "7", "007", "NA", "7", "7", "NaN", "7", "7"]
    assert result.values == [1, 2.5, 3, 4, None, None, None, None, 1e41]


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ('{"x": 1', "not valid JSON"),
        ('{"x": 1}{"x": 2}', "not valid JSON"),
        ("[1]", "not a JSON object"),
        ('{"x": "high"}', "not a number"),
        ('{"x": true}', "not a number"),
        ('{"x": [1]}', "an object or a list"),
        ('{"x": 1, "y": ' + "[" * 100 + "]" * 100 + "}", "limit of 100 levels"),
    ],
)
def test_a_bad_line_costs_only_itself(save, line, reason):
    result = read(save(f'{{"x": 1}}\n\n{line}\n{{"x": 2, "y": "{"[" * 300}"}}\n'), X)
    assert (result.values, result.lines, result.rejects[0].text) == ([1, 2], [3], line)
    assert reason in result.rejects[0].reason


def test_a_field_may_first_appear_late_but_must_appear(save):
    path = save('{"n": 1}\n' * 3000 + '{"value": 2}\n')
    assert read(path, Request(("value",))).values[-2:] == [None, 2]
    with pytest.raises(UserError, match="no column 'x'"):
        read(path, X)


def test_a_list_by_index_and_nanoseconds_in_full(save):
    path = save('{"t": 1700000000123456789, "rx": [{"rssi": -90}, {"rssi": -70}]}\n')
    request = Request(("rx.1.rssi",), time=TimeSpec(("t",), "ns"))
    assert read(path, request).rows == [(1700000000123456789, -70)]


def test_messages_with_columns_from_outside_them():
    decoder = MessageDecoder(Request(("x",), "_key"), missing=[-1])
    payloads = [b'{"x": 1}', None, b"", b"\xff", b'{"x": -1}', b'{"x": 2}']
    batch = decoder.decode(payloads, {"_key": pl.Series([*"abcde", None])})
    assert Read().add(batch).rows == [("a", 1), ("e", None)]
    assert [reject.where["message"] for reject in batch.rejects] == [1, 2, 3, 5]
    assert batch.origin.reject(1, "why").text == '{"x": -1}'


def test_a_decoder_resumes_with_what_it_had_settled():
    request = Request(("x",), time=TimeSpec(("t",)))
    first = MessageDecoder(request)
    first.decode([b'{"t": "13/01/1970"}'] * 3)
    batch = MessageDecoder(request, (), first.settled).decode([b'{"t": "02/01/1970"}'])
    assert Read().add(batch).rows == [(86400 * 10**9, None)]


def test_field_names():
    assert object_fields([{"a": {"b": 1}}, {}, {"c": [1]}]) == ["a.b", "c.0"]
