"""Reports sums of states, such as a whole signal or one season, in place of the states."""

import math

import numpy as np

from streamest.kernels.kalman.covariance import project
from streamest.kernels.kalman.factor import padded
from streamest.kernels.kalman.plain.augmented import offset_if_determined, reading_variance
from streamest.kernels.kalman.plain.storage import covariance_of
from streamest.kernels.kalman.plan import ESTIMATE, MEAN, KalmanPlan, unknowns_of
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
    # Scratch.
    weights: Floats  # of each term
    h: Floats
    roots: Floats  # for each sum: the part of its covariance that is held as factors


def add_summary(reporter: ReportPlan, sums: list[list[tuple[int, int]]]) -> None:
    """Each sum is a list of states, each with the place of its weight."""
    plan, terms = reporter.filter, np.array([term for each in sums for term in each], np.int64)
    own = SummaryPlan(reporter=reporter, starts=np.cumsum([0, *map(len, sums)]))
    own.set(block_of=np.array([each[0][0] // plan.size for each in sums], np.int64))
    own.set(states=terms[:, 0] % plan.size, weights_at=terms[:, 1].copy())
    own.scratch(weights=len(terms), h=plan.size, roots=len(sums) * plan.size)
    describe = describe_plain if plan.plain else describe_factored
    reporter.set(states=len(sums), describe=Routine(describe, own))
    plan.set(report=Routine(report, own))


@inline
def _find_weights(own: SummaryPlan, state: Floats) -> None:
    for term in range(own.starts[own.reporter.states]):
        own.weights[term] = state[own.weights_at[term]] if own.weights_at[term] else 1.0


@inline
def _as_row(own: SummaryPlan, k: int) -> Floats:
    fill(own.h, 0.0, own.reporter.filter.size)
    for term in range(own.starts[k], own.starts[k + 1]):
        own.h[own.states[term]] = own.weights[term]
    return own.h


@inline
def _plain_covariance(own: SummaryPlan, estimate: Floats, a: int, b: int) -> float:
    """The part that P holds."""
    plan, total = own.reporter.filter, 0.0
    P = covariance_of(plan, estimate, own.block_of[a])
    for term in range(own.starts[a], own.starts[a + 1]):
        column, partial = P + own.states[term] * padded(plan.size), 0.0
        for other in range(own.starts[b], own.starts[b + 1]):
            partial += own.weights[other] * column[own.states[other]]
        total += own.weights[term] * partial
    return total


@inline
def _covariance(own: SummaryPlan, estimate: Floats, a: int, b: int) -> float:
    """Of two sums that have just been described."""
    plan, block = own.reporter.filter, own.block_of[a]
    if block != own.block_of[b]:
        return 0.0
    count = int(unknowns_of(plan, estimate, block)[0]) if plan.plain else plan.size
    factored = dot(own.roots + a * plan.size, own.roots + b * plan.size, count)
    return factored + _plain_covariance(own, estimate, a, b) if plan.plain else factored


def describe_factored(own: SummaryPlan, state: Floats, out: Floats) -> int:
    plan, count = own.reporter.filter, own.reporter.states
    _find_weights(own, state)
    for k in range(count):
        root = own.roots + k * plan.size
        out[k] = project(plan, state + ESTIMATE, own.block_of[k], _as_row(own, k), root)
        if plan.detail >= STD:
            out[count + k] = math.sqrt(dot(root, root, plan.size)) + 0.0 * out[k]
    return 0


def describe_plain(own: SummaryPlan, state: Floats, out: Floats) -> int:
    plan, count, estimate = own.reporter.filter, own.reporter.states, state + ESTIMATE
    _find_weights(own, state)
    for k in range(count):
        block, mean, variance = own.block_of[k], 0.0, 0.0
        means, unknowns = estimate + (MEAN + block * plan.size), unknowns_of(plan, estimate, block)
        for term in range(own.starts[k], own.starts[k + 1]):
            mean += own.weights[term] * means[own.states[term]]
        if plan.detail >= STD or unknowns[0]:
            variance = max(_plain_covariance(own, estimate, k, k), 0.0)
        if unknowns[0]:
            h, root = _as_row(own, k), own.roots + k * plan.size
            known = variance + reading_variance(plan, estimate, block, h)
            mean += offset_if_determined(plan, estimate, block, h, known, root)
            variance += dot(root, root, int(unknowns[0]))
        out[k] = mean
        if plan.detail >= STD:
            out[count + k] = math.sqrt(variance) + 0.0 * mean
    return 0


def report(own: SummaryPlan, state: Floats) -> int:
    reporter, plan = own.reporter, own.reporter.filter
    if reporter.done and plan.status != LATE:
        return 0
    means = write_forecasts(reporter)
    if plan.detail >= STATE:
        widened = plan.detail >= STD and reporter.widen(state, reporter.shown)
        shown = reporter.shown if widened else state
        reporter.describe(shown, means)
        out = means + described_count(reporter)
        for a in range(reporter.states if plan.detail >= COVARIANCE else 0):
            for b in range(a + 1, reporter.states):
                out[0] = _covariance(own, shown + ESTIMATE, a, b) + 0.0 * means[a] * means[b] + 0.0
                out = out + 1
        write_extras(reporter, state, out)
    return 0
