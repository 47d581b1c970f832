"""Gives a filter whose signals have parts the routines that those need."""

from typing import Protocol

import numpy as np

from streamest.kernels import rows
from streamest.kernels.kalman import start, summary
from streamest.kernels.kalman.plain import conversion
from streamest.kernels.kalman.plain.recursion import add_plain_recursion
from streamest.kernels.kalman.plain.smoother import PlainSmootherPlan, smooth_back
from streamest.kernels.kalman.plan import ESTIMATE
from streamest.kernels.kalman.report import ReportPlan
from streamest.kernels.kalman.smoother import SmootherPlan
from streamest.kernels.runtime.memory import Routine
from streamest.models.kalman.parts.components import Season, Wander
from streamest.models.kalman.parts.signal import Signals
from streamest.models.state import Schema


class HasColumns(Protocol):
    columns: tuple[str, ...]


class HasSchema(Protocol):
    schema: Schema


class SignalPlans:
    def __init__(
        self,
        signals: Signals,
        model: HasColumns,
        layout: HasSchema,
        reporter: ReportPlan,
        starter: start.StartPlan,
    ) -> None:
        self._signals, self._reporter = signals, reporter
        self._inputs_at, plan = layout.schema.at("regressors"), reporter.filter
        if signals.regressors:
            places = [rows.COLUMNS + model.columns.index(name) for name in signals.regressors]
            inputs = summary.InputPlan(filter=plan, places=np.array(places, np.int64))
            inputs.set(count=len(places), inputs_at=self._inputs_at)
            plan.set(locate=Routine(summary.remember_inputs, inputs))
        if signals.of_kind(Wander).any():
            own = start.StationaryPlan(filter=plan, variances=signals.stationary_variances())
            plan.set(start_stationary=Routine(start.start_stationary, own))
        if plan.plain:
            plan.set(plain_at=layout.schema.at("plain.next_mirrored.0") - ESTIMATE)
            self._add_plain_recursion()
            self._convert_beginnings(starter)
            summary.add_summary(reporter, [[(i, 0)] for i in range(plan.states)])

    def _add_plain_recursion(self) -> None:
        plan, signals = self._reporter.filter, self._signals
        order = len(signals.axes[0].states)
        trends = np.flatnonzero(signals.of_trend()[: plan.size]).reshape(-1, order)
        seasons = np.flatnonzero(signals.of_kind(Season)[: plan.size])
        is_sine, motion = np.isin(np.arange(plan.size), seasons[1::2]), plan.prepare_motion.plan
        add_plain_recursion(plan, motion.array("Q"), motion.array("dt"), trends, is_sine)

    def _convert_beginnings(self, starter: start.StartPlan) -> None:
        """A track begins as factors, in the usual way, and is then made plain."""
        plan = self._reporter.filter
        own = conversion.ConversionPlan(plan)
        own.set(start_stationary=plan.start_stationary, keep_coefficients=starter.keep_coefficients)
        plan.set(start_stationary=Routine(conversion.begin_block, own))
        plan.set(adopt_prior=Routine(conversion.adopt_prior, own))
        if starter.keep_coefficients:
            starter.set(keep_coefficients=Routine(conversion.keep_coefficients, own))

    def summarise(self) -> None:
        """Make the filter report each signal and its parts, in place of its states."""
        signals = self._signals
        index = {name: i for i, name in enumerate(signals.states)}
        places = {name: self._inputs_at + k for k, name in enumerate(signals.regressors)}
        sums = [
            [
                (index[it.state], sum(map(places.__getitem__, it.weight.names("column"))))
                for it in terms
            ]
            for terms in signals.shown.values()
        ]
        summary.add_summary(self._reporter, sums)

    def adjust_smoother(self, smoother: SmootherPlan) -> None:
        smoother.set(spares_parts=True, may_jump=self._signals.of_trend() * 1.0)
        if smoother.filter.plain:
            smoother.set(smooth_back=Routine(smooth_back, PlainSmootherPlan(smoother)))
