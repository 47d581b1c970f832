"""Settings that are one value for all quantities, or a table by quantity."""

from collections.abc import Sequence

from streamest.errors import UserError
from streamest.models.kalman.matrices import require_known
from streamest_connectors.parsing.spans import span_seconds

_SHORTEST, _LONGEST = 1e-30, 1e30


def by_quantity(given: object, names: Sequence[str], where: str) -> dict[str, object]:
    table = given if isinstance(given, dict) else dict.fromkeys(names, given)
    require_known(table, names, where)
    if absent := [name for name in names if name not in table]:
        raise UserError(f"{where} has no entry for {', '.join(map(repr, absent))}.")
    return table


def read_duration(given: object, time: str | None, where: str) -> float:
    """A period or a time constant. Without a time column, it counts rows."""
    if isinstance(given, str) and time is None:
        raise UserError(f"{where} is a span of time, which needs `time`. Or give it in rows.")
    duration = span_seconds(given, where)
    if not _SHORTEST <= duration <= _LONGEST:
        raise UserError(f"{where} must be a positive, finite span, not {given!r}.")
    return duration
