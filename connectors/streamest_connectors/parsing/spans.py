"""Spans of time, as settings give them."""

import math
import numbers
import re
from datetime import timedelta

from streamest_connectors.errors import UserError

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}
_SPAN = re.compile(r"\s*(\d+(?:\.\d*)?|\.\d+)\s*(ms|s|m|h|d|w)\s*")


def span_seconds(span: object, name: str = "A span of time") -> float:
    """A number as it is, and a timedelta or text in seconds. `name` is the setting's, for errors.

    >>> span_seconds("500ms"), span_seconds("1.5h"), span_seconds(timedelta(days=1))
    (0.5, 5400.0, 86400.0)
    """
    if isinstance(span, timedelta):
        return span.total_seconds()
    if isinstance(span, str) and (found := _SPAN.fullmatch(span)):
        count, unit = float(found[1]), found[2]
        return count / 1000 if unit == "ms" else count * _SECONDS[unit]
    if getattr(getattr(span, "dtype", None), "kind", None) == "m":  # NumPy's timedelta64
        return float(span / type(span)(1, "s"))  # type: ignore[call-arg,operator]
    if isinstance(span, numbers.Real) and not isinstance(span, bool) and not math.isnan(span):
        return float(span)
    raise UserError(
        f'{name} must be a number, or text such as "500ms", "10s", "5m", "2h", "1d" or "1w", '
        f"not {span!r}."
    )
