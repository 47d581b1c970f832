"""Draws tracks and readings from a Kalman model."""

from typing import TYPE_CHECKING

import numpy as np

from streamest.errors import UserError
from streamest.kernels import rows
from streamest.kernels.kalman.geodesy import ANCHOR_WIDTH
from streamest.kernels.kalman.plan import ESTIMATE, MEAN
from streamest.kernels.kalman.simulate import draw_rows
from streamest.kernels.runtime.compiler import entry
from streamest.models.kalman.planning import core_plan
from streamest.models.model import Simulator

if TYPE_CHECKING:
    from streamest.models.kalman.model import KalmanModel

_MEAN_ROWS_IN_A_MODE = 20


def simulator(model: "KalmanModel", random: np.random.Generator, keys: int) -> Simulator:
    """Tracks start from the prior, or from zero. Inputs are normal, noise columns 0.5 to 2."""
    model = model.replace(method="ekf", adapt=None)
    layout, plan, given = model.layout, core_plan(model), model.settings
    states, modes = np.zeros((keys, layout.core_width)), np.zeros(keys, np.int64)
    if model.prior:
        means = random.multivariate_normal(*model.prior, keys, check_valid="ignore")
        states[:, ESTIMATE + MEAN : ESTIMATE + MEAN + len(model.states)] = means
    if model.geographic:
        anchors = random.uniform((-60, -180, 1), (60, 180, 1), (keys, ANCHOR_WIDTH))
        states[:, layout.anchor_at : layout.anchor_at + ANCHOR_WIDTH] = anchors
    names = [*model.readings, *(f"{state}_true" for state in model.states)]
    last_time = 0.0

    def draw(times: np.ndarray) -> dict[str, np.ndarray]:
        nonlocal last_time, modes
        shape, count = (len(times), keys), len(model.motions)
        columns = {
            name: random.standard_normal(shape)
            if name in model.inputs
            else random.uniform(0.5, 2, shape)
            for name in model.columns
        }
        path = np.zeros(shape, np.int64)
        if count > 1:
            spans = np.diff(times, prepend=last_time)[:, None]
            chance = -np.expm1(-spans / given.dwell) if given.dwell else 1 / _MEAN_ROWS_IN_A_MODE
            jumps = (random.random(shape) < chance) * random.integers(1, count, shape)
            path = (modes + jumps.cumsum(axis=0)) % count
        last_time, modes = times[-1], path[-1].copy()
        clock, table = np.repeat(times, keys), random.standard_normal((len(names), *shape))
        batch = rows.BatchPlan(
            rows=clock.size,
            keys=keys,
            inputs=np.array([clock.ctypes.data, 0, *(c.ctypes.data for c in columns.values())]),
            states=states,
            statuses=path,
            table=table,
        )
        if status := entry(draw_rows)(plan.address, batch.address):
            reason = model.rejection(status, dict.fromkeys(model.inputs, 0.0))
            raise UserError(f"Cannot simulate a row from random inputs: {reason}.")
        return columns | dict(zip(names, table, strict=True))

    return draw
