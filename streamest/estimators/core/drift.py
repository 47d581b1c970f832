"""The test behind `drift_detected`, which is that of a job's `shift` event."""

from typing import Any

import numpy as np

from streamest.estimators.core.single import Single
from streamest.kernels.drivers import BatchPlan
from streamest.kernels.runtime.memory import Routine
from streamest.kernels.watching import detectors, drift, log


class DriftWatch:
    """It watches an estimator's rows from the time that it is first asked about them."""

    def __init__(self) -> None:
        self._memory, self._fired = np.zeros(0), np.zeros(1)
        self._watched: Single | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {"_memory": self._memory.copy(), "_fired": self._fired.copy(), "_watched": None}

    def has_fired(self, single: Single) -> bool:
        """Whether the errors were found to keep to one side in the last row."""
        if single is not self._watched:
            self._watch(single)
        return bool(self._fired[0])

    def _watch(self, single: Single) -> None:
        model, count = single.model, len(single.model.readings)
        if len(self._memory) != count * (detectors.STUCK_CELLS + detectors.SHIFT_CELLS):
            self._memory = np.zeros(count * (detectors.STUCK_CELLS + detectors.SHIFT_CELLS))
        events = log.Log(width=log.EVENT_WIDTH, room=2 * count + 2)
        events.scratch(entries=events.room * events.width)
        columns = np.array([model.columns.index(name) for name in model.readings], np.int64)
        watch = detectors.WatchPlan(events=events, readings=count, columns=columns)
        watch.set(batch=BatchPlan(clock=single.clock, states=self._memory))
        watch.set(periods=np.array(model.periods, float), shift_at=count * detectors.STUCK_CELLS)
        own = drift.DriftPlan(watch=watch, state=single.state, fired=self._fired)
        own.set(detect=Routine(detectors.after_row, watch))
        own.scratch(forecasts=len(model.output_names("prediction")))
        single.batch.set(after_row=Routine(drift.after_row, own))
        self._watched = single
