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
from streamest.models.kalman.settings import Bias, KalmanSettings, Measurement
from streamest.settings import read_settings

_PERIODS = {None: 0.0, "rad": 2 * math.pi, "deg": 360.0}
SPEED_UNITS = {"m/s": 1.0, "km/h": 1 / 3.6, "mph": 0.44704, "knots": 1852 / 3600}


@dataclass(frozen=True)
class Reading:
    column: str
    entry: str  # its key in `measure`
    of: str | None
    std: float | str | None
    period: float = 0.0
    fix: bool = False  # it is the latitude or longitude of a position
    unit: float = 0.0  # for a speed and its course, the speed's unit in m/s
    bias: Bias | None = None

    @property
    def paired(self) -> bool:
        """Whether it stands or falls with a second column."""
        return self.fix or bool(self.unit)

    @property
    def bias_state(self) -> str:
        return f"{self.entry}_{'north' if self.of == 'lat' else 'east'}_bias"


def list_readings(measure: list[str] | Mapping[str, object]) -> list[Reading]:
    """The readings in order. A position gives lat and lon, and a velocity speed and course."""
    if isinstance(measure, list):
        return [Reading(name, name, None, None) for name in measure]
    readings = []
    for name, given in measure.items():
        where = f"kalman.measure.{name}"
        table = given if isinstance(given, dict) else {"std": given}
        readings += _readings_of(name, read_settings(Measurement, table, f"{where}."), where)
    if any(each.unit for each in readings) and not any(each.fix for each in readings):
        raise UserError("A speed and a course need a position in kalman.measure too.")
    return readings


def _readings_of(name: str, entry: Measurement, where: str) -> list[Reading]:
    keys = {key for key in entry.__struct_fields__ if getattr(entry, key) is not None} - {"std"}
    if keys <= {"of", "angle"}:
        return [Reading(name, name, entry.of, entry.std, _PERIODS[entry.angle])]
    if keys & {"lat", "lon", "bias"}:
        if not (entry.lat and entry.lon and keys <= {"lat", "lon", "bias"}):
            raise UserError(
                f"{where} is a position, which takes `lat`, `lon` and `std`, and may take `bias`."
            )
        columns = {"lat": entry.lat, "lon": entry.lon}.items()
        return [Reading(it, name, of, entry.std, fix=True, bias=entry.bias) for of, it in columns]
    if not (entry.speed and entry.course and keys <= {"speed", "course", "unit"}):
        raise UserError(f"{where} is a velocity, which takes `speed`, `course`, `unit` and `std`.")
    columns = {"east_rate": entry.speed, "north_rate": entry.course}.items()
    unit = SPEED_UNITS[entry.unit or "m/s"]
    return [Reading(it, name, of, entry.std, unit=unit) for of, it in columns]


def measured_quantities(readings: Sequence[Reading]) -> list[str]:
    """The quantities that readings name outright, and not within a formula or by a derivative."""
    direct = [each for each in readings if not each.paired and (each.of or "_").isidentifier()]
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
        if any(each.std is not None or each.paired for each in readings):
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
    if reading.bias:
        return variable("state", text) + variable("state", reading.bias_state)
    if reading.unit:
        if text not in states:
            raise UserError(f"{where} needs a motion with the states east_rate and north_rate.")
        return variable("state", text) / reading.unit
    if reading.fix or (reading.of is None and text in states):
        return variable("state", text)
    formula = scope.parse(text, f"{where}.of") if reading.of else None
    if formula is None or not formula.names("state"):
        raise UserError(
            f"{where} measures {text!r}, which involves no state. Say what it measures with `of` "
            f"or `H`, or add to `quantities` or `states`. {suggestion(text, states)}"
        )
    return formula
