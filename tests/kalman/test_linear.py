from fractions import Fraction

import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.linalg import expm
from scipy.stats import chi2
from statsmodels.tsa.statespace.kalman_filter import KalmanFilter as Reference

from streamest import KalmanFilter
from streamest.estimators.core.bank import StateBank
from streamest.estimators.core.simulation import simulate
from streamest.models import build_model
from tests.kalman.oracles import assert_same, joint_gaussian, moments, random_series

NILE = {"motion": "level", "drift": 1469.1**0.5, "measure": {"volume": 15099**0.5}}


def test_nile():
    flows = sm.datasets.nile.load_pandas().data
    filtered = KalmanFilter(**NILE).filter(flows)
    assert filtered["volume"].iloc[0] == 1120
    assert filtered["volume"].iloc[-1] == pytest.approx(798.370292608, abs=1e-9)
    assert filtered["volume_std"].iloc[-1] ** 2 == pytest.approx(4032.15794181, abs=1e-8)
    assert KalmanFilter(**NILE).smooth(flows)["volume"][0] == pytest.approx(1111.66831913, abs=1e-8)


@settings(max_examples=60)
@given(
    st.integers(0, 10**6), st.integers(1, 5), st.integers(1, 3), st.booleans(), st.integers(0, 5)
)
def test_filter_and_smoother_match_the_joint_gaussian(seed, n, m, prior, q_rank):
    series = random_series(seed, n, m, rows=5, prior=prior, q_rank=min(q_rank, n))
    job, frame = series.job()
    filtered, smoothed = joint_gaussian(series)
    assert_same(moments(KalmanFilter(**job).filter(frame), series.states), filtered)
    assert_same(moments(KalmanFilter(**job).smooth(frame), series.states), smoothed)


@pytest.mark.parametrize("seed", range(8))
def test_singular_f_and_r(seed):
    series = random_series(seed, 3, 2, prior=seed % 2, q_rank=2)
    series.F[::2, seed % 3] = 0
    series.R[:] = [[1, 0.5], [0.5, 0.25]] if seed < 4 else [[0, 0], [0, 1]]
    job, frame = series.job()
    filtered, smoothed = joint_gaussian(series)
    assert_same(moments(KalmanFilter(**job).filter(frame), series.states), filtered)
    assert_same(moments(KalmanFilter(**job).smooth(frame), series.states), smoothed)


def by_statsmodels(series):
    """statsmodels starts from the first forecast, and files each transition a row earlier."""
    n, m = series.F.shape[1], series.y.shape[1]
    model = Reference(m, n, tolerance=0)
    model.bind(series.y.copy())
    for name, values in ("design", series.H), ("obs_cov", series.R), ("obs_intercept", series.d):
        model[name] = np.moveaxis(values, 0, -1)
    for name, values in (
        ("transition", series.F),
        ("state_cov", series.Q),
        ("state_intercept", series.c),
    ):
        model[name] = np.moveaxis(np.roll(values, -1, axis=0), 0, -1)
    model["selection"] = np.eye(n)
    if series.P0 is None:
        model.initialize_diffuse()
    else:
        F = series.F[0]
        model.initialize_known(F @ series.x0 + series.c[0], F @ series.P0 @ F.T + series.Q[0])
    return model.filter()


@pytest.mark.parametrize("prior", [False, True])
@pytest.mark.parametrize(("n", "m"), [(1, 1), (2, 1), (3, 2), (4, 4), (7, 3), (13, 6)])
def test_matches_statsmodels_row_by_row(n, m, prior):
    series = random_series(n, n, m, rows=60, prior=prior)
    series.F /= max(1, n**0.5 / 2)
    # Our diffuse likelihood begins at the first reading, and statsmodels' at the first row.
    series.y[0, 0] = 0.5
    reference, (job, frame) = by_statsmodels(series), series.job()
    kf = KalmanFilter(**job)
    for k, row in enumerate(frame.iter_rows(named=True)):
        kf.learn_one(row, row)
        if k < reference.nobs_diffuse:
            continue
        seen = ~np.isnan(series.y[k])
        P, H = reference.predicted_state_cov[..., k], series.H[k][seen]
        S = H @ P @ H.T + series.R[k][np.ix_(seen, seen)]
        residual = (series.y[k] - series.d[k])[seen] - H @ reference.predicted_state[:, k]
        assert_same(
            [list(kf.state.values()), kf.covariance, kf.innovation[seen], kf.gain[:, seen]],
            [
                reference.filtered_state[:, k],
                reference.filtered_state_cov[..., k],
                residual,
                P @ H.T @ np.linalg.inv(S),
            ],
        )
        assert_same([kf.innovation_covariance[np.ix_(seen, seen)]], [S])
        assert not seen.any() or kf.nis == pytest.approx(residual @ np.linalg.solve(S, residual))
    assert kf.log_likelihood == pytest.approx(reference.llf, rel=1e-8)


@pytest.mark.parametrize("scale", [1e-9, 1e9, 2.0**-30])
@pytest.mark.parametrize("prior", [False, True])
def test_units_do_not_matter(scale, prior):
    series = random_series(3, 3, 2, rows=40, prior=prior)

    def estimates():
        job, frame = series.job()
        kf = KalmanFilter(**job)
        return [*moments(kf.filter(frame), kf.states), *moments(kf.smooth(frame), kf.states)]

    plain = estimates()
    for name in ["y", "c", "d", "Q", "Q", "R", "R"] + ["x0", "P0", "P0"] * prior:
        setattr(series, name, getattr(series, name) * scale)
    scaled = [each / scale ** (each.ndim - 1) for each in estimates()]
    assert_same(scaled, plain, 0 if scale == 2.0**-30 else 1e-11)


