"""The numbers in a `[kalman]` table that can be learned, and where in the table they are."""

import copy
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from streamest.errors import UserError, suggestion

Table = Mapping[str, Any]
Path = tuple[str | int, ...]

# A parameter of exactly zero would drop the terms that it multiplies, and their columns.
_NEAR_ZERO = 1e-3


@dataclass(frozen=True)
class Knob:
    path: Path
    start: float
    positive: bool = True

    @property
    def name(self) -> str:
        """
        >>> Knob(("measure", "x", "std"), 1).name, Knob(("Q", 0, 0), 1).name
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
    """The table, not yet checked, with a start for each drift and `std` that it leaves out."""
    starts: dict[Path, Any] = {}
    modes, measure = table.get("modes"), table.get("measure")
    if table.get("drift") is None and isinstance(modes, dict):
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
    return with_values(table, starts)


def starting_table(table: Table, fixed: Collection[str]) -> dict[str, Any]:
    """The table that a fit begins from. It reads every column that any later one may."""
    table = completed(table)
    return with_values(table, {knob.path: knob.start for knob in find_knobs(table, fixed)})


def find_knobs(table: Table, fixed: Collection[str] = ()) -> list[Knob]:
    """Every named parameter, and every noise level that is a number above zero."""
    dynamics = {(): table} | {("modes", name): it for name, it in _items(table.get("modes"))}
    dynamics = {at: it for at, it in dynamics.items() if isinstance(it, Mapping)}
    levels = [level for at, it in dynamics.items() for level in _levels((*at, "drift"), it)]
    for name, entry in _items(table.get("measure")):
        if isinstance(entry, dict):
            levels.append((("measure", name, "std"), entry.get("std")))
        else:
            levels.append((("measure", name), entry))
    variances = [it for at, each in dynamics.items() for it in _diagonal((*at, "Q"), each)]
    variances += _diagonal(("R",), table)
    noise = " ".join(str(value) for _, value in [*levels, *variances] if isinstance(value, str))
    others = [it.get(key) for it in dynamics.values() for key in ("F", "next", "c", "H", "d", "x0")]
    others += [it.get("of") for _, it in _items(table.get("measure")) if isinstance(it, dict)]
    scales = _names_in(noise) - _names_in(str(others))

    knobs = [
        Knob((*at, "parameters", name), value or _NEAR_ZERO, value >= 0 and name in scales)
        for at, each in dynamics.items()
        for name, value in _items(each.get("parameters"))
        if _is_number(value)
    ]
    # Whoever names some parameters means the other numbers in the matrices as they stand.
    numbers = levels if knobs else [*levels, *variances]
    knobs = [Knob(at, value) for at, value in numbers if _is_number(value) and value > 0] + knobs
    for name in fixed:
        if not any(knob.goes_by(name) for knob in knobs):
            known = (knob.name for knob in knobs)
            raise UserError(f"There is no {name!r} to hold fixed. {suggestion(name, known)}")
    return [knob for knob in knobs if not any(map(knob.goes_by, fixed))]


def _levels(path: Path, table: Table) -> list[tuple[Path, Any]]:
    given = table.get(str(path[-1]))
    return [((*path, name), value) for name, value in _items(given)] or [(path, given)]


def _diagonal(path: Path, table: Table) -> Iterator[tuple[Path, Any]]:
    """The formulas on a covariance's diagonal, and the numbers there that can change alone."""
    matrix = table.get(str(path[-1]))
    if not isinstance(matrix, list):
        yield path, matrix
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
