"""Output columns that are formulas of the state, with standard deviations from their slopes."""

import math

import numpy as np

from streamest.kernels.kalman.covariance import covariance_with, project, state_variance
from streamest.kernels.kalman.plan import ESTIMATE, MEAN, count_unknowns
from streamest.kernels.kalman.report import ReportPlan
from streamest.kernels.rows import STD
from streamest.kernels.runtime.compiler import kernel
from streamest.kernels.runtime.memory import Floats, Ints, Routine
from streamest.kernels.runtime.plans import Plan
from streamest.kernels.runtime.simd import all_finite, copy, fill, finite


class DerivedPlan(Plan):
    reporter: ReportPlan
    count: int
    registers: Floats  # apart from the filter's
    compute: Routine[Floats]
    x: Floats
    values: Floats
    slopes: Floats  # [formulas, states]
    depends_on: Ints  # [formulas, states]
    # Scratch.
    shown: Floats
    vector: Floats
    product: Floats


@kernel
def _is_determined(own: DerivedPlan, estimate: Floats, k: int) -> bool:
    plan, determined = own.reporter.filter, True
    for j in range(plan.states if count_unknowns(plan, estimate) else 0):
        if own.depends_on[k * plan.states + j]:
            fill(own.vector, 0.0, plan.size)
            own.vector[j % plan.size] = 1.0
            determined &= finite(project(plan, estimate, j // plan.size, own.vector, own.product))
    return determined


@kernel
def _variance_without_slope(own: DerivedPlan, estimate: Floats, k: int) -> float:
    """From a step of one deviation in each state, as for a speed of exactly zero."""
    plan, value, variance = own.reporter.filter, own.values[k], 0.0
    for j in range(plan.states):
        if own.depends_on[k * plan.states + j]:
            own.x[j] += math.sqrt(state_variance(plan, estimate, j // plan.size, j % plan.size))
            own.compute(own.registers)
            variance += (own.values[k] - value) ** 2
            own.x[j] = estimate[MEAN + j]
    own.compute(own.registers)
    return variance


@kernel
def _variance(own: DerivedPlan, estimate: Floats, k: int) -> float:
    plan, variance = own.reporter.filter, 0.0
    slopes = own.slopes + k * plan.states
    if not all_finite(slopes, plan.states):
        return _variance_without_slope(own, estimate, k)
    for block in range(plan.blocks):
        variance += covariance_with(plan, estimate, block, slopes + block * plan.size, own.product)
    return variance


def write_derived(own: DerivedPlan, state: Floats, out: Floats) -> int:
    plan, with_std = own.reporter.filter, own.reporter.filter.detail >= STD
    estimate = (
        own.shown if with_std and own.reporter.widen(state, own.shown) else state
    ) + ESTIMATE
    copy(own.x, estimate + MEAN, plan.states)
    own.compute(own.registers)
    for k in range(own.count):
        usable = finite(own.values[k]) and _is_determined(own, estimate, k)
        out[k] = own.values[k] if usable else np.nan
        if with_std:
            out[own.count + k] = math.sqrt(_variance(own, estimate, k)) if usable else np.nan
    return own.count * (1 + with_std)