def test_a_static_filter_is_least_squares_even_on_raw_unix_time():
    kf = KalmanFilter(
        states=["a", "b"], measure=["y"], F=np.eye(2), Q=np.zeros((2, 2)), H=[[1, "x"]], R=1
    )
    xs, ys = [1_700_000_000 + k for k in range(4)], [1, 3, 2, 5]
    kf.filter(pl.DataFrame({"x": xs, "y": ys}))
    slope = Fraction(11, 10)
    assert kf.state == pytest.approx({"a": float(slope - slope * xs[0]), "b": 1.1}, rel=1e-6)
    assert kf.covariance[1, 1] == pytest.approx(0.2, rel=1e-6)


@pytest.mark.parametrize("order", [1, 2, 3])
def test_named_motion_is_the_integral_of_its_random_walk(order):
    motion = ["level", "constant_velocity", "constant_acceleration"][order - 1]
    prior = {"x0": np.arange(order) + 1.0, "P0": np.zeros((order, order))}
    kf = KalmanFilter(motion=motion, drift=0.7, measure={"x": 1}, time="t", **prior)
    kf.filter(pl.DataFrame({"t": [5.0, 5.5, 7.5], "x": None}))
    # Van Loan's method gives F and Q from the continuous model.
    A, W = np.eye(order, k=1), np.diag([0] * (order - 1) + [0.49])
    both = expm(2.5 * np.block([[-A, W], [0 * A, A.T]]))
    F = both[order:, order:].T
    assert_same(
        [list(kf.state.values()), kf.covariance], [F @ prior["x0"], F @ both[:order, order:]]
    )


def test_uncoupled_axes_equal_the_dense_filter():
    job = {
        "motion": "constant_acceleration",
        "drift": {"x": 0.5, "y": 2},
        "measure": {"x": 3, "y": 1},
    }
    frame = pl.DataFrame(np.random.default_rng(0).normal(size=(30, 2)), ["x", "y"])
    # A reading of both, though never present, makes one block of them.
    coupled = job | {"measure": job["measure"] | {"sum": {"of": "x + y", "std": 1}}}
    apart, together = KalmanFilter(**job), KalmanFilter(**coupled)
    for method in "filter", "smooth":
        tables = (
            getattr(apart, method)(frame),
            getattr(together, method)(frame.with_columns(sum=None)),
        )
        assert_same(*(moments(table, apart.states) for table in tables), 1e-10)


@pytest.mark.parametrize("scale", [1e-9, 1.0, 1e9])
def test_the_fixed_point_changes_nothing_but_speed(scale):
    z = np.random.default_rng(2).normal(size=3000).cumsum() * scale
    z[[700, 1500, 1501]] = np.nan
    frame = pl.DataFrame({"z": z, "noise": scale})
    job = {"motion": "constant_acceleration", "drift": 0.1 * scale}
    steady = KalmanFilter(**job, measure={"z": scale})
    whole = steady.clone().filter(frame)
    recursing = KalmanFilter(**job, measure={"z": "noise"}).filter(frame)
    for ours, theirs in zip(*(moments(t, steady.states) for t in (whole, recursing)), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-12, atol=1e-12 * np.nanmax(theirs))
    assert whole["z_std"][2000:].n_unique() == 1
    # A copy starts without the remembered gains, and must not differ by a bit.
    parts = []
    for part in frame.iter_slices(271):
        parts.append(steady.filter(part))
        steady = steady.clone(include_attributes=True)
    assert pl.concat(parts).equals(whole)


@pytest.mark.parametrize("motion", ["level", "constant_velocity", "constant_acceleration"])
def test_errors_are_as_large_as_the_filter_says(motion):

    job = {"motion": motion, "drift": 0.3, "measure": {"x": 2.0, "y": "accuracy"}}
    model, keys = build_model("kalman", job, time="_time"), 2000
    feed = pl.concat(simulate(model, rows=20 * keys, keys=keys, step=0.7, seed=1))
    table = StateBank(model).filter(feed, feed["_key"], feed["_time"]).table.tail(keys)
    means, covariances = moments(table, model.states)
    errors = means - feed.tail(keys).select(f"{name}_true" for name in model.states).to_numpy()
    nees = np.einsum("ki,kij,kj", errors, np.linalg.inv(covariances), errors)
    for total, freedom in (nees, errors.size), (table["nis"].sum(), 2 * keys):
        assert chi2.ppf(0.005, freedom) < total < chi2.ppf(0.995, freedom)


def test_ten_million_steps_leave_the_covariance_semi_definite():
    measure = {"x": 1e-6, "sum": {"of": "x + y", "std": 1e3}}
    kf = KalmanFilter(
        motion="constant_velocity", quantities=["x", "y"], drift=1e-4, measure=measure, time="t"
    )
    random = np.random.default_rng(0)
    for part in range(10):
        t = part * 1e6 + np.sort(random.uniform(0, 1e6, 10**6))
        kf.filter(pl.DataFrame({"t": t, "x": 0.0, "sum": 0.0}), detail="prediction")
        deviations = np.sqrt(kf.covariance.diagonal())
        assert np.linalg.eigvalsh(kf.covariance / deviations / deviations[:, None]).min() > 0
