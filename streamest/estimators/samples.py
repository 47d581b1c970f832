"""Copies a Kalman filter's samples from dicts into its registers, at the least cost."""

import operator
import struct
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from streamest.errors import UserError, suggestion
from streamest.estimators.single import as_number, as_time
from streamest.kernels import rows
from streamest.models.model import Model

Sample = Mapping[Any, Any]


def sample_writer(model: Model, row: np.ndarray) -> Callable[[Sample, Sample], None]:
    """A function that fills `row` from the time and inputs `x`, and the readings `y`."""
    time, readings, others = model.time, model.readings, model.columns[len(model.readings) :]
    buffer, pack = row.data, struct.Struct(f"d8x{len(model.columns)}d").pack_into
    get_readings, get_others = _getter(readings), _getter(others)

    def write(x: Sample, y: Sample) -> None:
        try:
            when = 0.0 if time is None else x[time]
            if type(when) is float or type(when) is int:
                if others:
                    pack(buffer, 0, when, *get_readings(y), *get_others(x))
                else:
                    pack(buffer, 0, when, *get_readings(y))
                return
        except (KeyError, TypeError, struct.error):
            pass
        _write_slowly(model, row, x, y)

    return write


def _getter(names: tuple[str, ...]) -> Callable[[Sample], tuple[Any, ...]]:
    if len(names) > 1:
        return operator.itemgetter(*names)
    return lambda sample: (sample[names[0]],)


def _write_slowly(model: Model, row: np.ndarray, x: Sample, y: Any) -> None:
    """For timestamps, for values that are absent or not floats, and for a bare reading."""
    readings = model.readings
    if not hasattr(y, "keys"):
        if len(readings) > 1 and y is not None:
            raise UserError(f"Give the readings as a dict, with keys among {readings}.")
        y = {readings[0]: y}
    if len(y) and not any(name in y for name in model.columns):
        name = str(next(iter(y.keys())))
        raise UserError(f"The filter has no reading {name!r}. {suggestion(name, readings)}")
    values = [as_number(y.get(name), name) for name in readings]
    # A noise level belongs with its reading as much as with the inputs, so either dict may hold it.
    values += [as_number(x.get(name, y.get(name)), name) for name in model.columns[len(readings) :]]
    when = (0.0, 0.0) if model.time is None else as_time(x.get(model.time), model.time)
    row[: rows.COLUMNS + len(values)] = *when, *values
