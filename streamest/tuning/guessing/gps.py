"""Finds a position, and the speed, course and accuracy that its own track bears out."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import polars as pl

from streamest.tuning.guesses import Gps, SpeedUnit
from streamest.tuning.guessing.names import named, suggests
from streamest.tuning.guessing.sample import Sample
from streamest_connectors.batch import Degrees, Request

_LATITUDE = r"\b(gps)?lat(itude|itud|d)?(\d|\b)|\bbreite"
_LONGITUDE = r"\b(gps)?(lon|lng|long|longitude|longitud|lond)(\d|\b)|\blänge"
_OF_ANOTHER_QUANTITY = (
    r"\b(accuracy|acc|error|err|std|sd|sigma|var|variance|vertical|vert|wind|air)\b"
)
_ACCURACY = (
    r"^(?!.*\b(vertical|vert|v|speed|bearing|heading|course|alt\w*)\b)"
    r".*\b(accuracy|eph|hacc|h acc|ehpe|hpe)\b"
)
_SPEED = r"\b(speed|spd|sog|velocity|vel|groundspeed|gspeed)\b"
_COURSE = r"\b(course|cog|bearing|heading|hdg|track|trk|direction|gcrs)\b"
_EAST = r"\b(v|vel|velocity) ?(e|east)\b|\beast\w* vel"
_NORTH = r"\b(v|vel|velocity) ?(n|north)\b|\bnorth\w* vel"
_SPEED_UNITS: dict[SpeedUnit, tuple[float, str]] = {
    "m/s": (1.0, r"\b(m s|mps|ms)\b"),
    "km/h": (1 / 3.6, r"\b(km h|kmh|kph|kmph)\b"),
    "knots": (1852 / 3600, r"\b(knots?|kn|kts?)\b"),
    "mph": (0.44704, r"\bmph\b"),
}
POSITION_UNITS = {
    "degrees": Degrees(),
    "minutes": Degrees(minutes=True),
    "1e-5": Degrees(1e-5),
    "1e-6": Degrees(1e-6),
    "1e-7": Degrees(1e-7),
    "semicircles": Degrees(180 / 2**31),
    "radians": Degrees(180 / math.pi),
}
_METRES_PER_DEGREE = 111_195.0
_LAG = 5  # rows over which a velocity is taken, so that the noise of single fixes fades


@dataclass
class Position:
    lat: str
    lon: str
    degrees: dict[str, Degrees] = field(default_factory=dict)  # for `input.degrees`
    rival_unit: str | None = None


def find_position(
    sample: Sample, given: tuple[str, str] | None, unit: str | None, free: Sequence[str]
) -> Position | None:
    """`free` are the columns of numbers that change, and `unit` is one of `POSITION_UNITS`."""
    lats, lons = (
        [name for name in named(pattern, free) if not suggests(_OF_ANOTHER_QUANTITY, name)]
        or [name for name in free if _has_letters(sample, name, letters)]
        for pattern, letters in ((_LATITUDE, "NS"), (_LONGITUDE, "EW"))
    )
    for lat, lon in [given] if given else itertools.product(lats, lons):
        if lat == lon or lat not in sample.numbers or lon not in sample.numbers:
            continue
        if units := [unit] if unit else _possible_units(sample, lat, lon):
            forms = {
                name: _with_hemisphere(POSITION_UNITS[units[0]], sample, name, letters)
                for name, letters in ((lat, "NS"), (lon, "EW"))
            }
            degrees = {name: form for name, form in forms.items() if form != Degrees()}
            return Position(lat, lon, degrees, next(iter(units[1:]), None))
    return Position(*given) if given else None


def _possible_units(sample: Sample, lat: str, lon: str) -> list[str]:
    north, east = (np.abs(sample.values(name)) for name in (lat, lon))
    sizes = np.quantile(north, 0.9), np.quantile(east, 0.9)

    def fits(unit: str, least: float = 0) -> bool:
        scale = POSITION_UNITS[unit].scale
        largest = max(sizes[0] * scale / 90, sizes[1] * scale / 180)
        return bool(least < largest <= 1)

    hints = {"radians": r"\brad", "semicircles": "semicircle"}
    hints |= {f"1e-{power}": rf"\b1?e ?{power}\b" for power in (5, 6, 7)}
    if hinted := [unit for unit, hint in hints.items() if suggests(hint, lat) and fits(unit)]:
        return hinted
    if sizes[0] <= 90 and sizes[1] <= 360:
        return ["degrees"]
    if sample.is_whole(lat) and sample.is_whole(lon):
        return [unit for unit in ("1e-5", "1e-6", "1e-7", "semicircles") if fits(unit)][:2]
    is_packed = all(np.mean(it % 100 < 60) > 0.98 for it in (north, east))
    return ["minutes"] * bool(is_packed and sizes[0] <= 9000 and sizes[1] <= 18_000)


def _has_letters(sample: Sample, name: str, letters: str) -> bool:
    column = sample.cells[name].drop_nulls().head(100)
    pattern = rf"[.,]\d{{3,}}\W* ?[{letters}]$|°.*[{letters}]$|^[{letters}] ?\d"
    return column.dtype == pl.String and column.str.contains(pattern).sum() > len(column) / 2


def _with_hemisphere(form: Degrees, sample: Sample, name: str, letters: str) -> Degrees:
    at = sample.names.index(name)
    for other in sample.names[at + 1 : at + 3] + sample.names[max(0, at - 1) : at]:
        cells = sample.cells[other].drop_nulls().cast(pl.String).str.strip_chars()
        if cells.str.to_uppercase().is_in(list(letters)).sum() > 0.9 * len(cells):
            return Degrees(form.scale, form.minutes, other)
    return form


class Track:
    """The velocity that the positions themselves show, to test other columns against."""

    def __init__(
        self, sample: Sample, position: Position, seconds: np.ndarray, keys: Sequence[str]
    ) -> None:
        self._sample, self._keys = sample, keys
        batch = sample.read(Request((position.lat, position.lon), degrees=position.degrees))
        lat, lon = np.full((2, sample.height), np.nan)
        rows = np.delete(np.arange(sample.height), [it.where["row"] for it in batch.rejects])
        lat[rows], lon[rows] = batch.numbers.to_numpy().T
        with np.errstate(all="ignore"):
            pace = _METRES_PER_DEGREE / self._change(seconds)
            self._north = self._change(lat) * pace
            self._east = self._change(lon) * np.cos(np.radians(lat)) * pace
        self._speed = np.hypot(self._east, self._north)

    def completed(self, gps: Gps, free: Sequence[str]) -> Gps:
        """With those of the free columns that agree with the track."""
        accuracy = next((it for it in named(_ACCURACY, free) if self._is_in_metres(it)), None)
        free = [name for name in free if not suggests(_OF_ANOTHER_QUANTITY, name)]
        gps = replace(gps, accuracy=accuracy)
        for east, north in itertools.product(named(_EAST, free), named(_NORTH, free)):
            stated = self._mean(self._column(east)) + 1j * self._mean(self._column(north))
            ratio = self._ratio(self._east + 1j * self._north, stated)
            if abs(ratio - 1) < 0.25:
                return replace(gps, velocity=(east, north))
        for name in named(_SPEED, free):
            if unit := self._speed_unit(name):
                course = next(filter(self._is_course, named(_COURSE, free)), None)
                return replace(gps, speed=name, speed_unit=unit, course=course)
        return gps

    def _speed_unit(self, name: str) -> SpeedUnit | None:
        ratio = self._ratio(self._speed, self._mean(self._column(name))).real
        stated = [unit for unit, (_, hint) in _SPEED_UNITS.items() if suggests(hint, name)]
        if not ratio > 0:
            return None
        misfits = {it: abs(math.log(ratio / _SPEED_UNITS[it][0])) for it in stated or _SPEED_UNITS}
        best = min(misfits, key=misfits.__getitem__)
        return best if misfits[best] < (0.7 if stated else 0.15) else None

    def _is_course(self, name: str) -> bool:
        angle = np.radians(self._column(name))
        stated = self._mean(np.sin(angle)) + 1j * self._mean(np.cos(angle))
        with np.errstate(all="ignore"):
            turn = (self._east + 1j * self._north) / self._speed * stated.conj()
        brisk = turn[np.isfinite(turn) & (self._speed >= _median(self._speed))]
        return bool(_median(brisk.real) > 0.8)

    def _is_in_metres(self, name: str) -> bool:
        return bool(
            0.005 < _median(self._sample.values(name)) < 200 and not suggests(r"\b[mc]m\b", name)
        )

    def _ratio(self, found: np.ndarray, stated: np.ndarray) -> complex:
        """The usual ratio, over the faster rows."""
        known = np.isfinite(found) & np.isfinite(stated) & (stated != 0)
        found, stated = found[known], stated[known]
        ratios = (found / stated)[np.abs(stated) >= _median(np.abs(stated))]
        return complex(_median(ratios.real), _median(ratios.imag))

    def _column(self, name: str) -> np.ndarray:
        return self._sample.numbers[name].to_numpy()

    def _change(self, values: np.ndarray) -> np.ndarray:
        return self._sample.by_key(values, self._keys, pl.first().diff(_LAG))

    def _mean(self, values: np.ndarray) -> np.ndarray:
        return self._sample.by_key(values, self._keys, pl.first().rolling_mean(_LAG + 1))


def _median(values: np.ndarray) -> float:
    finite = values[np.isfinite(values)]
    return float(np.median(finite)) if len(finite) else math.nan
