"""Sets wild targets aside, and follows a lasting break. It serves one target.

A row beyond the gate is a surprise. Either it is wild, and the *steady* fit goes on without it,
or the coefficients have jumped, and a *changed* fit takes it in. Both are kept, and later rows
move the odds between them by their likelihoods, as in Harrison and Stevens' (1976) multi-process
models. The likelier one leads: it lies where an ungated fit would. The other is its rival.
"""

import numpy as np

from streamest.kernels import surprise
from streamest.kernels.least_squares import opening
from streamest.kernels.least_squares.changes import forget_coefficient, loosen
from streamest.kernels.least_squares.contest import (
    CONFIRMED,
    EXPERIENCE,
    LOOSENED,
    ODDS,
    RECENT,
    RIVAL_ROWS,
    RUNS,
    SUPPORT,
    SURE,
    SURPRISE_RATE,
    GatePlan,
    forecast_both,
    forecast_one,
    learn,
    note_value,
)
from streamest.kernels.least_squares.plan import COUNT, FACTOR, FitPlan
from streamest.kernels.least_squares.step import (
    clear_residuals,
    given_sigma,
    noise_so_far,
    pass_over,
    pass_time,
    read_row,
    residual_noise,
)
from streamest.kernels.least_squares.uncertainty import (
    calibrated_noise,
    dof_of_noise,
    tabled,
)
from streamest.kernels.rows import HEADER, JUMP, NO_INPUT, OK, OUTLIER
from streamest.kernels.runtime.compiler import inline, kernel
from streamest.kernels.runtime.memory import Floats
from streamest.kernels.runtime.simd import copy, finite

_RECENT_ROWS = 10.0
_LEAST_RATE, _RATE_MEMORY = 0.01, 200.0
# However a key's surprises have turned out, the next may be of the other kind.
_LEAST_SHARE = 0.002
# The share of breaks that move more than the intercept.
_BEYOND_THE_LEVEL = 0.1
_REFUTED = -7.0  # the log odds at which the changed fit is dropped
# A break is final after so many rows, beyond one for each term.
_LASTING = 20
# Once it has explained so many, it is what a further surprise departs from.
_ESTABLISHED = 10.0
# Surprises in the same direction, on successive rows that have a feature, are a change in it.
_RUN = 3.0
_NOISE_GROWTH = 9.0
_ALL = -1


@inline
def _density(fit: FitPlan, state: Floats, error: float, variance: float) -> float:
    """Student's t, with the constant of a normal density."""
    dof = min(dof_of_noise(fit, state), 1e6)
    power = -0.5 * (dof + 1.0) * np.log1p(error * error / (variance * dof))
    return float(0.4 * np.exp(power) / np.sqrt(variance))


@inline
def _run_of_surprises(plan: GatePlan, own: Floats, error: float, surprised: bool) -> int:
    """Count surprises by feature. Returns a rare one whose rows keep surprising, or _ALL.

    Such is a category whose effect has changed, or whose first target was wild.
    """
    fit, runs, found = plan.fit, own + RUNS, _ALL
    for j in range(fit.terms):
        if plan.raw[j] and not surprised:
            runs[j] = 0.0
        elif plan.raw[j] and own[RECENT] < _RECENT_ROWS:  # the last row was no surprise
            side = 1.0 if (error > 0.0) == (plan.raw[j] > 0.0) else -1.0
            runs[j] = runs[j] + side if runs[j] * side > 0.0 else side
            if abs(runs[j]) >= _RUN and not (fit.constrained or bool(fit.centre)):
                runs[j], found = 0.0, j
    return found


@inline
def _settle(plan: GatePlan, state: Floats) -> None:
    """Keep the leader alone."""
    own, kept = state + plan.gate_at, state + plan.opening.opening_at
    real = own[ODDS] > 0.0
    surprise.learn_kind(own + EXPERIENCE, 1.0 * real, 1.0)
    if real:
        kept[opening.LENGTH] = own[RIVAL_ROWS] if own[LOOSENED] else plan.opening.capacity + 1.0
        kept[opening.NEXT_REVIEW], kept[opening.AFTER_BREAK] = 0.0, 1.0
    own[RIVAL_ROWS] = own[ODDS] = own[CONFIRMED] = 0.0


