import datetime
import tomllib

import numpy as np
import polars as pl
import pytest

from tests.pipeline.jobs import refusal, streamest, write_job

RANDOM = np.random.default_rng(0)
WALK = (RANDOM.normal(size=400).cumsum() + RANDOM.normal(size=400)).round(3)
TIMES = pl.Series(
    [datetime.datetime(2024, 3, 12) + datetime.timedelta(hours=n) for n in range(400)]
)


def init_and_run(folder, log, *flags):
    """The job that init prints, its text, and what it writes."""
    text = streamest("init", log, "--output", "estimates.csv", *flags).stdout
    (folder / "made.toml").write_text(text, "utf-8")
    streamest("run", folder / "made.toml", "--restart")
    return (
        tomllib.loads(text),
        text,
        pl.read_csv(folder / "estimates.csv", infer_schema_length=None),
    )


def job_for(folder, columns, *flags, **dialect):
    pl.DataFrame(columns).write_csv(folder / "log.csv", **dialect)
    job, _, estimates = init_and_run(folder, folder / "log.csv", *flags)
    assert (estimates["status"] == "ok").mean() > 0.95
    return job


@pytest.mark.parametrize("motion", ["level", "constant_velocity", "constant_acceleration"])
@pytest.mark.parametrize(("unit", "step"), [(1e-6, 1), (1, 0.1), (1e6, 3)])
def test_is_nearly_as_good_as_the_true_model(tmp_path, motion, unit, step):
    true = {"motion": motion, "drift": 0.2 * unit, "measure": {"x": unit, "y": 2 * unit}}
    streamest("simulate", write_job(tmp_path, kalman=true), "--rows", 3000, "--step", step)
    streamest("run", tmp_path / "job.toml")
    job, _, ours = init_and_run(tmp_path, tmp_path / "in.csv")
    assert (job["time"], job["key"], job["kalman"]["motion"]) == ("t", "id", motion)
    assert (list(job["kalman"]["measure"]), job["kalman"].get("gate")) == (["x", "y"], 0.999)
    log, best = pl.read_csv(tmp_path / "in.csv"), pl.read_csv(tmp_path / "out.csv")
    for name in "xy":
        errors = [
            ((table[name] - log[f"{name}_true"]) ** 2).mean() ** 0.5 for table in (ours, best)
        ]
        assert errors[0] <= 1.1 * errors[1]


@pytest.mark.parametrize(
    ("name", "time", "key", "measured"),
    [
        ("ships.csv", "Time", "MMSI", ["lat", "lon"]),
        ("motes.csv", "reading", "mote_id", ["humidity", "temperature"]),
        ("machine-temperature.csv", "timestamp", None, ["value"]),
    ],
)
def test_real_logs(tmp_path, shared_data, name, time, key, measured):
    job, _, estimates = init_and_run(tmp_path, shared_data / "logs" / name)
    assert (job["time"], job.get("key")) == (time, key)
    assert set(measured) <= set(estimates.columns)
    assert (estimates["status"] == "ok").mean() > 0.95
    assert "late" not in estimates["status"]
    assert name != "ships.csv" or estimates["status"][8209 - 2] == "outlier"


def test_a_spreadsheet_with_date_and_time_apart(tmp_path):
    columns = {"Datum": TIMES.dt.strftime("%d.%m.%Y"), "Uhrzeit": TIMES.dt.strftime("%H:%M")}
    columns |= {"Nr": range(400), "Temp. (°C)": WALK, "Notiz": "ok"}
    job = job_for(tmp_path, columns, separator=";", decimal_comma=True)
    assert (job["time"], list(job["kalman"]["measure"])) == (["Datum", "Uhrzeit"], ["Temp. (°C)"])


def test_epochs_and_a_log_that_is_newest_first(tmp_path):
    job = job_for(tmp_path, {"ts": TIMES.dt.epoch("ms").reverse(), "v": WALK})
    assert (job["time_unit"], job["input"]["sort"]) == ("ms", True)


def test_a_key_is_found_by_its_effect_and_a_flag_is_none(tmp_path):
    turn = np.arange(400) % 4
    columns = {"when": TIMES, "warm": (WALK > 0) * 1, "where": np.array([*"abcd"])[turn]}
    assert job_for(tmp_path, columns | {"v": WALK + 100 * turn})["key"] == "where"
    assert "key" not in job_for(tmp_path, columns | {"v": WALK})


