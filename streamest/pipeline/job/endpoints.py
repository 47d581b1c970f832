"""Where a job reads and writes: its keys input and output, and the connectors' own tables."""

import contextlib
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from streamest.errors import UserError
from streamest.pipeline.sinks.base import Output
from streamest.pipeline.sinks.registry import SINKS
from streamest.settings import read_settings
from streamest_connectors.base import STANDARD_STREAM, Connection, Input
from streamest_connectors.merging import MergedInput
from streamest_connectors.registry import CODECS, SOURCES, load, scheme_of

SCHEMES = {scheme: entry for scheme, entry in (SINKS | SOURCES).items() if scheme.isalnum()}
ENDPOINT_KEYS = ("input", "output", "events", *SCHEMES)


@dataclass(frozen=True)
class Endpoints:
    input: Input | None
    output: Output
    connections: dict[str, Connection] = field(default_factory=dict)  # by their tables' names


def read_endpoints(
    table: Mapping[str, Any],
    folder: Path,
    overrides: Mapping[str, str | None],
    problems: list[str],
) -> Endpoints:
    """Paths in the job start from `folder`, and those that override them from the current one."""
    connections = {}
    for name in filter(table.__contains__, SCHEMES):
        with noted_in(problems):
            connections[name] = _read_connection(name, table[name], folder)
    input, output = None, read_output(STANDARD_STREAM, folder, connections)
    with noted_in(problems):
        if place := _place(table, "input", folder, overrides.get("input")):
            input = _read_input(*place, connections)
    with noted_in(problems):
        if place := _place(table, "output", folder, overrides.get("output")):
            output = read_output(*place, connections, input)
        if "events" in table:
            output = output.with_events(_path_of("events", table["events"]), folder)
    return Endpoints(input, output, connections)


def read_output(
    given: Any, folder: Path, connections: Mapping[str, Connection], input: Input | None = None
) -> Output:
    options = _as_table("output", given)
    kind: type[Output] = _kind_of("output", options["path"], SINKS)
    chosen = read_settings(kind.options_type, options, "output.")
    return kind(chosen, _connection_of(kind, connections), input).checked(folder)


@contextlib.contextmanager
def noted_in(problems: list[str]) -> Iterator[None]:
    """Go on after an error, so that one message can list them all."""
    try:
        yield
    except UserError as error:
        problems += error.problems


def _read_input(given: Any, folder: Path, connections: Mapping[str, Connection]) -> Input:
    if isinstance(given, list) and given and not any(isinstance(it, list) for it in given):
        inputs = tuple(_read_input(each, folder, connections) for each in given)
        return inputs[0] if len(inputs) == 1 else MergedInput(None, inputs=inputs)
    options, codec = _as_table("input", given), None
    kind: type[Input] = _kind_of("input", options["path"], SOURCES)
    if kind.takes_codec:
        codec_type = load(CODECS[next((key for key in CODECS if key in options), "")])
        own = {key: options.pop(key) for key in codec_type.__struct_fields__ if key in options}
        codec = read_settings(codec_type, own, "input.").checked(folder)
    chosen = read_settings(kind.options_type, options, "input.")
    return kind(chosen, _connection_of(kind, connections), codec).checked(folder)


def _place(
    table: Mapping[str, Any], key: str, folder: Path, override: str | None
) -> tuple[Any, Path] | None:
    """An endpoint's settings, and the folder that its paths start from."""
    if override is None:
        return (table[key], folder) if key in table else None
    options = table[key] if isinstance(table.get(key), dict) else {}
    return options | {"path": override}, Path()


def _as_table(key: str, given: Any) -> dict[str, Any]:
    if not isinstance(given, str | dict):
        raise UserError(f"{key}: expected text or a table.")
    options = {"path": given} if isinstance(given, str) else dict(given)
    if "path" not in options:
        raise UserError(f"The key '{key}.path' is required.")
    return options | {"path": _path_of(key, options["path"])}


def _path_of(key: str, path: Any) -> str:
    if not isinstance(path, str) or not path or "\0" in path:
        raise UserError(f'{key}: expected a file, "-" or an address.')
    return path


def _kind_of(key: str, path: str, registry: Mapping[str, str]) -> Any:
    scheme = path if path == STANDARD_STREAM and path in registry else scheme_of(path)
    if scheme not in registry:
        known = ", ".join(f"{name}://" for name in registry if name in SCHEMES)
        raise UserError(f'{key}: expected a file, "-" or an address that starts with {known}')
    return load(registry[scheme])


def _read_connection(name: str, given: Any, folder: Path) -> Connection:
    kind: type[Connection] | None = load(SCHEMES[name]).connection_type
    if kind is None or kind.table != name:
        raise UserError(f"Unknown key '{name}'.")
    if not isinstance(given, dict):
        raise UserError(f"{name}: expected a table.")
    try:
        return read_settings(kind, given, f"{name}.").checked(folder)
    except UserError as error:
        # A password may have been put under the wrong key.
        hidden = (
            re.sub(r"^([\w.]+: ).* is unknown\.", r"\1its value is unknown.", it)
            for it in error.problems
        )
        raise UserError(*hidden) from None


def _connection_of(kind: type[Input | Output], connections: Mapping[str, Connection]) -> Any:
    wanted = kind.connection_type
    return wanted and connections.get(wanted.table, wanted())
