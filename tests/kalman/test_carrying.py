"""States that are carried to a changed model, or set by hand."""

import numpy as np
import polars as pl
import pytest

from streamest import UserError
from streamest.estimators.core.batches import Rows
from streamest.estimators.core.states import States
from streamest.models.kalman.model import build
from tests.kalman.oracles import constant_velocity, textbook_update

JOB = {"motion": "constant_velocity", "drift": 0.5, "measure": {"x": 1.0, "y": 2.0}}
GPS = JOB | {"measure": {"gps": {"lat": "y", "lon": "x", "std": 1e5}}}
MODES = {"modes": {"calm": {"drift": 0.1}, "brisk": {"drift": 2.0}}}
LOG = pl.DataFrame(np.random.default_rng(0).normal(size=(40, 3)), ["x", "y", "z"]).with_columns(
    t=1e9 + pl.int_range(40)
)
BLANK = LOG[19].with_columns(pl.col("x", "y", "z") * np.nan)


def run(states, log):
    return states.filter(Rows(states.model, log, log["t"]), "covariance").table


def started(table, rows=20):
    states = States(build(table, "t", None))
    return states, run(states, LOG[:rows])


def carried(states, table):
    new, only = States(build(table, "t", None)), np.zeros(1, np.int64)
    new.put(only, new.checked(states.stored(only), carry=True))
    return new


CHANGES = [
    {},
    {"gate": 0.9999},
    {"rewind": 3},
    {"rewind": 5, "lag": 2, "gate": 0.9999},
    MODES,
    {"measure": {"y": 2.0, "x": 1.0}},
    {"measure": ["x", "y"], "R": [[1, 0.5], [0.5, 4]]},
    {"measure": {"z": 1.0, "x": 1.0, "y": 2.0}, "adapt": 50},
]


@pytest.mark.parametrize("new", CHANGES)
@pytest.mark.parametrize("old", CHANGES)
def test_shared_states_keep_their_mean_and_covariance(old, new):
    states, before = started(JOB | old)
    after = run(carried(states, JOB | new), BLANK)
    names = [*(it + end for it in ("x", "x_rate", "y") for end in ("", "_std")), "cov_x_x_rate"]
    assert after.select(names).row(0) == pytest.approx(before.select(names).row(-1), rel=1e-12)
    if "z" in after.columns:
        assert np.isnan(after["z"][0]) == ("z" not in before.columns)


def test_a_new_rate_is_unknown_until_it_is_seen():
    states, before = started(JOB | {"motion": "level"})
    after = run(carried(states, JOB), LOG[20])
    assert after["x_rate"][0] == pytest.approx(LOG["x"][20] - before["x"][-1])
    assert after["x_rate_std"][0] ** 2 == pytest.approx(before["x_std"][-1] ** 2 + 1 + 0.25 / 3)


def test_a_key_that_is_only_starting_goes_on_as_it_would_have():
    after = run(carried(started(JOB, rows=1)[0], JOB | {"rewind": 3}), LOG[1:20])
    assert after.equals(started(JOB)[1][1:])


def test_no_late_row_goes_back_past_the_change():
    states = carried(started(JOB)[0], JOB | {"rewind": 8})
    after = run(states, LOG[[21, 10, 20, 22]])
    assert after["status"].to_list() == ["ok", "late", "ok", "ok"]
    assert after.row(-1) == started(JOB, rows=23)[1].row(-1)


def test_a_position_is_carried_only_to_a_position():
    states, before = started(GPS)
    after = run(carried(states, GPS | {"motion": "vehicle"}), BLANK)
    names = ["lat", "lon", "lat_std"]
    assert after.select(names).row(0) == pytest.approx(before.select(names).row(-1))
    plain = JOB | {"measure": {"x": {"of": "lat", "std": 1}}}
    assert np.isnan(run(carried(states, plain), BLANK)["lat"][0])


@pytest.mark.parametrize("options", [{}, {"gate": 0.9999, "rewind": 3}])
@pytest.mark.parametrize("rows", [0, 20])
def test_a_state_set_by_hand_is_the_next_prior(options, rows):
    states, P = started(JOB | options, rows)[0], np.array([[0.5, 0.2], [0.2, 3.0]])
    states.model.with_state(states.array[0], {"x_rate": 0.1, "x": 0.3}, P)
    F, Q = constant_velocity(1.0 if rows else 0.0, 0.5)
    x, P = F @ [0.3, 0.1], F @ P[::-1, ::-1] @ F.T + Q
    x, P, _ = textbook_update(x, P, LOG["x"][20] - x[:1], np.eye(1, 2), np.eye(1))
    after = run(states, LOG[20])
    assert after.select("x", "x_rate", "cov_x_x_rate").row(0) == pytest.approx([*x, P[0, 1]])
    assert after["y"][0] == LOG["y"][20]
    assert np.isnan(after["y_rate"][0])


def test_a_position_is_set_in_every_mode():
    states, _ = started(GPS | MODES)
    given = {"lat": -41.5, "lon": 173.1, "east_rate": 2.0, "north_rate": 0.0}
    states.model.with_state(states.array[0], given, [25, 16, 1, 1])
    after = run(states, BLANK).select(*given, "lat_std", "lon_std", "calm_prob")
    assert after.row(0) == pytest.approx([*given.values(), 5, 4, 0.5])


@pytest.mark.parametrize(
    ("job", "state", "covariance", "message"),
    [
        (JOB, {"x_rat": 1}, [1], "x_rate"),
        (JOB, {"x": 1}, np.eye(2), "1×1"),
        (JOB, [1, 2], np.eye(2), "a number for each"),
        (JOB, {"x": "one"}, [1], "only numbers"),
        (JOB, {"x": 1, "y": 2}, {"x": 1}, "finite"),
        (JOB, {"x": 1}, [-1], "semi-definite"),
        (JOB, {"x": 1, "y": 2}, [[1, 0.5], [0.5, 1]], "independent"),
        (GPS, {"lat": 1}, [1], "both lat and lon"),
    ],
)
def test_a_wrong_state_is_refused_and_changes_nothing(job, state, covariance, message):
    states, _ = started(job)
    before = states.array.copy()
    with pytest.raises(UserError, match=message):
        states.model.with_state(states.array[0], state, covariance)
    assert np.array_equal(states.array, before)
