"""Starts for a search under a named motion, from the size of the readings' changes."""

import math
from collections.abc import Sequence

import numpy as np

from streamest.models.kalman.model import KalmanModel
from streamest.models.kalman.planning import METRES_PER_DEGREE
from streamest.tuning.likelihood import Tracks
from streamest.tuning.parameters import Parameter


def typical_point(
    model: KalmanModel, parameters: Sequence[Parameter], tracks: Tracks
) -> np.ndarray:
    """Each part gets about the share of a row's change that it usually has in real logs."""
    step, given = tracks.usual_step, model.settings
    changes: dict[str, float] = {}
    for reading in model.measured:
        sizes = tracks.changes(reading.column)[0] * (METRES_PER_DEGREE if reading.fix else 1)
        size = float(np.median(sizes)) if len(sizes) else 1.0
        changes |= {reading.entry: size, reading.of or reading.column: size}
    order = len(model.axes[0].states) - 0.5
    trend = 0.7 if given.damping or order < 1 else 0.1
    if given.wander is not None and not given.damping:
        trend *= 0.2 if order < 1 else 0.01

    def typical(parameter: Parameter) -> float:
        key, *rest = parameter.path
        names = [name for name in reversed(rest) if name in changes]
        change = changes[str(names[0])] if names else next(iter(changes.values()))
        if parameter.is_duration:
            return step * (2.0 if key == "damping" else 15.0)
        if key == "regressors":
            size = np.nanmean(np.abs(tracks.given.columns[str(rest[0])])) or 1.0
            return 0.01 * change / math.sqrt(step) / float(size)
        return {
            "measure": 0.5 * change,
            "drift": trend * change / math.pow(step, order),
            "wander": 2.0 * change,
            "seasons": 0.01 * change / math.sqrt(step),
        }.get(str(key), math.nan)

    values = [typical(parameter) for parameter in parameters]
    pairs = zip(values, parameters, strict=True)
    return np.array([math.log(value) if value > 0 else it.coordinate for value, it in pairs])
