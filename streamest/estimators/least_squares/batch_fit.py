"""Fits a nonlinear model to a whole batch of rows."""

from typing import cast

import numpy as np
from scipy.optimize import OptimizeResult, least_squares

from streamest.errors import UserError
from streamest.estimators.core.batches import Rows
from streamest.estimators.least_squares.fitter import Fitter
from streamest.kernels.least_squares.nonlinear import step
from streamest.kernels.least_squares.nonlinear.plan import WEIGHING
from streamest.kernels.rows import OK, RESET
from streamest.models.formulas.expressions import TIME, variable
from streamest.models.least_squares.nonlinear import NonlinearModel
from streamest.models.least_squares.simulation import evaluate

_EVALUATIONS_PER_PARAMETER = 1000
_ONLY = np.zeros(1, np.int64)


def fit_batch(fit: Fitter, given: Rows) -> np.ndarray:
    """Leave `fit` at the optimum for these rows alone, ready for more. Returns their statuses."""
    model = cast(NonlinearModel, fit.model)
    used, weights = _weigh(fit, given, model.start)
    if len(used) < model.terms:
        raise UserError(
            f"fit needs {model.terms} usable rows, and has {len(used)}. A usable row has every "
            "value, and a formula that is finite at `start`."
        )
    starts = [model.start]
    if model.searches:
        # In order, the online fit follows a frequency. Shuffled, it sees the whole range at once.
        shuffled = np.random.default_rng(0).permutation(used)
        starts += [_online(fit, given.take(order)) for order in (used, shuffled)]
    count = 0
    while len(used) > count:  # the optimum may bring more rows into the formula's domain
        count, best = len(used), _optimum(model, given.take(used), weights, starts)
        (used, weights), starts = _weigh(fit, given, best), [best]
    fit.forget(_ONLY)
    with fit.plan.changed(frozen=True, start=best):
        statuses: np.ndarray = fit.learn(given)[0]
    return statuses


def _optimum(
    model: NonlinearModel, given: Rows, weights: np.ndarray, starts: list[np.ndarray]
) -> np.ndarray:
    """The lowest minimum that the starts lead to, or the first of equals."""
    results = [result for start in starts if (result := _minimise(model, given, weights, start))]
    if not (converged := [result for result in results if result.success or not result.cost]):
        raise UserError("fit did not converge. Give a better `start`, or `bounds` to search in.")
    least = min(result.cost for result in converged)
    return next(np.array(result.x) for result in converged if result.cost <= least * (1 + 1e-9))


def _weigh(fit: Fitter, given: Rows, point: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rows that count in the end, and their weights, by the same rules as online."""
    fit.forget(_ONLY)
    with fit.plan.changed(frozen=True, start=point, report=step.weigh):
        statuses, (weights, discounts, counts) = fit.learn(given, outputs=len(WEIGHING))
    used = np.flatnonzero(((statuses == OK) | (statuses == RESET)) & (counts > 0))
    used = used[len(used) - min(fit.count, fit.model.settings.window or fit.count) :]
    return used, weights[used] * np.exp(discounts[used[-1:]] - discounts[used])


def _online(fit: Fitter, given: Rows) -> np.ndarray:
    fit.forget(_ONLY)
    with fit.plan.changed(timed=False, half_life=0.0):
        fit.learn(given)
    return np.array(fit.state[fit.schema["estimate"]][: fit.model.terms])


def _minimise(
    model: NonlinearModel, given: Rows, weights: np.ndarray, start: np.ndarray
) -> OptimizeResult | None:
    values = {variable("column", name): column for name, column in given.columns.items()}
    whole, nanos = given.times
    if whole is not None:
        values[TIME] = whole if nanos is None else whole + nanos * 1e-9
    target, root = given.columns[model.settings.target], np.sqrt(weights)
    root /= np.linalg.norm(root * target) or 1.0  # scipy's first step assumes a size near 1

    def residuals(point: np.ndarray) -> np.ndarray:
        at = values | dict(zip(model.parameters, point, strict=True))
        return np.asarray(root * (evaluate([model.formula], at)[0] - target))

    def slopes(point: np.ndarray) -> np.ndarray:
        at = values | dict(zip(model.parameters, point, strict=True))
        matrix = np.column_stack([root * slope for slope in evaluate(model.slopes, at)])
        return np.where(np.isfinite(matrix), matrix, 0.0)

    with np.errstate(all="ignore"):
        if not np.isfinite(residuals(start)).all():
            return None
        return least_squares(
            residuals,
            start,
            slopes,
            (model.lower, model.upper),
            x_scale="jac",
            ftol=1e-15,
            xtol=1e-15,
            gtol=None,  # which would depend on the units
            max_nfev=_EVALUATIONS_PER_PARAMETER * model.terms,
        )
