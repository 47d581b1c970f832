"""Draws tracks and readings from a Kalman model."""

from collections.abc import Callable, Mapping

import numpy as np

from streamest.errors import UserError
from streamest.kernels.drivers import BatchPlan
from streamest.kernels.kalman.geodesy import ANCHOR_WIDTH
from streamest.kernels.kalman.plan import counted, packed_size
from streamest.kernels.kalman.simulate import SimulationPlan, draw_rows
from streamest.kernels.runtime.plans import entry
from streamest.models.kalman.planning import Plans
from streamest.models.model import Simulator

_MEAN_ROWS_IN_A_MODE = 20


def simulator(
    plans: Plans,
    random: np.random.Generator,
    keys: int,
    rejection: Callable[[int, Mapping[str, float]], str],
) -> Simulator:
    """Tracks start from the prior, or from zero. Inputs are normal, noise columns 0.5 to 2."""
    model, schema, readings = plans.model, plans.layout.schema, len(plans.model.readings)
    own = SimulationPlan(filter=plans.filter, modes=plans.modes, fixes=counted(model.fixes))
    own.set(periods=np.array([each.period for each in model.measured]))
    own.scratch(sensor_factor=packed_size(readings), readings=readings, truth=len(model.states))
    states, modes = np.zeros((keys, plans.layout.track_width)), np.zeros(keys, np.int64)
    if model.prior:
        x0, P0 = np.nan_to_num(model.prior[0]), model.prior[1]
        means = random.multivariate_normal(x0, P0, keys, check_valid="ignore")
        states[:, schema["mean"]] = means
    if model.geographic:
        anchors = random.uniform((-60, -180, 1), (60, 180, 1), (keys, ANCHOR_WIDTH))
        states[:, schema["anchor"]] = anchors
    elif model.signals:
        states[:, schema["mean"]] = model.signals.draw_start(random, keys, model.sensors)
    last_time, drawn_count = 0.0, readings + len(model.states)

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
            chance = -np.expm1(-spans / model.dwell) if model.dwell else 1 / _MEAN_ROWS_IN_A_MODE
            jumps = (random.random(shape) < chance) * random.integers(1, count, shape)
            path = (modes + jumps.cumsum(axis=0)) % count
        last_time, modes = times[-1], path[-1].copy()
        clock, table = np.repeat(times, keys), random.standard_normal((drawn_count, *shape))
        batch = BatchPlan(rows=clock.size, states=states, stride=states.shape[1], table=table)
        batch.set(time_parts=1, times=[clock], inputs=list(columns.values()))
        batch.set(slots=np.tile(np.arange(keys), len(times)))
        own.set(mode_of_row=path)
        if status := entry(draw_rows, own, batch)():
            reason = rejection(status, dict.fromkeys(model.inputs, 0.0))
            raise UserError(f"Cannot simulate a row from random inputs: {reason}.")
        for i in model.speeds:
            east, north = table[i : i + 2]
            table[i : i + 2] = np.hypot(east, north), np.degrees(np.arctan2(east, north)) % 360
        drawn = columns | dict(zip(model.readings, table, strict=False))
        truth = dict(zip(model.states, table[readings:], strict=True))
        if model.signals:
            truth = model.signals.values(truth, columns)
        return drawn | {f"{name}_true": values for name, values in truth.items()}

    return draw
