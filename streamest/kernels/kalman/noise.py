"""Learns each key's noise as it runs: `adapt` for each reading, `calibrate` for Q and R."""

import math

import numpy as np

from streamest.kernels.calibration import (
    SCALE_MEMORY,
    SEEN,
    VALUE_MEMORY,
    is_informative,
    learn_scale,
    rounding_variance,
)
from streamest.kernels.kalman.covariance import rescale
from streamest.kernels.kalman.plan import ESTIMATE, KalmanPlan, is_used, noise_of
from streamest.kernels.rows import COLUMNS, OK, RESET
from streamest.kernels.runtime.compiler import inline
from streamest.kernels.runtime.memory import Floats, Ints
from streamest.kernels.runtime.plans import Plan
from streamest.kernels.runtime.simd import dot, fill

# For each block, after the memory of its scale: the evidence on whether its gain is right.
SCORE, INFORMATION, TUNING, GAIN_MEMORY = range(SCALE_MEMORY, SCALE_MEMORY + 4)

_SMALLEST_SCALE, _LARGEST_SCALE = 1e-100, 1e100
_VERY_LARGE = 25.0  # a squared error, over its variance
_SIGNIFICANT = 9.0  # the squared score, over its variance, at which the job's own gain is left
_GAIN_FADING = 1.0 - 1.0 / 2000
_LEAST_GAIN = 1e-3
_OTHER_SENSOR = 100.0  # a change of scale that the job was not tuned for


class NoisePlan(Plan):
    filter: KalmanPlan
    scales: Floats  # the registers of the factors on each reading's variance
    given_R: Floats
    units: Floats  # for each reading, the square of its column's unit in that of its noise
    # In a track. A factor of 0 stands for 1.
    scales_at: int
    drift_scales_at: int  # for each block, the factor on Q
    sensitivity_at: int  # of the mean to the logarithm of the gain
    # After it.
    values_at: int
    memory_at: int
    # `adapt`.
    rate: float
    # `calibrate`.
    by_block: Ints  # the readings, in the order of their blocks
    block_starts: Ints  # where in that list each block begins, and the last ends
    tunes_gain: bool
    drift_power: float  # how much faster than the gain Q must grow
    moved: Floats  # scratch


def use_learned_noise(own: NoisePlan, state: Floats) -> int:
    for i in range(own.filter.readings):
        own.scales[i] = state[own.scales_at + i] or 1.0
    for block in range(own.filter.blocks if own.drift_scales_at else 0):
        own.filter.noise_scale[block] = state[own.drift_scales_at + block] or 1.0
    return 0


@inline
def _teaches(own: NoisePlan, state: Floats, i: int) -> bool:
    plan = own.filter
    if not is_used(plan, i):
        return False
    values = state + (own.values_at + i * VALUE_MEMORY)
    error = (
        plan.innovations[i] / math.sqrt(own.units[i])
        if own.units[i] != 1.0
        else plan.innovations[i]
    )
    return is_informative(values, plan.row[COLUMNS + i], error) and 0.0 < plan.variances[i] < np.inf


@inline
def _rounding(own: NoisePlan, state: Floats, i: int) -> float:
    return own.units[i] * rounding_variance(state + (own.values_at + i * VALUE_MEMORY))


@inline
def _scale_noise(own: NoisePlan, state: Floats, i: int, factor: float) -> None:
    """A reading's noise is never lowered below that of its rounding."""
    if factor < 1.0:
        factor = max(factor, min(1.0, _rounding(own, state, i) / noise_of(own.filter, i)))
    state[own.scales_at + i] = min(max(own.scales[i] * factor, _SMALLEST_SCALE), _LARGEST_SCALE)


def adapt(own: NoisePlan, state: Floats, status: int) -> int:
    """One step of online EM: move each noise variance towards its expected squared error.

    A very large error is a wild value or a step, and those that follow on one side are the state
    catching up. They teach nothing, unless such errors keep coming on both sides in turn.
    """
    plan, swings = own.filter, state + own.memory_at  # signed as the last large error was
    for i in range(plan.readings):
        surprised = status != OK and plan.surprises[i] != 0.0
        if surprised and status == RESET:  # the noise may have been learned too low
            state[own.scales_at + i] = max(4.0 * own.scales[i], 1.0)
        if status == RESET or not (
            plan.surprises[i] > 0.0 if surprised else _teaches(own, state, i)
        ):
            continue
        side = np.sign(plan.residuals[i]) if is_used(plan, i) else 0.0
        if side * swings[i] > 0.0:
            continue
        squared = plan.surprises[i] if surprised else plan.innovations[i] ** 2 / plan.variances[i]
        swings[i] = side * (abs(swings[i]) + 1.0) if surprised or squared > _VERY_LARGE else 0.0
        if abs(swings[i]) >= 3.0:
            _scale_noise(own, state, i, min(0.25 * squared, 100.0))
        elif not swings[i]:
            share = min(1.0, own.given_R[i * (plan.readings + 1)] / plan.variances[i])
            _scale_noise(own, state, i, 1.0 + own.rate * share * (squared - 1.0))
    return 0


