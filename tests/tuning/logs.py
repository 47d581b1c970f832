"""Runs `init` on columns in memory, and the job that it writes."""

import tomllib
from types import SimpleNamespace

import numpy as np
import polars as pl

from streamest.estimators.core.bank import StateBank
from streamest.models import build_model
from streamest.tuning.guesses import Measured
from streamest.tuning.model_tables import kalman_table


def job_lines(values, times=None, keys=None):
    numbers = pl.DataFrame(values if isinstance(values, dict) else {"v": values})
    times, keys = (None if it is None else pl.Series(it) for it in (times, keys))
    batch = SimpleNamespace(numbers=numbers, keys=keys, times=times, height=numbers.height)
    return kalman_table(Measured(tuple(numbers.columns)), batch)


def initialised(values, times=None, keys=None):
    return tomllib.loads("\n".join(job_lines(values, times, keys)))["kalman"]


def filtered(table, values, times=None, keys=None):
    model = build_model("kalman", table, time=None if times is None else "t", columns=["v"])
    times, keys = (None if it is None else pl.Series(it) for it in (times, keys))
    return StateBank(model, "std").filter(pl.DataFrame({"v": values}), keys, times).table


def walk(random, rows, drift):
    return drift * random.normal(size=rows).cumsum()


def rms(errors):
    return np.sqrt(np.nanmean(np.square(np.asarray(errors))))
