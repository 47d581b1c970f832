"""Learns how large a key's errors are, and how wide an interval must be to cover them."""

import math

from streamest.kernels.runtime.compiler import inline
from streamest.kernels.runtime.memory import Floats
from streamest.kernels.runtime.simd import ROUNDING

# The scale is a blend of a fast and a slow mean of squared errors, as in a component GARCH model.
(
    FAST_EXCESS,  # the fast mean over the scale, less one
    SEEN,
    RUN,  # errors in a row that are far too large; negative if far too small
    RUN_SIZE,  # the least of them if large, and their sum if small
    SCALE_MEMORY,
) = range(5)

# What is kept of a reading's past values.
LAST_VALUE, LAST_CHANGE, REPEATS, RESOLUTION, IS_ROUNDED, VALUE_MEMORY = range(6)

_FAST_RATE, _SLOW_RATE, _FAST_SHARE = 0.15, 0.01, 0.4
_PRIOR_ROWS = 8.0  # what the job's own noise levels count for
_LARGE, _SMALL = 12.0, 0.01  # squared errors, over their stated variance
_ALLOWANCE = 1.04  # for the scale's own error, so that squared errors over it average one
_LARGE_RUN, _SMALL_RUN = 3.0, 5.0
_MOST_REPEATS = 3.0
_INTERVAL_RATE = 0.04


@inline
def learn_scale(memory: Floats, squared_error: float) -> float:
    """Take in a squared error over its stated variance. Returns the factor for all variances.

    One error counts for no more than `_LARGE`, but a run of large or of small ones sets the scale.
    """
    if squared_error > _LARGE:
        running = memory[RUN] > 0.0
        memory[RUN_SIZE] = min(memory[RUN_SIZE], squared_error) if running else squared_error
        memory[RUN] = memory[RUN] + 1.0 if running else 1.0
    elif squared_error < _SMALL:
        running = memory[RUN] < 0.0
        memory[RUN_SIZE] = memory[RUN_SIZE] + squared_error if running else squared_error
        memory[RUN] = memory[RUN] - 1.0 if running else -1.0
    else:
        memory[RUN] = 0.0
    if memory[RUN] >= _LARGE_RUN or (memory[RUN] <= -_SMALL_RUN and memory[RUN_SIZE] < _SMALL):
        memory[FAST_EXCESS] = memory[SEEN] = memory[RUN] = 0.0
        return min(max(memory[RUN_SIZE], 1e-30), 1e30)
    error, fast = _ALLOWANCE * min(squared_error, _LARGE), 1.0 + memory[FAST_EXCESS]
    slow = (1.0 - _FAST_SHARE * fast) / (1.0 - _FAST_SHARE)
    memory[SEEN] += 1.0
    rate = max(_SLOW_RATE, 1.0 / (_PRIOR_ROWS + memory[SEEN]))
    if fast < 0.1 * slow:  # the slow mean is out of date
        rate = _FAST_RATE
    fast += _FAST_RATE * (error - fast)
    slow += rate * (error - slow)
    factor = _FAST_SHARE * fast + (1.0 - _FAST_SHARE) * slow
    memory[FAST_EXCESS] = fast / factor - 1.0
    return factor


@inline
def is_informative(memory: Floats, value: float, error: float) -> bool:
    """Note a reading, and say whether its error tells anything about the noise.

    It does not if the sensor has stuck or holds its value, or if the forecast was exact.
    """
    change = value - memory[LAST_VALUE]
    memory[REPEATS] = memory[REPEATS] + 1.0 if change == 0.0 else 0.0
    if change == 0.0 or change == memory[LAST_CHANGE]:
        memory[IS_ROUNDED] = 1.0
    # Differences of differences find the resolution under a steep trend too.
    for step in (abs(change), abs(change - memory[LAST_CHANGE])):
        if step > ROUNDING * abs(value) and not 0.0 < memory[RESOLUTION] < step:
            memory[RESOLUTION] = step
    memory[LAST_VALUE], memory[LAST_CHANGE] = value, change
    return memory[REPEATS] <= _MOST_REPEATS and abs(error) > ROUNDING * abs(value)


@inline
def rounding_variance(memory: Floats) -> float:
    """The noise that rounding alone gives the reading. No learned noise falls below it."""
    return memory[IS_ROUNDED] * memory[RESOLUTION] * memory[RESOLUTION] / 12.0


@inline
def learn_widening(widening: float, missed: bool, coverage: float) -> float:
    """Track the quantile of the errors: Gibbs and Candès' adaptive conformal inference (2021).

    An interval is 1 + `widening` times as wide as the Gaussian one.
    """
    rate = _INTERVAL_RATE / math.sqrt(20.0 * (1.0 - coverage))
    width = (1.0 + widening) * (1.0 + min(rate, 0.2) * (missed - (1.0 - coverage)))
    return min(max(width, 0.25), 10.0) - 1.0
