"""Calibrates one target's noise to its latest errors, and gives its forecasts an interval."""

import numpy as np

from streamest.kernels import calibration
from streamest.kernels.least_squares.covariance import add_forecast_bias
from streamest.kernels.least_squares.factor import project
from streamest.kernels.least_squares.plan import FACTOR, RESIDUALS, FitPlan
from streamest.kernels.least_squares.step import (
    given_sigma,
    next_decay,
    noise_so_far,
    residual_noise,
)
from streamest.kernels.rows import JUMP, OK, OUTLIER
from streamest.kernels.runtime.compiler import inline
from streamest.kernels.runtime.memory import Floats, Routine
from streamest.kernels.runtime.plans import Plan
from streamest.kernels.runtime.simd import fill, finite

# The values at `noise_at`: σ² as it is of late, or 0 before there is one, and what it rests on.
NOISE, ERRORS, SCALE_MEMORY = range(3)
VALUE_MEMORY = SCALE_MEMORY + calibration.SCALE_MEMORY
WIDENING = VALUE_MEMORY + calibration.VALUE_MEMORY  # of the interval
CALIBRATION = WIDENING + 1

# Limits for a squared t statistic are tabled by degrees of freedom. Entry 0 is for a known σ.
TABLED_DOF = 256
# A calibrated σ is as sure as one from so many rows. It takes over after a few errors.
_CALIBRATED_DOF, _FIRST_ERRORS = 50.0, 8.0
# A reading that has repeated more often says nothing of the interval.
_STUCK = 3.0


class UncertaintyPlan(Plan):
    fit: FitPlan
    inner_step: Routine[Floats]
    gated: bool
    coverage: float
    quantiles: Floats  # of |t|, by degrees of freedom


@inline
def dof_of_noise(fit: FitPlan, state: Floats) -> float:
    """Of the σ behind a forecast: infinite if it is given."""
    if given_sigma(fit, state):
        return np.inf
    return min(state[RESIDUALS], _CALIBRATED_DOF) if fit.noise_at else state[RESIDUALS]


@inline
def tabled(table: Floats, dof: float) -> float:
    return table[0 if dof == np.inf else int(min(dof, TABLED_DOF - 1.0)) if dof >= 1.0 else 1]


@inline
def calibrated_noise(fit: FitPlan, state: Floats) -> float:
    return state[fit.noise_at + NOISE] if fit.noise_at else 0.0


@inline
def error_variance(fit: FitPlan, state: Floats) -> float:
    """σ²(1/w + xᵀ(XᵀWX)⁻¹x) for the row just forecast, with the past faded up to that row.

    The coefficients still bear the noise of earlier rows, however quiet the latest ones are.
    """
    leverage = fit.leverage / next_decay(fit, state)
    if not (finite(leverage) and 0.0 < fit.variance < np.inf):
        return np.nan
    calibrated = calibrated_noise(fit, state)
    if calibrated:
        return calibrated * fit.variance + max(calibrated, residual_noise(fit, state)) * leverage
    return noise_so_far(fit, state, 0) * (fit.variance + leverage)


def forecast_std(fit: FitPlan, state: Floats) -> int:
    """Stands in for `covariance.forecast_std`, at O(d²) whatever the memory."""
    variance = fit.variance if 0.0 < fit.variance < np.inf else 1.0
    fit.leverage = project(fit, state + FACTOR, fit.design, variance)
    fit.predicted_std[0] = np.sqrt(error_variance(fit, state))
    add_forecast_bias(fit, state)
    return fit.set_reach(state)


def set_reach(plan: UncertaintyPlan, state: Floats) -> int:
    fit = plan.fit
    widening = state[fit.noise_at + WIDENING] if fit.noise_at else 0.0
    fit.reach[0] = tabled(plan.quantiles, dof_of_noise(fit, state)) * (1.0 + widening)
    return 0


def calibrate(fit: FitPlan, state: Floats, error: float, variance: float) -> int:
    """Correct the noise level by the error of a row that the fit has just learned."""
    own, nis = state + fit.noise_at, error * error / variance
    informative = calibration.is_informative(own + VALUE_MEMORY, fit.row[fit.targets_at], error)
    if not (informative and nis == nis):
        return 0
    own[ERRORS] += 1.0
    if own[NOISE]:
        own[NOISE] *= calibration.learn_scale(own + SCALE_MEMORY, nis)
        # A target that varies widely may repeat by chance, so the floor holds only at a repeat.
        if own[VALUE_MEMORY + calibration.REPEATS]:
            floor = calibration.rounding_variance(own + VALUE_MEMORY) * fit.row[fit.weight_at]
            own[NOISE] = max(own[NOISE], floor)
    elif own[ERRORS] >= _FIRST_ERRORS:
        own[NOISE] = residual_noise(fit, state)
    return 0


@inline
def forget_noise(fit: FitPlan, state: Floats) -> None:
    """Calibrate afresh."""
    if fit.noise_at:
        fill(state + (fit.noise_at + NOISE), 0.0, VALUE_MEMORY - NOISE)


def calibrated_step(plan: UncertaintyPlan, state: Floats) -> int:
    """The usual step, after which the row's error corrects the noise level and the interval."""
    fit, own, status = plan.fit, state + plan.fit.noise_at, plan.inner_step(state)
    if not (status == OK or (plan.gated and status in (OUTLIER, JUMP))):
        return status
    error, std = fit.row[fit.targets_at] - fit.predicted[0], fit.predicted_std[0]
    if not plan.gated:  # a gate calibrates each of its fits itself
        fit.nis = min((error / std) ** 2, 1e300)
        fit.calibrate(state, error, std * std)
    if plan.coverage and finite(std) and own[VALUE_MEMORY + calibration.REPEATS] <= _STUCK:
        missed = abs(error) > fit.reach[0] * std
        own[WIDENING] = calibration.learn_widening(own[WIDENING], missed, plan.coverage)
    return status
