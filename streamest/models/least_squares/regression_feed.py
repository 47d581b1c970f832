"""Draws feeds with known coefficients from least-squares models."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from streamest.kernels.program import Op
from streamest.models.formulas.expressions import TIME, Expr, in_order, variable
from streamest.models.least_squares.regression import Regression
from streamest.models.model import Simulator

if TYPE_CHECKING:
    from streamest.models.least_squares.nonlinear import NonlinearModel
    from streamest.models.least_squares.rls import RLSModel

# The noise level of a model that states none.
_USUAL_NOISE = 0.1
_UFUNCS = {Op.POW: "power", Op.MIN: "minimum", Op.MAX: "maximum"}

Values = Mapping[Expr, np.ndarray]


def evaluate(formulas: Sequence[Expr], given: Values) -> list[np.ndarray]:
    """Formulas over whole arrays, which broadcast."""
    values = dict(given)
    with np.errstate(all="ignore"):
        for part in in_order(list(formulas)):
            if part.op:
                function = getattr(np, _UFUNCS.get(part.op, part.op.name.lower()))
                values[part] = function(*(values[operand] for operand in part.operands))
            elif part.value is not None:
                values[part] = np.array(part.value)
    return [values[formula] for formula in formulas]


def feed(
    model: Regression,
    random: np.random.Generator,
    truth: np.ndarray,
    signals: Callable[[Values], Sequence[np.ndarray]],
    ar: float = 0.0,
) -> Simulator:
    """Inputs uniform between 0.5 and 1.5, and noisy targets. `truth` is [states, keys]."""
    from scipy.signal import lfilter

    keys, targets = truth.shape[1], len(model.readings)
    carried = ar * random.normal(size=(1, targets, keys))

    def draw(times: np.ndarray) -> dict[str, np.ndarray]:
        nonlocal carried
        shape = (len(times), keys)
        columns = {name: random.uniform(0.5, 1.5, shape) for name in model.columns}
        given = {variable("column", name): values for name, values in columns.items()}
        given[TIME] = times[:, None]
        weight, level = evaluate([model.weight, model.noise], given)
        std = (model.sigma or _USUAL_NOISE) * level / np.sqrt(weight)
        white = random.normal(size=(len(times), targets, keys))
        noise, carried = lfilter([np.sqrt(1 - ar**2)], [1, -ar], white, axis=0, zi=carried)
        for target, signal in enumerate(signals(given)):
            columns[model.readings[target]] = signal + std * noise[:, target]
        for name, values in zip(model.states, truth, strict=True):
            columns[f"{name}_true"] = np.broadcast_to(values, shape)
        return columns

    return draw


def linear_feed(model: "RLSModel", random: np.random.Generator, keys: int) -> Simulator:
    """Each key has standard normal coefficients of its own, which meet the constraints."""
    truth = random.normal(size=(len(model.readings), model.terms, keys))
    for lead, (*row, right) in model.constraints.items():
        truth[:, lead] += right - np.array(row) @ truth

    def signals(given: Values) -> list[np.ndarray]:
        offset, *terms = evaluate([model.offset, *model.formulas], given)
        return [sum(map(np.multiply, terms, coefficients), offset) for coefficients in truth]

    return feed(model, random, truth.reshape(-1, keys), signals, model.settings.ar)


def nonlinear_feed(model: "NonlinearModel", random: np.random.Generator, keys: int) -> Simulator:
    """Each key's parameters are in the middle half of their bounds, or else are the start."""
    truth = np.repeat(model.start[:, None], keys, axis=1)
    for values, low, high in zip(truth, model.lower, model.upper, strict=True):
        if np.isfinite(high - low):
            values[:] = low + (high - low) * random.uniform(0.25, 0.75, keys)
    parameters = dict(zip(model.parameters, truth, strict=True))
    return feed(
        model, random, truth, lambda given: evaluate([model.formula], {**given, **parameters})
    )
