"""Reads a table of settings into a typed struct, listing every problem at once."""

import functools
from collections.abc import Mapping
from typing import Any, Literal, TypeVar, get_args, get_origin

import msgspec

from streamest.errors import UserError, suggestion

Settings = TypeVar("Settings", bound=msgspec.Struct)


def read_settings(kind: type[Settings], table: Mapping[str, Any], prefix: str = "") -> Settings:
    """Check `table` against the fields of `kind`. Messages put `prefix` before each key."""
    fields = _fields(kind)
    problems = []
    values = {}
    for key, value in table.items():
        if key not in fields:
            problems.append(f"Unknown key '{prefix}{key}'. {suggestion(str(key), fields)}")
            continue
        try:
            values[key] = msgspec.convert(value, fields[key].type)
        except msgspec.ValidationError as error:
            complaint = str(error).replace("`$", f"`{key}")
            if choices := _choices(fields[key].type):
                complaint = f"{value!r:.80} is unknown. {suggestion(str(value), choices)}"
            problems.append(f"{prefix}{key}: {complaint}")
    problems += [
        f"The key '{prefix}{name}' is required."
        for name, field in fields.items()
        if field.required and name not in table
    ]
    if problems:
        raise UserError(*problems)
    return kind(**values)


@functools.cache
def _fields(kind: type[msgspec.Struct]) -> dict[str, msgspec.structs.FieldInfo]:
    return {field.name: field for field in msgspec.structs.fields(kind)}


def _choices(annotation: Any) -> list[str]:
    """The words that a setting may be, if it is one of a few."""
    parts = [annotation, *get_args(annotation)]
    return [word for part in parts if get_origin(part) is Literal for word in get_args(part)]
