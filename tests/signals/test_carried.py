"""States with parts that are carried to a changed model, or set by hand."""

import numpy as np
import polars as pl
import pytest

from streamest.estimators.core.states import States
from streamest.models.kalman.model import build
from tests.kalman.test_carrying import carried, run
from tests.signals.structural import cycle

SEASON = {"period": 12, "harmonics": 2, "drift": 0.01}
JOB = {"motion": "level", "drift": 0.1, "measure": {"y": 0.5}, "regressors": ["x"]}
LOG = cycle(80).with_columns(pl.col("x") - 20)
CHANGES = [
    {},
    {"seasons": [SEASON]},
    {"seasons": [SEASON], "gate": 0.9999, "rewind": 2},
    {"seasons": [SEASON | {"harmonics": 3}], "wander": {"std": 0.3, "time": 4}},
]


def started(table, rows):
    states = States(build(table, "t", None))
    return states, run(states, LOG[:rows]).row(-1, named=True)


def blank(row):
    return LOG[row].with_columns(y=np.nan)


@pytest.mark.parametrize("rows", [11, 60])
@pytest.mark.parametrize("new", CHANGES)
@pytest.mark.parametrize("old", CHANGES)
def test_shared_parts_keep_their_mean_and_covariance(old, new, rows):
    states, before = started(JOB | old, rows)
    after = run(carried(states, JOB | new), blank(rows - 1)).row(0, named=True)
    for name in ("y_trend", "y_trend_std", "y_per_x", "cov_y_trend_y_per_x"):
        assert after[name] == pytest.approx(before[name], rel=1e-9)
    if "wander" in new and "wander" not in old:
        assert (after["y_wander"], after["y_wander_std"]) == (0, pytest.approx(0.3))


def test_a_new_season_is_unknown_until_it_is_seen():
    after = run(carried(started(JOB, 40)[0], JOB | CHANGES[1]), LOG[40:])
    assert after["y_pred"][:4].is_nan().all()
    assert (after["y_season_12"] + 50 - LOG["truth"][40:])[20:].abs().max() < 0.7


def test_what_is_still_vague_is_carried_as_unknown():
    slow = {"seasons": [SEASON | {"period": 100}]}
    after = run(carried(started(JOB | slow, 10)[0], JOB), blank(9))
    assert np.isnan(after["y_trend"][0])
