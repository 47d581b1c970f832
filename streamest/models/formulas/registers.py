"""Lays out the registers of a model, and turns its expressions into instructions."""

from collections.abc import Iterable, Sequence

import numpy as np

from streamest.kernels import rows
from streamest.kernels.program import Op, as_routine
from streamest.kernels.runtime.memory import Floats, Routine
from streamest.models.formulas.expressions import TIME, Expr, in_order, substitute, variable

_WHOLE, _NANOS = variable("time", "whole"), variable("time", "nanos")


class Registers:
    """The row comes first, then blocks of results, constants and intermediate values."""

    def __init__(self, columns: Sequence[str]) -> None:
        self._initial = [0.0] * (rows.COLUMNS + len(columns))
        self._places = {_WHOLE: rows.TIME, _NANOS: rows.NANOS}
        for place, name in enumerate(columns, rows.COLUMNS):
            self._places[variable("column", name)] = place

    def block(self, count: int) -> int:
        """Reserve `count` registers of zeros, and return the first."""
        return self.constants([0.0] * count)

    def constants(self, values: Sequence[float]) -> int:
        """Reserve registers that start with these values, and return the first."""
        self._initial += values
        return len(self._initial) - len(values)

    def variables(self, variables: Sequence[Expr]) -> int:
        """Reserve registers where a kernel will put these variables, and return the first."""
        first = self.block(len(variables))
        self._places.update(zip(variables, range(first, len(self._initial)), strict=True))
        return first

    def program(self, results: Iterable[tuple[int, Expr]]) -> Routine[Floats]:
        """A routine that writes each expression to its register. A constant is just left there."""
        varying = []
        for target, expression in results:
            if expression.value is not None:
                self._initial[target] = expression.value
            elif TIME in expression.variables:
                varying.append((target, substitute(expression, {TIME: _WHOLE + _NANOS * 1e-9})))
            else:
                varying.append((target, expression))
        targets = {expression: target for target, expression in varying}
        places = dict(self._places)
        code: list[int] = []
        for part in in_order(list(targets)):
            if part.op:
                places[part] = targets[part] if part in targets else self.block(1)
                code += [part.op, places[part], places[part.operands[0]], places[part.operands[-1]]]
            elif part.value is not None:
                places[part] = self.block(1)
                self._initial[-1] = part.value
        for target, expression in varying:
            if places[expression] != target:
                code += [Op.COPY, target, places[expression], places[expression]]
        return as_routine(code)

    def fresh(self) -> np.ndarray:
        """A new array of registers, with the constants in place."""
        return np.array(self._initial)
