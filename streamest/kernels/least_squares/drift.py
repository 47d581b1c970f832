"""Following a drift: the guard against wind-up under forgetting, and the sliding window."""

import numpy as np

from streamest.kernels.least_squares.factor import (
    back_substitute,
    energy_of,
    rotate,
    row_of,
    rss_of,
)
from streamest.kernels.least_squares.plan import (
    COUNT,
    DOWNDATES,
    FACTOR,
    HELD,
    MASS,
    RESIDUALS,
    TRACKED,
    FitPlan,
)
from streamest.kernels.runtime.compiler import inline
from streamest.kernels.runtime.memory import Floats
from streamest.kernels.runtime.simd import dot, fill

# A coefficient is held while the information on it is below this share of its peak,
_HELD_BELOW = 1e-3
# unless the data put it five standard errors away for a whole memory and this many more rows.
_CONTRADICTION, _PATIENCE = 25.0, 10.0
# From this squared distance on, its standard error allows for a change.
_SUSPICION = 6.0
# Below this share of its peak, it is plainly on its way there.
_WANING = 0.2
# Below this share of its column's energy, a pivot is too near rounding to contradict anything.
_UNRELIABLE = 1e-22
# Forgetting takes no pivot below this share of its peak, or to where it would underflow.
_FLOOR, _UNDERFLOW = 1e-40, 1e-200

# A window is factored afresh once a sum has fallen to this share of its peak,
_DIGITS_LOST = 1e-3
# and after this many passes in any case.
_MOST_PASSES = 4


@inline
def _hold(plan: FitPlan, state: Floats, peaks: Floats, contradictions: Floats) -> None:
    """Solve for the coefficients that are not held, given those that are."""
    terms, targets, factor = plan.terms, plan.targets, state + FACTOR
    rss, energy, held = rss_of(plan, factor), energy_of(plan, factor), 0.0
    for i in range(terms - 1, -1, -1):
        row, level = row_of(plan, factor, i), factor[i] / state[MASS]
        starved, contradicted = level < _HELD_BELOW * peaks[i], False
        for target in range(targets):
            values = state + (plan.guard_at + target * terms)
            free = row[terms + target] - dot(row + (i + 1), values + (i + 1), terms - 1 - i)
            if starved and contradictions[i]:
                evidence = factor[i] * (free - values[i]) ** 2 * state[RESIDUALS]
                contradicted |= evidence > _CONTRADICTION * rss[target * (targets + 1)]
            else:
                values[i] = free
        doubted = contradicted and factor[i] > _UNRELIABLE * energy[i]
        contradictions[i] = contradictions[i] + 1.0 if doubted else 1.0 * starved
        if contradictions[i] > state[MASS] + _PATIENCE:
            peaks[i] = level  # which frees it at the next row
        held += starved
    if (held == 0.0) != (state[HELD] == 0.0):
        state[TRACKED] = 0.0
    state[HELD] = held


def guard(plan: FitPlan, state: Floats) -> int:
    """Hold the coefficients on which the input has stopped giving information.

    The factor stays that of weighted least squares: only the reported solution changes. The
    guard's block has that solution, and each term's peak and last information per row, and a
    count: 0 if the term is free, else 1 + the rows in a row that have contradicted it.
    """
    terms, pivots, second = plan.terms, state + FACTOR, state + plan.second_at
    peaks = state + (plan.guard_at + plan.targets * terms)
    levels, per_row, starved = peaks + terms, 1.0 / state[MASS], False
    for i in range(terms):
        level, peak = pivots[i] * per_row, peaks[i]
        # A spike raises the level once and then fades, so it can at most double the peak.
        if level > peak and level > levels[i] and (levels[i] or not plan.penalised):
            peaks[i] = min(level, 2.0 * peak) if peak else level
        levels[i] = level
        starved |= level < _HELD_BELOW * peak
        floor = max(_FLOOR * peak, _UNDERFLOW)
        if 0.0 < pivots[i] < floor:
            pivots[i] = floor
        if 0.0 < second[i] < _UNDERFLOW:
            second[i] = _UNDERFLOW
    if starved or state[HELD]:
        _hold(plan, state, peaks, levels + terms)
    return 0


