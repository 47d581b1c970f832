"""One row of least squares: read it, forecast it and learn it."""

import numpy as np

from streamest.kernels.least_squares.factor import (
    energy_of,
    explained,
    fade,
    project,
    rotate,
    rss_of,
)
from streamest.kernels.least_squares.plan import (
    AGE,
    CORRELATION,
    COUNT,
    FACTOR,
    FADED,
    HELD,
    MASS,
    NOISE_MASS,
    RESIDUALS,
    RESIDUALS_SQUARED,
    TRACKED,
    UNIT_NOISE,
    FitPlan,
)
from streamest.kernels.rows import (
    BAD_NOISE,
    COLUMNS,
    LATE,
    MISSING,
    NO_INPUT,
    NOT_FINITE,
    OK,
    OUTLIER,
    STD,
)
from streamest.kernels.runtime.compiler import inline, kernel
from streamest.kernels.runtime.memory import Floats
from streamest.kernels.runtime.simd import all_finite, dot, fill, finite

# However long a gap is, the past keeps enough weight to settle what new rows leave open.
LEAST_DECAY = 1e-30
# A row's weighted square must be so far below the largest float that their sum stays finite.
LARGEST_SQUARE = 1e300
# Residuals are rounding at this share of the target's sum of squares, about zero or its mean.
_ROUNDING, _ROUNDING_OF_SCATTER = 1e-31, 1e-24
# So many rows that a varying target fits exactly show that it has no noise.
_ROWS_WITHOUT_NOISE = 10.0


@kernel
def _diagnose(plan: FitPlan) -> int:
    """The status of a row in which something may be amiss."""
    row, design, weight = plan.row, plan.design, plan.row[plan.weight_at]
    if not all_finite(row + COLUMNS, plan.inputs):
        return NO_INPUT
    # Where a formula is flat, as (x/k)**n is at x = 0, the chain rule can give 0 × ∞.
    for i in range(plan.terms if plan.estimate_at else 0):
        design[i] = design[i] if design[i] == design[i] else 0.0
    if not finite(dot(design, design, plan.terms) + row[plan.offset_at]):
        return NOT_FINITE
    if not (_is_complete(plan) and weight == weight and weight != 0.0):
        return MISSING
    if weight < 0.0 or not finite(weight):
        return BAD_NOISE
    if not weight * (dot(design, design, plan.terms) + row[plan.offset_at] ** 2) < LARGEST_SQUARE:
        return NOT_FINITE
    return OK if weight * dot(design, design, plan.size) < LARGEST_SQUARE else OUTLIER


@inline
def _is_complete(plan: FitPlan) -> bool:
    has_targets = all_finite(plan.row + plan.targets_at, plan.targets)
    return has_targets and all_finite(plan.row + COLUMNS, plan.given)


@kernel
def read_row(plan: FitPlan) -> int:
    """Turn the registers into a design row and its weight. Returns a status."""
    row, design, sources, suspect = plan.row, plan.design, plan.sources, False
    if plan.evaluate:
        plan.evaluate(row)
        suspect = not _is_complete(plan)  # a formula may hide it
    for i in range(plan.size):
        design[i] = row[sources[i]]
    square, weight = dot(design, design, plan.size), row[plan.weight_at]
    plan.variance = 1.0 / weight
    plan.weight = weight if plan.whiten else 1.0
    if suspect or not (weight > 0.0 and weight * square < LARGEST_SQUARE):
        return _diagnose(plan)
    return OK


@inline
def begin(plan: FitPlan, state: Floats) -> None:
    """Make an empty fit ready for its first row."""
    state[FADED] = 1.0
    plan.prior(state)


@inline
def pass_time(plan: FitPlan, state: Floats) -> None:
    if not state[FADED]:
        begin(plan, state)
    elif state[COUNT]:
        state[AGE] += plan.span


