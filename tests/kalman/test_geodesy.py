import numpy as np
import polars as pl
import pytest
from geographiclib.geodesic import Geodesic

from streamest import KalmanFilter
from tests.pipeline.jobs import streamest

WGS84 = Geodesic.WGS84
VOYAGES = {
    "across the date line": (-17, 179.5, 80),
    "over the pole": (89, 30, 0),
    "past the pole": (-88.5, -100, 175),
    "along the equator": (0, -0.5, 90),
}


def tracker(drift=1e-3, std=5.0, **options):
    measure = {"gps": {"lat": "Lat", "lon": "Lon", "std": std}}
    options = {"motion": "constant_velocity", "drift": drift} | options
    return KalmanFilter(measure=measure, time="t", **options)


def voyage(start, rows, step, noise, speed=10.0):
    """Fixes along a geodesic, and the true points."""
    line, random = WGS84.Line(*start), np.random.default_rng(0)
    points = [line.Position(speed * step * k) for k in range(rows)]
    offsets = random.normal(0, noise, (rows, 2))
    fixes = [
        WGS84.Direct(p["lat2"], p["lon2"], np.degrees(np.arctan2(*offset)), np.hypot(*offset))
        for p, offset in zip(points, offsets, strict=True)
    ]
    columns = {"Lat": [f["lat2"] for f in fixes], "Lon": [f["lon2"] for f in fixes]}
    return pl.DataFrame({"t": step * np.arange(rows), **columns}), points


def misses(table, points, lat="lat", lon="lon"):
    pairs = zip(table[lat], table[lon], points, strict=True)
    return np.array([WGS84.Inverse(a, b, p["lat2"], p["lon2"])["s12"] for a, b, p in pairs])


@pytest.mark.parametrize("name", VOYAGES)
def test_a_geodesic_is_a_straight_line(name):
    frame, points = voyage(VOYAGES[name], 400, 61.0, noise=0)
    table = tracker().filter(frame)
    assert misses(table[2:], points[2:], "Lat_pred", "Lon_pred").max() < 0.005
    bearings = np.radians([p["azi2"] for p in points[1:]])
    np.testing.assert_allclose(table["east_rate"][1:], 10 * np.sin(bearings), atol=1e-4)
    np.testing.assert_allclose(table["north_rate"][1:], 10 * np.cos(bearings), atol=1e-4)
    assert table["lon"].abs().max() <= 180


@pytest.mark.parametrize("name", VOYAGES)
def test_uncertainty_is_in_metres_everywhere(name):
    frame, points = voyage(VOYAGES[name], 400, 61.0, noise=5)
    flat = KalmanFilter(motion="constant_velocity", drift=1e-3, measure={"Lat": 5.0}, time="t")
    errors = {}
    for method in "smooth", "filter":
        table = getattr(tracker(), method)(frame)
        expected = getattr(flat, method)(frame)["Lat_std"]
        for column in "lat_std", "lon_std":
            np.testing.assert_allclose(table[column], expected, rtol=1e-9)
        errors[method] = np.sqrt(np.mean(misses(table, points) ** 2) / 2)
        assert errors[method] < table["lat_std"].mean()
    assert errors["smooth"] < 0.7 * errors["filter"]


def test_three_quarters_of_the_way_round_the_world():
    frame, points = voyage((50, -5, 230), 5000, 600.0, noise=5)
    table = tracker(drift=1e-5, gate=0.99999, jumps=0).filter(frame)
    assert set(table["status"]) == {"ok"}
    assert misses(table[20:], points[20:]).mean() < 4


def test_half_a_fix_or_one_off_the_globe_is_missing():
    frame = pl.DataFrame(
        {"t": range(5), "Lat": [None, 50, 91, 50, 50], "Lon": [1, 359, 181, None, -1]}
    )
    table = tracker(motion="level").filter(frame)
    assert table["status"].to_list() == ["missing", "ok", "missing", "missing", "ok"]
    assert np.isnan(table["lat"][0])
    assert table[1:].select("lat", "lon").rows() == [(50, -1)] * 4
    assert tracker(motion="level").smooth(frame).select("lat", "lon").row(0) == (50, -1)


def test_speed_fuses_with_fixes_under_several_modes():
    frame, points = voyage(VOYAGES["past the pole"], 400, 61.0, noise=50)
    frame = frame.with_columns(speed=10.0)
    measure = {
        "gps": {"lat": "Lat", "lon": "Lon", "std": 50},
        "speed": {"of": "hypot(east_rate, north_rate)", "std": 0.05},
    }
    modes = {"steady": {"drift": 1e-4}, "turning": {"drift": 1e-2}}
    kf = KalmanFilter(motion="constant_velocity", measure=measure, modes=modes, time="t")
    table = kf.filter(frame)
    assert misses(table[20:], points[20:]).mean() < 30
    assert kf.mode_probabilities["steady"] > 0.5


def test_a_wild_fix_moves_no_ship(shared_data):
    ships = pl.read_csv(shared_data / "logs" / "ships.csv", try_parse_dates=True)
    ships = ships.rename({"Time": "t", "Latitude_degrees": "Lat", "Longitude_degrees": "Lon"})
    ships = ships.with_row_index("line", 2)
    ship = ships.filter(pl.col("MMSI") == ships["MMSI"][8209 - 2])
    wild = ship["line"].index_of(8209)
    table = tracker(drift=0.3, std=10, gate=0.9999, jumps=0).filter(ship)
    assert table["status"][wild] == "outlier"
    without = ship.with_columns(Lat=pl.when(pl.col("line") != 8209).then("Lat"))
    columns = ["lat", "lon", "east_rate", "north_rate"]
    assert table[columns].equals(
        tracker(drift=0.3, std=10, gate=0.9999, jumps=0).filter(without)[columns]
    )


SHIPS = """
output = "tracks.csv"
time = "Time"
key = "MMSI"

[kalman]
motion = "constant_velocity"
drift = 0.3
gate = 0.9999
jumps = 0
measure = { gps = { lat = "Latitude_degrees", lon = "Longitude_degrees", std = 10.0 } }
"""


def test_ships_as_a_job(shared_data, tmp_path):
    (tmp_path / "ships.toml").write_text(SHIPS)
    streamest("run", tmp_path / "ships.toml", "--input", shared_data / "logs" / "ships.csv")
    tracks = pl.read_csv(tmp_path / "tracks.csv", infer_schema_length=None)
    wild = tracks.row(8209 - 2, named=True)
    assert (len(tracks), wild["status"]) == (18_623, "outlier")
    assert wild["lat"] == pytest.approx(wild["Latitude_degrees_pred"], abs=1e-12)
    assert wild["lon"] == pytest.approx(wild["Longitude_degrees_pred"], abs=1e-12)
    assert (tracks["status"] == "ok").mean() > 0.99
