"""Runs a model forwards on given random numbers, to make a feed whose truth is known."""

import math

from streamest.kernels.kalman.angles import wrap
from streamest.kernels.kalman.factor import factorise
from streamest.kernels.kalman.plan import ESTIMATE, MEAN, KalmanPlan, kalman_plan_at, triangle
from streamest.kernels.kalman.recursion import move_mean
from streamest.kernels.kalman.track import prepare
from streamest.kernels.rows import OK, STARTED, batch_plan_at, elapsed, load_row, stamp
from streamest.kernels.runtime.compiler import kernel
from streamest.kernels.runtime.memory import Floats, call
from streamest.kernels.runtime.simd import add_scaled, copy, dot


@kernel
def _add_noise(values: Floats, factor: Floats, size: int, normals: Floats, stride: int) -> None:
    """values += U √D normals."""
    for j in range(size):
        column = factor + triangle(j)
        amount = math.sqrt(column[j]) * normals[j * stride]
        add_scaled(values, amount, column, j)
        values[j] += amount


@kernel
def _draw_readings(plan: KalmanPlan, state: Floats, normals: Floats, stride: int) -> None:
    size, estimate, readings = plan.size, state + ESTIMATE, plan.expected
    if plan.linearise_sensors:
        call(plan.linearise_sensors, plan, estimate)
    else:
        for i in range(plan.readings):
            mean = estimate + (MEAN + plan.homes[i] * size)
            readings[i] = plan.d[i] + dot(plan.H + i * size, mean, size)
    factorise(plan.work, plan.R, plan.readings)
    _add_noise(readings, plan.work, plan.readings, normals, stride)
    if plan.in_degrees:
        for k in range(plan.fixes[0]):
            call(plan.in_degrees, state + plan.anchor_at, readings + plan.fixes[1 + k])
    for i in range(plan.readings):
        normals[i * stride] = wrap(readings[i], plan.periods[i]) if plan.periods[i] else readings[i]


def draw_rows(plan_address: int, batch_address: int) -> int:
    """Replace the table's normal numbers by readings and states. `statuses` picks the modes."""
    blend: KalmanPlan = kalman_plan_at(plan_address)
    batch, size, count = batch_plan_at(batch_address), blend.size, blend.states
    for index in range(batch.rows):
        plan = kalman_plan_at(blend.modes[batch.statuses[index]]) if blend.weights_at else blend
        state = batch.states + index % batch.keys * plan.core_width
        mean, truth = state + (ESTIMATE + MEAN), batch.table + (plan.readings * batch.rows + index)
        load_row(plan, batch, index)
        dt = elapsed(state, plan.row) if state[STARTED] else 0.0
        status = prepare(plan, state, dt if plan.timed else 1.0)
        if status == OK and plan.prepare_sensors:
            status = call(plan.prepare_sensors, plan, state)
        if status != OK:
            return status
        for block in range(plan.blocks):
            first, noise = block * size, plan.noise_factor + block * triangle(size)
            move_mean(plan, state + ESTIMATE, block, size, plan.moved)
            copy(mean + first, plan.moved, size)
            _add_noise(mean + first, noise, size, truth + first * batch.rows, batch.rows)
        if plan.recentre:
            call(plan.recentre, plan, state)
        _draw_readings(plan, state, batch.table + index, batch.rows)
        copy(plan.moved, mean, count)
        if plan.in_degrees:
            call(plan.in_degrees, state + plan.anchor_at, plan.moved)
        for i in range(count):
            truth[i * batch.rows] = plan.moved[i]
        stamp(state, plan.row)
    return OK
