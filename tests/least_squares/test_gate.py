"""Wild targets are set aside, and lasting breaks are followed."""

import pickle

import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose, assert_array_equal
from river import datasets

from streamest import RLSRegressor, UserError
from tests.least_squares.oracle import coefficients
from tests.least_squares.ways import by_key
from tests.pipeline.jobs import streamest, write_job

GATE = {"gate": 0.999}
ALL = GATE | {"calibrate": True, "interval": 0.95}
MEMORIES = [{}, {"forgetting": 0.99}, {"window": 100}]


def plane(seed, rows, features):
    """The inputs, the signal, and readings of it with a noise of 0.5."""
    random = np.random.default_rng(seed)
    X = random.normal(1, 2, (rows, features))
    signal = 3 + X @ random.normal(0, 2, features)
    return random, X, signal, signal + random.normal(0, 0.5, rows)


def run(X, y, detail="prediction", **settings):
    model = RLSRegressor(**settings)
    return model, model.filter(X, y, detail=detail)


@pytest.mark.parametrize("settings", [GATE, ALL])
@pytest.mark.parametrize(
    "rows, features, share, unit",
    [(100, 1, 0.02, 1e-9), (500, 3, 0.02, 1), (600, 20, 0.02, 1e9), (500, 3, 0.1, 1)],
)
def test_as_good_as_a_batch_robust_fit(rows, features, share, unit, settings):
    ours = theirs = 0
    for seed in range(12):
        random, X, signal, y = plane(seed, rows, features)
        wild = random.random(rows) < share
        wild[seed % 10] = True  # before there is a σ to judge it by
        y = np.where(wild, 10 * y, y)
        model, _ = run(X * unit, y * unit, **settings)
        batch = sm.RLM(y, sm.add_constant(X), sm.robust.norms.TukeyBiweight()).fit()
        ours += np.mean((model.predict_many(X * unit) / unit - signal) ** 2)
        theirs += np.mean((batch.fittedvalues - signal) ** 2)
    assert np.sqrt(ours / theirs) < 1.2


@pytest.mark.parametrize(
    "settings",
    [*MEMORIES, {"ar": 0.5}, {"degree": 2}, {"l2": 2.0}, {"half_life": 50}, {"noise": 0.5}],
)
@pytest.mark.parametrize("wild", [-9999, 1e100, 1e308])
def test_a_wild_target_is_as_a_missing_one(settings, wild):
    _, X, _, y = plane(3, 150, 2)
    odd = np.isin(np.arange(150), [0, 7, 80, 120])
    model, table = run(X, np.where(odd, wild, y), gate=1 - 1e-6, **settings)
    clean, _ = run(X, np.where(odd, np.nan, y), **settings)
    assert list(table["status"][[80, 120]]) == ["outlier"] * 2
    assert_allclose(coefficients(model), coefficients(clean), rtol=1e-9)
    assert_allclose(model.covariance, clean.covariance, rtol=1e-8)


@pytest.mark.parametrize("settings", [GATE, ALL])
def test_clean_data_cost_almost_nothing(settings):
    errors = np.zeros(2)
    for seed in range(10):
        _, X, _, y = plane(seed, 5000, 3)
        tables = run(X, y, **settings)[1], run(X, y)[1]
        errors += [np.mean((table["y_pred"] - y)[10:] ** 2) for table in tables]
    assert np.sqrt(errors[0] / errors[1]) < 1.005


