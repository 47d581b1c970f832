"""The numbers in a `[kalman]` table that can be learned, and where in the table they are."""

import copy
import functools
import math
import operator
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from streamest.errors import UserError, suggestion
from streamest.models.kalman.motions.vehicle import DRIFTS, DWELL, VEHICLE
from streamest_connectors.parsing.spans import span_seconds

Table = Mapping[str, Any]
Path = tuple[str | int, ...]

# A parameter of exactly zero would drop the terms that it multiplies, and their columns.
_NEAR_ZERO = 1e-3


@dataclass(frozen=True)
class Parameter:
    """A number to learn. A search holds a positive one as its logarithm."""

    path: Path
    start: float
    positive: bool = True
    power: int = 1  # of the noise's scale that it grows by: 1 for a std, 2 for a variance, else 0

    @property
    def is_duration(self) -> bool:
        return self.positive and not self.power

    @property
    def is_reading_noise(self) -> bool:
        return self.path[0] == "measure" and self.path[2:] in ((), ("std",))

    @property
    def coordinate(self) -> float:
        return math.log(self.start) if self.positive else self.start

    def value_at(self, coordinate: float) -> float:
        return math.exp(min(coordinate, 700)) if self.positive else float(coordinate)

    @property
    def name(self) -> str:
        """
        >>> Parameter(("measure", "x", "std"), 1).name, Parameter(("Q", 0, 0), 1).name
        ('measure.x.std', 'Q[0][0]')
        """
        return "".join(f"[{at}]" if isinstance(at, int) else f".{at}" for at in self.path)[1:]

    def goes_by(self, name: str) -> bool:
        """By any part of its path, such as `drift` or a reading's name, or by all of it."""
        return name in self.path or self.name == name or self.name.startswith(f"{name}.")


def with_values(table: Table, values: Mapping[Path, Any]) -> dict[str, Any]:
    """A copy of `table` that shares with it whatever has not changed."""
    changed = dict(table)
    for (*way, last), value in values.items():
        inner: Any = changed
        for at in way:
            inner[at] = copy.copy(inner[at])
            inner = inner[at]
        inner[last] = value
    return changed


def completed(table: Table) -> dict[str, Any]:
    """The table, not yet checked, with a start for each number that it leaves out."""
    starts: dict[Path, Any] = {}
    modes, measure = table.get("modes"), table.get("measure")
    if table.get("motion") == VEHICLE:
        starts |= _vehicle_starts(table)
    elif table.get("drift") is None and isinstance(modes, dict):
        for k, (name, mode) in enumerate(modes.items()):
            if isinstance(mode, dict) and mode.get("motion", table.get("motion")):
                starts["modes", name, "drift"] = mode.get("drift", 10.0**k)
    elif table.get("drift") is None and table.get("motion"):
        starts["drift",] = 1.0
    if table.get("R") is None and isinstance(measure, list):
        starts["measure",] = dict.fromkeys(map(str, measure), 1.0)
    elif table.get("R") is None and isinstance(measure, dict):
        for name, entry in measure.items():
            if isinstance(entry, dict):
                starts["measure", name, "std"] = entry.get("std", 1.0)
    if isinstance(seasons := table.get("seasons"), list):
        for number, season in enumerate(seasons):
            given = season if isinstance(season, dict) else {"period": season}
            starts["seasons", number] = _with_defaults(given, harmonics=1, drift=1.0)
    if isinstance(wander := table.get("wander"), dict):
        starts["wander",] = _with_defaults(wander, std=1.0, time=1.0)
    return with_values(table, starts)


def _vehicle_starts(table: Table) -> dict[Path, Any]:
    drift = table.get("drift") or {}
    return {
        ("drift",): DRIFTS | drift if isinstance(drift, dict) else drift,
        ("dwell",): table.get("dwell") or DWELL,
    }


def _with_defaults(given: dict[str, Any], **defaults: float) -> dict[str, Any]:
    return given | {key: value for key, value in defaults.items() if key not in given}


def value_in(table: Table, path: Path) -> Any:
    return functools.reduce(operator.getitem, path, table)  # type: ignore[arg-type]


def starting_table(table: Table, fixed: Collection[str]) -> dict[str, Any]:
    """The table that a fit begins from. It reads every column that any later one may."""
    table = completed(table)
    return with_values(
        table, {parameter.path: parameter.start for parameter in find_parameters(table, fixed)}
    )


