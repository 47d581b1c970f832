"""The range within which each parameter is sought, as the log sets it."""

import math
from collections.abc import Sequence

import numpy as np

from streamest.errors import UserError
from streamest.models.kalman.model import KalmanModel
from streamest.models.kalman.planning import METRES_PER_DEGREE
from streamest.tuning.likelihood import Tracks
from streamest.tuning.parameters import Parameter

# Without any noise the likelihood has no maximum. These shares of a reading's usual change, and
# of its size, are far below any sensor's noise and well above the arithmetic's.
_LEAST_OF_CHANGE, _LEAST_OF_SIZE = 1e-6, 1e-13
_SHORTEST_TIME = 0.7  # in usual steps. A part that faded faster would be the sensor's noise.


def find_limits(
    model: KalmanModel, parameters: Sequence[Parameter], tracks: Tracks
) -> tuple[np.ndarray, np.ndarray]:
    """The least and the most of each coordinate of a search."""
    noise = _least_noise(model, tracks)
    lowest, highest = np.full(len(parameters), -np.inf), np.full(len(parameters), np.inf)
    for i, parameter in enumerate(parameters):
        if parameter.is_duration:
            step, longest = tracks.usual_step, int(tracks.lengths.max())
            lowest[i], highest[i] = math.log(_SHORTEST_TIME * step), math.log(10 * longest * step)
        elif parameter.path[2:] == ("bias", "std"):  # no log can show that a slow error is small
            lowest[i] = parameter.coordinate
        elif parameter.is_reading_noise and parameter.path[1] in noise:
            lowest[i] = math.log(noise[str(parameter.path[1])])
    return lowest, highest


def _least_noise(model: KalmanModel, tracks: Tracks) -> dict[str, float]:
    """By entry of `measure`. A reading that is rounded has at least the noise of that."""
    noise = dict[str, float]()
    for reading in model.measured:
        values = tracks.given.columns[reading.column]
        values = values[np.isfinite(values)]
        if not len(values) or (reading.unit and reading.of == "north_rate"):  # a course
            continue
        if values.min() == values.max():
            raise UserError(f"{reading.column!r} never varies, so its noise cannot be learned.")
        changes = tracks.changes(reading.column)[0]
        least = max(
            _LEAST_OF_CHANGE * float(np.median(changes)) if len(changes) else 0.0,
            _LEAST_OF_SIZE * float(np.median(np.abs(values[values != 0]))),
            _resolution(values, changes) / math.sqrt(12),
        )
        noise.setdefault(reading.entry, least * (METRES_PER_DEGREE if reading.fix else 1))
    if not noise:
        raise UserError(f"The log holds no number in {', '.join(map(repr, model.readings))}.")
    return noise


def _resolution(values: np.ndarray, changes: np.ndarray) -> float:
    """The step to which the values are rounded, or 0."""
    steps = np.diff(np.unique(values))
    if len(steps) >= 0.9 * len(values) or not len(changes):
        return 0.0
    ratios = steps / steps.min()
    are_multiples = np.median(np.abs(ratios - np.rint(ratios))) < 0.02
    return float(steps.min()) if are_multiples else 0.0
