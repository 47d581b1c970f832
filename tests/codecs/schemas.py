"""One reading in each format."""

import io
import subprocess
import sys

import fastavro
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

PROTO = """syntax = "proto3"; package fleet;
message Fix { string id = 1; double t = 2; double x = 3; optional double y = 4; }
"""


def record(name, **types):
    fields = [{"name": field, "type": kind} for field, kind in types.items()]
    return {"type": "record", "name": name, "fields": fields}


AVRO = record("Fix", id="string", t="double", x="double", y=["null", "double"])


def avro_bytes(schema, value):
    stream = io.BytesIO()
    fastavro.schemaless_writer(stream, schema, value)
    return stream.getvalue()


def compile_proto(folder, **sources):
    """Writes NAME.proto for each source, and all.desc. Gives a message's class by its name."""
    for name, text in sources.items():
        (folder / f"{name}.proto").write_text(text)
    command = [sys.executable, "-m", "grpc_tools.protoc", "-I.", "--include_imports", "-oall.desc"]
    subprocess.run([*command, *(f"{name}.proto" for name in sources)], cwd=folder, check=True)
    pool = descriptor_pool.DescriptorPool()
    for file in descriptor_pb2.FileDescriptorSet.FromString(
        (folder / "all.desc").read_bytes()
    ).file:
        pool.Add(file)
    return lambda name: message_factory.GetMessageClass(pool.FindMessageTypeByName(name))
