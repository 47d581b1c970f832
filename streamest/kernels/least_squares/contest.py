"""The two fits of a gated regression: their state, and what each makes of a row."""

import numpy as np

from streamest.kernels import calibration, surprise
from streamest.kernels.least_squares.covariance import add_forecast_bias
from streamest.kernels.least_squares.factor import energy_of
from streamest.kernels.least_squares.opening import OpeningPlan
from streamest.kernels.least_squares.plan import COUNT, FACTOR, MASS, FitPlan
from streamest.kernels.least_squares.report import coefficients
from streamest.kernels.least_squares.step import (
    absorb,
    add_to_sums,
    read_row,
)
from streamest.kernels.least_squares.uncertainty import (
    error_variance,
)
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
    CONFIRMED,  # whether it has been reported as a jump
    RECENT,  # counts down from the last surprise
    SURPRISE_RATE,
    REPEAT_RATE,  # of the target
    VALUE_MEMORY,
) = range(9)
EXPERIENCE = VALUE_MEMORY + calibration.VALUE_MEMORY
RUNS = EXPERIENCE + surprise.EXPERIENCE

# The log odds stop here, so that one row can end a burst of wild values.
SURE = 3.0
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
def forecast_one(plan: GatePlan, state: Floats) -> tuple[float, float]:
    """One fit's forecast and the variance of its error, as they are without the wind-up guard."""
    fit = plan.fit
    _load(plan)
    fit.centre(state)
    fit.forecast(state)
    mean = fit.fitted[0] + fit.row[fit.offset_at] if finite(fit.leverage) else np.nan
    variance = error_variance(fit, state)
    return mean, plan.opening.least_variance if variance < plan.opening.least_variance else variance


@kernel
def learn(plan: GatePlan, state: Floats, mean: float, variance: float) -> None:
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
    plausible = own[RIVAL_ROWS] and abs(own[ODDS]) < SURE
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
def note_value(plan: GatePlan, state: Floats) -> None:
    fit, own = plan.fit, state + plan.gate_at
    calibration.is_informative(own + VALUE_MEMORY, fit.row[fit.targets_at], 0.0)
    repeated = own[VALUE_MEMORY + calibration.REPEATS] > 0.0
    own[REPEAT_RATE] += (repeated - own[REPEAT_RATE]) / min(state[COUNT] + 5.0, _REPEAT_MEMORY)
    plan.opening.least_variance = _least_variance(plan, state)


@inline
def forecast_both(plan: GatePlan, state: Floats) -> tuple[float, float, float, float]:
    """The leader's forecast and variance, then the rival's. It sets the row's outputs too."""
    fit, own = plan.fit, state + plan.gate_at
    copy(plan.raw, fit.design, fit.size)
    plan.weight, plan.opening.least_variance = fit.weight, _least_variance(plan, state)
    other = other_variance = np.nan
    if own[RIVAL_ROWS]:
        other, other_variance = forecast_one(plan, state + plan.rival_at)
    mean, variance = forecast_one(plan, state)
    doubt = _doubt(own) * (other - mean) ** 2
    fit.predicted_std[0] = np.sqrt(variance + doubt if doubt > 0.0 else variance)
    add_forecast_bias(fit, state)
    fit.set_reach(state)
    return mean, variance, other, other_variance


def forecast_std(plan: GatePlan, state: Floats) -> int:
    """The standard deviation of a reading, widened while both fits are plausible."""
    read_row(plan.fit)
    forecast_both(plan, state)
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
