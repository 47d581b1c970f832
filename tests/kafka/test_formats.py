"""Messages from Confluent's own serializers, under a real schema registry."""

import json
from datetime import UTC, datetime

import polars as pl
import pytest
from confluent_kafka.schema_registry import Schema, SchemaReference, SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext

from streamest_connectors.codecs.frames import frame
from tests.codecs.schemas import AVRO, PROTO, avro_bytes, compile_proto, record
from tests.kafka.broker import PASSWORD
from tests.kafka.registry import gateway
from tests.kafka.rig import messages
from tests.pipeline.jobs import kill_after, readings, wait_for

NEW_AVRO = record("Fix", note="string", y="double", x="double", t="double", id="string")
NEW_PROTO = PROTO.replace("}", "string note = 5; }").replace("message", "message First {} message")


class Formats:
    """Each method gives a function from a row to a message's bytes."""

    def __init__(self, registry, rig):
        self.client, self.rig = SchemaRegistryClient({"url": registry.url}), rig

    def _bound(self, serializer, subject, field=MessageField.VALUE):
        context = SerializationContext(f"{self.rig.source}-{subject}", field)
        return lambda value: serializer(value, context)

    def avro(self, new=False, schema=None):
        schema = schema or (NEW_AVRO if new else AVRO)
        text = schema if isinstance(schema, Schema) else json.dumps(schema)
        return self._bound(AvroSerializer(self.client, text), "avro")

    def protobuf(self, new=False):
        kind = compile_proto(self.rig.folder, fix=NEW_PROTO if new else PROTO)("fleet.Fix")
        serialize = self._bound(ProtobufSerializer(kind, self.client), "protobuf")
        return lambda row: serialize(kind(**row))

    def json(self, new=False):
        schema = {"title": "Fix", "type": "object", "required": ["id", "note"] if new else ["id"]}
        schema["$schema"] = "http://json-schema.org/draft-07/schema#"
        return self._bound(JSONSerializer(json.dumps(schema), self.client), "json")

    def register(self, name, text, kind, references=()):
        subject = f"{self.rig.source}-{name}"
        schema_id = self.client.register_schema(subject, Schema(text, kind, list(references)))
        return schema_id, SchemaReference(name, subject, 1)


def send(rig, frame, serialize, **more):
    rig.produce((row["id"], serialize(row | more)) for row in frame.iter_rows(named=True))


def job(rig, registry, **settings):
    return rig.job(input={"path": rig.url(rig.source), "registry": registry}, **settings)


def test_each_format_gives_the_estimates_of_a_csv_across_changes_of_schema(rig, registry):
    formats, whole = Formats(registry, rig), readings(350)
    parts = whole.iter_slices(50)
    rig.create(rig.source, 2)
    rig.produce(messages(next(parts)))
    bad = [frame(2**30) + b"unknown"]
    for make in (formats.avro, formats.protobuf, formats.json):
        send(rig, next(parts), make())
        send(rig, next(parts), serialize := make(new=True), note="new")
        good = serialize(whole.row(0, named=True) | {"note": "odd"})
        huge = serialize(whole.row(0, named=True) | {"note": "n" * 300_000})
        bad += [good[:-2], good[:6] + b"\xff" * 20, huge]
        rig.produce(("s0", value) for value in bad[-3:])
    rig.produce([("s0", bad[0])])
    job(rig, registry.url)
    assert "350 ok, 10 rejected" in rig.run()
    assert rig.outcome()[0] == rig.replay(whole)
    reasons = [reject["reason"] for reject in rig.rejects()]
    for name, at in (("Avro", 0), ("Protobuf", 3), ("JSON", 6)):
        assert all(f"not valid {name}" in reason for reason in reasons[at : at + 2])
        assert "over the limit" in reasons[at + 2]
    assert f"no schema with the id {2**30}" in reasons[-1]


def test_schemas_that_refer_to_others_and_keys_with_a_schema(quick_rig, registry):
    rig, formats = quick_rig, Formats(registry, quick_rig)
    _, point = formats.register("Point", json.dumps(record("Point", x="double")), "AVRO")
    fix = json.dumps(record("Fix", t="double", at="Point"))
    avro = formats.avro(schema=Schema(fix, "AVRO", [point]))
    sources = {
        "point": 'syntax = "proto3"; package geo; message Point { double x = 1; }',
        "fix": 'syntax = "proto3"; import "point.proto"; import "google/protobuf/timestamp.proto";'
        "message Log { message Fix { double t = 1; geo.Point at = 2; } "
        "google.protobuf.Timestamp sent = 1; }",
    }
    kind = compile_proto(rig.folder, **sources)("Log.Fix")
    # Java's serializer registers the source, where Python's registers a descriptor.
    _, point = formats.register("point.proto", sources["point"], "PROTOBUF")
    source_id, _ = formats.register("fix.proto", sources["fix"], "PROTOBUF", [point])
    key = formats.avro(schema=record("Key", site="string", unit="int"))
    rows = [{"t": t, "at": {"x": 2.0 * t}} for t in range(2)]
    values = [avro(rows[0]), frame(source_id) + b"\4\0\0" + kind(**rows[1]).SerializeToString()]
    rig.create(rig.source, 2)
    rig.produce((key({"site": "north", "unit": 7}), value) for value in values)
    model = {"motion": "level", "drift": 0, "measure": {"at.x": 1}}
    job(rig, registry.url, key=["kafka.key.site", "kafka.key.unit"], kalman=model)
    assert "2 ok" in rig.run()
    last = rig.estimates()[-1]
    assert (last["kafka.key.site"], last["kafka.key.unit"]) == ("north", "7")
    assert last["at.x"] == pytest.approx(1)


