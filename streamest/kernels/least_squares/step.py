"""One row of least squares: read it, place it in time, forecast it and learn it."""

import numpy as np

from streamest.kernels.least_squares.factor import fade, project, rotate, rss_of
from streamest.kernels.least_squares.plan import (
    AGE,
    BLOCKS,
    CORRELATION,
    COUNT,
    FADED,
    HELD,
    MASS,
    NOISE_MASS,
    RESIDUALS,
    RESIDUALS_SQUARED,
    TRACKED,
    UNIT_NOISE,
    FitPlan,
    fit_plan_at,
)
from streamest.kernels.rows import (
    BAD_NOISE,
    COLUMNS,
    LATE,
    LATE_RUN,
    MISSING,
    MOST_LATE_ROWS,
    NO_INPUT,
    NOT_FINITE,
    OK,
    RESET,
    STARTED,
    STD,
    TIME,
    elapsed,
    stamp,
)
from streamest.kernels.runtime.compiler import inline, kernel
from streamest.kernels.runtime.memory import Floats, call
from streamest.kernels.runtime.simd import all_finite, dot, fill, finite

# However long a gap is, the past keeps enough weight to settle what new rows leave open.
_LEAST_DECAY = 1e-30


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
        return NOT_FINITE if finite(row[TIME]) else NO_INPUT
    if not (all_finite(row + COLUMNS, plan.columns) and weight == weight and weight != 0.0):
        return MISSING
    if weight < 0.0 or not finite(weight):
        return BAD_NOISE
    return OK if finite(weight * dot(design, design, plan.size)) else NOT_FINITE


@kernel
def read_row(plan: FitPlan) -> int:
    """Turn the registers into a design row and its weight. Returns a status."""
    row, design, sources, suspect = plan.row, plan.design, plan.sources, False
    if plan.code[0]:
        call(plan.evaluate, plan.code, row)
        suspect = not all_finite(row + COLUMNS, plan.columns)  # a formula may hide it
    for i in range(plan.size):
        design[i] = row[sources[i]]
    size, weight = dot(design, design, plan.size), row[plan.weight_at]
    plan.variance = 1.0 / weight
    plan.weight = weight if plan.whiten else 1.0
    if suspect or not (weight > 0.0 and finite(weight * size)):
        return _diagnose(plan)
    return OK


@inline
def arrive(plan: FitPlan, state: Floats) -> int:
    """Move the state's clock to the row. Returns OK, LATE or RESET."""
    status, span = OK, elapsed(state, plan.row) if plan.timed else 1.0
    if state[STARTED] and span < 0.0:
        if state[LATE_RUN] < MOST_LATE_ROWS:
            state[LATE_RUN] += 1.0
            return LATE
        fill(state, 0.0, plan.width)
        status = RESET
    if not state[STARTED]:
        state[FADED] = 1.0
        if plan.prior:
            call(plan.prior, plan, state)
    elif state[COUNT]:
        state[AGE] += span
    stamp(state, plan.row)
    return status


@inline
def given_sigma(plan: FitPlan, state: Floats) -> float:
    """σ if it is known, else 0."""
    return plan.sigma if plan.sigma else state[UNIT_NOISE]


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
def _forget(plan: FitPlan, state: Floats) -> None:
    """Fade the past by `plan.decay`, and count the new row."""
    decay = plan.decay
    if decay != 1.0:
        fade(plan, state + BLOCKS, decay)
        state[RESIDUALS] *= decay
        state[RESIDUALS_SQUARED] *= decay * decay
        state[FADED] = max(state[FADED] * decay, 1e-100)
    state[COUNT] += 1.0
    state[MASS] = decay * state[MASS] + 1.0
    state[NOISE_MASS] = decay * state[NOISE_MASS] + plan.weight * plan.variance


