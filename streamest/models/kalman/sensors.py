"""What each reading measures, and how noisily."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from streamest.errors import UserError, suggestion
from streamest.models.formulas.expressions import Expr, variable
from streamest.models.formulas.parser import Scope
from streamest.models.kalman.matrices import (
    Functions,
    Matrix,
    read_covariance,
    read_matrix,
    read_variance,
    read_vector,
)
from streamest.models.kalman.settings import KalmanSettings, Measurement
from streamest.settings import read_settings

_PERIODS = {None: 0.0, "rad": 2 * math.pi, "deg": 360.0}


@dataclass(frozen=True)
class Reading:
    column: str
    entry: str  # its key in `measure`
    of: str | None
    std: float | str | None
    period: float = 0.0
    fix: bool = False  # it is the latitude or longitude of a position


def list_readings(measure: list[str] | Mapping[str, object]) -> list[Reading]:
    """The readings in order. A position gives two: its latitude, and then its longitude."""
    if isinstance(measure, list):
        return [Reading(name, name, None, None) for name in measure]
    readings = []
    for name, given in measure.items():
        where = f"kalman.measure.{name}"
        table = given if isinstance(given, dict) else {"std": given}
        entry = read_settings(Measurement, table, f"{where}.")
        if entry.lat is None and entry.lon is None:
            readings.append(Reading(name, name, entry.of, entry.std, _PERIODS[entry.angle]))
        elif entry.lat is None or entry.lon is None or entry.of or entry.angle:
            raise UserError(f"{where} is a position, which takes `lat`, `lon` and `std`.")
        else:
            readings.append(Reading(entry.lat, name, "lat", entry.std, fix=True))
            readings.append(Reading(entry.lon, name, "lon", entry.std, fix=True))
    return readings


def measured_quantities(readings: Sequence[Reading]) -> list[str]:
    """The quantities that readings name outright, and not within a formula or by a derivative."""
    direct = [each for each in readings if not each.fix and (each.of or "_").isidentifier()]
    named = [each.of or each.column for each in direct]
    bases = {*named, *(("east", "north") if any(each.fix for each in readings) else ())}
    derived = {base + suffix for base in bases for suffix in ("_rate", "_accel")}
    return [name for name in dict.fromkeys(named) if name not in derived]


@dataclass(frozen=True)
class Sensors:
    expected: Functions
    R: Matrix


def read_sensors(
    given: KalmanSettings, readings: Sequence[Reading], states: Sequence[str], scope: Scope
) -> Sensors:
    columns = [each.column for each in readings]
    d = read_vector(given.d, columns, scope, "kalman.d")
    if given.H is None:
        formulas = [_formula(each, states, scope) + d[i, 0] for i, each in enumerate(readings)]
        expected = Functions.of(formulas, states)
    elif any(each.of for each in readings):
        raise UserError("kalman.H and kalman.measure both say what is measured. Keep one.")
    else:
        expected = Functions(read_matrix(given.H, columns, states, scope, "kalman.H"), d)

    if given.R is not None:
        if any(each.std is not None or each.fix for each in readings):
            raise UserError("kalman.R does not go with a `std` or a position in kalman.measure.")
        return Sensors(expected, read_covariance(given.R, columns, scope, "kalman.R"))
    R = Matrix(len(readings), len(readings))
    for i, each in enumerate(readings):
        if each.std is None:
            raise UserError(
                f"kalman.measure.{each.entry} needs a `std`, or else give kalman.R. "
                "`streamest fit` can learn it."
            )
        R[i, i] = read_variance(each.std, scope, f"kalman.measure.{each.entry}.std")
    return Sensors(expected, R)


def _formula(reading: Reading, states: Sequence[str], scope: Scope) -> Expr:
    where, text = f"kalman.measure.{reading.entry}", reading.of or reading.column
    if reading.fix or (reading.of is None and text in states):
        return variable("state", text)
    formula = scope.parse(text, f"{where}.of") if reading.of else None
    if formula is None or not formula.names("state"):
        raise UserError(
            f"{where} measures {text!r}, which involves no state. Say what it measures with `of` "
            f"or `H`, or add to `quantities` or `states`. {suggestion(text, states)}"
        )
    return formula
