"""Speed and course as one reading of the velocity, east and north.

As a vector it is linear in the state, and has the same noise at a standstill as at speed.
"""

import math

import numpy as np

from streamest.kernels.kalman.plan import KalmanPlan, counted
from streamest.kernels.kalman.report import ReportPlan
from streamest.kernels.runtime.memory import Floats, Ints, Routine
from streamest.kernels.runtime.plans import Plan

_STANDSTILL = 3.0  # deviations of noise, within which a speed needs no course


class VelocityPlan(Plan):
    filter: KalmanPlan
    pairs: Ints  # a count, then the index of each speed reading; its course follows it
    noise: Floats  # R as it is given
    locate: Routine[Floats]
    fixes_in_degrees: Routine[Floats]


def add_velocity(reporter: ReportPlan, pairs: list[int], noise: np.ndarray) -> None:
    plan = reporter.filter
    own = VelocityPlan(filter=plan, pairs=counted(pairs), noise=noise, locate=plan.locate)
    own.set(fixes_in_degrees=reporter.fixes_in_degrees)
    plan.set(locate=Routine(resolve_courses, own))
    reporter.set(fixes_in_degrees=Routine(as_speed_and_course, own))


def resolve_courses(own: VelocityPlan, state: Floats) -> int:
    """Fill `observed` with east and north. For no course, AIS writes 360 and phones write -1."""
    observed = own.filter.observed
    own.locate(state)
    for k in range(own.pairs[0]):
        i = own.pairs[1 + k]
        speed, course = observed[i], observed[i + 1]
        variance = own.noise[i * (own.filter.readings + 1)]
        if speed >= 0.0 and -180.0 <= course < 360.0 and course != -1.0:
            angle = math.radians(course)
            observed[i], observed[i + 1] = speed * math.sin(angle), speed * math.cos(angle)
        elif 0.0 <= speed <= _STANDSTILL * math.sqrt(variance):
            observed[i] = observed[i + 1] = 0.0
        else:
            observed[i] = observed[i + 1] = np.nan
    return 0


def as_speed_and_course(own: VelocityPlan, readings: Floats) -> int:
    """Convert the forecasts of the last row's readings, or one end of their intervals, in place."""
    own.fixes_in_degrees(readings)
    for k in range(own.pairs[0]):
        pair, expected = readings + own.pairs[1 + k], own.filter.expected + own.pairs[1 + k]
        speed = math.hypot(expected[0], expected[1])
        reach = 0.5 * ((pair[0] - expected[0]) + (pair[1] - expected[1]))
        turn = math.asin(reach / speed) if abs(reach) < speed else math.pi * float(np.sign(reach))
        pair[0] = 0.0 if speed + reach < 0.0 else speed + reach
        pair[1] = math.degrees(math.atan2(expected[0], expected[1])) % 360.0 + math.degrees(turn)
    return 0
