"""Where a job reads and writes: its keys input, output and kafka."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, TypeVar

import msgspec

from streamest.errors import UserError
from streamest.settings import read_settings
from streamest_connectors.files.batches import InputOptions
from streamest_connectors.files.writing import format_of
from streamest_connectors.kafka.options import (
    SCHEME,
    Address,
    KafkaOptions,
    default_group,
    parse_address,
)

Options = TypeVar("Options", bound=msgspec.Struct)

STANDARD_STREAM = "-"


class OutputOptions(msgspec.Struct, frozen=True):
    path: str
    format: Literal["csv", "jsonl", "parquet"] | None = None


@dataclass(frozen=True)
class Places:
    input: InputOptions | None = None
    output: OutputOptions = OutputOptions(STANDARD_STREAM, "csv")  # noqa: RUF009
    kafka: KafkaOptions = KafkaOptions()  # noqa: RUF009

    @property
    def input_topics(self) -> Address | None:
        return topics_at(self.input.path) if self.input else None

    @property
    def output_topic(self) -> Address | None:
        return topics_at(self.output.path)

    @property
    def output_files(self) -> list[Path]:
        """The output file, its rejects and its checkpoint folder, if it is a file at all."""
        if self.output_topic or self.output.path == STANDARD_STREAM:
            return []
        return [Path(self.output.path + ending) for ending in ("", ".rejects.jsonl", ".checkpoint")]

    @property
    def group(self) -> str:
        """Names the consumer group and the state topic of a job that writes to Kafka."""
        inputs, output = self.input_topics, self.output_topic
        assert output
        return self.kafka.group or default_group(inputs.topics if inputs else (), output.topics[0])

    def identity(self) -> dict[str, Any]:
        """How the input is read. Whether it is still the same file is for its source to say."""
        reading = msgspec.structs.asdict(self.input) if self.input else {}
        topics = self.input_topics
        return {
            "input": topics and topics.topics,
            "output.format": self.output.format,
            **{f"input.{key}": reading[key] for key in reading if key not in ("path", "follow")},
        }


def topics_at(path: str) -> Address | None:
    return parse_address(path) if path.startswith(SCHEME) else None


def read_places(
    table: Mapping[str, Any],
    folder: Path,
    input: str | None,
    output: str | None,
    problems: list[str],
) -> Places:
    """Paths in the job start from `folder`, and those that replace them from the current one."""
    source = _read_place(InputOptions, table, "input", folder, input, problems)
    target = _read_place(OutputOptions, table, "output", folder, output, problems)
    kafka = _read_table(KafkaOptions, table.get("kafka", {}), "kafka", problems) or KafkaOptions()
    problems += kafka.problems()
    for key in ("ca_file", "cert_file", "key_file"):
        if name := getattr(kafka, key):
            kafka = msgspec.structs.replace(kafka, **{key: str(folder / name)})
            if not os.path.isfile(folder / name):  # noqa: PTH113, as Path raises on a long name
                problems.append(f"'kafka.{key}' names {folder / name}, which is not a file.")
    try:
        places = Places(source, with_format(target or Places.output), kafka)
        if source:
            source.check()
        _check_topics(places.input_topics, places.output_topic)
    except UserError as error:
        problems.append(str(error))
        return Places()
    return places


def with_format(output: OutputOptions) -> OutputOptions:
    """Settle the format, by the file's ending unless it is given."""
    if output.path.startswith(SCHEME):
        chosen, allowed = output.format or "jsonl", ["jsonl"]
    elif output.path == STANDARD_STREAM:
        chosen, allowed = output.format or "csv", ["csv", "jsonl"]
    else:
        chosen, allowed = output.format or format_of(output.path), ["csv", "jsonl", "parquet"]
    if chosen not in allowed:
        raise UserError(f"output.format: this output can only be {' or '.join(allowed)}.")
    return msgspec.structs.replace(output, format=chosen)


def _read_place(
    kind: type[Options],
    table: Mapping[str, Any],
    key: str,
    folder: Path,
    override: str | None,
    problems: list[str],
) -> Options | None:
    given = table.get(key, {})
    given = {"path": given} if isinstance(given, str) else given
    if override is not None and isinstance(given, dict):
        given, folder = given | {"path": override}, Path()
    elif key not in table:
        return None
    options = _read_table(kind, given, key, problems)
    if options is None:
        return None
    path = given["path"]
    if not path or "\0" in path or ("://" in path and not path.startswith(SCHEME)):
        problems.append(f'{key}: expected a file, "-" or "kafka://host:9092/topic".')
        return None
    if path != STANDARD_STREAM and not path.startswith(SCHEME):
        path = str(folder / (Path(path).expanduser() if path.startswith("~/") else path))
    return msgspec.structs.replace(options, path=path)


def _read_table(kind: type[Options], given: Any, key: str, problems: list[str]) -> Options | None:
    try:
        if not isinstance(given, dict):
            raise UserError(
                f"{key}: expected {'a table' if key == 'kafka' else 'text or a table'}."
            )
        return read_settings(kind, given, f"{key}.")
    except UserError as error:
        problems += str(error).splitlines()
        return None


def _check_topics(inputs: Address | None, output: Address | None) -> None:
    if output and len(output.topics) > 1:
        raise UserError("output: a job writes to one topic.")
    if inputs and output and set(inputs.servers.split(",")).isdisjoint(output.servers.split(",")):
        raise UserError(
            "input and output must name the same Kafka broker, since one transaction covers both."
        )
    if inputs and output and output.topics[0] in inputs.topics:
        raise UserError(f"The output topic {output.topics[0]!r} is also the input.")
