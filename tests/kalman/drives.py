"""Made-up drives, and the logs that receivers would write of them."""

import numpy as np
import polars as pl

HOME = 40.0966, -105.1474
METRES_PER_DEGREE = 111_036.0, 85_270.0  # north and east, there


def van(seed, seconds=3000):
    """East and north of a van that parks, pulls away, turns and brakes, and its velocity."""
    random, pushes, turns, speed = np.random.default_rng(seed), [], [], 0.0

    def go(duration, push=0.0, turn=0.0):
        pushes.extend([push] * round(10 * duration))
        turns.extend([turn] * round(10 * duration))

    while len(pushes) < 10 * seconds:
        go(random.integers(30, 240))
        for target in [*random.uniform(6, 20, random.integers(2, 6)), 0.0]:
            duration = np.ceil(abs(target - speed) / random.uniform(1, 2.5))
            go(duration, push=(target - speed) / duration)
            if speed := target:
                go(random.integers(10, 60))
                go(random.integers(4, 10), turn=random.choice([-2.5, 2.5]) / speed)
    speeds, headings = np.cumsum(pushes) / 10, np.cumsum(turns) / 10
    velocity = speeds[:, None] * np.column_stack([np.sin(headings), np.cos(headings)])
    return (velocity.cumsum(axis=0) - velocity / 2)[::10][:seconds] / 10, velocity[::10][:seconds]


def real_drive(shared_data):
    """The same for the car of drive-rtk.pos, at 1 Hz."""
    lines = (shared_data / "logs" / "drive-rtk.pos").read_text().splitlines()[1::4]
    lat, lon, north, east = np.array([line.split()[2:] for line in lines], float).T[[0, 1, 13, 14]]
    return in_metres(pl.DataFrame({"lat": lat, "lon": lon})), np.column_stack([east, north])


def in_metres(table):
    return ((table.select("lat", "lon").to_numpy() - HOME) * METRES_PER_DEGREE)[:, ::-1]


def log_of(fixes, velocity=None):
    lat, lon = (fixes[:, ::-1] / METRES_PER_DEGREE + HOME).T
    columns = {"time": np.arange(len(fixes)) * 1.0, "lat": lat, "lon": lon}
    if velocity is not None:
        columns |= {"speed": np.hypot(*velocity.T)}
        columns |= {"course": np.degrees(np.arctan2(*velocity.T)) % 360}
    return pl.DataFrame(columns)


def error(table, truth):
    """The root mean square, along one axis, in metres."""
    return np.sqrt(np.mean((in_metres(table) - truth) ** 2))
