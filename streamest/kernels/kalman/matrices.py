"""Computes the entries of a model's matrices that vary from row to row, and checks them."""

import numpy as np

from streamest.kernels.kalman.correlation import CorrelationPlan, factorise_present
from streamest.kernels.kalman.factor import factorise
from streamest.kernels.kalman.plan import KalmanPlan, triangle
from streamest.kernels.rows import BAD_NOISE, COLUMNS, NOT_FINITE, OK
from streamest.kernels.runtime.memory import Floats, Ints, Routine
from streamest.kernels.runtime.plans import Plan
from streamest.kernels.runtime.simd import all_finite, finite


class MotionPlan(Plan):
    filter: KalmanPlan
    dt: Floats  # its register
    compute_controls: Routine[Floats]  # c
    compute_motion: Routine[Floats]  # F and Q
    Q: Floats
    only_by_dt: bool  # F and Q depend on nothing else
    fixed: bool  # nor on that
    factored_dt: float  # the dt that the factor of Q is for, or NaN


def prepare_motion(own: MotionPlan, dt: float) -> int:
    """Compute c for the row and, unless they are as they were, F, Q and the factor of Q."""
    plan, size = own.filter, own.filter.size
    own.dt[0], dt = dt, 0.0 if own.fixed else dt
    if own.compute_controls(plan.row):
        return NOT_FINITE
    if dt == own.factored_dt:
        return OK
    own.factored_dt = np.nan
    if own.compute_motion(plan.row):
        return NOT_FINITE
    for block in range(plan.blocks):
        Q = own.Q + block * size * size
        if not factorise(plan.noise_factor + block * triangle(size), Q, size):
            return BAD_NOISE
    if own.only_by_dt:
        own.factored_dt = dt
    return OK


class SensorPlan(Plan):
    filter: KalmanPlan
    compute: Routine[Floats]  # H, d and R
    R: Floats
    noise_is_given_by_row: Ints  # for each reading
    slopes_vary: bool
    check_correlation: Routine[Floats, Floats]
    present: Floats  # scratch


def is_covariance(plan: CorrelationPlan, R: Floats, present: Floats) -> int:
    return factorise_present(plan, R, present)


def prepare_sensors(own: SensorPlan, row: Floats) -> int:
    plan, count, present = own.filter, own.filter.readings, own.present
    own.compute(row)
    for i in range(count):
        noise = own.R + i * (count + 1)
        if noise[0] == 0.0 and own.noise_is_given_by_row[i]:
            noise[0] = np.nan  # receivers write an accuracy of 0 when they have none
        present[i] = noise[0] if finite(row[COLUMNS + i]) and finite(noise[0]) else np.nan
        if present[i] < 0.0:
            return BAD_NOISE
        in_use = own.slopes_vary and present[i] >= 0.0
        if in_use and not (finite(plan.d[i]) and all_finite(plan.H + i * plan.size, plan.size)):
            return NOT_FINITE
    if own.check_correlation and not own.check_correlation(own.R, present):
        return BAD_NOISE
    return OK