@pytest.mark.parametrize("settings", [GATE, ALL])
@pytest.mark.parametrize("memory", MEMORIES)
@pytest.mark.parametrize("kind, most", [("level", 3), ("slope", 8), ("all", 9)])
def test_a_break_is_followed(kind, most, memory, settings):
    wrong, sigmas = [], []
    for seed in range(15):
        unit = 1e6 ** (seed % 3 - 1)
        random, X, signal, y = plane(seed, 700, 3)
        change = {"level": 20, "slope": 3 * X[:, 0], "all": X @ random.normal(0, 5, 3)}[kind]
        change = change * (np.arange(700) >= 400)
        y = np.where(random.random(700) < 0.02, 10, 1) * (y + change)
        model, table = run(X, y * unit, **settings, **memory)
        assert "jump" in table["status"][400:420]
        wrong.append(np.sum(abs(table["y_pred"] / unit - signal - change)[400:] > 1.5))
        assert np.std(model.predict_many(X[400:]) / unit - (signal + change)[400:]) < 0.25
        sigmas.append(model.sigma / unit)
    assert np.mean(wrong) <= most
    # A wild row just before a break can leave σ too large, which happens for one of these seeds.
    assert 0.35 < min(sigmas) <= sorted(sigmas)[-2] < 0.7
    assert max(sigmas) < 1.5


def test_jumps_says_whether_a_first_surprise_is_believed():
    _, X, _, y = plane(0, 110, 2)
    y[100:] += 30
    statuses = {j: list(run(X, y, **GATE, jumps=j)[1]["status"][100:103]) for j in (0, None, 0.9)}
    assert statuses[0] == ["outlier"] * 3
    assert statuses[None] == ["outlier", "jump", "ok"]
    assert statuses[0.9] == ["jump", "ok", "ok"]


