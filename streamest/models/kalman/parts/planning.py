"""Gives a filter whose signals have parts the routines that those need."""

import numpy as np

from streamest.kernels import rows
from streamest.kernels.kalman import start, summary
from streamest.kernels.kalman.plan import KalmanPlan
from streamest.kernels.kalman.report import ReportPlan
from streamest.kernels.kalman.smoother import SmootherPlan
from streamest.kernels.runtime.memory import Routine
from streamest.models.kalman.description import Description
from streamest.models.kalman.layout import StateLayout
from streamest.models.kalman.parts.components import Wander
from streamest.models.kalman.parts.signal import Signals


class SignalPlans:
    def __init__(
        self,
        signals: Signals,
        model: Description,
        layout: StateLayout,
        reporter: ReportPlan,
        starter: start.StartPlan,
    ) -> None:
        self._signals, self._reporter = signals, reporter
        self._filter: KalmanPlan = reporter.filter
        self._inputs_at, plan = layout.schema.at("regressors"), reporter.filter
        if signals.regressors:
            places = [rows.COLUMNS + model.columns.index(name) for name in signals.regressors]
            inputs = summary.InputPlan(filter=plan, places=np.array(places, np.int64))
            inputs.set(count=len(places), inputs_at=self._inputs_at)
            plan.set(locate=Routine(summary.remember_inputs, inputs))
        if (fades := signals.of_kind(Wander)).any():
            variances = np.full(plan.states, np.nan)
            parts = signals.components
            variances[fades] = [it.variance.value for it in parts if isinstance(it, Wander)]
            own = start.StationaryPlan(filter=plan, variances=variances)
            plan.set(start_stationary=Routine(start.start_stationary, own))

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
