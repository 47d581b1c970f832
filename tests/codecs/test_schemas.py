import json
import pickle
from datetime import UTC, date, datetime
from decimal import Decimal
from uuid import UUID

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamest.errors import UserError
from streamest.pipeline.job.job import load_job
from streamest_connectors.batch import Request, TimeSpec
from streamest_connectors.codecs.decoder import MessageDecoder, message_fields
from streamest_connectors.codecs.frames import frame
from tests.codecs.schemas import AVRO, PROTO, avro_bytes, compile_proto, record
from tests.pipeline.jobs import write_job

FIX = {"id": "a", "t": 1.5, "x": 0.0, "y": None}
REQUEST = Request(("x", "y"), "id", TimeSpec(("t",)))


def codec_of(folder, **keys):
    return load_job(write_job(folder, input={"path": "kafka://127.0.0.1/a", **keys})).input.codec


def avro_codec(folder, schema, **keys):
    (folder / "fix.avsc").write_text(json.dumps(schema))
    return codec_of(folder, schema="fix.avsc", **keys)


@pytest.fixture(scope="module", params=["fix.avsc", "fix.proto", "all.desc"])
def encoded(request, tmp_path_factory):
    """A codec, and one reading in its format."""
    folder = tmp_path_factory.mktemp("schema")
    if request.param == "fix.avsc":
        return avro_codec(folder, AVRO), avro_bytes(AVRO, FIX)
    payload = compile_proto(folder, fix=PROTO)("fleet.Fix")(**FIX).SerializeToString()
    return codec_of(folder, schema=request.param), payload


def test_a_zero_is_a_reading_and_an_absent_value_is_not(encoded):
    codec, payload = encoded
    assert pickle.loads(pickle.dumps(codec)).decode([payload]) == ([FIX], {})


def test_a_bad_message_is_one_reject_and_names_the_key_to_set(encoded):
    codec, good = encoded
    bad = {
        good[:-1]: "not valid",
        good + b"\xff": "not valid",
        None: "empty",
        frame(7) + good: "input.registry",
        json.dumps(FIX).encode(): "without input.schema",
    }
    batch = MessageDecoder(REQUEST, codec=codec).decode([good, *bad, good])
    assert batch.numbers.rows() == [(0, None)] * 2
    for reject, reason in zip(batch.rejects, bad.values(), strict=True):
        assert reason in reject.reason


def test_binary_messages_read_as_json_name_the_key_to_set(encoded):
    batch = MessageDecoder(REQUEST).decode([encoded[1], frame(7) + encoded[1], b"hello"])
    bare, framed, text = (reject.reason for reject in batch.rejects)
    assert "input.schema" in bare and "input.registry" in framed and "input." not in text


@given(st.lists(st.tuples(st.integers(0, 30), st.binary(max_size=12)), max_size=10))
def test_garbled_messages_leave_the_others_alone(encoded, damages):
    codec, good = encoded
    garbled = [good[:at] + junk + good[at + len(junk) :] for at, junk in damages]
    batch = MessageDecoder(REQUEST, codec=codec).decode([good] * 3 + garbled + [good])
    assert batch.height + len(batch.rejects) == len(garbled) + 4
    assert (batch.keys[-1], batch.times[-1], batch.numbers.row(-1)) == ("a", 1.5, (0, None))


def logical(kind, name, **more):
    return {"type": kind, "logicalType": name, **more}


MOMENT = datetime(2025, 3, 14, 9, 0, 0, 250_000)


@pytest.mark.parametrize(
    ("kind", "value", "expected"),
    [
        (logical("long", "timestamp-millis"), MOMENT.replace(tzinfo=UTC), MOMENT),
        (logical("long", "timestamp-micros"), MOMENT.replace(tzinfo=UTC), MOMENT),
        (logical("long", "local-timestamp-millis"), MOMENT, MOMENT),
        (logical("long", "timestamp-nanos"), 1_741_942_800_250_000_000, MOMENT),
        (logical("int", "date"), date(2025, 3, 14), datetime(2025, 3, 14)),
        (logical("int", "time-millis"), MOMENT.time(), MOMENT.replace(1970, 1, 1)),
    ],
)
def test_avros_logical_types(tmp_path, kind, value, expected):
    decimal = logical("bytes", "decimal", precision=9, scale=3)
    schema = record("Fix", id=logical("string", "uuid"), t=["null", kind], x=decimal, y=decimal)
    row = {"id": UUID(int=5), "t": value, "x": Decimal("21.375"), "y": Decimal("-1234.000")}
    decoder = MessageDecoder(REQUEST, codec=avro_codec(tmp_path, schema))
    batch = decoder.decode([avro_bytes(schema, row)])
    assert (batch.keys[0], batch.times[0]) == (str(UUID(int=5)), expected)
    assert batch.numbers.rows() == [(21.375, -1234)]


def test_decimals_as_key_and_time_beside_types_that_json_lacks(tmp_path):
    decimal = logical("bytes", "decimal", precision=20, scale=0)
    span = logical("fixed", "duration", size=12) | {"name": "Span"}
    schema = record("Fix", id=decimal, t=decimal | {"scale": 2}, x="float", raw="bytes", span=span)
    row = {"id": Decimal(2**63), "t": Decimal("1.25"), "x": float("nan"), "raw": b"\xff"}
    payload = avro_bytes(schema, row | {"span": bytes(12)})
    batch = MessageDecoder(REQUEST, codec=avro_codec(tmp_path, schema)).decode([payload])
    assert (batch.keys.to_list(), batch.times.to_list()) == ([str(2**63)], [1.25])


