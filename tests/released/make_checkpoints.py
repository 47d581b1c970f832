"""Jobs that write to a file, stopped half way."""

import contextlib
import gzip
import shutil
from datetime import datetime, timedelta
from pathlib import Path

import polars as pl

from tests.pipeline.jobs import kill_after, write_job
from tests.released.readings import STOP, tidy, untidy, with_idle_key
from tests.released.samples import append_rest, streamest

MOVING = {"motion": "constant_velocity", "drift": 0.1, "measure": {"x": 0.5}}
PRIOR = {"states": ["p", "rate"], "x0": [10, 0], "P0": [[4, 0.5], [0.5, 1]]}
LINEAR = {"F": [[1, "dt"], [0, 1]], "Q": [[0.01, 0], [0, "0.01 * dt"]], "H": [[1, 0]], "R": [[1]]}
CURVED = PRIOR | {
    "next": {"p": "p + rate * dt", "rate": "rate * exp(-0.001 * p)"},
    "Q": LINEAR["Q"],
    "measure": {"x": {"of": "hypot(p, 2)", "std": 0.5}},
}
GPS = {"gps": {"lat": "lat", "lon": "lon", "std": 3}}
KALMAN = {
    "motion": MOVING,
    "matrices": PRIOR | LINEAR | {"measure": ["x"], "c": ["0.01 * u", 0]},
    "gate-adapt": MOVING | {"gate": 0.999, "adapt": 20},
    "rewind-lag": MOVING | {"rewind": 6, "lag": 3, "forecast": 5},
    "modes": MOVING | {"dwell": 30, "modes": {"calm": {"drift": 0.01}, "lively": {"drift": 1}}},
    "position": MOVING | {"measure": GPS},
    "ekf": CURVED,
    "ukf": CURVED | {"method": "ukf"},
}
PLANE = {"target": "y", "features": ["u", "v"]}
RLS = {
    "rls": PLANE | {"statistics": True},
    "forgetting": PLANE | {"forgetting": 0.95, "l2": 0.1},
    "half-life": PLANE | {"half_life": 30, "weight": "u", "constraints": ["u + v = 1"]},
    "window": PLANE | {"window": 12},
    "ar": PLANE | {"ar": 0.5},
    "unwhitened": PLANE | {"ar": 0.5, "whiten": False, "noise": 0.1},
    "polynomial": {"target": "z", "features": ["u"], "degree": 2},
    "targets": PLANE | {"target": ["y", "z"]},
}
# The buffer is smaller than the rows before the stop, so the kept rows are a random sample.
DECAY = {"target": "z", "formula": "a * exp(-u / tau)", "start": {"a": 4, "tau": 1}, "buffer": 16}
DECAY_BOUNDED = DECAY | {"bounds": {"a": [0, 10], "tau": [0.1, 5]}, "window": 16}
MODELS = {
    **{name: {"kalman": it} for name, it in KALMAN.items()},
    **{name: {"kalman": None, "rls": it} for name, it in RLS.items()},
    "nonlinear": {"kalman": None, "nonlinear": DECAY},
    "nonlinear-window": {"kalman": None, "nonlinear": DECAY_BOUNDED},
}


def halves(frame, stop=STOP, **how):
    first, rest = frame[:stop].write_csv(**how), frame[stop:].write_csv(include_header=False, **how)
    return first.encode(), rest.encode()


def parquet(frame):
    frame.write_parquet(path := Path("scratch.parquet"))
    return path.read_bytes()


def timed(start, minutes, pattern):
    times = [(start + timedelta(minutes=it)).strftime(pattern) for it in minutes]
    return tidy(len(times)).select("id", pl.Series("t", times), "x")


