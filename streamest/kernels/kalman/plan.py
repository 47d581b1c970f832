"""The core of a Kalman filter's plan, and the layout of an estimate.

The states fall into `blocks` uncoupled groups of `size` each; a general model is one block.
F and Q hold one square for each block, and a row of H covers only its reading's block.
Each optional feature has a plan of its own, beside its code, and fills some routine here.
"""

import numpy as np

from streamest.kernels.rows import HEADER, RowPlan
from streamest.kernels.runtime.compiler import inline
from streamest.kernels.runtime.memory import Floats, Ints, Routine
from streamest.kernels.runtime.simd import copy

# After the clock: the dt of the last row, or AFRESH if that row began the track.
# Then come the estimates, and whatever parts the features give a place.
SPAN, ESTIMATE = HEADER, HEADER + 1
AFRESH = -1.0

# An estimate starts with -2 log-likelihood, held as DEVIANCE + log(PRODUCT) to spare a logarithm
# for each reading. Then come the mean, the factor of each block, and the unknowns of each block.
DEVIANCE, PRODUCT, MEAN = range(3)

# The ways to begin a track, beside FIRST and RESTARTS.
LOST, FROM_NOTHING = range(3, 5)


class KalmanPlan(RowPlan):
    states: int
    readings: int
    size: int
    blocks: int
    unknowns_at: int  # in an estimate
    estimate_width: int
    plain: bool  # the covariance is held as `plain.storage` describes, and not as factors
    plain_at: int  # in an estimate
    estimates: int  # the one reported, then one for each mode
    track_width: int  # of the part of a state that the filter itself advances

    # x = F x + c + w and y = H x + d + v. What varies lies in the registers.
    F: Floats
    c: Floats
    noise_factor: Floats  # of Q
    noise_scale: Floats  # for each block, a factor on Q
    static: bool  # F = I and Q = 0
    H: Floats
    d: Floats
    R: Floats
    observed: Floats  # the readings, with position fixes in metres
    block_of_reading: Ints

    # Routines on a state.
    begin: Routine[Floats, int]
    use_learned_noise: Routine[Floats]
    prepare_motion: Routine[float]  # for this dt
    prepare_sensors: Routine[Floats]  # on the registers
    fill_held: Routine[Floats]  # puts a state's held inputs into the gaps of the row
    locate: Routine[Floats]
    recentre: Routine[Floats]
    note_forecast: Routine[Floats, float]  # from the update just made, with the track's chance
    in_degrees: Routine[Floats, Floats]  # (state, position); it converts in place
    # Routines on an estimate.
    predict: Routine[Floats]
    update: Routine[Floats]
    linearise_motion: Routine[Floats]  # fills F and `moved`
    linearise_sensors: Routine[Floats]  # fills H and `expected`
    wrap_residuals: Routine[Floats]
    foresee: Routine[Floats]  # sees the predicted covariance, before any reading
    decorrelate: Routine[Floats]  # fills `rows`, `noise` and `innovations`
    move_unknowns: Routine[Floats, int]  # of a block
    start_stationary: Routine[Floats, int]  # of a block: gives unknowns that fade their law
    adopt_prior: Routine[Floats, int]  # if plain: takes over a block that was given a factor
    project_plain: Routine[Floats, int, Floats, Floats]  # (estimate, block, h, variance and mean)
    observe_rare: Routine[Floats, int]  # a reading without noise, or one that meets unknowns

    # Results of the last step.
    moved: Floats  # the predicted mean
    expected: Floats  # NaN for a reading without a forecast
    residuals: Floats  # observed - expected, NaN for a reading that is not used
    rows: Floats  # H, or its decorrelated copy
    noise: Floats  # the variances that go with those rows, if they are decorrelated
    gains: Floats  # of each scalar update in turn
    innovations: Floats
    variances: Floats  # of each innovation; infinite if it resolved an unknown
    surprises: Floats  # after a surprise: each squared error over its variance, or 0 if it passed
    used: int
    overflowed: int  # readings too large to use
    dof: int  # how many of those used had a forecast
    nis: float
    gated_nis: float  # the NIS that the gate judges
    steady: bool  # the covariance is at its fixed point, so the last gains serve again

    # Scratch of the recursion.
    correction: Floats
    work: Floats


@inline
def triangle(size: int) -> int:
    """The floats in a packed factor, and so also the start of its column number `size`."""
    return size * (size + 1) >> 1


def packed_size(size: int) -> int:
    """`triangle`, for Python."""
    return size * (size + 1) // 2


def counted(values: list[int]) -> np.ndarray:
    """A count, and then the values."""
    return np.array([len(values), *values], np.int64)


@inline
def copy_track(plan: KalmanPlan, target: Floats, source: Floats) -> None:
    """Copy what the filter advances, and leave the target's clock alone."""
    copy(target + HEADER, source + HEADER, plan.track_width - HEADER)


@inline
def factor_of(plan: KalmanPlan, estimate: Floats, block: int) -> Floats:
    return estimate + (MEAN + plan.states + block * triangle(plan.size))


@inline
def unknowns_of(plan: KalmanPlan, estimate: Floats, block: int) -> Floats:
    return estimate + (plan.unknowns_at + block * (1 + plan.size * plan.size))


@inline
def count_unknowns(plan: KalmanPlan, estimate: Floats) -> float:
    count = 0.0
    for block in range(plan.blocks):
        count += unknowns_of(plan, estimate, block)[0]
    return count


@inline
def noise_of(plan: KalmanPlan, reading: int) -> float:
    return plan.R[reading * (plan.readings + 1)]


@inline
def is_used(plan: KalmanPlan, reading: int) -> bool:
    return plan.residuals[reading] == plan.residuals[reading]
