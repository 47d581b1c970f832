"""Writes the made-up logs of the example jobs. Columns that end in _true hold the truth."""

from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
import polars as pl
from scipy.signal import lfilter

DATA = Path(__file__).with_name("data")
HOME, METRES_PER_DEGREE = np.array([4.35, 50.85]), np.array([70_420.0, 111_245.0])  # east, north
START = datetime(2025, 3, 3)


def write(name, decimals, **columns):
    table = pl.DataFrame(columns)
    rounded = (pl.col(column).round(places) for column, places in decimals.items())
    table.with_columns(rounded).write_csv(DATA / f"{name}.csv", datetime_format="%FT%T")


def fading(random, std, steps, shape):
    """Noise that keeps its value for about so many rows."""
    kept = np.exp(-1 / steps)
    pushes = random.normal(0, std * np.sqrt(1 - kept**2), shape)
    pushes[0] = random.normal(0, std, shape[1:])
    return lfilter([1], [1, -kept], pushes, axis=0)


def drive(legs, heading, step):
    """Each leg is seconds, an acceleration and a rate of turn. Gives a row for each step."""
    counts = [round(seconds / step) for seconds, _, _ in legs]
    push, turn = np.repeat(np.array(legs)[:, 1:], counts, axis=0).T
    speed, heading = push.cumsum() * step, heading + turn.cumsum() * step
    velocity = speed[:, None] * np.column_stack([np.sin(heading), np.cos(heading)])
    return velocity.cumsum(axis=0) * step, velocity, push, turn


def in_degrees(metres):
    return (HOME + metres / METRES_PER_DEGREE).T


def vans(random):
    route = [(40, 0, 0), (8, 1.5, 0), (20, 0, 0), (8, 0, 0.2), (24, 0, 0), (6, -2, 0), (44, 0, 0)]
    drives = [drive(route * 2, heading, 0.1) for heading in (0.5, 2.5, 4.5)]
    truth, velocity = (np.stack([each[k][::20] for each in drives], axis=1) for k in (0, 1))
    accuracy = random.uniform(2, 5, truth.shape[:2])
    fixes = random.normal(truth, accuracy[..., None]) + fading(random, 1.5, 60, truth.shape)
    fixes[[45, 110], [0, 2]] += 300  # two wild fixes
    east, north = random.normal(velocity, 0.2).reshape(-1, 2).T
    (lon, lat), (lon_true, lat_true) = (in_degrees(it.reshape(-1, 2)) for it in (fixes, truth))
    write(
        "vans",
        dict.fromkeys(["lat", "lon", "lat_true", "lon_true"], 6)
        | dict.fromkeys(["accuracy", "kmh", "course"], 1),
        time=[START + timedelta(hours=8, seconds=2 * (k // 3)) for k in range(len(lat))],
        van=["north", "south", "west"] * len(truth),
        lat=lat,
        lon=lon,
        accuracy=accuracy.ravel(),
        kmh=3.6 * np.hypot(east, north),
        course=np.degrees(np.arctan2(east, north)) % 360,
        lat_true=lat_true,
        lon_true=lon_true,
    )


def gps_and_imu(random):
    legs = [(8, 1.5, 0), (7, 0, 0), (8, 0, 0.2), (7, 0, 0), (10, 0, -0.15), (5, -1, 0), (15, 0, 0)]
    truth, _, push, turn = drive(legs, 0.6, 0.1)
    time = np.arange(1, len(push) + 1) / 10
    push, turn = random.normal(push, 0.1), random.normal(turn + 0.01, 0.005)
    write("imu", {"ax": 3, "gz": 4}, time=time, ax=push, gz=turn)
    seen = (np.arange(len(time)) % 10 == 9) & ~((time > 32) & (time < 42))  # a tunnel
    (lon, lat), (lon_true, lat_true) = in_degrees(random.normal(truth, 2)), in_degrees(truth)
    columns = {"lat": lat, "lon": lon, "lat_true": lat_true, "lon_true": lon_true}
    fixes = {name: values[seen] for name, values in columns.items()}
    write("gps", dict.fromkeys(columns, 6), time=time[seen], **fixes)


def building(random):
    hours = np.arange(21 * 24)
    day, week = 2 * np.pi * hours / 24, 2 * np.pi * hours / 168
    temperature = 6 - 3 * np.cos(day - 1) + fading(random, 3, 48, hours.shape)
    cycles = 8 * np.cos(2 * day) - 30 * np.cos(day) + 12 * np.sin(week) + 5 * np.sin(2 * week)
    level = 120 + random.normal(0, 0.1, len(hours)).cumsum()
    load = level + cycles - 2.5 * temperature.round(1) + fading(random, 2, 3, hours.shape)
    write(
        "building",
        {"temperature": 1, "load": 1, "load_true": 1},
        time=[START + timedelta(hours=int(hour)) for hour in hours],
        temperature=temperature,
        load=random.normal(load, 3),
        load_true=load,
    )


def battery(random):
    amps, charge = np.repeat([1.0, 0.0, -1.5, 0.0, 1.0], [110, 60, 120, 50, 160]), [0.6]
    for each in amps:
        charge.append(np.clip(charge[-1] + each * 60 / (3600 * 2.5), 0, 1))
    at_rest = np.interp(charge[1:], [0, 0.1, 0.5, 0.9, 1], [3.0, 3.5, 3.7, 4.0, 4.2])
    write(
        "battery",
        {"amps": 3, "volts": 3, "charge_true": 4},
        time=60 * np.arange(len(amps)),
        amps=random.normal(amps, 0.1),
        volts=random.normal(at_rest + 0.05 * amps, 0.02),
        charge_true=charge[1:],
    )


def hedge(random):
    index = 50 * np.exp(random.normal(0, 0.015, 500).cumsum())
    ratio = 1.2 + random.normal(0, 0.003, 500).cumsum()
    write(
        "hedge",
        {"index": 2, "stock": 2, "ratio_true": 4},
        day=np.arange(1, 501),
        index=index,
        stock=random.normal(5 + ratio * index, 0.3),
        ratio_true=ratio,
    )


if __name__ == "__main__":
    for make in vans, gps_and_imu, building, battery, hedge:
        make(np.random.default_rng(0))
