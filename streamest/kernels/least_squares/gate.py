"""Sets wild targets aside, and follows a lasting break. It serves one target.

A row beyond the gate is a surprise. Either it is wild, and the *steady* fit goes on without it,
or the coefficients have jumped, and a *changed* fit takes it in. Both are kept, and later rows
move the odds between them by their likelihoods, as in Harrison and Stevens' (1976) multi-process
models. The likelier one leads: it lies where an ungated fit would. The other is its rival.
"""

import numpy as np

from streamest.kernels import calibration, surprise
from streamest.kernels.least_squares import opening
from streamest.kernels.least_squares.changes import forget_coefficient, loosen
from streamest.kernels.least_squares.covariance import add_forecast_bias
from streamest.kernels.least_squares.factor import energy_of
from streamest.kernels.least_squares.opening import OpeningPlan
from streamest.kernels.least_squares.plan import COUNT, FACTOR, MASS, FitPlan
from streamest.kernels.least_squares.report import coefficients
from streamest.kernels.least_squares.step import (
    absorb,
    add_to_sums,
    clear_residuals,
    noise_so_far,
    pass_over,
    pass_time,
    read_row,
)
from streamest.kernels.least_squares.uncertainty import (
    calibrated_noise,
    dof_of_noise,
    error_variance,
    tabled,
)
from streamest.kernels.rows import HEADER, JUMP, NO_INPUT, OK, OUTLIER
from streamest.kernels.runtime.compiler import inline, kernel
from streamest.kernels.runtime.memory import Floats, Routine
from streamest.kernels.runtime.plans import Plan
from streamest.kernels.runtime.simd import copy, finite

# The single values at `gate_at`. For each term, its run of surprises follows them.
(
    RIVAL_ROWS,  # rows since the two fits parted, or 0 if there is only one
    ODDS,  # the logarithm of the odds on the changed fit, which leads if this is positive
    SUPPORT,  # rows since then that have not surprised the changed fit
    LOOSENED,  # whether all its coefficients may have changed
    RECENT,  # counts down from the last surprise
    SURPRISE_RATE,
    REPEAT_RATE,  # of the target
    VALUE_MEMORY,
) = range(8)
EXPERIENCE = VALUE_MEMORY + calibration.VALUE_MEMORY
RUNS = EXPERIENCE + surprise.EXPERIENCE

_RECENT_ROWS = 10.0
_LEAST_RATE, _RATE_MEMORY = 0.01, 200.0
# However a key's surprises have turned out, the next may be of the other kind.
_LEAST_SHARE = 0.002
# The share of breaks that move more than the intercept.
_BEYOND_THE_LEVEL = 0.1
# The odds stop at _SURE, so that one row can end a burst of wild values. At _REFUTED they end.
_SURE, _REFUTED = 3.0, -7.0
# A break is final after so many rows, beyond one for each term.
_LASTING = 20
# Surprises in the same direction, on successive rows that have a feature, are a change in it.
_RUN = 3.0
_ALL = -1
# A target that repeats so often is rounded, and a step of its resolution is no surprise.
_ROUNDED, _REPEAT_MEMORY = 0.1, 50.0
_ROUNDING = 1e-28  # of a float, as a share of the targets' mean square


class GatePlan(Plan):
    fit: FitPlan
    opening: OpeningPlan
    review: Routine[Floats]
    gate_at: int
    rival_at: int  # to be indexed as a state
    limits: Floats
    jumps: float  # 0 to believe no surprise
    raw: Floats  # the design row as it was read,
    weight: float  # and its weight
    rival_coefficients: Floats  # scratch


@inline
def _load(plan: GatePlan) -> None:
    fit = plan.fit
    copy(fit.design, plan.raw, fit.size)
    fit.weight, fit.variance = plan.weight, 1.0 / plan.weight


@kernel
def _forecast(plan: GatePlan, state: Floats) -> tuple[float, float]:
    """One fit's forecast and the variance of its error, as they are without the wind-up guard."""
    fit = plan.fit
    _load(plan)
    fit.centre(state)
    fit.forecast(state)
    mean = fit.fitted[0] + fit.row[fit.offset_at] if finite(fit.leverage) else np.nan
    variance = error_variance(fit, state)
    return mean, plan.opening.least_variance if variance < plan.opening.least_variance else variance


@kernel
def _learn(plan: GatePlan, state: Floats, mean: float, variance: float) -> None:
    """Learn the row, which this fit had forecast with this mean and variance."""
    fit = plan.fit
    _load(plan)
    fit.follow(state)
    fit.centre(state)
    add_to_sums(fit, state)
    absorb(fit, state, True)
    fit.calibrate(state, fit.row[fit.targets_at] - mean, variance)


@inline
def _doubt(own: Floats) -> float:
    """The rival's probability, or 0 if it is not plausible."""
    plausible = own[RIVAL_ROWS] and abs(own[ODDS]) < _SURE
    return 1.0 / (1.0 + float(np.exp(abs(own[ODDS])))) if plausible else 0.0


@inline
def _least_variance(plan: GatePlan, state: Floats) -> float:
    """Without it the gate would keep only the rows that agree exactly, and σ would collapse."""
    fit, own = plan.fit, state + plan.gate_at
    energy = energy_of(fit, state + FACTOR)[fit.terms]
    least = _ROUNDING * energy * fit.variance / state[MASS] if state[MASS] else 0.0
    if own[REPEAT_RATE] > _ROUNDED:
        return max(least, 3.0 * calibration.rounding_variance(own + VALUE_MEMORY))
    return least


