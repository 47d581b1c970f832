"""Gives each column of a log its role, or the reason why it has none."""

from dataclasses import dataclass, field, replace

import numpy as np
import polars as pl

from streamest.errors import UserError
from streamest.tuning.guesses import Gps, Measured, quoted
from streamest.tuning.guessing.gps import Track, find_position
from streamest.tuning.guessing.keys import guess_key
from streamest.tuning.guessing.names import TIME, suggests
from streamest.tuning.guessing.readings import COUNTER, TWO_VALUES, angle_unit, why_no_reading
from streamest.tuning.guessing.sample import Sample
from streamest.tuning.guessing.times import Clock, TimeGuess, guess_time
from streamest_connectors.batch import Degrees, Request, TimeSpec
from streamest_connectors.parsing.names import locate

_MOST_READINGS, _MOST_FEATURES = 8, 32
_CLOCK = "another clock"


@dataclass(frozen=True)
class Wishes:
    """What the user has settled. Whatever is empty is guessed, and None means there is none."""

    time: TimeSpec | None = field(default_factory=lambda: TimeSpec(()))
    key: tuple[str, ...] | None = ()
    position: tuple[str, str] | None = None
    position_unit: str | None = None
    measure: tuple[str, ...] = ()
    motion: str | None = None
    target: str | None = None
    features: tuple[str, ...] = ()
    output: str | None = None


@dataclass
class Columns:
    time: TimeSpec | None = None
    time_in_sample: TimeSpec | None = None  # which may need a format where the whole log does not
    key: tuple[str, ...] = ()
    measured: Measured = field(default_factory=Measured)  # for a Kalman filter
    features: tuple[str, ...] = ()  # for a regression
    degrees: dict[str, Degrees] = field(default_factory=dict)
    needs_sort: bool = False
    left_out: dict[str, str] = field(default_factory=dict)  # the reason, by column
    close_calls: list[tuple[str, list[str]]] = field(default_factory=list)  # with the flags

    def request(self, numbers: list[str]) -> Request:
        return Request(tuple(numbers), self.key or None, self.time, degrees=self.degrees)


def guess_columns(sample: Sample, wishes: Wishes) -> Columns:
    wishes = _as_the_log_spells_them(sample, wishes)
    guess = guess_time(sample, wishes.time) if wishes.time else TimeGuess()
    clock = guess.best
    if clock and wishes.time and not wishes.time.columns and _is_needed(sample, clock, wishes):
        guess, clock = TimeGuess(), None
    found = Columns()
    if clock:
        found.time = replace(clock.spec, format=None) if clock.needs_no_format else clock.spec
        found.time_in_sample = clock.spec
    time_columns = found.time.columns if found.time else ()
    sample.find_far_markers(spared=time_columns)
    others = [name for name in sample.names if name not in (*time_columns, *guess.other_clocks)]
    if guess.rival:
        found.close_calls.append(("the time", _time_flags(guess.rival)))

    found.key = wishes.key or ()
    if wishes.key == ():
        witnesses = [name for name in others if not why_no_reading(sample, name)]
        key = guess_key(sample, clock, witnesses, others)
        found.key = key.columns
        if key.rival:
            found.close_calls.append(("the key", ["--key", key.rival]))
    found.needs_sort = bool(clock and _runs_backwards(sample, clock, found.key))

    reasons = {name: why_no_reading(sample, name, found.key) for name in others}
    reasons |= dict.fromkeys(guess.other_clocks, _CLOCK)
    reasons = {name: reasons.get(name) for name in sample.names if name not in found.key}
    reasons = {name: why for name, why in reasons.items() if name not in time_columns}
    choose = _choose_features if wishes.target else _choose_readings
    used = choose(sample, wishes, found, reasons, clock)
    used += [form.hemisphere for form in found.degrees.values() if form.hemisphere]
    found.left_out = {name: why or "" for name, why in reasons.items() if name not in used}
    return found


