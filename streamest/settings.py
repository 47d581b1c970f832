"""Reads a table of settings into a typed struct, listing every problem at once."""

from collections.abc import Mapping
from typing import Any, TypeVar

import msgspec

from streamest.errors import UserError, suggestion

Settings = TypeVar("Settings", bound=msgspec.Struct)


def read_settings(kind: type[Settings], table: Mapping[str, Any], prefix: str = "") -> Settings:
    """Check `table` against the fields of `kind`. Messages put `prefix` before each key."""
    fields = {field.name: field for field in msgspec.structs.fields(kind)}
    problems = []
    values = {}
    for key, value in table.items():
        if key not in fields:
            problems.append(f"Unknown key '{prefix}{key}'. {suggestion(str(key), fields)}")
            continue
        try:
            values[key] = msgspec.convert(value, fields[key].type)
        except msgspec.ValidationError as error:
            problems.append(f"{prefix}{key}: {str(error).replace('`$', f'`{key}')}")
    problems += [
        f"The key '{prefix}{name}' is required."
        for name, field in fields.items()
        if field.required and name not in table
    ]
    if problems:
        raise UserError(*problems)
    return kind(**values)