def held_bias(plan: FitPlan, state: Floats) -> int:
    """How far the held coefficients may be from the truth, where the data speak against them.

    If a share f of the memory has seen a change Δ, the free solution has moved by g = fΔ and the
    residual sum of squares has gained DΔ²f(1 − f), for a pivot D. So Δ is at most g + rss / Dg.
    """
    terms, targets, factor, found = plan.terms, plan.targets, state + FACTOR, False
    for target in range(targets):
        held, bias = state + (plan.guard_at + target * terms), plan.bias + target * terms
        rss = rss_of(plan, factor)[target * (targets + 1)]
        for i in range(terms):
            row, pivot = row_of(plan, factor, i), factor[i]
            gap = row[terms + target] - dot(row + (i + 1), held + (i + 1), terms - 1 - i) - held[i]
            reliable = _UNRELIABLE * energy_of(plan, factor)[i] < pivot < np.inf
            suspect = reliable and pivot * gap * gap * state[RESIDUALS] > _SUSPICION * rss
            bias[i] = gap + rss / (pivot * gap) if suspect else 0.0
            found |= suspect
        back_substitute(plan, factor, bias, terms)
    return found


@inline
def window_row(plan: FitPlan, state: Floats, place: int) -> Floats:
    """A design row that the window keeps, and then its weight."""
    return state + (plan.window_at + 2 * plan.size + place * (plan.size + 1))


@inline
def is_waning(plan: FitPlan, state: Floats) -> bool:
    """Whether the information on some coefficient is on its way to being starved."""
    peaks, waning = state + (plan.guard_at + plan.targets * plan.terms), False
    for i in range(plan.terms):
        waning |= state[FACTOR + i] < _WANING * peaks[i] * state[MASS]
    return waning


@inline
def _digits_lost(plan: FitPlan, factor: Floats, peaks: Floats) -> bool:
    """Note the peaks of the pivots and energies, and say whether one has fallen far below."""
    terms, targets, lost = plan.terms, plan.targets, False
    for i in range(terms + plan.size):
        peaks[i] = max(peaks[i], factor[i])
        lost |= not factor[i] >= _DIGITS_LOST * peaks[i]
    rss, peaks = rss_of(plan, factor), peaks + (terms + plan.size)
    for target in range(targets):
        value = rss[target * (targets + 1)]
        peaks[target] = max(peaks[target], value)
        if peaks[target] > 1e-24 * energy_of(plan, factor)[terms + target]:
            lost |= not value >= _DIGITS_LOST * peaks[target]
        else:  # an exact fit has only rounding to lose
            rss[target * (targets + 1)] = max(value, 0.0)
    return lost


def slide(plan: FitPlan, state: Floats) -> int:
    """Put the row just learned into the window, and take the oldest out of the factor.

    The window's block has the peaks since it was factored, then each row with its weight.
    """
    size, window, factor, design = plan.size, plan.window, state + FACTOR, plan.design
    peaks = state + plan.window_at
    place = (int(state[COUNT]) - 1) % window
    oldest = window_row(plan, state, place)
    for i in range(size):
        design[i], oldest[i] = oldest[i], design[i]
    weight, oldest[size] = oldest[size], plan.weight
    _digits_lost(plan, factor, peaks)
    if not weight:
        return 0
    plan.weight, plan.variance = -weight, -1.0 / weight
    if state[TRACKED]:
        plan.track(state)
    rotate(plan, factor, design, -weight)
    state[RESIDUALS] -= 1.0
    state[DOWNDATES] += 1.0
    if _digits_lost(plan, factor, peaks):
        state[TRACKED] = 0.0
    elif state[DOWNDATES] < _MOST_PASSES * window:
        return 0
    fill(factor, 0.0, plan.factor_width)
    fill(peaks, 0.0, 2 * size)
    state[RESIDUALS] = state[DOWNDATES] = 0.0
    plan.prior(state)
    for age in range(window):
        row = window_row(plan, state, (place + 1 + age) % window)
        state[RESIDUALS] += rotate(plan, factor, row, row[size]) < np.inf
    return 0
