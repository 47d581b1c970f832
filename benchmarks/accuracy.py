"""One-step forecasts of real series after `init`, with no edit, beside four peers.

Each method is fitted to the first half of a series, and scored on the second. SERIES names another
folder of CSV files with the columns `timestamp` and `value`. PEERS may name a file of the peers'
best scores: it is read if it exists, and otherwise written.

Two peers need statsforecast, which asks for an older pandas. So install it apart, and name the
folder in STATSFORECAST:

    pip install --target FOLDER statsforecast
"""

import importlib.util
import os
import sys
import tempfile
from pathlib import Path

import numpy as np
import polars as pl
from click.testing import CliRunner

from benchmarks.measure import report
from benchmarks.peers import forecasters
from streamest import KalmanFilter, jobfile
from streamest.cli import main

SERIES = Path(os.environ.get("SERIES", Path(__file__).parents[2] / "shared" / "data" / "series"))
FAR_AHEAD, STEPS, ORIGINS = ("co2", "taxi_rides"), 24, 100


def score(values, predicted, low, high):
    """The mean absolute error, the interval score (Gneiting and Raftery 2007) and the coverage."""
    values, predicted, low, high = (it[len(it) // 2 :] for it in (values, predicted, low, high))
    outside = np.maximum(low - values, 0) + np.maximum(values - high, 0)
    return (
        np.abs(values - predicted).mean(),
        (high - low + 40 * outside).mean(),
        np.mean(outside == 0),
    )


def streamest(*arguments):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def init_and_run(path, rows):
    """The job's `[kalman]` table, and its output."""
    with tempfile.TemporaryDirectory() as folder:
        job, output = Path(folder, "job.toml"), Path(folder, "out.parquet")
        text = streamest("init", path, "--rows", rows, "--output", output)
        job.write_text(text, "utf-8")
        streamest("run", job)
        return jobfile.parse(text)["kalman"], pl.read_parquet(output)


def peer_scores(logs):
    """By series, the last value's error, and the best error and interval score of any peer."""
    stored = os.environ.get("PEERS")
    if stored and Path(stored).exists():
        return {name: scores for name, *scores in pl.read_csv(stored).rows()}
    sys.path.append(os.environ.get("STATSFORECAST", ""))
    if not importlib.util.find_spec("statsforecast"):
        return None
    found = {}
    for name, log in logs.items():
        values = log["value"].to_numpy()
        scores = [score(values, *peer(log)) for peer in forecasters.PEERS]
        found[name] = scores[0][0], *np.nanmin(scores, axis=0)[:2]
    if stored:
        columns = "series", "last_value_error", "best_error", "best_interval_score"
        rows = [(name, *scores) for name, scores in found.items()]
        pl.DataFrame(rows, columns, orient="row").write_csv(stored)
    return found


def far_ahead(log, table):
    """Our mean absolute error `STEPS` rows ahead, over that of UnobservedComponents."""
    origins = np.linspace(log.height // 2, log.height - STEPS, ORIGINS, dtype=int)
    kf, ours, done = KalmanFilter(**table, time="timestamp"), [], 0
    for origin in origins.tolist():
        kf.filter(log[done:origin])
        ahead = kf.forecast_many(times=log["timestamp"][origin + STEPS - 1 : origin + STEPS])
        ours.append(ahead["value_pred"][0])
        done = origin
    values = log["value"].to_numpy()[origins + STEPS - 1]
    theirs = forecasters.components_ahead(log, origins, STEPS)
    return np.abs(values - ours).mean() / np.abs(values - theirs).mean()


def run():
    paths = {path.stem: path for path in sorted(SERIES.glob("*.csv"))}
    if not paths:
        print(f"Skipped: there is no series in {SERIES}.")
        return
    logs = {name: pl.read_csv(path, try_parse_dates=True) for name, path in paths.items()}
    peers, tables, found = peer_scores(logs), {}, []
    if peers is None:
        print("Skipped: the peers need statsforecast. See the top of benchmarks/accuracy.py.")
        return
    for name, log in logs.items():
        tables[name], output = init_and_run(paths[name], log.height // 2)
        ours = (output[f"value_{end}"].to_numpy() for end in ("pred", "low", "high"))
        error, interval, coverage = score(log["value"].to_numpy(), *ours)
        last, best_error, best_interval = peers[name]
        found.append((error / best_error, interval / best_interval, error / last, coverage))
        note = "interval score {1:.2f}x, {2:.2f}x the last value, covers {3:.1%}".format(*found[-1])
        report(f"{name}: error over the best peer's", found[-1][0], note=note)
    errors, intervals, over_last, coverages = np.array(found).T
    report("error over the best peer's", np.exp(np.log(errors).mean()), at_most=1.02)
    report("interval score over the best peer's", np.exp(np.log(intervals).mean()), at_most=0.85)
    report("worst error over the last value's", over_last.max(), at_most=1.1)
    covered = np.count_nonzero((coverages >= 0.92) & (coverages <= 0.98))
    report("series covered 92 to 98%", covered, f"of {len(logs)}", at_least=len(logs) - 1)
    for name in (name for name in FAR_AHEAD if name in logs):
        case = f"{name}, {STEPS} steps ahead: over UnobservedComponents'"
        report(case, far_ahead(logs[name], tables[name]), at_most=1)
