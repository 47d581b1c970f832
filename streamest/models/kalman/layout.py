"""Where each part of a key's state lies. Checkpoints store states in this layout."""

from typing import TYPE_CHECKING

import numpy as np

from streamest.errors import UserError
from streamest.kernels import rows
from streamest.kernels.kalman.geodesy import ANCHOR_WIDTH
from streamest.kernels.kalman.plan import ESTIMATE, MEAN

if TYPE_CHECKING:
    from streamest.models.kalman.model import KalmanModel

MAX_STATE_BYTES = 2**28


class Layout:
    def __init__(self, model: "KalmanModel") -> None:
        given, count, readings = model.settings, len(model.states), len(model.readings)
        self.size = size = _block_size(model)
        self.blocks = count // size
        self.homes = model.sensors.expected.slopes.pattern.argmax(axis=1) // size
        self.unknowns_at = MEAN + count + self.blocks * size * (size + 1) // 2
        self.estimate_width = self.unknowns_at + self.blocks * (1 + size * size)
        modes = len(given.modes or ())
        self.estimates = 1 + modes

        self.core_width = ESTIMATE + self.estimates * self.estimate_width
        self.runs_at = self._part(readings if given.gate else 0)
        self.anchor_at = self._part(ANCHOR_WIDTH if model.geographic else 0)
        self.weights_at = self._part(modes)
        self.scales_at = self._part(readings if given.adapt else 0)

        history = max(given.rewind, given.lag)
        self.most_late = max(rows.MOST_LATE_ROWS, given.rewind)
        self.kept = history and history + 1
        entry = rows.COLUMNS + len(model.columns) + self.core_width
        self.width = self.core_width + (self.kept and 1 + self.kept * entry)
        if 8 * self.width > MAX_STATE_BYTES:
            raise UserError(
                f"One key's state would take {8 * self.width >> 20} MB, and the limit is "
                f"{MAX_STATE_BYTES >> 20} MB. Use fewer states or modes, or less `rewind` or `lag`."
            )

    def _part(self, width: int) -> int:
        self.core_width += width
        return width and self.core_width - width


def _block_size(model: "KalmanModel") -> int:
    """The smallest size of equal runs of states that nothing couples to each other."""
    count, motion = len(model.states), model.motions[0]
    if (
        model.nonlinear
        or model.geographic
        or model.settings.modes
        or not model.sensors.R.is_diagonal
    ):
        return count
    coupled = motion.step.slopes.pattern | motion.Q.pattern
    if model.prior:
        coupled |= model.prior[1] != 0
    seen = model.sensors.expected.slopes.pattern
    reading, state = np.nonzero(seen)
    a, b = np.concatenate([np.nonzero(coupled), (seen.argmax(axis=1)[reading], state)], axis=1)
    return next(n for n in range(1, count + 1) if count % n == 0 and (a // n == b // n).all())
