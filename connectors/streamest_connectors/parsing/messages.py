"""JSON objects, one per row: the lines of a file, or the messages of a topic."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from decimal import Decimal
from typing import Any

import msgspec
import numpy as np
import polars as pl

from streamest_connectors.batch import Origin, Request
from streamest_connectors.limits import MAX_COLUMNS, MAX_JSON_DEPTH, MAX_LINE_BYTES
from streamest_connectors.parsing.conversion import Cells, frame_of
from streamest_connectors.parsing.names import copied_names, plain, requested_names
from streamest_connectors.parsing.numbers import without_mark

_STRING = rb'"(?:[^"\\]++|\\.)*+"?'
_NOT_FINITE = re.compile(rb"(" + _STRING + rb")|-?\b(?:NaN|nan|Infinity|inf)\b")
_decode = msgspec.json.Decoder().decode
_ABSENT = object()


def object_cells(
    messages: list[dict[str, Any]],
    faults: dict[int, str],
    request: Request,
    origin: Origin,
    extra: Mapping[str, pl.Series] | None = None,
) -> Cells:
    copied = copied_names(request)
    columns, readings = [], {}
    for name in requested_names(request):
        if extra and name in extra:
            columns.append(extra[name].alias(name))
            continue
        values = _values(messages, name)
        kinds = set(map(type, values))
        if name not in request.keep and kinds & {dict, list}:
            nested = (row for row, value in enumerate(values) if isinstance(value, dict | list))
            faults |= dict.fromkeys(nested, f"'{name}' holds an object or a list, not one value")
        if name in request.numbers:
            readings[name] = _as_readings(name, values, kinds)
        if name in readings and name not in copied:
            columns.append(readings.pop(name))
        else:
            texts = values if kinds <= {str, type(None)} else list(map(_text, values))
            columns.append(pl.Series(name, texts, pl.String))
    frame, records = frame_of(columns, len(messages)), np.arange(len(messages))
    if faults:
        records = np.delete(records, list(faults))
        frame, readings = frame[records], {name: it[records] for name, it in readings.items()}
    return Cells(frame, records, origin, faults, readings=readings)


def _as_readings(name: str, values: list[Any], kinds: set[type]) -> pl.Series:
    """Beside text, a number is spelled so that no decimal mark of that text can change it."""
    if kinds <= {float, int, type(None)}:
        column = pl.Series(name, values, pl.Float64, strict=False)
        if int not in kinds or column.null_count() == values.count(None):  # or an int is too long
            return column
    texts = [without_mark(it) if isinstance(it, float | Decimal) else _text(it) for it in values]
    return pl.Series(name, texts, pl.String)


def object_fields(messages: Iterable[dict[str, Any]]) -> list[str]:
    """The dotted name of every value in the messages, in order of appearance."""
    names: dict[str, None] = {}
    for message in messages:
        for name in _leaves(message, ""):
            names[name] = None
            if len(names) == MAX_COLUMNS:
                return list(names)
    return list(names)


def _leaves(value: Any, name: str) -> Iterator[str]:
    if isinstance(value, dict | list):
        for step, inner in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _leaves(inner, f"{name}.{step}" if name else str(step))
    else:
        yield name


def parse_json(
    payloads: Sequence[bytes | None], keep_nan: bool = False
) -> tuple[list[dict[str, Any]], dict[int, str]]:
    """One object per payload. It is empty where the payload has a fault."""
    messages, faults, nan = [], {}, b'"NaN"' if keep_nan else b"null"
    for row, payload in enumerate(payloads):
        try:
            messages.append(_parse(payload, nan))
        except ValueError as error:
            messages.append({})
            faults[row] = str(error)
    return messages, faults


def _parse(payload: bytes | None, nan: bytes) -> dict[str, Any]:
    if not payload:
        raise ValueError("the message is empty")
    if len(payload) > 2 * MAX_JSON_DEPTH:
        _check_limits(payload)
    try:
        message = _decode(payload)
    except ValueError as error:
        # Python and many devices write NaN, which JSON lacks, and some start with a BOM.
        mended = _NOT_FINITE.sub(lambda found: found[1] or nan, payload)
        try:
            message = _decode(mended.removeprefix(b"\xef\xbb\xbf"))
        except ValueError:
            raise ValueError(f"not valid JSON ({error})") from None
    if type(message) is not dict:
        raise ValueError("not a JSON object")
    return message


def _check_limits(payload: bytes) -> None:
    if len(payload) > MAX_LINE_BYTES:
        raise ValueError(f"the message is over the limit of {MAX_LINE_BYTES:,} bytes")
    if payload.count(b"{") + payload.count(b"[") > MAX_JSON_DEPTH:
        codes = np.frombuffer(re.sub(_STRING, b"", payload), np.uint8) | 0x20  # [ ] become { }
        steps = (codes == ord("{")).astype(np.int32) - (codes == ord("}"))
        if steps.cumsum().max(initial=0) > MAX_JSON_DEPTH:
            raise ValueError(f"the JSON is nested deeper than the limit of {MAX_JSON_DEPTH} levels")


def _values(messages: list[dict[str, Any]], name: str) -> list[Any]:
    try:
        return [message[name] for message in messages]
    except KeyError:
        found = (find(message, name) for message in messages)
        return [None if value is _ABSENT else value for value in found]


def find(value: Any, name: str) -> Any:
    """The value under a dotted name. A key may itself hold dots, and a number indexes a list."""
    if isinstance(value, list):
        step, _, rest = name.partition(".")
        if not step.isdecimal() or int(step) >= len(value):
            return _ABSENT
        return find(value[int(step)], rest) if rest else value[int(step)]
    if not isinstance(value, dict):
        return _ABSENT
    if name in value:
        return value[name]
    step, _, rest = name.partition(".")
    if step in value:
        return find(value[step], rest)
    wanted = plain(name)
    for key in value:
        if wanted == (spelled := plain(key)):
            return value[key]
        if wanted.startswith(f"{spelled}."):
            return find(value[key], wanted[len(spelled) + 1 :])
    return _ABSENT


def _text(value: Any) -> str | None:
    return value if value is None or type(value) is str else msgspec.json.encode(value).decode()
