import itertools

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamest import KalmanFilter, UserError
from streamest.estimators.core.bank import StateBank
from streamest.models import build_model
from tests.pipeline.jobs import TRACKING, readings

MODEL = build_model("kalman", TRACKING, time="t")


def apply(bank, log):
    return bank.filter(log, log["id"], log["t"]).table


def passers_by(rows):
    """Each key lives for a short while, and a few come back much later."""
    return readings(rows).with_columns(id=(pl.col("t") // 3 % 900).cast(pl.String))


def test_each_key_is_a_filter_of_its_own():
    log, bank = readings(500), StateBank(MODEL)
    table = apply(bank, log)
    for key, time, *state in bank.current().select("key", "time", *MODEL.states).iter_rows():
        kf = KalmanFilter(**TRACKING, time="t")
        own = kf.filter(log.filter(id=key))
        assert table.filter(log["id"] == key).equals(own.drop("t"))
        assert (time, state) == (own["t"][-1], list(kf.state.values()))


@given(st.lists(st.integers(0, 4000), max_size=8), st.sampled_from([None, 50.0]))
def test_batches_and_restarts_change_no_bit(cuts, expire):
    log, bank, saved, tables = passers_by(4000), StateBank(MODEL, expire=expire), [], []
    edges = [0, *sorted(cuts), 4000]
    for turn, (start, end) in enumerate(itertools.pairwise(edges)):
        tables.append(apply(bank, log[start:end]))
        saved.append(bank.snapshot(changed_only=turn > 0))
        if turn % 2:
            bank = StateBank(MODEL, expire=expire)
            for snapshot in saved:
                bank.restore(snapshot)
    undisturbed = StateBank(MODEL, expire=expire)
    assert pl.concat(tables).equals(apply(undisturbed, log))
    assert bank.current().sort("key").equals(undisturbed.current().sort("key"))


def test_an_expired_key_starts_afresh_and_gives_back_its_place():
    log, bank = passers_by(6000), StateBank(MODEL, expire=50, max_keys=200)
    table = pl.concat(apply(bank, chunk) for chunk in log.iter_slices(90))
    assert len(bank) < 110
    np.testing.assert_equal(table["x"][::3].to_numpy(), log["x"][::3].to_numpy())


def test_one_wild_timestamp_expires_no_other_key():
    log, bank = readings(2000, keys=20), StateBank(MODEL, expire=1000)
    wild = log.with_columns(t=pl.when(pl.col("t") == 255).then(1e9).otherwise("t"))
    others = log["id"] != log["id"][255]
    assert apply(bank, wild).filter(others).equals(apply(StateBank(MODEL), log).filter(others))


def test_too_many_keys_are_refused_before_any_state_changes():
    bank = StateBank(MODEL, max_keys=5)
    apply(bank, readings(100, keys=5))
    before = bank.current()
    with pytest.raises(UserError, match="more than 5 keys"):
        apply(bank, readings(200, keys=6)[100:])
    assert bank.current().equals(before)
