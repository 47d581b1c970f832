"""The linear Kalman filter beside its peers, on dense random models with half as many readings."""

from dataclasses import dataclass

import filterpy.kalman
import jax
import kalman as fast_kalman
import kalman_py
import numpy as np
import polars as pl
import simdkalman
from statsmodels.tsa.statespace import kalman_filter, kalman_smoother

from benchmarks.measure import compare
from streamest import KalmanFilter, estimate

jax.config.update("jax_enable_x64", True)

LARGEST_FAST_KALMAN = 8


@dataclass
class Problem:
    """Each filter starts from x = 0 and P = I, and the readings have unit noise."""

    F: np.ndarray
    Q: np.ndarray
    H: np.ndarray
    z: np.ndarray

    @classmethod
    def random(cls, states, rows):
        random = np.random.default_rng(states)
        turn = np.linalg.qr(random.normal(size=(states, states)))[0]
        root = random.normal(size=(states, states)) / states**0.5
        H = random.normal(size=(states // 2, states))
        Q = 0.1 * root @ root.T + 0.01 * np.eye(states)
        return cls(0.95 * turn, Q, H, random.normal(size=(rows, len(H))))

    def __post_init__(self):
        self.m, self.n = self.H.shape
        self.first_P = self.F @ self.F.T + self.Q
        self.states = [f"s{i}" for i in range(self.n)]
        self.readings = [f"z{i}" for i in range(self.m)]
        self.frame = pl.DataFrame(self.z, self.readings, orient="row").with_columns(noise=1.0)

    def settings(self, recursion):
        """Noise from a column keeps the covariance from being taken as settled."""
        R = np.eye(self.m).tolist()
        R[0][0] = "noise" if recursion else 1.0
        matrices = {"F": self.F, "Q": self.Q, "H": self.H, "R": R, "P0": np.eye(self.n)}
        return matrices | {"states": self.states, "measure": self.readings, "x0": [0] * self.n}

    def on_fast_kalman(self):
        kf = fast_kalman.LinearKalmanFilter(self.n, self.m)
        kf.F, kf.Q, kf.H = (matrix.ravel().tolist() for matrix in (self.F, self.Q, self.H))
        kf.R, kf.P = np.eye(self.m).ravel().tolist(), np.eye(self.n).ravel().tolist()
        return kf

    def on_filterpy(self):
        kf = filterpy.kalman.KalmanFilter(self.n, self.m)
        kf.F, kf.Q, kf.H = self.F, self.Q, self.H
        return kf

    def on_statsmodels(self, **options):
        model = kalman_smoother.KalmanSmoother(self.m, self.n, **options)
        model.bind(self.z)
        model["transition"], model["state_cov"], model["design"] = self.F, self.Q, self.H
        model["selection"], model["obs_cov"] = np.eye(self.n), np.eye(self.m)
        model.initialize_known(np.zeros(self.n), self.first_P)
        return model


def one_at_a_time(states, recursion):
    problem = Problem.random(states, 20_000)
    lists, dicts = problem.z.tolist(), problem.frame.select(problem.readings).to_dicts()
    inputs, settings = {"noise": 1.0}, problem.settings(recursion)

    def ours(kf):
        for y in dicts:
            kf.learn_one(inputs, y)
        return list(kf.state.values())

    def on_fast_kalman(kf):
        for z in lists:
            kf.update(z)
        return kf.x

    def on_filterpy(kf):
        for z in problem.z:
            kf.predict()
            kf.update(z)
        return kf.x

    # The filters forget their start, so each can go over the rows again and give the same end.
    filters = KalmanFilter(**settings), problem.on_fast_kalman(), problem.on_filterpy()
    case = f"learn_one, {states} states, {'recursion running' if recursion else 'time-invariant'}"
    mine = {"ours": lambda: ours(filters[0])}
    target = 1.2 if states < 6 else 2
    compare(case, mine | {"fast-kalman": lambda: on_fast_kalman(filters[1])}, len(lists), target, 9)
    if states == 4:
        compare(case, mine | {"filterpy": lambda: on_filterpy(filters[2])}, len(lists), 15, 3)


def in_a_batch(states, recursion):
    """Every contender gives each row's state, but for fast-kalman, which gives only the last."""
    problem = Problem.random(states, min(200_000, 8_000_000 // states**2))
    kf = KalmanFilter(**problem.settings(recursion))
    lean = kalman_filter.MEMORY_CONSERVE & ~kalman_filter.MEMORY_NO_FILTERED_MEAN
    reference = problem.on_statsmodels(**({"tolerance": 0} if recursion else {}))
    eye = np.eye(problem.m), np.zeros(states), np.eye(states)
    on_jax = kalman_py.KalmanFilter(problem.F, problem.H, problem.Q, *eye)
    contenders = {
        "ours": lambda: kf.filter(problem.frame, "state").select(problem.states).row(-1),
        "statsmodels": lambda: reference.filter(conserve_memory=lean).filtered_state[:, -1],
        "kalman-py": lambda: np.asarray(on_jax.filter(problem.z, backend="jax").means)[-1],
    }
    if states <= LARGEST_FAST_KALMAN:
        fast = problem.on_fast_kalman()
        contenders["fast-kalman"] = lambda: fast.update_many(problem.z)["x"]
    target = (2 if states <= 16 else 1) if recursion else (5 if states >= 4 else None)
    case = f"filter, {states} states, {'recursion running' if recursion else 'time-invariant'}"
    compare(case, contenders, len(problem.z), target)
    if recursion and states <= LARGEST_FAST_KALMAN:
        last_only = {"ours": lambda: kf.learn_many(problem.frame) or list(kf.state.values())}
        last_only["fast-kalman"] = contenders["fast-kalman"]
        compare("  learn_many, which gives only the last state", last_only, len(problem.z), 2)


def smoothing(states):
    problem = Problem.random(states, 400_000 // states**2)
    kf, reference = KalmanFilter(**problem.settings(True)), problem.on_statsmodels(tolerance=0)
    output = kalman_smoother.SMOOTHER_STATE | kalman_smoother.SMOOTHER_STATE_COV
    contenders = {
        "ours": lambda: kf.smooth(problem.frame).select(problem.states).row(0),
        "statsmodels": lambda: reference.smooth(smoother_output=output).smoothed_state[:, 0],
    }
    compare(f"smooth, {states} states", contenders, len(problem.z), 2)


def many_short_series(states, series=10_000, length=30):
    problem = Problem.random(states, series * length)
    frame = problem.frame.with_columns(id=(pl.int_range(pl.len()) // length).cast(pl.String))
    job = {"key": "id", "detail": "covariance", "kalman": problem.settings(False)}
    peer = simdkalman.KalmanFilter(problem.F, problem.Q, problem.H, np.eye(problem.m))
    options = {"smoothed": False, "filtered": True, "observations": False}

    def on_simdkalman():
        z = problem.z.reshape(series, length, problem.m)
        return peer.compute(
            z, 0, np.zeros(states), problem.first_P, **options
        ).filtered.states.mean[-1]

    contenders = {
        "ours": lambda: estimate(frame, job).select(problem.states).tail(length),
        "simdkalman": on_simdkalman,
    }
    compare(
        f"estimate, {series:,} series of {length} rows, {states} states", contenders, len(frame), 5
    )


def run():
    for recursion in True, False:
        for states in 2, 4, 5, 6, 8:
            one_at_a_time(states, recursion)
        for states in 2, 3, 4, 6, 8, 11, 16, 48:
            in_a_batch(states, recursion)
    for states in 2, 4, 8, 16:
        smoothing(states)
    for states in 2, 4:
        many_short_series(states)
