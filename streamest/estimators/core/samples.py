"""Copies samples from dicts into its registers, at the least cost."""

import functools
import math
import struct
from collections.abc import Callable, Mapping
from typing import Any, cast

from streamest.errors import UserError, suggestion
from streamest.estimators.core.single import as_number, as_time
from streamest.kernels import rows
from streamest.kernels.rows import RowPlan
from streamest.models.model import Model

Sample = Mapping[Any, Any]


# Spelling out each lookup halves the cost of a sample. Only counters are put into this text.
_TAKE = """
def take(x, y):
    try:
        {when}
        pack(buffer, 0, when, nanos, {cells})
    except (KeyError, TypeError, IndexError, error):
        write_slowly(x, y)
    return then()
"""
_WHEN = "when = x[time]; when, nanos = (when, 0.0) if type(when) in plain else as_time(when, time)"


def sample_taker(
    model: Model, plan: RowPlan, then: Callable[[], int]
) -> Callable[[Sample, Sample], int]:
    """A function that fills the plan's row from `x` and the readings `y`, and then calls `then`."""
    row, count = plan.array("row"), len(model.readings)
    names = {f"name{i}": name for i, name in enumerate(model.columns)}
    cells = ", ".join(f"{'y' if i < count else 'x'}[{name}]" for i, name in enumerate(names))
    pack = struct.Struct(f"{rows.COLUMNS + len(names)}d").pack_into
    scope: dict[str, Any] = {
        **names,
        "time": model.time,
        "plain": {float, int},
        "as_time": as_time,
        "pack": pack,
        "buffer": row.data,
        "error": struct.error,
        "write_slowly": _slow_writer(model, functools.partial(pack, row.data, 0)),
        "then": then,
    }
    exec(
        _TAKE.format(when="when = nanos = 0.0" if model.time is None else _WHEN, cells=cells), scope
    )
    return cast(Callable[[Sample, Sample], int], scope.pop("take"))


def _slow_writer(model: Model, pack: Callable[..., None]) -> Callable[[Sample, Any], None]:
    """For values that are absent or not floats, and for a bare reading."""
    time, readings, known = model.time, model.readings, frozenset(model.columns)
    others, nan = model.columns[len(readings) :], math.nan

    def write(x: Sample, y: Any) -> None:
        if not hasattr(y, "keys"):
            if len(readings) > 1 and y is not None:
                raise UserError(f"Give the readings as a dict, with keys among {readings}.")
            y = {readings[0]: y}
        if known.isdisjoint(y.keys()) and len(y):
            name = str(next(iter(y.keys())))
            raise UserError(f"The filter has no reading {name!r}. {suggestion(name, readings)}")
        values = [as_number(y.get(name, nan), name) for name in readings]
        # A noise level belongs with its reading as much as with the inputs, so either may hold it.
        for name in others:
            values.append(as_number(x.get(name, y.get(name, nan)), name))
        when, nanos = (0.0, 0.0) if time is None else as_time(x.get(time), time)
        pack(when, nanos, *values)

    return write
