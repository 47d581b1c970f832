"""Predict and update on a plain covariance, each in O(d²)."""

import math

import numpy as np

from streamest.kernels.kalman.factor import padded
from streamest.kernels.kalman.plain import augmented, banded
from streamest.kernels.kalman.plain.augmented import EXACT, NEGLIGIBLE, directions_of
from streamest.kernels.kalman.plain.storage import (
    FIRST_WEIGHT,
    HAS_PRIOR,
    NEXT_MIRRORED,
    REACH,
    READINGS_SINCE,
    RIGHT_SIDE,
    covariance_of,
    padded_size,
    record_of,
    vector_of,
)
from streamest.kernels.kalman.plan import (
    DEVIANCE,
    MEAN,
    KalmanPlan,
    factor_of,
    is_used,
    noise_of,
    unknowns_of,
)
from streamest.kernels.kalman.recursion import (
    LOG_TWO_PI,
    independent_noise,
    multiply_likelihood,
    set_residual,
)
from streamest.kernels.runtime.compiler import inline, kernel
from streamest.kernels.runtime.memory import Floats, Ints, Routine
from streamest.kernels.runtime.plans import Plan
from streamest.kernels.runtime.simd import add_scaled, copy, dot, fill, unless_rounding

_WHOLE_TURN = 1e-12  # a smaller sine is what rounding leaves of a whole or half turn
_CANCELS = 1e3  # a forecast's variance over its reading's, above which an update loses digits


class PlainPlan(Plan):
    filter: KalmanPlan
    Q: Floats
    dt: Floats  # its register
    trends: Ints  # the first state of each trend in a block
    trend_count: int
    trend_size: int
    is_sine: Ints  # for each state of a block: whether it is the second of a harmonic
    bands: Floats  # of F, for each block
    bands_dt: float  # the dt that they are for
    # Scratch.
    offsets: Floats  # what the start adds to each reading's forecast
    v: Floats
    w: Floats
    work: Floats


def add_plain_recursion(
    plan: KalmanPlan, Q: np.ndarray, dt: np.ndarray, trends: np.ndarray, is_sine: np.ndarray
) -> None:
    """`trends` has a row for each trend in a block, which lists its states."""
    own, height = PlainPlan(filter=plan, Q=Q, dt=dt, bands_dt=np.nan), padded_size(plan.size)
    own.set(trends=trends[:, 0].copy(), trend_count=len(trends), trend_size=trends.shape[1])
    own.set(is_sine=is_sine.astype(np.int64))
    own.scratch(bands=3 * height * plan.blocks, offsets=plan.readings, v=height, w=height)
    own.scratch(work=height * plan.size)
    plan.set(predict=Routine(predict, own), update=Routine(update, own))
    plan.set(project_plain=Routine(project, own))


@kernel
def _gather_bands(own: PlainPlan) -> None:
    plan, size, height = own.filter, own.filter.size, padded(own.filter.size)
    for block in range(plan.blocks):
        F, bands = plan.F + block * size * size, own.bands + 3 * height * block
        for i in range(size):
            bands[i] = F[i * size + i]
        for i in range(1, size):
            above, below = F[(i - 1) * size + i], F[i * size + i - 1]
            if own.is_sine[i] and abs(above) < _WHOLE_TURN:
                above = below = 0.0
            bands[height + i - 1], bands[2 * height + i] = above, below
    own.bands_dt = own.dt[0]


@kernel
def _move_start(own: PlainPlan, estimate: Floats, block: int, bands: Floats) -> None:
    """A = F A. States that no reading sees directly take their reach from those that they drive."""
    plan, size, height = own.filter, own.filter.size, padded(own.filter.size)
    A, count = directions_of(plan, estimate, block)
    banded.multiply_columns(own.work, bands, A, size, count, size)
    for j in range(count):
        copy(A + j * size, own.work + j * height, size)
    reach, weights = (
        vector_of(plan, estimate, block, REACH),
        vector_of(plan, estimate, block, FIRST_WEIGHT),
    )
    for i in range(1, size):
        if not weights[i] and (own.is_sine[i] or bands[height + i - 1]):
            reach[i] = reach[i - 1] * (1.0 if own.is_sine[i] else bands[height + i - 1])


@kernel
def _shear(own: PlainPlan, estimate: Floats, block: int) -> None:
    """F is its three bands times a shear, which holds its one other entry for each trend."""
    plan, size = own.filter, own.filter.size
    mean, (A, count) = estimate + (MEAN + block * size), directions_of(plan, estimate, block)
    for k in range(own.trend_count):
        i = own.trends[k]
        amount = plan.F[(block * size + i) * size + i + 2]
        banded.shear(covariance_of(plan, estimate, block), i, amount, size)
        mean[i] += amount * mean[i + 2]
        for j in range(count):
            A[j * size + i] += amount * A[j * size + i + 2]


