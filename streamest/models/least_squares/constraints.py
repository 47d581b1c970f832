"""Linear equations between coefficients, such as "a + b = 1"."""

from collections.abc import Sequence
from fractions import Fraction

from streamest.errors import UserError, suggestion
from streamest.models.formulas.expressions import ZERO, derivative, is_linear, substitute, variable
from streamest.models.formulas.parser import Scope

MAX_CONSTRAINTS = 100


def solve_constraints(equations: Sequence[str], terms: Sequence[str]) -> dict[int, list[float]]:
    """The equations in reduced row echelon form, by leading term. Each ends with its right side.

    >>> solve_constraints(["a + b = 1", "2*c = b"], ["a", "b", "c"])
    {0: [1.0, 0.0, 2.0, 1.0], 1: [0.0, 1.0, -2.0, 0.0]}
    """
    if len(equations) > MAX_CONSTRAINTS:
        raise UserError(f"rls.constraints: there may be at most {MAX_CONSTRAINTS}.")
    solved: dict[int, list[Fraction]] = {}
    for equation in equations:
        row = _read(equation, terms)
        for lead, other in solved.items():
            row = _without(row, other, lead)
        if not any(row[:-1]):
            if row[-1]:
                raise UserError(f"rls.constraints: {equation!r} cannot hold with the others.")
            continue
        lead = next(i for i, value in enumerate(row) if value)
        row = [value / row[lead] for value in row]
        solved = {i: _without(other, row, lead) for i, other in solved.items()} | {lead: row}
    return {lead: list(map(float, row)) for lead, row in solved.items()}


def _without(row: list[Fraction], other: list[Fraction], lead: int) -> list[Fraction]:
    return [a - row[lead] * b for a, b in zip(row, other, strict=True)] if row[lead] else row


def _read(equation: str, terms: Sequence[str]) -> list[Fraction]:
    sides = equation.replace("==", "=").split("=")
    if len(sides) != 2:
        raise UserError(f"rls.constraints: {equation!r} must be one equation, like 'a + b = 1'.")
    unknowns = {name: variable("coefficient", name) for name in terms}
    aliases = {f"{name}_coef": unknown for name, unknown in unknowns.items()}
    scope = Scope(columns=(), names=aliases | unknowns)
    left, right = (scope.parse(side.strip(), "rls.constraints") for side in sides)
    difference = left - right
    if strangers := list(difference.names("column")):
        name = strangers[0]
        raise UserError(f"rls.constraints: {name!r} is not a feature. {suggestion(name, terms)}")
    values = [derivative(difference, unknown).value for unknown in unknowns.values()]
    values.append((-substitute(difference, dict.fromkeys(unknowns.values(), ZERO))).value)
    try:
        if is_linear(difference, "coefficient"):
            # As the decimals that were typed, so that 0.1 and 0.2 add up to 0.3.
            return [Fraction(str(value)) for value in values]
    except ValueError:
        pass
    raise UserError(f"rls.constraints: {equation!r} is not linear in the coefficients.")
