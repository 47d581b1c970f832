"""Draws settings in combination, and runs awkward rows through them with every access checked.

STREAMEST_CHECKED=1 python -m tests.core.fuzz FIRST_SEED COUNT
"""

import pickle
import sys
import warnings
from random import Random

import numpy as np
import polars as pl
import pytest

from streamest import KalmanFilter, UserError
from streamest.estimators.core.bank import StateBank
from streamest.estimators.kalman.smoothing import smooth_keyed
from streamest.kernels.runtime.checked import CHECKED
from streamest.models import DETAILS, build_model
from streamest.models.kalman.model import KalmanModel
from streamest.pipeline.state.snapshots import decode_snapshot, encode_snapshot

ROWS = 36


def some(random, chance, **options):
    """Each option with this chance, as one of its listed values."""
    return {key: random.choice(it) for key, it in options.items() if random.random() < chance}


def noise_level(random):
    return random.choice([1.0, 0.1, 0.0, 0.0, "s"])


def named_motion(random):
    a, b = noise_level(random), noise_level(random)
    measures = [
        {"x": a},
        {"x": a, "y": b},
        {"x": {"of": "p", "std": a}, "y": {"of": "p", "std": b}},
        {"x": {"std": a, "angle": "deg"}},
        {"x": a, "y": {"of": "x^2", "std": 1.0}},
        {"gps": {"lat": "x", "lon": "y", "std": a}},
    ]
    motion = random.choice(["level", "constant_velocity", "constant_acceleration"])
    table = {"motion": motion, "drift": random.choice([0.0, 0.5, "s"])}
    modes = [{"calm": {}, "lively": {"drift": 3.0}}, {"a": {"motion": "level"}, "b": {}, "c": {}}]
    return table | {"measure": random.choice(measures)} | some(random, 0.15, modes=modes)


def signal(random):
    seasons = [
        [{"period": 6, "harmonics": 2, "drift": 0.1}],
        [{"period": 2, "harmonics": 1, "drift": 0}],
    ]
    table = {"motion": random.choice(["level", "constant_velocity"]), "drift": 0.1}
    table |= some(random, 0.5, seasons=seasons, wander=[{"std": 1.0, "time": 3.0}])
    table |= some(random, 0.3, regressors=[{"u": 0.0}, {"u": 0.1}], damping=[4.0])
    return table | {"measure": random.choice([{"x": noise_level(random)}, {"x": 1.0, "y": "s"}])}


def vehicle(random):
    measure = {"gps": {"lat": "x", "lon": "y", "std": random.choice([1e4, "s"])}}
    measure |= some(random, 0.5, velocity=[{"speed": "s", "course": "u", "std": 0.2}])
    return {"motion": "vehicle", "measure": measure}


def own_model(random):
    size = random.choice([1, 2, 3, 5, 17] if random.random() < 0.1 else [1, 2, 3, 5])
    numbers, names = np.random.default_rng(random.getrandbits(32)), [f"s{i}" for i in range(size)]
    root = numbers.normal(size=(size, random.choice([1, size])))
    table = {
        "states": names,
        "measure": ["x", "y"],
        "Q": (root @ root.T * random.choice([0, 1])).tolist(),
    }
    table["H"] = numbers.normal(size=(2, size)).tolist()
    table["H"][1][0] = random.choice([0.0, 1.0, "u"])
    table["R"] = random.choice(
        [[[1, 0], [0, 0]], [[1, 0.5], [0.5, 1]], [["s", "0.1*s"], ["0.1*s", "s"]]]
    )
    if random.random() < 0.3:
        table["next"] = {"s0": random.choice(["sin(s0) + u * dt", "s0^2", "log(s0)"])}
    else:
        table["F"] = (
            np.eye(size) + random.choice([0, 0.3]) * numbers.normal(size=(size, size))
        ).tolist()
    if "next" in table or random.random() < 0.4:
        table |= {"x0": [1.0] * size, "P0": (random.choice([0.0, 1.0]) * np.eye(size)).tolist()}
    return table


def surprises(random):
    table = some(random, 0.5, gate=[0.9, 0.999], interval=[0.95], calibrate=[True])
    return table | (some(random, 0.4, jumps=[0.0, 0.1, 1.0]) if "gate" in table else {})


def kalman(random):
    table = random.choice([named_motion] * 4 + [own_model, signal] * 2 + [vehicle])(
        random
    ) | surprises(random)
    table |= some(random, 0.25, rewind=[1, 4], lag=[1, 3], forecast=[2], method=["ukf"])
    table |= some(random, 0.3, reset_after=[2, 3])
    state = "s0" if "states" in table else "x"
    table |= some(
        random, 0.1, bounds=[{state: [0, 1.5]}], derive=[{"d": f"{state}^2"}], hold=[["u"]]
    )
    return table | ({} if "calibrate" in table else some(random, 0.5, adapt=[2, 20]))


