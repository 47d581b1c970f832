"""A message's own key as columns: `kafka.key`, and fields such as `kafka.key.id`."""

import functools
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import msgspec
import polars as pl

from streamest_connectors.base import Codec, Resume
from streamest_connectors.errors import UserError
from streamest_connectors.kafka.options import MESSAGE_KEY
from streamest_connectors.parsing.messages import find, object_fields, parse_json

_SPACES = "\t\n\v\f\r \x85\xa0\u1680\u2028\u2029\u202f\u205f\u3000" + "".join(
    map(chr, range(0x2000, 0x200B))
)
_OUTER_SPACE = re.compile(rf"\A[{_SPACES}]|[{_SPACES}]\Z")


@functools.lru_cache(maxsize=1 << 16)
def key_text(key: bytes) -> str:
    r"""Distinct bytes give distinct text, with no space at either end for a reader to strip.

    >>> print(key_text(b"pump 1"), key_text(b"pump\t"), key_text(b"\xff"), key_text(rb"\xff"))
    pump 1 pump\x09 \xff \x5cxff
    """
    text = key.replace(rb"\x", rb"\x5cx").decode(errors="backslashreplace")
    return _OUTER_SPACE.sub(lambda it: "".join(f"\\x{byte:02x}" for byte in it[0].encode()), text)


class MessageKeys:
    """Format 1 stored a key without its outer spaces. In a job from then, the first message key
    that would have had a stored text keeps it. `heirs` records which, and is None in other jobs."""

    def __init__(self, codec: Codec, resume: Resume | None = None) -> None:
        self._codec = codec
        heirs = resume.position.get("heirs", {}) if resume else None
        self.heirs: dict[str, str] | None = None if heirs is None else dict(heirs)
        self._stored = resume.keys if resume else pl.Series(dtype=pl.String)

    def decode(self, keys: Iterable[bytes | None]) -> tuple[dict[bytes, Any], dict[bytes, str]]:
        """What each distinct key holds, and the fault of each that cannot be read."""
        values, faults = {}, {}
        for key in filter(None, dict.fromkeys(keys)):
            try:
                values[key] = self._codec.decode_key(key)
            except UserError:  # a fault of the job, such as a refused login
                raise
            except ValueError as error:
                values[key], faults[key] = key, f"in its key, {error}"
        return values, faults

    def texts(self, values: Mapping[bytes, Any]) -> dict[bytes | None, str | None]:
        return {key: self._text(value) for key, value in values.items()}

    def _text(self, value: Any) -> str | None:
        if not isinstance(value, bytes):
            return None if value is None else key_text((_as_text(value) or "").encode())
        text = key_text(value)
        if self.heirs is None or "\\x" not in text:
            return text
        old = value.decode(errors="backslashreplace").strip(_SPACES)
        if old in self._stored_texts and text not in self._stored_texts:
            self.heirs.setdefault(old, text)
        return old if self.heirs.get(old) == text else text

    @functools.cached_property
    def _stored_texts(self) -> set[str]:
        return set(self._stored)


def key_field(name: str, keys: Sequence[bytes | None], values: Mapping[bytes, Any]) -> pl.Series:
    path = name.removeprefix(f"{MESSAGE_KEY}.")
    texts: dict[bytes | None, str | None] = {
        key: _as_text(find(_as_object(value), path)) for key, value in values.items()
    }
    return pl.Series(list(map(texts.get, keys)), dtype=pl.String)


def key_field_names(values: Mapping[bytes, Any]) -> list[str]:
    return [f"{MESSAGE_KEY}.{name}" for name in object_fields(map(_as_object, values.values()))]


def _as_text(value: Any) -> str | None:
    if isinstance(value, int | float | dict | list):
        return msgspec.json.encode(value).decode()
    return value if isinstance(value, str) else None


def _as_object(value: Any) -> dict[str, Any]:
    if isinstance(value, bytes):
        return parse_json([value])[0][0]
    return value if isinstance(value, dict) else {}
