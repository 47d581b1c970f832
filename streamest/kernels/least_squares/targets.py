"""Several targets that do not all learn the same rows.

They share one factor for as long as each row has all of them or none. From the first row that
has only some, and from the start if they are gated or calibrated, each has a fit of its own.
"""

import numpy as np

from streamest.kernels.least_squares.plan import FitPlan
from streamest.kernels.least_squares.report import estimates_in_report, report_forecasts
from streamest.kernels.least_squares.step import read_row
from streamest.kernels.rows import COVARIANCE, HEADER, JUMP, MISSING, NO_INPUT, OK, OUTLIER, STD
from streamest.kernels.runtime.compiler import inline, kernel
from streamest.kernels.runtime.memory import Floats, Ints, Many, Routine
from streamest.kernels.runtime.plans import Plan
from streamest.kernels.runtime.simd import copy, dot, fill, finite

STEP, STEP_LATE, PREDICT, PREDICT_REDUCED, FORECAST_STD = range(5)


class TargetsPlan(Plan):
    """Its routines stand in for those of `joint`."""

    joint: FitPlan
    singles: Many[FitPlan]  # they share the joint plan's registers
    always_apart: bool
    apart_at: int  # a flag, which the single fits follow
    single_width: int
    origin_of: Ints  # [targets, single_width]: where in the joint fit each value is found
    joint_report: Routine[Floats]


class TargetsTask(Plan):
    """One of the things that a plan does with a row."""

    targets: TargetsPlan
    task: int
    jointly: Routine[Floats]


@inline
def _single_state(plan: TargetsPlan, state: Floats, target: int) -> Floats:
    """It has no clock of its own."""
    return state + (plan.apart_at + 1 + target * plan.single_width - HEADER)


@kernel
def _part_if_uneven(plan: TargetsPlan, state: Floats) -> None:
    joint, width, usable = plan.joint, plan.single_width, 0
    for target in range(joint.targets):
        usable += read_row(plan.singles[target]) == OK
    if 0 < usable < joint.targets:
        for i in range(joint.targets * width):
            state[plan.apart_at + 1 + i] = state[plan.origin_of[i]]
        state[plan.apart_at] = 1.0


@inline
def _perform(single: FitPlan, task: int, state: Floats) -> int:
    if task == STEP:
        return single.step(state)
    if task == STEP_LATE:
        return single.step_late(state)
    if task == PREDICT:
        return single.predict(state)
    return single.predict_reduced(state) if task == PREDICT_REDUCED else single.forecast_std(state)


def perform(task: TargetsTask, state: Floats) -> int:
    """Do the task for all targets. The row is `missing` only if it is so for each of them."""
    plan, joint = task.targets, task.targets.joint
    values = joint.row + joint.targets_at
    together = not (plan.always_apart or state[plan.apart_at])
    if together and task.task == STEP and not finite(1e8 * dot(values, values, joint.targets)):
        _part_if_uneven(plan, state)
        together = not state[plan.apart_at]
    if together:
        return task.jointly(state)
    for target in range(joint.targets if task.task == STEP else 0):
        status = read_row(plan.singles[target])
        if status >= NO_INPUT:  # before any fit has changed
            return status
    statuses, joint.nis, joint.confirmed_jump = 0, np.nan, False
    for target in range(joint.targets):
        single = plan.singles[target]
        single.arrival, single.span, single.detail = joint.arrival, joint.span, joint.detail
        status = _perform(single, task.task, _single_state(plan, state, target))
        statuses |= 1 << status
        joint.confirmed_jump |= single.confirmed_jump
        joint.predicted[target] = single.predicted[0]
        joint.predicted_std[target] = single.predicted_std[0]
        joint.reach[target], joint.residuals[target] = single.reach[0], single.residuals[0]
        if finite(single.nis):
            joint.nis = joint.nis + single.nis if finite(joint.nis) else single.nis
    for shown in JUMP, OUTLIER, OK, MISSING:
        if statuses & 1 << shown:
            return shown
    return status


@inline
def _place_covariances(joint: FitPlan, target: int, own: Floats, pairs: Floats) -> None:
    """Those between targets are no longer known."""
    terms, count = joint.terms, joint.targets * joint.terms
    for i in range(terms):
        first = target * terms + i
        row = pairs + (first * (count - 1) - (first * (first - 1) >> 1))
        copy(row, own, terms - 1 - i)
        fill(row + (terms - 1 - i), np.nan, count - (target + 1) * terms)
        own = own + (terms - 1 - i)


def report(plan: TargetsPlan, state: Floats) -> int:
    """Gather the single fits' reports, laid out as a joint one."""
    joint = plan.joint
    if not (plan.always_apart or state[plan.apart_at]):
        return plan.joint_report(state)
    terms, targets, count = joint.terms, joint.targets, joint.targets * joint.terms
    per_statistics = 6 - joint.intervals if bool(joint.statistics) and joint.detail >= STD else 0
    estimates = report_forecasts(joint)
    statistics, least_dof = estimates + estimates_in_report(joint), np.inf
    for target in range(targets if joint.detail else 0):
        single = plan.singles[target]
        single.detail = joint.detail
        single.report(_single_state(plan, state, target))
        own = single.out + (5 if joint.intervals else 2)
        for level in range(min(joint.detail, STD)):
            copy(estimates + (level * count + target * terms), own + level * terms, terms)
        if joint.detail >= COVARIANCE:
            _place_covariances(joint, target, own + 2 * terms, estimates + 2 * count)
        own = own + estimates_in_report(single)
        copy(statistics + target * per_statistics, own, per_statistics)
        joint.dofs[target] = single.dofs[0]
        least_dof = min(least_dof, single.dofs[0])
    if per_statistics:
        statistics[targets * per_statistics] = least_dof
    return 0