@inline
def _note_value(plan: GatePlan, state: Floats) -> None:
    fit, own = plan.fit, state + plan.gate_at
    calibration.is_informative(own + VALUE_MEMORY, fit.row[fit.targets_at], 0.0)
    repeated = own[VALUE_MEMORY + calibration.REPEATS] > 0.0
    own[REPEAT_RATE] += (repeated - own[REPEAT_RATE]) / min(state[COUNT] + 5.0, _REPEAT_MEMORY)
    plan.opening.least_variance = _least_variance(plan, state)


@inline
def _forecasts(plan: GatePlan, state: Floats) -> tuple[float, float, float, float]:
    """The leader's forecast and variance, then the rival's. It sets the row's outputs too."""
    fit, own = plan.fit, state + plan.gate_at
    copy(plan.raw, fit.design, fit.size)
    plan.weight, plan.opening.least_variance = fit.weight, _least_variance(plan, state)
    other = other_variance = np.nan
    if own[RIVAL_ROWS]:
        other, other_variance = _forecast(plan, state + plan.rival_at)
    mean, variance = _forecast(plan, state)
    doubt = _doubt(own) * (other - mean) ** 2
    fit.predicted_std[0] = np.sqrt(variance + doubt if doubt > 0.0 else variance)
    add_forecast_bias(fit, state)
    fit.set_reach(state)
    return mean, variance, other, other_variance


def forecast_std(plan: GatePlan, state: Floats) -> int:
    """The standard deviation of a reading, widened while both fits are plausible."""
    read_row(plan.fit)
    _forecasts(plan, state)
    return 0


def rival_bias(plan: GatePlan, state: Floats) -> int:
    """The root mean square error that comes of the rival's perhaps being right."""
    fit, doubt = plan.fit, _doubt(state + plan.gate_at)
    if doubt:
        coefficients(fit, state, fit.bias)
        coefficients(fit, state + plan.rival_at, plan.rival_coefficients)
        for i in range(fit.terms):
            fit.bias[i] = np.sqrt(doubt) * (plan.rival_coefficients[i] - fit.bias[i])
    return doubt > 0.0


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
    own[RIVAL_ROWS] = own[ODDS] = 0.0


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
        odds = _SURE
    elif own[RIVAL_ROWS] and own[RECENT] == _RECENT_ROWS:  # a second wild row in a row is rare
        odds = max(odds, own[ODDS]) + np.log(_BEYOND_THE_LEVEL / (_LEAST_RATE + own[SURPRISE_RATE]))
    elif fit.intercept and finite(steady[FACTOR]) and not own[RECENT]:
        term = 0
    copy(changed + HEADER, steady + HEADER, fit.fit_width - HEADER)
    if term == _ALL:
        error = fit.row[fit.targets_at] - _forecast(plan, steady)[0]
        noise = calibrated_noise(fit, steady) or noise_so_far(fit, steady, 0)
        loosen(fit, changed, fit.leverage * noise / (error * error))
    else:
        forget_coefficient(fit, changed, term)
    _learn(plan, changed, np.nan, np.nan)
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
    established = own[SUPPORT] >= 2.0 + own[LOOSENED] * (fit.terms + 1)
    if unexplained and own[ODDS] > 0.0 and established:
        _settle(plan, state)
    was_following = own[ODDS] > 0.0
    if surprised and not plan.jumps:
        pass_over(fit, state)
        taken, status = False, OUTLIER
    elif unexplained:
        _fork(plan, state, term)
        pass_over(fit, rival if was_following else state)
        taken, status = True, JUMP if own[ODDS] > 0.0 else OUTLIER
    elif own[RIVAL_ROWS]:
        _weigh(plan, state, forecasts)
        if rival_believes:
            _learn(plan, rival, other, other_variance)
        else:
            pass_over(fit, rival)
        if surprised:
            pass_over(fit, state)
        else:
            _learn(plan, state, mean, variance)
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
        _learn(plan, state, mean, variance)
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
    own[ODDS] = min(own[ODDS], _SURE)
    refuted = own[ODDS] < _REFUTED and own[RIVAL_ROWS] > 1.0
    if refuted or own[RIVAL_ROWS] >= (lasting if own[ODDS] == _SURE else 3 * lasting):
        _settle(plan, state)
    if own[ODDS] <= 0.0 and opening.is_due(plan.opening, state) and plan.review(state):
        own[RIVAL_ROWS] = own[ODDS] = 0.0


def step(plan: GatePlan, state: Floats) -> int:
    """Take in the row in the registers."""
    fit, own, kept = plan.fit, state + plan.gate_at, state + plan.opening.opening_at
    status = read_row(fit)
    if status >= NO_INPUT:
        return status
    pass_time(fit, state)
    if own[RIVAL_ROWS]:
        pass_time(fit, state + plan.rival_at)
    kept[opening.WAITED] += fit.span
    forecasts = _forecasts(plan, state)
    if status != OK:
        kept[opening.SKIPPED] += 1.0
        pass_over(fit, state + plan.rival_at)
        pass_over(fit, state)
        return status
    predicted = fit.predicted[0]
    _note_value(plan, state)
    status = _judge(plan, state, forecasts)
    residual = fit.residuals[0]
    _tidy(plan, state)
    clear_residuals(fit)
    nis = (fit.row[fit.targets_at] - forecasts[0]) ** 2 / forecasts[1]
    fit.predicted[0], fit.nis = predicted, nis if finite(nis) else np.nan
    fit.residuals[0] = residual if status == OK else np.nan
    return status