def test_avro_that_is_no_record(tmp_path):
    assert avro_codec(tmp_path, "double").decode([avro_bytes("double", 2.5)]).objects == [
        {"value": 2.5}
    ]
    point = record("Point", x="double")
    schema = {"type": "array", "items": record("Leg", start=point, end="Point")}
    payload = avro_bytes(schema, [{"start": {"x": 1}, "end": {"x": x}} for x in (2, 3)])
    decoder = MessageDecoder(Request(("end.x",)), codec=avro_codec(tmp_path, schema, rows="."))
    assert decoder.decode([payload]).numbers["end.x"].to_list() == [2, 3]


def test_avro_that_nests_without_end_is_a_reject(tmp_path):
    codec = avro_codec(tmp_path, record("Link", next=["null", "Link"]))
    objects, faults = codec.decode([b"\2" * depth + b"\0" for depth in (1, 150, 250_000)])
    assert objects[0] == {"next": {"next": None}}
    assert ["nested deeper" in faults.get(row, "") for row in range(3)] == [False, True, True]


def test_protobufs_own_types_and_nesting(tmp_path):
    source = """syntax = "proto3"; package lab;
    import "google/protobuf/timestamp.proto"; import "google/protobuf/wrappers.proto";
    import "place.proto";
    enum Kind { WET = 0; DRY = 1; }
    message Other {}
    message Probe {
      google.protobuf.Timestamp t = 1; google.protobuf.DoubleValue x = 2; Kind id = 3;
      Place at = 4; repeated float samples = 5; map<string, Place> marks = 6; int64 count = 7;
      Probe parent = 8;
    }"""
    place = 'syntax = "proto3"; package lab; message Place { double y = 1; }'
    probe = compile_proto(tmp_path, place=place, probe=source)("lab.Probe")
    full = {"x": {"value": 0}, "at": {"y": 2}, "samples": [0.5], "marks": {"n": {"y": 3}}}
    stamp = {"seconds": 1_741_942_800, "nanos": 250_000_000}
    payloads = [probe(t=stamp, **it).SerializeToString() for it in (full, {"id": 1, "count": 7})]
    with pytest.raises(UserError, match=r"'input\.message' must name one message.*lab\.Probe"):
        codec_of(tmp_path, schema="all.desc")
    codec = codec_of(tmp_path, schema="probe.proto", message="Probe")
    request = Request(("x", "at.y", "samples.0", "marks.n.y", "count"), "id", TimeSpec(("t",)))
    batch = MessageDecoder(request, codec=codec).decode(payloads)
    assert batch.numbers.rows() == [(0, 2, 0.5, 3, 0), (None, None, None, None, 7)]
    assert (batch.keys.to_list(), batch.times.to_list()) == (["WET", "DRY"], [MOMENT] * 2)


@pytest.mark.parametrize(
    ("keys", "text", "problem"),
    [
        ({"schema": "absent.desc"}, None, "cannot be read"),
        ({"schema": "a.avsc"}, '{"type": "recrod"}', "not a valid Avro schema"),
        ({"schema": "a.avsc", "message": "A"}, '"double"', "input.message is for Protobuf"),
        ({"schema": "a.proto"}, "message {", "does not compile"),
        ({"schema": "a.txt"}, "hello", "no Protobuf descriptor set"),
        ({"schema": "a.avsc", "registry": "http://127.0.0.1"}, None, "Give only one"),
        ({"registry": "u:hunter2@127.0.0.1"}, None, "expected an address"),
        ({"registry": {"url": "http://127.0.0.1", "password": "hunter2"}}, None, "needs both"),
        ({"registry": {"url": "https://127.0.0.1", "ca_file": "no.pem"}}, None, "'ca_file'"),
        ({"start": "yesterday"}, None, "input.start"),
    ],
)
def test_bad_settings_are_named(tmp_path, keys, text, problem):
    if text:
        (tmp_path / keys["schema"]).write_text(text)
    with pytest.raises(UserError) as refusal:
        codec_of(tmp_path, **keys)
    assert problem in str(refusal.value) and "hunter2" not in str(refusal.value)


def test_rows_take_the_fields_around_them_and_fail_one_by_one(tmp_path):
    codec = codec_of(tmp_path, rows="data.fixes")
    held = [[{"x": 1}, 5, {"x": "warm"}, {"x": 2, "id": "own"}], [], None, {"x": 3}]
    payloads = [json.dumps({"id": "a", "data": {"y": 9, "fixes": it}}).encode() for it in held]
    decoder = MessageDecoder(Request(("x", "data.y", "n"), "id"), codec=codec)
    batch = decoder.decode([*payloads, b"{"], {"n": pl.Series(range(5))})
    assert batch.numbers.rows() == [(1, 9, 0), (2, 9, 0), (3, 9, 3)]
    assert batch.keys.to_list() == ["a", "own", "a"]
    assert batch.origin.records.tolist() == [0, 0, 3]
    assert [list(it.where.values()) for it in batch.rejects] == [[0, 1], [0, 2], [2], [4]]
    assert batch.rejects[1].text == '{"x":"warm"}'
    assert batch.origin.reject(1, "").where == {"message": 0, "row": 3}
    assert message_fields(codec, payloads) == ["id", "data.y", "x"]


def test_a_message_that_is_a_list_of_rows(tmp_path):
    payloads, request = [b'[{"x": 1}, {"x": 2}]', b'{"x": 3}'], Request(("x",))
    assert 'input.rows = "."' in MessageDecoder(request).decode(payloads).rejects[0].reason
    batch = MessageDecoder(request, codec=codec_of(tmp_path, rows=".")).decode(payloads)
    assert batch.numbers["x"].to_list() == [1, 2, 3]
