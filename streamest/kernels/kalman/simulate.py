"""Runs a model forwards on given random numbers, to make a feed whose truth is known."""

import math

from streamest.kernels.drivers import BatchPlan, load_row
from streamest.kernels.kalman.angles import wrap
from streamest.kernels.kalman.factor import factorise
from streamest.kernels.kalman.plan import ESTIMATE, MEAN, KalmanPlan, triangle
from streamest.kernels.kalman.recursion import move_mean
from streamest.kernels.rows import OK, ROWS, TIME, elapsed
from streamest.kernels.runtime.compiler import kernel
from streamest.kernels.runtime.memory import Floats, Ints, Many
from streamest.kernels.runtime.plans import Plan
from streamest.kernels.runtime.simd import add_scaled, copy, dot


class SimulationPlan(Plan):
    filter: KalmanPlan
    modes: Many[KalmanPlan]  # or the filter itself, if it has none
    mode_of_row: Ints
    periods: Floats
    fixes: Ints  # a count, then the index of each latitude reading
    # Scratch.
    sensor_factor: Floats
    readings: Floats
    truth: Floats


@kernel
def _add_noise(values: Floats, factor: Floats, size: int, normals: Floats, stride: int) -> None:
    """values += U √D normals."""
    for j in range(size):
        column = factor + triangle(j)
        amount = math.sqrt(column[j]) * normals[j * stride]
        add_scaled(values, amount, column, j)
        values[j] += amount


@kernel
def _draw_readings(own: SimulationPlan, state: Floats, normals: Floats, stride: int) -> None:
    plan, estimate, readings = own.filter, state + ESTIMATE, own.readings
    plan.linearise_sensors(estimate)
    for i in range(plan.readings):
        if plan.linearise_sensors:
            readings[i] = plan.expected[i]
        else:
            mean = estimate + (MEAN + plan.block_of_reading[i] * plan.size)
            readings[i] = plan.d[i] + dot(plan.H + i * plan.size, mean, plan.size)
    factorise(own.sensor_factor, plan.R, plan.readings)
    _add_noise(readings, own.sensor_factor, plan.readings, normals, stride)
    for k in range(own.fixes[0]):
        plan.in_degrees(state, readings + own.fixes[1 + k])
    for i in range(plan.readings):
        normals[i * stride] = wrap(readings[i], own.periods[i]) if own.periods[i] else readings[i]


def draw_rows(own: SimulationPlan, batch: BatchPlan) -> int:
    """Replace the table's normal numbers by readings and states. Returns a status."""
    plan, size = own.filter, own.filter.size
    for index in range(batch.rows):
        mode = own.modes[own.mode_of_row[index]]
        state = batch.states + batch.slots[index] * batch.stride
        mean, truth = state + (ESTIMATE + MEAN), batch.table + (plan.readings * batch.rows + index)
        load_row(plan, batch, index)
        dt = elapsed(state, plan.row) if state[ROWS] else 0.0
        status = mode.prepare_motion(dt if plan.timed else 1.0) or plan.prepare_sensors(plan.row)
        if status != OK:
            return status
        for block in range(plan.blocks):
            first, noise = block * size, mode.noise_factor + block * triangle(size)
            move_mean(mode, state + ESTIMATE, block, size, own.truth)
            copy(mean + first, own.truth, size)
            _add_noise(mean + first, noise, size, truth + first * batch.rows, batch.rows)
        plan.recentre(state)
        _draw_readings(own, state, batch.table + index, batch.rows)
        copy(own.truth, mean, plan.states)
        plan.in_degrees(state, own.truth)
        for i in range(plan.states):
            truth[i * batch.rows] = own.truth[i]
        state[TIME], state[ROWS] = plan.row[TIME], 1.0
    return OK
