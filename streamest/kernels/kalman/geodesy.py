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
    counted,
    factor_of,
    packed_size,
    unknowns_of,
)
from streamest.kernels.rows import COLUMNS
from streamest.kernels.runtime.compiler import inline, kernel
from streamest.kernels.runtime.memory import Floats, Ints, Routine
from streamest.kernels.runtime.plans import Plan
from streamest.kernels.runtime.simd import copy, fill

_EQUATORIAL_RADIUS = 6378137.0
_ECCENTRICITY_SQUARED = 6.69437999014e-3
_RADIANS = math.pi / 180

# An anchor, in degrees. The position is the first two states.
LAT, LON, PLACED, ANCHOR_WIDTH = range(4)
NORTH, EAST = MEAN, MEAN + 1


class PositionPlan(Plan):
    filter: KalmanPlan
    anchor_at: int
    fixes: Ints  # a count, then the index of each latitude reading; longitude follows it
    bearings: Ints  # a count, then the east and north state of each pair that turns with the frame
    origin: Floats  # the anchor that the last readings were measured from
    begin: Routine[Floats, int]  # from a prior
    # Scratch.
    target: Floats
    rotation: Floats
    no_noise: Floats


def add_position(
    plan: KalmanPlan, anchor_at: int, fixes: list[int], bearings: list[int]
) -> PositionPlan:
    own = PositionPlan(filter=plan, anchor_at=anchor_at, rotation=np.eye(plan.states))
    own.set(fixes=counted(fixes), bearings=counted(bearings))
    own.scratch(origin=ANCHOR_WIDTH, target=ANCHOR_WIDTH, no_noise=packed_size(plan.states))
    plan.set(locate=Routine(locate, own), recentre=Routine(recentre, own))
    plan.set(in_degrees=Routine(in_degrees, own))
    return own


def begin_unplaced(own: PositionPlan, state: Floats, how: int) -> int:
    """Begin a track whose prior covers the other states, and leaves the position to a fix."""
    plan, from_prior = own.filter, own.begin(state, how)
    for k in range(plan.estimates if from_prior else 0):
        estimate = state + (ESTIMATE + k * plan.estimate_width)
        unknowns = unknowns_of(plan, estimate, 0)
        diffuse.set_all_unknown(unknowns, plan.states)
        unknowns[0] = 2.0
        fill(estimate + NORTH, 0.0, 2)
    return from_prior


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


def locate(own: PositionPlan, state: Floats) -> int:
    """Fill `observed`, with each fix in metres.

    Half a fix is missing. So is one off the globe, or at exactly (0, 0), which means "no fix".
    """
    plan = own.filter
    anchor, observed = state + own.anchor_at, plan.observed
    copy(observed, plan.row + COLUMNS, plan.readings)
    for k in range(own.fixes[0]):
        i = own.fixes[1 + k]
        lat, lon = observed[i], observed[i + 1]
        if not (abs(lat) <= 90.0 and abs(lon) <= 360.0) or lat == lon == 0.0:
            observed[i] = observed[i + 1] = np.nan
            continue
        if not anchor[PLACED]:
            anchor[LAT], anchor[LON], anchor[PLACED] = lat, wrap(lon, 360.0), 1.0
        observed[i], observed[i + 1] = _to_metres(anchor, lat, lon)
    # The anchor will have moved by the time that the expected fix is reported.
    copy(own.origin, anchor, ANCHOR_WIDTH)
    return 0


@kernel
def _move_anchor(own: PositionPlan, state: Floats, target: Floats) -> None:
    plan, rotation = own.filter, own.rotation
    size, anchor = plan.states, state + own.anchor_at
    # Napier's analogy gives the change of bearing along the way.
    half = wrap(target[LON] - anchor[LON], 360.0) * _RADIANS / 2
    angle = 2.0 * math.atan2(
        math.sin((target[LAT] + anchor[LAT]) * _RADIANS / 2) * math.sin(half),
        math.cos((target[LAT] - anchor[LAT]) * _RADIANS / 2) * math.cos(half),
    )
    sine, cosine = math.sin(angle), math.cos(angle)
    for k in range(0, own.bearings[0], 2):
        east, north = own.bearings[1 + k], own.bearings[2 + k]
        rotation[east * size + east] = rotation[north * size + north] = cosine
        rotation[east * size + north], rotation[north * size + east] = sine, -sine
    for k in range(plan.estimates):
        estimate = state + (ESTIMATE + k * plan.estimate_width)
        lat, lon = _to_degrees(anchor, estimate[NORTH], estimate[EAST])
        for pair in range(0, own.bearings[0], 2):
            east, north = MEAN + own.bearings[1 + pair], MEAN + own.bearings[2 + pair]
            e, n = estimate[east], estimate[north]
            estimate[east], estimate[north] = cosine * e + sine * n, cosine * n - sine * e
        there = lat == target[LAT] and lon == target[LON]
        estimate[NORTH], estimate[EAST] = (0.0, 0.0) if there else _to_metres(target, lat, lon)
        transform(factor_of(plan, estimate, 0), rotation, own.no_noise, 1.0, size, plan.work)
        diffuse.move(unknowns_of(plan, estimate, 0), rotation, size, plan.work, False)
    copy(anchor, target, ANCHOR_WIDTH)


def recentre(own: PositionPlan, state: Floats) -> int:
    """Move the anchor to the estimated position."""
    plan, estimate, anchor, target = own.filter, state + ESTIMATE, state + own.anchor_at, own.target
    if anchor[PLACED] and not diffuse.is_unknown(unknowns_of(plan, estimate, 0), 0, plan.states):
        target[LAT], target[LON] = _to_degrees(anchor, estimate[NORTH], estimate[EAST])
        target[PLACED] = 1.0
        _move_anchor(own, state, target)
    return 0


def reframe(own: PositionPlan, state: Floats, other: Floats) -> int:
    """Give `state` the anchor of `other`, or else `other` that of `state`."""
    if other[own.anchor_at + PLACED]:
        _move_anchor(own, state, other + own.anchor_at)
    copy(other + own.anchor_at, state + own.anchor_at, ANCHOR_WIDTH)
    return 0


def in_degrees(own: PositionPlan, state: Floats, position: Floats) -> int:
    """Turn metres north and east of a state's anchor into latitude and longitude, in place."""
    position[0], position[1] = _to_degrees(state + own.anchor_at, position[0], position[1])
    return 0


def fixes_in_degrees(own: PositionPlan, readings: Floats) -> int:
    """The same for the fixes among some values of the last row's readings."""
    for k in range(own.fixes[0]):
        fix = readings + own.fixes[1 + k]
        fix[0], fix[1] = _to_degrees(own.origin, fix[0], fix[1])
    return 0
