"""States that were stored by this format's first release, one for each layout, still go on rightly.

If one fails, raise `FORMAT_VERSION` and migrate. To store a state for a new entry in `MODELS`:
`python -m tests.pipeline.test_stored_states`.
"""

from pathlib import Path

import numpy as np
import polars as pl
import pytest

from streamest.estimators.core.bank import StateBank
from streamest.models import build_model
from streamest.pipeline.state.snapshots import decode_snapshot, encode_snapshot

FOLDER = Path(__file__).with_name("states")
STORED_ROWS = 30

MOVING = {"motion": "constant_velocity", "drift": 0.5, "measure": {"x": 1, "y": 1}}
LINE = {"target": "y", "features": ["x"]}
MODELS = {
    "history": ("kalman", MOVING | {"gate": 0.999, "rewind": 3, "lag": 2, "adapt": 20}),
    "modes": ("kalman", MOVING | {"modes": {"calm": {}, "wild": {"drift": 3}}}),
    "position": ("kalman", MOVING | {"measure": {"gps": {"lat": "x", "lon": "y", "std": 1e4}}}),
    "rls": ("rls", LINE | {"statistics": True, "ar": 0.5}),
    "forgetting": ("rls", LINE | {"forgetting": 0.9}),
    "window": ("rls", LINE | {"window": 8}),
    "polynomial": ("rls", LINE | {"degree": 2}),
    "nonlinear": (
        "nonlinear",
        {"target": "y", "formula": "a * exp(b * x)", "start": {"a": 1, "b": 0}, "buffer": 16},
    ),
}


def bank_for(name):
    return StateBank(build_model(*MODELS[name], time="t"), expire=1000)


def apply(bank, first, last):
    n = np.arange(first, last, dtype=float)
    log = pl.DataFrame({"x": np.sin(n), "y": 2 + np.sin(n) + 0.1 * np.cos(7 * n)})
    return bank.filter(log, None, pl.Series(n)).table


@pytest.mark.parametrize("name", MODELS)
def test_a_stored_state_goes_on(name):
    fingerprint, _, stored = (FOLDER / name).read_bytes().partition(b"\n")
    resumed = bank_for(name)
    assert resumed.model.fingerprint == fingerprint.decode()
    resumed.restore(decode_snapshot(stored))
    found, expected = apply(resumed, STORED_ROWS, 60), apply(bank_for(name), 0, 60)[STORED_ROWS:]
    assert found["status"].equals(expected["status"])
    np.testing.assert_allclose(found[:, 1:], expected[:, 1:], rtol=1e-6, atol=1e-9)


if __name__ == "__main__":
    for name in MODELS:
        if not (FOLDER / name).exists():
            apply(bank := bank_for(name), 0, STORED_ROWS)
            stored = bytes(encode_snapshot(bank.snapshot()))
            (FOLDER / name).write_bytes(bank.model.fingerprint.encode() + b"\n" + stored)