@inline
def given_sigma(plan: FitPlan, state: Floats) -> float:
    """σ if it is known, else 0. With calibration, a given one serves only for the first rows."""
    if plan.noise_at and state[RESIDUALS] >= 3.0:
        return 0.0
    return plan.sigma if plan.sigma else state[UNIT_NOISE]


@kernel
def _agree_by_chance(plan: FitPlan, state: Floats, target: int) -> bool:
    factor, column = state + FACTOR, plan.terms + target
    rss, energy = rss_of(plan, factor)[target * (plan.targets + 1)], energy_of(plan, factor)[column]
    scatter = explained(plan, factor, column)
    if not scatter > _ROUNDING * energy:
        return rss <= _ROUNDING * energy
    exact = rss <= max(_ROUNDING * energy, _ROUNDING_OF_SCATTER * scatter)
    return exact and state[RESIDUALS] < _ROWS_WITHOUT_NOISE


@inline
def noise_is_open(plan: FitPlan, state: Floats, target: int) -> bool:
    """Whether the residuals say nothing of σ: there are none, or a few rows merely agree."""
    factor = state + FACTOR
    rss = rss_of(plan, factor)[target * (plan.targets + 1)]
    if plan.estimate_at and state[RESIDUALS] < _ROWS_WITHOUT_NOISE:  # its factor holds residuals
        mean = state[plan.sums_at] / state[COUNT]
        return not (state[RESIDUALS] and rss > 1e3 * _ROUNDING * state[MASS] * mean * mean)
    if (
        plan.estimate_at
        or rss > _ROUNDING_OF_SCATTER * energy_of(plan, factor)[plan.terms + target]
    ):
        return not state[RESIDUALS]
    return not state[RESIDUALS] or _agree_by_chance(plan, state, target)


@inline
def noise_so_far(plan: FitPlan, state: Floats, target: int) -> float:
    """σ², as given or as the recursive residuals suggest. NaN while it is open."""
    sigma = given_sigma(plan, state)
    if sigma:
        return sigma * sigma
    if noise_is_open(plan, state, target):
        return np.nan
    return rss_of(plan, state + FACTOR)[target * (plan.targets + 1)] / state[RESIDUALS]


@inline
def residual_noise(plan: FitPlan, state: Floats) -> float:
    """The mean squared residual of a fit of one target, or 0 if it has none."""
    return rss_of(plan, state + FACTOR)[0] / state[RESIDUALS] if state[RESIDUALS] else 0.0


@inline
def clear_residuals(plan: FitPlan) -> None:
    plan.nis = np.nan
    fill(plan.residuals, np.nan, plan.targets)


@inline
def count_residual(state: Floats, share: float) -> None:
    """Note a residual whose weighted square is expected to be `share` times σ²."""
    state[RESIDUALS] += share
    state[RESIDUALS_SQUARED] += share * share


@inline
def next_decay(plan: FitPlan, state: Floats) -> float:
    """What the next row to be learned will leave of the weight of those before it."""
    if plan.half_life:
        return max(float(np.exp2(-state[AGE] / plan.half_life)), LEAST_DECAY)
    return plan.forgetting if state[COUNT] else 1.0


@inline
def _forget(plan: FitPlan, state: Floats) -> None:
    """Fade the past by `plan.decay`, and count the new row."""
    decay = plan.decay
    if decay != 1.0:
        fade(plan, state + FACTOR, decay)
        state[RESIDUALS] *= decay
        state[RESIDUALS_SQUARED] *= decay * decay
        state[FADED] = max(state[FADED] * decay, 1e-100)
    state[COUNT] += 1.0
    state[MASS] = decay * state[MASS] + 1.0
    state[NOISE_MASS] = decay * state[NOISE_MASS] + plan.weight * plan.variance


