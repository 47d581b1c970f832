"""Chooses the time that makes a log's rows regular and its readings smooth."""

import contextlib
import itertools
import time as wall_clock
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

import numpy as np
import polars as pl

from streamest.errors import UserError
from streamest.tuning.guessing import names
from streamest.tuning.guessing.names import suggests
from streamest.tuning.guessing.sample import Sample
from streamest.tuning.guessing.time_candidates import candidates, is_epoch, readings_of
from streamest_connectors.batch import Request, RowOrigin, TimeSpec, as_kind_of_time
from streamest_connectors.errors import AmbiguousTimes

_CLOSE = 0.06  # in points of evidence
_YEAR = 365 * 86_400


@dataclass
class Clock:
    """One reading of some columns as the time."""

    spec: TimeSpec
    seconds: np.ndarray  # for each row of the sample, or NaN
    is_surely_time: bool  # by its form or its name, unlike a counter
    evidence: float = 0.0
    needs_no_format: bool = False  # rows beyond the sample prove the order of its dates

    @property
    def known(self) -> np.ndarray:
        return np.asarray(self.seconds[~np.isnan(self.seconds)])

    @property
    def direction(self) -> float:
        """1 if every step is forward, and -1 if every step is back."""
        signs = np.sign(np.diff(self.known))
        return float(signs[signs != 0].mean()) if signs.any() else 0.0


@dataclass
class TimeGuess:
    best: Clock | None = None
    rival: TimeSpec | None = None  # nearly as good, and with other steps
    other_clocks: list[str] = field(default_factory=list)


def guess_time(sample: Sample, given: TimeSpec) -> TimeGuess:
    """`given` holds what the user has settled, which may include the columns."""
    doubts: dict[tuple[str, ...], AmbiguousTimes] = {}
    clocks = everything = _plausible(sample, candidates(sample), doubts)
    if given.columns or given.unit or given.format:
        columns = [given.columns] if given.columns else [it.spec.columns for it in clocks]
        specs = [replace(given, columns=it) for it in columns or [(it,) for it in sample.names]]
        if not (given.unit or given.format) and set(given.columns) <= set(sample.names):
            specs = list(readings_of(sample, given.columns))
        clocks = _plausible(sample, specs, doubts, is_named=bool(given.columns))
    clocks = [it for it in clocks if it.is_surely_time] or clocks
    if not clocks:
        if doubts and not given.format:
            raise next(iter(doubts.values()))
        unread = Clock(given, np.full(sample.height, np.nan), True)  # reading it will say why
        return TimeGuess(unread if given.columns else None)
    finest = max(len(np.unique(clock.known)) for clock in clocks)
    for clock in clocks:
        clock.evidence = _evidence(sample, clock, finest)
    best = max(clocks, key=lambda clock: round(clock.evidence, 3))
    close = [it for it in clocks if it.evidence > best.evidence - _CLOSE and _differs(it, best)]
    rival = max(close, key=lambda clock: clock.evidence, default=None)
    if (
        rival
        and not best.needs_no_format
        and best.spec.columns in doubts
        and _is_toss_up(sample, best, rival)
    ):
        raise doubts[best.spec.columns]
    others = [name for it in everything if _is_other_clock(it, best) for name in it.spec.columns]
    others += [
        it for it in sample.numbers.columns if _keeps_step(sample.numbers[it].to_numpy(), best)
    ]
    best.spec = replace(best.spec, timezone=given.timezone)
    return TimeGuess(best, rival.spec if rival else None, others)


