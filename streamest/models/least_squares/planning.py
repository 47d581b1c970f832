"""Builds the plan of a linear model: its core, and a plan for each feature that it uses."""

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np

from streamest.kernels.least_squares import (
    contest,
    gate,
    noise,
    opening,
    origins,
    reduced,
    step,
    targets,
    uncertainty,
)
from streamest.kernels.least_squares.plan import STATISTICS, FitPlan
from streamest.kernels.rows import HEADER
from streamest.kernels.runtime.memory import Routine
from streamest.models.least_squares.layout import Shape, sources
from streamest.models.least_squares.linear import LinearModel

_DEFAULT_JUMPS = 0.1  # a relation breaks less often than a target goes wild
# The first rows are judged together, and many at once, so only a strict limit will do for them.
_LEAST_OPENING_GATE = 0.999
_TASKS = {
    "step": targets.STEP,
    "step_late": targets.STEP_LATE,
    "predict": targets.PREDICT,
    "predict_reduced": targets.PREDICT_REDUCED,
    "forecast_std": targets.FORECAST_STD,
}


def reading_of(model: LinearModel) -> dict[str, Any]:
    wanted = [model.scope.column(name) - model.offset for name in model.readings]
    return model.reading_fields(model.registers(), [*model.formulas, *wanted], model.offset)


def linear_plan(model: LinearModel, inspected: bool) -> FitPlan:
    reading = reading_of(model)
    plan = fit_plan(model, model.shape, reading, inspected)
    if "apart" in model.schema:
        _add_single_targets(model, plan, reading, inspected)
    return plan


def fit_plan(
    model: LinearModel, shape: Shape, reading: Mapping[str, Any], inspected: bool
) -> FitPlan:
    """The plan of one fit, of all targets or of one."""
    settings, plan = model.settings, model.new_plan(FitPlan, shape, reading, inspected)
    plan.set(step=step.step, step_late=step.step_late, forecast=step.forecast, predict=step.predict)
    plan.set(ar=settings.ar, whiten=settings.whiten, intercept=settings.fit_intercept)
    plan.set(constrained=bool(model.constraints), penalised=settings.l2 > 0)
    plan.set(intervals=bool(settings.interval))
    if model.constraints or settings.l2:
        prior = noise.PriorPlan(fit=plan, ridge=settings.l2, unit_row=np.zeros(shape.size))
        prior.set(constraints=constraint_factor(model, plan))
        plan.set(prior=Routine(noise.prior, prior))
    if settings.ar and settings.whiten:
        plan.set(decorrelate=noise.decorrelate)
    if model.polynomials:
        own = origins.OriginPlan(plan, model.polynomials, shape.schema.at("origins"))
        names = "follow", "centre", "to_raw", "raw_marks", "raw_covariance"
        plan.set(**{name: Routine(getattr(origins, name), own) for name in names})
        plan.scratch(raw_triangle=shape.terms * (shape.terms + 3) // 2)
    judges_errors = settings.judges_errors and shape.targets == 1
    if judges_errors:
        plan.set(forecast_std=uncertainty.forecast_std, always_std=True)
    if shape.gated:
        _add_gate(model, shape, plan)
    if judges_errors:
        _add_uncertainty(model, plan)
    if inspected:
        fewer = reduced.ReducedPlan(plan, settings.sparse)
        plan.set(predict_reduced=Routine(reduced.predict_reduced, fewer))
    return plan


def constraint_factor(model: LinearModel, plan: FitPlan) -> np.ndarray:
    """Each constraint is a row of the factor with an infinite pivot, which no data can move."""
    factor = np.zeros(plan.factor_width)
    if model.constraints:
        upper = np.zeros((plan.terms, plan.size))
        for lead, (*row, right) in model.constraints.items():
            factor[lead], upper[lead] = np.inf, row + [right] * plan.targets
        packed = upper[np.triu_indices(plan.terms, 1, plan.size)]
        factor[-len(packed) :] = packed
    return factor


@functools.cache
def squared_t_limits(probability: float) -> np.ndarray:
    """What a squared t statistic stays below, by degrees of freedom. Entry 0 is for infinity."""
    from scipy.special import stdtrit

    dofs = np.array([np.inf, *range(1, uncertainty.TABLED_DOF)])
    return np.asarray(stdtrit(dofs, (1 + probability) / 2) ** 2)


def _add_gate(model: LinearModel, shape: Shape, plan: FitPlan) -> None:
    schema, probability, jumps = shape.schema, model.settings.gate or 1.0, model.settings.jumps
    strict = squared_t_limits(max(probability, _LEAST_OPENING_GATE))
    first = opening.OpeningPlan(plan, schema.at("opening_kept"), shape.opening_rows, strict)
    own = contest.GatePlan(fit=plan, opening=first, review=Routine(opening.review, first))
    own.set(gate_at=schema.at("contest_rows"), rival_at=schema.at("rival_count") - HEADER)
    own.set(limits=squared_t_limits(probability), jumps=_DEFAULT_JUMPS if jumps is None else jumps)
    own.scratch(raw=shape.size, rival_coefficients=shape.terms)
    plan.set(step=Routine(gate.step, own), forecast_std=Routine(contest.forecast_std, own))
    plan.set(rival_bias=Routine(contest.rival_bias, own))


def _add_uncertainty(model: LinearModel, plan: FitPlan) -> None:
    settings = model.settings
    own = uncertainty.UncertaintyPlan(fit=plan, inner_step=plan.step, gated=bool(settings.gate))
    if settings.interval:
        own.set(coverage=settings.interval, quantiles=np.sqrt(squared_t_limits(settings.interval)))
        plan.set(set_reach=Routine(uncertainty.set_reach, own))
    if settings.calibrate:
        plan.set(step=Routine(uncertainty.calibrated_step, own), calibrate=uncertainty.calibrate)


def _add_single_targets(
    model: LinearModel, joint: FitPlan, reading: Mapping[str, Any], inspected: bool
) -> None:
    shape, terms, singles, places = model.single_shape, model.terms, [], []
    for target in range(len(model.readings)):
        own = {"sources": reading["sources"][[*range(terms), terms + target]]}
        own["targets_at"] = reading["targets_at"] + target
        singles.append(fit_plan(model, shape, {**reading, **own}, inspected))
        singles[-1].scratch(out=3 + terms * (terms + 3) // 2 + 3 + len(STATISTICS))
        places.append(sources(model.shape, shape, range(terms), [target])[HEADER:].clip(0))
    plan = targets.TargetsPlan(joint=joint, singles=singles, origin_of=np.concatenate(places))
    plan.set(always_apart=model.always_apart, apart_at=model.schema.at("apart"))
    plan.set(single_width=shape.schema.width - HEADER, joint_report=joint.report)
    joint.set(report=Routine(targets.report, plan))
    for name, task in _TASKS.items():
        each = targets.TargetsTask(targets=plan, task=task, jointly=getattr(joint, name))
        joint.set(**{name: Routine(targets.perform, each)})