@inline
def _update(plan: FitPlan, state: Floats) -> bool:
    """Rotate the row in, and note its residuals. Returns whether it had a forecast.

    The recursive residual is (y − xᵀb) / √(1/w + xᵀ(XᵀWX)⁻¹x), as in Brown, Durbin and Evans
    (1975). Its square over σ² is the normalised innovation squared, NIS.
    """
    targets, residuals, noises = plan.targets, plan.residuals, plan.noises
    for target in range(targets):
        noises[target] = noise_so_far(plan, state, target)
    variance = rotate(plan, state + FACTOR, plan.design, plan.weight)
    if variance == np.inf:
        state[TRACKED] = 0.0
        clear_residuals(plan)
        return False
    share = plan.weight * plan.variance
    nis, scale, cusums = 0.0, 1.0 / np.sqrt(variance * share), state + (plan.sums_at + targets)
    for target in range(targets):
        residual = plan.remainder[plan.terms + target] * scale
        nis += residual * residual / noises[target]
        residuals[target] = residual
        cusums[target] += residual
    plan.nis = nis if finite(nis) else np.nan
    count_residual(state, share)
    return True


@kernel
def absorb(plan: FitPlan, state: Floats, keep_forecast: bool) -> None:
    """Learn the design row. Unless told to keep them, set the forecasts, which come free."""
    plan.decay = next_decay(plan, state)
    plan.decorrelate(state)
    if plan.detail < STD:
        state[TRACKED] = 0.0
    elif state[TRACKED]:
        plan.track(state)
    plan.second(state)
    _forget(plan, state)
    known = _update(plan, state)
    if not keep_forecast:
        for target in range(plan.targets):
            value = plan.fitted[target] + plan.row[plan.offset_at]
            plan.predicted[target] = value if known else np.nan
    state[AGE], state[CORRELATION] = 0.0, plan.ar
    plan.guard(state)
    plan.slide(state)


@inline
def add_to_sums(plan: FitPlan, state: Floats) -> None:
    for target in range(plan.targets):
        state[plan.sums_at + target] += plan.row[plan.targets_at + target]


@inline
def pass_over(plan: FitPlan, state: Floats) -> None:
    """Note a row that is not learned."""
    clear_residuals(plan)
    state[CORRELATION] *= plan.ar


@inline
def _needs_std(plan: FitPlan) -> bool:
    return plan.always_std or (bool(plan.statistics) and plan.detail >= STD)


def step(plan: FitPlan, state: Floats) -> int:
    """Take in the row in the registers."""
    status = read_row(plan)
    if status >= NO_INPUT:
        return status
    pass_time(plan, state)
    if plan.centre:
        if status == OK:
            plan.follow(state)
        plan.centre(state)
    if _needs_std(plan):
        plan.forecast_std(state)
    forecast_first = status != OK or state[HELD] != 0.0 or bool(plan.decorrelate)
    if forecast_first:
        plan.forecast(state)
    if status == OK:
        add_to_sums(plan, state)
        absorb(plan, state, forecast_first)
    else:
        pass_over(plan, state)
    return status


def step_late(plan: FitPlan, state: Floats) -> int:
    """A late row is forecast, and not learned."""
    status = plan.predict(state)
    if status >= NO_INPUT:
        return status
    if _needs_std(plan):
        plan.forecast_std(state)
    clear_residuals(plan)
    return LATE


def forecast(plan: FitPlan, state: Floats) -> int:
    """Forecast the design row into `plan.predicted`: NaN if the rows so far leave that open."""
    terms = plan.terms
    variance = 1.0 / plan.weight if 0.0 < plan.weight < np.inf else 1.0
    plan.leverage = project(plan, state + FACTOR, plan.design, variance)
    known = plan.leverage < np.inf
    for target in range(plan.targets):
        value = plan.fitted[target]
        if state[HELD]:
            value = dot(plan.design, state + (plan.guard_at + target * terms), terms)
        plan.predicted[target] = value + plan.row[plan.offset_at] if known else np.nan
    return OK


def predict(plan: FitPlan, state: Floats) -> int:
    """A step that only forecasts."""
    status = read_row(plan)
    if status >= NO_INPUT and status != BAD_NOISE:
        fill(plan.predicted, np.nan, plan.targets)
        return status
    plan.centre(state)
    plan.forecast(state)
    return status
