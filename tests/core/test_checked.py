"""Checked mode, and the checks at the entry to compiled code."""

import os
import subprocess
import sys

import numpy as np
import polars as pl
import pytest

from streamest import KalmanFilter
from streamest.estimators.core.batches import Rows
from streamest.estimators.core.states import States
from streamest.kernels import drivers
from streamest.kernels.kalman import recursion
from streamest.kernels.runtime.plans import Plan, entry
from streamest.models import build_model

LEVEL = {"motion": "level", "drift": 1, "measure": {"z": 1}}

OVERRUN = """
import polars as pl
from streamest import KalmanFilter
kf = KalmanFilter(motion="constant_velocity", drift=1, measure={"z": 1})
kf._tracker.plan.scratch(gains=1)
kf.filter(pl.DataFrame({"z": [1.0]}))
"""


def checked(*arguments):
    environment = os.environ | {"STREAMEST_CHECKED": "1"}
    return subprocess.run(
        [sys.executable, *arguments], env=environment, capture_output=True, text=True
    )


@pytest.mark.parametrize("first_seed", [0, 1000])
def test_settings_in_combination_stay_within_bounds(first_seed):
    run = checked("-m", "tests.core.fuzz", str(first_seed), "120")
    assert run.returncode == 0, run.stderr
    assert int(run.stdout) > 60  # of the settings drawn, so many were valid


def test_checked_mode_catches_an_overrun():
    assert "MemoryFault: a kernel reached entry 1 of 1" in checked("-c", OVERRUN).stderr


def test_a_perfect_sensor_that_is_gated_and_adapts():
    for jumps in 0, None:
        kf = KalmanFilter(
            motion="level", drift=0.1, measure={"z": 0}, gate=0.999, adapt=10, jumps=jumps
        )
        table = kf.filter(pl.DataFrame({"z": [1.0] * 5 + [100.0] * 10}))
        assert table["z"][-6:].to_list() == [100] * 6


def test_a_plan_refuses_what_does_not_fit_a_field():
    plan = build_model("kalman", LEVEL).plan()
    for wrong in (
        {"gains": np.zeros(3, np.float32)},
        {"gains": np.zeros(6)[::2]},
        {"gains": np.zeros(3, ">f8")},
        {"predict": recursion.observe_rare},
    ):
        with pytest.raises(TypeError):
            plan.set(**wrong)
    with pytest.raises(TypeError, match="needs a BatchPlan"):
        entry(drivers.step_one, Plan())


def test_a_batch_of_the_wrong_shape_reaches_no_kernel():
    model = build_model("kalman", LEVEL)
    states, given = States(model, 2), Rows(model, pl.DataFrame({"z": [1.0, 2.0]}), None)
    for slots in [0, 2], [-1, 0], [0]:
        with pytest.raises(ValueError, match=r"no state|each row"):
            states.walk(given, np.array(slots))
    given.columns["z"] = np.zeros((2, 2))
    with pytest.raises(ValueError, match="each row"):
        states.walk(given)
    assert not states.array.any()