def test_a_key_learns_that_its_surprises_are_real():
    _, X, _, y = plane(0, 1000, 2)
    table = run(X, y + 30 * (np.arange(1000) // 100), **GATE)[1]
    assert list(table["status"][100::100]) == ["outlier"] * 2 + ["jump"] * 7


def test_uncertainty_is_wide_while_both_explanations_are_plausible():
    _, X, _, y = plane(0, 103, 2)
    y[100] += 30
    table = run(X, y, "std", **GATE, interval=0.95)[1]
    assert table["intercept_std"][100] > 5 > 0.2 > table["intercept_std"][101]
    assert table["y_pred_std"][101] > 5 > 1 > table["y_pred_std"][102]


@pytest.mark.parametrize("memory", MEMORIES)
@pytest.mark.parametrize("length", [2, 5, 12])
def test_the_fit_returns_after_a_burst(length, memory):
    for seed in range(10):
        _, X, signal, y = plane(seed, 300, 3)
        y[200 : 200 + length] = -9999
        table = run(X, y, **ALL, **memory)[1]
        assert abs(table["y_pred"] - signal)[202 + length :].max() < 1


def test_a_wild_input_does_not_bend_the_line():
    _, X, signal, y = plane(0, 300, 2)
    X[150, 0] = 1e6
    table = run(X, y, **GATE)[1]
    assert table["status"][150] == "outlier"
    assert abs(table["y_pred"] - signal)[151:].max() < 0.4


@pytest.mark.parametrize("fault", ["first target", "change"])
def test_a_rare_category_is_not_shut_out(fault):
    random, model = np.random.default_rng(0), RLSRegressor(sparse=True, **GATE)
    for row in range(2000):
        kind = "rare" if row > 200 and row % 50 == 0 else "ab"[row % 2]
        x, effect = random.normal(), {"a": 0, "b": 2, "rare": 7}[kind]
        if kind == "rare" and row <= (250 if fault == "first target" else 1000):
            effect = 90
        model.learn_one({"x": x, kind: 1}, x + effect + random.normal(0, 0.1))
    forecasts = [model.predict_one({"x": 1, kind: 1}) for kind in ("a", "b", "rare")]
    assert_allclose(forecasts, [1, 3, 8], atol=0.1)


@pytest.mark.parametrize("settings", [GATE, ALL])
def test_the_noise_of_a_rounded_target_does_not_collapse(settings):
    for seed in range(10):
        random = np.random.default_rng(seed)
        X, y = random.normal(size=(1000, 1)), np.rint(21.2 + random.normal(0, 0.25, 1000))
        model, table = run(X, y, **settings)
        assert np.mean(table["status"] != "ok") < 0.01
        assert 0.2 < model.sigma < 0.6


def test_a_noise_free_line_has_only_its_wild_rows_set_aside():
    x = np.random.default_rng(0).normal(size=500)
    y = np.where(np.isin(np.arange(500), [3, 300]), 50, 0.1 + 0.7 * x)
    model, table = run(x, y, **ALL)
    assert np.flatnonzero(table["status"][40:] != "ok").tolist() == [260]
    assert_allclose(coefficients(model), [0.1, 0.7])


def test_each_target_is_gated_by_itself():
    _, X, _, y = plane(0, 200, 2)
    Y = np.column_stack([y, -y])
    Y[100, 0] = 1e4
    model, table = run(X, Y, "covariance", **ALL, statistics=True)
    assert table["status"][100] == "outlier"
    for target in 0, 1:
        alone, own = run(X, Y[:, target], "covariance", **ALL, statistics=True)
        assert model.weights[f"y{target}"] == alone.weights
        for column in "pred", "pred_std", "low", "high", "sigma":
            assert_array_equal(table[f"y{target}_{column}"], own[f"y_{column}"])


@pytest.mark.parametrize("memory", MEMORIES)
def test_one_answer_by_sample_chunk_and_job(memory, tmp_path):
    random, X, _, y = plane(1, 300, 2)
    y = np.where(random.random(300) < 0.05, 10, 1) * (y + 4 * X[:, 0] * (np.arange(300) > 150))
    frame = pl.DataFrame({"a": X[:, 0], "b": X[:, 1], "y": y})
    table = {"target": "y", "features": ["a", "b"], **ALL, **memory}
    expected, model, parts = RLSRegressor(**table).filter(frame), RLSRegressor(**table), []
    assert {"outlier", "jump"} < set(expected["status"])
    for start in range(0, 300, 7):
        parts.append(model.filter(frame[start : start + 7]))
        model = pickle.loads(pickle.dumps(model))
    assert pl.concat(parts).equals(expected)
    job = by_key(frame, table, tmp_path).drop("id", "status")
    assert_array_equal(job, expected.drop("status"))
    model, intervals = RLSRegressor(**table), []
    for a, b, target in frame.iter_rows():
        intervals.append(model.predict_interval_one({"a": a, "b": b}))
        model.learn_one({"a": a, "b": b}, target)
    assert_allclose(intervals, expected["y_low", "y_high"], rtol=1e-12)


def test_it_helps_on_real_data():
    polls = list(datasets.TrumpApproval())
    economy = sm.datasets.macrodata.load_pandas().data
    for X, y in [
        (pl.DataFrame([x for x, _ in polls]), np.array([y for _, y in polls])),
        (economy[["realdpi", "cpi", "unemp"]], economy["realcons"].to_numpy()),
    ]:
        gated, plain = (abs(np.asarray(run(X, y, **s)[1]["y_pred"]) - y)[30:] for s in (GATE, {}))
        assert gated.mean() < 0.9 * plain.mean()


@pytest.mark.parametrize(
    "settings, message",
    [
        ({"gate": 3}, "gate must lie between"),
        ({"interval": 95}, "interval must lie between"),
        ({"gate": 0.99, "jumps": 2}, "jumps must be from 0 to 1"),
        ({"jumps": 0.5}, "jumps needs gate"),
        ({"calibrate": True, "whiten": False}, "whiten = false cannot"),
        ({"half_life": "soon"}, "half_life must be a number, or text"),
    ],
)
def test_a_bad_setting_is_named(settings, message):
    with pytest.raises(UserError, match=message):
        RLSRegressor(**settings)


def test_a_break_is_one_jump_event_and_a_wild_target_is_none(tmp_path):
    _, X, _, y = plane(0, 300, 1)
    y[100] += 50
    y[200:] += 50
    pl.DataFrame({"x": X[:, 0], "y": y, "t": range(300)}).write_csv(tmp_path / "in.csv")
    rls, events = {"target": "y", "features": ["x"], **GATE}, tmp_path / "events.jsonl"
    streamest("run", write_job(tmp_path, kalman=None, key=None, rls=rls, events=str(events)))
    assert pl.read_ndjson(events).filter(event="jump")["t"].to_list() == [202]
