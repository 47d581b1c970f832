"""What the output says about a state, in the order of the model's output names."""

import functools
import math
from collections.abc import Callable

import numpy as np

from streamest.kernels.kalman.diffuse import is_unknown
from streamest.kernels.kalman.factor import expand, variance_of
from streamest.kernels.kalman.plan import (
    ESTIMATE,
    MEAN,
    KalmanPlan,
    factor_of,
    packed_size,
    triangle,
    unknowns_of,
)
from streamest.kernels.kalman.recursion import unrolled_size
from streamest.kernels.rows import COVARIANCE, LATE, STATE, STD
from streamest.kernels.runtime.compiler import inline, kernel
from streamest.kernels.runtime.memory import Floats, Many, Routine
from streamest.kernels.runtime.plans import Plan
from streamest.kernels.runtime.simd import copy


class Columns(Plan):
    """Some output columns of an optional feature."""

    write: Routine[Floats, Floats]  # (state, out); returns how many it wrote


class ReportPlan(Plan):
    filter: KalmanPlan
    states: int  # how many the output names
    describe: Routine[Floats, Floats]  # (state, out): the states, and their standard deviations
    fixes_in_degrees: Routine[Floats]
    write_intervals: Routine[Floats]
    widen: Routine[Floats, Floats]  # (state, copy): true if the copy is the one to show
    extras: Many[Columns]
    extra_count: int
    done: bool  # the step has already made its report
    # Scratch.
    shown: Floats
    covariance: Floats

    def __init__(self, filter: KalmanPlan) -> None:
        super().__init__(filter=filter, states=filter.states, extras=[])
        self.scratch(shown=filter.track_width, covariance=packed_size(filter.size))
        if not filter.plain:
            filter.set(report=Routine(reporter(unrolled_size(filter)), self))

    def allow_describing(self) -> None:
        """Compile `describe`, which only some features call."""
        if not self.describe:
            self.set(describe=describe)

    def add_columns(self, write: Routine[Floats, Floats]) -> None:
        extras = [*self._given["extras"], Columns(write=write)]
        self.set(extras=extras, extra_count=len(extras))


@inline
def described_count(own: ReportPlan) -> int:
    return own.states * (1 + (own.filter.detail >= STD))


@inline
def _describe(plan: KalmanPlan, state: Floats, out: Floats, size: int) -> None:
    estimate, with_std, count = state + ESTIMATE, plan.detail >= STD, plan.states
    for block in range(plan.blocks):
        factor, unknowns = factor_of(plan, estimate, block), unknowns_of(plan, estimate, block)
        means, deviations = out + block * size, out + (count + block * size)
        copy(means, estimate + (MEAN + block * size), size)
        if with_std:
            for i in range(size):
                deviations[i] = math.sqrt(variance_of(factor, i, size))
        if unknowns[0]:
            _blank_unknown(unknowns, size, means, deviations if with_std else means)
    plan.in_degrees(state, out)


def describe(own: ReportPlan, state: Floats, out: Floats) -> int:
    _describe(own.filter, state, out, own.filter.size)
    return 0


@kernel
def _blank_unknown(unknowns: Floats, size: int, means: Floats, deviations: Floats) -> None:
    for i in range(size):
        if is_unknown(unknowns, i, size):
            means[i] = deviations[i] = np.nan


@inline
def _covariances(own: ReportPlan, state: Floats, means: Floats, out: Floats, size: int) -> int:
    plan, packed, count = own.filter, own.covariance, 0
    for block in range(plan.blocks):
        expand(packed, factor_of(plan, state + ESTIMATE, block), size)
        for i in range(size):
            for j in range(i + 1, plan.states - block * size):
                # An unknown state has a NaN mean, which this passes on.
                known = 0.0 * means[block * size + i] * means[block * size + j]
                out[count] = known + (packed[triangle(j) + i] if j < size else 0.0) + 0.0
                count += 1
    return count


@inline
def write_forecasts(own: ReportPlan) -> Floats:
    """The columns that every detail has. Returns where the next go."""
    plan, out, applied = own.filter, own.filter.out, own.filter.status != LATE
    out[0] = plan.nis if applied else np.nan
    for i in range(plan.readings):
        out[1 + i] = plan.expected[i] if applied else np.nan
    own.fixes_in_degrees(out + 1)
    out = out + (1 + plan.readings)
    return out + own.write_intervals(out)


@inline
def write_extras(own: ReportPlan, state: Floats, out: Floats) -> None:
    for k in range(own.extra_count):
        out = out + own.extras[k].write(state, out)


@functools.cache
def reporter(unrolled: int) -> Callable[[ReportPlan, Floats], int]:
    """The report for blocks of one size, or of any size if that is 0."""

    def report(own: ReportPlan, state: Floats) -> int:
        plan = own.filter
        if own.done and plan.status != LATE:
            return 0
        size, means = unrolled or plan.size, write_forecasts(own)
        if plan.detail >= STATE:
            shown = own.shown if plan.detail >= STD and own.widen(state, own.shown) else state
            _describe(plan, shown, means, size)
            out = means + described_count(own)
            if plan.detail >= COVARIANCE:
                out = out + _covariances(own, shown, means, out, size)
            write_extras(own, state, out)
        return 0

    return report
