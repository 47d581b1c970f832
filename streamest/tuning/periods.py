"""Finds a log's cycles, and how many harmonics each needs, from its spectrum."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import fft, ndimage

from streamest.tuning.likelihood import Tracks

CALENDAR = (3600.0, 86_400.0, 7 * 86_400.0, 365.25 * 86_400.0)
MOST_HARMONICS = 24  # of all seasons together

_FEWEST_CYCLES, _AMPLE_CYCLES = 2.0, 12.0
_PADDING = 8  # frequencies for each one that the log can tell apart
_MOST_STRETCHES, _MOST_STEPS = 16, 2**16
_LONGEST_GAP = 2000  # usual steps. Beyond it a stamp may be wrong, and the phase with it.
# Power, over its mean at nearby frequencies.
_WORTH_A_HARMONIC, _CLEAR_PEAK = 3.0, 12.0


@dataclass(frozen=True)
class Season:
    period: float
    harmonics: int


@dataclass(frozen=True)
class Spectrum:
    """The periodogram of the readings' changes, over its own local level."""

    frequencies: np.ndarray
    power: np.ndarray
    span: float  # of the longest stretch of rows
    step: float

    @classmethod
    def of(cls, tracks: Tracks, columns: Sequence[str]) -> "Spectrum":
        step = tracks.usual_step
        by_column = [_even_changes(tracks, column, step) for column in columns]
        longest = max((len(each) for stretches in by_column for each in stretches), default=1)
        size = fft.next_fast_len(_PADDING * longest, real=True)
        power = np.zeros(size // 2 + 1)
        for stretches in filter(None, by_column):
            # A cycle of any one reading counts, and keys pool their evidence.
            excess = sum(_relative_power(each, size) - 1 for each in stretches)
            power = np.maximum(power, 1 + excess / len(stretches) ** 0.75)
        return cls(fft.rfftfreq(size, step), power, longest * step, step)

    def at(self, frequencies: np.ndarray) -> np.ndarray:
        return np.asarray(np.interp(frequencies, self.frequencies, self.power))

    def harmonics(self, period: float, others: Sequence[Season], most: int) -> tuple[int, float]:
        """How many are worth their states, if at most `most` may be new, and what they gain."""
        # At the Nyquist frequency a harmonic's sine is never seen, and so never known.
        numbers = np.arange(1, min(math.ceil(period / self.step / 2 - 0.01), 4 * MOST_HARMONICS))
        is_new = ~self._are_among(numbers / period, others)
        gains = (is_new * (self.at(numbers / period) - _WORTH_A_HARMONIC)).cumsum()
        gains = gains[is_new.cumsum() <= most]
        return (int(np.argmax(gains)) + 1, float(gains.max())) if len(gains) else (1, 0.0)

    def strongest_period(self, others: Sequence[Season]) -> float | None:
        """That of the highest peak which `others` leave, or of a cycle whose harmonic it is."""
        frequencies = self.frequencies
        is_open = (frequencies * self.span > 2 * _FEWEST_CYCLES) & (frequencies * self.step < 0.45)
        power = np.where(is_open & ~self._are_among(frequencies, others), self.power, 0.0)
        for season in others:  # a strong peak leaks into the frequencies beside it
            harmonics = np.rint(frequencies * season.period).clip(min=1) / season.period
            apart = np.maximum(np.abs(frequencies - harmonics) * self.span, 1.0)
            power -= self.at(harmonics) / apart**2
        # Slow swings raise the lowest frequencies above their local level, so those need more.
        weighed = power * np.minimum(frequencies * self.span / _AMPLE_CYCLES, 1.0) ** 2
        if weighed.max() < _CLEAR_PEAK:
            return None
        lower = frequencies[np.argmax(weighed)] / np.arange(1, 13)
        is_peak = np.interp(lower, frequencies, weighed) >= 0.6 * _CLEAR_PEAK
        # A clear peak at just a half or a third of the frequency is no slow swing.
        is_peak[1:3] |= np.interp(lower[1:3], frequencies, power) >= _CLEAR_PEAK
        return self.refined(1 / lower[is_peak].min())

    def refined(self, period: float) -> float:
        """The nearby period with the most power, or a whole number of steps that has as much."""
        whole = self.step * round(period / self.step)
        periods = 1 / (1 / period + np.linspace(-0.5, 0.5, 201) / self.span)
        numbers = np.arange(1, max(2, min(9, int(period / self.step / 2))))
        power = self.at(numbers / np.array([*periods, whole])[:, None]).sum(axis=1)
        return whole if power[-1] > 0.95 * power.max() else float(periods[np.argmax(power)])

    def _are_among(self, frequencies: np.ndarray, seasons: Sequence[Season]) -> np.ndarray:
        found = np.zeros(len(frequencies), bool)
        for season in seasons:
            nearest = np.rint(frequencies * season.period).clip(1, season.harmonics)
            found |= np.abs(frequencies - nearest / season.period) * self.span < 3
        return found


def find_periods(spectrum: Spectrum, by_calendar: bool) -> list[float]:
    """Up to three that may be worth having: days, weeks and years if `by_calendar`, and others."""
    periods = [
        period
        for period in CALENDAR * by_calendar
        if 2.5 * spectrum.step < period <= spectrum.span / _FEWEST_CYCLES
    ]
    found: list[Season] = []
    for period in periods:
        count, gain = spectrum.harmonics(period, found, MOST_HARMONICS)
        # A day's harmonics are a week's too, but tell nothing about the week.
        explained = [Season(it.period, 10**6) for it in found]
        if min(gain, spectrum.harmonics(period, explained, MOST_HARMONICS)[1]) > _WORTH_A_HARMONIC:
            found.append(Season(period, count))
    while len(found) < 3:
        other = spectrum.strongest_period([Season(it.period, 10**6) for it in found])
        if other is None or any(_divides(other, it.period) for it in found):
            break
        found.append(Season(other, spectrum.harmonics(other, found, MOST_HARMONICS)[0]))
    return sorted(season.period for season in found)


def with_harmonics(spectrum: Spectrum, periods: Sequence[float]) -> list[Season]:
    """The seasons of these periods, in their order, sharing the harmonics that are allowed."""
    seasons: list[Season] = []
    left = MOST_HARMONICS
    for number, period in enumerate(periods):
        later = periods[number + 1 :]
        # A longer season that came first must leave a shorter one its own frequency.
        below = [math.ceil(period / it - 0.01) - 1 for it in later if it < period]
        most = max(1, min([left // 2 if later else left, *below]))
        seasons.append(Season(period, spectrum.harmonics(period, seasons, most)[0]))
        left -= seasons[-1].harmonics
    return seasons


def _divides(period: float, longer: float) -> bool:
    return abs(longer / period - max(round(longer / period), 1)) < 0.03


def _even_changes(tracks: Tracks, column: str, step: float) -> list[np.ndarray]:
    """A column's change at each step, for the longest stretches over which the clock runs on."""
    values, times = tracks.given.columns[column], tracks.times
    seen = np.flatnonzero(np.isfinite(values + times))
    # One wrong stamp is out of order with a neighbour, while those on its two sides agree.
    gaps, across = np.diff(times[seen]), times[seen[2:]] - times[seen[:-2]]
    is_wrong = (np.minimum(gaps[:-1], gaps[1:]) < 0) & (across > 0)
    seen = np.delete(seen, 1 + np.flatnonzero(is_wrong))
    gaps = np.diff(times[seen])
    breaks = (gaps < 0) | (gaps > _LONGEST_GAP * step) | (np.diff(tracks.slots[seen]) != 0)
    stretches = sorted(np.split(seen, 1 + np.flatnonzero(breaks)), key=len, reverse=True)
    found = []
    for rows in stretches[:_MOST_STRETCHES]:
        if len(rows) < max(16, len(stretches[0]) / 4):
            break
        elapsed = (times[rows] - times[rows[0]]) / step
        grid = np.arange(min(round(elapsed[-1]) + 1, _MOST_STEPS))
        changes = np.diff(np.interp(grid, elapsed, values[rows]))
        if changes.any():  # steps and wild values would drown the cycles
            limit = 3 * np.quantile(np.abs(changes[changes != 0]), 0.9)
            found.append(changes.clip(-limit, limit) / limit)
    return found


def _relative_power(changes: np.ndarray, size: int) -> np.ndarray:
    power = np.abs(fft.rfft(changes - changes.mean(), size)) ** 2
    every = size // len(changes)
    medians = ndimage.median_filter(power[every::every], 41, mode="mirror")
    level = np.interp(np.arange(len(power)) / every - 1, np.arange(len(medians)), medians)
    # Chance alone makes a power exponential, and the median of that is ln 2 of its mean.
    return np.asarray(power / (level / math.log(2) + 1e-9 * power.mean() + 1e-300))
