"""Finds the columns that name a log's sensors: those whose groups put its rows in order."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
import polars as pl

from streamest.tuning.guessing import names
from streamest.tuning.guessing.names import named, suggests
from streamest.tuning.guessing.sample import Sample
from streamest.tuning.guessing.times import Clock

_MOST_PARTS, _MOST_CANDIDATES, _MOST_WITNESSES = 3, 20, 8


@dataclass(frozen=True)
class KeyGuess:
    columns: tuple[str, ...] = ()
    rival: str | None = None  # nearly as good, and with other groups


def guess_key(
    sample: Sample, clock: Clock | None, readings: Sequence[str], free: Sequence[str]
) -> KeyGuess:
    labels = [name for name in free if _has_groups(sample, name)]
    labels.sort(key=lambda name: not suggests(names.KEY, name))
    several = [name for name in labels if sample.cells[name].n_unique() > 1][:_MOST_CANDIDATES]

    repeats = np.full(sample.height, len(readings) > 1)
    for name in readings[:_MOST_WITNESSES]:
        repeats &= np.diff(sample.numbers[name].to_numpy(), prepend=np.nan) == 0

    @cache
    def stalls(keys: tuple[str, ...]) -> float:
        """The share of rows that are no later than one before them, and not its mere repeat."""
        if clock is None:
            return 0.0
        times = pl.Series(clock.seconds * (np.sign(clock.direction) or 1), nan_to_null=True)
        now = pl.first().forward_fill()
        latest = pl.min_horizontal(now, now.shift(-1)).cum_max().shift()  # no lone wrong stamp
        late = sample.by_key(times, keys, (pl.first() <= latest) | (pl.first() == now.shift()))
        return float(np.nansum(late[~repeats])) / sample.height

    @cache
    def jumps(keys: tuple[str, ...], witness: str) -> float:
        steps = np.abs(sample.steps(witness, keys))
        return float(np.nansum(steps) / max(1, np.count_nonzero(~np.isnan(steps)))) + 1e-300

    def merit(keys: tuple[str, ...], name: str) -> float:
        """How many times better the rows are ordered with one more column. 0 if it is no key."""
        more = (*keys, name)
        witnesses = [it for it in readings if it not in more][:_MOST_WITNESSES]
        ratios = [jumps(more, it) / jumps(keys, it) for it in witnesses]
        smoother = 1 / max(float(np.mean(ratios)), 1e-6) if ratios else 1.0
        timelier = (stalls(keys) + 0.005) / (stalls(more) + 0.005)
        is_named, is_number = suggests(names.KEY, name), name in sample.numbers
        if is_number and not is_named:
            # The levels of a coarse reading also group the others, but unevenly, and not in turns.
            helps = (timelier > 3 and smoother > 0.9) or (
                _takes_turns(sample, name) and smoother > 2
            )
            is_key = helps and (_is_even(sample, name) or min(timelier, smoother) > 3)
        else:
            is_key = timelier * smoother > (0.9 if is_named and not keys else 2)
        return timelier * smoother * is_key

    keys: tuple[str, ...] = ()
    rival = None
    while len(keys) < _MOST_PARTS:
        merits = {name: it for name in several if name not in keys and (it := merit(keys, name))}
        if not merits:
            break
        # Named columns are tried first, since a running number for their pairs may not last.
        pool = [it for it in named(names.KEY, merits) if merits[it] > 1.5] or list(merits)
        close = [name for name in pool if merits[name] > max(map(merits.__getitem__, pool)) / 1.2]
        best = min(close, key=lambda name: (name in sample.envelope, name in sample.numbers))
        others = (it for it in close if not _has_same_groups(sample, it, best))
        rival = rival if keys else next(others, None)
        keys += (best,)
    if not keys and sample.is_partial:  # a log sorted by sensor may show only its first here
        constant = [name for name in labels if name not in several and name not in sample.envelope]
        keys = tuple(named(names.KEY, constant)[:_MOST_PARTS])
    return KeyGuess(keys, None if rival in keys else rival)


def _has_groups(sample: Sample, name: str) -> bool:
    column = sample.cells[name]
    return (
        column.null_count() <= 0.1 * len(column)
        and column.n_unique() <= len(column) / 3
        and not column.dtype.is_temporal()
        and (name not in sample.numbers or sample.is_whole(name))
    )


def _takes_turns(sample: Sample, name: str) -> bool:
    values = sample.values(name)
    return bool(np.mean(np.diff(values) ** 2) > 0.3 * values.var())


def _is_even(sample: Sample, name: str) -> bool:
    counts = np.unique(sample.values(name), return_counts=True)[1]
    return bool(np.quantile(counts, 0.1) > 0.3 * counts.max())


def _has_same_groups(sample: Sample, first: str, second: str) -> bool:
    counts = {
        sample.cells[list({*pair})].n_unique() for pair in [(first,), (second,), (first, second)]
    }
    return len(counts) == 1
