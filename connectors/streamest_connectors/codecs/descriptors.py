"""Protobuf's descriptors, from files or from a registry."""

import base64
import binascii
import importlib
import importlib.util
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool
from google.protobuf.message import DecodeError

from streamest_connectors.codecs.binary import UnusableSchema
from streamest_connectors.errors import UserError, suggestion

_ROOT = "streamest-root.proto"
_COMPILE_SECONDS = 60
_GOOGLE = "google/protobuf/"
# A registry leaves the schemas of its serializers' own types out of a schema's references.
_BUILT_IN = {
    "confluent/type/decimal.proto": """syntax = "proto3"; package confluent.type;
        message Decimal { bytes value = 1; uint32 precision = 2; int32 scale = 3; }""",
    "confluent/meta.proto": """syntax = "proto3"; package confluent;
        import "google/protobuf/descriptor.proto";
        message Meta { string doc = 1; map<string, string> params = 2; repeated string tags = 3; }
        extend google.protobuf.FileOptions { Meta file_meta = 1088; }
        extend google.protobuf.MessageOptions { Meta message_meta = 1088; }
        extend google.protobuf.FieldOptions { Meta field_meta = 1088; }
        extend google.protobuf.EnumOptions { Meta enum_meta = 1088; }
        extend google.protobuf.EnumValueOptions { Meta enum_value_meta = 1088; }""",
}


def message_in_file(path: Path, message: str | None, key: str) -> Any:
    """From a .proto file or a descriptor set. `key` is the job's key for `message`."""
    if path.suffix == ".proto":
        files = _compile(path.parent, path.name)
    else:
        try:
            files = list(descriptor_pb2.FileDescriptorSet.FromString(path.read_bytes()).file)
        except DecodeError:
            files = []
        if not files:
            raise UnusableSchema(
                "it is no Protobuf descriptor set, and its name ends in neither .proto nor .avsc"
            )
    last = _build({file.name: file for file in files}, [file.name for file in files])
    names = [name for file in files for name in _message_names(file.package, file.message_type)]
    if message is None and len(last.message_types_by_name) == 1:
        return next(iter(last.message_types_by_name.values()))
    found = [name for name in names if name == message]
    found = found or [name for name in names if name.endswith(f".{message}")]
    if len(found) != 1:
        own = [name for name in names if not name.startswith("google.")]
        hint = suggestion(message or "", own)
        raise UserError(f"'{key}' must name one message of {path.name}. {hint}")
    return last.pool.FindMessageTypeByName(found[0])


def file_from_registry(schema: str, references: Mapping[str, str]) -> Any:
    """A registry gives each schema as source, or as a descriptor in base64."""
    texts = {**references, _ROOT: schema}
    files = {name: file for name, text in texts.items() if (file := _as_descriptor(name, text))}
    sources = {name: text for name, text in texts.items() if name not in files}
    if sources:
        files = {file.name: file for file in _compile_texts(sources, list(files.values()))} | files
    return _build(files, [_ROOT])


def _message_names(prefix: str, messages: Sequence[Any]) -> list[str]:
    names = []
    for message in messages:
        name = f"{prefix}.{message.name}" if prefix else message.name
        names += [name, *_message_names(name, message.nested_type)]
    return names


def _as_descriptor(name: str, text: str) -> Any:
    try:
        file = descriptor_pb2.FileDescriptorProto.FromString(base64.b64decode(text, validate=True))
    except (binascii.Error, ValueError, DecodeError):
        return None
    file.name = name
    return file


def _build(files: dict[str, Any], names: Sequence[str]) -> Any:
    """The last of the named files, in a pool of its own, so that versions do not clash."""
    pool, added = descriptor_pool.DescriptorPool(), set()

    def add(name: str) -> None:
        if name not in added:
            added.add(name)
            if name not in files:
                files.update({file.name: file for file in _standard_file(name)} | files)
            for imported in files[name].dependency:
                add(imported)
            pool.Add(files[name])

    try:
        for name in names:
            add(name)
    except TypeError as error:
        raise UnusableSchema(f"it is not a valid Protobuf schema ({error})") from None
    return pool.FindFileByName(names[-1])


def _standard_file(name: str) -> list[Any]:
    if name in _BUILT_IN:
        return _compile_texts({name: _BUILT_IN[name]}, [])
    stem = name.removeprefix(_GOOGLE).removesuffix(".proto")
    module = f"google.protobuf.{stem}_pb2"
    if name.startswith(_GOOGLE) and stem.isidentifier() and importlib.util.find_spec(module):
        serialized = importlib.import_module(module).DESCRIPTOR.serialized_pb
        return [descriptor_pb2.FileDescriptorProto.FromString(serialized)]
    raise UnusableSchema(f"it imports {name!r}, which does not come with it")


def _compile_texts(sources: Mapping[str, str], compiled: list[Any]) -> list[Any]:
    with tempfile.TemporaryDirectory() as folder:
        for name, text in (_BUILT_IN | dict(sources)).items():
            parts = PurePosixPath(name).parts
            if not parts or name[0] in "/-@" or ".." in parts or {"\\", ":"} & set(name):
                raise UnusableSchema(f"it refers to {name!r}, which is no name to import")
            path = Path(folder, *parts)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text, encoding="utf-8")
        return _compile(Path(folder), *sources, compiled=compiled)


def _compile(folder: Path, *names: str, compiled: Sequence[Any] = ()) -> list[Any]:
    """protoc prints its errors, so it runs in a process of its own."""
    if not importlib.util.find_spec("grpc_tools"):
        raise UserError(
            "This job needs the package grpcio-tools. The extra 'protobuf' installs it."
        )
    with tempfile.TemporaryDirectory() as scratch:
        given, made = Path(scratch, "given"), Path(scratch, "made")
        given.write_bytes(descriptor_pb2.FileDescriptorSet(file=compiled).SerializeToString())
        command = [sys.executable, "-P", "-m", "grpc_tools.protoc", "-I.", "--include_imports"]
        command += [f"--descriptor_set_in={given}", f"--descriptor_set_out={made}"]
        if common := importlib.util.find_spec("google.type"):  # such as google.type.LatLng
            roots = [Path(place).parent for place in common.submodule_search_locations or ()]
            command += [f"-Igoogle={root}" for root in roots]
        done = subprocess.run(
            [*command, *(f"./{name}" for name in names)],
            cwd=folder,
            capture_output=True,
            text=True,
            timeout=_COMPILE_SECONDS,
        )
        if done.returncode:
            raise UnusableSchema(f"it does not compile ({' '.join(done.stderr.split()):.300})")
        return list(descriptor_pb2.FileDescriptorSet.FromString(made.read_bytes()).file)