@inline
def _update(plan: FitPlan, state: Floats) -> bool:
    """Rotate the row in, and note its residuals. Returns whether it had a forecast."""
    factor, targets, sigma = state + BLOCKS, plan.targets, given_sigma(plan, state)
    rss, residuals = rss_of(plan, factor), plan.residuals
    for target in range(targets):  # the variances that the rows before this one suggest
        earlier = rss[target * (targets + 1)]
        residuals[target] = sigma * sigma if sigma else earlier / state[RESIDUALS]
    variance = rotate(plan, factor, plan.design, plan.weight)
    if variance == np.inf:
        state[TRACKED] = 0.0
        clear_residuals(plan)
        return False
    share = plan.weight * plan.variance
    nis, scale, cusums = 0.0, 1.0 / np.sqrt(variance * share), state + (plan.sums_at + targets)
    for target in range(targets):
        residual = plan.work[plan.terms + target] * scale
        nis += residual * residual / residuals[target]
        residuals[target] = residual
        cusums[target] += residual
    plan.nis = nis if finite(nis) else np.nan
    count_residual(state, share)
    return True


@kernel
def absorb(plan: FitPlan, state: Floats, keep_forecast: bool) -> None:
    """Learn the design row. Unless told to keep them, set the forecasts, which come free."""
    plan.decay = plan.forgetting if state[COUNT] else 1.0
    if plan.half_life:
        plan.decay = max(np.exp2(-state[AGE] / plan.half_life), _LEAST_DECAY)
    if plan.decorrelate:
        call(plan.decorrelate, plan, state)
    if plan.detail < STD:
        state[TRACKED] = 0.0
    elif state[TRACKED]:
        call(plan.track, plan, state)
    if plan.second:
        call(plan.second, plan, state)
    _forget(plan, state)
    known = _update(plan, state)
    if not keep_forecast:
        for target in range(plan.targets):
            value = plan.fitted[target] + plan.row[plan.offset_at]
            plan.predicted[target] = value if known else np.nan
    state[AGE], state[CORRELATION] = 0.0, plan.ar
    if plan.guard:
        call(plan.guard, plan, state)
    if plan.slide:
        call(plan.slide, plan, state)


@inline
def add_to_sums(plan: FitPlan, state: Floats) -> None:
    for target in range(plan.targets):
        state[plan.sums_at + target] += plan.row[plan.targets_at + target]


def step(plan: FitPlan, state: Floats) -> int:
    """Take in the row in the registers."""
    status = read_row(plan)
    if status >= NO_INPUT or not finite(plan.row[TIME]):
        return max(status, NO_INPUT)
    arrival = arrive(plan, state)
    learns = status == OK and arrival != LATE
    if plan.centre:
        if learns:
            call(plan.follow, plan, state)
        call(plan.centre, plan, state)
    apart = not learns or state[HELD] != 0.0 or plan.decorrelate != 0
    if plan.statistics and plan.detail >= STD:
        call(plan.forecast_std, plan, state)
    if apart:
        call(plan.forecast, plan, state)
    if learns:
        add_to_sums(plan, state)
        absorb(plan, state, apart)
    else:
        clear_residuals(plan)
        if arrival != LATE:
            state[CORRELATION] *= plan.ar
    return arrival if arrival != OK else status


def forecast(plan: FitPlan, state: Floats) -> int:
    """Forecast the design row into `plan.predicted`: NaN if the rows so far leave that open."""
    terms = plan.terms
    variance = 1.0 / plan.weight if 0.0 < plan.weight < np.inf else 1.0
    known = project(plan, state + BLOCKS, plan.design, variance) < np.inf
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
    if plan.centre:
        call(plan.centre, plan, state)
    return call(plan.forecast, plan, state)


def learn_design(plan: FitPlan, state: Floats) -> int:
    """A step for a design row that the caller has whitened."""
    arrive(plan, state)
    add_to_sums(plan, state)
    plan.weight = plan.variance = 1.0
    absorb(plan, state, False)
    return OK


def read_design(plan: FitPlan, state: Floats) -> int:
    """A step that stops at the design row."""
    return read_row(plan)


def learn_sample(plan_address: int, target: float, weight: float) -> int:
    """Learn the inputs in the registers. Arguments are the quickest way to pass the rest."""
    plan = fit_plan_at(plan_address)
    plan.row[plan.targets_at], plan.row[plan.targets_at + 1] = target, weight
    return call(plan.step, plan, plan.state)


def predict_sample(plan_address: int) -> float:
    """The first target's forecast for the inputs in the registers."""
    plan = fit_plan_at(plan_address)
    call(plan.predict, plan, plan.state)
    forecast: float = plan.predicted[0]
    return forecast


def perform(routine: int, plan_address: int) -> int:
    """Run a routine on the plan's own state."""
    plan = fit_plan_at(plan_address)
    return call(routine, plan, plan.state)
