"""One row of recursive Gauss-Newton.

At the estimate θ, a row y = f(x, θ*) + noise becomes the linear one y − f(x, θ) + Jᵀ(θ − θ₀) =
Jᵀ(θ* − θ₀) + noise, where J holds the slopes of f and θ₀ is the factor's origin.
"""

import numpy as np

from streamest.kernels.least_squares.drift import is_waning
from streamest.kernels.least_squares.factor import energy_of, project, rss_of
from streamest.kernels.least_squares.nonlinear.bounds import place
from streamest.kernels.least_squares.nonlinear.plan import DISCOUNT, NEXT_REVIEW, CurvePlan, settle
from streamest.kernels.least_squares.nonlinear.sample import is_young, keep
from streamest.kernels.least_squares.plan import COUNT, FACTOR, MASS
from streamest.kernels.least_squares.report import solution
from streamest.kernels.least_squares.step import (
    absorb,
    add_to_sums,
    clear_residuals,
    pass_time,
    read_row,
)
from streamest.kernels.rows import BAD_NOISE, LATE, NO_INPUT, NOT_FINITE, OK, STD
from streamest.kernels.runtime.compiler import inline, kernel
from streamest.kernels.runtime.memory import Floats
from streamest.kernels.runtime.simd import copy

_MOST_HALVINGS = 12
# A squared error that is this share of the noise variance does no harm.
_UNNOTICED = 1e-5
# Slopes are close if their squared difference is this share of their mean square.
_CLOSE, _CLOSE_IF_WANING = 1e-4, 0.1


@kernel
def _linearise(plan: CurvePlan, point: Floats) -> int:
    copy(plan.parameters, point, plan.terms)
    return read_row(plan)


@inline
def _current(plan: CurvePlan, state: Floats) -> Floats:
    return state + plan.estimate_at if state[COUNT] else plan.start


@kernel
def _forecast(plan: CurvePlan, state: Floats) -> None:
    variance = 1.0 / plan.weight if 0.0 < plan.weight < np.inf else 1.0
    known = state[COUNT] and project(plan, state + FACTOR, plan.design, variance) < np.inf
    plan.predicted[0] = plan.row[plan.offset_at] if known else np.nan


@inline
def _move(plan: CurvePlan, state: Floats, slopes: Floats, residual: float) -> bool:
    """Go to the factor's solution, or as far towards it as the row's linearisation holds.

    Returns whether the formula was as good as linear over the whole way.
    """
    terms, estimate, point = plan.terms, state + plan.estimate_at, plan.proposal
    solution(plan, state, point)
    place(plan, state + FACTOR, estimate + terms, point)
    for halvings in range(_MOST_HALVINGS):
        expected = 0.0
        for i in range(terms):
            expected += slopes[i] * (point[i] - estimate[i])
        if _linearise(plan, point) == OK:
            error = residual - plan.design[terms] - expected
            if abs(error) <= abs(residual) + abs(expected) + 1e-13 * abs(plan.row[plan.offset_at]):
                copy(estimate, point, terms)
                noise = rss_of(plan, state + FACTOR)[0] / state[MASS]
                return halvings == 0 and plan.weight * error * error <= _UNNOTICED * noise
        for i in range(terms):
            point[i] = 0.5 * (point[i] + estimate[i])
    return False


@inline
def _steady(plan: CurvePlan, state: Floats, fresh: Floats) -> None:
    """Take the design row's slopes at the anchor, while they are close to the `fresh` ones.

    Under a stuck input, slopes that followed each tremor of the estimate would pass for
    information, and the parameters would wander off.
    """
    terms, design, energy = plan.terms, plan.design, energy_of(plan, state + FACTOR)
    anchor = state + (plan.estimate_at + 2 * terms)
    share = _CLOSE_IF_WANING if is_waning(plan, state) else _CLOSE
    close = _linearise(plan, anchor) == OK
    for i in range(terms):
        close &= plan.weight * state[MASS] * (design[i] - fresh[i]) ** 2 < share * energy[i]
    if not close:
        copy(anchor, state + plan.estimate_at, terms)
        copy(design, fresh, terms)
    design[terms] = fresh[terms]


@inline
def _learn(plan: CurvePlan, state: Floats, out_of_domain: bool) -> None:
    terms, design, estimate = plan.terms, plan.design, state + plan.estimate_at
    if not state[COUNT]:
        settle(plan, state, plan.start)
    residual, slopes, schedule = design[terms], plan.slopes, state + plan.schedule_at
    copy(slopes, design, plan.size)
    if plan.guard_at and not out_of_domain:
        _steady(plan, state, slopes)
    point = plan.start if out_of_domain else estimate
    for i in range(terms):
        design[terms] += design[i] * (point[i] - estimate[terms + i])
    add_to_sums(plan, state)
    absorb(plan, state, True)
    if plan.decay != 1.0:
        schedule[DISCOUNT] += np.log(plan.decay)
    keep(plan, state, out_of_domain)
    if plan.frozen:
        return
    straight = not out_of_domain and _move(plan, state, slopes, residual)
    if (
        out_of_domain
        or (is_young(plan, state) and not straight)
        or state[COUNT] >= schedule[NEXT_REVIEW]
    ):
        plan.review(state)


@inline
def _read_and_forecast(plan: CurvePlan, state: Floats) -> tuple[int, bool]:
    """Returns the row's status, and whether the formula was not finite at the estimate.

    Such a row may be sound and the parameters at fault, so it is linearised at the start.
    """
    status = _linearise(plan, _current(plan, state))
    out_of_domain = status == NOT_FINITE
    if out_of_domain:
        status = _linearise(plan, plan.start)
    if status < NO_INPUT:
        if plan.statistics and plan.detail >= STD:
            plan.forecast_std(state)
        _forecast(plan, state)
    if out_of_domain:
        plan.predicted[0] = plan.predicted_std[0] = np.nan
    clear_residuals(plan)
    return status, out_of_domain


def step(plan: CurvePlan, state: Floats) -> int:
    """Take in the row in the registers."""
    status, out_of_domain = _read_and_forecast(plan, state)
    if status < NO_INPUT:
        pass_time(plan, state)
    if status == OK:
        _learn(plan, state, out_of_domain)
    return status


def step_late(plan: CurvePlan, state: Floats) -> int:
    """A late row is forecast, and not learned."""
    status, _ = _read_and_forecast(plan, state)
    return status if status >= NO_INPUT else LATE


def predict(plan: CurvePlan, state: Floats) -> int:
    """A step that only forecasts."""
    status = _linearise(plan, _current(plan, state))
    if status >= NO_INPUT and status != BAD_NOISE:
        plan.predicted[0] = np.nan
    else:
        _forecast(plan, state)
    return status


def weigh(plan: CurvePlan, state: Floats) -> int:
    """A report of the values in WEIGHING, from which a batch fit weights its rows."""
    plan.out[0] = plan.row[plan.weight_at]
    plan.out[1], plan.out[2] = state[plan.schedule_at + DISCOUNT], state[COUNT]
    return 0
