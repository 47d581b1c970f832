"""How well a log pins down each number at the end of a search."""

import math
from collections.abc import Sequence

import numpy as np
from scipy import optimize

from streamest.errors import UserError
from streamest.tuning.parameters import Parameter
from streamest.tuning.result import Learned, rounded
from streamest.tuning.search import BOUND_95, DECADE, MOST_DECADES, NEGLIGIBLE, SLIGHT, Surface

_CONFOUNDED = 1e-3  # an eigenvalue of the curvature, scaled to a unit diagonal


def describe(
    surface: Surface, point: np.ndarray, parameters: Sequence[Parameter], skipped: Sequence[int]
) -> dict[int, Learned]:
    """Each parameter's value, with its standard error or a remark. Some axes may be `skipped`."""
    learned, values = {}, [it.value_at(at) for it, at in zip(parameters, point, strict=True)]
    axes = [axis for axis in range(len(point)) if axis not in skipped]
    for axis in axes:
        if point[axis] <= surface.lowest[axis] + 1e-9 or point[axis] >= surface.highest[axis]:
            learned[axis] = Learned(rounded(values[axis]), remark=limit_remark(parameters[axis]))
        elif surface.is_noise[axis] and (bounds := near_zero(surface, point, axis)):
            harmless, bound = map(math.exp, bounds)
            # A noise level of zero would make the filter deaf or brittle.
            remark = f"cannot be told from zero; below {bound:.2g} with 95% confidence"
            learned[axis] = Learned(float(f"{harmless:.2g}"), remark=remark)
    free = [axis for axis in axes if axis not in learned]
    errors = dict(zip(free, _standard_errors(surface, point, free).tolist(), strict=True))
    tied = [parameters[axis].name for axis in free if math.isnan(errors[axis])]
    for axis, error in errors.items():
        parameter, value = parameters[axis], values[axis]
        others = ", ".join(name for name in tied if name != parameter.name)
        if math.isinf(error):
            learned[axis] = _without_curvature(surface, point, axis, parameter)
        elif math.isnan(error):
            remark = f"not identifiable: {others or 'the others'} can make up for it"
            learned[axis] = Learned(rounded(value), remark=remark)
        else:
            error *= value if parameter.positive else 1
            learned[axis] = Learned(rounded(value, error), error)
    return learned


def limit_remark(parameter: Parameter) -> str:
    if parameter.is_reading_noise:
        return "the rounding of the readings"
    return "the limit of what this log can show"


def near_zero(surface: Surface, point: np.ndarray, axis: int) -> tuple[float, float] | None:
    """For a level that fits as well at zero: the most that fits about as well, and a bound."""
    level, vanishing = surface.deviance(point), point.copy()
    vanishing[axis] -= 4 * DECADE

    def excess(step: float, rise: float) -> float:
        return min(surface.deviance(surface.along(point, axis, step)) - level - rise, 1e3)

    far = MOST_DECADES * DECADE
    if surface.deviance(vanishing) > level + SLIGHT or excess(far, BOUND_95) <= 0:
        return None
    slight, bound = (optimize.brentq(excess, 0, far, (it,), 0.01) for it in (SLIGHT, BOUND_95))
    return point[axis] + slight, point[axis] + bound


def _without_curvature(
    surface: Surface, point: np.ndarray, axis: int, parameter: Parameter
) -> Learned:
    """Either the number never had an effect, or the search took it to where it has none."""
    at_start, value = point.copy(), parameter.value_at(point[axis])
    at_start[axis] = parameter.coordinate
    steps = np.array([-1, -0.1, 0.1, 1]) * (1.0 if parameter.positive else parameter.start)
    trials = [surface.along(at_start, axis, step) for step in [0.0, *steps]]
    if np.abs(surface.deviances(trials) - surface.deviance(point)).max() < SLIGHT:
        return Learned(parameter.start, remark="not identifiable: it has no effect on this log")
    if parameter.path[-2:-1] != ("parameters",):
        return Learned(rounded(value), remark="the log hardly pins it down")
    raise UserError(
        f"The fit failed: it took {parameter.name} from {parameter.start:g} to {value:.3g}, and "
        "found no best value. Start it nearer to the truth, hold it fixed, or check the model."
    )


def _standard_errors(surface: Surface, point: np.ndarray, axes: Sequence[int]) -> np.ndarray:
    """From the curvature. Infinite where there is none, and NaN if others can make up for it."""
    bend = max(2 * NEGLIGIBLE, 1e-6 * surface.rows)
    if surface.is_jagged:
        bend = max(8.0, 0.01 * surface.rows)
    steps = np.array([surface.reach(point, axis, bend) for axis in axes])
    moves = np.eye(len(point))[list(axes)] * steps[:, None]
    own = np.array([surface.second_difference(point, move) for move in moves])
    errors, curvature = np.full(len(axes), np.inf), np.diag(own)
    felt = np.flatnonzero(np.isfinite(own) & (own > 1e-3 * bend))
    for i in felt:
        for j in felt[felt < i]:
            both = surface.second_difference(point, moves[i] + moves[j])
            curvature[i, j] = curvature[j, i] = (both - own[i] - own[j]) / 2
    sizes = np.sqrt(own[felt])
    shape = np.nan_to_num(curvature[np.ix_(felt, felt)] / np.outer(sizes, sizes), posinf=0)
    values, vectors = np.linalg.eigh(shape)
    flat = values < _CONFOUNDED
    variances = 2 * (vectors[:, ~flat] ** 2 / values[~flat]).sum(axis=1)
    confounded = (vectors[:, flat] ** 2).sum(axis=1) > 0.01
    errors[felt] = np.where(confounded, np.nan, np.sqrt(variances) * steps[felt] / sizes)
    return errors
