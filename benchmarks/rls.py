"""Recursive least squares beside river, padasip and polars-ols, and its growth with size."""

import numpy as np
import padasip
import polars as pl
import polars_ols  # noqa: F401 (adds the `least_squares` namespace)
from river import linear_model

from benchmarks.measure import best_times, report
from streamest import RLSRegressor
from streamest.models import DETAILS

SIZES = (4, 8, 16, 37, 64, 128, 256)
# The peers cannot start without a prior. This one is wide enough for the answers to agree.
PRIOR_VARIANCE = 1e6


def problem(rows: int, size: int) -> tuple[pl.DataFrame, np.ndarray]:
    random = np.random.default_rng(size)
    X = random.normal(size=(rows, size))
    return pl.DataFrame(X), X @ random.normal(size=size) + random.normal(size=rows)


def by_sample(size: int) -> None:
    """`predict_one` and `learn_one` on dicts. padasip gets arrays, which are what it takes."""
    frame, y = problem(1000, size)
    passes = max(6, 200 // size)
    samples = list(zip(frame.to_dicts(), y.tolist(), strict=True)) * passes
    arrays = list(zip(frame.to_numpy(order="c"), y.tolist(), strict=True)) * passes
    forecasts = {}

    def drive(name, model):
        for x, target in samples:
            forecast = model.predict_one(x)
            model.learn_one(x, target)
        forecasts[name] = forecast

    def drive_padasip():
        model = padasip.filters.FilterRLS(size, mu=1.0, eps=1 / PRIOR_VARIANCE, w="zeros")
        for x, target in arrays:
            forecast = model.predict(x)
            model.adapt(target, x)
        forecasts["padasip"] = forecast

    bayesian = linear_model.BayesianLinearRegression(alpha=1 / PRIOR_VARIANCE)
    times = best_times(
        {
            "ours": lambda: drive("ours", RLSRegressor(fit_intercept=False)),
            "river": lambda: drive("river", bayesian.clone()),
            "padasip": drive_padasip,
            "SGD": lambda: drive("SGD", linear_model.LinearRegression()),
        },
        repeats=3,
    )
    for peer in "river", "padasip":
        np.testing.assert_allclose(forecasts[peer], forecasts["ours"], rtol=1e-5)
    micros = {name: 1e6 * seconds / len(samples) for name, seconds in times.items()}
    for peer, target in (min("river", "padasip", key=times.__getitem__), 5), ("SGD", 1):
        note = f"{micros['ours']:.2f} µs against {micros[peer]:.2f}"
        ratio = times[peer] / times["ours"]
        report(f"one sample, d = {size}, against {peer}", ratio, at_least=target, note=note)


def by_frame(size: int) -> None:
    """The forecast of each row, made before it is learned."""
    frame, y = problem(min(300_000, 200_000_000 // size**2), size)
    both, results = frame.with_columns(y=y), {}
    coefficients = pl.col("y").least_squares.rls(
        *frame.columns, mode="coefficients", initial_state_covariance=PRIOR_VARIANCE
    )
    fitted = pl.col("y").least_squares.rls(
        *frame.columns, mode="predictions", initial_state_covariance=PRIOR_VARIANCE
    )

    def ours():
        results["ours"] = RLSRegressor(fit_intercept=False).filter(frame, y, detail="prediction")

    times = best_times({"ours": ours, "polars-ols": lambda: both.select(fitted)}, repeats=3)
    before_last = both.select(coefficients).to_series().struct.unnest().row(-2)
    expected = np.dot(before_last, frame.row(-1))
    np.testing.assert_allclose(results["ours"]["y_pred"][-1], expected, rtol=1e-5)
    ours, theirs = (1e6 * seconds / len(y) for seconds in times.values())
    note = f"{ours:.3f} µs against {theirs:.3f}"
    report(f"a frame, d = {size}, against polars-ols", theirs / ours, at_least=4, note=note)


def growth(memory: str, detail: str) -> None:
    """The power of d with which the time per row grows, once the memory is full."""
    micros = {}
    for size in 16, 64, 512:
        # Together the passes span four windows or more, so they pay their share of refactoring.
        frame, y = problem(max(4 * size, 2_000_000 // size**2), size)
        settings = {"forgetting": 1 - 0.5 / size, "window": 2 * size}
        model = RLSRegressor(**{memory: settings[memory]})
        model.filter(frame, y, detail="prediction")

        def passes(model=model, frame=frame, y=y):
            for _ in range(2):
                model.filter(frame, y, detail=detail)

        micros[size] = 1e6 * best_times({"ours": passes}, repeats=1)["ours"] / (2 * len(y))
    power = np.log(micros[512] / micros[16]) / np.log(512 / 16)
    note = ", ".join(f"{value:.3g} µs at {size}" for size, value in micros.items())
    report(f"growth with {memory}, detail = {detail}", power, "power", at_most=2, note=note)


def inspection(size: int) -> None:
    """What it costs to look at a model, in calls of `learn_one`."""
    frame, y = problem(1000, size)
    samples, model = list(zip(frame.to_dicts(), y.tolist(), strict=True)), RLSRegressor()
    model.learn_many(frame, y)
    contenders = {
        "learn_one": lambda: [model.learn_one(x, target) for x, target in samples],
        "weights": lambda: [model.weights and None for _ in samples],
        "predict_dist_one": lambda: [model.predict_dist_one(x) for x, _ in samples],
    }
    times = best_times(contenders)
    for name in "weights", "predict_dist_one":
        report(f"{name}, d = {size}", times[name] / times["learn_one"], "calls", at_most=10)


def new_keys(size: int = 1000, rows: int = 3000) -> None:
    """Sparse features that appear one at a time, against the same ones named up front."""
    random = np.random.default_rng(0)
    names = [f"x{i}" for i in range(size)]
    samples = []
    for row in range(rows):
        chosen = [min(row, size - 1), *random.integers(0, min(row + 1, size), 4)]
        samples.append(({names[i]: random.normal() for i in chosen}, random.normal()))

    def drive(features):
        model = RLSRegressor(features, sparse=True)
        for x, y in samples:
            model.learn_one(x, y)

    times = best_times({"found": lambda: drive(None), "named": lambda: drive(names)}, repeats=2)
    report(f"{size:,} sparse keys, found against named", times["found"] / times["named"], at_most=3)


def robustness(size: int) -> None:
    """A row with `gate`, `calibrate` and `interval` against a plain one, with 1% wild targets."""
    frame, y = problem(100_000, size)
    y[::100] += 50
    robust = {"gate": 0.999, "calibrate": True, "interval": 0.95}
    times = best_times(
        {
            "robust": lambda: RLSRegressor(**robust).filter(frame, y, detail="std"),
            "plain": lambda: RLSRegressor().filter(frame, y, detail="std"),
        },
        repeats=3,
    )
    note = f"{10 * times['robust']:.3f} µs against {10 * times['plain']:.3f}"
    ratio = times["robust"] / times["plain"]
    report(f"gate, calibrate and interval, d = {size}", ratio, at_most=2, note=note)


def run() -> None:
    for size in 4, 16, 64:
        inspection(size)
    for size in 2, 16:
        robustness(size)
    new_keys()
    for compare in by_sample, by_frame:
        for size in SIZES:
            compare(size)
    for memory in "forgetting", "window":
        for detail in DETAILS:
            growth(memory, detail)