@inline
def _add_noise(own: PlainPlan, P: Floats, block: int) -> None:
    """Q is diagonal but for the trends."""
    size, height = own.filter.size, padded(own.filter.size)
    Q, scale = own.Q + block * size * size, own.filter.noise_scale[block]
    for i in range(size):
        P[i * height + i] += scale * Q[i * size + i]
    for k in range(own.trend_count):
        for i in range(own.trends[k] + 1, own.trends[k] + own.trend_size):
            for j in range(own.trends[k], i):
                P[i * height + j] += scale * Q[i * size + j]
                P[j * height + i] += scale * Q[i * size + j]


def predict(own: PlainPlan, estimate: Floats) -> int:
    plan, size = own.filter, own.filter.size
    if own.dt[0] != own.bands_dt:
        _gather_bands(own)
    for block in range(plan.blocks):
        bands, mean = own.bands + 3 * padded(size) * block, estimate + (MEAN + block * size)
        record, P = record_of(plan, estimate, block), covariance_of(plan, estimate, block)
        if own.trend_size == 3:
            _shear(own, estimate, block)
        banded.transform(P, bands, size, own.work)
        _add_noise(own, P, block)
        column = int(record[NEXT_MIRRORED])
        banded.mirror(P, column, size)
        record[NEXT_MIRRORED] = column + 1 if column + 1 < size else 0
        banded.multiply_columns(own.v, bands, mean, size, 1, size)
        add_scaled(own.v, 1.0, plan.c + block * size, size)
        copy(mean, own.v, size)
        if unknowns_of(plan, estimate, block)[0]:
            _move_start(own, estimate, block, bands)
    return 0


@kernel
def _variance_given_start(own: PlainPlan, estimate: Floats, block: int, h: Floats) -> float:
    """h P hᵀ. Leaves P hᵀ in `own.v`."""
    P = covariance_of(own.filter, estimate, block)
    return max(banded.multiply(own.v, P, h, own.filter.size), 0.0)


def project(own: PlainPlan, estimate: Floats, block: int, h: Floats, out: Floats) -> int:
    """Write the variance of h·x, and then its mean or NaN."""
    plan, count = own.filter, directions_of(own.filter, estimate, block)[1]
    out[0] = _variance_given_start(own, estimate, block, h)
    out[1] = dot(h, estimate + (MEAN + block * plan.size), plan.size)
    if count:
        known = out[0] + augmented.reading_variance(plan, estimate, block, h)
        out[1] += augmented.offset_if_determined(plan, estimate, block, h, known, own.w)
        out[0] += dot(own.w, own.w, count)
    return 0


@kernel
def _start_offset(own: PlainPlan, estimate: Floats, i: int) -> float:
    """What the start adds to a reading's forecast, or NaN while that is not well determined."""
    plan = own.filter
    h, block, noise = plan.H + i * plan.size, plan.block_of_reading[i], noise_of(plan, i)
    if noise != noise:  # the row gives none
        noise = augmented.reading_variance(plan, estimate, block, h)
    known = max(_variance_given_start(own, estimate, block, h) + noise, NEGLIGIBLE)
    return augmented.offset_if_determined(plan, estimate, block, h, known, own.w)


@inline
def _observe(own: PlainPlan, estimate: Floats, i: int) -> float:
    """Update P by one reading, and fill in its gain. Returns its variance given the start."""
    plan, size, block = own.filter, own.filter.size, own.filter.block_of_reading[i]
    h, gain, noise = plan.rows + i * size, plan.gains + i * size, independent_noise(plan, i)
    P, variance = (
        covariance_of(plan, estimate, block),
        _variance_given_start(own, estimate, block, h),
    )
    if not noise:
        terms = 0.0
        for j in range(size):
            terms += h[j] * h[j] * P[j * padded(size) + j]
        variance = unless_rounding(variance, terms)
    if variance < NEGLIGIBLE:
        fill(gain, 0.0, size)
        return noise
    variance += noise
    inverse = 1.0 / variance
    for j in range(size):
        gain[j] = own.v[j] * inverse
    banded.subtract_outer(P, own.v, gain, size)
    if variance > _CANCELS * noise:
        banded.mend_cancellation(P, h, noise, own.v, gain, size)
    return variance


