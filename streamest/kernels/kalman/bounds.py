"""Keeps states within limits, by estimate projection (Simon, Optimal State Estimation, 7.5.2).

The mean goes to the likeliest point on the limit, so correlated states move with it. The
covariance stays. That can only bring the mean nearer a truth within the limits, so the band
still covers it; truncating the density row after row would shrink the band away from the limit.
"""

from streamest.kernels.kalman.covariance import (
    add_variance,
    covariance_with,
    holds_mean,
    state_variance,
)
from streamest.kernels.kalman.plan import ESTIMATE, MEAN, KalmanPlan, count_unknowns
from streamest.kernels.kalman.smoother import SmootherPlan, take_filtered
from streamest.kernels.runtime.compiler import kernel
from streamest.kernels.runtime.memory import Floats, Ints, Routine
from streamest.kernels.runtime.plans import Plan
from streamest.kernels.runtime.simd import add_scaled, copy, fill

_MOST_SWEEPS = 8  # since meeting one limit may break another


class BoundsPlan(Plan):
    filter: KalmanPlan
    count: int
    states: Ints
    lows: Floats
    highs: Floats
    predict: Routine[Floats]
    recentre: Routine[Floats]
    # Scratch.
    picker: Floats
    covariances: Floats


class BoundedSmootherPlan(Plan):
    bounds: BoundsPlan
    smoother: SmootherPlan
    smooth_back: Routine[Floats]
    forecast: Floats  # scratch: a track


def add_bounds(plan: KalmanPlan, **fields: object) -> BoundsPlan:
    """Filter, smoother and simulation all end a step with `recentre`."""
    own = BoundsPlan(filter=plan, predict=plan.predict, recentre=plan.recentre, **fields)
    own.scratch(picker=plan.size, covariances=plan.size)
    plan.set(predict=Routine(predict_within, own), recentre=Routine(end_within, own))
    return own


def bound_smoother(bounds: BoundsPlan, smoother: SmootherPlan) -> None:
    own = BoundedSmootherPlan(bounds=bounds, smoother=smoother, smooth_back=smoother.smooth_back)
    own.scratch(forecast=bounds.filter.track_width)
    smoother.set(smooth_back=Routine(smooth_within, own))


@kernel
def _move_correlated(own: BoundsPlan, estimate: Floats, block: int, i: int, change: float) -> None:
    """Move a block's mean by its regression on state i."""
    plan, size = own.filter, own.filter.size
    fill(own.picker, 0.0, size)
    own.picker[i] = 1.0
    variance = covariance_with(plan, estimate, block, own.picker, own.covariances)
    if variance > 0.0 and not count_unknowns(plan, estimate):
        add_scaled(estimate + (MEAN + block * size), change / variance, own.covariances, size)


@kernel
def _confine(own: BoundsPlan, estimate: Floats) -> None:
    plan, size = own.filter, own.filter.size
    for sweep in range(_MOST_SWEEPS + 1):
        moved = False
        for k in range(own.count):
            block, i = divmod(own.states[k], size)
            mean, low, high = estimate + (MEAN + block * size), own.lows[k], own.highs[k]
            if (mean[i] < low or mean[i] > high) and holds_mean(plan, estimate, block):
                limit, moved = low if mean[i] < low else high, True
                if sweep < _MOST_SWEEPS:
                    _move_correlated(own, estimate, block, i, limit - mean[i])
                mean[i] = limit
        if not moved:
            return


@kernel
def _confine_all(own: BoundsPlan, first: Floats) -> None:
    for k in range(own.filter.estimates):
        _confine(own, first + k * own.filter.estimate_width)


def predict_within(own: BoundsPlan, estimate: Floats) -> int:
    own.predict(estimate)
    _confine_all(own, estimate)
    return 0


def end_within(own: BoundsPlan, state: Floats) -> int:
    own.recentre(state)
    _confine_all(own, state + ESTIMATE)
    return 0


@kernel
def _forget_clipped(own: BoundsPlan, later: Floats, forecast: Floats) -> None:
    """Give `later` the forecast's mean and variance in each state that is past a limit there."""
    plan, size = own.filter, own.filter.size
    for k in range(0 if count_unknowns(plan, forecast) else own.count):
        (block, i), value = divmod(own.states[k], size), forecast[MEAN + own.states[k]]
        if value < own.lows[k] or value > own.highs[k]:
            _move_correlated(own, later, block, i, value - later[MEAN + own.states[k]])
            later[MEAN + own.states[k]], variance = value, own.covariances[i]
            lacking = state_variance(plan, forecast, block, i) - variance
            if variance > 0.0 and lacking > 0.0:
                add_variance(plan, later, block, lacking / variance**2, own.covariances)


def smooth_within(own: BoundedSmootherPlan, filtered: Floats) -> int:
    """A state that ran into its limit tells nothing of where it was before."""
    plan, smoother = own.bounds.filter, own.smoother
    if take_filtered(smoother, filtered):
        copy(own.forecast, smoother.state, plan.track_width)
        own.bounds.predict(own.forecast + ESTIMATE)
        for k in range(plan.estimates):
            at = ESTIMATE + k * plan.estimate_width
            _forget_clipped(own.bounds, smoother.carried + at, own.forecast + at)
    return own.smooth_back(filtered)
