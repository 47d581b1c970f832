"""What Python calls on a regressor's one state: to learn a sample, or to look without a change."""

from streamest.kernels.drivers import BatchPlan, step_one
from streamest.kernels.least_squares.plan import FitPlan
from streamest.kernels.rows import BAD_NOISE, COLUMNS, MISSING, NO_INPUT, OK, PREDICTION, STD
from streamest.kernels.runtime.compiler import inline
from streamest.kernels.runtime.memory import Floats, Ints
from streamest.kernels.runtime.plans import Plan
from streamest.kernels.runtime.simd import all_finite, copy


class ViewPlan(Plan):
    """For an uncertainty it copies the state, and takes the covariance afresh from the factors."""

    fit: FitPlan  # one that may be inspected
    state: Floats
    row: Floats  # the registers of the plan that learns
    copy: Floats
    tracked: Ints  # where each fit notes that its covariance is up to date
    fits: int
    with_std: bool
    guesses: bool  # whether an open forecast falls back on the regression on fewer features


class SamplePlan(Plan):
    fit: FitPlan
    state: Floats
    batch: BatchPlan


def learn_sample(plan: SamplePlan, target: float, weight: float) -> int:
    """Learn the inputs in the registers. Arguments are the quickest way to pass the rest."""
    fit = plan.fit
    fit.row[fit.targets_at], fit.row[fit.targets_at + 1] = target, weight
    return _step_one(plan.batch)


def predict_sample(plan: SamplePlan) -> float:
    """The first target's forecast for the inputs in the registers."""
    plan.fit.predict(plan.state)
    return plan.fit.predicted[0]


@inline
def _copy_state(view: ViewPlan) -> None:
    copy(view.copy, view.state, view.fit.width)
    for i in range(view.fits):
        view.copy[view.tracked[i]] = 0.0


def describe(view: ViewPlan, detail: int) -> int:
    """Report on the state."""
    view.fit.detail = detail
    if detail < STD:
        return view.fit.report(view.state)
    _copy_state(view)
    return view.fit.report(view.copy)


def forecast(view: ViewPlan, state: Floats) -> int:
    """A step that forecasts the row, from the features that it has."""
    fit = view.fit
    fit.detail = STD if view.with_std else PREDICTION
    status = fit.predict(state)
    incomplete = status >= NO_INPUT and status != BAD_NOISE
    if view.with_std:
        fit.forecast_std(state)
    if incomplete or (view.guesses and not all_finite(fit.predicted, fit.targets)):
        fit.predict_reduced(state)
    return MISSING if incomplete else OK


def report_forecast(fit: FitPlan, state: Floats) -> int:
    """Each target's forecast, then each one's standard deviation, then the reach of each."""
    targets = fit.targets
    for target in range(targets):
        mean = fit.out[target] = fit.predicted[target]
        fit.out[targets + target] = fit.predicted_std[target] if mean == mean else mean
        fit.out[2 * targets + target] = fit.reach[target]
    return 0


def forecast_sample(view: ViewPlan, with_std: bool, guesses: bool) -> int:
    """Report the forecast for the row in the learning plan's registers. Gives its status."""
    fit = view.fit
    state = view.copy if with_std else view.state
    if with_std:
        _copy_state(view)
    copy(fit.row, view.row, COLUMNS + fit.columns + 1)
    view.with_std, view.guesses = with_std, guesses
    status = _forecast(view, state)
    _report_forecast(fit, state)
    return status


_forecast, _report_forecast = inline(forecast), inline(report_forecast)
_step_one = inline(step_one)