@kernel
def _observe_start(own: PlainPlan, estimate: Floats, i: int) -> None:
    """Learn of δ from a reading, and turn its results given δ into those that allow for δ."""
    plan, size, block = own.filter, own.filter.size, own.filter.block_of_reading[i]
    h, gain, x, given = plan.rows + i * size, plan.gains + i * size, own.w, plan.variances[i]
    R, z = factor_of(plan, estimate, block), vector_of(plan, estimate, block, RIGHT_SIDE)
    (A, count), record = directions_of(plan, estimate, block), record_of(plan, estimate, block)
    deviation = math.sqrt(max(given, EXACT))
    augmented.note_reach(plan, estimate, block, h, math.sqrt(max(given, NEGLIGIBLE)))
    unseen = augmented.solve(plan, estimate, block, h, x)
    if not given and unseen < 0 and dot(x, x, count) < NEGLIGIBLE:  # nothing is uncertain
        plan.innovations[i] -= dot(x, z, count)
        return
    for j in range(count):
        seen = dot(h, A + j * size, size)
        add_scaled(A + j * size, -seen, gain, size)
        x[j] = seen / deviation
    y = plan.innovations[i] / deviation
    growth, residual = augmented.rotate_in(R, z, x, y, count, unseen, size)
    for j in range(count):
        x[j] /= deviation
    augmented.add_start_gain(gain, A, R, x, count, size)
    record[READINGS_SINCE] += 1.0

    # The diffuse likelihood (Durbin and Koopman, 7.2.3) counts a reading that has no forecast too.
    spread, foreseen = deviation * growth, own.offsets[i] == own.offsets[i]
    determined = foreseen or record[HAS_PRIOR] or growth * growth < augmented.WELL_DETERMINED
    if unseen < 0 and determined:
        plan.innovations[i], plan.variances[i] = residual * spread, spread * spread
    else:
        estimate[DEVIANCE] += LOG_TWO_PI + 2.0 * math.log(spread) + residual * residual
        plan.variances[i] = np.inf


@kernel
def _end_row_of_start(own: PlainPlan, estimate: Floats, block: int) -> None:
    """A fold costs as much as a reading for each unknown, so it is tried only that often."""
    plan, record = own.filter, record_of(own.filter, estimate, block)
    if record[READINGS_SINCE] >= unknowns_of(plan, estimate, block)[0]:
        record[READINGS_SINCE] = 0.0
        augmented.fold_if_determined(plan, estimate, block, own.work)


@inline
def _find_residuals(own: PlainPlan, estimate: Floats) -> None:
    """Until the update ends, residuals are measured from the mean given δ = 0."""
    plan, size = own.filter, own.filter.size
    used = plan.overflowed = 0
    for i in range(plan.readings):
        block = plan.block_of_reading[i]
        mean, starting = estimate + (MEAN + block * size), unknowns_of(plan, estimate, block)[0]
        used += set_residual(plan, i, plan.d[i] + dot(plan.H + i * size, mean, size), True)
        own.offsets[i] = _start_offset(own, estimate, i) if starting else 0.0
        plan.expected[i] += own.offsets[i]
    plan.used = used


def update(own: PlainPlan, estimate: Floats) -> int:
    plan, size = own.filter, own.filter.size
    _find_residuals(own, estimate)
    plan.foresee(estimate)
    residuals = plan.innovations if plan.decorrelate else plan.residuals
    plan.decorrelate(estimate)
    nis, dof = 0.0, 0
    fill(plan.correction, 0.0, plan.states)
    for i in range(plan.readings):
        if not is_used(plan, i):
            continue
        block = plan.block_of_reading[i]
        correction = plan.correction + block * size
        plan.variances[i] = _observe(own, estimate, i)
        plan.innovations[i] = residuals[i] - dot(plan.rows + i * size, correction, size)
        add_scaled(correction, plan.innovations[i], plan.gains + i * size, size)
        if unknowns_of(plan, estimate, block)[0]:
            _observe_start(own, estimate, i)
            if own.offsets[i] == own.offsets[i]:
                plan.residuals[i] -= own.offsets[i]
        innovation, variance = plan.innovations[i], plan.variances[i]
        if 0.0 < variance < np.inf:
            nis, dof = nis + innovation * innovation / variance, dof + 1
            multiply_likelihood(estimate, variance)
        elif variance == 0.0 and unless_rounding(innovation, 100.0 * plan.observed[i]):
            nis, dof = np.inf, dof + 1  # a perfect reading contradicts a sure state
    add_scaled(estimate + MEAN, 1.0, plan.correction, plan.states)
    for block in range(plan.blocks):
        if unknowns_of(plan, estimate, block)[0]:
            _end_row_of_start(own, estimate, block)
    estimate[DEVIANCE] += nis + dof * LOG_TWO_PI
    plan.dof = dof
    plan.nis = plan.gated_nis = nis if dof else np.nan
    return 0