@kernel
def _fork(plan: GatePlan, state: Floats, term: int) -> None:
    """Begin a changed fit from the steady one, and give it the row.

    It first tries a step in the intercept. If surprises go on, all coefficients are loosened by
    as much as makes the row unsurprising.
    """
    fit, own, steady, changed = plan.fit, state + plan.gate_at, state, state + plan.rival_at
    if own[ODDS] > 0.0:
        steady, changed = changed, steady
    share = surprise.share_of_jumps(own + EXPERIENCE, plan.jumps)
    share = min(max(share, _LEAST_SHARE), 1.0 - _LEAST_SHARE)
    odds = float(np.log(share / (1.0 - share)))
    if term != _ALL:
        odds = SURE
    elif own[RIVAL_ROWS] and own[RECENT] == _RECENT_ROWS:  # a second wild row in a row is rare
        odds = max(odds, own[ODDS]) + np.log(_BEYOND_THE_LEVEL / (_LEAST_RATE + own[SURPRISE_RATE]))
    elif fit.intercept and finite(steady[FACTOR]) and not own[RECENT]:
        term = 0
    # If loosened coefficients were not enough, the noise may have grown.
    had_settled = own[RIVAL_ROWS] * own[LOOSENED] > 0.0 and own[SUPPORT] >= fit.terms - 1
    grown = _NOISE_GROWTH * residual_noise(fit, changed) if had_settled else 0.0
    copy(changed + HEADER, steady + HEADER, fit.fit_width - HEADER)
    if term == _ALL:
        error = fit.row[fit.targets_at] - forecast_one(plan, steady)[0]
        noise = calibrated_noise(fit, steady) or noise_so_far(fit, steady, 0)
        noise = max(noise if noise > 0.0 else 0.0, min(grown, plan.weight * error * error))
        loosen(fit, changed, fit.leverage * noise / (error * error), noise)
    else:
        forget_coefficient(fit, changed, term)
    learn(plan, changed, np.nan, np.nan)
    own[RIVAL_ROWS], own[ODDS], own[SUPPORT], own[LOOSENED] = 1.0, odds, 0.0, term == _ALL


@inline
def _weigh(plan: GatePlan, state: Floats, forecasts: tuple[float, float, float, float]) -> None:
    """Move the odds by how well each fit foresaw the row, which may be wild under either."""
    fit, own, target = plan.fit, state + plan.gate_at, plan.fit.row[plan.fit.targets_at]
    mean, variance, other, other_variance = forecasts
    reach = max(abs(target - mean), abs(target - other), 3.0 * np.sqrt(variance))
    wild = (_LEAST_RATE + own[SURPRISE_RATE]) * 0.25 / reach
    ours = _density(fit, state, target - mean, variance) + wild
    theirs = _density(fit, state + plan.rival_at, target - other, other_variance) + wild
    evidence = np.log(ours / theirs if own[ODDS] > 0.0 else theirs / ours)
    own[ODDS] += evidence if finite(evidence) else 0.0
    own[RIVAL_ROWS] += 1.0


@inline
def _surprises(plan: GatePlan, state: Floats, error: float, variance: float) -> bool:
    if plan.fit.noise_at and given_sigma(plan.fit, state):  # that is only a guess
        return False
    limit, square = tabled(plan.limits, dof_of_noise(plan.fit, state)), error * error
    return square > variance * limit and square > opening.least_surprise(plan.opening)


@inline
def _only_calibration_explains(plan: GatePlan, state: Floats, error: float) -> bool:
    """Whether a row would surprise the long-run σ. A small break looks like more noise at first."""
    fit = plan.fit
    if not (fit.noise_at and plan.jumps):
        return False
    return _surprises(
        plan, state, error, noise_so_far(fit, state, 0) * (fit.variance + fit.leverage)
    )