def _choose_readings(
    sample: Sample,
    wishes: Wishes,
    found: Columns,
    reasons: dict[str, str | None],
    clock: Clock | None,
) -> list[str]:
    free = [name for name, why in reasons.items() if not why]
    moving = [name for name, why in reasons.items() if why in (None, COUNTER, TWO_VALUES)]
    gps, readings = None, wishes.measure
    if wishes.position or not readings:
        position = find_position(sample, wishes.position, wishes.position_unit, moving)
        if position:
            gps, found.degrees = Gps(position.lat, position.lon), position.degrees
            if position.rival_unit:
                flags = ["--position-unit", position.rival_unit]
                found.close_calls.append(("the unit of the position", flags))
            if clock and position.lat in sample.numbers and position.lon in sample.numbers:
                track = Track(sample, position, clock.seconds, found.key)
                gps = track.completed(gps, [name for name in moving if name not in readings])
    if not gps and not readings:
        # A ramp without noise looks like a counter, but may be all that there is.
        ramps = [
            it
            for it, why in reasons.items()
            if why in (COUNTER, _CLOCK) and it in sample.numbers and not suggests(TIME, it)
        ]
        public = [name for name in free if not name.startswith("_")]
        readings = tuple((public or free or ramps[-1:])[:_MOST_READINGS])
        if not readings:
            raise next(iter(sample.doubts.values()), None) or UserError(
                f"No column looks like a reading. Name one of {quoted(sample.names)} with "
                "--measure."
            )
    angles = {name: unit for name in readings if (unit := angle_unit(sample, name, found.key))}
    found.measured = Measured(readings, angles, gps)
    rest = f"beyond the first {_MOST_READINGS}" if len(readings) == _MOST_READINGS else "metadata"
    rest = "not asked for" if wishes.measure else "beside the position" if gps else rest
    reasons |= dict.fromkeys(free, f"{rest} (--measure)")
    return found.measured.columns


def _choose_features(
    sample: Sample,
    wishes: Wishes,
    found: Columns,
    reasons: dict[str, str | None],
    clock: Clock | None,
) -> list[str]:
    free = [it for it, why in reasons.items() if why in (None, TWO_VALUES) and it != wishes.target]
    # A row that lacks a feature is not learned, so a sparse column would cost most of the log.
    full = [name for name in free if sample.numbers[name].null_count() < 0.2 * sample.height]
    found.features = wishes.features or tuple(full[:_MOST_FEATURES])
    rest = "not asked for" if wishes.features else f"beyond the first {_MOST_FEATURES}"
    reasons |= {name: f"{rest if name in full else 'often missing'} (--feature)" for name in free}
    return [str(wishes.target), *found.features]


def _as_the_log_spells_them(sample: Sample, wishes: Wishes) -> Wishes:
    def spelled(names: tuple[str, ...]) -> tuple[str, ...]:
        places = locate(names, sample.names, "The input")
        return tuple(sample.names[place] for place in places.values())

    position = wishes.position and spelled(wishes.position)
    return replace(
        wishes,
        time=wishes.time and replace(wishes.time, columns=spelled(wishes.time.columns)),
        key=wishes.key and spelled(wishes.key),
        position=(position[0], position[-1]) if position else None,
        measure=spelled(wishes.measure),
        target=wishes.target and spelled((wishes.target,))[0],
    )


def _is_needed(sample: Sample, clock: Clock, wishes: Wishes) -> bool:
    """Whether a counter that could serve as the time must rather be the reading."""
    column = clock.spec.columns[0]
    is_alone = sample.numbers.columns == [column]
    return not clock.is_surely_time and (is_alone or column in (*wishes.measure, wishes.target))


def _runs_backwards(sample: Sample, clock: Clock, key: tuple[str, ...]) -> bool:
    """Or is shuffled. A few late rows are no reason to sort."""
    steps = sample.by_key(clock.seconds, key, pl.first().diff())
    return bool(np.count_nonzero(steps < 0) > max(1, 0.7 * np.count_nonzero(steps > 0)))


def _time_flags(time: TimeSpec) -> list[str]:
    flags = [word for name in time.columns for word in ("--time", name)]
    if time.format:
        return [*flags, "--time-format", time.format]
    return [*flags, "--time-unit", time.unit or "s"] if len(time.columns) == 1 else flags
