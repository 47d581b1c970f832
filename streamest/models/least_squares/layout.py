"""The named parts of a least-squares state, and how they follow its terms and targets."""

import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from streamest.kernels.least_squares import contest, opening, uncertainty
from streamest.models.state import CLOCK, Part, Schema, count

# The axes of a part. A design row has a column for each term and then for each target.
TERM, TARGET, COLUMN, UPPER = "term", "target", "column", "upper"
Axes = tuple[str | int, ...]

FACTOR_PARTS: dict[str, Axes] = {
    "pivots": (TERM,),
    "energy": (COLUMN,),
    "rss": (TARGET, TARGET),
    "low_digits": (COLUMN,),
    "upper": (UPPER,),
}
_WEIGHTED_COLUMN, _KEPT_COLUMN = "weighted column", "kept column"
_FURTHER_VALUES = {COLUMN: 0, _WEIGHTED_COLUMN: 1, _KEPT_COLUMN: opening.EXTRAS}


@dataclass(frozen=True)
class Shape:
    """What decides the parts of one fit. Their order is the one that the kernels rely on."""

    terms: int
    targets: int
    sandwich: bool = False  # whether there is a second factor
    lagged: bool = False
    guarded: bool = False
    kept: int = 0  # design rows
    origins: int = 0
    origins_in_format_1: bool = True
    gated: bool = False
    calibrated: bool = False
    more: tuple[Part, ...] = ()

    @property
    def size(self) -> int:
        return self.terms + self.targets

    @property
    def opening_rows(self) -> int:
        return self.terms + max(32, self.terms)

    @functools.cached_property
    def schema(self) -> Schema:
        return Schema([*CLOCK, *(part for part, _ in self.parts)])

    @functools.cached_property
    def parts(self) -> list[tuple[Part, Axes]]:
        """All but the clock."""
        fit, added = list(self._fit_parts()), list[tuple[Part, Axes]]()
        if self.gated:
            added += self._gate_parts()
            added += [(replace(part, name=f"rival_{part.name}"), axes) for part, axes in fit]
        return fit + [(replace(part, in_format_1=False), axes) for part, axes in added]

    def _part(self, name: str, *axes: str | int) -> tuple[Part, Axes]:
        lengths = {axis: self.size + more for axis, more in _FURTHER_VALUES.items()}
        lengths |= {TERM: self.terms, TARGET: self.targets}
        lengths[UPPER] = self.terms * (self.terms - 1) // 2 + self.terms * self.targets
        size = math.prod(axis if isinstance(axis, int) else lengths[axis] for axis in axes)
        return Part(name, size, in_format_1=True), axes

    def _fit_parts(self) -> Iterator[tuple[Part, Axes]]:
        yield count("count", in_format_1=True), ()
        yield from map(self._part, ("mass", "noise_mass", "residuals", "residuals_squared"))
        yield from map(self._part, ("faded", "age", "correlation"))
        yield count("unit_noise", 1, in_format_1=True), ()
        yield count("held", self.terms * self.guarded, in_format_1=True), ()
        yield self._part("downdates")
        yield count("tracked", in_format_1=True), ()
        yield self._part("tracked_dof")
        yield from (self._part(name, *axes) for name, axes in FACTOR_PARTS.items())
        yield from (self._part(name, TARGET) for name in ("target_sums", "cusums"))
        yield self._part("covariance", self.terms * (self.terms + 3) // 2)
        if self.sandwich:
            yield from (self._part(f"second_{name}", *axes) for name, axes in FACTOR_PARTS.items())
        if self.lagged:
            yield self._part("previous", COLUMN)
        if self.guarded:
            yield self._part("guarded_solution", TARGET, TERM)
            yield from (self._part(name, TERM) for name in ("peaks", "levels", "contradictions"))
        if self.kept:
            yield self._part("peak_pivots", TERM)
            yield self._part("peak_energy", COLUMN)
            yield self._part("peak_rss", TARGET)
            yield self._part("window", self.kept, _WEIGHTED_COLUMN)
        if self.origins:
            yield Part("origins", self.origins, in_format_1=self.origins_in_format_1), ()
        if self.calibrated:
            yield Part("calibration", uncertainty.CALIBRATION), ()
        yield from ((part, ()) for part in self.more)

    def _gate_parts(self) -> Iterator[tuple[Part, Axes]]:
        yield count("contest_rows"), ()
        yield self._part("contest", contest.SURPRISE_RATE - contest.ODDS)
        yield self._part("surprises", contest.RUNS - contest.SURPRISE_RATE)
        yield self._part("surprise_runs", TERM)
        yield count("opening_kept"), ()
        yield count("opening_length"), ()
        yield self._part("opening_schedule", opening.RING - opening.NEXT_REVIEW)
        yield self._part("opening_rows", self.opening_rows, _KEPT_COLUMN)


def sources(old: Shape, new: Shape, terms: Sequence[int], targets: Sequence[int]) -> np.ndarray:
    """For each value of a `new` state, its place in an `old` one, or -1 if it has none.

    `terms` and `targets` give the old number of each new one, or -1. The factors come out right
    only if the old terms keep their order, and those left out were always zero.
    """
    columns = [*terms, *(old.terms + target for target in targets)]
    along = {TERM: (old.terms, terms), TARGET: (old.targets, targets)}
    for axis, more in _FURTHER_VALUES.items():
        along[axis] = old.size + more, [*columns, *range(old.size, old.size + more)]
    found, everywhere = np.full(new.schema.width, -1), np.arange(old.schema.width)
    old_axes = {part.name: axes for part, axes in old.parts}
    for name, axes in [*((part.name, ()) for part in CLOCK), *((p.name, a) for p, a in new.parts)]:
        if name not in old.schema or name not in new.schema:
            continue
        places = everywhere[old.schema[name]]
        if axes == (UPPER,):
            square = np.full((old.terms + 1, old.size + 1), -1)
            square[:-1, :-1][~np.tri(old.terms, old.size, dtype=bool)] = places
            square = square.take(terms, 0).take(columns, 1)
            places = square[~np.tri(new.terms, new.size, dtype=bool)]
        elif axes:
            places = places.reshape(
                [along[a][0] if isinstance(a, str) else a for a in old_axes[name]]
            )
            for index, kind in enumerate(axes):
                if isinstance(kind, str):
                    padded = np.insert(places, places.shape[index], -1, axis=index)
                    places = padded.take(along[kind][1], index)
        if places.size == new.schema.parts[name].size:
            found[new.schema[name]] = places.ravel()
    return found
