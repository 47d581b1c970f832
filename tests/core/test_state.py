"""States are restored by name, and checked before a kernel trusts them."""

import pickle
from dataclasses import replace

import numpy as np
import polars as pl
import pytest

from streamest import KalmanFilter, UserError
from streamest.estimators.core.bank import StateBank
from streamest.models import build_model
from streamest.models.state import Layout, Part, Place, Ring, Schema

MOVING = {"motion": "constant_velocity", "drift": 0.5, "measure": {"z": 1}}
LOG = pl.DataFrame({"t": np.arange(60.0), "z": np.random.default_rng(0).normal(size=60).cumsum()})


def apply(bank, log):
    return bank.filter(log, None, log["t"]).table


def test_parts_may_be_added_dropped_and_moved_even_within_a_ring():
    old = Schema([Part("a"), Part("gone"), Ring("r", 2, [Part("x"), Part("y", 2)])])
    new = Schema([Ring("r", 2, [Part("y", 2), Part("new", default=9), Part("x")]), Part("a")])
    restored = new.restore(np.arange(8.0)[None], old.layout)
    assert restored.tolist() == [[3, 4, 9, 2, 6, 7, 9, 5, 0]]


@pytest.mark.parametrize("options", [{}, {"gate": 0.9, "rewind": 3}])
def test_the_order_of_modes_does_not_matter(options):
    modes = {"calm": {"drift": 0.01}, "lively": {"drift": 3}}
    first, second, unbroken = (
        StateBank(build_model("kalman", MOVING | options | {"modes": dict(order)}, time="t"))
        for order in (modes.items(), reversed(modes.items()), modes.items())
    )
    apply(first, LOG[:30])
    second.restore(first.snapshot())
    found, expected = apply(second, LOG[30:]), apply(unbroken, LOG)[30:]
    np.testing.assert_allclose(found[expected.columns[1:]], expected[:, 1:], rtol=1e-9)


def damaged_forms(stored):
    places, width = stored.layout.places, stored.layout.width
    yield replace(stored, states=stored.states[:, :-1])
    yield replace(stored, layout=None)
    yield replace(stored, doubts=np.zeros((2, 3)))
    for place in Place(width, 2), Place(-1, 2), Place(0, 3), Place(0, 2, 10**9, 1):
        yield replace(stored, layout=Layout(width, places | {"mean": place}))
    for name in "unknown_count.0", "history", "history.unknown_count.0", "rival.unknown_count.0":
        for value in -1, 0.5, 1e300, np.nan:
            states = stored.states.copy()
            states[0, places[name].start] = value
            yield replace(stored, states=states)


def test_a_damaged_state_is_refused():
    options = MOVING | {"gate": 0.999, "rewind": 2}
    bank, kf = (
        StateBank(build_model("kalman", options, time="t")),
        KalmanFilter(**options, time="t"),
    )
    apply(bank, LOG)
    snapshot, before = bank.snapshot(), bank.current()
    kind, (model, *_) = kf._tracker.__reduce__()[:2]

    class Damaged:
        def __reduce__(self):
            return kind, (model, stored)

    for stored in damaged_forms(snapshot.stored):
        with pytest.raises(UserError, match="cannot be used"):
            bank.restore(replace(snapshot, stored=stored))
        with pytest.raises(UserError, match="cannot be used"):
            pickle.loads(pickle.dumps(Damaged()))
    assert bank.current().equals(before)


def test_a_clone_with_a_new_drift_goes_on_from_the_old_state():
    kf = KalmanFilter(motion="level", drift=1, measure={"z": 1})
    kf.learn_one({}, {"z": 0})
    clone = kf.clone({"drift": 100}, include_attributes=True)
    clone.learn_one({}, {"z": 1})
    assert (clone.drift, clone.state["z"]) == (100, pytest.approx(10_001 / 10_002))


@pytest.mark.parametrize(
    "cells", [[{"value": 1.0, "quality": 99.0}] * 4, [{}] * 4, [[1.0, 2.0]] * 4]
)
def test_a_nested_column_is_no_reading(cells):
    with pytest.raises(UserError, match="'z'"):
        KalmanFilter(**MOVING).filter(pl.DataFrame({"z": cells}))
