"""Learns a block of rows whose noise has a full covariance."""

from typing import Any

import numpy as np

from streamest.errors import UserError
from streamest.estimators.core.batches import Rows
from streamest.estimators.least_squares.fitter import Fitter
from streamest.kernels.drivers import inspect_rows
from streamest.kernels.least_squares import blocks
from streamest.kernels.rows import OK
from streamest.kernels.runtime.memory import Routine


def learn_block(fit: Fitter, given: Rows, noise_cov: Any) -> np.ndarray:
    """Learn the complete rows, under their part of the covariance C. Returns the statuses."""
    from scipy.linalg import solve_triangular

    matrix, plan = _checked(noise_cov, given.count), fit.plan
    if "apart" in fit.schema and fit.state[fit.schema.at("apart")]:
        raise UserError("noise_cov needs targets that have learned the same rows.")
    with plan.changed(step=blocks.read_design, report=blocks.report_design, centre=None):
        statuses, design = fit.learn(given, outputs=plan.size, driver=inspect_rows)
    kept = np.flatnonzero(statuses == OK)
    if not len(kept):
        return statuses
    try:
        root = np.linalg.cholesky(matrix[np.ix_(kept, kept)])
    except np.linalg.LinAlgError:
        raise UserError("noise_cov must be positive definite.") from None
    given, design = given.take(kept), design.T[kept]
    block = blocks.BlockPlan(fit=plan, middle=np.median(design, axis=0))
    if plan.centre:  # whitening mixes the rows, so they must share an origin
        with plan.changed(step=Routine(blocks.move_origins, block)):
            fit.learn(given.take(np.zeros(1, int)), driver=inspect_rows)
        with plan.changed(step=blocks.read_design, report=blocks.report_design):
            design = fit.learn(given, outputs=plan.size, driver=inspect_rows)[1].T
    if plan.whiten:
        design = solve_triangular(root, design, lower=True)
    else:
        block.set(noise_rows=np.ascontiguousarray(root.T @ design))
    block.set(designs=np.ascontiguousarray(design))
    with plan.changed(step=Routine(blocks.learn_design, block), second=None, timed=False):
        fit.learn(given)
    return statuses


def _checked(noise_cov: Any, count: int) -> np.ndarray:
    matrix = np.asarray(noise_cov, float)
    if matrix.shape != (count, count):
        raise UserError(f"noise_cov must have the shape {(count, count)}, not {matrix.shape}.")
    scale = np.sqrt(abs(matrix.diagonal()))
    if (
        not np.isfinite(matrix).all()
        or (abs(matrix - matrix.T) > 1e-9 * np.outer(scale, scale)).any()
    ):
        raise UserError("noise_cov must be finite and symmetric.")
    return matrix
