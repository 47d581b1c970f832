"""Draws feeds with known coefficients from least-squares models."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from streamest.kernels.program import Op
from streamest.models.formulas.expressions import TIME, Expr, in_order, variable
from streamest.models.least_squares.regression import Regression
from streamest.models.model import Simulator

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
