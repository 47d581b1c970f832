"""A job file as a table of settings."""

import os
import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from streamest.errors import UserError

MAX_BYTES = 1 << 20
MAX_DEPTH = 16

_VARIABLE = re.compile(r"\$(\$?)\{(\w+)\}")
# tomllib takes quadratic time over a key of very many parts.
_ENDLESS_KEY = re.compile(r"""(?:\.[ \t]*+(?:[\w-]++|"[^"\n]*+"|'[^'\n]*+')[ \t]*+){64}""")
_TOO_DEEP = f"The settings are nested more than {MAX_DEPTH} deep."


def read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            raw = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise UserError(f"The job cannot be read: {error.strerror}.") from error
    if len(raw) > MAX_BYTES:
        raise UserError("A job is a TOML file of at most 1 MiB. Is this a data file?")
    try:
        return raw.decode("utf-8-sig")
    except UnicodeError:
        raise UserError(
            "A job is a TOML file, and this is not UTF-8 text. Save it as UTF-8."
        ) from None


def parse(text: str) -> dict[str, Any]:
    if _ENDLESS_KEY.search(text):
        raise UserError(_TOO_DEEP)
    try:
        return tomllib.loads(text)
    except RecursionError:
        raise UserError(_TOO_DEEP) from None
    except ValueError as error:
        raise UserError(f"This is not valid TOML: {error}.{_hint(text, str(error))}") from error


def _hint(text: str, complaint: str) -> str:
    """Name a common slip on the line complained of. The line may hold a secret, so is not shown."""
    place = re.search(r"at line (\d+)", complaint)
    line = text.split("\n")[int(place[1]) - 1] if place else ""
    if "\\" in line:
        return " Put a Windows path in single quotes, or write it with /."
    if re.search("[“”‘’]", line):  # noqa: RUF001
        return " Use straight quotes."
    if re.search(r"[^\S \t\r]", line):
        return " The line holds an unusual space, such as a no-break space. Type it again."
    if re.search(r"\r.", line):
        return " Save the file with LF or CRLF line ends."
    if re.search(r"=\s*-?\d+,\d", line):
        return " Write decimals with a point."
    if re.search(r"=\s*-?\.\d", line):
        return " Write a zero before the decimal point."
    if re.search(r"=\s*[A-Za-z$/.]", line):
        return " Text needs quotes, and true and false are in lower case."
    return ""


def with_environment(value: Any, problems: list[str], depth: int = 0) -> Any:
    """Replace each `${NAME}` in text. `$${NAME}` stands for that text itself."""

    def lookup(match: re.Match[str]) -> str:
        escaped, name = match.groups()
        if escaped:
            return match[0][1:]
        if name not in os.environ:
            problems.append(f"The environment variable {name} is not set.")
        return os.environ.get(name, match[0])

    if depth > MAX_DEPTH:
        raise UserError(_TOO_DEEP)
    if isinstance(value, str):
        return _VARIABLE.sub(lookup, value)
    if isinstance(value, list):
        return [with_environment(item, problems, depth + 1) for item in value]
    if isinstance(value, Mapping):
        return {key: with_environment(item, problems, depth + 1) for key, item in value.items()}
    return value


def as_toml(value: Any) -> str:
    """A value on one line, such that it reads back as it is.

    >>> print(as_toml({"x": 0.5, "a b": ["${HOME}", True]}))
    { x = 0.5, "a b" = ["$${HOME}", true] }
    """
    import tomlkit  # only for commands that write a job

    if isinstance(value, Mapping):
        pairs = (f"{tomlkit.key(key).as_string()} = {as_toml(it)}" for key, it in value.items())
        return f"{{ {', '.join(pairs)} }}"
    if isinstance(value, str):
        value = _VARIABLE.sub(lambda match: f"$${{{match[2]}}}", value)
    if isinstance(value, list):
        return f"[{', '.join(map(as_toml, value))}]"
    return str(tomlkit.item(value).as_string())