def test_keys_in_a_frame_or_not(quick_rig, registry):
    rig, formats = quick_rig, Formats(registry, quick_rig)
    value = formats.avro()({"id": "", "t": 0, "x": 1, "y": 1})
    named = formats.avro(schema="string")("pump")
    raw = [(2**40).to_bytes(8), b"\0" + b"\x7f" * 15]
    rig.create(rig.source)
    rig.produce((key, value) for key in [named, *raw, frame(2**30) + b"?"])
    output = {"path": rig.url(rig.target), "format": "avro"}  # with the input's registry
    job(rig, registry.url, key="kafka.key", output=output)
    assert "3 ok, 1 rejected" in rig.run()
    assert "in its key, the registry has no schema" in rig.rejects()[0]["reason"]
    first, context = rig.read(rig.target)[0], SerializationContext(rig.target, MessageField.VALUE)
    assert first.key() == named
    assert AvroDeserializer(formats.client)(first.value(), context)["kafka_key"] == "pump"


def test_avro_out_is_read_by_confluents_deserializer(rig, registry):
    moments = pl.from_epoch(pl.col("t").cast(pl.Int64) + 1_700_000_000).dt.replace_time_zone("UTC")
    rows = readings(40).with_columns(t=moments, **{"a.b": pl.lit("kept")})
    rows.write_csv(rig.folder / "in.csv")
    output = {"path": rig.url(rig.target), "format": "avro", "registry": registry.url}
    rig.job("file-kafka", output=output, keep="a.b")
    rig.run()
    client = SchemaRegistryClient({"url": registry.url})
    read, context = AvroDeserializer(client), SerializationContext(rig.target, MessageField.VALUE)
    found = [read(message.value(), context) for message in rig.read(rig.target)]
    assert client.get_versions(f"{rig.target}-value") == [1]
    assert found[0]["t"] == datetime.fromtimestamp(1_700_000_000, UTC)
    expected = [json.loads(line) for lines in rig.replay(rows).values() for line in lines]
    expected = pl.DataFrame(expected).rename({"a.b": "a_b"}).sort("t").drop("t")
    assert pl.DataFrame(found).drop("t").equals(expected)


def test_a_registry_with_tls_and_a_login(quick_rig, registry):
    rig = quick_rig
    rig.create(rig.source)
    send(rig, readings(20), Formats(registry, rig).avro())
    with gateway(registry, rig.folder) as server:
        for change, problem in (
            ({"password": "hunter2"}, "refused the login"),
            ({"ca_file": None}, "'ca_file'"),
            ({"url": server.login["url"] + "/wrong"}, "does not answer as a schema registry"),
        ):
            job(rig, {key: value for key, value in (server.login | change).items() if value})
            told = rig.run(status=2)
            assert problem in told and "hunter2" not in told and PASSWORD not in told
        job(rig, server.login)
        assert "20 ok" in rig.run()
    assert not any(PASSWORD.encode() in it.value() for it in rig.read(f"{rig.group}.state"))


@pytest.mark.parametrize("pairing", ["kafka-kafka", "kafka-file"])
def test_a_registry_that_is_down_is_ridden_out(quick_rig, registry, pairing):
    rig, formats, whole = quick_rig, Formats(registry, quick_rig), readings(600)
    rig.create(rig.source)
    send(rig, whole[:300], formats.avro())
    send(rig, whole[300:], serialize := formats.avro(new=True), note="")
    new_id = int.from_bytes(serialize(whole.row(0, named=True) | {"note": ""})[:5])
    with gateway(registry, rig.folder) as server:
        server.drops = lambda path: path.endswith(f"/{new_id}") and server.dropped < 4
        job(rig, server.login, pairing=pairing)
        assert "did not answer" in rig.run()
    assert rig.outcome() == (rig.replay(whole), [])


def test_batches_in_one_message_count_once_across_a_kill(quick_rig):
    rig, whole = quick_rig, readings(1200)
    schema = record("Batch", fixes={"type": "array", "items": AVRO})
    (rig.folder / "batch.avsc").write_text(json.dumps(schema))
    (rig.folder / "key.avsc").write_text('"int"')
    rig.create(rig.source)
    rig.produce(
        (avro_bytes("int", 5), avro_bytes(schema, {"fixes": part.to_dicts()}))
        for part in whole.iter_slices(7)
    )
    source = {"path": rig.url(rig.source), "rows": "fixes"}
    source |= {"schema": "batch.avsc", "key_schema": "key.avsc"}
    kill_after("write_position", rig.job(input=source, keep="kafka.key"))
    assert 0 < wait_for(rig.count) < 1200
    rig.run()
    assert rig.outcome() == (rig.replay(whole.with_columns(**{"kafka.key": 5})), [])
