"""The rows inside an envelope, or in a list in one message."""

from typing import Any, NamedTuple

from streamest_connectors.base import Decoded
from streamest_connectors.parsing.messages import find

WHOLE_MESSAGE = "."  # as `rows`. A codec puts a message that is a bare list under this name.
_MOST_COPIED_FIELDS = 5_000_000  # of one message's envelope, over all its rows


class Unpacked(NamedTuple):
    """Each list has one entry for each row, or for a message that has a fault."""

    rows: Decoded
    messages: list[int]
    places: list[int | None]  # in the message's list, if it has one
    items: list[Any]  # as they came


def unpack_rows(decoded: Decoded, path: str) -> Unpacked:
    """A row also has the fields around it, unless it has its own of that name.

    >>> unpack_rows(Decoded([{"id": 7, "fixes": [{"x": 1}, {"x": 2}]}], {}), "fixes").rows.objects
    [{'id': 7, 'x': 1}, {'id': 7, 'x': 2}]
    """
    unpacked = Unpacked(Decoded([], {}), [], [], [])
    rows, faults = unpacked.rows
    for index, message in enumerate(decoded.objects):
        held = message.get(path, message) if path == WHOLE_MESSAGE else find(message, path)
        envelope = _without(message, path)
        fault = decoded.faults.get(index) or _fault(held, envelope, path)
        is_list = isinstance(held, list) and not fault
        for place, item in enumerate(held) if is_list else [(None, held)]:
            if fault or not isinstance(item, dict):
                faults[len(rows)] = fault or f"a row in '{path}' is not an object"
                rows.append({})
            else:
                rows.append(envelope | item)
            unpacked.messages.append(index)
            unpacked.places.append(place)
            unpacked.items.append(item)
    return unpacked


def _fault(held: Any, envelope: dict[str, Any], path: str) -> str | None:
    if not isinstance(held, dict | list):
        return f"it has no object or list at '{path}', which input.rows names"
    if len(held) * len(envelope) > _MOST_COPIED_FIELDS:
        return f"its rows times its other fields are over the limit of {_MOST_COPIED_FIELDS:,}"
    return None


def _without(message: dict[str, Any], path: str) -> dict[str, Any]:
    if path in message:
        return {name: value for name, value in message.items() if name != path}
    step, _, rest = path.partition(".")
    if isinstance(inner := message.get(step), dict):
        return message | {step: _without(inner, rest)}
    return message
