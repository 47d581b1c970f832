"""Learns a block of rows whose noise has a full covariance."""

from typing import Any

import numpy as np

from streamest.errors import UserError
from streamest.estimators.core.batches import Rows
from streamest.estimators.least_squares.fitter import Fitter
from streamest.kernels.least_squares import noise, origins, step
from streamest.kernels.least_squares.plan import UNIT_NOISE
from streamest.kernels.rows import OK
from streamest.kernels.runtime.compiler import routine


def learn_block(fit: Fitter, given: Rows, noise_cov: Any) -> np.ndarray:
    """Learn the complete rows, under their part of the covariance C. Returns the statuses."""
    from scipy.linalg import solve_triangular

    matrix = _checked(noise_cov, given.count)
    times = (np.zeros(given.count) if part is None else part for part in given.times)
    registers = np.column_stack([*times, *given.columns.values(), np.ones(given.count)])
    statuses, design = _run(
        fit, step.read_design, registers, np.zeros((given.count, fit.plan.size))
    )
    kept = statuses == OK
    if not kept.any():
        return statuses
    try:
        root = np.linalg.cholesky(matrix[np.ix_(kept, kept)])
    except np.linalg.LinAlgError:
        raise UserError("noise_cov must be positive definite.") from None
    registers, design = registers[kept], design[kept]
    if "origins" in fit.model.blocks:  # whitening mixes the rows, so they must share an origin
        _run(fit, origins.follow, registers[:1], np.median(design, axis=0, keepdims=True))
        design = _run(fit, origins.centre, registers, design)[1]
    with fit.plan.changed(timed=False, second=0):
        if fit.plan.whiten:
            _run(fit, step.learn_design, registers, solve_triangular(root, design, lower=True))
        else:
            _run(fit, step.learn_design, registers, design)
            _run(fit, noise.add_noise_row, registers, root.T @ design)
    fit.state[UNIT_NOISE] = 1.0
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


def _run(
    fit: Fitter, function: Any, registers: np.ndarray, designs: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Run a routine on each row with its design. Returns the statuses and the designs after."""
    address, design = routine(function), fit.plan.array("design")
    statuses, after = np.zeros(len(designs), np.int64), np.empty(designs.shape)
    for index, row in enumerate(registers):
        fit.row[: len(row)], design[:] = row, designs[index]
        statuses[index], after[index] = fit.perform(address, fit.address), design
    return statuses, after
