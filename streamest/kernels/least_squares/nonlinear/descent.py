"""Fits the kept rows: Levenberg and Marquardt's descent, and a search between the bounds."""

import numpy as np

from streamest.kernels.least_squares.factor import energy_of, rotate, rss_of, solve
from streamest.kernels.least_squares.nonlinear.bounds import place, pull
from streamest.kernels.least_squares.nonlinear.plan import CurvePlan
from streamest.kernels.least_squares.nonlinear.sample import recall, sample_size, uniform
from streamest.kernels.least_squares.plan import COUNT
from streamest.kernels.runtime.compiler import inline
from streamest.kernels.runtime.memory import Floats
from streamest.kernels.runtime.simd import copy, fill, finite

MOST_STEPS = 60
# Misfits that differ by less than this share are equal, as are those of mirror solutions.
_MARGIN = 1e-7

_HEATS, _STEPS_IN_HEAT = 24, 8
# A frequency has a minimum for about every second row, and each must be tried more than once.
_ROWS_PER_TRIAL_IN_HEAT, _LEAST_TRIALS_IN_HEAT = 8, 2


def linearise(plan: CurvePlan, state: Floats) -> int:
    """Factor the kept rows into `plan.attempted`, at the parameters in the registers.

    Returns whether the formula is finite on all of them.
    """
    fill(plan.attempted, 0.0, plan.factor_width)
    for slot in range(sample_size(plan, state)):
        share = recall(plan, state, slot)
        if share != share:
            return 0
        rotate(plan, plan.attempted, plan.design, share * plan.weight)
    return 1


@inline
def _misfit(plan: CurvePlan, state: Floats, point: Floats) -> float:
    """The kept rows' weighted sum of squares at `point`."""
    copy(plan.parameters, point, plan.terms)
    usable = plan.linearise(state)
    return energy_of(plan, plan.attempted)[plan.terms] if usable else np.inf


@inline
def _beats_best(plan: CurvePlan, cost: float) -> bool:
    """Whether the candidate fits better, or as well and nearer to the start."""
    if not plan.least * (1.0 - _MARGIN) <= cost <= plan.least * (1.0 + _MARGIN):
        return cost < plan.least
    votes = 0.0
    for i in range(plan.terms):
        ours, theirs = abs(plan.candidate[i] - plan.start[i]), abs(plan.best[i] - plan.start[i])
        votes += (theirs - ours) / (theirs + ours) if ours != theirs else 0.0
    return finite(cost) and votes > 1e-3


def descend(plan: CurvePlan, state: Floats, steps: int) -> int:
    """Move `plan.candidate` downhill for up to `steps`. It may become `plan.best`.

    A step solves (JᵀWJ + λS)δ = JᵀWr, for the slopes J, the residuals r and a diagonal scale S.
    """
    terms, point, scales = plan.terms, plan.candidate, plan.scales
    factor, trial = plan.accepted, plan.attempted
    cost, damping = _misfit(plan, state, point), 1e-3
    copy(factor, trial, plan.factor_width)
    fill(scales, 0.0, terms)
    for _ in range(steps):
        if not finite(cost) or cost - rss_of(plan, factor)[0] <= 1e-12 * cost or damping > 1e9:
            break
        copy(trial, factor, plan.factor_width)
        for i in range(terms):  # Moré's scaling: by the largest that each slope has been
            scales[i] = max(scales[i], energy_of(plan, factor)[i])
            if scales[i]:
                pull(plan, trial, i, 0.0, damping * scales[i])
        solve(plan, trial, plan.proposal)
        place(plan, trial, point, plan.proposal)
        reached = _misfit(plan, state, plan.proposal)
        settled = abs(cost - reached) <= 1e-10 * cost
        if reached < cost:
            copy(point, plan.proposal, terms)
            copy(factor, trial, plan.factor_width)
            cost, damping = reached, damping / 8.0
        else:
            damping *= 10.0
        if settled:
            break
    if _beats_best(plan, cost):
        copy(plan.best, point, terms)
        plan.least = cost
    return 0


@inline
def descend_from(plan: CurvePlan, state: Floats, point: Floats, steps: int) -> None:
    copy(plan.candidate, point, plan.terms)
    plan.descend(state, steps)


@inline
def _draw(plan: CurvePlan, heat: int, seed: int) -> None:
    """A point between the bounds, into `plan.candidate`.

    Later heats keep parts of the best point, which finds one component of a sum after another.
    Some crowd towards zero, for bounds that span decades.
    """
    refines = 2 * heat >= _HEATS
    for i in range(plan.terms):
        low, high, share = plan.lower[i], plan.upper[i], uniform(2 * (seed + i))
        if not finite(high - low):
            plan.candidate[i] = plan.best[i] if refines else plan.start[i]
        elif refines and uniform(2 * (seed + i) + 1) < 0.5:
            plan.candidate[i] = plan.best[i]
        elif heat % 4 == 3:
            centre = min(max(0.0, low), high)
            end = low if centre - low > share * (high - low) else high
            plan.candidate[i] = centre + (end - centre) * uniform(-seed - i) ** 4
        else:
            plan.candidate[i] = low + share * (high - low)


def search(plan: CurvePlan, state: Floats) -> int:
    """Look between the bounds for a point to beat `plan.best`.

    Points run in heats, and only the winners descend. They are ranked by the misfit that their
    linearisation promises, which forgives a wrong amplitude or phase.
    """
    trials = max(sample_size(plan, state) // _ROWS_PER_TRIAL_IN_HEAT, _LEAST_TRIALS_IN_HEAT)
    for heat in range(_HEATS):
        promise = np.inf
        for trial in range(trials):
            _draw(plan, heat, ((int(state[COUNT]) * _HEATS + heat) * trials + trial) * plan.terms)
            usable = finite(_misfit(plan, state, plan.candidate))
            if usable and rss_of(plan, plan.attempted)[0] < promise:
                promise = rss_of(plan, plan.attempted)[0]
                copy(plan.heat_winner, plan.candidate, plan.terms)
        if finite(promise):
            descend_from(plan, state, plan.heat_winner, _STEPS_IN_HEAT)
    descend_from(plan, state, plan.best, MOST_STEPS)
    return 0
