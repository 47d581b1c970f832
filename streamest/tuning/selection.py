"""Chooses a motion and the parts of a signal, by how well each candidate forecasts."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from streamest.errors import UserError
from streamest.models.kalman.model import build
from streamest.tuning.kalman import Search
from streamest.tuning.likelihood import Tracks
from streamest.tuning.parameters import completed
from streamest.tuning.periods import Season, Spectrum, find_periods, with_harmonics
from streamest.tuning.scoring import Forecasts

GUARDS = {"gate": 0.999, "calibrate": True, "interval": 0.95}

_POLYNOMIALS = ("level", "constant_velocity", "constant_acceleration")
_ROWS, _FEWEST_ROWS = 4000, 1000  # on which the candidates are tried, for all readings and each
_MOST_WORK = 20_000  # rows times their cost, beyond which only the likeliest candidates are tried
_MOST_JUDGED = 3  # readings
_FEWEST_FOR_PARTS = 50  # rows
_WARM_UP = 0.2  # the share of a track in which a model may still be learning its states
# What each further number must gain in deviance: beyond chance, and worth a longer job.
_MARGIN, _MARGIN_PER_ROW = 3.0, 0.001


@dataclass(frozen=True)
class Candidate:
    motion: str
    damped: bool = False
    wanders: bool = False
    seasons: tuple[Season, ...] = ()

    @property
    def size(self) -> int:
        """About how many numbers it adds to a level."""
        order = _POLYNOMIALS.index(self.motion) if self.motion in _POLYNOMIALS else 0
        return order + self.damped + 2 * self.wanders + 2 * len(self.seasons)

    @property
    def cost(self) -> float:
        """Of a row, over that of one without seasons."""
        return 1 + (sum(season.harmonics for season in self.seasons) / 8) ** 2

    def table(self) -> dict[str, Any]:
        seasons = [{"period": it.period, "harmonics": it.harmonics} for it in self.seasons]
        table: dict[str, Any] = {"motion": self.motion}
        table |= {"damping": 1.0} if self.damped else {}
        table |= {"seasons": seasons} if seasons else {}
        return table | ({"wander": {}} if self.wanders else {})


class Contest:
    """Each entry of `measure` is a filter of its own, so each is fitted alone.

    Parameters
    ----------
    measure
        As in a job, without noise levels.
    tracks
        The rows to choose by.
    spectrum
        Of those rows.
    by_calendar
        Whether their times are seconds, in which to look for days, weeks and years.
    """

    def __init__(
        self,
        measure: Mapping[str, dict[str, Any]],
        tracks: Tracks,
        spectrum: Spectrum,
        by_calendar: bool,
    ) -> None:
        self._measure, self._spectrum = measure, spectrum
        self._periods = find_periods(spectrum, by_calendar)
        self._judged = list(measure)[:_MOST_JUDGED]
        rows = max(_ROWS // len(self._judged), _FEWEST_ROWS)
        cycles = round(3 * max(self._periods, default=0) / tracks.usual_step)
        self._samples = {
            name: tracks.sample(entry.get("lat", name), rows, max(rows // 2, cycles))
            for name, entry in measure.items()
        }
        self._searches: dict[tuple[Candidate, str], Search] = {}
        self._losses: dict[Candidate, np.ndarray] = {}

    def winner(self, motion: str | None) -> Candidate:
        """`motion` is the user's own choice, if any."""
        plain = [Candidate(name) for name in ([motion] if motion else _POLYNOMIALS)]
        best = self._best(plain)
        if min(map(len, self._samples.values())) < _FEWEST_FOR_PARTS:
            return best
        others = [] if motion else [Candidate("constant_velocity", damped=True)]
        if any("lat" in entry or "angle" in entry for entry in self._measure.values()):
            return self._best([best, *others])  # parts do not add up on a sphere or a circle
        others = [*plain[:2], *others]
        others += [replace(it, wanders=True) for it in others]
        best = self._best([best, *others])
        if not (seasons := self._best_seasons(Candidate(motion or "level", wanders=True))):
            return best
        rows = sum(len(self._samples[name]) for name in self._judged)
        if rows * replace(best, seasons=seasons).cost > _MOST_WORK and not motion:
            others = [Candidate("level", wanders=True), Candidate("constant_velocity", damped=True)]
        return self._best([best, *(replace(it, seasons=seasons) for it in others)])

    def search(self, candidate: Candidate, name: str) -> Search:
        """The candidate's rough fit to one entry of `measure`."""
        if (candidate, name) not in self._searches:
            tracks, measure = self._samples[name], {name: self._measure[name]}
            table = completed(candidate.table() | GUARDS | {"measure": measure})
            search = Search.begin(table, build(table, "", list(tracks.given.columns)), tracks)
            search = search.from_typical()
            if candidate == Candidate(candidate.motion):
                search = search.started()
            search = search.with_jumps().recentred().descended(roughly=True)
            self._searches[candidate, name] = search
        return self._searches[candidate, name]

    def _best_seasons(self, base: Candidate) -> tuple[Season, ...]:
        best = base
        for period in self._periods:
            seasons = with_harmonics(self._spectrum, [*(it.period for it in best.seasons), period])
            best = self._best([best, replace(best, seasons=tuple(seasons))])
        return best.seasons

    def _best(self, candidates: Sequence[Candidate]) -> Candidate:
        """All are judged on the same rows. One that forecasts far fewer of them is out."""
        losses = np.array([self._losses_of(candidate) for candidate in candidates])
        known = np.isfinite(losses)
        able = known.sum(axis=1) >= 0.8 * known.sum(axis=1).max()
        judged = known[able].all(axis=0)
        margin = _MARGIN * len(self._judged) + _MARGIN_PER_ROW * judged.sum()
        totals = losses[:, judged].sum(axis=1) + [margin * it.size for it in candidates]
        return candidates[int(np.argmin(np.where(able, totals, np.inf)))]

    def _losses_of(self, candidate: Candidate) -> np.ndarray:
        if candidate not in self._losses:
            try:
                losses = [self._losses_on(self.search(candidate, name)) for name in self._judged]
                self._losses[candidate] = np.concatenate(losses)
            except UserError:
                if not self._losses:  # the simplest has failed, so the log is at fault
                    raise
                self._losses[candidate] = np.nan * next(iter(self._losses.values()))
        return self._losses[candidate]

    @staticmethod
    def _losses_on(search: Search) -> np.ndarray:
        tracks, model = search.tracks, search.model_at(search.point, interval=GUARDS["interval"])
        losses = Forecasts.of(model, tracks).losses(tracks.slots)
        return losses[:, tracks.positions >= _WARM_UP * tracks.lengths].ravel()
