"""Copies samples from dicts into a plan's registers, at the least cost."""

import builtins
import functools
import math
import operator
import struct
from collections.abc import Callable, Mapping, Sequence
from types import CodeType, FunctionType
from typing import Any

import numpy as np

from streamest.errors import UserError, suggestion
from streamest.estimators.core.single import as_number, as_time
from streamest.kernels import rows
from streamest.kernels.rows import RowPlan
from streamest.models.model import Model

Sample = Mapping[Any, Any]


# A value for a register: a function's parameter, or (parameter, key) for an entry of one.
Cell = str | tuple[str, Any]

# Spelling out each lookup halves the cost of a sample. No key is put into this text.
_TAKE = """
def take({parameters}):
    try:
        {when}
        pack(buffer, 0, when, nanos, {cells})
    except (LookupError, TypeError, error):
        return {otherwise}
    return then()
"""
_WHEN = "when = x[time]; when, nanos = (when, 0.0) if type(when) in plain else as_time(when, time)"


def packer(
    row: np.ndarray,
    time: Any,
    parameters: str,
    cells: Sequence[Cell],
    then: Callable[[], Any],
    otherwise: Callable[..., Any] | None,
) -> Callable[..., Any]:
    """A function of `parameters` that fills `row` with the `time` in x and `cells`, and goes on.

    It returns the result of `then`, or that of `otherwise` if a value is absent or not a number.
    """
    keys = {f"key{i}": cell[1] for i, cell in enumerate(cells) if isinstance(cell, tuple)}
    texts = (c if isinstance(c, str) else f"{c[0]}[key{i}]" for i, c in enumerate(cells))
    text = _TAKE.format(
        parameters=parameters,
        when="when = nanos = 0.0" if time is None else _WHEN,
        cells=", ".join(texts),
        otherwise=f"otherwise({parameters})" if otherwise else "None",
    )
    scope: dict[str, Any] = {
        **keys,
        "time": time,
        "__builtins__": builtins,
        "plain": {float, int},
        "as_time": as_time,
        "pack": struct.Struct(f"{rows.COLUMNS + len(cells)}d").pack_into,
        "buffer": row.data,
        "error": struct.error,
        "then": then,
        "otherwise": otherwise,
    }
    # A copy of the code, since Python tunes its lookups to one scope.
    return FunctionType(_compiled(text).replace(), scope)


@functools.lru_cache(maxsize=256)
def _compiled(text: str) -> CodeType:
    return next(c for c in compile(text, "<sample>", "exec").co_consts if isinstance(c, CodeType))


def inputs_packer(
    row: np.ndarray, time: Any, keys: Sequence[Any]
) -> tuple[Callable[..., None], Callable[[Sample], tuple[Any, ...]]]:
    """`pack` and `pick`, such that `pack(*pick(x))` fills `row` with the time and keys of one dict.

    With many keys, and used in line, this is quicker than a `packer`. It raises if a value is
    absent or not a number.
    """
    first = rows.COLUMNS if time is None else 0
    packed = struct.Struct(f"{rows.COLUMNS + len(keys) - first}d")
    pack, pick = functools.partial(packed.pack_into, row.data, 8 * first), _picker(keys)
    if time is None:
        return pack, pick

    def pick_with_time(x: Sample) -> tuple[Any, ...]:
        when = x[time]
        return ((when, 0.0) if type(when) in (float, int) else as_time(when, time)) + pick(x)

    return pack, pick_with_time


def _picker(keys: Sequence[Any]) -> Callable[[Sample], tuple[Any, ...]]:
    if len(keys) == 1:
        key = keys[0]
        return lambda x: (x[key],)
    return operator.itemgetter(*keys) if keys else lambda x: ()


def sample_taker(
    model: Model, plan: RowPlan, then: Callable[[], int]
) -> Callable[[Sample, Sample], int]:
    """A function that fills a filter's row from `x` and the readings `y`, and calls `then`."""
    row, count = plan.array("row"), len(model.readings)
    cells = [("y" if i < count else "x", name) for i, name in enumerate(model.columns)]
    pack = struct.Struct(f"{rows.COLUMNS + len(cells)}d").pack_into
    write_slowly = _slow_writer(model, functools.partial(pack, row.data, 0))

    def take_slowly(x: Sample, y: Any) -> int:
        write_slowly(x, y)
        return then()

    return packer(row, model.time, "x, y", cells, then, take_slowly)


def _slow_writer(model: Model, pack: Callable[..., None]) -> Callable[[Sample, Any], None]:
    """For values that are absent or not floats, and for a bare reading."""
    time, readings, known = model.time, model.readings, frozenset(model.columns)
    others, nan = model.columns[len(readings) :], math.nan

    def write(x: Sample, y: Any) -> None:
        if not hasattr(y, "keys"):
            if len(readings) > 1 and y is not None:
                raise UserError(f"Give the readings as a dict, with keys among {readings}.")
            y = {readings[0]: y}
        if known.isdisjoint(y.keys()):
            y = {str(name): value for name, value in y.items()}  # such as river's 0, 1 and 2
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
