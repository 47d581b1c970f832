"""The range that an axis shows."""

import numpy as np

_LARGEST = 1e150  # beyond it, the arithmetic of drawing overflows


def view_of(values: np.ndarray, margin: float = 0.0, spans: float = 2.0) -> tuple[float, float]:
    """The range of the values, short of a few so wild that they would flatten the rest.

    Wild ones lie more than `spans` times the width of the bulk away from it.

    >>> view_of(np.array([*range(100), 1e9]))
    (0.0, 99.0)
    """
    values = values[np.isfinite(values)].clip(-_LARGEST, _LARGEST)
    if not len(values):
        return 0.0, 1.0
    low, high = np.quantile(values, [0.02, 0.98], method="nearest")
    if reach := spans * (high - low):
        values = values[(low - reach <= values) & (values <= high + reach)]
    low, high = float(values.min()), float(values.max())
    room = margin * (high - low)
    if high - low <= 1e-12 * abs(high):
        room = 1e-6 * abs(high) or 1.0
    return low - room, high + room