@inline
def _gain_step(own: NoisePlan, state: Floats, block: int, memory: Floats) -> float:
    """The relative change of gain that the row speaks for.

    Ljung's recursive prediction error method: with the right gain, innovations are uncorrelated
    with their own sensitivity ψ to it. The job's gain stands until the evidence is significant.
    """
    plan, size, moved = own.filter, own.filter.size, own.moved
    sensitivity, F = state + (own.sensitivity_at + block * size), plan.F + block * size * size
    for j in range(size):
        moved[j] = dot(F + j * size, sensitivity, size)
    score = information = 0.0
    for k in range(own.block_starts[block], own.block_starts[block + 1]):
        i = own.by_block[k]
        if is_used(plan, i) and 0.0 < plan.variances[i] < np.inf:
            psi, error = dot(plan.rows + i * size, moved, size), plan.innovations[i]
            weight = 1.0 / max(plan.variances[i], 0.125 * error * error, 0.125 * psi * psi)
            score, information = score + weight * error * psi, information + weight * psi * psi
            for j in range(size):
                moved[j] += plan.gains[i * size + j] * (error - psi)
    for j in range(size):
        sensitivity[j] = moved[j]
    fading = _GAIN_FADING
    if memory[TUNING]:
        memory[TUNING] += 1.0
        fading = min(fading, 1.0 - 1.2 / memory[TUNING])
    memory[SCORE] = fading * memory[SCORE] + score
    memory[INFORMATION] = fading * memory[INFORMATION] + information
    if not memory[TUNING]:
        if not memory[SCORE] * memory[SCORE] > _SIGNIFICANT * (memory[INFORMATION] + 1.0):
            return 0.0
        memory[TUNING] = 20.0
        memory[SCORE], memory[INFORMATION] = memory[SCORE] * 4.0 / memory[INFORMATION], 4.0
    step = min(max(memory[SCORE] / (memory[INFORMATION] + 1.0), -0.1), 0.1)
    memory[SCORE] -= step * (memory[INFORMATION] + 1.0)
    return step


def calibrate(own: NoisePlan, state: Floats, status: int) -> int:
    """Scale P, Q and R together by the size of the errors, and Q against R by their correlation."""
    plan = own.filter
    for block in range(plan.blocks if status != RESET else 0):
        first, last = own.block_starts[block], own.block_starts[block + 1]
        memory = state + (own.memory_at + block * GAIN_MEMORY)
        total = count = share = least = 0.0
        surprised = False
        for k in range(first, last):
            i = own.by_block[k]
            if status != OK and plan.surprises[i] != 0.0:
                surprised = True
                if plan.surprises[i] > 0.0:
                    total, count = total + plan.surprises[i], count + 1.0
            elif _teaches(own, state, i):
                inverse = 1.0 / plan.variances[i]
                squared, own_share = plan.innovations[i] ** 2 * inverse, noise_of(plan, i) * inverse
                total, count, share = total + squared, count + 1.0, share + own_share
                least = max(least, min(1.0, _rounding(own, state, i) * inverse))
                if last - first > 1:  # each reading's own noise, as in `adapt`
                    rate = max(0.01, 0.5 / (8.0 + memory[SEEN]))
                    own.scales[i] *= 1.0 + rate * own_share * (min(squared, 12.0) - 1.0)
        step = 0.0
        if surprised:
            fill(state + (own.sensitivity_at + block * plan.size), 0.0, plan.size)
        elif own.tunes_gain and count:
            step = _gain_step(own, state, block, memory)
        if not count:
            continue
        scale, share = max(learn_scale(memory, total / count), least), share / count
        if scale > _OTHER_SENSOR or scale * _OTHER_SENSOR < 1.0:  # the job's gain is no guide
            memory[TUNING], memory[SCORE], memory[INFORMATION] = 10.0, 0.0, 1.0
        # A noise that cannot be told from zero is left at about its standard error.
        too_little_noise = share < 0.3 and share * share * (memory[INFORMATION] + 1.0) < 4.0
        if too_little_noise if step > 0.0 else share > 1.0 - _LEAST_GAIN:
            step = 0.0
        # A level with gain k has Q = k² S and R = (1 - k) S. These steps leave S as it is.
        noise_step = min(max(-step * (1.0 - share) / share, -0.3), 0.3) if step else 0.0
        drift = plan.noise_scale[block] * scale * (1.0 + own.drift_power * step)
        if not _SMALLEST_SCALE < drift < _LARGEST_SCALE:
            continue
        state[own.drift_scales_at + block] = drift
        for k in range(first, last):
            _scale_noise(own, state, own.by_block[k], scale * (1.0 + noise_step))
        for number in range(plan.estimates):
            estimate = state + (ESTIMATE + number * plan.estimate_width)
            rescale(plan, estimate, block, scale * (1.0 + step + noise_step))
    return 0


def write_scales(own: NoisePlan, state: Floats, out: Floats) -> int:
    for i in range(own.filter.readings):
        out[i] = math.sqrt(state[own.scales_at + i] or 1.0)
    return own.filter.readings