def memory(random):
    key, value = random.choice(
        [("forgetting", 1.0), ("forgetting", 0.8), ("half_life", 5.0), ("window", 6)]
    )
    return {key: value} | some(random, 0.25, weight=["s"], noise=[0.5, "s"], statistics=[True])


def rls(random):
    table = {
        "target": random.choice(["y", ["y", "x"]]),
        "features": random.choice([[], ["u"], ["u", "s"]]),
    }
    table |= some(random, 0.2, fit_intercept=[False], degree=[2, 3], l2=[0.5], offset=["u"])
    table |= some(random, 0.15, ar=[0.5], whiten=[False], sparse=[True], constraints=["u = 1"])
    return table | memory(random) | (surprises(random) if random.random() < 0.5 else {})


def nonlinear(random):
    table = {"target": "y", "formula": "a * exp(b * u)", "start": {"a": 1.0, "b": 0.0}, "buffer": 4}
    return table | memory(random) | some(random, 0.3, bounds=[{"b": [-2.0, 2.0]}])


def awkward_rows(random):
    """Calm readings with steps, spikes, holes and repeats, on a clock that misbehaves."""
    numbers = np.random.default_rng(random.getrandbits(32))
    columns = {name: 1 + random.choice([0, 0.1, 1]) * numbers.normal(size=ROWS) for name in "xyu"}
    columns |= {
        "s": numbers.uniform(0.5, 2, ROWS),
        "t": numbers.choice([0, 1, 1, 1.5], ROWS).cumsum(),
    }
    for _ in range(random.randrange(8)):
        column, at = random.choice(list(columns.values())), random.randrange(ROWS)
        odd = random.choice([np.nan, np.inf, 1e308, 1e9, 50.0, 0.0, -1.0, column[at - 1]])
        column[at : at + random.choice([1, 1, 2, 10])] = odd
    at = random.randrange(ROWS)
    columns["t"][at:] += random.choice([0, 0, 1000, -3, -np.nan_to_num(columns["t"][at])])
    return pl.DataFrame(columns | {"id": numbers.choice(list("aaaabc"), ROWS)})


def run_keyed(random, model, log):
    """A run in pieces, through stored states, must give the same bits as one call."""
    options = some(random, 0.3, expire=[5.0]) if model.time else {}
    detail, keys = random.choice(DETAILS), log["id"] if random.random() < 0.5 else None
    times, cut = log["t"] if model.time else None, random.randrange(ROWS)

    def apply(bank, part):
        return bank.filter(
            log[part], *(it if it is None else it[part] for it in (keys, times))
        ).table

    whole, first, second = (StateBank(model, detail, **options) for _ in range(3))
    expected, pieces = apply(whole, slice(None)), [apply(first, slice(cut))]
    second.restore(decode_snapshot(encode_snapshot(first.snapshot())))
    assert pl.concat([*pieces, apply(second, slice(cut, None))]).equals(expected)
    whole.current()
    if isinstance(model, KalmanModel) and not model.settings.modes:
        smooth_keyed(whole, log, keys, times)


def run_one_by_one(table, time, log):
    kf = KalmanFilter(**table, time=time)
    for number, row in enumerate(log.head(10).to_dicts()):
        try:
            kf.predict_one(row), kf.preview_one(row, row), kf.learn_one(row, row)
            kf.forecast(row, horizon=2), kf.state, kf.covariance, kf.drift_detected
            kf.forecast_many(2, inputs=log.head(2).drop("t"))
        except UserError:
            continue
        if number == 5:
            kf = pickle.loads(pickle.dumps(kf))


def run_nested(model, log):
    """A column of structs must be refused, and never read as if it were flat."""
    name = model.readings[0]
    nested = log.with_columns(pl.struct(value=name, quality=99.0).alias(name))
    with pytest.raises(UserError):
        StateBank(model).filter(nested, None, log["t"])


def try_seed(seed):
    """Returns whether the settings were valid."""
    random = Random(seed)
    draw = random.choice([kalman] * 6 + [rls] * 3 + [nonlinear])
    table, time, log = draw(random), random.choice(["t", "t", None]), awkward_rows(random)
    try:
        model = build_model(draw.__name__, table, time=time)
        model.plan()
    except UserError:
        return False
    try:
        run_keyed(random, model, log)
        run_nested(model, log)
        if draw is kalman:
            run_one_by_one(table, time, log)
    except BaseException as error:
        error.add_note(f"Seed {seed}: {draw.__name__} {table}, time {time}")
        raise
    return True


if __name__ == "__main__":
    assert CHECKED, "Set STREAMEST_CHECKED=1."
    warnings.simplefilter("ignore")
    first, count = map(int, sys.argv[1:])
    print(sum(map(try_seed, range(first, first + count))))
