"""Against published values: NIST's certified regressions, and R's recursive residuals."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.regression
from numpy.testing import assert_allclose
from statsmodels.datasets import macrodata

from streamest import NonlinearRegressor, RLSRegressor
from tests.least_squares import nist
from tests.least_squares.oracle import coefficients

NIST = {
    "Filip": {"degree": 10},
    "Longley": {},
    "NoInt1": {"fit_intercept": False},
    "NoInt2": {"fit_intercept": False},
    "Norris": {},
    "Pontius": {"degree": 2},
    **{f"Wampler{number}": {"degree": 5} for number in range(1, 6)},
}
NIST_NONLINEAR = """Bennett5 BoxBOD Chwirut2 DanWood ENSO Eckerle4 Gauss1 Kirby2 Lanczos3
MGH09 MGH17 Misra1a Nelson Rat42 Roszman1 Thurber"""


@pytest.mark.parametrize("name", NIST)
def test_six_digits_of_nist_row_by_row(shared_data, name):
    certified, model = (
        nist.read(shared_data / "nist-linear" / f"{name}.dat"),
        RLSRegressor(**NIST[name]),
    )
    for sample in certified.frame.iter_rows(named=True):
        model.learn_one(sample, sample.pop("y"))
    table = model.clone().filter(certified.frame.drop("y"), certified.frame["y"], detail="std")
    # An exact fit has a certified deviation of zero, and ours is the targets' rounding.
    rounding = 0 if certified.sigma else 1e-15 * certified.frame["y"].abs().max()
    by_sample = coefficients(model), list(model.stderr.values())
    for coef, stderr in by_sample, np.split(np.array(table.row(-1)[3:]), 2):
        assert_allclose(coef, certified.coef, rtol=1e-6)
        assert_allclose(stderr, certified.stderr, rtol=1e-6, atol=rounding)
    assert_allclose(model.sigma, certified.sigma, rtol=1e-6, atol=rounding)
    assert_allclose(model.r2, certified.r2, rtol=1e-6)


@pytest.mark.parametrize("name", NIST_NONLINEAR.split())
def test_six_digits_of_nist_nonlinear(shared_data, name):
    certified = nist.read(shared_data / "nist-nonlinear" / f"{name}.dat")
    logged, formula = re.search(r"(?s)\n +(log\[)?y\]? += (.*?)\+ +e\s", certified.header).groups()
    formula = formula.replace("[", "(").replace("]", ")").replace("arctan", "atan")
    X, y = certified.frame.drop("y"), certified.frame["y"].log() if logged else certified.frame["y"]
    for start in certified.starts:
        model = NonlinearRegressor(formula, {f"b{i}": value for i, value in enumerate(start, 1)})
        model.fit(X, y)
        assert_allclose(coefficients(model), certified.coef, rtol=1e-6)
        assert_allclose(list(model.stderr.values()), certified.stderr, rtol=1e-6)
        assert_allclose(model.sigma, certified.sigma, rtol=1e-6)
    online = model.clone()
    online.learn_many(X, y)
    assert (abs(coefficients(online) - certified.coef) < certified.stderr / 2).all()


def test_recursive_residuals_agree_with_r():
    results = Path(statsmodels.regression.__file__).parent / "tests" / "results"
    stored, data = pd.read_csv(results / "results_rls_R.csv"), macrodata.load_pandas().data
    model = RLSRegressor(statistics=True)
    table = model.filter(data[["m1"]], data["cpi"])
    assert table["cpi_residual"][:2].isna().all()
    assert_allclose(table["cpi_residual"][2:], stored["rec_resid"], rtol=1e-9)
    assert_allclose(table[["intercept", "m1_coef"]][2:], stored[["beta1", "beta2"]], rtol=1e-7)
    assert model.rss == pytest.approx((stored["rec_resid"] ** 2).sum(), rel=1e-9)
    cusum = stored["rec_resid"].cumsum().to_numpy() / table["cpi_sigma"][2:]
    assert_allclose(table["cpi_cusum"][2:], cusum, rtol=1e-9)
    assert model.cusum == table["cpi_cusum"].iloc[-1]