def _plausible(
    sample: Sample,
    specs: Iterable[TimeSpec],
    doubts: dict[tuple[str, ...], AmbiguousTimes],
    is_named: bool = False,
) -> list[Clock]:
    clocks: list[Clock] = []
    plain: set[tuple[str, ...]] = set()  # text that needs no format
    for spec in dict.fromkeys(specs):
        if spec.columns in plain or not (is_named or _may_be_time(sample, spec)):
            continue
        try:
            clock = _read(sample, spec)
        except AmbiguousTimes as doubt:
            doubts[spec.columns] = doubt
            clock = _as_the_whole_log_shows(sample, spec)
        except UserError:
            continue
        if clock and np.isnan(clock.seconds).mean() < 0.5 and (is_named or _runs(clock)):
            clocks.append(clock)
            is_text = not any(name in sample.numbers for name in spec.columns)
            if is_text and not spec.format and np.isnan(clock.seconds).mean() < 0.05:
                plain.add(spec.columns)
    return clocks


def _may_be_time(sample: Sample, spec: TimeSpec) -> bool:
    """Spares the cost of reading a column of numbers that go up and down."""
    if len(spec.columns) > 1 or spec.columns[0] not in sample.numbers:
        return True
    if _is_one_of_several_parts(sample, spec.columns[0]):
        return False
    values = sample.values(spec.columns[0])
    direction = Clock(spec, values, False).direction
    is_epoch_sized = any(is_epoch(np.median(values) / 1000**power) for power in range(4))
    return abs(direction) > 0.3 or (is_epoch_sized and suggests(names.TIME, spec.columns[0]))


def _is_one_of_several_parts(sample: Sample, name: str) -> bool:
    """As are an hour and the day that it carries into. Neither alone tells the time."""
    parts = names.named(names.OF_THE_CALENDAR, sample.numbers.columns)
    steps = {it: np.diff(sample.numbers[it].to_numpy()) for it in parts}
    return any(
        (back := steps[fine] < 0).any() and np.median(steps[coarse][back]) == 1
        for fine, coarse in itertools.permutations(parts, 2)
        if name in (fine, coarse)
    )


def _read(sample: Sample, spec: TimeSpec) -> Clock | None:
    request = Request((), time=replace(spec, timezone="UTC"))
    with contextlib.suppress(AmbiguousTimes):  # the other rows may settle it
        if not sample.read(request, 200).height:
            return None
    batch = sample.read(request)
    assert batch.times is not None and isinstance(batch.origin, RowOrigin)
    seconds = np.full(sample.height, np.nan)
    seconds[batch.origin.records] = as_kind_of_time(batch.times, pl.Float64()).to_numpy()
    name = spec.columns[0]
    is_named = any(suggests(names.TIME, it) for it in spec.columns)
    is_dated = is_epoch(np.nanmedian(seconds)) or (spec.format or "").startswith("%Y")
    return Clock(spec, seconds, name not in sample.numbers or is_named or is_dated)


def _as_the_whole_log_shows(sample: Sample, spec: TimeSpec) -> Clock | None:
    """Dates whose order only later rows prove need no format. Either order will do until then."""
    if not (sample.is_partial and sample.is_readable(Request((), time=spec))):
        return None
    clocks = (_read(sample, it) for it in readings_of(sample, spec.columns) if it.format)
    best = min(filter(None, clocks), key=lambda it: np.ptp(it.known), default=None)
    return best and replace(best, needs_no_format=True)


def _runs(clock: Clock) -> bool:
    """A time must change. One that nothing but its values marks must count in equal steps."""
    steps = np.diff(clock.known)
    moves = steps[steps != 0]
    if clock.is_surely_time:
        is_number = bool(clock.spec.format) and "%" in str(clock.spec.format)[-2:]
        return len(moves) > 0 and not (is_number and abs(clock.direction) < 0.3)
    is_part_of_a_day = clock.spec.format == "%H%M" and np.ptp(clock.known) < 22 * 3600
    if len(moves) < max(5, 0.01 * len(steps)) or is_part_of_a_day:
        return False
    return bool(np.median(moves) > 0 and _regularity(moves, 0.02) > 0.9)