def cases():
    """Each name, job, and input files with their bytes before and after the stop."""
    rows = untidy()
    log = {"in.csv": halves(rows)}
    for name, model in MODELS.items():
        if name == "rewind-lag":  # a row that belongs among the stored ones
            rewound = rows.clone()
            rewound[STOP, "t"] -= 5
            yield name, model, {"in.csv": halves(rewound)}
        else:
            yield name, model | ({"expire": 60} if name == "motion" else {}), log
    yield "no-key-or-time", {"key": None, "time": None}, log
    yield "expired", {"expire": 60, "detail": "state"}, {"in.csv": halves(with_idle_key(), 280)}
    covariance = {"detail": "covariance", "keep": ["u"]}
    for suffix in "csv", "jsonl", "parquet":
        yield f"to-{suffix}", covariance | {"output": f"out.{suffix}"}, log

    # It stops in the second pass of the hour that repeats. Only earlier rows show the day's place.
    minutes = [-20_000, -19_000, *range(0, 60, 10), *range(0, 120, 10)]
    local = timed(datetime(2024, 10, 27, 2), minutes, "%d/%m/%Y %H:%M")
    dated = {"in.csv": halves(local, 10, separator=";", decimal_comma=True)}
    yield "from-local-times", {"timezone": "Europe/Paris"}, dated
    # The rest alone shows neither the order of day and month nor the decimal mark.
    days = timed(datetime(2024, 1, 26), range(0, 14 * 1440, 1440), "%d.%m.%Y")
    first, _ = halves(days, 8, separator="\t", decimal_comma=True)
    _, rest = halves(days, 8, separator="\t", decimal_comma=True, float_precision=3)
    yield "from-dates", {}, {"in.csv": (b"Bench log\n" + first, rest)}
    clock = timed(datetime(2024, 1, 1, 23), range(0, 200, 10), "%H:%M:%S")
    yield "from-times-of-day", {}, {"in.csv": halves(clock, 10)}

    small, stop = tidy(24).select("id", "t", "x"), 12
    first, rest = halves(small, stop)
    yield "from-unfinished-line", {}, {"in.csv": (first[:-2], first[-2:] + rest)}
    wide = first.decode().encode("utf-16-le"), rest.decode().encode("utf-16-le")
    yield "from-utf-16", {}, {"in.csv": (b"\xff\xfe" + wide[0], wide[1])}
    accented = halves(small.with_columns(pl.col("id") + "é"), stop)
    yield "from-windows-1252", {}, {"in.csv": [it.decode().encode("cp1252") for it in accented]}
    followed = {"input": {"path": "in.csv", "follow": True, "missing": [-999]}}
    yield "from-followed", followed, {"in.csv": (first, rest)}
    packed = [gzip.compress(it, mtime=0) for it in (first, rest)]
    yield "from-gzip", {"input": "in.csv.gz"}, {"in.csv.gz": packed}
    lines = [part.write_ndjson().encode() for part in (small[:stop], small[stop:])]
    yield "from-jsonl", {"input": "in.jsonl"}, {"in.jsonl": lines}
    files = {
        "in9.csv": (small[:6].write_csv().encode(), b""),
        "in10.csv": halves(small[6:18], 6),
        "in11.csv": (b"", small[18:].write_csv().encode()),
    }
    yield "from-glob", {"input": "in*.csv"}, files
    files = {
        "in1.parquet": (parquet(small[:stop]), b""),
        "in2.parquet": (b"", parquet(small[stop:])),
    }
    yield "from-parquet", {"input": "in*.parquet"}, files

    long = tidy(400).select("id", "t", "x")
    killed = {"detail": "prediction", "input": "in.parquet"}
    files = {"in.parquet": (parquet(long), b"")}
    yield "killed-to-parquet", killed | {"output": "out.parquet"}, files
    yield "killed-to-csv", {"detail": "prediction"}, {"in.csv": (long.write_csv().encode(), b"")}


def lay_out(sample, files):
    for part in "stopped", "rest", "expected":
        (sample / part).mkdir(parents=True)
    for name, contents in files.items():
        for part, content in zip(("stopped", "rest"), contents, strict=True):
            if content:
                (sample / part / name).write_bytes(content)


def make(folder, checkout):
    for name, job, files in cases():
        sample, resumed = folder / name, Path(f"resumed-{name}")
        lay_out(sample, files)
        write_job(sample / "stopped", **{"kalman": MOVING, "detail": "std"} | job)
        with contextlib.chdir(sample / "stopped"):
            if name == "expired":  # an earlier run stores the key that a later record removes
                Path("in.csv").write_bytes(halves(with_idle_key())[0])
                streamest("run", "job.toml")
                Path("in.csv").write_bytes(files["in.csv"][0])
            if name.startswith("killed"):  # with rows written beyond the last commit
                kill_after("flush", "job.toml", commit=2)
            else:
                streamest("run", "job.toml", "--until-end")
            (sample / "expected/state.csv").write_bytes(streamest("state", "job.toml"))
        shutil.copytree(sample / "stopped", resumed)
        append_rest(sample, resumed)
        with contextlib.chdir(resumed):
            streamest("run", "job.toml", "--until-end")
        for path in filter(Path.is_file, resumed.glob("out.*")):
            shutil.copy(path, sample / "expected")
