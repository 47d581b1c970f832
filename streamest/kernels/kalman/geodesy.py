"""Latitude and longitude, on the WGS 84 ellipsoid.

The filter works in metres east and north of an anchor, on a map where geodesics through the
anchor are straight. After each row the anchor moves to the estimate, and the velocities and the
covariance turn with the meridian. So no latitude, longitude or distance sailed is special.
"""

import math

import numpy as np

from streamest.kernels.kalman import diffuse
from streamest.kernels.kalman.angles import wrap
from streamest.kernels.kalman.factor import transform
from streamest.kernels.kalman.plan import (
    ESTIMATE,
    MEAN,
    KalmanPlan,
    factor_of,
    triangle,
    unknowns_of,
)
from streamest.kernels.runtime.compiler import inline, kernel
from streamest.kernels.runtime.memory import Floats
from streamest.kernels.runtime.simd import copy, fill

_EQUATORIAL_RADIUS = 6378137.0
_ECCENTRICITY_SQUARED = 6.69437999014e-3
_RADIANS = math.pi / 180

# An anchor, in degrees. The position is the first two states.
LAT, LON, PLACED, ANCHOR_WIDTH = range(4)
NORTH, EAST = MEAN, MEAN + 1


@inline
def _frame(anchor: Floats) -> tuple[float, float, float, float]:
    """The sine and cosine of the latitude, and the metres in a radian north and east."""
    sine, cosine = math.sin(anchor[LAT] * _RADIANS), math.cos(anchor[LAT] * _RADIANS)
    flattened = 1.0 - _ECCENTRICITY_SQUARED * sine * sine
    east = _EQUATORIAL_RADIUS / math.sqrt(flattened)
    return sine, cosine, east * (1.0 - _ECCENTRICITY_SQUARED) / flattened, east


@kernel
def _to_metres(anchor: Floats, lat: float, lon: float) -> tuple[float, float]:
    sine, cosine, north_radius, east_radius = _frame(anchor)
    turn, ring = wrap(lon - anchor[LON], 360.0) * _RADIANS, math.cos(lat * _RADIANS)
    rise, sag = (lat - anchor[LAT]) * _RADIANS, 2.0 * ring * math.sin(turn / 2) ** 2
    north, east = math.sin(rise) + sine * sag, ring * math.sin(turn)
    across = math.sqrt(north * north + east * east)
    arc = math.atan2(across, math.cos(rise) - cosine * sag) / across if across else 0.0
    return north * arc * north_radius, east * arc * east_radius


@kernel
def _to_degrees(anchor: Floats, north: float, east: float) -> tuple[float, float]:
    if north == 0.0 and east == 0.0:
        return anchor[LAT], anchor[LON]
    sine, cosine, north_radius, east_radius = _frame(anchor)
    north, east = north / north_radius, east / east_radius
    arc = math.sqrt(north * north + east * east)
    up, along = math.cos(arc), math.sin(arc) / arc
    x, y, z = up * cosine - along * north * sine, along * east, up * sine + along * north * cosine
    lon = wrap(anchor[LON] + math.atan2(y, x) / _RADIANS, 360.0)
    return math.atan2(z, math.sqrt(x * x + y * y)) / _RADIANS, lon


def locate(plan: KalmanPlan, state: Floats) -> int:
    """Fill `observed`, with each fix in metres. Half a fix, or one off the globe, is missing."""
    anchor, observed = state + plan.anchor_at, plan.observed
    copy(observed, plan.readings_in_row, plan.readings)
    for k in range(plan.fixes[0]):
        i = plan.fixes[1 + k]
        lat, lon = observed[i], observed[i + 1]
        if not (abs(lat) <= 90.0 and abs(lon) <= 360.0):
            observed[i] = observed[i + 1] = np.nan
            continue
        if not anchor[PLACED]:
            anchor[LAT], anchor[LON], anchor[PLACED] = lat, wrap(lon, 360.0), 1.0
        observed[i], observed[i + 1] = _to_metres(anchor, lat, lon)
    # The anchor will have moved by the time that the expected fix is reported.
    copy(plan.origin, anchor, ANCHOR_WIDTH)
    return 0


@kernel
def _move_anchor(plan: KalmanPlan, state: Floats, target: Floats) -> None:
    size, anchor = plan.states, state + plan.anchor_at
    # Napier's analogy gives the change of bearing along the way.
    half = wrap(target[LON] - anchor[LON], 360.0) * _RADIANS / 2
    angle = 2.0 * math.atan2(
        math.sin((target[LAT] + anchor[LAT]) * _RADIANS / 2) * math.sin(half),
        math.cos((target[LAT] - anchor[LAT]) * _RADIANS / 2) * math.cos(half),
    )
    sine, cosine = math.sin(angle), math.cos(angle)
    rotation, no_noise = plan.spare, plan.spare + size * size
    fill(rotation, 0.0, size * size + triangle(size))
    for i in range(size):
        rotation[i * size + i] = 1.0
    for k in range(plan.bearings[0]):
        east, north = plan.bearings[1 + 2 * k], plan.bearings[2 + 2 * k]
        rotation[east * size + east] = rotation[north * size + north] = cosine
        rotation[east * size + north], rotation[north * size + east] = sine, -sine
    for k in range(plan.estimates):
        estimate = state + (ESTIMATE + k * plan.estimate_width)
        lat, lon = _to_degrees(anchor, estimate[NORTH], estimate[EAST])
        for pair in range(plan.bearings[0]):
            east, north = MEAN + plan.bearings[1 + 2 * pair], MEAN + plan.bearings[2 + 2 * pair]
            e, n = estimate[east], estimate[north]
            estimate[east], estimate[north] = cosine * e + sine * n, cosine * n - sine * e
        there = lat == target[LAT] and lon == target[LON]
        estimate[NORTH], estimate[EAST] = (0.0, 0.0) if there else _to_metres(target, lat, lon)
        transform(factor_of(plan, estimate, 0), rotation, no_noise, size, plan.work)
        diffuse.move(unknowns_of(plan, estimate, 0), rotation, size, plan.work, False)
    copy(anchor, target, ANCHOR_WIDTH)


def recentre(plan: KalmanPlan, state: Floats) -> int:
    """Move the anchor to the estimated position."""
    estimate, anchor, target = state + ESTIMATE, state + plan.anchor_at, plan.origin + ANCHOR_WIDTH
    if anchor[PLACED] and not diffuse.is_unknown(unknowns_of(plan, estimate, 0), 0, plan.states):
        target[LAT], target[LON] = _to_degrees(anchor, estimate[NORTH], estimate[EAST])
        target[PLACED] = 1.0
        _move_anchor(plan, state, target)
    return 0


def reframe(plan: KalmanPlan, state: Floats) -> int:
    """Move the anchor to that of the state in `before`, if it has one."""
    target = plan.before + plan.anchor_at
    if target[PLACED]:
        _move_anchor(plan, state, target)
    return 0


def in_degrees(anchor: Floats, position: Floats) -> int:
    """Turn metres north and east of the anchor into latitude and longitude, in place."""
    position[0], position[1] = _to_degrees(anchor, position[0], position[1])
    return 0
