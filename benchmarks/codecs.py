"""The CPU time of a row of Avro or Protobuf against one of JSON, on a real broker and registry.

The job uses the confluent client, where decoding has the largest share of a row's time.
"""

import json
import tempfile
import uuid
from functools import partial
from pathlib import Path

from confluent_kafka.schema_registry import Schema, SchemaRegistryClient
from fastavro import parse_schema

from benchmarks.measure import best_times, report
from streamest.pipeline.job.job import load_job
from streamest_connectors.codecs.decoder import MessageDecoder
from streamest_connectors.codecs.frames import frame
from tests.codecs.schemas import AVRO, PROTO, avro_bytes, compile_proto
from tests.kafka.broker import Cluster
from tests.kafka.registry import Registry
from tests.kafka.rig import Rig
from tests.pipeline.jobs import readings, streamest

KEYS, PARTITIONS = 1000, 4
FEW_ROWS, ROWS = 2000, 150_000


def run() -> None:
    with (
        tempfile.TemporaryDirectory() as name,
        Cluster(name) as cluster,
        Registry(name) as registry,
    ):
        rig, rows = Rig(cluster.servers, Path(name), "confluent"), readings(ROWS, KEYS)
        jobs, decoders = {}, {}
        for format, payloads in encoded(rows, registry, rig.folder).items():
            keys = {} if format == "JSON" else {"registry": registry.url}
            for count in (FEW_ROWS, ROWS):
                source = f"{rig.source}-{format}-{count}"
                rig.create(source, PARTITIONS)
                rig.produce(zip(rows["id"], payloads[:count], strict=False), source)
                jobs[format, count] = partial(run_job, rig, {"path": rig.url(source)} | keys, count)
            job = load_job(rig.job(input={"path": rig.url(source)} | keys))
            decoder = MessageDecoder(job.prepare().request, codec=job.input.codec)
            decoders[format] = partial(decoder.decode, payloads[:50_000])
        jobs["JSON", FEW_ROWS]()  # compiles the kernels
        whole, decoding = best_times(jobs, repeats=2), best_times(decoders, repeats=3)
    # A short run's time is taken off, as start-up.
    cost = {it: (whole[it, ROWS] - whole[it, FEW_ROWS]) / (ROWS - FEW_ROWS) for it in decoders}
    for format in ("Avro", "Protobuf"):
        note = f"{cost[format] * 1e6:.1f} µs a row; JSON {cost['JSON'] * 1e6:.1f}"
        report(f"{format}, topic to topic", cost[format] / cost["JSON"], at_most=1.5, note=note)
        note = f"{decoding[format] * 20:.1f} µs a row; JSON {decoding['JSON'] * 20:.1f}"
        report(f"{format}, decoding alone", decoding[format] / decoding["JSON"], note=note)


def encoded(rows, registry, folder):
    client, schema = SchemaRegistryClient({"url": registry.url}), parse_schema(AVRO)
    avro = frame(client.register_schema("avro", Schema(json.dumps(AVRO), "AVRO")))
    protobuf = frame(client.register_schema("protobuf", Schema(PROTO, "PROTOBUF"))) + b"\0"
    fix, dicts = compile_proto(folder, fix=PROTO)("fleet.Fix"), rows.to_dicts()
    return {
        "JSON": rows.write_ndjson().encode().splitlines(),
        "Avro": [avro + avro_bytes(schema, row) for row in dicts],
        "Protobuf": [protobuf + fix(**row).SerializeToString() for row in dicts],
    }


def run_job(rig, input, count):
    job = rig.job(input=input, output=rig.url(f"out-{uuid.uuid4()}"), kafka={"timeout": 10})
    assert f"{count:,} rows: {count:,} ok" in streamest("run", job, "--until-end").stderr
