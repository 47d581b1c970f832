"""Each public class in each notable condition, and the results that the classes give."""

import json
import pickle

import numpy as np
import polars as pl
from river import linear_model, preprocessing

import streamest
from streamest import KalmanFilter, NonlinearRegressor, RLSRegressor
from tests.released.make_checkpoints import DECAY, DECAY_BOUNDED, KALMAN, MOVING, PLANE, RLS
from tests.released.readings import STOP, tidy, untidy
from tests.released.usage import arguments, use

TRACK = {"x": ["t", "u"], "y": ["x"]}
REGRESS = {"x": ["t", "u", "v"], "y": "y"}


def taught(thing, rows, call):
    for row in rows:
        thing.learn_one(*arguments(thing, row, call))
    return thing


def estimators():
    """Each name, estimator, the rows that it is still to see, and how to pass them."""
    key = untidy().with_row_index("n").filter(id="a")
    past, rest = (key.filter(it).to_dicts() for it in (pl.col("n") < STOP, pl.col("n") >= STOP))
    clean = tidy(40).to_dicts()

    def after(thing, call, past=past, rest=rest):
        return taught(thing, past, call), rest, call

    def after_clean(thing, call, count=30):
        return after(thing, call, clean[:count], clean[count : count + 10])

    for name, settings in KALMAN.items():
        call = TRACK | {"y": ["lat", "lon"]} if name == "position" else TRACK
        yield f"kalman-{name}", *after(KalmanFilter(time="t", **settings), call)
    for name, count in ("new", 0), ("undetermined", 1), ("last-row-ok", 30):
        yield f"kalman-{name}", *after_clean(KalmanFilter(time="t", **MOVING), TRACK, count)
    for name, x in ("missing", {"t": 30}), ("late", {"t": 20}):
        kf, *usage = after_clean(KalmanFilter(time="t", **MOVING), TRACK)
        kf.learn_one(x, {} if name == "missing" else {"x": 16})
        yield f"kalman-last-row-{name}", kf, *usage
    arrays = {name: np.array(KALMAN["matrices"][name]) for name in ("x0", "P0", "H", "R")}
    kf = KalmanFilter(time="t", **KALMAN["matrices"] | arrays)
    kf.filter(tidy(40)[:30])
    yield "kalman-arrays-after-frame", kf, clean[30:], TRACK
    unfitted = {"motion": "constant_velocity", "measure": ["x"], "time": "t"}
    yield "kalman-unfitted", KalmanFilter(**unfitted), clean, {"fit": True}
    yield "kalman-fitted", KalmanFilter(**unfitted).fit(tidy(40)), clean[:10], TRACK
    yield "kalman-fitted-after-rows", *after_clean(KalmanFilter(**unfitted).fit(tidy(40)), TRACK)

    whole = {"x": ["x", "u"], "y": None}
    forecaster = streamest.KalmanForecaster(KalmanFilter(**MOVING))
    yield "forecaster", *after_clean(forecaster, {"x": [], "y": "x"})
    yield "detector", *after_clean(streamest.KalmanAnomalyDetector(KalmanFilter(**MOVING)), whole)
    yield "denoiser", *after_clean(streamest.KalmanDenoiser(KalmanFilter(**MOVING)), whole)
    steps = streamest.KalmanDenoiser(KalmanFilter(**MOVING)) | preprocessing.StandardScaler()
    steps |= linear_model.LinearRegression()
    yield "pipeline-denoiser", *after_clean(steps, whole | {"y": "y"})
    yield "pipeline-rls", *after_clean(preprocessing.StandardScaler() | RLSRegressor(), REGRESS)

    for name, settings in RLS.items():
        call = REGRESS | {"y": settings["target"]}
        yield f"rls-{name}", *after(RLSRegressor(time="t", **settings), call)
    for name, count in ("new", 0), ("undetermined", 2), ("keys-as-features", 30):
        yield f"rls-{name}", *after_clean(RLSRegressor(), REGRESS, count)
    # The last feature first appears after the stop.
    sparse = [row | {"v": row["v"] * (row["t"] % 2), "z": float(row["t"] > 33)} for row in clean]
    call = {"x": ["u", "v", "z"], "y": "y"}
    yield "rls-sparse", *after(RLSRegressor(sparse=True), call, sparse[:30], sparse[30:])
    for whiten in True, False:
        model = RLSRegressor(whiten=whiten, **PLANE)
        model.learn_many(tidy(40)[:8], noise_cov=np.eye(8) + 0.5)
        yield f"rls-noise-cov-whiten-{whiten}".lower(), model, clean[8:18], REGRESS

    call = {"x": ["u"], "y": "z"}
    for name, count in ("new", 0), ("buffered", 8), ("sampled", 30):
        yield f"nonlinear-{name}", *after_clean(NonlinearRegressor(**DECAY), call, count)
    yield "nonlinear-window", *after_clean(NonlinearRegressor(**DECAY_BOUNDED), call)
    yield "nonlinear-fitted", NonlinearRegressor(**DECAY).fit(tidy(40)[:30]), clean[30:], call


def results(made):
    kf, rls = made["kalman-fitted-after-rows"], made["rls-keys-as-features"]
    x = {"t": 31, "u": 2, "v": 3}
    yield "forecast", kf.forecast(horizon=5)
    yield "fitted", kf.fitted
    yield "learned", kf.fitted.learned["measure.x"]
    yield "summary", rls.summary()
    yield "distribution", rls.predict_dist_one(x)
    yield "undetermined-distribution", made["rls-undetermined"].predict_dist_one(x)
    try:
        KalmanFilter(motion="leval", drift=-1, measure={"x": 1})
    except streamest.UserError as error:
        yield "user-error", error


def make(folder, checkout):
    samples = list(estimators())
    made = {name: thing for name, thing, *_ in samples}
    samples += [(f"result-{name}", thing, [], None) for name, thing in results(made)]
    for name, thing, rows, call in samples:
        (folder / name).mkdir()
        (folder / name / "object.pickle").write_bytes(pickle.dumps(thing))
        script = {"call": call, "rows": rows, "said": use(thing, rows, call)}
        (folder / name / "usage.json").write_text(json.dumps(script))