def _evidence(sample: Sample, clock: Clock, finest: int) -> float:
    """Points for each sign of a true time. The weights say which signs overrule which."""
    times, spec = clock.known, clock.spec
    distinct = np.unique(times)
    steps = np.diff(distinct) if len(distinct) > 1 else np.ones(1)
    points = 3 * len(times) / sample.height + abs(clock.direction) + 2 * len(distinct) / finest
    points += 0.3 * _regularity(steps, 0.25) + 0.3 * _smoothness(sample, clock)
    points -= 0.1 * np.log10(steps.mean() / np.median(steps))  # a wrong order of a date leaves gaps
    middle, now = np.median(times), wall_clock.time()
    if spec.format and "%y" in spec.format:  # of a short year's readings, the latest in the past
        points -= 0.05 * (1 if middle > now + 86_400 else min((now - middle) / (50 * _YEAR), 0.9))
    is_dated = is_epoch(middle) or "%Y" in (spec.format or "") or middle < -_YEAR
    is_number = len(spec.columns) == 1 and spec.columns[0] in sample.numbers
    points += 0.5 * is_dated + 0.05 * suggests(names.TIME, spec.columns[-1])
    points -= 0.04 * (is_number and bool(spec.format) and not is_dated)
    return float(points - 2 * (spec.columns[0] in sample.envelope))


def _regularity(steps: np.ndarray, tolerance: float) -> float:
    return float(np.isclose(steps, np.median(steps), rtol=tolerance, atol=0).mean())


def _smoothness(sample: Sample, clock: Clock) -> float:
    """From -1 to 1: how much better a reading is interpolated by this time than by its row."""
    before, after = np.diff(clock.seconds)[:-1], np.diff(clock.seconds)[1:]
    usable = before * after > 0
    share, gains = before[usable] / (before + after)[usable], []
    others = (it for it in sample.numbers.columns if not suggests(names.TIME, it))
    for name in [it for it in others if it not in clock.spec.columns][:8]:
        steps = np.diff(sample.numbers[name].to_numpy())
        first, both = steps[:-1][usable], (steps[:-1] + steps[1:])[usable]
        by_time, by_row = (np.nansum(np.abs(first - it * both)) for it in (share, 0.5))
        if by_row and (steps < 0).any():  # a counter or another clock is no witness
            gains.append((by_row - by_time) / (by_row + by_time))
    return float(np.mean(gains)) if gains else 0.0


def _differs(clock: Clock, best: Clock) -> bool:
    """In its steps, or in the day that it takes the same digits for."""
    gaps = (clock.seconds - best.seconds)[~np.isnan(clock.seconds - best.seconds)]
    if clock.spec.columns == best.spec.columns:
        return bool(np.abs(gaps).max(initial=0) > 1e-3)
    return bool(len(gaps) and np.ptp(gaps) > 0.01 * np.ptp(best.known))


def _is_toss_up(sample: Sample, best: Clock, rival: Clock) -> bool:
    """Whether day or month first is a guess that the log's steps depend on."""
    formats = best.spec.format or "", rival.spec.format or ""
    if not all("%d" in format and "%m" in format for format in formats):
        return False
    gaps = rival.seconds - best.seconds
    return sample.is_partial or bool(np.nanmax(gaps) > np.nanmin(gaps) + 1)


def _is_other_clock(clock: Clock, best: Clock) -> bool:
    """Of one in several columns, some may be readings that happen to fit."""
    is_apart = not set(clock.spec.columns) & set(best.spec.columns)
    is_likely = len(clock.spec.columns) == 1 or abs(clock.direction) > 0.9
    return clock.is_surely_time and is_apart and is_likely


def _keeps_step(values: np.ndarray, best: Clock) -> bool:
    """Whether numbers count the time in a usual unit, whatever their name."""
    known = ~np.isnan(values + best.seconds)
    seconds, values = best.seconds[known], values[known]
    if not len(values) or not np.ptp(values) or not np.ptp(seconds):
        return False
    seconds, values = seconds - seconds[0], values - values[0]
    units = (1e-9, 1e-6, 1e-3, 1, 60, 3600, 86_400)
    return any(np.abs(values * unit - seconds).max() < 2e-3 * np.ptp(seconds) for unit in units)
