"""Reads `bounds`, `derive` and `hold`, and gives a filter the routines for them."""

from collections.abc import Mapping, Sequence

import numpy as np

from streamest.errors import UserError, suggestion
from streamest.kernels import rows
from streamest.kernels.kalman import bounds, derived, hold
from streamest.kernels.kalman.plan import KalmanPlan
from streamest.kernels.kalman.report import ReportPlan
from streamest.kernels.runtime.memory import Routine
from streamest.models.formulas.expressions import Expr, derivative, variable
from streamest.models.formulas.parser import Scope
from streamest.models.formulas.registers import Registers
from streamest.models.kalman.matrices import require_known

Limits = Mapping[str, tuple[float, float]]


def check_bounds(given: Limits, states: Sequence[str], x0: Mapping[str, float]) -> None:
    require_known(given, states, "kalman.bounds")
    for name, (low, high) in given.items():
        if not low < high:
            raise UserError(f"kalman.bounds.{name} must be a lower limit and then a higher one.")
        if not low <= x0.get(name, low) <= high:
            raise UserError(f"kalman.x0 puts {name!r} at {x0[name]:g}, outside its bounds.")


def add_bounds(plan: KalmanPlan, given: Limits, states: Sequence[str]) -> bounds.BoundsPlan:
    lows, highs = np.array(list(given.values()), float).T.copy()
    places = np.array([states.index(name) for name in given], np.int64)
    return bounds.add_bounds(plan, count=len(given), states=places, lows=lows, highs=highs)


def check_hold(given: Sequence[str], inputs: Sequence[str]) -> None:
    for name in given:
        if name not in inputs:
            raise UserError(
                f"kalman.hold: {name!r} is not an input of the model's formulas. A reading cannot "
                f"be held. {suggestion(name, inputs)}"
            )


def add_hold(plan: KalmanPlan, held: Sequence[str], columns: Sequence[str], held_at: int) -> None:
    registers = np.array([rows.COLUMNS + columns.index(name) for name in held], np.int64)
    hold.add_hold(plan, count=len(held), registers=registers, held_at=held_at)


def read_derived(given: Mapping[str, str], scope: Scope) -> dict[str, Expr]:
    """A formula may use those before it."""
    formulas: dict[str, Expr] = {}
    for name, text in given.items():
        formula = scope.with_names(formulas).parse(text, f"kalman.derive.{name}")
        if others := sorted(it.name for it in formula.variables if it.name[0] != "state"):
            kind, other = others[0]
            raise UserError(
                f"kalman.derive.{name} may use only parameters and states, other than a position's "
                f"lat and lon, but uses {other or kind!r}. {suggestion(other, scope.names)}"
            )
        formulas[name] = formula
    return formulas


def add_derived(reporter: ReportPlan, formulas: Sequence[Expr], states: Sequence[str]) -> None:
    plan, registers, x = reporter.filter, Registers([]), [variable("state", it) for it in states]
    results = [*formulas, *(derivative(formula, each) for formula in formulas for each in x)]
    x_at, first = registers.variables(x), registers.block(len(results))
    own = derived.DerivedPlan(reporter=reporter, count=len(formulas))
    own.set(compute=registers.program(enumerate(results, first)))
    array = registers.fresh()
    own.set(registers=array, x=array[x_at:], values=array[first:])
    own.set(slopes=array[first + len(formulas) :])
    own.set(
        depends_on=np.array([[each in it.variables for each in x] for it in formulas], np.int64)
    )
    own.scratch(shown=plan.track_width, vector=plan.size, product=plan.size)
    reporter.add_columns(Routine(derived.write_derived, own))