@inline
def _judge(plan: GatePlan, state: Floats, forecasts: tuple[float, float, float, float]) -> int:
    """Give a complete row to the fits that believe it. Returns its status."""
    fit, own, rival = plan.fit, state + plan.gate_at, state + plan.rival_at
    mean, variance, other, other_variance = forecasts
    target = fit.row[fit.targets_at]
    surprised = _surprises(plan, state, target - mean, variance)
    rival_believes = own[RIVAL_ROWS] > 0.0 and not _surprises(
        plan, rival, target - other, other_variance
    )
    term = _run_of_surprises(plan, own, target - mean, surprised)
    unexplained = surprised and (term != _ALL or not rival_believes)
    lone = False
    if unexplained and own[ODDS] > 0.0:
        support = own[SUPPORT] - own[LOOSENED] * fit.terms
        if support >= _ESTABLISHED:
            _settle(plan, state)
        else:  # the steady fit is kept for longer, in case this is a burst of wild values
            lone = support >= 2.0 and term == _ALL and own[RECENT] < _RECENT_ROWS
    was_following = own[ODDS] > 0.0
    if lone or (surprised and not plan.jumps):
        own[RIVAL_ROWS] += lone
        pass_over(fit, rival)
        pass_over(fit, state)
        taken, status = False, OUTLIER
    elif unexplained:
        _fork(plan, state, term)
        pass_over(fit, rival if was_following else state)
        taken, status = True, JUMP if own[ODDS] > 0.0 else OUTLIER
    elif own[RIVAL_ROWS]:
        _weigh(plan, state, forecasts)
        if rival_believes:
            learn(plan, rival, other, other_variance)
        else:
            pass_over(fit, rival)
        if surprised:
            pass_over(fit, state)
        else:
            learn(plan, state, mean, variance)
        taken, status = not surprised if was_following else rival_believes, OK
        own[SUPPORT] += taken
        if surprised:
            status = OUTLIER if was_following == (own[ODDS] > 0.0) else JUMP
        elif own[ODDS] > 0.0 and not was_following:
            status = JUMP
    else:
        if _only_calibration_explains(plan, state, target - mean):
            _fork(plan, state, _ALL)
            own[ODDS] = min(own[ODDS], -1.0)
        learn(plan, state, mean, variance)
        taken, status = True, OK
    opening.keep(plan.opening, state, plan.raw, plan.weight, taken)
    own[RECENT] = _RECENT_ROWS if surprised else max(own[RECENT] - 1.0, 0.0)
    own[SURPRISE_RATE] += (surprised - own[SURPRISE_RATE]) / min(state[COUNT] + 20.0, _RATE_MEMORY)
    if was_following != (own[ODDS] > 0.0):
        for i in range(HEADER, fit.fit_width):
            state[i], rival[i] = rival[i], state[i]
    return status


@inline
def _tidy(plan: GatePlan, state: Floats) -> None:
    """End a contest that is decided or has lasted too long, and review the first rows."""
    own, lasting = state + plan.gate_at, plan.fit.terms + _LASTING
    own[ODDS] = min(own[ODDS], SURE)
    if own[ODDS] == SURE and own[SUPPORT] >= 2.0 and not own[CONFIRMED]:
        own[CONFIRMED], plan.fit.confirmed_jump = 1.0, True
    refuted = own[ODDS] < _REFUTED and own[RIVAL_ROWS] > 1.0
    if refuted or own[RIVAL_ROWS] >= (lasting if own[ODDS] == SURE else 3 * lasting):
        _settle(plan, state)
    if own[ODDS] <= 0.0 and opening.is_due(plan.opening, state) and plan.review(state):
        own[RIVAL_ROWS] = own[ODDS] = own[CONFIRMED] = 0.0


def step(plan: GatePlan, state: Floats) -> int:
    """Take in the row in the registers."""
    fit, own, kept = plan.fit, state + plan.gate_at, state + plan.opening.opening_at
    status, fit.confirmed_jump = read_row(fit), False
    if status >= NO_INPUT:
        return status
    pass_time(fit, state)
    if own[RIVAL_ROWS]:
        pass_time(fit, state + plan.rival_at)
    kept[opening.WAITED] += fit.span
    forecasts = forecast_both(plan, state)
    if status != OK:
        kept[opening.SKIPPED] += 1.0
        pass_over(fit, state + plan.rival_at)
        pass_over(fit, state)
        return status
    predicted = fit.predicted[0]
    note_value(plan, state)
    status = _judge(plan, state, forecasts)
    residual = fit.residuals[0]
    _tidy(plan, state)
    clear_residuals(fit)
    nis = (fit.row[fit.targets_at] - forecasts[0]) ** 2 / forecasts[1]
    fit.predicted[0], fit.nis = predicted, nis if finite(nis) else np.nan
    fit.residuals[0] = residual if status == OK else np.nan
    return status
