"""Reports sums of states, such as a whole signal or one season, in place of the states."""

import math

import numpy as np

from streamest.kernels.kalman.covariance import project
from streamest.kernels.kalman.plan import ESTIMATE, KalmanPlan
from streamest.kernels.kalman.report import (
    ReportPlan,
    described_count,
    write_extras,
    write_forecasts,
)
from streamest.kernels.rows import COVARIANCE, LATE, STATE, STD
from streamest.kernels.runtime.compiler import inline
from streamest.kernels.runtime.memory import Floats, Ints, Routine
from streamest.kernels.runtime.plans import Plan
from streamest.kernels.runtime.simd import dot, fill


class InputPlan(Plan):
    filter: KalmanPlan
    places: Ints  # the register of each regressor
    count: int
    inputs_at: int


def remember_inputs(own: InputPlan, state: Floats) -> int:
    """A signal depends on its row's regressors, and a state may be reported after later rows."""
    for k in range(own.count):
        state[own.inputs_at + k] = own.filter.row[own.places[k]]
    return 0


class SummaryPlan(Plan):
    reporter: ReportPlan
    block_of: Ints  # each sum
    starts: Ints  # where the terms of each sum begin, and those of the last end
    states: Ints  # of each term, within its block
    weights_at: Ints  # of each term: where a track holds its weight, or 0 for a weight of 1
    # Scratch, with a row for each sum.
    weights: Floats
    roots: Floats


def add_summary(reporter: ReportPlan, sums: list[list[tuple[int, int]]]) -> None:
    """Each sum is a list of states, each with the place of its weight."""
    plan, terms = reporter.filter, np.array([term for each in sums for term in each], np.int64)
    own = SummaryPlan(reporter=reporter, starts=np.cumsum([0, *map(len, sums)]))
    own.set(block_of=np.array([each[0][0] // plan.size for each in sums], np.int64))
    own.set(states=terms[:, 0] % plan.size, weights_at=terms[:, 1].copy())
    own.scratch(weights=len(sums) * plan.size, roots=len(sums) * plan.size)
    reporter.set(states=len(sums), describe=Routine(describe, own))
    plan.set(report=Routine(report, own))


@inline
def _covariance(own: SummaryPlan, a: int, b: int) -> float:
    size = own.reporter.filter.size
    if own.block_of[a] != own.block_of[b]:
        return 0.0
    return dot(own.roots + a * size, own.roots + b * size, size)


def describe(own: SummaryPlan, state: Floats, out: Floats) -> int:
    plan, count = own.reporter.filter, own.reporter.states
    for k in range(count):
        weights, root = own.weights + k * plan.size, own.roots + k * plan.size
        fill(weights, 0.0, plan.size)
        for term in range(own.starts[k], own.starts[k + 1]):
            weights[own.states[term]] = state[own.weights_at[term]] if own.weights_at[term] else 1.0
        out[k] = project(plan, state + ESTIMATE, own.block_of[k], weights, root)
        if plan.detail >= STD:
            out[count + k] = math.sqrt(_covariance(own, k, k)) + 0.0 * out[k]
    return 0


def report(own: SummaryPlan, state: Floats) -> int:
    reporter, plan = own.reporter, own.reporter.filter
    if reporter.done and plan.status != LATE:
        return 0
    means = write_forecasts(reporter)
    if plan.detail >= STATE:
        widened = plan.detail >= STD and reporter.widen(state, reporter.shown)
        reporter.describe(reporter.shown if widened else state, means)
        out = means + described_count(reporter)
        for a in range(reporter.states if plan.detail >= COVARIANCE else 0):
            for b in range(a + 1, reporter.states):
                out[0] = _covariance(own, a, b) + 0.0 * means[a] * means[b] + 0.0
                out = out + 1
        write_extras(reporter, state, out)
    return 0
