"""Nonlinear least squares as a river regressor."""

import datetime
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Self

from streamest.errors import UserError
from streamest.estimators.least_squares.fitter import UNNAMED
from streamest.estimators.least_squares.regressor import LeastSquares
from streamest.models.least_squares.nonlinear import NonlinearModel, build


class NonlinearRegressor(LeastSquares):
    """Fits the parameters of a formula: online by recursive Gauss-Newton, or to a batch.

    Parameters
    ----------
    formula
        The target in terms of parameters and keys, such as "a * exp(-t / tau)".
    start
        A first guess for each parameter that has one. It is no prior.
    bounds
        A (low, high) pair for each parameter that has one. The estimate stays within the bounds,
        and the best start between them is searched for.
    buffer
        How many rows are kept, to search on and to linearise again.
    forgetting
        The factor by which each sample fades the earlier ones.
    half_life
        The time in which a sample's weight halves: a number, a timedelta, or text such as "2h".
    window
        How many of the last samples count.
    time
        The key that holds the time. In a pandas frame it may be the index.
    target
        The target's name.
    weight
        A key or formula for each sample's weight.
    noise
        The standard deviation of the noise: a number, key or formula. By default it is estimated.
    statistics
        Add forecast deviations, recursive residuals and more to the table from `filter`.

    Examples
    --------
    >>> model = NonlinearRegressor("a * exp(-t / tau)", start={"a": 1, "tau": 1})
    >>> for t in range(6):
    ...     model.learn_one({"t": t}, 8 * 0.5**t)
    >>> {name: round(value, 4) for name, value in model.parameters.items()}
    {'a': 8.0, 'tau': 1.4427}
    """

    def __init__(
        self,
        formula: str,
        start: Mapping[str, float] | None = None,
        *,
        bounds: Mapping[str, Sequence[float]] | None = None,
        buffer: int = 256,
        forgetting: float = 1.0,
        half_life: float | str | datetime.timedelta | None = None,
        window: int | None = None,
        time: str | None = None,
        target: str | None = None,
        weight: str | None = None,
        noise: float | str | None = None,
        statistics: bool = False,
    ) -> None:
        self.formula, self.start, self.bounds, self.buffer = formula, start, bounds, buffer
        self.forgetting, self.half_life, self.window = forgetting, half_life, window
        self.time, self.target, self.weight, self.noise = time, target, weight, noise
        self.statistics = statistics
        build({"target": UNNAMED} | self._table(), time, None)

    @property
    def parameters(self) -> dict[str, float]:
        """The estimate of each parameter: NaN while the samples leave it open."""
        return self._coefficients()

    def fit(self, X: Any, y: Any = None, w: Any = None) -> Self:
        """Forget all else, and find the optimum for a frame. Learning can go on from there."""
        from streamest.estimators.least_squares.batch_fit import fit_batch

        fresh = self.clone()
        fit, given = fresh._rows(X, y, w)
        fresh._count(fit_batch(fit, given), given)
        self._become(fresh)
        return self

    def _named_inputs(self) -> list[Any]:
        model = build({"target": UNNAMED} | self._table(), self.time, None)
        return list(dict.fromkeys([*filter(None, [self.time]), *model.columns[:-1]]))

    def _build(self, names: list[str], targets: list[str]) -> NonlinearModel:
        if len(targets) > 1:
            raise UserError(f"A formula has one target, and y has {len(targets)}.")
        return build(self._table() | {"target": targets[0]}, self._time, names)

    @classmethod
    def _unit_test_params(cls) -> Iterator[dict[str, Any]]:
        yield {"formula": "exp(level)", "start": {"level": 0}}