def find_parameters(table: Table, fixed: Collection[str] = ()) -> list[Parameter]:
    """Every named parameter, and every noise level that is a number above zero."""
    dynamics = _dynamics(table)
    stds = [level for at, it in dynamics.items() for level in _levels((*at, "drift"), it)]
    for name, entry in _items(table.get("measure")):
        if isinstance(entry, dict):
            stds.append((("measure", name, "std"), entry.get("std")))
            stds += _levels(("measure", name, "bias", "std"), dict(_items(entry.get("bias"))))
        else:
            stds.append((("measure", name), entry))
    stds += _levels_of_parts(table)
    variances = [it for at, each in dynamics.items() for it in _diagonal((*at, "Q"), each)]
    variances += _diagonal(("R",), table)
    named = _named_parameters(table, [value for _, value in [*stds, *variances]])

    found = [Parameter(at, value) for at, value in stds if _is_positive(value)]
    found += _durations(table)
    # Whoever names some parameters means the other numbers in the matrices as they stand.
    found += named or [Parameter(at, it, power=2) for at, it in variances if _is_positive(it)]
    for name in fixed:
        if name != "jumps" and not any(parameter.goes_by(name) for parameter in found):
            known = (parameter.name for parameter in found)
            raise UserError(f"There is no {name!r} to hold fixed. {suggestion(name, known)}")
    return [parameter for parameter in found if not any(map(parameter.goes_by, fixed))]


def _levels_of_parts(table: Table) -> Iterator[tuple[Path, Any]]:
    seasons, regressors = table.get("seasons"), dict(_items(table.get("regressors")))
    for number, season in enumerate(seasons if isinstance(seasons, list) else ()):
        yield from _levels(("seasons", number, "drift"), dict(_items(season)))
    yield from _levels(("wander", "std"), dict(_items(table.get("wander"))))
    for column in regressors:
        yield from _levels(("regressors", column), regressors)


def _durations(table: Table) -> Iterator[Parameter]:
    spans = _levels(("damping",), table)
    spans += _levels(("wander", "time"), dict(_items(table.get("wander"))))
    spans += _levels(("dwell",), table) if table.get("motion") == VEHICLE else []
    for name, entry in _items(table.get("measure")):
        bias = dict(_items(entry)).get("bias")
        spans += _levels(("measure", name, "bias", "time"), dict(_items(bias)))
    for path, given in spans:
        seconds = span_seconds(given, f"kalman.{path[0]}") if isinstance(given, str) else given
        if _is_positive(seconds):
            yield Parameter(path, seconds, power=0)


def _dynamics(table: Table) -> dict[Path, Table]:
    """The tables that may say how the state moves: the model's own, and each mode's."""
    modes = {("modes", name): it for name, it in _items(table.get("modes"))}
    return {(): table, **{at: it for at, it in modes.items() if isinstance(it, Mapping)}}


def _named_parameters(table: Table, noise: list[Any]) -> list[Parameter]:
    """One that only the `noise` uses is a noise level too, and so is kept above zero."""
    dynamics = _dynamics(table)
    others = [it.get(key) for it in dynamics.values() for key in ("F", "next", "c", "H", "d", "x0")]
    others += [it.get("of") for _, it in _items(table.get("measure")) if isinstance(it, dict)]
    levels = _names_in(" ".join(it for it in noise if isinstance(it, str))) - _names_in(str(others))
    found = []
    for at, each in dynamics.items():
        for name, value in _items(each.get("parameters")):
            if _is_number(value):
                is_level = value >= 0 and name in levels
                path = (*at, "parameters", name)
                found.append(Parameter(path, value or _NEAR_ZERO, is_level, power=int(is_level)))
    return found


def _levels(path: Path, table: Table) -> list[tuple[Path, Any]]:
    given = table.get(str(path[-1]))
    return [((*path, name), value) for name, value in _items(given)] or [(path, given)]


def _diagonal(path: Path, table: Table) -> Iterator[tuple[Path, Any]]:
    """The formulas on a covariance's diagonal, and the numbers there that can change alone."""
    matrix = table.get(str(path[-1]))
    if not isinstance(matrix, list):
        yield from _levels(path, table)
        return
    for i, row in enumerate(matrix):
        if isinstance(row, list) and i < len(row):
            alone = not any(row[:i] + row[i + 1 :])
            yield (*path, i, i), row[i] if alone or isinstance(row[i], str) else None


def _names_in(formulas: str) -> set[str]:
    return set(re.findall(r"\w+", formulas))


def _items(table: object) -> list[tuple[str, Any]]:
    return list(table.items()) if isinstance(table, Mapping) else []


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def _is_positive(value: Any) -> bool:
    return _is_number(value) and value > 0
