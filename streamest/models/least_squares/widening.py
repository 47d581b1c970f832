"""Carries a least-squares state over to a model with more features, which were zero so far."""

from collections.abc import Callable

import numpy as np

from streamest.kernels.least_squares.plan import BLOCKS, FADED, NOISE_MASS, TRACKED
from streamest.models.least_squares.rls import RLSModel


def widen(old: RLSModel, state: np.ndarray, new: RLSModel) -> np.ndarray:
    """The state that `new` would have by now. Its terms are those of `old`, and then more."""
    wide, added, targets = np.zeros(new.width), new.terms - old.terms, len(old.readings)

    def with_terms(rows: np.ndarray, value: float = 0.0) -> np.ndarray:
        return np.insert(rows, [old.terms] * added, value, axis=-1)

    def factor(values: np.ndarray, ridge: float) -> np.ndarray:
        lengths = old.terms, old.size, targets**2, old.size
        pivots, energy, rss, low, packed = np.split(values, np.cumsum(lengths))
        upper = np.zeros((new.terms, old.size))
        upper[np.triu_indices(old.terms, 1, old.size)] = packed
        packed = with_terms(upper)[np.triu_indices(new.terms, 1, new.size)]
        sums = with_terms(pivots, ridge), with_terms(energy, ridge), rss
        return np.concatenate([*sums, with_terms(low), packed])

    def window(values: np.ndarray) -> np.ndarray:
        peaks, energy, rest = np.split(values, [old.terms, old.terms + old.size])
        rows = with_terms(rest[targets:].reshape(-1, old.size + 1))
        return np.concatenate([with_terms(peaks), with_terms(energy), rest[:targets], rows.ravel()])

    l2, faded = old.settings.l2, state[FADED]
    wide[:BLOCKS], wide[TRACKED] = state[:BLOCKS], 0.0
    wide[NOISE_MASS] += added * faded * (l2 > 0)
    first = state[BLOCKS : BLOCKS + old.factor_width]
    wide[BLOCKS : BLOCKS + new.factor_width] = factor(first, l2 * faded)
    converters: dict[str, Callable[[np.ndarray], np.ndarray]] = {
        "sums": lambda values: values,
        "second": lambda values: factor(values, l2 * faded**2),
        "previous": with_terms,
        "guard": lambda values: with_terms(values.reshape(targets + 3, old.terms)).ravel(),
        "window": window,
        "origins": lambda values: np.pad(values, (0, added // old.settings.degree)),
    }
    for name in converters.keys() & old.blocks.keys():
        wide[new.blocks[name]] = converters[name](state[old.blocks[name]])
    return wide