def test_a_heading_wraps(tmp_path):
    job = job_for(tmp_path, {"heading": (3 * WALK) % 360})
    assert job["kalman"]["measure"]["heading"]["angle"] == "deg"
    assert "time" not in job


def test_flags_override_each_guess(tmp_path):
    columns = {"time": TIMES, "id": np.arange(400) % 2, "a": WALK, "b": -WALK}
    flags = "--no-time", "--no-key", "--measure", "b", "--motion", "constant_acceleration"
    job = job_for(tmp_path, columns, *flags)
    assert not {"time", "key"} & job.keys()
    assert (job["kalman"]["motion"], *job["kalman"]["measure"]) == ("constant_acceleration", "b")


def test_a_target_makes_a_regression(tmp_path):
    raw = np.random.default_rng(1).normal(size=400)
    columns = {"t": range(400), "raw (mV)": raw, "reference": 5 * raw + WALK}
    job = job_for(tmp_path, columns, "--target", "reference")
    assert job["rls"]["features"] == ["raw (mV)"]
    assert job["rls"]["forgetting"] < 0.9


def test_names_stay_text(tmp_path):
    names = ['a"\\ ${HOME}', "b # c = 1"]
    job = job_for(tmp_path, {names[0]: WALK, names[1]: -WALK})
    assert list(job["kalman"]["measure"]) == names


@pytest.mark.parametrize(
    ("text", "flags", "message"),
    [
        ("n,T °C\n" + "3,4\n" * 20, [], "--encoding"),
        ("n,x\n" + '3,"1,234"\n3,"2,345"\n' * 20, [], "--decimal"),
        ("name,note\n" + "a,b\n" * 20, [], "--measure"),
        ("x\n1\n5\n2\n", [], "It takes 10 numbers"),
        ("x\n", [], "--measure"),
        (
            "day,x\n"
            + "".join(f"0{n}/0{n}/2024,{n * n}\n" for n in range(1, 10))
            + "10/11/2024,1\n",
            [],
            "--time-format",
        ),
        ("x\n" + "1\n5\n2\n" * 9, ["--measure", "y"], "'y'"),
        ("x\n" + "1\n5\n2\n" * 9, ["--key", "y"], "'y'"),
        ("x\n" + "1\n5\n2\n" * 9, ["--target", "y"], "'y'"),
    ],
)
def test_refusals_name_the_cause(tmp_path, text, flags, message):
    (tmp_path / "log.csv").write_text(text, "cp1252")
    assert message in refusal("init", tmp_path / "log.csv", *flags)


def test_a_marker_is_told_from_a_reading(tmp_path):
    outage = (np.arange(400) // 10) == 7
    job = job_for(
        tmp_path, {"v": np.where(outage, -999, WALK), "p": (990 + WALK).round().clip(0, 999)}
    )
    assert job["input"]["missing"] == [-999]
    assert pl.read_csv(tmp_path / "estimates.csv")["v"].min() > -100


def test_calendar_columns_and_a_jumpy_count_are_neither_keys_nor_readings(tmp_path):
    columns = {"day": TIMES.dt.day(), "hour": TIMES.dt.hour(), "v": WALK}
    job = job_for(tmp_path, columns | {"sats": np.random.default_rng(2).integers(5, 12, 400)})
    assert ({"key", "time"} & job.keys(), list(job["kalman"]["measure"])) == (set(), ["v", "sats"])


def test_a_log_with_a_row_for_each_metric_gets_two_keys(tmp_path):
    turn = np.arange(400)
    columns = {"time": turn // 4, "device": turn % 2, "metric": np.array(["t", "p"])[turn // 2 % 2]}
    job = job_for(tmp_path, columns | {"v": WALK + 1e5 * (turn // 2 % 2)})
    assert set(job["key"]) == {"device", "metric"}


def test_columns_named_like_states_or_output(tmp_path):
    names = ["flow", "flow_rate", "flow_std", "flow_pred", "dt", "status"]
    flags = [word for name in names for word in ("--measure", name)]
    job = job_for(tmp_path, dict.fromkeys(names, WALK), *flags, "--motion", "constant_velocity")
    assert list(job["kalman"]["measure"]) == names
