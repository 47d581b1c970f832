"""What a regressor says, once, about samples that it cannot use in full."""

import sys
import warnings
from collections.abc import Sequence
from typing import Any

from streamest.errors import suggestion
from streamest.kernels import rows

SKIPPED = {
    rows.LATE: (
        "A sample is older than the last one, so it is not learned. Sort the samples by time, or "
        "leave `time` out if their order does not matter."
    ),
    rows.BAD_NOISE: "A sample is not learned, as its weight or noise level is not positive.",
    rows.NOT_FINITE: "A sample is not learned, as a term of the model is not finite for it.",
}


def absent(name: str, keys: Sequence[Any]) -> str:
    """For a sample with these keys that has no usable value for `name`."""
    names = list(map(str, keys))
    hint = "" if name in names or not names else f" {suggestion(name, names)}"
    return (
        f"A sample has no value for {name!r}.{hint} Such samples are not learned, and a linear "
        "model forecasts them from the features that they have. Fill the gaps, or set "
        "sparse=True if an absent feature is zero. `n_skipped` counts the samples not learned."
    )


def ignored(key: Any) -> str:
    return (
        f"{key!r} was not in the first sample, so it is ignored, like any other key that comes "
        "and goes. Name the features with `features`, or set sparse=True."
    )


def warn(message: str) -> None:
    """Warn from the line of the user's program that led here."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals["__name__"].startswith("streamest."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, stacklevel=level)
